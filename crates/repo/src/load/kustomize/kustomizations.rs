//! Keeps a tree's kustomizations and their outputs up to date.
//!
//! Each kustomization that is not a base of another is built. One is scanned again only when something that it read has
//! changed, or when it has become a base or stopped being one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_core::counts::Counts;
use flotilla_core::desired::ParsedFile;
use flotilla_core::paths::split;
use flotilla_core::problem::{Code, Location, Problem};

use super::build::Build;
use super::inputs::Inputs;
use super::scan::scan;
use crate::load::files::Files;
use crate::load::settings::LoadSettings;
use crate::load::stale::{PathKey, Stale, Step, take_within};
use crate::load::walk::Bundle;

#[derive(Default)]
pub(crate) struct Kustomizations {
    /// By folder, as the repository shows it.
    all: BTreeMap<PathKey, Kustomization>,
    /// The folders that some kustomization uses as a base, with links resolved.
    bases: Counts<String>,
}

struct Kustomization {
    bundle: Bundle,
    /// Direct or not.
    bases: Vec<String>,
    is_own_base: bool,
    is_unused_component: bool,
    output: Option<Arc<ParsedFile>>,
}

/// What one reading gathers before it builds.
#[derive(Default)]
struct Pending {
    /// Of the kustomizations that the scan has accepted.
    inputs: BTreeMap<PathKey, Inputs>,
    has_failed_scan: bool,
    earlier_outputs: HashMap<String, Arc<ParsedFile>>,
    /// The folders that have gained or lost a user.
    touched_bases: BTreeSet<String>,
}

impl Kustomizations {
    pub fn outputs(&self) -> impl Iterator<Item = &Arc<ParsedFile>> + Clone {
        self.all.values().filter_map(|kustomization| kustomization.output.as_ref())
    }

    /// `found` is what the walk has found in `stale.paths`.
    pub(in crate::load) fn update(
        &mut self,
        files: &mut Files,
        stale: &Stale,
        found: Vec<Bundle>,
        settings: &LoadSettings,
        problems: &mut Vec<Problem>,
    ) {
        let earlier_bases = self.bases.clone();
        let mut pending = Pending::default();
        for old in take_within(&mut self.all, &stale.paths) {
            self.forget(old, &mut pending);
        }
        let mut bundles = found;
        for folder in &stale.kustomizations {
            if let Some(old) = self.all.remove(&PathKey::of(folder)) {
                bundles.push(self.forget(old, &mut pending));
            }
        }
        let mut scanned = Vec::new();
        for bundle in bundles {
            scanned.push(self.scan(files, bundle, settings, &mut pending, problems));
        }

        let mut turned = std::mem::take(&mut pending.touched_bases);
        turned.retain(|folder| earlier_bases.contains(folder) != self.bases.contains(folder));
        if !turned.is_empty() {
            for (_, old) in self.all.extract_if(.., |_, old| turned.contains(&old.bundle.folder)).collect::<Vec<_>>() {
                let bundle = self.forget(old, &mut pending);
                scanned.push(self.scan(files, bundle, settings, &mut pending, problems));
            }
        }
        self.all.extend(scanned);

        // After a failed scan, a base may be unreached only because the kustomization that uses it has failed.
        if !pending.has_failed_scan && !files.budget.is_exhausted() {
            self.report_circles(problems);
        }
        self.build(files, pending, settings, problems);
        for unused in self.all.values().filter(|kustomization| kustomization.is_unused_component) {
            let at = Location::file(&unused.bundle.file);
            problems.push(Problem::notice(Code::Unused, &at, "skipped: no kustomization uses this component", ""));
        }
    }

    fn forget(&mut self, old: Kustomization, pending: &mut Pending) -> Bundle {
        for base in old.bases {
            self.bases.remove(&base);
            pending.touched_bases.insert(base);
        }
        if let Some(output) = old.output {
            pending.earlier_outputs.insert(output.path.clone(), output);
        }
        old.bundle
    }

    fn scan(
        &mut self,
        files: &mut Files,
        bundle: Bundle,
        settings: &LoadSettings,
        pending: &mut Pending,
        problems: &mut Vec<Problem>,
    ) -> (PathKey, Kustomization) {
        let (shown_folder, _) = split(&bundle.file);
        let key = PathKey::of(shown_folder);
        let outer = files.begin(Step::Kustomization(shown_folder.into()));
        let scanned = scan(files, &bundle.folder, settings.allow_remote_bases);
        files.end(outer);

        let inputs = scanned.inputs;
        let bases: Vec<_> = inputs.kustomizations.keys().filter(|folder| **folder != bundle.folder).cloned().collect();
        for base in &bases {
            self.bases.add(base.clone());
            pending.touched_bases.insert(base.clone());
        }
        let is_own_base = inputs.is_own_base;
        if scanned.problems.is_empty() {
            pending.inputs.insert(key.clone(), inputs);
        } else {
            pending.has_failed_scan = true;
        }
        problems.extend(scanned.problems);
        (key, Kustomization { bundle, bases, is_own_base, is_unused_component: false, output: None })
    }

    /// In a circle, every kustomization is a base, so no build reaches any of them.
    fn report_circles(&self, problems: &mut Vec<Problem>) {
        if !self.all.values().any(|kustomization| kustomization.is_own_base) {
            return;
        }
        let (bases, tops): (Vec<_>, Vec<_>) =
            self.all.values().partition(|one| self.bases.contains(&one.bundle.folder));
        let reached: BTreeSet<_> = tops.iter().flat_map(|top| &top.bases).collect();
        for unreached in bases.iter().filter(|base| !reached.contains(&base.bundle.folder)) {
            let at = Location::file(&unreached.bundle.file);
            problems.push(Problem::error(
                Code::KustomizeFailed,
                &at,
                "kustomizations refer to each other in a circle",
                "remove one reference",
            ));
        }
    }

    fn build(&mut self, files: &mut Files, mut pending: Pending, settings: &LoadSettings, problems: &mut Vec<Problem>) {
        for (key, inputs) in pending.inputs {
            if files.budget.is_exhausted() {
                break;
            }
            let Some(kustomization) = self.all.get_mut(&key) else { continue };
            let Bundle { file, folder } = &kustomization.bundle;
            if self.bases.contains(folder) {
                continue;
            }
            if inputs.kustomizations[folder]["kind"] == "Component" {
                kustomization.is_unused_component = true;
                continue;
            }
            let build = Build { kustomization: &kustomization.bundle, inputs };
            match build.run_if_changed(files, &settings.age_keys, pending.earlier_outputs.remove(file)) {
                Ok(parsed) => {
                    files.budget.charge(file, parsed.cost);
                    kustomization.output = Some(parsed);
                }
                Err(cause) => {
                    let cause = format!("cannot build it: {cause}");
                    problems.push(Problem::error(Code::KustomizeFailed, &Location::file(file), cause, ""));
                }
            }
        }
    }
}
