//! Stage: finds the workloads that have left Git and still serve, and the new ones that may be meant to replace them.
//!
//! Git does not say that a workload was renamed, or moved to another namespace. So any workload that comes while one of
//! its namespace, or of its kind and name, is going counts as that one's replacement.

use std::collections::BTreeSet;
use std::time::Duration;

use super::decided::{Arrival, topic};
use crate::api::identity::{GroupKind, Identity};
use crate::api::ids::ClusterId;
use crate::plan::catalog::revisions::Catalog;
use crate::plan::engine::{ObjectId, Reads, Round, Row, Table, Topic};
use crate::plan::place::recall::State;
use crate::plan::render::works::RenderedVariant;
use crate::time::{Timestamp, after};

pub type Departures = Table<ObjectId, Departed>;

/// Topics: those of the workloads that could replace it.
#[derive(Clone, PartialEq)]
pub struct Departed(ObjectId);

impl Row for Departed {
    fn topics(&self) -> Vec<Topic<'_>> {
        topic::arrivals_for(&self.0).to_vec()
    }
}

/// Whether a kind keeps pods running, as a Job does not.
pub fn serves(kind: &GroupKind) -> bool {
    matches!(kind.pair(), ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"))
}

pub fn run(round: &mut Round, departures: &mut Departures, head: &Catalog) {
    departures.run(round, |cx, identity| {
        if !serves(&identity.kind) || !head.variants(cx, identity).is_empty() || !cx.has_any_copy(identity) {
            return None;
        }
        let mut copies = cx.fleet().members.iter().filter_map(|member| cx.copy(&member.id, identity));
        let is_serving = copies.any(|copy| copy.serves_more_than(0) && copy.is_destroyed_by_removal());
        (is_serving && cx.settings().moves.make_before_break).then(|| Departed(identity.clone()))
    });
}

/// Since when the variant has been awaited as a replacement. `None` if it is not, or no longer.
pub fn arrival(
    cx: &Reads,
    departures: &Departures,
    variant: &RenderedVariant,
    is_up_on: impl Fn(&str) -> bool,
) -> Option<(Timestamp, Arrival)> {
    let placed = &variant.to.placed;
    let identity = &placed.claimed().key.identity;
    if !serves(&identity.kind) || placed.state == State::Skipped || placed.staged().is_retired() {
        return None;
    }
    // A rename that misses its policy's selector leaves the new workload with no policy, and no copy.
    let has_no_policy = placed.state == State::Unclaimed;
    if !cx.fleet().is_online || has_no_policy && (cx.has_any_copy(identity) || placed.follows_release) {
        return None;
    }
    let stored_since = variant.to.binding.spec.replacing_since;
    let was_placed = cx.stored_bindings(identity).iter().any(|(_, stored)| !stored.spec.clusters.is_empty());
    if stored_since.is_none() && was_placed {
        return None;
    }
    let is_awaited = topic::arrivals_for(identity).into_iter().any(|topic| departures.has_tagged(cx, topic));
    // Until every member has reported, what has left Git is not known.
    let may_still_be_awaited = stored_since.is_some() && cx.fleet().is_awaiting;
    if !is_awaited && !may_still_be_awaited {
        return None;
    }
    let patience = cx.settings().moves.stuck_after.0;
    let since = match stored_since {
        Some(since) => since,
        None => first_seen(cx, identity, patience)?,
    };

    let destinations: BTreeSet<&str> = variant.to.binding.destinations().map(String::as_str).collect();
    let (up, not_up): (BTreeSet<&str>, BTreeSet<&str>) = destinations.iter().partition(|name| is_up_on(name));
    // One share is no replacement for what its cluster ran before. A rollout's stages cannot wait for each other.
    let needs_every_share = placed.is_divided && placed.staged().rollout.is_none();
    let can_do_without = |name: &&str| !needs_every_share && cx.fleet().is_down(name);
    let is_replacement = !up.is_empty() && not_up.iter().all(can_do_without);
    let rollout = placed.staged().rollout.as_ref();
    let can_roll_back = |name: &str| {
        rollout.and_then(|rollout| cx.rollout_record(name, &rollout.name)).is_some_and(|record| record.good.is_some())
    };
    let is_revocable = up.iter().any(|name| can_roll_back(name));
    if is_replacement && !is_revocable {
        return None;
    }
    // On a cluster that it does not come to, it counts where it does go.
    let mut arrival = Arrival::default();
    for name in cx.fleet().members.iter().map(|member| &member.id) {
        let is_up_here = up.contains(&**name) && !needs_every_share;
        if !is_replacement && !is_up_here {
            arrival.awaited_on.insert(name.clone());
        } else if is_revocable && (!is_up_here || can_roll_back(name)) {
            arrival.revocable_on.insert(name.clone());
        }
    }
    arrival.is_rolling_out = is_revocable || placed.staged().pins().next().is_some();
    // A rollout may wait for days, and has a deadline of its own.
    let is_overdue = || placed.staged().rollout.is_none() && cx.is_due(after(since, patience));
    arrival.is_stuck = has_no_policy || is_overdue();
    Some((since, arrival))
}

/// For a workload that has left Git, and that a rollback brings back.
pub fn comeback(variant: &RenderedVariant, is_up_on: impl Fn(&str) -> bool) -> Option<Arrival> {
    let rollout = variant.to.placed.staged().rollout.as_ref()?;
    if !rollout.is_retired || !serves(&variant.claimed().key.identity.kind) {
        return None;
    }
    let not_up = variant.to.clusters().filter(|name| !is_up_on(name));
    let awaited_on: BTreeSet<_> = not_up.map(|name| ClusterId::from(name.as_str())).collect();
    (!awaited_on.is_empty()).then(|| Arrival {
        awaited_on,
        returns_with: Some(rollout.name.clone()),
        ..Arrival::default()
    })
}

/// With no stored binding, its copies tell how new a workload is. `None` for one that is older than `patience`.
fn first_seen(cx: &Reads, identity: &Identity, patience: Duration) -> Option<Timestamp> {
    let copies = cx.fleet().members.iter().filter_map(|member| cx.copy(&member.id, identity));
    match copies.filter_map(|copy| copy.created).min() {
        Some(created) if cx.has_passed(after(created, patience)) => None,
        Some(created) => Some(created),
        None => Some(cx.now()),
    }
}
