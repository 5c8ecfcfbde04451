//! Whether an object's copy on a cluster may need things that its template does not name, or is about to leave.

use super::decided::{Intent, KeepReason, Transition};
use super::departures::serves;
use crate::api::binding::Health;
use crate::api::identity::Identity;
use crate::api::kinds;
use crate::api::propagation::PurgeMode;
use crate::json::number;
use crate::plan::engine::Reads;
use crate::plan::fleet::Member;
use crate::plan::observed::ObservedObject;
use crate::plan::place::recall::State;
use crate::plan::render::works::Rendered;

/// `None` if the copy is at rest, or is of a kind that uses no other objects.
pub fn transition(
    cx: &Reads,
    identity: &Identity,
    rendered: &Rendered,
    member: &Member,
    intent: Option<&Intent>,
) -> Option<Transition> {
    let kind = &identity.kind;
    let has_pods = kinds::pod_spec_pointer(kind).is_some();
    let is_custom = !has_pods && kinds::is_namespaced(kind).is_none();
    if !has_pods && !is_custom && &*kind.kind != "Ingress" {
        return None;
    }
    if member.cannot_list(kind) {
        return Some(Transition { is_left_as_it_is: true, ..Transition::default() });
    }
    let is_retired = rendered
        .variants
        .iter()
        .any(|variant| variant.to.placed.staged().is_retired() && variant.to.binding.goes_to(&member.id));
    let mut transition = Transition { is_retired: is_retired && serves(kind), ..Transition::default() };
    let Some(copy) = cx.copy(&member.id, identity) else { return transition.is_retired.then_some(transition) };
    if let Some(work) = rendered.works.get(&member.id) {
        let is_behind = copy.digest != Some(work.manifest.digest);
        transition.is_left_as_it_is = is_behind && (work.hold.is_some() || copy.paused);
        transition.is_outdated = is_behind;
        transition.has_old_pods = has_pods && copy.ready_replicas() > 0 && (is_behind || is_rolling(copy));
        transition.is_partly_ready = has_pods && copy.ready_replicas() > 0 && copy.health == Health::Unhealthy;
    } else {
        transition.is_left_as_it_is = rendered.variants.iter().any(|variant| {
            let placed = &variant.to.placed;
            let has_unknown_references = is_custom && placed.interpreted.facts.is_none();
            placed.state == State::Frozen || variant.untouched.contains(&member.id) || has_unknown_references
        });
    }

    let is_staying = !matches!(intent, Some(Intent::Remove(_))) && !copy.terminating;
    for variant in rendered.variants.iter().filter(|variant| has_pods || variant.to.placed.workload.is_some()) {
        let (true, Some(policy)) = (is_staying, &variant.claimed().policy) else { continue };
        let binding = &variant.to.binding;
        let mut evictions = member.evictions(&policy.spec.placement.cluster_tolerations, &cx.settings().failover);
        transition.is_to_be_evicted |= binding.target(&member.id).is_some() && evictions.next().is_some();
        if intent == Some(&Intent::Keep(KeepReason::Evicting)) {
            let mut own = binding.spec.graceful_eviction_tasks.iter().filter(|task| *task.from_cluster == *member.id);
            transition.is_evicted = true;
            transition.is_evicted_for_good |= own.any(|task| task.purge_mode == PurgeMode::Never);
        }
        transition.is_unplaced |= binding.scheduling_failure().is_some();
    }
    (transition != Transition::default()).then_some(transition)
}

/// Whether a workload has yet to replace some of its pods. Just after a write its status is still that of the old
/// version, with every pod ready, and only its health shows that.
fn is_rolling(copy: &ObservedObject) -> bool {
    let count =
        |field: &str, daemon_set_field: &str| number(&copy.status[field]).max(number(&copy.status[daemon_set_field]));
    let all = count("replicas", "desiredNumberScheduled");
    let updated = count("updatedReplicas", "updatedNumberScheduled");
    copy.health == Health::Unhealthy && (updated < all || copy.ready_replicas() >= all)
}
