//! From a tree of files to [`Desired`].

mod amend;
pub mod config;
mod desired;
pub mod files;
pub mod helm;
mod kustomize;
pub mod manifest;
mod prerequisites;
pub mod services;
pub mod sops;
mod template;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod walk;
pub mod yaml;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use amend::Amendment;
pub use config::{Configured, OverridePolicy, Policy, RolloutPolicy};
pub use desired::{Desired, Scopes, differing, scope_defined_by};
pub use template::Template;

use crate::api::cluster::Cluster;
use crate::api::digest::Digest;
use crate::api::identity::GroupKind;
use crate::api::masks::Vault;
use crate::api::object::Object;
use crate::api::problem::{Location, Problem};
use crate::api::release::is_release;
use crate::source::{CommitId, Tree};
use config::Config;
use files::{File, Files};
use helm::{ChartFolder, Gathered};
use manifest::Manifest;
use yaml::Document;

/// Bounds memory however the bytes are spread over files.
const REPOSITORY_LIMIT: usize = 1 << 30;

/// What the operator decides about loading.
#[derive(Clone, Debug, Default)]
pub struct LoadSettings {
    pub age_keys: sops::AgeKeys,
    pub allow_remote_bases: bool,
}

/// One file's content, or one kustomization's output, checked as far as it can be alone.
#[derive(Default)]
struct ParsedFile {
    path: String,
    version: Digest,
    size: usize,
    /// Decrypting it failed, and may succeed with other keys.
    is_locked: bool,
    templates: Vec<Manifest>,
    releases: Vec<Manifest>,
    configs: Vec<Config>,
    problems: Vec<Problem>,
}

impl ParsedFile {
    fn new(path: &str, bytes: &[u8], version: Digest, keys: &sops::AgeKeys) -> Self {
        let mut parsed = Self { path: path.into(), version, size: bytes.len(), ..Default::default() };
        let (mut documents, mut vault) = (yaml::read(path, bytes, &mut parsed.problems), Vault::default());
        keys.mask_documents(bytes, &mut documents, &mut vault);
        parsed.add(documents, vault);
        parsed
    }

    fn add(&mut self, documents: Vec<Document>, vault: Vault) {
        self.is_locked = vault.has_failed();
        for manifest in
            manifest::from_documents(documents, vault, &mut self.problems).into_iter().map(services::as_ingress)
        {
            if !config::is_config(&manifest.object) {
                let is_valid = template::check(&manifest, &mut self.problems);
                self.templates
                    .extend(is_valid.then(|| Manifest { object: Object::as_text(&manifest.object), ..manifest }));
            } else if is_release(&GroupKind::of(&manifest.object)) {
                self.releases.extend(config::parse(&manifest, &mut self.problems).map(|_| manifest));
            } else {
                self.configs.extend(config::parse(&manifest, &mut self.problems));
            }
        }
        self.templates.shrink_to_fit();
        self.configs.shrink_to_fit();
    }

    fn is_reusable_for(&self, version: Digest) -> bool {
        self.version == version && !self.is_locked
    }
}

/// A revision's files, parsed. [`Desired::assemble`] joins them.
#[derive(Clone, Default)]
pub struct Contents {
    root: String,
    files: Arc<Vec<Arc<ParsedFile>>>,
    releases: Vec<(Manifest, Option<Arc<ChartFolder>>)>,
    problems: Vec<Problem>,
    /// Clusters that were discovered. One in the files takes precedence.
    joined: Vec<Arc<Cluster>>,
}

impl Contents {
    /// A lone file, which need not be in any repository.
    pub fn of_file(path: &str, bytes: &[u8]) -> Self {
        let parsed = ParsedFile::new(path, bytes, Digest::default(), &Default::default());
        Self { files: vec![Arc::new(parsed)].into(), ..Self::default() }
    }

    /// A revision that is not to be read at all.
    pub fn refused(problem: Problem) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }

    pub fn joined_by(&self, clusters: &[Arc<Cluster>]) -> Self {
        Self { joined: clusters.into(), ..self.clone() }
    }

    /// Whether reading the same revision again may go better, as when a server is back or a key is added.
    pub fn may_improve(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
            || self.files.iter().any(|file| file.is_locked)
            || self.releases.iter().any(|(release, _)| release.vault.has_failed())
    }

    /// Every valid Cluster, even if the revision as a whole does not load.
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        let configs = self.files.iter().flat_map(|file| &file.configs);
        configs
            .filter_map(|config| if let Config::Cluster(_, cluster) = config { Some(cluster.clone()) } else { None })
            .collect()
    }

    /// Equal for two readings that found the same.
    pub fn digest(&self) -> Digest {
        let files = self.files.iter().map(|file| (&file.path, file.version, file.is_locked));
        let releases = self.releases.iter().map(|(release, _)| (release.digest, release.vault.has_failed()));
        Digest::of(&(&self.problems, files.collect::<Vec<_>>(), releases.collect::<Vec<_>>()))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

/// Remembers the last revision's files, so that only changed ones are parsed or built again.
#[derive(Default)]
pub struct Loader {
    settings: LoadSettings,
    parsed: HashMap<String, Arc<ParsedFile>>,
    gathered: Gathered,
    /// The last reading, unless it may improve, with its size.
    last: Option<(Contents, usize)>,
    /// The files that a kustomization, a release or a link refers to.
    referred_to: HashSet<String>,
}

impl Loader {
    pub fn new(settings: LoadSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn read(&mut self, tree: &dyn Tree, root: &str) -> Contents {
        let (mut tree, mut problems, mut known) = (Files::new(tree), Vec::new(), std::mem::take(&mut self.parsed));
        let found = walk::find(&mut tree, root, &mut problems);
        let linked = found.manifests.iter().filter(|file| file.path != file.target).map(|file| &file.target);
        tree.noted = Some(linked.chain(found.kustomizations.iter().map(|file| &file.path)).cloned().collect());
        let mut files =
            kustomize::build_all(&mut tree, &found.kustomizations, &self.settings, &mut known, &mut problems);
        let mut size: usize = files.iter().map(|built| built.size).sum();
        for file in &found.manifests {
            let at = Location::file(&file.path);
            match self.read_file(&tree, file, known.remove(&file.path)) {
                Ok(parsed) => {
                    size += parsed.size;
                    files.push(parsed);
                }
                Err(cause) => {
                    let hint = "fix or split it, or list it in .flotillaignore";
                    problems.push(Problem::error(&at, format!("cannot read the file: {cause}"), hint));
                }
            }
            if size > REPOSITORY_LIMIT {
                problems.push(Problem::error(&at, "the manifests total more than 1 GiB", "narrow it with --path"));
                break;
            }
        }
        self.parsed = files.iter().map(|file| (file.path.clone(), file.clone())).collect();
        let releases = files.iter().flat_map(|file| &file.releases);
        self.gathered = helm::gather(&mut tree, root, releases, &self.settings.age_keys, &self.gathered, &mut problems);
        let values = found.manifests.iter().filter(|file| self.gathered.values_files.contains(&file.target));
        let values: Vec<_> = values.map(|file| &file.path).collect();
        // One that also holds valid objects stays, or naming the wrong file would delete them.
        files.retain(|file| {
            !values.contains(&&file.path)
                || !file.templates.is_empty()
                || !file.releases.is_empty()
                || !file.configs.is_empty()
        });
        for chart in found.charts.iter().filter(|chart| !self.gathered.charts.contains(&chart.target)) {
            let hint = "name its folder in a HelmRelease's `chart.path`";
            problems.push(Problem::notice(&Location::file(&chart.path), "skipped: no release uses this chart", hint));
        }
        let releases = self.gathered.releases.clone();
        let contents = Contents { root: root.into(), files: files.into(), releases, problems, joined: Vec::new() };
        self.referred_to = tree.noted.unwrap_or_default();
        self.last = (!contents.may_improve()).then(|| (contents.clone(), size));
        contents
    }

    /// The same as [`Self::read`] of a tree that differs from the last one only in the `edited` files, if it takes no other.
    pub fn read_edited(&mut self, tree: &dyn Tree, edited: &[(String, CommitId)]) -> Option<Contents> {
        let ((mut contents, mut size), tree) = (self.last.take()?, Files::new(tree));
        for (path, blob) in edited {
            let old = self.parsed.get(path).filter(|_| !self.referred_to.contains(path))?;
            let file = File { path: path.clone(), target: path.clone(), blob: Some(*blob) };
            let new = self.read_file(&tree, &file, None).ok().filter(|new| !new.is_locked)?;
            size = size + new.size - old.size;
            (old.releases.is_empty() && new.releases.is_empty() && size <= REPOSITORY_LIMIT).then_some(())?;
            *Arc::make_mut(&mut contents.files).iter_mut().find(|file| Arc::ptr_eq(file, old))? = new.clone();
            self.parsed.insert(path.clone(), new);
        }
        self.last = Some((contents.clone(), size));
        Some(contents)
    }

    fn read_file(&self, tree: &Files, file: &File, known: Option<Arc<ParsedFile>>) -> Result<Arc<ParsedFile>, String> {
        let (version, bytes) = match file.blob {
            Some(blob) => (Digest::of_bytes(blob), None),
            None => tree.read(file).map(|bytes| (Digest::of_bytes(&bytes), Some(bytes)))?,
        };
        if let Some(known) = known.filter(|known| known.is_reusable_for(version)) {
            return Ok(known);
        }
        tracing::trace!("parsing {}", file.path);
        let bytes = bytes.map_or_else(|| tree.read(file), Ok)?;
        Ok(Arc::new(ParsedFile::new(&file.path, &bytes, version, &self.settings.age_keys)))
    }
}
