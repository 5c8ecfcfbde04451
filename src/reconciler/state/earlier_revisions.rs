//! The earlier revisions that rollouts hold clusters at.
//!
//! Takes what each plan asks for, and gives the next plan those that are at hand. The rest become a request for the
//! driver, which also keeps the needed commits alive in the remote.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::api::checkpoint::PinnedRevision;
use flotilla_core::desired::{Charts, Desired, Expansion, Pinned};
use flotilla_core::plan::{self, Observed, Options, Plan};

use crate::reconciler::loaded::Loaded;

/// Replaces the request before it.
#[derive(Clone, Default, PartialEq)]
pub struct RevisionRequest {
    pub branch: String,
    pub load: BTreeSet<String>,
    /// The commits that a force push must not lose.
    pub keep: BTreeSet<String>,
    /// Every member has said what it needs, so commits that are not in `keep` can be dropped.
    pub is_complete: bool,
}

#[derive(Default)]
pub struct RevisionReply {
    pub request: RevisionRequest,
    /// By commit. `None` for one that is unavailable.
    pub loaded: BTreeMap<String, Option<Loaded>>,
}

#[derive(Default)]
pub struct EarlierRevisions {
    /// By id, before releases are expanded.
    written: BTreeMap<String, Arc<Desired>>,
    wanted: BTreeSet<PinnedRevision>,
    request: RevisionRequest,
    reply: Arc<RevisionReply>,
}

impl EarlierRevisions {
    /// Spares loading the revision again, which for a folder could not be done.
    pub fn remember(&mut self, id: String, written: Arc<Desired>) {
        self.written.insert(id, written);
    }

    pub fn receive(&mut self, reply: Arc<RevisionReply>) {
        self.reply = reply;
    }

    pub fn is_idle(&self) -> bool {
        self.reply.request == self.request
    }

    /// Returns whether they are others than before.
    pub fn set_wanted(&mut self, wanted: &BTreeSet<PinnedRevision>) -> bool {
        let has_changed = self.wanted != *wanted;
        self.wanted.clone_from(wanted);
        has_changed
    }

    /// Forgets the revisions that nothing needs. Returns a request if there is something new to ask of the remote.
    pub fn next_request(
        &mut self,
        plan: &Plan,
        observed: &Observed,
        branch: &str,
        options: &Options,
    ) -> Option<RevisionRequest> {
        let is_complete = !options.unconfirmed && observed.live.values().all(|live| live.has_notes);
        if is_complete {
            let is_recent =
                |id: &String| **id == *options.commit || Some(id.as_str()) == options.previous_commit.as_deref();
            self.written.retain(|id, _| plan.needed_commits.contains(id) || is_recent(id));
        }
        // A fleet with no rollouts never troubles the remote.
        if self.request.keep.is_empty() && plan.needed_commits.is_empty() {
            return None;
        }
        let commits = plan.earlier_revisions.iter().map(|revision| &revision.commit);
        let load = commits.filter(|id| !self.written.contains_key(*id)).cloned().collect();
        let request = RevisionRequest { branch: branch.into(), load, keep: plan.needed_commits.clone(), is_complete };
        if request == self.request {
            return None;
        }
        self.request = request.clone();
        Some(request)
    }

    /// Gives `observed` the wanted revisions that are at hand. With `must_expand`, their releases are expanded again.
    pub fn supply(&mut self, observed: &mut Observed, active: &Expansion, charts: &dyn Charts, must_expand: bool) {
        if must_expand {
            observed.earlier_revisions.clear();
        }
        observed.earlier_revisions.retain(|revision, desired| desired.is_some() && self.wanted.contains(revision));
        for revision in &self.wanted {
            if !self.written.contains_key(&revision.commit)
                && let Some(loaded) = self.reply.loaded.get(&revision.commit)
            {
                let Some(desired) = loaded.as_ref().and_then(|loaded| loaded.assemble(observed).ok()) else {
                    observed.earlier_revisions.insert(revision.clone(), None);
                    continue;
                };
                self.written.insert(revision.commit.clone(), Arc::new(desired));
            }
            if let Some(written) = self.written.get(&revision.commit)
                && !observed.earlier_revisions.contains_key(revision)
            {
                let desired = plan::expand_like(active, written, observed, &Pinned(charts, &revision.charts), true);
                observed.earlier_revisions.insert(revision.clone(), Some(desired));
            }
        }
    }
}
