//! Writing commits to a branch that Flotilla owns, whose history is kept short.
//!
//! The branch moves only from the tip that the caller has read, so no other writer's commit is lost.

use std::collections::BTreeMap;

use git2::{FileMode, TreeBuilder};

use super::git::GitRepo;
use super::references::move_reference;
use super::remote::{PushError, Update};
use super::revision::{CommitId, ObjectId};

/// The commit after this many starts a new history.
const HISTORY_LIMIT: u32 = 1000;
/// A shallow clone cannot count commits, so each says how many the branch has.
const DEPTH_TRAILER: &str = "Flotilla-Depth: ";

#[derive(Default)]
pub struct Edits {
    /// The new blobs, by path. `None` deletes.
    pub files: BTreeMap<String, Option<ObjectId>>,
    /// Deletes every file that `files` does not name.
    pub is_whole: bool,
}

impl GitRepo {
    /// Commits to `branch`, whose tip must still be `parent`. `None` if that changes nothing.
    pub fn publish(
        &mut self,
        branch: &str,
        parent: Option<CommitId>,
        edits: &Edits,
        message: &str,
    ) -> Result<Option<CommitId>, PushError> {
        let name = format!("refs/heads/{branch}");
        let published = self.commit_and_move(&name, parent, edits, message)?;
        if let Some(id) = published {
            self.tidy(None);
            // Another process may have compacted the cache before this commit was in it.
            if let Err(error) = self.fetch_reference(&name, id) {
                tracing::warn!("status is published, but not cached: {error:#}");
            }
        }
        Ok(published)
    }

    fn commit_and_move(
        &self,
        name: &str,
        tip: Option<CommitId>,
        edits: &Edits,
        message: &str,
    ) -> Result<Option<CommitId>, PushError> {
        let parent = tip.map(|id| self.repository.find_commit(id)).transpose()?;
        let old_tree = parent.as_ref().map(git2::Commit::tree_id);
        let base = if edits.is_whole { None } else { old_tree };
        let files: Vec<_> = edits.files.iter().map(|(path, id)| (path.as_str(), *id)).collect();
        let tree = self.repository.find_tree(self.edit_tree(base, &files)?.write()?)?;
        if old_tree == Some(tree.id()) {
            return Ok(None);
        }

        let author = git2::Signature::now("Flotilla", "flotilla@localhost")?;
        let commit = |depth: u32, parents: &[&git2::Commit]| {
            let message = format!("{message}\n{DEPTH_TRAILER}{depth}\n");
            self.repository.commit(None, &author, &author, &message, &tree, parents)
        };
        let depth = parent.as_ref().map_or(0, |parent| stated_depth(parent).unwrap_or(1));
        let is_history_full = depth > 0 && depth.is_multiple_of(HISTORY_LIMIT);
        if is_history_full && let Some(old) = tip {
            let new = commit(1, &[])?;
            let replaced = match &self.remote {
                Some(remote) => remote.push(&self.repository, name, Update::Replace { old, new }),
                None => self.move_local_branch(name, tip, new),
            };
            match replaced {
                Ok(()) => return Ok(Some(new)),
                Err(PushError::Raced) => return Err(PushError::Raced),
                // The server may refuse force pushes.
                Err(PushError::Failed(error)) => tracing::warn!("the history of {name} keeps growing: {error:#}"),
            }
        }
        let new = commit(depth.saturating_add(1), parent.as_ref().as_slice())?;
        match &self.remote {
            Some(remote) => remote.push(&self.repository, name, Update::FastForward(new))?,
            None => self.move_local_branch(name, tip, new)?,
        }
        Ok(Some(new))
    }

    /// With no `old`, the branch must not exist yet.
    fn move_local_branch(&self, name: &str, old: Option<CommitId>, new: CommitId) -> Result<(), PushError> {
        if move_reference(&self.repository, name, old, new)? { Ok(()) } else { Err(PushError::Raced) }
    }

    /// The tree `base` with the edits, whose paths start from it. A folder that they leave empty is removed.
    fn edit_tree(
        &self,
        base: Option<ObjectId>,
        files: &[(&str, Option<ObjectId>)],
    ) -> Result<TreeBuilder<'_>, git2::Error> {
        let base = base.map(|id| self.repository.find_tree(id)).transpose()?;
        let mut builder = self.repository.treebuilder(base.as_ref())?;
        let mut folders = BTreeMap::<&str, Vec<_>>::new();
        let mut entries = Vec::new();
        for (path, blob) in files {
            match path.split_once('/') {
                Some((folder, rest)) => folders.entry(folder).or_default().push((rest, *blob)),
                None => entries.push((*path, *blob, FileMode::Blob)),
            }
        }
        for (name, files) in folders {
            let old_folder = builder.get(name)?.filter(|entry| entry.filemode() == i32::from(FileMode::Tree));
            let folder = self.edit_tree(old_folder.map(|entry| entry.id()), &files)?;
            let id = if folder.is_empty() { None } else { Some(folder.write()?) };
            entries.push((name, id, FileMode::Tree));
        }
        for (name, id, mode) in entries {
            if let Some(id) = id {
                builder.insert(name, id, mode.into())?;
            } else if builder.get(name)?.is_some() {
                builder.remove(name)?;
            }
        }
        Ok(builder)
    }
}

fn stated_depth(commit: &git2::Commit) -> Option<u32> {
    let (_, depth) = commit.message().ok()?.rsplit_once(DEPTH_TRAILER)?;
    depth.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Address;
    use crate::source::tree::Tree;

    fn publish(
        git: &mut GitRepo,
        tip: Option<CommitId>,
        path: &str,
        content: Option<&str>,
    ) -> Result<Option<CommitId>, PushError> {
        let files = [(path.into(), content.map(|text| git.store_blob(text.as_bytes()).unwrap()))].into();
        git.publish("status", tip, &Edits { files, is_whole: false }, "Status\n")
    }

    #[test]
    fn edits_keep_other_files_and_history_stays_within_its_bound() {
        for is_remote in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let cache = tempfile::tempdir().unwrap();
            let bare = git2::Repository::init_bare(folder.path()).unwrap();
            let address = if is_remote {
                Address::Url(format!("file://{}", folder.path().display()))
            } else {
                Address::Local(folder.path().into())
            };
            let mut git = GitRepo::open(&address, &Default::default(), cache.path()).unwrap();
            let first = publish(&mut git, None, "a/kept", Some("1")).unwrap();
            // As if there had been all the others.
            let tip = bare.find_commit(first.unwrap()).unwrap();
            let late = tip
                .amend(
                    Some("refs/heads/status"),
                    None,
                    None,
                    None,
                    Some(&format!("{DEPTH_TRAILER}{}", HISTORY_LIMIT - 1)),
                    None,
                )
                .unwrap();
            git.branch_tip("status").unwrap();
            let last = publish(&mut git, Some(late), "b/gone", Some("2")).unwrap();
            let restarted = publish(&mut git, last, "b/gone", None).unwrap();
            let next = publish(&mut git, restarted, "c", Some("3")).unwrap().unwrap();
            assert_eq!(
                [last, restarted, Some(next)].map(|id| bare.find_commit(id.unwrap()).unwrap().parent_count()),
                [1, 0, 1]
            );
            assert_eq!(bare.refname_to_id("refs/heads/status").unwrap(), next);
            assert_eq!(
                git.tree(next).unwrap().list("").unwrap().iter().map(|entry| &entry.name).collect::<Vec<_>>(),
                ["a", "c"]
            );
        }
    }
}
