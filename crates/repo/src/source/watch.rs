//! Noticing changes to a source on this machine.

use std::path::Path;

use anyhow::Result;
use notify::{Event, RecursiveMode, Watcher};

/// Watches until it is dropped.
pub struct Watch(notify::RecommendedWatcher);

impl Watch {
    pub(super) fn folder(root: &Path, changed: impl Fn() + Send + 'static) -> Result<Self> {
        let git = root.join(".git");
        // These two decide which files are ignored.
        let rules = [git.join("index"), git.join("info/exclude")];
        let matters = move |path: &Path| !path.starts_with(&git) || rules.iter().any(|file| file == path);
        let mut watch = Self::new(matters, changed)?;
        watch.0.watch(root, RecursiveMode::Recursive)?;
        Ok(watch)
    }

    pub(super) fn branches(git_folder: &Path, changed: impl Fn() + Send + 'static) -> Result<Self> {
        let mut watch = Self::new(|path| path.extension().is_none_or(|extension| extension != "lock"), changed)?;
        watch.0.watch(&git_folder.join("refs"), RecursiveMode::Recursive)?;
        Ok(watch)
    }

    fn new(matters: impl Fn(&Path) -> bool + Send + 'static, changed: impl Fn() + Send + 'static) -> Result<Self> {
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            // After an error, anything may have changed.
            let Ok(event) = event else { return changed() };
            let is_relevant = event.paths.is_empty() || event.paths.iter().any(|path| matters(path));
            // Reads are events too: without this check, loading would trigger itself.
            if is_relevant && !event.kind.is_access() {
                changed();
            }
        })?;
        Ok(Self(watcher))
    }
}
