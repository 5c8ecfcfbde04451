//! Finding files in a tree. Links are resolved here, within the tree, so none can lead outside it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::walk::join;
use super::yaml;
use crate::api::digest::Digest;
use crate::source::{CommitId, Entry, EntryKind, Tree};

pub const FOLDER_DEPTH_LIMIT: usize = 64;
const LINK_LIMIT: usize = 40;
/// For one chart or kustomization. The largest public charts have about 1,000 files.
const BUNDLE_ENTRY_LIMIT: usize = 20_000;
pub const BUNDLE_SIZE_LIMIT: usize = 128 << 20;

#[derive(Clone)]
pub struct File {
    /// The path as the repository shows it.
    pub path: String,
    /// The same with links resolved.
    pub target: String,
    pub blob: Option<CommitId>,
}

pub struct Files<'a> {
    tree: &'a dyn Tree,
    listings: HashMap<String, Rc<[Entry]>>,
    /// While it is set, every file that is resolved is noted.
    pub noted: Option<HashSet<String>>,
}

impl<'a> Files<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree, listings: HashMap::new(), noted: None }
    }

    pub fn list(&mut self, folder: &str) -> Result<Rc<[Entry]>, String> {
        if !self.listings.contains_key(folder) {
            let mut entries = self.tree.list(folder).map_err(|error| format!("{error:#}"))?;
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            self.listings.insert(folder.into(), entries.into());
        }
        Ok(self.listings[folder].clone())
    }

    /// Follows `path` from the folder `from` to something that is not a link.
    pub fn resolve(&mut self, from: &str, path: &str, links: &mut usize) -> Result<(String, EntryKind), String> {
        let outside = || "it leads outside the repository".to_owned();
        if path.starts_with('/') {
            return Err(outside());
        }
        let (mut here, mut kind) = (from.to_owned(), EntryKind::Folder);
        for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
            if kind != EntryKind::Folder || step == ".git" {
                return Err(format!(
                    "`{}` is not a folder of this repository",
                    if step == ".git" { step } else { &here }
                ));
            }
            if step == ".." {
                let parent = here.rfind('/').or((!here.is_empty()).then_some(0)).ok_or_else(outside)?;
                here.truncate(parent);
                continue;
            }
            let entries = self.list(&here)?;
            let found = entries.binary_search_by(|entry| entry.name.as_str().cmp(step));
            (here, kind) = match &entries[found.map_err(|_| format!("`{}` does not exist", join(&here, step)))?].kind {
                EntryKind::Link(_) if *links >= LINK_LIMIT => return Err("its links form a loop".into()),
                EntryKind::Link(target) => {
                    *links += 1;
                    self.resolve(&here, target, links)?
                }
                other => (join(&here, step), other.clone()),
            };
        }
        self.noted.as_mut().map(|noted| noted.insert(here.clone()));
        Ok((here, kind))
    }

    /// The file at `path` from the folder `from`.
    pub fn find(&mut self, from: &str, path: &str) -> Result<File, String> {
        match self.resolve(from, path, &mut 0)? {
            (target, EntryKind::File(blob)) => Ok(File { path: target.clone(), target, blob }),
            _ => Err("it is not a file".into()),
        }
    }

    pub fn read(&self, file: &File) -> Result<Vec<u8>, String> {
        self.tree.read(&file.target, file.blob, yaml::FILE_LIMIT).map_err(|error| format!("{error:#}"))
    }

    /// Changes when the content does. A commit's file is not read for it.
    pub fn version(&self, file: &File) -> Result<Digest, String> {
        file.blob.map_or_else(|| self.read(file).map(Digest::of_bytes), |blob| Ok(Digest::of_bytes(blob)))
    }

    /// Every file in a folder and below, hidden folders aside, with paths from that folder.
    pub fn all_in(&mut self, folder: &str) -> Result<Vec<File>, String> {
        let (mut open, mut found, mut seen) = (vec![(String::new(), folder.to_owned(), 0)], Vec::new(), 0);
        while let Some((path, target, depth)) = open.pop() {
            for entry in self.list(&target)?.iter().filter(|entry| entry.name != ".git") {
                seen += 1;
                if seen > BUNDLE_ENTRY_LIMIT || depth > FOLDER_DEPTH_LIMIT {
                    return Err(format!("it has more than {BUNDLE_ENTRY_LIMIT} files, or its links form a loop"));
                }
                let path = join(&path, &entry.name);
                match self.resolve(&target, &entry.name, &mut 0).map_err(|cause| format!("in `{path}`, {cause}"))? {
                    (_, EntryKind::Folder) if entry.name.starts_with('.') => {}
                    (target, EntryKind::Folder) => open.push((path, target, depth + 1)),
                    (target, EntryKind::File(blob)) => found.push(File { path, target, blob }),
                    _ => return Err(format!("`{path}` is not a regular file")),
                }
            }
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// The contents of a chart's or kustomization's files.
    pub fn read_all<'f>(&self, files: impl Iterator<Item = &'f File>) -> Result<Vec<(String, Vec<u8>)>, String> {
        let mut size = 0;
        let read = |file: &File| {
            let bytes = self.read(file).map_err(|cause| format!("cannot read `{}`: {cause}", file.target))?;
            size += bytes.len();
            let is_small = size <= BUNDLE_SIZE_LIMIT;
            is_small
                .then(|| (file.path.clone(), bytes))
                .ok_or(format!("its files total more than {} MiB", BUNDLE_SIZE_LIMIT >> 20))
        };
        files.map(read).collect()
    }
}
