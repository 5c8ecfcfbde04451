//! Which copies are deleted only on approval, whatever the cause.

use super::brake::BrakeReason;
use crate::api::identity::{Identity, group_of};
use crate::api::selector::ResourceSelector;
use crate::desired::Policy;
use crate::digest::Digest;
use crate::paths::is_within;
use crate::plan::engine::Reads;
use crate::plan::observed::{Guard, MemberState, ObservedObject};

pub fn protection(cx: &Reads, cluster: &str, identity: &Identity, copy: &ObservedObject) -> Option<BrakeReason> {
    if cx.brake().protects(&identity.kind) {
        return Some(BrakeReason::Protected);
    }
    match copy.guard {
        Some(Guard::Label) => Some(BrakeReason::Labelled),
        Some(Guard::Claims) => Some(BrakeReason::Claims),
        None => {
            let has_collateral = cx.survey(cluster, &copy.uid).is_some_and(|survey| !survey.collateral.is_empty());
            has_collateral.then_some(BrakeReason::Claims)
        }
    }
}

/// How a member's inventory names a suspended object.
pub fn suspension_key(identity: &Identity) -> String {
    Digest::of_bytes(identity.canonical()).short()
}

/// A template that has left Git has no policy any more, so the member remembers, and any policy that fits counts.
pub fn is_suspended(cx: &Reads, cluster: &str, live: &MemberState, identity: &Identity) -> bool {
    let path = live.copies.get(identity).map_or("", |copy| &copy.stamp.path);
    let fits = |policy: &Policy, selector: &ResourceSelector| {
        let is_of_kind = if !selector.is_for_any_kind() {
            (group_of(&selector.api_version), &*selector.kind) == identity.kind.pair()
        } else if policy.path.is_empty() {
            // A copy's labels are not known here, and every kind with any labels would be the whole cluster.
            selector.label_selector.is_none()
        } else {
            is_within(path, &policy.path)
        };
        is_of_kind
            && ["", &*identity.namespace].contains(&&*selector.namespace)
            && ["", &*identity.name].contains(&&*selector.name)
    };
    live.notes.suspended.contains(&suspension_key(identity))
        || cx.suspending_policies().iter().any(|policy| {
            policy.spec.suspension.covers(cluster)
                && ["", &*identity.namespace].contains(&&*policy.identity.namespace)
                && policy.spec.resource_selectors.iter().any(|selector| fits(policy, selector))
        })
}
