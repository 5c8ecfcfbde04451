//! One member's plan beside its report, and the status of each object that follows from the two.

use flotilla_cluster::applier::{Outcome, Report};
use flotilla_core::api::binding::{Health, MemberStatus};
use flotilla_core::api::identity::Identity;
use flotilla_core::digest::Digest;
use flotilla_core::plan::{ClusterPlan, ObservedObject, WaitReason, Work};

#[derive(Clone, Copy)]
pub struct MemberView<'a> {
    pub name: &'a str,
    pub planned: &'a ClusterPlan,
    pub report: &'a Report,
}

impl<'a> MemberView<'a> {
    pub fn is_down(self) -> bool {
        self.planned.observed.status.is_down()
    }

    pub fn work(self, identity: &Identity) -> Option<&'a Work> {
        self.planned.work_set.works.get(identity).map(AsRef::as_ref)
    }

    pub fn live_object(self, identity: &Identity) -> Option<&'a ObservedObject> {
        let object = self.report.live.copies.get(identity)?;
        Some(object)
    }

    /// `None` unless the member has reported on this very request. An outcome for an earlier manifest does not count.
    pub fn outcome(self, identity: &Identity, requested: Digest) -> Option<&'a Outcome> {
        let (answered, outcome) = self.report.outcomes.get(identity)?;
        (*answered == requested).then_some(outcome)
    }

    /// Whether the object's work is not done, or its live object calls for a warning.
    pub fn needs_attention(self, identity: &Identity) -> bool {
        let is_done = |work: &Work| matches!(self.outcome(identity, work.manifest.digest), Some(Outcome::Done(_)));
        let is_unfinished = self.work(identity).is_some_and(|work| !is_done(work));
        is_unfinished || self.live_object(identity).is_some_and(needs_warning)
    }

    /// The result has the live object's whole `status`, so it must go through `disclosure` before it is published.
    pub fn status_of(self, identity: &Identity, earlier: Option<&MemberStatus>) -> MemberStatus {
        let (applied, message) = self.is_applied_and_why(identity);
        let status = match (self.live_object(identity), earlier) {
            (Some(object), _) => object.status.clone(),
            // Failover may need the last status of an object that can no longer be read.
            (None, Some(earlier)) if !self.report.live.lacks(identity) => earlier.status.clone(),
            (None, _) => Default::default(),
        };
        let health = self.health_of(identity, applied);
        MemberStatus { cluster_name: self.name.into(), applied, applied_message: message.into(), health, status }
    }

    fn is_applied_and_why(self, identity: &Identity) -> (bool, &'a str) {
        if self.is_down() {
            return (false, "the cluster is not ready");
        }
        let Some(work) = self.work(identity) else { return (false, "left as it is") };
        match self.outcome(identity, work.manifest.digest) {
            Some(Outcome::Done(note)) => (true, note.as_str()),
            Some(Outcome::Held(reason) | Outcome::Foreseen(reason)) => (false, reason.as_str()),
            Some(Outcome::Failed(failure)) => (false, failure.cause.as_str()),
            None => (false, "not applied yet"),
        }
    }

    fn health_of(self, identity: &Identity, applied: bool) -> Health {
        if self.is_down() {
            return Health::Unknown;
        }
        let work = self.work(identity);
        if work.is_some_and(|work| work.hold == Some(WaitReason::Spent)) {
            return Health::Healthy;
        }
        let Some(object) = self.live_object(identity) else {
            return if applied && identity.kind.is_namespace() { Health::Healthy } else { Health::Unknown };
        };
        // Just after a write, the watch may still show the old object, whose health says nothing about the new one.
        let watch_lags = applied && work.is_some_and(|work| object.digest != Some(work.manifest.digest));
        if watch_lags { Health::Unknown } else { object.health }
    }
}

pub fn needs_warning(object: &ObservedObject) -> bool {
    object.terminating || object.paused || object.trouble.is_some()
}
