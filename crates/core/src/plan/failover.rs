//! Moving replicas because of trouble: failed clusters, unhealthy copies, unschedulable pods, and the way back.
//!
//! Each move is tried first and made only if it succeeds, so trouble never costs a template its placement.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::bind::{Binder, Run, Scheduled, shares_of};
use super::claim::{Entry, State};
use super::schedule::Mode;
use super::{Inputs, Plan};
use crate::api::binding::{Eviction, EvictionReason, Health};
use crate::api::identity::GroupKind;
use crate::api::names::is_label_value;
use crate::api::propagation::{PreservationRule, PurgeMode, StatePreservation};
use crate::desired::Policy;
use crate::json::{items, number};
use crate::jsonpath::JsonPath;
use crate::problem::Code;
use crate::time::{Timestamp, after};

const PACE_WINDOW: Duration = Duration::from_secs(60);
/// How long the descheduler avoids a cluster that it has moved replicas from.
const DESCHEDULER_MEMORY: Duration = Duration::from_secs(3600);
const DEFAULT_GRACE_SECONDS: u32 = 600;

/// When each eviction of the last minute began. Read from the bindings, so a restart does not reset it.
pub struct Pace(Vec<Timestamp>);

impl Pace {
    pub fn new(inputs: &Inputs) -> Self {
        let workloads =
            inputs.observed.bindings.values().flat_map(|binding| binding.evictions()).filter(|e| e.replicas > 0);
        Self(workloads.map(|e| e.creation_timestamp).filter(|time| after(*time, PACE_WINDOW) > inputs.now).collect())
    }
}

/// Clusters that a template may not return to: its old copy is still there, or this version failed there.
pub fn barred(entry: &Entry) -> impl Iterator<Item = String> {
    let failed = entry.binding.spec.past_evictions.iter().filter(|e| e.reason == EvictionReason::ApplicationFailure);
    failed.chain(&entry.binding.spec.graceful_eviction_tasks).map(|eviction| eviction.from_cluster.clone())
}

/// An edited template deserves a new try everywhere.
pub fn forget_application_failures(entry: &mut Entry) {
    entry.binding.spec.past_evictions.retain(|eviction| eviction.reason != EvictionReason::ApplicationFailure);
}

/// Only Git can ask for a direct purge, and it can take that back for an eviction under way.
pub fn follow_purge_mode(inputs: &Inputs, entry: &mut Entry, policy: &Policy) {
    let stated = &policy.spec.failover;
    for task in &mut entry.binding.spec.graceful_eviction_tasks {
        let mode = match task.reason {
            EvictionReason::ApplicationFailure => stated.application.as_ref().map(|stated| stated.purge_mode),
            _ => Some(
                stated.cluster.as_ref().map_or(inputs.desired.fleet.failover.purge_mode, |stated| stated.purge_mode),
            ),
        };
        if Some(task.purge_mode) != mode {
            task.purge_mode = PurgeMode::Gracefully;
        }
    }
}

pub fn react(binder: &mut Binder, entry: &mut Entry, policy: &Policy) {
    if binder.inputs.observed.awaiting {
        return;
    }
    fail_back(binder, entry, policy);
    leave_tainted_clusters(binder, entry, policy);
    leave_unhealthy_copies(binder, entry, policy);
    deschedule(binder, entry, policy);
}

fn fail_back(binder: &mut Binder, entry: &mut Entry, policy: &Policy) {
    let settings = &binder.inputs.desired.fleet.failover;
    if !settings.failback || !entry.binding.spec.graceful_eviction_tasks.is_empty() {
        return;
    }
    let has_recovered = |eviction: &&Eviction| {
        let Some(member) = binder.fleet.get(&eviction.from_cluster) else { return false };
        let ready_since =
            member.status.condition("Ready").filter(|ready| ready.holds()).and_then(|ready| ready.last_transition_time);
        eviction.reason == EvictionReason::TaintUntolerated
            && member.status.paused.is_none()
            && member.live.is_none_or(|live| live.answering)
            && member.evictions(&policy.spec.placement.cluster_tolerations, settings).next().is_none()
            && !member.taints.iter().any(|taint| taint.repels(&policy.spec.placement.cluster_tolerations))
            && ready_since
                .is_some_and(|since| binder.plan.is_due(binder.inputs.now, after(since, settings.failback_after().0)))
    };
    let preferred: BTreeSet<_> =
        entry.binding.spec.past_evictions.iter().filter(has_recovered).map(|e| e.from_cluster.clone()).collect();
    if preferred.is_empty() {
        return;
    }
    let run = Run { mode: Mode::Fresh, previous: shares_of(entry), preferred, ..Run::default() };
    if let Some(result) = binder.schedule(entry, &run).ok().filter(|_| has_turn(binder, entry)) {
        move_gracefully(binder, entry, result, EvictionReason::Failback);
        entry.binding.spec.past_evictions.retain(|eviction| !run.preferred.contains(&eviction.from_cluster));
    }
}

/// Takes a turn from the pace, or asks to be woken when there is one. Only workloads are paced.
fn has_turn(binder: &mut Binder, entry: &Entry) -> bool {
    let (now, recent) = (binder.inputs.now, &mut binder.pace.0);
    let is_workload = entry.binding.spec.replicas > 0 && !binder.inputs.options.unpaced;
    if is_workload && recent.len() >= binder.inputs.desired.fleet.failover.evictions_per_minute as usize {
        binder.plan.wake(after(recent.iter().min().copied().unwrap_or(now), PACE_WINDOW));
        return false;
    }
    recent.extend(is_workload.then_some(now));
    true
}

/// Adopts a result. Each cluster that it drops keeps its copy until the others are healthy.
fn move_gracefully(binder: &mut Binder, entry: &mut Entry, result: Scheduled, reason: EvictionReason) {
    let before = shares_of(entry);
    for (cluster, replicas) in before.iter().filter(|(name, _)| !result.shares.contains_key(*name)) {
        entry.binding.spec.past_evictions.retain(|past| past.from_cluster != *cluster);
        entry.binding.spec.graceful_eviction_tasks.push(Eviction {
            from_cluster: cluster.clone(),
            replicas: *replicas,
            reason,
            creation_timestamp: binder.inputs.now,
            clusters_before_failover: before.keys().cloned().collect(),
            ..Eviction::default()
        });
    }
    binder.adopt(entry, result);
}

struct Departure<'a> {
    clusters: BTreeSet<String>,
    reason: EvictionReason,
    mode: PurgeMode,
    state: Option<&'a StatePreservation>,
    /// Someone asked for the clusters to be emptied, so a duplicate goes even with no replacement.
    drain: bool,
}

fn leave_tainted_clusters(binder: &mut Binder, entry: &mut Entry, policy: &Policy) {
    let settings = &binder.inputs.desired.fleet.failover;
    let (mut drained, mut failed) = (BTreeSet::new(), BTreeSet::new());
    for member in entry.binding.spec.clusters.iter().filter_map(|target| binder.fleet.get(&target.name)) {
        // A cluster that answers again is only waiting out its recovery threshold.
        let is_doubtful = binder.fleet.blind || member.live.is_some_and(|live| live.answering);
        for (time, taint) in member.evictions(&policy.spec.placement.cluster_tolerations, settings) {
            let is_deliberate = member.cluster.spec.taints.iter().any(|stated| stated.is_same(taint));
            let may_evict = is_deliberate || !(member.status.is_down() && is_doubtful);
            if may_evict && binder.plan.is_due(binder.inputs.now, time) {
                if is_deliberate { &mut drained } else { &mut failed }.insert(member.name().to_owned());
            }
        }
    }
    let stated = policy.spec.failover.cluster.as_ref();
    let (mode, state) = (stated.map_or(settings.purge_mode, |s| s.purge_mode), stated.map(|s| &s.state_preservation));
    let reason = EvictionReason::TaintUntolerated;
    evict(binder, entry, Departure { clusters: &failed - &drained, reason, mode, state, drain: false });
    evict(binder, entry, Departure { clusters: drained, reason, mode, state, drain: true });
}

fn leave_unhealthy_copies(binder: &mut Binder, entry: &mut Entry, policy: &Policy) {
    let (now, stated) = (binder.inputs.now, policy.spec.failover.application.as_ref());
    let mut clusters = BTreeSet::new();
    for target in &mut entry.binding.spec.clusters {
        let Some(stated) = stated else {
            target.unhealthy_since = None;
            continue;
        };
        let Some(live) = binder.inputs.observed.live.get(&target.name).filter(|live| live.answering && live.listed)
        else {
            continue;
        };
        let is_paused = binder.fleet.get(&target.name).is_some_and(|member| member.status.paused.is_some());
        let is_unhealthy = !is_paused
            && live
                .copies
                .get(&entry.key.identity)
                .is_some_and(|copy| copy.health == Health::Unhealthy && !copy.paused);
        target.unhealthy_since = is_unhealthy.then(|| target.unhealthy_since.unwrap_or(now));
        let patience = Duration::from_secs(stated.decision_conditions.toleration_seconds.into());
        if target.unhealthy_since.is_some_and(|since| binder.plan.is_due(now, after(since, patience))) {
            clusters.insert(target.name.clone());
        }
    }
    let Some(stated) = stated.filter(|_| !clusters.is_empty()) else { return };
    let targets = &entry.binding.spec.clusters;
    if targets.len() > 1 && targets.iter().all(|target| target.unhealthy_since.is_some()) {
        return entry.warn(
            Code::FailoverBlocked,
            "unhealthy on every cluster, so moving it would not help",
            "fix or revert the template",
        );
    }
    let (reason, state) = (EvictionReason::ApplicationFailure, Some(&stated.state_preservation));
    evict(binder, entry, Departure { clusters, reason, mode: stated.purge_mode, state, drain: false });
}

fn evict(binder: &mut Binder, entry: &mut Entry, mut departure: Departure) {
    let before = shares_of(entry);
    departure.clusters.retain(|cluster| before.contains_key(cluster));
    if departure.clusters.is_empty() {
        return;
    }
    let names = departure.clusters.iter().cloned().collect::<Vec<_>>().join(", ");
    let previous =
        before.iter().filter(|(name, _)| !departure.clusters.contains(*name)).map(|(n, r)| (n.clone(), *r)).collect();
    let run = Run { mode: Mode::TopUp, previous, evicting: departure.clusters.clone(), ..Run::default() };
    let result = match binder.schedule(entry, &run) {
        Ok(result) => result,
        Err(failure) => {
            return entry.warn(
                Code::FailoverBlocked,
                format_args!("stays on {names}, having nowhere to fail over to: {failure}"),
                failure.hint(),
            );
        }
    };
    if !entry.divided && !departure.drain && result.shares.keys().all(|name| before.contains_key(name)) {
        return entry.note(|| format!("Not evicted from {names}: no other cluster would take its place."));
    }
    if !has_turn(binder, entry) {
        return entry.note(|| format!("Waiting for its turn to be evicted from {names}."));
    }
    // A sound copy that the new placement happens to drop outlasts the move, whatever the mode.
    move_gracefully(binder, entry, result, EvictionReason::TaintUntolerated);
    let (spec, statuses) = (&mut entry.binding.spec, &entry.binding.status.aggregated_status);
    for task in spec.graceful_eviction_tasks.iter_mut().filter(|task| departure.clusters.contains(&task.from_cluster)) {
        (task.reason, task.purge_mode) = (departure.reason, departure.mode);
        let status = statuses.iter().find(|status| status.cluster_name == task.from_cluster);
        if let Some((state, member)) = departure.state.filter(|_| departure.mode == PurgeMode::Directly).zip(status) {
            task.preserved_label_state = preserved_labels(state, &member.status);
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
pub fn inherited_labels(entry: &Entry) -> BTreeMap<String, String> {
    let (Some(policy), [target]) = (entry.policy, &entry.binding.spec.clusters[..]) else { return BTreeMap::new() };
    let allowed: Vec<_> = state_rules(policy).map(|rule| &rule.alias_label_name).collect();
    let latest = entry.binding.evictions().max_by_key(|eviction| eviction.creation_timestamp);
    let labels = latest
        .filter(|e| !e.clusters_before_failover.contains(&target.name))
        .into_iter()
        .flat_map(|e| &e.preserved_label_state);
    labels
        .filter(|(key, value)| allowed.contains(key) && is_label_value(value))
        .map(|(k, v)| (k.clone(), v.clone()))
        .collect()
}

fn deschedule(binder: &mut Binder, entry: &mut Entry, policy: &Policy) {
    let (now, settings, identity) = (binder.inputs.now, &binder.inputs.desired.fleet.descheduler, &entry.key.identity);
    if !settings.enabled || !policy.spec.placement.strategy().follows_capacity() || !has_traceable_pods(&identity.kind)
    {
        return;
    }
    let mut run = Run { mode: Mode::TopUp, previous: shares_of(entry), ..Run::default() };
    let last_move = entry.binding.spec.descheduled_at.unwrap_or(Timestamp::MIN);
    for (cluster, assigned) in &mut run.previous {
        let Some(live) = binder.inputs.observed.live.get(cluster).filter(|live| live.answering) else { continue };
        let copy = live.copies.get(identity).filter(|copy| copy.stamp.replicas == Some(*assigned) && !copy.paused);
        let (Some(copy), Some(pods)) = (copy, live.unschedulable.get(identity)) else { continue };
        // Counting from the last move keeps pods that it already dealt with from being counted again.
        let stuck = pods
            .iter()
            .filter(|since| binder.plan.is_due(now, after(last_move.max(**since), settings.unschedulable_for.0)));
        let moving = (stuck.count() as i64).min(i64::from(*assigned) - number(&copy.status["readyReplicas"]));
        if moving > 0 {
            *assigned = assigned.saturating_sub(moving as u32);
            run.full.insert(cluster.clone());
        }
    }
    if run.full.is_empty() {
        return;
    }
    if uses_claims(entry) {
        let cause = "its unschedulable replicas stay where they are, since its volumes could not follow them";
        return entry.warn(Code::DeschedulingBlocked, cause, "add capacity, or move it with a WorkloadRebalancer");
    }
    if !binder.plan.is_due(now, after(last_move, DESCHEDULER_MEMORY)) {
        run.full.extend(entry.binding.spec.descheduled_from.iter().cloned());
    }
    match binder.schedule(entry, &run) {
        Ok(result) if run.previous.iter().any(|(name, kept)| result.shares.get(name).unwrap_or(&0) < kept) => entry
            .warn(
                Code::DeschedulingBlocked,
                "its unschedulable replicas cannot move without the running ones",
                "add capacity, or widen the policy",
            ),
        Ok(result) => {
            move_gracefully(binder, entry, result, EvictionReason::Unschedulable);
            (entry.binding.spec.descheduled_at, entry.binding.spec.descheduled_from) =
                (Some(now), run.full.into_iter().collect());
        }
        Err(failure) => entry.warn(
            Code::DeschedulingBlocked,
            format_args!("its unschedulable replicas cannot move: {failure}"),
            failure.hint(),
        ),
    }
}

/// Ends each eviction whose old copy is no longer needed, or is gone.
pub fn end_finished_evictions(inputs: &Inputs, entries: &mut [Entry], plan: &mut Plan) {
    let has_tasks =
        |entry: &&mut Entry| entry.state == State::Bound && !entry.binding.spec.graceful_eviction_tasks.is_empty();
    for entry in entries.iter_mut().filter(has_tasks) {
        let (identity, spec) = (&entry.key.identity, &mut entry.binding.spec);
        let is_healthy = |name: &str| {
            plan.current_copy(inputs.observed, name, identity).is_some_and(|c| c.health == Health::Healthy)
        };
        let is_replaced = !spec.clusters.is_empty() && spec.clusters.iter().all(|target| is_healthy(&target.name));
        let stated = entry.policy.and_then(|policy| policy.spec.failover.application.as_ref());
        let grace =
            Duration::from_secs(stated.and_then(|s| s.grace_period_seconds).unwrap_or(DEFAULT_GRACE_SECONDS).into());
        let is_over = |task: &mut Eviction| {
            let is_gone = inputs.observed.live.get(&task.from_cluster).is_some_and(|live| live.lacks(identity));
            let has_grace = task.reason == EvictionReason::ApplicationFailure;
            is_gone
                || match task.purge_mode {
                    PurgeMode::Never | PurgeMode::Directly => false,
                    _ => is_replaced || has_grace && plan.is_due(inputs.now, after(task.creation_timestamp, grace)),
                }
        };
        let ended: Vec<_> = spec.graceful_eviction_tasks.extract_if(.., is_over).collect();
        if !ended.is_empty() {
            spec.past_evictions.extend(ended);
            plan.wake(inputs.now);
        }
    }
}

fn uses_claims(entry: &Entry) -> bool {
    let object = entry.template.object.parse();
    let volumes = items(&object["spec"]["template"]["spec"]["volumes"]);
    !items(&object["spec"]["volumeClaimTemplates"]).is_empty()
        || volumes.iter().any(|volume| volume["persistentVolumeClaim"].is_object())
}

/// Whether the descheduler can tell which pods are a kind's.
fn has_traceable_pods(kind: &GroupKind) -> bool {
    matches!(kind.pair(), ("apps", "Deployment" | "StatefulSet" | "ReplicaSet"))
}
