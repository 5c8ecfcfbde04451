//! The commits around an approval: which have the trailer, what came before one, and what has come since.

use anyhow::{Result, ensure};

use super::git::GitRepo;
use super::revision::CommitId;
use super::signature::Signers;

/// Bounds the search for a trailer after a very large push.
const SEARCH_LIMIT: usize = 10_000;

impl GitRepo {
    /// The commits since those in `synced` that have the trailer `Flotilla-Prune: approve`, the oldest first.
    /// Only the tip is looked at if none of `synced` is behind it.
    pub fn approving_commits(&self, tip: CommitId, synced: &[CommitId], signers: &Signers) -> Result<Vec<CommitId>> {
        // A reset to an earlier commit does not give its trailer a second life.
        if synced.iter().any(|id| self.is_in_history(tip, *id)) {
            return Ok(Vec::new());
        }
        let behind: Vec<_> = synced.iter().copied().filter(|id| self.is_in_history(*id, tip)).collect();
        let commits = if behind.is_empty() { vec![tip] } else { self.walk(tip, &behind, SEARCH_LIMIT)? };
        let mut approving = Vec::new();
        for id in commits.into_iter().rev() {
            if self.has_trailer(id)? && self.check_signature(id, signers).is_ok() {
                approving.push(id);
            }
        }
        Ok(approving)
    }

    fn has_trailer(&self, id: CommitId) -> Result<bool> {
        let message = String::from_utf8_lossy(self.repository.find_commit(id)?.message_bytes()).replace('\0', "");
        let approves = |(key, value): (&str, &str)| {
            key.eq_ignore_ascii_case("Flotilla-Prune") && value.trim().eq_ignore_ascii_case("approve")
        };
        Ok(git2::message_trailers_strs(&message)?.iter().any(approves))
    }

    /// What `tip` has and `earlier` lacks, the newest first.
    pub fn commits_since(&self, earlier: CommitId, tip: CommitId, limit: usize) -> Result<Vec<CommitId>> {
        ensure!(self.is_in_history(earlier, tip), "its commit is no longer in the branch's history");
        let commits = self.walk(tip, &[earlier], limit + 1)?;
        ensure!(commits.len() <= limit, "more than {limit} commits have come since");
        Ok(commits)
    }

    fn walk(&self, tip: CommitId, hidden: &[CommitId], limit: usize) -> Result<Vec<CommitId>> {
        let mut walk = self.repository.revwalk()?;
        walk.push(tip)?;
        for id in hidden {
            walk.hide(*id)?;
        }
        Ok(walk.take(limit).collect::<Result<_, _>>()?)
    }

    /// `None` for the first commit of a history. A parent that a shallow fetch has left out is an error.
    pub fn first_parent(&self, id: CommitId) -> Result<Option<CommitId>> {
        let commit = self.repository.find_commit(id)?;
        // At the edge of a shallow clone, only the commit's own text still names its parents.
        let header = String::from_utf8_lossy(commit.raw_header_bytes());
        let Some(parent) = header.lines().find_map(|line| line.strip_prefix("parent ")) else { return Ok(None) };
        let parent = parent.parse()?;
        ensure!(self.has_commit(parent), "the commit before it was not fetched; raise --git-depth");
        Ok(Some(parent))
    }
}
