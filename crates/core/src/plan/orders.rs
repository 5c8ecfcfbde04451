//! Stage: gathers all that one member is to do apart from its works: its removals, its imports, and what it is to store.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::catalog::revisions::Catalog;
use super::decide::decided::{Decisions, topic};
use super::engine::{Reads, Round, Row, Table, Topic};
use super::fleet::Member;
use super::gate::authority::restrain_orders;
use super::gate::gated::{Gated, Gates};
use super::interpret::Interpretations;
use super::observed::MemberState;
use super::output::{ClusterPlan, Imports};
use super::render::works::Renders;
use super::rollout::advance::Advances;
use super::rollout::pin::{Pins, UNSURE};
use super::sequence::depends_on::Sequencer;
use super::sequence::hooks::HookTable;
use super::sequence::record_orders;
use super::services::{Routes, is_about_services};
use super::work::WorkSet;
use crate::api::checkpoint::Checkpoint;
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;

/// A row has neither works nor the cluster's observed state.
pub type Orders = Table<ClusterId, Arc<ClusterPlan>>;

impl Row for ClusterPlan {}

/// The earlier stages that this one reads.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub head: &'a Catalog,
    pub pins: &'a Pins,
    pub interpretations: &'a Interpretations,
    pub renders: &'a Renders,
    pub hooks: &'a HookTable,
    pub decisions: &'a Decisions,
    pub advances: &'a Advances,
    pub gates: &'a Gates,
    pub routes: &'a Routes,
}

pub fn run(round: &mut Round, orders: &mut Orders, earlier: Earlier) {
    orders.run(round, |cx, cluster| Some(Arc::new(gather(cx, earlier, cx.member(cluster)?))));
}

fn gather(cx: &Reads, earlier: Earlier, member: &Member) -> ClusterPlan {
    let cluster = &member.id;
    let nothing = Gated::default();
    let gated = earlier.gates.get(cx, cluster).map_or(&nothing, |gated| gated);
    let mut planned = ClusterPlan {
        work_set: WorkSet {
            removals: gated.removals.clone(),
            source: cx.fleet().source.to_string(),
            claim_source: gated.claim_source,
            braked_total: gated.braked_total,
            surveys: gated.surveys.clone(),
            ..WorkSet::default()
        },
        held: gated.held.clone(),
        deletions: gated.deletions.clone(),
        leaving: gated.leaving.clone(),
        underway: earlier.decisions.tagged(cx, topic::moving_from(cluster)).count(),
        imports: imports(cx, earlier, member, gated),
        ..ClusterPlan::default()
    };
    for steps in earlier.hooks.tagged(cx, Topic::Cluster(cluster)).filter_map(|(_, hooks)| hooks.0.get(cluster)) {
        planned.underway += steps.hooks.running;
        planned.work_set.surveys.extend(steps.hooks.surveys.iter().cloned());
    }
    let sequencer = Sequencer { cx, head: earlier.head, renders: earlier.renders, hooks: earlier.hooks };
    record_orders::add(&sequencer, member, gated, || may_lack_templates(cx, earlier), &mut planned);
    if let Some(live) = cx.member_state(cluster)
        && live.listed
        && !member.is_duplicate
    {
        planned.work_set.notes = Some(next_checkpoint(cx, earlier, member, live, gated));
    }
    restrain_orders(cx, member, &mut planned);
    planned
}

/// Whether some template may be missing from the plan just now.
fn may_lack_templates(cx: &Reads, earlier: Earlier) -> bool {
    cx.fleet().is_awaiting
        || cx.is_anything_pending()
        || !cx.charts().unrendered.is_empty()
        || earlier.pins.has_tagged(cx, UNSURE)
        || earlier.interpretations.has_tagged(cx, UNSURE)
}

fn imports(cx: &Reads, earlier: Earlier, member: &Member, gated: &Gated) -> Imports {
    let routed = earlier.routes.tagged(cx, Topic::Cluster(&member.id));
    let routes =
        routed.filter_map(|(service, routed)| Some((Identity::clone(service), routed.0.get(&member.id)?.clone())));
    let is_known = member.is_listed() && !member.has_unknown_kinds() && !member.is_duplicate && !member.is_down();
    // While the brake holds a Service, or a move has yet to end, its traffic must not stop either.
    let keeps_a_service =
        gated.held.iter().map(|(identity, _)| identity).chain(gated.leaving.keys()).any(is_about_services);
    let is_complete = is_known && !keeps_a_service && !cx.fleet().is_unconfirmed && !may_lack_templates(cx, earlier);
    Imports { routes: routes.collect(), is_complete }
}

fn next_checkpoint(cx: &Reads, earlier: Earlier, member: &Member, live: &MemberState, gated: &Gated) -> Checkpoint {
    let mut next = live.notes.clone();
    if let Some(approvals) = &gated.approvals {
        next.approvals = approvals.clone();
    }
    if let Some(suspended) = &gated.suspended {
        next.suspended = suspended.clone();
    }
    update_hook_runs(cx, earlier, member, live, &mut next);
    update_rollout_records(cx, earlier, member, &mut next);
    if next != live.notes {
        next.serial = next.serial.wrapping_add(1);
    }
    next
}

fn update_hook_runs(cx: &Reads, earlier: Earlier, member: &Member, live: &MemberState, next: &mut Checkpoint) {
    let mut finished: BTreeSet<_> = live.notes.releases.keys().map(String::as_str).collect();
    for (release, hooks) in earlier.hooks.tagged(cx, Topic::Cluster(&member.id)) {
        let steps = hooks.0.get(&member.id);
        finished.remove(&**release);
        if let Some(run) = steps.and_then(|steps| steps.hooks.run.clone()) {
            next.releases.insert(release.to_string(), run);
        }
    }
    if finished.is_empty() || member.has_unknown_kinds() || may_lack_templates(cx, earlier) {
        return;
    }
    // While any of its objects is there, a release that comes back is an upgrade.
    for copy in live.copies.values() {
        finished.remove(copy.stamp.release.as_str());
    }
    next.releases.retain(|release, _| !finished.contains(release.as_str()));
}

fn update_rollout_records(cx: &Reads, earlier: Earlier, member: &Member, next: &mut Checkpoint) {
    let mut has_every_record = true;
    for (rollout, advanced) in earlier.advances.tagged(cx, Topic::Cluster(&member.id)) {
        match advanced.to_store.get(&member.id) {
            Some(Some(record)) => {
                next.rollouts.insert(rollout.to_string(), record.clone());
            }
            _ => has_every_record = false,
        }
    }
    // A policy with no record yet may be the new name of one that has left Git, and take over its record.
    if has_every_record && !next.rollouts.is_empty() {
        let policies = cx.rollout_policies();
        next.rollouts.retain(|name, _| policies.contains_key(name.as_str()));
    }
}
