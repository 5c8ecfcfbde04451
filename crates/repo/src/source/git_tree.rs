//! One commit's files as a [`Tree`]. A submodule is reported, and `submodules` reads what is in it.

use std::path::Path;

use anyhow::{Context, Result};
use git2::FileMode;

use super::revision::ObjectId;
use super::tree::{Entry, EntryKind, Tree, check_size};

const LINK_LIMIT: usize = 1 << 20;

pub struct GitTree<'a> {
    pub(super) repository: &'a git2::Repository,
    pub(super) root: git2::Tree<'a>,
}

impl GitTree<'_> {
    pub(super) fn kind_of(&self, entry: &git2::TreeEntry) -> Result<EntryKind> {
        let has_mode = |mode: FileMode| entry.filemode() == i32::from(mode);
        Ok(if has_mode(FileMode::Tree) {
            EntryKind::Folder
        } else if has_mode(FileMode::Commit) {
            EntryKind::Submodule(entry.id())
        } else if has_mode(FileMode::Link) {
            EntryKind::Link(String::from_utf8_lossy(&self.read_blob(entry.id(), LINK_LIMIT)?).into())
        } else {
            EntryKind::File(Some(entry.id()))
        })
    }

    /// The size is checked first, so that a huge blob is never unpacked.
    fn read_blob(&self, blob: ObjectId, limit: usize) -> Result<Vec<u8>> {
        let (size, _) = self.repository.odb()?.read_header(blob)?;
        check_size(size, limit)?;
        Ok(self.repository.find_blob(blob)?.content().to_vec())
    }
}

impl Tree for GitTree<'_> {
    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let id = if folder.is_empty() { self.root.id() } else { self.root.get_path(Path::new(folder))?.id() };
        let mut entries = Vec::new();
        for entry in &self.repository.find_tree(id)? {
            let name = String::from_utf8_lossy(entry.name_bytes()).into();
            entries.push(Entry { name, kind: self.kind_of(&entry)? });
        }
        Ok(entries)
    }

    fn read(&self, _: &str, blob: Option<ObjectId>, limit: usize) -> Result<Vec<u8>> {
        self.read_blob(blob.context("not a file of this commit")?, limit)
    }
}
