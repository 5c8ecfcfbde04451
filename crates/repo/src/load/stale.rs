//! Deciding which steps of a reading a change makes stale.
//!
//! Each step records the paths that it looks up, found or not, and the folders that it lists. A step runs again when
//! one of those changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use flotilla_core::intern::shared;
use flotilla_core::paths::{is_within, join, split};

/// A path that sorts in the order of the walk, so that all below a folder is one range.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PathKey(Arc<str>);

impl PathKey {
    pub fn of(path: &str) -> Self {
        Self(shared(&path.replace('/', "\0")))
    }

    /// The path and all below it. Not for the top folder.
    fn range_within(path: &str) -> Range<Self> {
        Self::of(path)..Self::of(&format!("{path}\u{1}"))
    }

    /// Stands for the list of a folder's entries, and is within that folder.
    fn of_listing(folder: &str) -> Self {
        Self::of(&join(folder, ""))
    }
}

/// Removes and returns what is at or below each of `paths`.
pub(super) fn take_within<T>(map: &mut BTreeMap<PathKey, T>, paths: &[String]) -> Vec<T> {
    let mut taken = Vec::new();
    for path in paths {
        if path.is_empty() {
            taken.extend(std::mem::take(map).into_values());
        } else {
            taken.extend(map.extract_if(PathKey::range_within(path), |_, _| true).map(|(_, value)| value));
        }
    }
    taken
}

/// Work whose result is kept from one reading to the next. Paths are as the repository shows them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    /// Finding and parsing all that is at or below a path.
    Walk(Arc<str>),
    /// Scanning and building the kustomization in a folder.
    Kustomization(Arc<str>),
    /// Reading the values files and charts of the releases in a file.
    Releases(Arc<str>),
}

/// What each step has read. A step's old reads may stay, which at worst makes it run once for nothing.
#[derive(Default)]
pub(super) struct Reads(BTreeSet<(PathKey, Step)>);

impl Reads {
    pub fn add_lookup(&mut self, path: &str, step: &Step) {
        self.0.insert((PathKey::of(path), step.clone()));
    }

    pub fn add_listing(&mut self, folder: &str, step: &Step) {
        self.0.insert((PathKey::of_listing(folder), step.clone()));
    }

    /// The steps that have read `path`, anything below it, or the list of its folder. Those reads are forgotten.
    pub fn take_readers(&mut self, path: &str) -> Vec<Step> {
        let listing = PathKey::of_listing(split(path).0);
        let after_listing = PathKey::of(&format!("{}/", listing.0));
        let mut readers = Vec::new();
        for Range { start, end } in [PathKey::range_within(path), listing..after_listing] {
            let first_step = || Step::Walk("".into());
            let reads = self.0.extract_if((start, first_step())..(end, first_step()), |_| true);
            readers.extend(reads.map(|(_, step)| step));
        }
        readers
    }
}

/// The steps to run.
#[derive(Default)]
pub(super) struct Stale {
    /// In the order of the walk. The empty path stands for the whole tree, and then is the only one.
    pub paths: Vec<String>,
    pub kustomizations: BTreeSet<Arc<str>>,
    pub releases: BTreeSet<Arc<str>>,
}

impl Stale {
    pub fn everything() -> Self {
        Self { paths: vec![String::new()], ..Self::default() }
    }

    /// Paths that the walk from `root` cannot reach are left out.
    pub fn of(steps: Vec<Step>, root: &str) -> Self {
        let mut stale = Self::default();
        for step in steps {
            match step {
                Step::Walk(path) if is_within(root, &path) => return Self::everything(),
                Step::Walk(path) if is_within(&path, root) => stale.paths.push(path.to_string()),
                Step::Walk(_) => {}
                Step::Kustomization(folder) => stale.kustomizations.extend([folder]),
                Step::Releases(file) => stale.releases.extend([file]),
            }
        }
        stale.paths.sort_by(|a, b| a.split('/').cmp(b.split('/')));
        stale
    }

    pub fn is_everything(&self) -> bool {
        self.paths.first().is_some_and(String::is_empty)
    }
}
