//! The copies on one cluster that intents would remove.

use std::collections::BTreeMap;

use super::brake::BrakeReason;
use crate::api::identity::Identity;
use crate::api::propagation::PurgeMode;
use crate::plan::decide::decided::{Decided, Decisions, Intent, RemoveReason};
use crate::plan::engine::{Reads, Topic};
use crate::plan::fleet::Member;
use crate::plan::observed::{MemberState, ObservedObject};
use crate::plan::work::Work;
use crate::time::Timestamp;

/// One cluster, as every part of the gate sees it.
#[derive(Clone, Copy)]
pub struct ClusterView<'a> {
    pub cx: &'a Reads<'a>,
    pub member: &'a Member,
    pub live: &'a MemberState,
    pub decisions: &'a Decisions,
}

impl<'a> ClusterView<'a> {
    pub fn decided(&self, identity: &Identity) -> Option<&'a Decided> {
        self.decisions.get(self.cx, identity).map(|decided| &**decided)
    }

    pub fn tagged(&self, topic: Topic) -> impl Iterator<Item = &'a Decided> + use<'a> {
        self.decisions.tagged(self.cx, topic).map(|(_, decided)| &**decided)
    }

    pub fn work(&self, identity: &Identity) -> Option<&'a Work> {
        self.decided(identity)?.work(&self.member.id).map(|work| &**work)
    }

    /// Each intent that may destroy something or is suspended, with the copy that it is about.
    pub fn intents(&self) -> impl Iterator<Item = (&'a Decided, &'a Intent, &'a ObservedObject)> + use<'a> {
        let Self { member, live, .. } = *self;
        self.tagged(Topic::Cluster(&member.id)).filter_map(move |decided| {
            Some((decided, decided.intents.get(&member.id)?, &**live.copies.get(&*decided.identity)?))
        })
    }
}

pub type Candidates<'a> = BTreeMap<&'a Identity, Candidate<'a>>;

pub struct Candidate<'a> {
    pub decided: &'a Decided,
    pub copy: &'a ObservedObject,
    pub reason: RemoveReason,
    /// The copy is still needed, and so no deletion is planned at all.
    pub is_kept: bool,
    /// The copy is still needed, and goes only if a person says so.
    pub hold: Option<BrakeReason>,
    /// What the removal waits for, with nobody's help.
    pub awaited: Option<String>,
}

impl<'a> Candidate<'a> {
    pub fn identity(&self) -> &'a Identity {
        &self.decided.identity
    }

    pub fn evicted_at(&self) -> Option<Timestamp> {
        if let RemoveReason::Evicted(time) = self.reason { Some(time) } else { None }
    }

    /// Whether the object's works on other clusters wait until this copy is gone.
    pub fn is_purged_directly(&self, cluster: &str) -> bool {
        let mut tasks = self.decided.bindings.iter().flat_map(|binding| &binding.spec.graceful_eviction_tasks);
        tasks.any(|task| task.from_cluster == cluster && task.purge_mode == PurgeMode::Directly)
    }

    /// Whether a pod spec can name an object of this kind.
    pub fn can_be_mounted(&self) -> bool {
        matches!(self.identity().kind.pair(), ("", "ConfigMap" | "Secret" | "ServiceAccount" | "PersistentVolumeClaim"))
    }

    pub fn wait_for(&mut self, awaited: impl FnOnce() -> String) {
        self.awaited.get_or_insert_with(awaited);
    }
}

pub fn candidates(view: ClusterView) -> Candidates {
    let mut candidates = Candidates::new();
    for (decided, intent, copy) in view.intents() {
        if let Intent::Remove(removing) = intent {
            let awaited = removing.awaits_replacement.then(|| "its replacement".to_owned());
            let hold = removing.stuck_on.as_ref().map(|successor| BrakeReason::NotReplaced(successor.to_string()));
            let candidate = Candidate { decided, copy, reason: removing.reason, is_kept: false, hold, awaited };
            candidates.insert(&decided.identity, candidate);
        }
    }
    candidates
}
