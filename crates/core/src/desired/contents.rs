//! A revision's files, each parsed and checked as far as it can be alone.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::Serialize;

use super::chart::{ChartFolder, ValuesFiles};
use super::config::{self, Config};
use super::manifest::{self, Manifest};
use super::{ingress, template_checks};
use crate::api::cluster::Cluster;
use crate::api::object::Object;
use crate::budget::Cost;
use crate::digest::Digest;
use crate::paths;
use crate::problem::{Problem, Severity};
use crate::vault::Vault;
use crate::yaml::{self, Document};

pub const KUSTOMIZATION_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// One file's content, or one kustomization's output, checked as far as it can be alone.
#[derive(Default)]
pub struct ParsedFile {
    pub path: String,
    pub version: Digest,
    pub cost: Cost,
    /// Decrypting the file failed, and may succeed with other keys.
    pub is_locked: bool,
    pub templates: Vec<Manifest>,
    pub releases: Vec<Manifest>,
    pub configs: Vec<Config>,
    pub problems: Vec<Problem>,
}

impl ParsedFile {
    /// `mask` replaces encrypted values with masks, and puts what they decrypt to in the vault.
    pub fn new(path: &str, bytes: &[u8], version: Digest, mask: impl FnOnce(&mut [Document], &mut Vault)) -> Self {
        let mut parsed = Self { path: path.into(), version, ..Default::default() };
        let (mut documents, cost) = yaml::read_with_cost(path, bytes, &mut parsed.problems);
        parsed.cost = cost;
        let mut vault = Vault::default();
        mask(&mut documents, &mut vault);
        parsed.add(documents, vault);
        parsed
    }

    pub fn add(&mut self, documents: Vec<Document>, vault: Vault) {
        self.is_locked = vault.has_failed();
        for manifest in manifest::from_documents(documents, vault, &mut self.problems) {
            self.add_manifest(ingress::as_ingress(manifest));
        }
        self.templates.shrink_to_fit();
        self.configs.shrink_to_fit();
    }

    /// Files a manifest as a template, a release or a config, unless it has an error.
    fn add_manifest(&mut self, manifest: Manifest) {
        if config::is_config(&manifest.object) {
            match config::parse(&manifest, &mut self.problems) {
                Some(Config::Release) => self.releases.push(manifest),
                Some(config) => self.configs.push(config),
                None => {}
            }
        } else if template_checks::check(&manifest, &mut self.problems) {
            self.templates.push(Manifest { object: Object::as_text(&manifest.object), ..manifest });
        }
    }

    pub fn is_reusable_for(&self, version: Digest) -> bool {
        self.version == version && !self.is_locked
    }
}

/// A HelmRelease with its values files merged in.
pub struct WrittenRelease {
    pub manifest: Manifest,
    /// The chart, if that is in the repository.
    pub folder: Option<Arc<ChartFolder>>,
    pub values_files: ValuesFiles,
}

impl WrittenRelease {
    /// Whether decrypting it or its values files again may succeed.
    pub fn is_locked(&self) -> bool {
        self.manifest.vault.has_failed() || self.values_files.locked().next().is_some()
    }
}

/// The order in which files are read: kustomizations by their folders, and then plain files.
pub fn reading_order(one: &str, other: &str) -> Ordering {
    fn rank(path: &str) -> (bool, &str) {
        let (folder, name) = paths::split(path);
        if KUSTOMIZATION_NAMES.contains(&name) { (false, folder) } else { (true, path) }
    }
    let (is_one_plain, one) = rank(one);
    let (is_other_plain, other) = rank(other);
    is_one_plain.cmp(&is_other_plain).then_with(|| one.split('/').cmp(other.split('/')))
}

/// A revision's files, parsed. An [`super::Assembly`] joins them, and tells by address which have changed.
#[derive(Clone, Default)]
pub struct Contents {
    pub root: String,
    pub files: Arc<Vec<Arc<ParsedFile>>>,
    /// The releases of one file are all replaced together.
    pub releases: Arc<Vec<Arc<WrittenRelease>>>,
    pub problems: Vec<Problem>,
    /// Clusters that were discovered. One in the files takes precedence.
    pub joined: Vec<Arc<Cluster>>,
}

impl Contents {
    pub fn of_files(files: Vec<Arc<ParsedFile>>) -> Self {
        Self { files: files.into(), ..Self::default() }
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
            || self.releases.iter().any(|release| release.is_locked())
    }

    /// Every valid Cluster, even if the revision as a whole does not load.
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        let configs = self.files.iter().flat_map(|file| &file.configs);
        configs
            .filter_map(|config| if let Config::Cluster(_, cluster) = config { Some(cluster.clone()) } else { None })
            .collect()
    }

    /// Equal for two readings that found the same. For a folder, this takes the place of a commit id in approvals, so
    /// the tuples are format.
    pub fn digest(&self) -> Digest {
        let files = self.files.iter().map(|file| (&file.path, file.version, file.is_locked));
        let releases = self.releases.iter().map(|release| (release.manifest.digest, release.is_locked()));
        let problems: Vec<_> = self.problems.iter().map(HashedProblem::from).collect();
        Digest::of(&(problems, files.collect::<Vec<_>>(), releases.collect::<Vec<_>>()))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

/// Approvals store a folder's digest, so these fields and their order are format.
#[derive(Serialize)]
struct HashedProblem<'a> {
    severity: Severity,
    file: &'a str,
    line: usize,
    cause: &'a str,
    hint: &'a str,
}

impl<'a> From<&'a Problem> for HashedProblem<'a> {
    fn from(Problem { severity, at, cause, hint, .. }: &'a Problem) -> Self {
        Self { severity: *severity, file: &at.file, line: at.line, cause, hint }
    }
}
