//! Writing the references that Flotilla owns, in a cache or in a repository on this machine.
//!
//! A writer holds a lock file while it moves a reference. One that is killed leaves the file, and Git then refuses every
//! later write until a person deletes it. Flotilla must survive a kill, so it does that for its own references.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use git2::{ErrorCode, Repository};

use super::revision::CommitId;

/// A live writer holds its lock for milliseconds.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// With no commit, it deletes the reference.
pub fn set_reference(repository: &Repository, name: &str, commit: Option<CommitId>) -> Result<()> {
    wait_for_lock(repository, name);
    if let Some(commit) = commit {
        repository.reference(name, commit, true, "flotilla")?;
    } else if let Ok(mut reference) = repository.find_reference(name) {
        reference.delete()?;
    }
    Ok(())
}

/// Returns false if the reference is no longer at `old`. With no `old`, it must not exist yet.
pub fn move_reference(repository: &Repository, name: &str, old: Option<CommitId>, new: CommitId) -> Result<bool> {
    wait_for_lock(repository, name);
    let moved = match old {
        Some(old) => repository.reference_matching(name, new, true, old, "status"),
        None => repository.reference(name, new, false, "status"),
    };
    match moved {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.code(), ErrorCode::Modified | ErrorCode::Exists | ErrorCode::NotFound) => {
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}

/// The lock is watched and not judged by its age, since a file server has a clock of its own. If it stays, the write
/// that follows fails with Git's own message.
fn wait_for_lock(repository: &Repository, name: &str) {
    let lock = repository.commondir().join(format!("{name}.lock"));
    let made_at = || fs::metadata(&lock).and_then(|file| file.modified()).ok();
    let Some(first_seen) = made_at() else { return };
    let started = Instant::now();
    while made_at() == Some(first_seen) {
        if started.elapsed() >= ABANDONED_AFTER {
            tracing::warn!("removing {}, which a killed process has left", lock.display());
            let _ = fs::remove_file(&lock);
            return;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "refs/heads/flotilla/status";

    fn commit(repository: &Repository, message: &str) -> CommitId {
        let author = git2::Signature::now("Test", "test@localhost").unwrap();
        let tree = repository.find_tree(repository.treebuilder(None).unwrap().write().unwrap()).unwrap();
        repository.commit(None, &author, &author, message, &tree, &[]).unwrap()
    }

    fn leave_lock(repository: &Repository) {
        fs::write(repository.path().join(format!("{NAME}.lock")), "").unwrap();
    }

    #[test]
    fn the_lock_of_a_killed_writer_stops_no_later_write() {
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::init_bare(folder.path()).unwrap();
        let [first, second] = ["first", "second"].map(|message| commit(&repository, message));
        assert!(move_reference(&repository, NAME, None, first).unwrap());

        leave_lock(&repository);
        assert!(move_reference(&repository, NAME, Some(first), second).unwrap());
        assert_eq!(repository.refname_to_id(NAME).unwrap(), second);

        assert!(!move_reference(&repository, NAME, Some(first), first).unwrap());

        leave_lock(&repository);
        set_reference(&repository, NAME, None).unwrap();
        assert!(repository.find_reference(NAME).is_err());
    }
}
