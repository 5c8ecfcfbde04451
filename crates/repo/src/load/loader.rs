//! Reads a tree of files into [`Contents`]: plain manifests, kustomizations and the inputs of HelmReleases.
//!
//! Reading never fails: what cannot be read becomes a problem in the contents. If the tree can say how it differs from
//! the last one, only the steps that read those paths run. The result is what a first reading would give, except that a
//! file that has not changed comes back as the same `Arc`, so that assembling can skip it too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flotilla_core::budget::Cost;
use flotilla_core::desired::{Contents, ParsedFile};
use flotilla_core::digest::Digest;
use flotilla_core::paths::split;
use flotilla_core::problem::{Code, Location, Problem};

use super::files::{File, Files, Knowledge};
use super::helm::ReleaseInputs;
use super::kustomize::Kustomizations;
use super::settings::LoadSettings;
use super::sops::AgeKeys;
use super::stale::{PathKey, Stale, Step, take_within};
use super::walk::{self, Bundle, ENTRY_LIMIT};
use crate::source::{Tree, TreeVersion};

/// Keeps the result of each step of the last reading.
#[derive(Default)]
pub struct Loader {
    settings: LoadSettings,
    manifests: BTreeMap<PathKey, ManifestFile>,
    kustomizations: Kustomizations,
    /// By folder.
    charts: BTreeMap<PathKey, Bundle>,
    release_inputs: ReleaseInputs,
    /// `None` if the next reading must run every step, as when something could not be read.
    last_reading: Option<Reading>,
}

struct ManifestFile {
    /// The path with links resolved.
    target: String,
    parsed: Arc<ParsedFile>,
}

struct Reading {
    version: TreeVersion,
    root: String,
    knowledge: Knowledge,
    /// The steps whose decryption failed, and may succeed with other keys.
    retries: Vec<Step>,
    /// This and `visited` add up all readings since the last whole one, so they are never below the tree's own.
    spent: Cost,
    visited: usize,
}

/// Whether a reading stayed within the limits on the size of a revision.
enum Limits {
    Kept,
    Passed,
}

impl Loader {
    pub fn new(settings: LoadSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn read(&mut self, tree: &dyn Tree, root: &str) -> Contents {
        match self.read_changes(tree, root) {
            Some(contents) => contents,
            None => self.run_steps(tree, Files::new(tree), root, &Stale::everything()).0,
        }
    }

    /// `None` if the tree must be read whole.
    fn read_changes(&mut self, tree: &dyn Tree, root: &str) -> Option<Contents> {
        let last = self.last_reading.take().filter(|last| last.root == root)?;
        let changes = tree.changes_since(&last.version)?;
        let mut files = Files::new(tree);
        files.knowledge = last.knowledge;
        files.budget.spent = last.spent;
        files.visited = last.visited;
        let mut steps = last.retries;
        steps.extend(changes.keys().map(|path| walk::step_for(path)));
        steps.extend(files.knowledge.apply(changes));
        match self.run_steps(tree, files, root, &Stale::of(steps, root)) {
            (contents, Limits::Kept) => Some(contents),
            // Only a whole reading can tell whether this tree alone passes the limit, and at which file.
            (_, Limits::Passed) => None,
        }
    }

    fn run_steps(&mut self, tree: &dyn Tree, mut files: Files, root: &str, stale: &Stale) -> (Contents, Limits) {
        let mut problems = Vec::new();
        let found = walk::find(&mut files, root, stale, &mut problems);
        self.kustomizations.update(&mut files, stale, found.kustomizations, &self.settings, &mut problems);
        self.update_manifests(&mut files, stale, found.manifests, &mut problems);

        let parsed = self.kustomizations.outputs().chain(self.manifests.values().map(|file| &file.parsed));
        self.release_inputs.update(&mut files, root, parsed, stale, &self.settings.age_keys, &mut problems);
        let has_passed_limit = files.budget.is_exhausted() || files.visited >= ENTRY_LIMIT;
        problems.extend(files.budget.refusal.take());
        self.update_charts(stale, found.charts, &mut problems);

        let contents = self.contents(root, problems);
        if !contents.problems.iter().any(Problem::is_error) {
            self.last_reading = tree.version().map(|version| Reading {
                version,
                root: root.into(),
                knowledge: files.knowledge,
                retries: retries(&contents),
                spent: files.budget.spent,
                visited: files.visited,
            });
        }
        (contents, if has_passed_limit { Limits::Passed } else { Limits::Kept })
    }

    fn contents(&self, root: &str, problems: Vec<Problem>) -> Contents {
        let manifests = self.manifests.values().filter(|file| !self.is_values_file(file)).map(|file| &file.parsed);
        Contents {
            root: root.into(),
            files: Arc::new(self.kustomizations.outputs().chain(manifests).cloned().collect()),
            releases: Arc::new(self.release_inputs.releases().cloned().collect()),
            problems,
            joined: Vec::new(),
        }
    }

    fn update_manifests(&mut self, files: &mut Files, stale: &Stale, found: Vec<File>, problems: &mut Vec<Problem>) {
        let earlier = take_within(&mut self.manifests, &stale.paths);
        let mut earlier: HashMap<_, _> = earlier.into_iter().map(|old| (old.parsed.path.clone(), old.parsed)).collect();
        for file in found {
            if files.budget.is_exhausted() {
                break;
            }
            match self.read_manifest(files, &file, earlier.remove(&file.path)) {
                Ok(parsed) => {
                    files.budget.charge(&file.path, parsed.cost);
                    self.manifests.insert(PathKey::of(&file.path), ManifestFile { target: file.target, parsed });
                }
                Err(cause) => {
                    let cause = format!("cannot read the file: {cause}");
                    let hint = "fix or split it, or list it in .flotillaignore";
                    problems.push(Problem::error(Code::FileUnreadable, &Location::file(&file.path), cause, hint));
                }
            }
        }
    }

    fn read_manifest(
        &self,
        files: &Files,
        file: &File,
        cached: Option<Arc<ParsedFile>>,
    ) -> Result<Arc<ParsedFile>, String> {
        // This is `Files::version`, but keeps the bytes, so that the version is of the very bytes that are parsed.
        let mut already_read = None;
        let version = match file.blob {
            Some(blob) => Digest::of_bytes(blob),
            None => Digest::of_bytes(already_read.insert(files.read(file)?)),
        };
        if let Some(cached) = cached
            && cached.is_reusable_for(version)
        {
            return Ok(cached);
        }
        tracing::trace!("parsing {}", file.path);
        let bytes = match already_read {
            Some(bytes) => bytes,
            None => files.read(file)?,
        };
        Ok(parse_file(&file.path, &bytes, version, &self.settings.age_keys))
    }

    /// The walk takes a values file for a manifest, so its problems are dropped with it. A file that also has valid
    /// objects stays, or naming the wrong file in `valuesFiles` would delete them.
    fn is_values_file(&self, ManifestFile { target, parsed }: &ManifestFile) -> bool {
        let has_objects = !parsed.templates.is_empty() || !parsed.releases.is_empty() || !parsed.configs.is_empty();
        !has_objects && self.release_inputs.values_files.contains(target)
    }

    /// Reports each chart that no release uses.
    fn update_charts(&mut self, stale: &Stale, found: Vec<Bundle>, problems: &mut Vec<Problem>) {
        take_within(&mut self.charts, &stale.paths);
        self.charts.extend(found.into_iter().map(|chart| (PathKey::of(split(&chart.file).0), chart)));
        for chart in self.charts.values() {
            if !self.release_inputs.chart_folders.contains(&chart.folder) {
                let hint = "name its folder in a HelmRelease's `chart.path`";
                problems.push(Problem::notice(
                    Code::Unused,
                    &Location::file(&chart.file),
                    "skipped: no release uses this chart",
                    hint,
                ));
            }
        }
    }
}

fn retries(contents: &Contents) -> Vec<Step> {
    let locked_files = contents.files.iter().filter(|file| file.is_locked);
    let locked_releases = contents.releases.iter().filter(|release| release.is_locked());
    let mut steps: Vec<_> = locked_files.map(|file| walk::step_for(&file.path)).collect();
    steps.extend(locked_releases.map(|release| Step::Releases(release.manifest.origin.at.file.clone())));
    steps
}

/// A lone file, which need not be in any repository.
pub fn contents_of_file(path: &str, bytes: &[u8]) -> Contents {
    Contents::of_files(vec![parse_file(path, bytes, Digest::default(), &AgeKeys::default())])
}

fn parse_file(path: &str, bytes: &[u8], version: Digest, keys: &AgeKeys) -> Arc<ParsedFile> {
    Arc::new(ParsedFile::new(path, bytes, version, |documents, vault| keys.mask_documents(bytes, documents, vault)))
}
