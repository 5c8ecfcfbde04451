//! Finds and reads files in a tree.
//!
//! Takes paths as a repository's author wrote them. Links are resolved here, within the tree, so that no path can lead
//! outside the tree or into `.git`. An error is a cause, to be put in a problem. What a step looks up is recorded.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_core::budget::Budget;
use flotilla_core::digest::Digest;
use flotilla_core::paths::{join, split};
use flotilla_core::yaml;

use super::stale::{Reads, Step};
use crate::source::{Changes, CommitId, Entry, EntryKind, Tree};

pub(super) const FOLDER_DEPTH_LIMIT: usize = 64;
const LINK_LIMIT: usize = 40;
/// For one chart or kustomization. The largest public charts have about 1,000 files.
const BUNDLE_ENTRY_LIMIT: usize = 20_000;
pub(super) const BUNDLE_SIZE_LIMIT: usize = 128 << 20;

const LEADS_OUTSIDE: &str = "it leads outside the repository";

#[derive(Clone)]
pub struct File {
    /// The path as the repository shows it.
    pub path: String,
    /// The same with links resolved.
    pub target: String,
    /// `None` if Git does not know the content, as in a plain folder.
    pub blob: Option<CommitId>,
}

/// Where a path leads.
pub(super) struct Resolved {
    /// The path from the top of the tree, with no links in it.
    pub target: String,
    /// Never a link.
    pub kind: EntryKind,
}

/// What readings have learnt of a tree.
#[derive(Default)]
pub(super) struct Knowledge {
    /// By folder, each sorted by name.
    listings: HashMap<String, Arc<Vec<Entry>>>,
    reads: Reads,
}

impl Knowledge {
    /// Brings the listings up to date, and returns the steps that have read something that has changed.
    pub fn apply(&mut self, changes: Changes) -> Vec<Step> {
        let mut readers = Vec::new();
        for (path, kind) in changes {
            readers.extend(self.reads.take_readers(&path));
            self.forget_listings(&path);
            let (folder, name) = split(&path);
            let Some(entries) = self.listings.get_mut(folder).map(Arc::make_mut) else { continue };
            match (position(entries, name), kind) {
                (Ok(index), Some(kind)) => entries[index].kind = kind,
                (Ok(index), None) => drop(entries.remove(index)),
                (Err(index), Some(kind)) => entries.insert(index, Entry { name: name.into(), kind }),
                (Err(_), None) => {}
            }
        }
        readers
    }

    fn forget_listings(&mut self, folder: &str) {
        let mut pending = vec![folder.to_owned()];
        while let Some(folder) = pending.pop() {
            let Some(entries) = self.listings.remove(&folder) else { continue };
            let inner = entries.iter().filter(|entry| entry.kind == EntryKind::Folder);
            pending.extend(inner.map(|entry| join(&folder, &entry.name)));
        }
    }
}

/// Where `name` is in a listing, or where it would be.
pub(super) fn position(entries: &[Entry], name: &str) -> Result<usize, usize> {
    entries.binary_search_by(|entry| entry.name.as_str().cmp(name))
}

pub struct Files<'a> {
    tree: &'a dyn Tree,
    pub(super) knowledge: Knowledge,
    /// The step that reads are recorded for.
    step: Option<Step>,
    pub(super) budget: Budget,
    /// How many entries the walk has visited.
    pub(super) visited: usize,
}

impl<'a> Files<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree, knowledge: Knowledge::default(), step: None, budget: Budget::default(), visited: 0 }
    }

    /// Records reads for `step` until [`Self::end`] is given the result. Inside another step, they stay that one's.
    #[must_use]
    pub(super) fn begin(&mut self, step: Step) -> Option<Step> {
        let outer = self.step.clone();
        self.step.get_or_insert(step);
        outer
    }

    pub(super) fn end(&mut self, outer: Option<Step>) {
        self.step = outer;
    }

    /// The entries of a folder, sorted by name. `folder` must have no links in it.
    pub(super) fn list(&mut self, folder: &str) -> Result<Arc<Vec<Entry>>, String> {
        if let Some(step) = &self.step {
            self.knowledge.reads.add_listing(folder, step);
        }
        self.listing(folder).cloned()
    }

    /// What a folder has under one name. `folder` must have no links in it.
    pub(super) fn look_up(&mut self, folder: &str, name: &str) -> Result<Option<EntryKind>, String> {
        if let Some(step) = &self.step {
            self.knowledge.reads.add_lookup(&join(folder, name), step);
        }
        let entries = self.listing(folder)?;
        Ok(position(entries, name).ok().map(|index| entries[index].kind.clone()))
    }

    fn listing(&mut self, folder: &str) -> Result<&Arc<Vec<Entry>>, String> {
        let listings = &mut self.knowledge.listings;
        if !listings.contains_key(folder) {
            let mut entries = self.tree.list(folder).map_err(|error| format!("{error:#}"))?;
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            listings.insert(folder.into(), Arc::new(entries));
        }
        Ok(&listings[folder])
    }

    /// Follows `path` from the folder `from` to something that is not a link.
    pub(super) fn resolve(&mut self, from: &str, path: &str) -> Result<Resolved, String> {
        self.resolve_counting_links(from, path, &mut 0)
    }

    fn resolve_counting_links(&mut self, from: &str, path: &str, links: &mut usize) -> Result<Resolved, String> {
        if path.starts_with('/') {
            return Err(LEADS_OUTSIDE.into());
        }
        let mut here = Resolved { target: from.to_owned(), kind: EntryKind::Folder };
        for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
            if step == ".git" {
                return Err("`.git` is not a folder of this repository".into());
            }
            if here.kind != EntryKind::Folder {
                return Err(format!("`{}` is not a folder of this repository", here.target));
            }
            if step != ".." {
                here = self.resolve_entry(&here.target, step, links)?;
            } else if here.target.is_empty() {
                return Err(LEADS_OUTSIDE.into());
            } else {
                let parent_length = here.target.rfind('/').unwrap_or(0);
                here.target.truncate(parent_length);
            }
        }
        Ok(here)
    }

    fn resolve_entry(&mut self, folder: &str, name: &str, links: &mut usize) -> Result<Resolved, String> {
        let Some(kind) = self.look_up(folder, name)? else {
            let reason = if self.tree.is_ignored(folder, name) { "is ignored by Git" } else { "does not exist" };
            return Err(format!("`{}` {reason}", join(folder, name)));
        };
        match kind {
            EntryKind::Link(_) if *links >= LINK_LIMIT => Err("its links form a loop".into()),
            EntryKind::Link(destination) => {
                *links += 1;
                self.resolve_counting_links(folder, &destination, links)
            }
            kind => Ok(Resolved { target: join(folder, name), kind }),
        }
    }

    /// The folder at `path` with links resolved. `None` if something else is there.
    pub(super) fn folder_if_any(&mut self, path: &str) -> Result<Option<String>, String> {
        let Resolved { target, kind } = self.resolve("", path)?;
        Ok((kind == EntryKind::Folder).then_some(target))
    }

    /// The file at `path` from the folder `from`.
    pub(super) fn find(&mut self, from: &str, path: &str) -> Result<File, String> {
        match self.resolve(from, path)? {
            Resolved { target, kind: EntryKind::File(blob) } => Ok(File { path: target.clone(), target, blob }),
            _ => Err("it is not a file".into()),
        }
    }

    pub(super) fn read(&self, file: &File) -> Result<Vec<u8>, String> {
        self.tree.read(&file.target, file.blob, yaml::FILE_LIMIT).map_err(|error| format!("{error:#}"))
    }

    pub(super) fn find_and_read(&mut self, from: &str, path: &str) -> Result<Vec<u8>, String> {
        let file = self.find(from, path)?;
        self.read(&file)
    }

    /// A digest that changes when the file's content does. A file that has a blob id is not read for it.
    pub(super) fn version(&self, file: &File) -> Result<Digest, String> {
        match file.blob {
            Some(blob) => Ok(Digest::of_bytes(blob)),
            None => Ok(Digest::of_bytes(self.read(file)?)),
        }
    }

    /// The path and version of each file.
    pub(super) fn versions<'f>(&self, files: impl Iterator<Item = &'f File>) -> Result<Vec<(&'f str, Digest)>, String> {
        files.map(|file| Ok((file.path.as_str(), self.version(file)?))).collect()
    }

    /// Every file in a folder and below, except in hidden folders. Paths start at that folder, and are sorted.
    pub(super) fn all_in(&mut self, folder: &str) -> Result<Vec<File>, String> {
        struct PendingFolder {
            path: String,
            target: String,
            depth: usize,
        }
        let mut pending = vec![PendingFolder { path: String::new(), target: folder.to_owned(), depth: 0 }];
        let mut found = Vec::new();
        let mut entry_count = 0;
        while let Some(folder) = pending.pop() {
            for entry in self.list(&folder.target)?.iter().filter(|entry| entry.name != ".git") {
                entry_count += 1;
                if entry_count > BUNDLE_ENTRY_LIMIT || folder.depth > FOLDER_DEPTH_LIMIT {
                    return Err(format!("it has more than {BUNDLE_ENTRY_LIMIT} files, or its links form a loop"));
                }
                let path = join(&folder.path, &entry.name);
                let Resolved { target, kind } =
                    self.resolve(&folder.target, &entry.name).map_err(|cause| format!("in `{path}`, {cause}"))?;
                match kind {
                    EntryKind::Folder if entry.name.starts_with('.') => {}
                    EntryKind::Folder => pending.push(PendingFolder { path, target, depth: folder.depth + 1 }),
                    EntryKind::File(blob) => found.push(File { path, target, blob }),
                    _ => return Err(format!("`{path}` is not a regular file")),
                }
            }
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// The path and content of each file of a chart or kustomization, within the limit on their total size.
    pub(super) fn read_all<'f>(&self, files: impl Iterator<Item = &'f File>) -> Result<Vec<(String, Vec<u8>)>, String> {
        let mut contents = Vec::new();
        let mut total_size = 0;
        for file in files {
            let bytes = self.read(file).map_err(|cause| format!("cannot read `{}`: {cause}", file.target))?;
            total_size += bytes.len();
            if total_size > BUNDLE_SIZE_LIMIT {
                return Err(format!("its files total more than {} MiB", BUNDLE_SIZE_LIMIT >> 20));
            }
            contents.push((file.path.clone(), bytes));
        }
        Ok(contents)
    }
}
