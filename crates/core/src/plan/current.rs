//! Whether a member has the very object that the plan wants there, and whether that is well.

use super::engine::Reads;
use super::fleet::Member;
use super::observed::ObservedObject;
use super::work::{WaitReason, Work};
use crate::api::binding::Health;
use crate::api::identity::Identity;
use crate::interpret::has_finished;

/// One object on one cluster, with the plan's work for it there, if any.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub cluster: &'a str,
    pub identity: &'a Identity,
    pub work: Option<&'a Work>,
}

impl Wanted<'_> {
    /// The member's copy, if it was written from this work.
    pub fn current_copy<'c>(self, cx: &Reads<'c>) -> Option<&'c ObservedObject> {
        let digest = self.work?.manifest.digest;
        let copy = cx.copy(self.cluster, self.identity)?;
        let is_answering = cx.fleet().get(self.cluster).is_some_and(Member::is_answering);
        (is_answering && copy.digest == Some(digest) && !copy.terminating).then_some(copy)
    }

    pub fn is_healthy(self, cx: &Reads) -> bool {
        self.current_copy(cx).is_some_and(|copy| copy.health == Health::Healthy)
    }

    /// Whether what waits for this object may go ahead: it is healthy and, if it is a Job, was seen to end.
    pub fn is_up(self, cx: &Reads) -> bool {
        // A Namespace that existed already has no copy to look at.
        if self.work.is_some_and(|work| work.hold == Some(WaitReason::Spent) || self.identity.kind.is_namespace()) {
            return true;
        }
        self.current_copy(cx).is_some_and(|copy| is_up(self.identity, copy))
    }
}

pub fn is_up(identity: &Identity, copy: &ObservedObject) -> bool {
    let is_outcome_open = identity.kind.is_job() && !has_finished(&copy.status);
    copy.health == Health::Healthy && !is_outcome_open
}
