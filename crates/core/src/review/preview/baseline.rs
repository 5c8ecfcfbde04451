//! The fleet as it is once the base has been applied. Planning the head against that finds the real deletions.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::binding::Health;
use crate::map::{self, Map};
use crate::plan::{MemberState, Observed, ObservedObject, Plan, WaitReason, suspension_key};

/// `observed`, with a healthy copy of each of the base's manifests on each of its clusters.
pub fn as_applied(base: &Plan, mut observed: Observed) -> Observed {
    for (key, bound) in &base.bindings {
        observed.bindings.entry(key.clone()).or_insert_with(|| bound.binding.clone());
    }
    // Most clusters get the same manifests, and these two let them share memory.
    let mut copy_by_digest = BTreeMap::new();
    let mut previous_copies = Map::new();
    for (name, cluster) in &base.clusters {
        let mut copies = Map::new();
        // A template that does not render at the base still has the copies that its binding names.
        for key in base.bindings.keys() {
            if observed.bindings[key].member_status(name).is_some_and(|status| status.health != Health::Unknown) {
                copies.insert(key.identity.clone(), healthy(ObservedObject::default()));
            }
        }
        for (identity, work) in &cluster.work_set.works {
            let copy = copy_by_digest
                .entry(work.manifest.digest)
                .or_insert_with(|| healthy(ObservedObject::marked_on(&work.manifest.object())));
            copies.insert(identity.clone(), copy.clone());
        }
        map::share_if_equal(&mut previous_copies, &mut copies);
        let answering = !cluster.observed.status.is_down();
        let mut state = MemberState { answering, listed: true, copies, ..MemberState::default() };
        let suspended = cluster.work_set.works.iter().filter(|(_, work)| work.hold == Some(WaitReason::Suspended));
        state.notes.suspended = suspended.map(|(identity, _)| suspension_key(identity)).collect();
        observed.live.insert(name.clone(), Arc::new(state));
    }
    observed
}

fn healthy(object: ObservedObject) -> Arc<ObservedObject> {
    Arc::new(ObservedObject { uid: "planned".into(), health: Health::Healthy, ..object })
}
