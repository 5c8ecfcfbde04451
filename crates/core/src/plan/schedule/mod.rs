//! Choosing clusters and counts for one template under one affinity: filter, score, spread, divide.

mod apportion;
pub mod attempt;
pub mod capacity;
mod divide;
mod filter;
pub mod request;
mod spread;

pub use apportion::apportion;
pub use attempt::{Attempt, Estimate, Failure, Reason, Shares, Verdict, total};
pub use filter::tier_of;
pub use spread::group_count;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::engine::Reads;
use super::fleet::Member;
use request::{Candidate, Mode, Request, summarise};

/// `room_on` says how many more of the template's replicas a cluster has room for. It is asked only if that matters, so
/// a division that is at rest does not depend on capacity.
pub(super) fn schedule(cx: &Reads, request: &Request, room_on: impl FnMut(&Member) -> Estimate) -> Attempt {
    let members = &cx.fleet().members;
    let mut candidates = Vec::new();
    let mut rejected = Vec::new();
    for member in members {
        match filter::check(cx, request, member) {
            Ok(tier) => candidates.push(score(request, member, tier)),
            Err(reason) => rejected.push((&*member.id, reason)),
        }
    }
    // With no other cluster to go to, the new count is to be there when one returns.
    if request.run.mode == Mode::Steady && candidates.iter().all(|candidate| candidate.is_closed) {
        for candidate in &mut candidates {
            candidate.is_closed = false;
        }
    }
    let at_rest = is_at_rest(request, &candidates);
    let is_settled = at_rest && request.divides();
    let weighs_capacity = request.divides() && request.placement.strategy().follows_capacity();
    let needs_capacity = weighs_capacity || !request.placement.enforced_spread().is_empty();
    let mut guessed_capacity = false;
    if request.explain || needs_capacity && !is_settled {
        guessed_capacity = estimate(cx, request, &mut candidates, room_on) && weighs_capacity && !at_rest;
    }
    candidates.sort_by_key(|c| (c.tier, Reverse((c.score, c.total())), &c.cluster.name));
    let mut result = if members.is_empty() {
        Err(Failure::NoClusters)
    } else if candidates.is_empty() {
        Err(Failure::NoClusterFit(summarise(rejected.iter().map(|(name, reason)| (*name, reason.to_string())))))
    } else if is_settled {
        Ok(request.run.previous.clone())
    } else {
        spread::select(request, &candidates).and_then(|selected| divide::divide(request, selected))
    };
    // Duplicates may gain clusters that joined, but a change of capacity must not trade one for another.
    if let Ok(shares) = &mut result
        && at_rest
        && !request.run.previous.keys().all(|name| shares.contains_key(name))
    {
        *shares = request.run.previous.keys().map(|name| (name.clone(), request.replicas())).collect();
    }
    let mut verdicts = BTreeMap::new();
    if request.explain {
        for Candidate { cluster, score, estimate, .. } in candidates {
            verdicts.insert(cluster.name.clone(), Verdict::Fits { score, estimate });
        }
        for (name, reason) in rejected {
            verdicts.insert(name.to_owned(), Verdict::Rejected(reason));
        }
    }
    let kept = result.as_ref() == Ok(&request.run.previous);
    Attempt { affinity: request.term.name.clone(), verdicts, result, kept, guessed_capacity }
}

fn score<'a>(request: &Request, member: &'a Member, tier: usize) -> Candidate<'a> {
    let held = request.run.previous.get(&*member.id);
    let score = if request.run.preferred.contains(&*member.id) { 200 } else { held.map_or(0, |_| 100) };
    // A change in Git may wait for a paused cluster to be resumed. Replicas that flee from trouble may not.
    let is_paused = member.is_paused && request.run.mode != Mode::Steady;
    Candidate {
        cluster: &member.cluster,
        tier,
        score,
        held: held.map_or(0, |held| u64::from(*held)),
        free: 0,
        is_closed: held.is_some() && (member.is_down() || is_paused),
        estimate: None,
    }
}

/// Whether the previous result is whole, and one that this policy could have given.
fn is_at_rest(request: &Request, candidates: &[Candidate]) -> bool {
    let previous = &request.run.previous;
    let holders = || candidates.iter().filter(|c| previous.contains_key(&c.cluster.name)).map(|c| c.cluster);
    request.run.mode == Mode::Steady
        && request.placement_unchanged
        && !previous.is_empty()
        && holders().count() == previous.len()
        && spread::allows(request, &holders().collect::<Vec<_>>())
        && (!request.divides()
            || total(previous) == u64::from(request.replicas()) && divide::allows(request, candidates))
}

/// Fills in free capacity. Returns true if it had to be assumed.
fn estimate(
    cx: &Reads,
    request: &Request,
    candidates: &mut [Candidate],
    mut room_on: impl FnMut(&Member) -> Estimate,
) -> bool {
    let replicas = u64::from(request.replicas());
    if replicas == 0 {
        for candidate in candidates {
            candidate.free = i32::MAX as u64;
        }
        return false;
    }
    let fleet = cx.fleet();
    for candidate in candidates.iter_mut() {
        candidate.estimate = fleet.get(&candidate.cluster.name).map(&mut room_on);
    }
    let guessed = !fleet.is_online && candidates.iter().all(|c| c.estimate.as_ref().is_some_and(Estimate::is_unknown));
    for candidate in candidates.iter_mut() {
        if candidate.is_closed || request.run.full.contains(&candidate.cluster.name) {
            continue;
        }
        candidate.free =
            if guessed { replicas } else { candidate.estimate.as_ref().map_or(0, |estimate| estimate.replicas) };
    }
    guessed && !candidates.is_empty()
}
