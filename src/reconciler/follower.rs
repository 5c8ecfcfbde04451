//! `sync` beside a live reconciler: passing on its approval, and waiting until the status shows its commit.
//!
//! Writes to no member. Every call blocks.

use std::path::PathBuf;

use anyhow::{Result, bail};
use flotilla_cluster::applier::writer::Writer;
use flotilla_core::api::approval::Approval;
use flotilla_core::api::progress::RolloutState;
use flotilla_core::problem::{Problem, printable, short_commit};
use flotilla_core::published::{Status, Summary};
use flotilla_core::time::Timestamp;
use flotilla_repo::source::{Address, SourceOptions, clean_checkout, configured_user, origin_of};

use super::loaded::Loaded;
use super::revisions::describe_source;
use super::settings::{PruneSettings, RepoSettings};
use crate::status::{Entry, StatusStore, StoreOptions};

pub struct Follower {
    store: StatusStore,
    commit: String,
    /// A later tip of the branch will do as well.
    follows_tip: bool,
    allow_prune: bool,
    /// Where Git's settings for signing are.
    folder: PathBuf,
    passed_on: Option<Approval>,
}

impl Follower {
    /// Fails if `leader` is not going to deploy what this `sync` was asked to.
    pub fn new(
        repo: &RepoSettings,
        status: &StoreOptions,
        prune: &PruneSettings,
        loaded: &Loaded,
        leader: &Writer,
    ) -> Result<Self> {
        let own = &repo.source;
        let (folder, origin) = match &own.address {
            Address::Folder(folder) | Address::Local(folder) => (folder.clone(), origin_of(folder)),
            Address::Url(_) => (PathBuf::from("."), None),
        };
        let revision = match &loaded.revision.commit {
            Some(commit) => Some((loaded.revision.branch.clone(), commit.id)),
            None => clean_checkout(&folder),
        };
        let Some((branch, commit)) = revision else {
            bail!("{leader} deploys this fleet, so nothing was written; commit and push, and it deploys that");
        };
        let is_deployed = |address: &Address| describe_source(address, &branch, &repo.path) == leader.source;
        let (address, follows_tip) = if is_deployed(&own.address) {
            (own.address.clone(), own.rev.is_none() && own.semver.is_none())
        } else if let Some(origin) = origin.filter(is_deployed) {
            (origin, false)
        } else {
            bail!(
                "{leader} deploys this fleet from {}, so nothing was written; a second repository needs its own --fleet",
                leader.source
            );
        };
        Ok(Self {
            store: StatusStore::open(&SourceOptions { address, ..own.clone() }, &repo.path, status)?,
            commit: commit.to_string(),
            follows_tip,
            allow_prune: prune.allow_prune,
            folder,
            passed_on: None,
        })
    }

    pub fn awaited_commit(&self) -> &str {
        short_commit(&self.commit)
    }

    /// The leader's status, once that is its last word on the commit.
    pub fn poll(&mut self, wait_for_health: bool) -> Result<Option<Status>> {
        let mut warnings = Vec::new();
        let Some(status) = self.store.read(&mut warnings)? else { return Ok(None) };
        let summary = &status.summary;
        let is_own_commit = summary.commit.as_ref() == Some(&self.commit);
        let is_later_tip = !is_own_commit && self.follows_tip && !self.store.is_behind(summary).unwrap_or(true);
        let is_refused = summary.refused_commit.as_ref() == Some(&self.commit);
        let is_about_commit = is_own_commit || is_later_tip || is_refused;
        if !warnings.is_empty() || !is_about_commit {
            return Ok(None);
        }
        if self.allow_prune && is_own_commit && self.passed_on.is_none() && !summary.held.is_empty() {
            self.pass_on_approval(summary)?;
        }
        if self.still_holds_approved(summary) || !is_final(summary, wait_for_health) {
            return Ok(None);
        }
        Ok(Some(status))
    }

    fn still_holds_approved(&self, summary: &Summary) -> bool {
        let Some(approval) = &self.passed_on else { return false };
        approval.deletions.iter().any(|approved| summary.held.iter().any(|held| held.is_same(approved)))
    }

    fn pass_on_approval(&mut self, summary: &Summary) -> Result<()> {
        let held = summary.held.clone();
        let by = configured_user(&self.folder).unwrap_or("sync --allow-prune".into());
        let approval = Approval::new(&self.commit, &by, Timestamp::now(), held.clone());
        let signing_folder = summary.needs_signatures.then_some(&*self.folder);
        self.store.record(Entry::Approval { approval: approval.clone(), held }, signing_folder)?;
        for deletion in &approval.deletions {
            tracing::info!("{}", printable(&format!("passed on the approval of {deletion}")));
        }
        self.passed_on = Some(approval);
        Ok(())
    }
}

/// Whether the deployment has succeeded, has failed or waits for a person.
fn is_final(summary: &Summary, wait_for_health: bool) -> bool {
    let is_healthy_enough = summary.healthy || !wait_for_health;
    let is_done = summary.synced && is_healthy_enough;
    let mut rollouts = summary.rollouts.values();
    let is_at_gate =
        rollouts.any(|rollout| !matches!(rollout.state, RolloutState::Complete | RolloutState::Progressing));
    is_done || is_at_gate || summary.problems.iter().any(Problem::is_error)
}
