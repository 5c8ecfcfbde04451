//! Finding the entries in which two commits differ, so that only those are loaded again.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use flotilla_core::paths::join;
use git2::{FileMode, TreeEntry};

use super::git_tree::GitTree;
use super::tree::Changes;

/// Past this many files and folders, listing the whole tree is as quick.
const CHANGE_LIMIT: usize = 2000;
const PATH_LIMIT: usize = 4096;

/// A folder that both commits have, with different content.
struct ChangedFolder<'a> {
    path: String,
    old: git2::Tree<'a>,
    new: git2::Tree<'a>,
}

/// `None` if the trees differ in too much, or cannot be compared.
pub(super) fn changes(old: &GitTree, new: &GitTree) -> Option<Changes> {
    let mut unvisited = vec![ChangedFolder { path: String::new(), old: old.root.clone(), new: new.root.clone() }];
    let mut changes = BTreeMap::new();
    let mut count = 0;
    while let Some(folder) = unvisited.pop() {
        let mut old_entries = folder.old.iter().peekable();
        let mut new_entries = folder.new.iter().peekable();
        loop {
            let order = match (old_entries.peek(), new_entries.peek()) {
                (Some(before), Some(after)) => before.cmp(after),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => break,
            };
            let before = old_entries.next_if(|_| order.is_le());
            let after = new_entries.next_if(|_| order.is_ge());
            if before.as_ref().map(content) == after.as_ref().map(content) {
                continue;
            }
            count += 1;
            let name = after.as_ref().or(before.as_ref())?.name_bytes();
            let path = join(&folder.path, str::from_utf8(name).ok().filter(|name| is_plain_name(name))?);
            if count > CHANGE_LIMIT || path.len() > PATH_LIMIT {
                return None;
            }
            match (before, after) {
                (Some(before), Some(after)) if is_folder(&before) && is_folder(&after) => {
                    let old = old.repository.find_tree(before.id()).ok()?;
                    let new = new.repository.find_tree(after.id()).ok()?;
                    unvisited.push(ChangedFolder { path, old, new });
                }
                (_, Some(after)) => {
                    changes.insert(path, Some(new.kind_of(&after).ok()?));
                }
                // Git sorts a folder apart from a file of the same name, so what replaces this may be noted already.
                (_, None) => {
                    changes.entry(path).or_insert(None);
                }
            }
        }
    }
    Some(changes)
}

fn content(entry: &TreeEntry) -> (git2::Oid, i32) {
    (entry.id(), entry.filemode())
}

fn is_folder(entry: &TreeEntry) -> bool {
    entry.filemode() == i32::from(FileMode::Tree)
}

/// Git writes no other names, but a tree can be made by hand.
fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains('/')
}
