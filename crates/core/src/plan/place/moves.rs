//! Make before break: a cluster gives up ready replicas only once those that receive them are healthy.

use std::collections::{BTreeMap, BTreeSet};

use super::scheduler::Scheduler;
use crate::api::binding::Move;
use crate::api::ids::ClusterId;
use crate::api::propagation::PurgeMode;
use crate::plan::schedule::{Shares, total};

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
        let identity = scheduler.staged.identity_on(name);
        let has_reported = member.can_tell_of(&identity.kind) && !scheduler.staged.may_run_unseen(cx, name);
        let running = match cx.copy(name, identity) {
            _ if !has_reported => assumed,
            Some(copy) if scheduler.staged.has_scheduled(name, &copy.stamp) && copy.serves_more_than(share) => {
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

/// The clusters that gain replicas, or have yet to become healthy with those that replace others.
fn receivers(scheduler: &Scheduler, shares: &Shares, before: &Shares, earlier: Option<&Move>) -> Vec<String> {
    let cx = scheduler.cx;
    let key = &scheduler.claimed.key;
    let stored = cx.stored_bindings(&key.identity).into_iter().find(|(stored, _)| *stored == key);
    // A binding that was rebuilt from the members does not say who was receiving.
    let is_rebuilt = stored.is_none();
    // When duplicates are dropped or divided, no cluster need grow, and those that remain take over.
    let is_scaled_down = stored.is_some_and(|(_, stored)| scheduler.binding.spec.replicas < stored.spec.replicas);
    let loses_duplicates = total(shares) < total(before) && !is_scaled_down;
    let needs_every_cluster = scheduler.is_divided || shares.keys().all(|name| cx.fleet().is_down(name));
    let is_short = |name: &str, share: u32| match cx.fleet().get(name) {
        Some(member) if member.is_down() => needs_every_cluster,
        Some(member) if member.is_silent() => true,
        _ => cx
            .copy(name, scheduler.staged.identity_on(name))
            .is_none_or(|copy| copy.ready_replicas() < i64::from(share)),
    };
    let mut receivers = Vec::new();
    for (name, share) in shares.iter().filter(|(_, share)| **share > 0) {
        let has_grown = before.get(name).is_none_or(|had| had < share);
        let takes_over = loses_duplicates && is_short(name, *share);
        if has_grown || takes_over || is_rebuilt || earlier.is_some_and(|earlier| earlier.to.contains(name)) {
            receivers.push(name.clone());
        }
    }
    receivers
}
