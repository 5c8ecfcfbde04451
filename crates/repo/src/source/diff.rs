//! Finding the files that a commit has edited, so that only those are loaded again.

use git2::FileMode;

use super::git::GitRepo;
use super::revision::{CommitId, ObjectId};

/// Past this many files and folders, reading the whole tree is as quick.
const EDIT_LIMIT: usize = 500;
const PATH_LIMIT: usize = 4096;

/// A folder that both commits have, with different content.
struct ChangedFolder<'a> {
    /// Empty for the root, and otherwise ends with `/`.
    prefix: String,
    old: git2::Tree<'a>,
    new: git2::Tree<'a>,
}

impl GitRepo {
    /// The files whose content differs, with their new blobs. `None` if the commits differ in any other way.
    pub fn edited_files(&self, old: CommitId, new: CommitId) -> Option<Vec<(String, ObjectId)>> {
        let old = self.tree(old).ok()?.root;
        let new = self.tree(new).ok()?.root;
        let mut unvisited = vec![ChangedFolder { prefix: String::new(), old, new }];
        let mut edited = Vec::new();
        while let Some(folder) = unvisited.pop() {
            let is_too_much = edited.len() + unvisited.len() >= EDIT_LIMIT || folder.prefix.len() >= PATH_LIMIT;
            if is_too_much || folder.old.len() != folder.new.len() {
                return None;
            }
            for (before, after) in folder.old.iter().zip(folder.new.iter()) {
                if before.name_bytes() != after.name_bytes() || before.filemode() != after.filemode() {
                    return None;
                }
                if before.id() == after.id() {
                    continue;
                }
                let path = format!("{}{}", folder.prefix, str::from_utf8(after.name_bytes()).ok()?);
                let has_mode = |mode: FileMode| after.filemode() == i32::from(mode);
                if has_mode(FileMode::Tree) {
                    let old = self.repository.find_tree(before.id()).ok()?;
                    let new = self.repository.find_tree(after.id()).ok()?;
                    unvisited.push(ChangedFolder { prefix: path + "/", old, new });
                } else if has_mode(FileMode::Blob) || has_mode(FileMode::BlobExecutable) {
                    edited.push((path, after.id()));
                } else {
                    return None;
                }
            }
        }
        Some(edited)
    }
}
