//! Moving replicas because of trouble: failed clusters, unhealthy copies, unschedulable pods, and the way back.
//!
//! Each move is tried first and made only if it succeeds, so trouble never costs a template its placement.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::scheduler::{Scheduled, Scheduler};
use crate::api::binding::{Binding, Eviction, EvictionReason, Health};
use crate::api::names::is_label_value;
use crate::api::propagation::{PreservationRule, PurgeMode, StatePreservation};
use crate::desired::{Policy, Template};
use crate::json::{items, number};
use crate::jsonpath::JsonPath;
use crate::plan::fleet::Member;
use crate::plan::schedule::request::{Mode, Run};
use crate::problem::Code;
use crate::time::{Timestamp, after};

/// How long the descheduler avoids a cluster that it has moved replicas from.
const DESCHEDULER_MEMORY: Duration = Duration::from_secs(3600);

/// Brings the evictions that the binding remembers in line with a changed template or policy.
pub(super) fn follow_git(scheduler: &mut Scheduler) {
    // An edited template deserves a new try everywhere.
    if scheduler.is_edited() {
        scheduler.binding.spec.past_evictions.retain(|past| past.reason != EvictionReason::ApplicationFailure);
    }
    // Only Git can ask for a direct purge, and it can take that back for an eviction under way.
    let stated = &scheduler.policy.spec.failover;
    let default_mode = scheduler.cx.settings().failover.purge_mode;
    for task in &mut scheduler.binding.spec.graceful_eviction_tasks {
        let mode = match task.reason {
            EvictionReason::ApplicationFailure => stated.application.as_ref().map(|stated| stated.purge_mode),
            _ => Some(stated.cluster.as_ref().map_or(default_mode, |stated| stated.purge_mode)),
        };
        if Some(task.purge_mode) != mode {
            task.purge_mode = PurgeMode::Gracefully;
        }
    }
}

pub(super) fn react(scheduler: &mut Scheduler) {
    if scheduler.cx.fleet().is_awaiting {
        return;
    }
    fail_back(scheduler);
    leave_tainted_clusters(scheduler);
    leave_unhealthy_copies(scheduler);
    deschedule(scheduler);
}

fn fail_back(scheduler: &mut Scheduler) {
    let cx = scheduler.cx;
    if !cx.settings().failover.failback || !scheduler.binding.spec.graceful_eviction_tasks.is_empty() {
        return;
    }
    let mut preferred = BTreeSet::new();
    for eviction in &scheduler.binding.spec.past_evictions {
        let member = cx.fleet().get(&eviction.from_cluster);
        if eviction.reason == EvictionReason::TaintUntolerated && member.is_some_and(|m| has_recovered(scheduler, m)) {
            preferred.insert(eviction.from_cluster.clone());
        }
    }
    if preferred.is_empty() {
        return;
    }
    let run = Run { mode: Mode::Fresh, previous: scheduler.shares(), preferred, ..Run::default() };
    if let Ok(scheduled) = scheduler.schedule(&run)
        && take_turn(scheduler)
    {
        move_gracefully(scheduler, scheduled, EvictionReason::Failback);
        scheduler.binding.spec.past_evictions.retain(|eviction| !run.preferred.contains(&eviction.from_cluster));
    }
}

fn has_recovered(scheduler: &Scheduler, member: &Member) -> bool {
    let settings = &scheduler.cx.settings().failover;
    let tolerations = &scheduler.policy.spec.placement.cluster_tolerations;
    let ready_since = member.ready.as_ref().filter(|ready| ready.holds()).and_then(|ready| ready.last_transition_time);
    !member.is_paused
        && !member.is_silent()
        && member.evictions(tolerations, settings).next().is_none()
        && !member.taints.iter().any(|taint| taint.repels(tolerations))
        && ready_since.is_some_and(|since| scheduler.cx.is_due(after(since, settings.failback_after().0)))
}

/// Takes a turn from the pace, if there is one. Only workloads are paced.
fn take_turn(scheduler: &mut Scheduler) -> bool {
    if scheduler.binding.spec.replicas == 0 || scheduler.cx.fleet().is_unpaced {
        return true;
    }
    if !scheduler.shared.may_evict(scheduler.evictions) {
        return false;
    }
    scheduler.evictions += 1;
    true
}

/// Adopts a result. Each cluster that it drops keeps its copy until the others are healthy.
fn move_gracefully(scheduler: &mut Scheduler, scheduled: Scheduled, reason: EvictionReason) {
    let before = scheduler.shares();
    let spec = &mut scheduler.binding.spec;
    for (cluster, replicas) in before.iter().filter(|(name, _)| !scheduled.shares.contains_key(*name)) {
        spec.past_evictions.retain(|past| past.from_cluster != *cluster);
        spec.graceful_eviction_tasks.push(Eviction {
            from_cluster: cluster.clone(),
            replicas: *replicas,
            reason,
            creation_timestamp: scheduler.cx.now(),
            clusters_before_failover: before.keys().cloned().collect(),
            ..Eviction::default()
        });
    }
    scheduler.adopt(scheduled);
}

struct Departure<'a> {
    clusters: BTreeSet<String>,
    reason: EvictionReason,
    mode: PurgeMode,
    state: Option<&'a StatePreservation>,
    /// Someone asked for the clusters to be emptied, so a duplicate goes even with no replacement.
    is_drain: bool,
}

fn leave_tainted_clusters(scheduler: &mut Scheduler) {
    let cx = scheduler.cx;
    let fleet = cx.fleet();
    let settings = &cx.settings().failover;
    let policy = &scheduler.policy.spec;
    let mut drained = BTreeSet::new();
    let mut failed = BTreeSet::new();
    for member in scheduler.binding.spec.clusters.iter().filter_map(|target| fleet.get(&target.name)) {
        // A cluster that answers again is only waiting out its recovery threshold.
        let is_doubtful = member.is_down() && (fleet.is_majority_unreachable || member.is_answering());
        for (time, taint) in member.evictions(&policy.placement.cluster_tolerations, settings) {
            let is_deliberate = member.cluster.spec.taints.iter().any(|stated| stated.is_same(taint));
            if is_deliberate && cx.is_due(time) {
                drained.insert(member.id.to_string());
            } else if !is_deliberate && !is_doubtful && cx.is_due(time) {
                failed.insert(member.id.to_string());
            }
        }
    }
    let stated = policy.failover.cluster.as_ref();
    let mode = stated.map_or(settings.purge_mode, |stated| stated.purge_mode);
    let state = stated.map(|stated| &stated.state_preservation);
    let reason = EvictionReason::TaintUntolerated;
    evict(scheduler, Departure { clusters: &failed - &drained, reason, mode, state, is_drain: false });
    evict(scheduler, Departure { clusters: drained, reason, mode, state, is_drain: true });
}

fn leave_unhealthy_copies(scheduler: &mut Scheduler) {
    let cx = scheduler.cx;
    let staged = scheduler.staged;
    let targets = &mut scheduler.binding.spec.clusters;
    let Some(stated) = &scheduler.policy.spec.failover.application else {
        for target in targets {
            target.unhealthy_since = None;
        }
        return;
    };
    let patience = Duration::from_secs(stated.decision_conditions.toleration_seconds.into());
    let mut clusters = BTreeSet::new();
    for target in targets.iter_mut() {
        let Some(member) = cx.fleet().get(&target.name) else { continue };
        if !member.is_answering() || !member.is_listed() || staged.may_run_unseen(cx, &member.id) {
            continue;
        }
        let copy = cx.copy(&member.id, staged.identity_on(&member.id));
        let is_unhealthy = copy.is_some_and(|c| c.health == Health::Unhealthy && !c.paused);
        if !is_unhealthy || member.is_paused {
            target.unhealthy_since = None;
            continue;
        }
        let since = *target.unhealthy_since.get_or_insert_with(|| cx.now());
        if cx.is_due(after(since, patience)) {
            clusters.insert(target.name.clone());
        }
    }
    if clusters.is_empty() {
        return;
    }
    if targets.len() > 1 && targets.iter().all(|target| target.unhealthy_since.is_some()) {
        let cause = "unhealthy on every cluster, so moving it would not help";
        scheduler.claimed.warn(cx, Code::FailoverBlocked, cause, "fix or revert the template");
        return;
    }
    let reason = EvictionReason::ApplicationFailure;
    let state = Some(&stated.state_preservation);
    evict(scheduler, Departure { clusters, reason, mode: stated.purge_mode, state, is_drain: false });
}

fn evict(scheduler: &mut Scheduler, mut departure: Departure) {
    let cx = scheduler.cx;
    let claimed = scheduler.claimed;
    departure.clusters.retain(|cluster| scheduler.binding.target(cluster).is_some());
    if departure.clusters.is_empty() {
        return;
    }
    let names = Vec::from_iter(departure.clusters.iter().cloned()).join(", ");
    let before = scheduler.shares();
    let mut previous = before.clone();
    previous.retain(|name, _| !departure.clusters.contains(name));
    let run = Run { mode: Mode::TopUp, previous, evicting: departure.clusters.clone(), ..Run::default() };
    let scheduled = match scheduler.schedule(&run) {
        Ok(scheduled) => scheduled,
        Err(failure) => {
            let cause = format!("stays on {names}, having nowhere to fail over to: {failure}");
            return claimed.warn(cx, Code::FailoverBlocked, cause, failure.hint());
        }
    };
    let gains_nothing = !scheduler.is_divided && scheduled.shares.keys().all(|name| before.contains_key(name));
    if gains_nothing && !departure.is_drain {
        return claimed.note(cx, || format!("Not evicted from {names}: no other cluster would take its place."));
    }
    if !take_turn(scheduler) {
        return claimed.note(cx, || format!("Waiting for its turn to be evicted from {names}."));
    }
    // A sound copy that the new placement happens to drop outlasts the move, whatever the mode.
    move_gracefully(scheduler, scheduled, EvictionReason::TaintUntolerated);
    let Binding { spec, status } = &mut scheduler.binding;
    for task in spec.graceful_eviction_tasks.iter_mut().filter(|task| departure.clusters.contains(&task.from_cluster)) {
        task.reason = departure.reason;
        task.purge_mode = departure.mode;
        let last_status = status.aggregated_status.iter().find(|status| status.cluster_name == task.from_cluster);
        if let (PurgeMode::Directly, Some(state), Some(last)) = (departure.mode, departure.state, last_status) {
            task.preserved_label_state = preserved_labels(state, &last.status);
        }
    }
}

fn preserved_labels(state: &StatePreservation, status: &Value) -> BTreeMap<String, String> {
    let labels = state.rules.iter().filter_map(|rule| {
        let value = JsonPath::parse(&rule.json_path)?.find(status)?;
        Some((rule.alias_label_name.clone(), value.as_str().map_or_else(|| value.to_string(), String::from)))
    });
    labels.filter(|(_, value)| is_label_value(value)).collect()
}

pub fn state_rules(policy: &Policy) -> impl Iterator<Item = &PreservationRule> {
    let failover = &policy.spec.failover;
    let on_application = failover.application.iter().map(|stated| &stated.state_preservation);
    let on_cluster = failover.cluster.iter().map(|stated| &stated.state_preservation);
    on_application.chain(on_cluster).flat_map(|state| &state.rules)
}

/// The state to hand to the one cluster that replaces an evicted copy. The policy decides which labels may be set.
pub fn inherited_labels(policy: &Policy, binding: &Binding) -> BTreeMap<String, String> {
    let latest = binding.evictions().max_by_key(|eviction| eviction.creation_timestamp);
    let (Some(eviction), [target]) = (latest, &binding.spec.clusters[..]) else { return BTreeMap::new() };
    if eviction.clusters_before_failover.contains(&target.name) {
        return BTreeMap::new();
    }
    let mut labels = eviction.preserved_label_state.clone();
    labels.retain(|key, value| state_rules(policy).any(|rule| rule.alias_label_name == *key) && is_label_value(value));
    labels
}

fn deschedule(scheduler: &mut Scheduler) {
    let cx = scheduler.cx;
    let claimed = scheduler.claimed;
    // The descheduler can tell only these kinds' pods.
    let has_traceable_pods =
        matches!(scheduler.identity().kind.pair(), ("apps", "Deployment" | "StatefulSet" | "ReplicaSet"));
    let follows_capacity = scheduler.policy.spec.placement.strategy().follows_capacity();
    if !cx.settings().descheduler.enabled || !follows_capacity || !has_traceable_pods {
        return;
    }
    let last_move = scheduler.binding.spec.descheduled_at.unwrap_or(Timestamp::MIN);
    let mut run = Run { mode: Mode::TopUp, previous: scheduler.shares(), ..Run::default() };
    for (cluster, assigned) in &mut run.previous {
        let stuck = stuck_replicas(scheduler, cluster, *assigned, last_move);
        if stuck > 0 {
            *assigned = assigned.saturating_sub(stuck);
            run.full.insert(cluster.clone());
        }
    }
    if run.full.is_empty() {
        return;
    }
    let warn = |cause: &str, hint: &str| claimed.warn(cx, Code::DeschedulingBlocked, cause, hint);
    if uses_claims(&claimed.template) {
        let cause = "its unschedulable replicas stay where they are, since its volumes could not follow them";
        return warn(cause, "add capacity, or move it with a WorkloadRebalancer");
    }
    if !cx.is_due(after(last_move, DESCHEDULER_MEMORY)) {
        run.full.extend(scheduler.binding.spec.descheduled_from.iter().cloned());
    }
    let scheduled = match scheduler.schedule(&run) {
        Ok(scheduled) => scheduled,
        Err(failure) => return warn(&format!("its unschedulable replicas cannot move: {failure}"), failure.hint()),
    };
    if run.previous.iter().any(|(name, kept)| scheduled.shares.get(name).unwrap_or(&0) < kept) {
        let cause = "its unschedulable replicas cannot move without the running ones";
        return warn(cause, "add capacity, or widen the policy");
    }
    move_gracefully(scheduler, scheduled, EvictionReason::Unschedulable);
    scheduler.binding.spec.descheduled_at = Some(cx.now());
    scheduler.binding.spec.descheduled_from = run.full.into_iter().collect();
}

/// How many of a cluster's replicas have been unschedulable for long enough.
fn stuck_replicas(scheduler: &Scheduler, cluster: &str, assigned: u32, last_move: Timestamp) -> u32 {
    let cx = scheduler.cx;
    let is_answering = cx.fleet().get(cluster).is_some_and(Member::is_answering);
    let identity = scheduler.staged.identity_on(cluster);
    let Some(copy) = cx.copy(cluster, identity) else { return 0 };
    if !is_answering || copy.stamp.replicas != Some(assigned) || copy.paused {
        return 0;
    }
    // Counting from the last move keeps pods that it already dealt with from being counted again.
    let patience = cx.settings().descheduler.unschedulable_for.0;
    let pods = cx.unschedulable_pods(cluster, identity).iter();
    let stuck = pods.filter(|since| cx.is_due(after(last_move.max(**since), patience))).count();
    let unready = i64::from(assigned) - number(&copy.status["readyReplicas"]);
    (stuck as i64).min(unready).max(0) as u32
}

fn uses_claims(template: &Template) -> bool {
    let object = template.object.parse();
    let volumes = items(&object["spec"]["template"]["spec"]["volumes"]);
    !items(&object["spec"]["volumeClaimTemplates"]).is_empty()
        || volumes.iter().any(|volume| volume["persistentVolumeClaim"].is_object())
}
