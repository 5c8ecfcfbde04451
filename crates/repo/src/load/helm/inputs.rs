//! Gives each HelmRelease what it needs from the repository: its values files and its chart's folder.
//!
//! Takes the releases as they are written, and returns them with those inputs, since each cluster merges its own values.
//! A file or folder that has not changed since the previous revision is not parsed or decrypted again, and the releases of a file are
//! kept until that file, or something that they read, changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use flotilla_core::api::values::ValuesFileRef;
use flotilla_core::budget::Cost;
use flotilla_core::counts::Counts;
use flotilla_core::desired::config::drop_nulls;
use flotilla_core::desired::lists::Differences;
use flotilla_core::desired::manifest::Manifest;
use flotilla_core::desired::{ChartFolder, ParsedFile, ValuesFile, ValuesFiles, WrittenRelease, reading_order};
use flotilla_core::digest::Digest;
use flotilla_core::json::{items, map_at, text};
use flotilla_core::paths::{join, tidy};
use flotilla_core::problem::{Code, Problem};
use serde::Deserialize;
use serde_json::Value;

use super::chart_folder;
use super::values_files::{self, OverriddenPath, ReadValues};
use crate::load::files::Files;
use crate::load::sops::AgeKeys;
use crate::load::stale::{Stale, Step};

/// The inputs of one revision's releases.
#[derive(Default)]
pub struct ReleaseInputs {
    /// In the order of reading.
    files: Vec<FileInputs>,
    /// The paths of the values files, with links resolved.
    pub values_files: Counts<String>,
    /// The folders that releases use as charts or subcharts, with links resolved.
    pub chart_folders: Counts<String>,
    overridden_paths: Vec<OverriddenPath>,
    values_by_version: HashMap<Digest, ReadValues>,
    charts_by_version: HashMap<Digest, Arc<ChartFolder>>,
}

/// The releases of one file, and what they use.
#[derive(Default)]
struct FileInputs {
    file: Arc<ParsedFile>,
    releases: Vec<Arc<WrittenRelease>>,
    values_files: BTreeSet<String>,
    chart_folders: BTreeSet<String>,
}

impl ReleaseInputs {
    pub fn releases(&self) -> impl Iterator<Item = &Arc<WrittenRelease>> {
        self.files.iter().flat_map(|inputs| &inputs.releases)
    }

    /// `all` has every file. Paths in a release start at `root`.
    pub(in crate::load) fn update<'f>(
        &mut self,
        files: &mut Files,
        root: &str,
        all: impl Iterator<Item = &'f Arc<ParsedFile>> + Clone,
        stale: &Stale,
        keys: &AgeKeys,
        problems: &mut Vec<Problem>,
    ) {
        let parsed = &Vec::from_iter(all.clone().filter(|file| !file.releases.is_empty()).cloned());
        let overridden_paths = if parsed.is_empty() { Vec::new() } else { values_files::overridden_paths(all) };
        let is_all_stale = stale.is_everything() || overridden_paths != self.overridden_paths;
        self.overridden_paths = overridden_paths;
        let earlier: Vec<_> = self.files.iter().map(|inputs| inputs.file.clone()).collect();
        let mut changes = Differences::between(&earlier, parsed);
        changes.renew(parsed, |file| is_all_stale || stale.releases.contains(file.path.as_str()));
        if changes.is_empty() {
            return;
        }
        let gone: BTreeSet<_> = changes.gone.iter().map(Arc::as_ptr).collect();
        for old in self.files.extract_if(.., |inputs| gone.contains(&Arc::as_ptr(&inputs.file))) {
            for path in &old.values_files {
                self.values_files.remove(path);
            }
            for folder in &old.chart_folders {
                self.chart_folders.remove(folder);
            }
        }
        changes.came.sort_by(|a, b| reading_order(&a.path, &b.path));
        let mut reader = Reader {
            files,
            root,
            keys,
            problems,
            all: self,
            charged_charts: HashSet::new(),
            inputs: FileInputs::default(),
        };
        for file in changes.came {
            reader.add_file(file);
        }
        self.files.sort_by(|a, b| reading_order(&a.file.path, &b.file.path));
        // A file that could not be decrypted is tried again, since the keys may have changed.
        self.values_by_version.retain(|_, read| Arc::strong_count(&read.file) > 1 && !read.file.vault.has_failed());
        self.charts_by_version.retain(|_, folder| Arc::strong_count(folder) > 1);
    }
}

struct Reader<'a, 'tree> {
    files: &'a mut Files<'tree>,
    root: &'a str,
    keys: &'a AgeKeys,
    problems: &'a mut Vec<Problem>,
    all: &'a mut ReleaseInputs,
    charged_charts: HashSet<Digest>,
    /// Of the file that is being read.
    inputs: FileInputs,
}

impl Reader<'_, '_> {
    fn add_file(&mut self, file: Arc<ParsedFile>) {
        let outer = self.files.begin(Step::Releases(file.path.as_str().into()));
        for release in &file.releases {
            if self.files.budget.is_exhausted() {
                break;
            }
            self.add_release(release);
        }
        self.files.end(outer);
        let inputs = FileInputs { file, ..std::mem::take(&mut self.inputs) };
        for path in &inputs.values_files {
            self.all.values_files.add(path.clone());
        }
        for folder in &inputs.chart_folders {
            self.all.chart_folders.add(folder.clone());
        }
        self.all.files.push(inputs);
    }

    fn add_release(&mut self, release: &Manifest) {
        let mut versions = Vec::new();
        let values_files = self.values_files_of(release, &mut versions);
        let folder = self.chart_folder_of(release);
        let object = without_nulls(release);
        let digest = Digest::of(&(&object, folder.as_ref().map(|folder| folder.digest), versions));
        let manifest = Manifest { object: object.into(), digest, ..release.clone() };
        self.inputs.releases.push(Arc::new(WrittenRelease { manifest, folder, values_files }));
    }

    fn fail(&mut self, release: &Manifest, field: &str, cause: &str, hint: &str) {
        self.problems.push(Problem::error(
            Code::ChartFailed,
            &release.origin.locate(field),
            format!("{field}: {cause}"),
            hint,
        ));
    }

    /// Adds the path and version of each file to `versions`.
    fn values_files_of(&mut self, release: &Manifest, versions: &mut Vec<(String, Digest)>) -> ValuesFiles {
        let mut all = ValuesFiles::default();
        for (index, written) in items(&release.object["spec"]["valuesFiles"]).iter().enumerate() {
            let Ok(reference) = ValuesFileRef::deserialize(written) else { continue };
            let is_for_all = !reference.has_variables() && !reference.is_optional();
            if let Err(cause) = self.add_values_files(reference.path(), is_for_all, &mut all, versions) {
                self.fail(release, &format!("spec.valuesFiles[{index}]"), &cause, "paths are from the root of --path");
            }
        }
        let name = text(&release.object["metadata"]["name"]);
        for OverriddenPath { release: selected, pattern } in self.all.overridden_paths.clone() {
            if ["", name].contains(&selected.as_str()) {
                // A cluster that comes to need a path that is not listed gets the error.
                let _ = self.add_values_files(&pattern, false, &mut all, versions);
            }
        }
        all
    }

    /// A fault of a file that not every cluster needs is left for the clusters that do.
    fn add_values_files(
        &mut self,
        pattern: &str,
        is_for_all: bool,
        all: &mut ValuesFiles,
        versions: &mut Vec<(String, Digest)>,
    ) -> Result<(), String> {
        if pattern.starts_with('/') {
            return Err("it leads outside the repository".into());
        }
        let paths =
            if is_for_all { vec![tidy(pattern)] } else { values_files::matching(self.files, self.root, pattern)? };
        all.patterns.push(pattern.into());
        for path in paths {
            if self.files.budget.is_exhausted() {
                break;
            }
            let read = self.read_values_file(&join(self.root, &path), is_for_all);
            if is_for_all && let Err(cause) = read {
                return Err(cause);
            }
            versions.push((path.clone(), read.as_ref().map_or_else(Digest::of_bytes, |(version, _)| *version)));
            all.found.insert(path, read.map(|(_, file)| file));
        }
        Ok(())
    }

    fn read_values_file(&mut self, path: &str, is_for_all: bool) -> Result<(Digest, Arc<ValuesFile>), String> {
        let file = self.files.find("", path)?;
        if is_for_all {
            self.inputs.values_files.insert(file.target.clone());
        }
        let version = self.files.version(&file)?;
        let values = match self.all.values_by_version.get(&version) {
            Some(cached) => {
                // Each release gets its own copy of the values, so each use is charged.
                self.files.budget.charge(&file.target, cached.cost);
                cached.file.clone()
            }
            None => {
                let read = values_files::read(self.files, &file, self.keys)?;
                self.all.values_by_version.entry(version).or_insert(read).file.clone()
            }
        };
        // A pattern may match a broken manifest, whose errors must stand, or its objects would be deleted.
        if ["apiVersion", "kind"].iter().all(|key| values.values.get(key).is_none()) {
            self.inputs.values_files.insert(file.target);
        }
        Ok((version, values))
    }

    /// `None` for a remote chart, and for a folder that cannot be read, which is reported.
    fn chart_folder_of(&mut self, release: &Manifest) -> Option<Arc<ChartFolder>> {
        let path = release.object["spec"]["chart"]["path"].as_str().filter(|path| !path.is_empty())?;
        match self.read_chart_folder(&join(self.root, path)) {
            Ok(folder) => Some(folder),
            Err(cause) => {
                let hint = "name the folder with Chart.yaml, from the root of --path";
                self.fail(release, "spec.chart.path", &cause, hint);
                None
            }
        }
    }

    fn read_chart_folder(&mut self, path: &str) -> Result<Arc<ChartFolder>, String> {
        let listed = chart_folder::list(self.files, path, &mut self.inputs.chart_folders)?;
        let version = Digest::of(&self.files.versions(listed.iter())?);
        let folder = match self.all.charts_by_version.get(&version) {
            Some(folder) => folder.clone(),
            None => Arc::new(chart_folder::read(self.files, &listed)?),
        };
        // Releases share one copy of a chart, so only its first use is charged.
        if self.charged_charts.insert(version) {
            let size = folder.files.iter().map(|(_, bytes)| bytes.len()).sum();
            self.files.budget.charge(path, Cost { text: size, aliases: 0 });
            self.all.charts_by_version.insert(version, folder.clone());
        }
        Ok(folder)
    }
}

/// Nulls in the values stay: to Helm, a null removes one of the chart's defaults.
fn without_nulls(release: &Manifest) -> Value {
    let mut object = release.object.parse();
    let spec = map_at(&mut object, &["spec"]);
    for (_, field) in spec.iter_mut().filter(|(name, _)| *name != "values") {
        drop_nulls(field);
    }
    spec.retain(|_, field| !field.is_null());
    object
}
