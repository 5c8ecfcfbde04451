//! A folder on disk as a [`Tree`], with every file in it. `working_tree` leaves out what Git ignores.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::gitmodules;
use super::revision::ObjectId;
use super::tree::{Entry, EntryKind, Tree, check_size};

pub struct FolderTree(PathBuf);

impl FolderTree {
    pub fn new(root: &Path) -> Self {
        Self(root.into())
    }

    fn is_submodule(&self, folder: &str) -> bool {
        let text = std::fs::read_to_string(self.0.join(gitmodules::FILE_NAME)).unwrap_or_default();
        gitmodules::find(&text, folder).is_some()
    }
}

impl Tree for FolderTree {
    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in std::fs::read_dir(self.0.join(folder))? {
            let entry = entry?;
            let kind = match entry.file_type()? {
                kind if kind.is_symlink() => EntryKind::Link(entry.path().read_link()?.to_string_lossy().into()),
                kind if kind.is_dir() => EntryKind::Folder,
                kind if kind.is_file() => EntryKind::File(None),
                _ => EntryKind::Special,
            };
            entries.push(Entry { name: entry.file_name().to_string_lossy().into(), kind });
        }
        // A submodule that was not checked out is an empty folder, and must not pass for one.
        if entries.is_empty() && !folder.is_empty() {
            ensure!(
                !self.is_submodule(folder),
                "it is a submodule that is not checked out; run `git submodule update --init --recursive`"
            );
        }
        Ok(entries)
    }

    fn read(&self, path: &str, _: Option<ObjectId>, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = std::fs::File::open(self.0.join(path))?;
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        check_size(bytes.len(), limit)?;
        Ok(bytes)
    }
}
