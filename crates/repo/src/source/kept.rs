//! Keeping the commits that a rollout still needs, through any force push.
//!
//! Each gets the reference `refs/flotilla/FLEET/COMMIT`, on this machine and on the server.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::git::GitRepo;
use super::heads::KEPT_ROOT;
use super::references::set_reference;
use super::remote::{Depth, Update};
use super::revision::CommitId;

impl GitRepo {
    /// Gives each commit a reference. With `drops_others`, the fleet's other such references go.
    pub fn keep(&self, fleet: &str, commits: &BTreeSet<CommitId>, drops_others: bool) -> Result<()> {
        let folder = format!("{KEPT_ROOT}{fleet}/");
        let wanted: BTreeMap<_, _> = commits.iter().map(|id| (format!("{folder}{id}"), *id)).collect();
        let is_unwanted = |name: &String| drops_others && name.starts_with(&folder) && !wanted.contains_key(name);
        let available: Vec<_> = wanted.iter().filter(|(_, id)| self.has_commit(**id)).collect();

        // This machine comes first, so that it keeps them even if the server is down or will not.
        let local = self.kept_commits()?;
        for (name, id) in &available {
            if !local.contains_key(*name) {
                self.set_local_reference(name, Some(**id))?;
            }
        }
        for name in local.keys().filter(|name| is_unwanted(name)) {
            self.set_local_reference(name, None)?;
        }

        let Some(remote) = &self.remote else { return Ok(()) };
        let on_server = self.heads()?.kept;
        for (name, id) in available {
            if !on_server.contains(name) {
                remote.push(&self.repository, name, Update::FastForward(*id))?;
            }
        }
        for name in on_server.iter().filter(|name| is_unwanted(name)) {
            remote.push(&self.repository, name, Update::Delete)?;
        }
        Ok(())
    }

    fn set_local_reference(&self, name: &str, commit: Option<CommitId>) -> Result<()> {
        match &self.remote {
            Some(remote) => remote.set_cached_reference(&self.repository, name, commit),
            None => set_reference(&self.repository, name, commit),
        }
    }

    /// The commits that references under `refs/flotilla/` keep on this machine, by the reference's name.
    pub(super) fn kept_commits(&self) -> Result<BTreeMap<String, CommitId>> {
        let mut kept = BTreeMap::new();
        for reference in self.repository.references_glob(&format!("{KEPT_ROOT}*"))? {
            let reference = reference?;
            if let (Ok(name), Some(id)) = (reference.name(), reference.target()) {
                kept.insert(name.to_owned(), id);
            }
        }
        Ok(kept)
    }

    /// Fetches a commit only if [`Self::keep`] has kept it or the deployed branch has it, so that a member cannot ask
    /// for an unmerged commit.
    pub(super) fn fetch_kept(&mut self, fleet: &str, branch: &str, id: CommitId) -> Result<()> {
        let kept = format!("{KEPT_ROOT}{fleet}/{id}");
        let deployed = format!("refs/heads/{branch}");
        let is_reachable = |git: &Self| {
            let leads_to_it = |name: &str| git.reference(name).is_some_and(|tip| git.is_in_history(id, tip));
            git.has_commit(id) && (leads_to_it(&kept) || leads_to_it(&deployed))
        };
        for (name, depth) in [(&kept, Depth::Commits(1)), (&deployed, Depth::All)] {
            if !is_reachable(self) {
                self.fetch(&[&format!("+{name}:{name}")], depth)?;
            }
        }
        ensure!(is_reachable(self), "the deployed branch does not have it");
        Ok(())
    }
}
