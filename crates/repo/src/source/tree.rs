//! A read-only tree of files. Links are reported and never followed here.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::revision::{CommitId, ObjectId};

#[derive(Clone, Debug, PartialEq)]
pub enum EntryKind {
    /// With the blob's id, if the tree is a commit's.
    File(Option<ObjectId>),
    Folder,
    Link(String),
    /// With its commit. A source shows these as folders.
    Submodule(CommitId),
    /// A socket, pipe or device.
    Special,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub kind: EntryKind,
}

/// What is now at each path that differs, or `None` if nothing is. A folder here is new, with all that is below it.
pub type Changes = BTreeMap<String, Option<EntryKind>>;

/// Names a tree's content, so that a later tree can say how it differs.
pub struct TreeVersion {
    pub(super) commit: CommitId,
    /// The commit of each submodule that was seen, by path.
    pub(super) submodules: BTreeMap<String, CommitId>,
}

/// Paths are relative to the root, joined by `/`, and free of links. The root is the empty path.
pub trait Tree {
    fn list(&self, folder: &str) -> Result<Vec<Entry>>;

    /// `blob` is the one that the listing gave. A file of more than `limit` bytes is an error.
    fn read(&self, path: &str, blob: Option<ObjectId>, limit: usize) -> Result<Vec<u8>>;

    /// Whether `name` is on disk, and missing from the folder's list only because Git ignores it.
    fn is_ignored(&self, _folder: &str, _name: &str) -> bool {
        false
    }

    /// To be taken after reading. `None` if the content can change, as a folder's can.
    fn version(&self) -> Option<TreeVersion> {
        None
    }

    /// `None` if the tree must be read whole. Otherwise the earlier tree's listings hold, but for these changes.
    fn changes_since(&self, _earlier: &TreeVersion) -> Option<Changes> {
        None
    }
}

pub(super) fn check_size(size: usize, limit: usize) -> Result<()> {
    ensure!(size <= limit, "it is larger than the limit of {} MiB", limit >> 20);
    Ok(())
}
