//! One member's orders about its records of Helm releases: which revisions are due, and which records are left over.

use std::collections::{BTreeMap, BTreeSet};

use super::depends_on::Sequencer;
use super::record::RecordStep;
use crate::api::release_record::{HelmName, RemovalStep};
use crate::desired::{MemberReleases, ReleaseState, Setback};
use crate::plan::engine::{Reads, Topic};
use crate::plan::fleet::Member;
use crate::plan::gate::gated::Gated;
use crate::plan::output::ClusterPlan;
use crate::plan::release_order::{NewRevision, ReleaseOrder};
use crate::problem::{Code, Location, Problem};

type States = BTreeMap<HelmName, ReleaseState>;

/// `may_lack_templates` says whether a release that the plan lacks may still be wanted.
pub fn add(
    sequencer: &Sequencer,
    member: &Member,
    gated: &Gated,
    may_lack_templates: impl FnOnce() -> bool,
    planned: &mut ClusterPlan,
) {
    let cx = sequencer.cx;
    let rows = sequencer.hooks.tagged(cx, Topic::Cluster(&member.id));
    let wanted: BTreeMap<&str, &RecordStep> =
        rows.filter_map(|(release, hooks)| Some((&**release, &hooks.0.get(&member.id)?.record))).collect();
    for (release, step) in &wanted {
        planned.chart_versions.extend(step.chart_version.clone().map(|version| (release.to_string(), version)));
    }
    let states = match cx.member_releases(&member.id) {
        Some(MemberReleases::Read(states)) if may_write(cx, member) => states,
        Some(MemberReleases::Reading) if member.is_answering() => {
            planned.awaits_records = true;
            return;
        }
        _ => return,
    };
    let mut orders = BTreeMap::new();
    for (release, step) in &wanted {
        if !is_contested(cx, member, release, &wanted) {
            orders.extend(due_order(sequencer, member, gated, states, step).map(|order| (step.name.clone(), order)));
        }
    }
    orders.extend(gated.pre_delete_hooks.iter().map(|name| (name.clone(), ReleaseOrder::RunPreDeleteHooks)));
    if !states.is_empty() && !may_lack_templates() && !member.has_unknown_kinds() {
        orders.extend(leftovers(cx, member, states, &wanted));
    }
    if cx.fleet().observes_only {
        orders.retain(|_, order| matches!(order, ReleaseOrder::Revise(_)));
    }
    for (name, order) in &orders {
        let setback = states.get(name).and_then(|state| state.setback.as_ref());
        match (order, setback) {
            (ReleaseOrder::Revise(NewRevision { may_regenerate: true, .. }), Some(Setback::Regenerates { .. })) => {
                planned.awaits_records = true;
            }
            // These two are reported with their release.
            (ReleaseOrder::Revise(_) | ReleaseOrder::Amend { .. }, Some(_)) => {}
            (_, Some(Setback::Failed { cause, hint })) => report_failed_removal(cx, member, name, cause, hint),
            // A hook may take long, and the rest of the plan need not wait for it.
            (ReleaseOrder::RunPreDeleteHooks | ReleaseOrder::Finish, _) => planned.underway += 1,
            _ => planned.awaits_records = true,
        }
    }
    planned.release_orders = orders;
}

fn may_write(cx: &Reads, member: &Member) -> bool {
    let is_ours = !member.is_duplicate && member.other_source().is_none() && !cx.fleet().is_unconfirmed;
    is_ours && member.is_answering() && member.is_listed() && !member.is_paused
}

/// Two HelmReleases with one name in Helm would take turns at its record for ever.
fn is_contested(cx: &Reads, member: &Member, release: &str, wanted: &BTreeMap<&str, &RecordStep>) -> bool {
    let step = wanted[release];
    if step.order.is_none() {
        return false;
    }
    let mut others = wanted.iter().filter(|(other, _)| **other != release);
    let Some((rival, _)) = others.find(|(_, other)| other.name == step.name) else { return false };
    let cause = format!("the HelmReleases {release} and {rival} are both the release {} on {}", step.name, member.id);
    let hint = "give one of them another releaseName or targetNamespace";
    cx.report(Problem::error(Code::ChartFailed, &step.at, cause, hint).on(&member.id));
    true
}

/// A revision is rendered as late as can be, so that the chart finds what comes before it.
fn due_order(
    sequencer: &Sequencer,
    member: &Member,
    gated: &Gated,
    states: &States,
    step: &RecordStep,
) -> Option<ReleaseOrder> {
    let mut order = step.order.clone()?;
    if let ReleaseOrder::Revise(revision) = &mut order {
        if !sequencer.is_ready_for(step, revision.is_held_back, member) {
            return None;
        }
        revision.may_regenerate = gated.regenerations.contains(&step.name);
        // What the member says of the HelmRelease is about the name that it had in Helm before.
        let mut records = states.values().filter_map(|state| state.installed.as_ref());
        let is_new_name = states.get(&step.name).is_none_or(|state| state.installed.is_none());
        if is_new_name && records.any(|installed| installed.release == revision.release) {
            revision.last_run = None;
            revision.has_copies = false;
        }
    }
    Some(order)
}

/// The records of the releases that have gone from the member, or have taken another name in Helm.
fn leftovers(
    cx: &Reads,
    member: &Member,
    states: &States,
    wanted: &BTreeMap<&str, &RecordStep>,
) -> Vec<(HelmName, ReleaseOrder)> {
    let wanted_names: BTreeSet<_> = wanted.values().map(|step| &step.name).collect();
    let mut orders = Vec::new();
    let mut with_copies = None;
    for (name, state) in states.iter().filter(|(name, _)| !wanted_names.contains(name)) {
        let Some(installed) = &state.installed else { continue };
        if let Some(successor) = wanted.get(installed.release.as_str()) {
            orders.extend(successor.is_stored.then(|| (name.clone(), ReleaseOrder::Forget)));
            continue;
        }
        // Most rounds have no such record, and so need not look at every copy.
        let with_copies: &BTreeSet<_> = with_copies.get_or_insert_with(|| {
            let copies = cx.member_state(&member.id).into_iter().flat_map(|live| live.copies.values());
            copies.map(|copy| copy.stamp.release.as_str()).collect()
        });
        if !with_copies.contains(installed.release.as_str()) {
            let has_hooks_to_run = installed.removal == RemovalStep::Deleting;
            orders.push((name.clone(), if has_hooks_to_run { ReleaseOrder::Finish } else { ReleaseOrder::Forget }));
        }
    }
    orders
}

fn report_failed_removal(cx: &Reads, member: &Member, name: &HelmName, cause: &str, hint: &str) {
    let cause = format!("the removal of the release {name} stops on {}: {cause}", member.id);
    cx.report(Problem::error(Code::HookFailed, &Location::default(), cause, hint).on(&member.id));
}
