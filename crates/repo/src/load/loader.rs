//! Reads a tree of files into [`Contents`]: plain manifests, kustomizations and the inputs of HelmReleases.
//!
//! Reading never fails: what cannot be read becomes a problem in the contents. A file that has not changed since the
//! last reading comes back as the same `Arc`, so later steps can skip it too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use flotilla_core::budget::Cost;
use flotilla_core::desired::{Contents, ParsedFile};
use flotilla_core::digest::Digest;
use flotilla_core::problem::{Code, Location, Problem};

use super::files::{File, Files};
use super::helm::ReleaseInputs;
use super::kustomize;
use super::settings::LoadSettings;
use super::sops::AgeKeys;
use super::walk::{self, Found};
use crate::source::{CommitId, Tree};

/// Remembers the last revision's files, so that only changed ones are parsed or built again.
#[derive(Default)]
pub struct Loader {
    settings: LoadSettings,
    /// Manifest files and built kustomizations, by path.
    parsed: HashMap<String, Arc<ParsedFile>>,
    release_inputs: ReleaseInputs,
    /// `None` if reading the same tree again could give a better result, as when a decryption failed.
    last_reading: Option<Reading>,
    /// The files that a kustomization, a release or a link refers to. An edit to one of them affects other files.
    referenced: HashSet<String>,
}

struct Reading {
    contents: Contents,
    cost: Cost,
}

impl Loader {
    pub fn new(settings: LoadSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn read(&mut self, tree: &dyn Tree, root: &str) -> Contents {
        let mut files = Files::new(tree);
        let mut problems = Vec::new();
        let mut cached = std::mem::take(&mut self.parsed);

        let found = walk::find(&mut files, root, &mut problems);
        // The walk resolves every file, so references are recorded only from here on.
        files.referenced = Some(referenced_by_walk(&found));

        let mut parsed =
            kustomize::build_all(&mut files, &found.kustomizations, &self.settings, &mut cached, &mut problems);
        parsed.extend(self.read_manifests(&mut files, &found.manifests, &mut cached, &mut problems));
        self.parsed = parsed.iter().map(|file| (file.path.clone(), file.clone())).collect();

        let releases = parsed.iter().flat_map(|file| &file.releases);
        let keys = &self.settings.age_keys;
        self.release_inputs =
            ReleaseInputs::read(&mut files, root, releases, keys, &self.release_inputs, &mut problems);
        if let Some(refusal) = files.budget.refusal.take() {
            problems.push(refusal);
        }
        self.drop_values_files(&found, &mut parsed);
        self.report_unused_charts(&found, &mut problems);

        let releases = self.release_inputs.releases.clone();
        let contents = Contents { root: root.into(), files: parsed.into(), releases, problems, joined: Vec::new() };
        self.referenced = files.referenced.unwrap_or_default();
        self.last_reading = if contents.may_improve() {
            None
        } else {
            Some(Reading { contents: contents.clone(), cost: files.budget.spent })
        };
        contents
    }

    /// A shortcut for [`Self::read`], when the tree differs from the last one only in the content of the `edited`
    /// files.
    ///
    /// Returns `None` if an edit could affect another file. The caller must then call [`Self::read`].
    pub fn read_edited(&mut self, tree: &dyn Tree, edited: &[(String, CommitId)]) -> Option<Contents> {
        let Reading { mut contents, mut cost } = self.last_reading.take()?;
        let files = Files::new(tree);
        for (path, blob) in edited {
            if self.referenced.contains(path) {
                return None;
            }
            let old = self.parsed.get(path)?;
            let file = File { path: path.clone(), target: path.clone(), blob: Some(*blob) };
            let new = self.read_manifest(&files, &file, None).ok()?;
            cost = cost + new.cost - old.cost;
            let has_releases = !old.releases.is_empty() || !new.releases.is_empty();
            if new.is_locked || has_releases || cost.is_too_high() {
                return None;
            }
            let slot = Arc::make_mut(&mut contents.files).iter_mut().find(|file| Arc::ptr_eq(file, old))?;
            *slot = new.clone();
            self.parsed.insert(path.clone(), new);
        }
        self.last_reading = Some(Reading { contents: contents.clone(), cost });
        Some(contents)
    }

    fn read_manifests(
        &self,
        files: &mut Files,
        manifests: &[File],
        cached: &mut HashMap<String, Arc<ParsedFile>>,
        problems: &mut Vec<Problem>,
    ) -> Vec<Arc<ParsedFile>> {
        let mut all_parsed = Vec::new();
        for file in manifests {
            if files.budget.is_exhausted() {
                break;
            }
            match self.read_manifest(files, file, cached.remove(&file.path)) {
                Ok(parsed) => {
                    files.budget.charge(&file.path, parsed.cost);
                    all_parsed.push(parsed);
                }
                Err(cause) => {
                    let cause = format!("cannot read the file: {cause}");
                    let hint = "fix or split it, or list it in .flotillaignore";
                    problems.push(Problem::error(Code::FileUnreadable, &Location::file(&file.path), cause, hint));
                }
            }
        }
        all_parsed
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
    fn drop_values_files(&self, found: &Found, parsed: &mut Vec<Arc<ParsedFile>>) {
        let values_paths: HashSet<&String> = found
            .manifests
            .iter()
            .filter(|file| self.release_inputs.values_files.contains(&file.target))
            .map(|file| &file.path)
            .collect();
        parsed.retain(|file| {
            let has_objects = !file.templates.is_empty() || !file.releases.is_empty() || !file.configs.is_empty();
            has_objects || !values_paths.contains(&file.path)
        });
    }

    fn report_unused_charts(&self, found: &Found, problems: &mut Vec<Problem>) {
        for chart in &found.charts {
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

/// The manifests that links lead to, and the kustomization files.
fn referenced_by_walk(found: &Found) -> HashSet<String> {
    let link_targets = found.manifests.iter().filter(|file| file.path != file.target).map(|file| &file.target);
    let kustomizations = found.kustomizations.iter().map(|kustomization| &kustomization.file);
    link_targets.chain(kustomizations).cloned().collect()
}

/// A lone file, which need not be in any repository.
pub fn contents_of_file(path: &str, bytes: &[u8]) -> Contents {
    Contents::of_files(vec![parse_file(path, bytes, Digest::default(), &AgeKeys::default())])
}

fn parse_file(path: &str, bytes: &[u8], version: Digest, keys: &AgeKeys) -> Arc<ParsedFile> {
    Arc::new(ParsedFile::new(path, bytes, version, |documents, vault| keys.mask_documents(bytes, documents, vault)))
}
