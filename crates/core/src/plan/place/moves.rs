//! Make before break: a cluster gives up ready replicas only once those that receive them are healthy.

use std::collections::{BTreeMap, BTreeSet};

use super::scheduler::Scheduler;
use crate::api::binding::Move;
use crate::api::ids::ClusterId;
use crate::api::propagation::PurgeMode;
use crate::plan::schedule::Shares;

/// Records a move in the binding, given the placement that it had until this plan. Returns the source clusters that
/// have not reported: only its own copy can vouch for a count above a cluster's share.
pub fn keep_serving_replicas(scheduler: &mut Scheduler, before: &Shares) -> BTreeSet<ClusterId> {
    let cx = scheduler.cx;
    let identity = scheduler.identity();
    let earlier = scheduler.binding.spec.moving.take();
    let mut unheard = BTreeSet::new();
    let Some(whole) = scheduler.replicas() else { return unheard };
    let tasks = &scheduler.binding.spec.graceful_eviction_tasks;
    let is_purging = tasks.iter().any(|task| task.purge_mode == PurgeMode::Directly);
    if !cx.fleet().is_online || is_purging || identity.kind.runs_once() || !cx.settings().moves.make_before_break {
        return unheard;
    }
    let shares = scheduler.shares();
    let mut to = receivers(scheduler, &shares, before, earlier.as_ref());
    if to.is_empty() {
        return unheard;
    }

    let mut from = BTreeMap::new();
    for member in cx.fleet().members.iter().filter(|member| !member.is_down()) {
        let name = &*member.id;
        let keeps_duplicate = shares.contains_key(name) && !scheduler.is_divided;
        // An eviction has its own rule for when the old copy goes.
        let is_evicted = scheduler.binding.evictions().any(|eviction| eviction.from_cluster == name);
        if keeps_duplicate || is_evicted {
            continue;
        }
        let share = shares.get(name).copied().unwrap_or(0);
        let assumed = earlier.as_ref().and_then(|earlier| earlier.from.get(name)).or(before.get(name)).copied();
        let has_reported = member.can_tell_of(&identity.kind);
        let running = match cx.copy(name, identity) {
            _ if !has_reported => assumed,
            Some(copy) if !copy.stamp.dependency && copy.serves_more_than(share) => {
                Some(copy.stamp.kept.or(copy.stamp.replicas).or(assumed).unwrap_or(whole))
            }
            _ => None,
        };
        if let Some(running) = running.filter(|running| *running > share) {
            from.insert(name.to_owned(), running);
            if !has_reported {
                unheard.insert(member.id.clone());
            }
        }
    }
    to.retain(|name| !from.contains_key(name));
    if !from.is_empty() && !to.is_empty() {
        let since = earlier.map_or_else(|| cx.now(), |earlier| earlier.since);
        scheduler.binding.spec.moving = Some(Move { since, from, to });
    }
    unheard
}

/// The clusters that gain replicas, or had yet to become healthy with them.
fn receivers(scheduler: &Scheduler, shares: &Shares, before: &Shares, earlier: Option<&Move>) -> Vec<String> {
    let key = &scheduler.claimed.key;
    // A binding that was rebuilt from the members does not say who was receiving.
    let is_rebuilt = scheduler.cx.stored_bindings(&key.identity).iter().all(|(stored, _)| *stored != key);
    let mut receivers = Vec::new();
    for (name, share) in shares.iter().filter(|(_, share)| **share > 0) {
        let has_grown = before.get(name).is_none_or(|had| scheduler.is_divided && had < share);
        if has_grown || is_rebuilt || earlier.is_some_and(|earlier| earlier.to.contains(name)) {
            receivers.push(name.clone());
        }
    }
    receivers
}
