//! Make before break: a cluster gives up replicas only once those that receive them are healthy.

use std::collections::BTreeMap;

use super::bind::shares_of;
use super::claim::{Entry, Held, State};
use super::fleet::Fleet;
use super::observed::ObservedObject;
use super::schedule::Shares;
use super::{Inputs, Plan};
use crate::api::binding::{Health, Move};
use crate::api::propagation::PurgeMode;
use crate::json::number;
use crate::problem::Code;
use crate::time::after;

/// `before` is the placement that the entry had until this plan.
pub fn keep_givers(inputs: &Inputs, fleet: &Fleet, entry: &mut Entry, before: &Shares) {
    let earlier = entry.binding.spec.moving.take();
    let is_purging =
        entry.binding.spec.graceful_eviction_tasks.iter().any(|task| task.purge_mode == PurgeMode::Directly);
    let is_exempt = is_purging || entry.key.identity.kind.runs_once() || !inputs.desired.fleet.moves.make_before_break;
    let Some(whole) = entry.replicas().filter(|_| inputs.options.online && !is_exempt) else { return };
    let (shares, is_rebuilt) = (shares_of(entry), !inputs.observed.bindings.contains_key(&entry.key));
    let gains = |(name, share): &(&String, &u32)| {
        let has_grown = before.get(*name).is_none_or(|had| entry.divided && had < share);
        **share > 0 && (has_grown || is_rebuilt || earlier.as_ref().is_some_and(|earlier| earlier.to.contains(name)))
    };
    let mut to: Vec<_> = shares.iter().filter(gains).map(|(name, _)| name.clone()).collect();
    let mut from = BTreeMap::new();
    for member in fleet.members.iter().filter(|member| !to.is_empty() && !member.status.is_down()) {
        let (name, identity) = (member.name(), &entry.key.identity);
        // An eviction has its own rule for when the old copy goes.
        if shares.contains_key(name) && !entry.divided
            || entry.binding.evictions().any(|eviction| eviction.from_cluster == name)
        {
            continue;
        }
        let (share, giving) =
            (shares.get(name).copied().unwrap_or(0), earlier.as_ref().and_then(|earlier| earlier.from.get(name)));
        let assumed = giving.or(before.get(name)).copied();
        let live =
            member.live.filter(|live| live.answering && live.listed && !live.unknown_kinds.contains(&identity.kind));
        let had = live.map_or(assumed, |live| {
            let copy = live.copies.get(identity).filter(|copy| !copy.terminating && !copy.stamp.dependency)?;
            let had = copy.stamp.kept.or(copy.stamp.replicas).or(assumed).unwrap_or(whole);
            // Once begun, the wait outlasts a dip, such as the one that a new image causes.
            is_serving(copy, if giving.is_some() { share.saturating_add(1) } else { had }).then_some(had)
        });
        if let Some(had) = had.filter(|had| *had > share) {
            from.insert(name.to_owned(), had);
            // Only its own copy can vouch for a count above its share.
            if live.is_none() {
                entry.held.insert(name.into(), Held::Unknown);
            }
        }
    }
    to.retain(|name| !from.contains_key(name));
    if !from.is_empty() && !to.is_empty() {
        entry.binding.spec.moving = Some(Move { since: earlier.map_or(inputs.now, |earlier| earlier.since), from, to });
    }
}

fn is_serving(copy: &ObservedObject, replicas: u32) -> bool {
    copy.health == Health::Healthy || number(&copy.status["readyReplicas"]) >= replicas.into()
}

pub fn end_finished(inputs: &Inputs, entries: &mut [Entry], plan: &mut Plan) {
    for entry in entries.iter_mut().filter(|entry| entry.state == State::Bound) {
        let Some(Move { since, from, mut to }) = entry.binding.spec.moving.clone() else { continue };
        to.retain(|name| !plan.is_up(inputs.observed, name, &entry.key.identity, false));
        if to.is_empty() {
            entry.binding.spec.moving = None;
            plan.wake(inputs.now);
            continue;
        }
        for giver in from.keys() {
            plan.clusters.entry(giver.clone()).and_modify(|planned| planned.underway += 1);
        }
        let limit = inputs.desired.fleet.moves.stuck_after;
        if plan.is_due(inputs.now, after(since, limit.0)) {
            let (from, to) = (from.into_keys().collect::<Vec<_>>().join(", "), to.join(", "));
            entry.fail(
                Code::MoveStuck,
                format_args!(
                    "its move is stuck: after {limit} it is not healthy on {to}, so it keeps its replicas on {from}"
                ),
                "fix it there, revert the move, or set moves.makeBeforeBreak to false in the Fleet",
            );
        }
    }
}
