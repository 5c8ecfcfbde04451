//! A read-only tree of files. Links are reported and never followed here.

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

/// Paths are relative to the root, joined by `/`, and free of links. The root is the empty path.
pub trait Tree {
    fn list(&self, folder: &str) -> Result<Vec<Entry>>;

    /// `blob` is the one that the listing gave. A file of more than `limit` bytes is an error.
    fn read(&self, path: &str, blob: Option<ObjectId>, limit: usize) -> Result<Vec<u8>>;

    /// Whether `name` is on disk, and missing from the folder's list only because Git ignores it.
    fn is_ignored(&self, _folder: &str, _name: &str) -> bool {
        false
    }
}

pub(super) fn check_size(size: usize, limit: usize) -> Result<()> {
    ensure!(size <= limit, "it is larger than the limit of {} MiB", limit >> 20);
    Ok(())
}
