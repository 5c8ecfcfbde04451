//! Does for a chart's folder what `helm dependency build` does.
//!
//! Takes the folder, in which `file://` dependencies are placed already, and a way to fetch. Returns the changes after
//! which `helm template` finds exactly one subchart for each dependency. That must be checked here: Helm drops an alias
//! in silence if no subchart's version fits it, and takes any one if several do.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flotilla_core::api::release::ChartRef;
use flotilla_core::desired::ChartFolder;
use flotilla_core::yaml;

use super::archive::read_metadata;
use super::metadata::{Dependency, Metadata, Packing, REQUIREMENTS_FILE};
use super::versions::newest_in_range;

/// Paths start at the top chart's folder.
#[derive(Default)]
pub struct FolderChanges {
    /// The order goes into the chart's digest.
    pub fetched: Vec<(String, Vec<u8>)>,
    /// Archives in `charts/` that another version replaces. Helm would render them as well.
    pub outdated: BTreeSet<String>,
    /// Lists of dependencies, with exact versions in place of ranges.
    pub rewritten: Vec<(String, Vec<u8>)>,
}

type Fetch<'a> = dyn FnMut(&ChartRef) -> Result<Vec<u8>> + 'a;

/// Covers the chart and each subchart that is a folder. Blocks.
pub fn build(folder: &ChartFolder, fetch: &mut Fetch) -> Result<FolderChanges> {
    let mut changes = FolderChanges::default();
    for prefix in folder.files.iter().filter_map(|(path, _)| chart_prefix(path)) {
        if let Some(parent) = Parent::read(folder, prefix)? {
            parent.build(folder, fetch, &mut changes)?;
        }
    }
    Ok(changes)
}

/// What comes before `Chart.yaml` in the path of a chart or subchart: nothing, `charts/a/`, `charts/a/charts/b/` and so
/// on.
fn chart_prefix(path: &str) -> Option<&str> {
    let prefix = path.strip_suffix("Chart.yaml")?;
    let is_chart = prefix.split('/').step_by(2).all(|step| matches!(step, "charts" | ""));
    is_chart.then_some(prefix)
}

/// A file that does not exist reads as empty.
pub fn metadata_at(folder: &ChartFolder, path: &str) -> Result<Metadata> {
    match file_at(folder, path) {
        Some(bytes) => Metadata::parse(path, bytes).map_err(anyhow::Error::msg),
        None => Ok(Metadata::default()),
    }
}

fn file_at<'a>(folder: &'a ChartFolder, path: &str) -> Option<&'a [u8]> {
    folder.files.iter().find(|(name, _)| name == path).map(|(_, bytes)| bytes.as_slice())
}

/// A chart that has dependencies.
struct Parent<'a> {
    prefix: &'a str,
    /// The path of the file that has `declared`.
    declared_in: String,
    declared: Vec<Dependency>,
    locked: Vec<Dependency>,
    /// Folders first, since a user may have edited them.
    subcharts: Vec<Subchart<'a>>,
}

/// A chart in `charts/`.
struct Subchart<'a> {
    path: &'a str,
    packing: Packing,
    name: String,
    version: String,
}

/// What one dependency stands for.
enum Source<'a> {
    Present(&'a Subchart<'a>),
    Remote(ChartRef),
}

impl<'a> Parent<'a> {
    /// `None` if the chart has no dependencies.
    fn read(folder: &'a ChartFolder, prefix: &'a str) -> Result<Option<Self>> {
        let list_in = |names: [&str; 2]| -> Result<(String, Vec<Dependency>)> {
            for name in names {
                let path = format!("{prefix}{name}");
                if let Some(list) = metadata_at(folder, &path)?.dependencies {
                    return Ok((path, list));
                }
            }
            Ok(Default::default())
        };
        let (declared_in, declared) = list_in([REQUIREMENTS_FILE, "Chart.yaml"])?;
        if declared.is_empty() {
            return Ok(None);
        }
        let (_, locked) = list_in(["requirements.lock", "Chart.lock"])?;

        let mut subcharts = Vec::new();
        for (path, bytes) in &folder.files {
            let Some(packing) = path.strip_prefix(prefix).and_then(Packing::of) else { continue };
            let Metadata { name, version, .. } = match packing {
                Packing::Folder => metadata_at(folder, path)?,
                Packing::Archive => read_metadata(bytes).with_context(|| format!("cannot read {path}"))?,
            };
            subcharts.push(Subchart { path, packing, name, version });
        }
        subcharts.sort_by_key(|subchart| subchart.packing);
        Ok(Some(Self { prefix, declared_in, declared, locked, subcharts }))
    }

    fn build(&self, folder: &ChartFolder, fetch: &mut Fetch, changes: &mut FolderChanges) -> Result<()> {
        let mut sources = Vec::new();
        for (position, dependency) in self.declared.iter().enumerate() {
            let name = if dependency.alias.is_empty() { &dependency.name } else { &dependency.alias };
            let source = self.source_of(position);
            sources.push(source.with_context(|| format!("the dependency `{name}` in {}", self.declared_in))?);
        }

        // Helm keeps one archive for each name and version, whatever repositories they come from.
        let mut remotes = BTreeMap::new();
        for source in &sources {
            if let Source::Remote(chart) = source {
                remotes.insert((&chart.name, &chart.version), chart);
            }
        }
        let mut fetched_versions = BTreeMap::new();
        for (key, chart) in remotes {
            let archive = fetch(chart)?;
            fetched_versions.insert(key, read_metadata(&archive)?.version);
            // The number keeps two versions of one chart apart.
            let path = format!("{}charts/{}-{}.tgz", self.prefix, chart.name, changes.fetched.len());
            changes.fetched.push((path, archive));
        }

        let mut versions = Vec::new();
        let mut used = BTreeSet::new();
        for source in &sources {
            match source {
                Source::Present(subchart) => {
                    used.insert(subchart.path);
                    versions.push(subchart.version.as_str());
                }
                Source::Remote(chart) => versions.push(&fetched_versions[&(&chart.name, &chart.version)]),
            }
        }
        for unused in self.subcharts.iter().filter(|subchart| !used.contains(subchart.path)) {
            self.set_aside(unused, changes)?;
        }
        if let Some(rewritten) = self.with_exact_versions(folder, &versions)? {
            changes.rewritten.push((self.declared_in.clone(), rewritten));
        }
        Ok(())
    }

    /// For a subchart that no dependency stands for. Helm would render it beside the version that is meant.
    fn set_aside(&self, unused: &Subchart, changes: &mut FolderChanges) -> Result<()> {
        let Subchart { name, version, .. } = unused;
        for dependency in self.declared.iter().filter(|dependency| dependency.name == *name) {
            if unused.packing == Packing::Archive {
                changes.outdated.insert(unused.path.into());
            } else if dependency.local_path().is_some() {
                let file = &self.declared_in;
                bail!(
                    "`{name}` has version {version}, which {file} and its lock do not ask for; run `helm dependency update`"
                );
            }
        }
        Ok(())
    }

    fn source_of(&self, position: usize) -> Result<Source<'_>> {
        let dependency = &self.declared[position];
        let needs_version = dependency.is_told_by_version(&self.declared);
        ensure!(!needs_version || !dependency.version.is_empty(), "it needs a `version`, or Helm leaves it out");
        // Helm builds only the top chart's dependencies, and takes a subchart's archives as they are.
        let may_replace_archives = dependency.is_remote() && self.prefix.is_empty();
        let mut candidates: Vec<_> = self.subcharts.iter().filter(|chart| chart.name == dependency.name).collect();
        if let [only] = candidates[..] {
            let is_replaceable = only.packing == Packing::Archive && may_replace_archives;
            if !is_replaceable && !needs_version {
                return Ok(Source::Present(only));
            }
        }

        let lock_entries = self.lock_entries(position);
        let locked_version = first_that_fits(&lock_entries, &dependency.version)?;
        if let Some(version) = locked_version {
            if let Some(subchart) = candidates.iter().find(|subchart| subchart.version == version) {
                return Ok(Source::Present(subchart));
            }
            if may_replace_archives {
                candidates.retain(|subchart| subchart.packing == Packing::Folder);
            }
        }
        for same_packing in candidates.chunk_by(|one, other| one.packing == other.packing) {
            let versions: Vec<_> = same_packing.iter().map(|subchart| subchart.version.as_str()).collect();
            if let Some(newest) = newest_that_fits(&versions, &dependency.version)? {
                return Ok(Source::Present(same_packing[newest]));
            }
        }
        if !dependency.is_remote() {
            let found: Vec<_> = candidates.iter().map(|subchart| subchart.version.as_str()).collect();
            ensure!(!found.is_empty(), "no chart named `{}` is in charts/ or at its `file://` path", dependency.name);
            bail!("it asks for version `{}`, but the chart has {}", dependency.version, found.join(" and "));
        }
        remote_chart(dependency, &lock_entries, locked_version).map(Source::Remote)
    }

    /// The lock's entries with this dependency's name. A lock has no aliases, but lists the dependencies in their
    /// order, so the entry at the same position comes first.
    fn lock_entries(&self, position: usize) -> Vec<&Dependency> {
        let name = &self.declared[position].name;
        let mut entries: Vec<_> = self.locked.iter().enumerate().filter(|(_, entry)| entry.name == *name).collect();
        entries.sort_by_key(|(index, _)| *index != position);
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// The file of dependencies, with `versions` in place of each range that more than one subchart might fit. `None`
    /// if it has no such range.
    fn with_exact_versions(&self, folder: &ChartFolder, versions: &[&str]) -> Result<Option<Vec<u8>>> {
        let folders = self.subcharts.iter().filter(|subchart| subchart.packing == Packing::Folder);
        let mut present: Vec<_> = folders.map(|subchart| (&subchart.name, subchart.version.as_str())).collect();
        present.extend(self.declared.iter().map(|dependency| &dependency.name).zip(versions.iter().copied()));
        let mut ambiguous = Vec::new();
        for (position, dependency) in self.declared.iter().enumerate() {
            let version = versions[position];
            let has_rival = present.iter().any(|(name, other)| **name == dependency.name && *other != version);
            if has_rival && dependency.version != version {
                ambiguous.push(position);
            }
        }
        if ambiguous.is_empty() {
            return Ok(None);
        }

        let mut problems = Vec::new();
        let bytes = file_at(folder, &self.declared_in).unwrap_or_default();
        let mut documents = yaml::read(&self.declared_in, bytes, &mut problems);
        if let Some(problem) = problems.iter().find(|problem| problem.is_error()) {
            bail!("{}: {}", problem.at, problem.cause);
        }
        let invalid = || anyhow!("{} is not valid", self.declared_in);
        let content = &mut documents.first_mut().ok_or_else(invalid)?.value;
        for position in ambiguous {
            let entry = content.pointer_mut(&format!("/dependencies/{position}"));
            let entry = entry.and_then(|entry| entry.as_object_mut()).ok_or_else(invalid)?;
            entry.insert("version".into(), versions[position].into());
        }
        Ok(Some(yaml::write(content).into_bytes()))
    }
}

/// A dependency with no version takes any.
fn newest_that_fits(versions: &[&str], range: &str) -> Result<Option<usize>> {
    if range.is_empty() && !versions.is_empty() {
        return Ok(Some(0));
    }
    newest_in_range(versions, range)
}

fn first_that_fits<'a>(lock_entries: &[&'a Dependency], range: &str) -> Result<Option<&'a str>> {
    for entry in lock_entries {
        if newest_that_fits(&[&entry.version], range)?.is_some() {
            return Ok(Some(&entry.version));
        }
    }
    Ok(None)
}

fn remote_chart(
    dependency: &Dependency,
    lock_entries: &[&Dependency],
    locked_version: Option<&str>,
) -> Result<ChartRef> {
    let mut chart = ChartRef {
        repository: dependency.repository.clone(),
        name: dependency.name.clone(),
        version: dependency.version.clone(),
        ..ChartRef::default()
    };
    if !chart.is_exact() && !lock_entries.is_empty() {
        let outdated = || format!("the lock file has no version in `{}`; run `helm dependency update`", chart.version);
        chart.version = locked_version.with_context(outdated)?.into();
    }
    // Such a name means something only to the author's `helm repo add`, but the lock has the address.
    if chart.repository.starts_with('@') || chart.repository.starts_with("alias:") {
        let unknown = || format!("`{}` is not an address; give one, or commit the lock file", chart.repository);
        chart.repository = lock_entries.first().with_context(unknown)?.repository.clone();
    }
    if let Some((_, cause, _)) = chart.remote_flaw() {
        bail!("it is not in charts/, and cannot be fetched: {cause}");
    }
    Ok(chart)
}
