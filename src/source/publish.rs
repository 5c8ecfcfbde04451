//! Writing commits to a branch that Flotilla owns, whose history is kept short.

use std::collections::BTreeMap;

use anyhow::Result;
use git2::ErrorCode;

use super::{CommitId, GitRepo, PushError};

/// The commit after this many starts the history anew.
const HISTORY_LIMIT: u32 = 1000;
/// A shallow clone cannot count commits, so each says how many the branch has.
const DEPTH_TRAILER: &str = "Flotilla-Depth: ";

#[derive(Default)]
pub struct Edits {
    /// By path. `None` deletes.
    pub files: BTreeMap<String, Option<CommitId>>,
    /// Other files go.
    pub is_whole: bool,
}

impl GitRepo {
    pub fn store_blob(&self, content: &[u8]) -> Result<CommitId> {
        Ok(self.repository.blob(content)?)
    }

    /// Commits to `branch`, whose tip must still be `parent`. `None` if that changes nothing.
    pub fn publish(
        &mut self,
        branch: &str,
        parent: Option<CommitId>,
        edits: &Edits,
        message: &str,
    ) -> Result<Option<CommitId>, PushError> {
        let Some((id, is_new_history)) =
            self.commit_and_move(&format!("refs/heads/{branch}"), parent, edits, message)?
        else {
            return Ok(None);
        };
        // Nothing else would ever clear the old history out of the cache.
        if let Some(remote) = self.remote.as_ref().filter(|_| is_new_history) {
            let cleared = remote.empty_cache().map(|emptied| self.repository = emptied);
            if let Err(error) = cleared.and_then(|()| self.branch_tip(branch)) {
                tracing::warn!("status is published, but not cached: {error:#}");
            }
        }
        Ok(Some(id))
    }

    fn commit_and_move(
        &self,
        name: &str,
        parent: Option<CommitId>,
        edits: &Edits,
        message: &str,
    ) -> Result<Option<(CommitId, bool)>, PushError> {
        let parent = parent.map(|id| self.repository.find_commit(id)).transpose()?;
        let base = parent.as_ref().filter(|_| !edits.is_whole).map(git2::Commit::tree_id);
        let files: Vec<_> = edits.files.iter().map(|(path, id)| (path.as_str(), *id)).collect();
        let tree = self.repository.find_tree(self.write_tree(base, &files)?.0)?;
        if parent.as_ref().is_some_and(|parent| parent.tree_id() == tree.id()) {
            return Ok(None);
        }
        let stated =
            |parent: &git2::Commit| parent.message().ok()?.rsplit_once(DEPTH_TRAILER)?.1.trim().parse::<u32>().ok();
        let (depth, tip) =
            (parent.as_ref().map_or(0, |parent| stated(parent).unwrap_or(1)), parent.as_ref().map(git2::Commit::id));
        let author = git2::Signature::now("Flotilla", "flotilla@localhost")?;
        let commit = |depth: u32, parents: &[&git2::Commit]| {
            self.repository.commit(
                None,
                &author,
                &author,
                &format!("{message}\n{DEPTH_TRAILER}{depth}\n"),
                &tree,
                parents,
            )
        };
        if depth > 0 && depth.is_multiple_of(HISTORY_LIMIT) {
            let id = commit(1, &[])?;
            match self.move_branch(name, id, tip, true) {
                Err(PushError::Failed(error)) => tracing::warn!("the history of {name} keeps growing: {error:#}"),
                moved => return moved.map(|()| Some((id, true))),
            }
        }
        let id = commit(depth.saturating_add(1), &Vec::from_iter(&parent))?;
        self.move_branch(name, id, tip, false).map(|()| Some((id, false)))
    }

    fn move_branch(&self, name: &str, id: CommitId, tip: Option<CommitId>, is_forced: bool) -> Result<(), PushError> {
        let updated = match (&self.remote, tip) {
            (Some(remote), _) => return remote.push(&self.repository, Some(id), name, tip.filter(|_| is_forced)),
            (None, Some(tip)) => self.repository.reference_matching(name, id, true, tip, "status"),
            (None, None) => self.repository.reference(name, id, false, "status"),
        };
        match updated {
            Ok(_) => Ok(()),
            Err(error) if matches!(error.code(), ErrorCode::Modified | ErrorCode::Exists | ErrorCode::NotFound) => {
                Err(PushError::Raced)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Also says whether the tree is empty.
    fn write_tree(
        &self,
        base: Option<CommitId>,
        files: &[(&str, Option<CommitId>)],
    ) -> Result<(CommitId, bool), git2::Error> {
        let mut builder =
            self.repository.treebuilder(base.map(|id| self.repository.find_tree(id)).transpose()?.as_ref())?;
        let (mut folders, mut entries) = (BTreeMap::<&str, Vec<_>>::new(), Vec::new());
        for (path, id) in files {
            match path.split_once('/') {
                Some((folder, rest)) => folders.entry(folder).or_default().push((rest, *id)),
                None => entries.push((*path, *id, 0o100644)),
            }
        }
        for (name, files) in folders {
            let (id, is_empty) = self.write_tree(
                builder.get(name)?.filter(|entry| entry.filemode() == 0o040000).map(|entry| entry.id()),
                &files,
            )?;
            entries.push((name, (!is_empty).then_some(id), 0o040000));
        }
        for (name, id, mode) in entries {
            match id {
                Some(id) => drop(builder.insert(name, id, mode)?),
                None if builder.get(name)?.is_some() => builder.remove(name)?,
                None => {}
            }
        }
        Ok((builder.write()?, builder.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Address, Tree};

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
            let (folder, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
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
            let anew = publish(&mut git, last, "b/gone", None).unwrap();
            let next = publish(&mut git, anew, "c", Some("3")).unwrap().unwrap();
            assert_eq!(
                [last, anew, Some(next)].map(|id| bare.find_commit(id.unwrap()).unwrap().parent_count()),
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
