//! `flotilla.dev/depends-on`: an object is written after what it depends on, and deleted before.

use std::collections::{BTreeSet, HashMap};

use super::claim::{Entry, variants};
use super::observed::MemberState;
use super::{ClusterPlan, Inputs, Plan, WaitReason};
use crate::api::binding::Health;
use crate::api::identity::Identity;
use crate::api::prerequisite::Prerequisite;
use crate::interpret::has_finished;
use crate::problem::{Code, Problem};

/// Entries by the name of their own identity, and of their release's.
type Names<'a> = HashMap<&'a str, Vec<(&'a Identity, &'a Entry<'a>)>>;

pub fn await_prerequisites(inputs: &Inputs, entries: &[Entry], plan: &mut Plan) {
    let works =
        plan.clusters.iter().flat_map(|(name, planned)| planned.work_set.works.iter().map(move |work| (name, work)));
    let dependants: Vec<_> = works
        .filter(|(_, (_, work))| !work.manifest.after.is_empty() && work.hold.is_none())
        .map(|(cluster, (identity, work))| (cluster.clone(), identity.clone(), work.clone()))
        .collect();
    let mut names = Names::new();
    for entry in entries.iter().filter(|_| !dependants.is_empty()) {
        let release = entry.template.part.iter().map(|part| &part.release.template.identity);
        for name in release.chain([&entry.key.identity]) {
            names.entry(&name.name).or_default().push((name, entry));
        }
    }
    for (cluster, identity, work) in dependants {
        let has_it = plan.current_copy(inputs.observed, &cluster, &identity).is_some();
        // An earlier version may depend on something that has left Git since.
        let is_held = variants(entries, &identity).iter().any(|entry| entry.held.contains_key(&cluster));
        let exists =
            |wanted: &&Prerequisite| names.get(&*wanted.name).into_iter().flatten().any(|(name, _)| wanted.names(name));
        let mut obstacles = work
            .manifest
            .after
            .iter()
            .filter(|wanted| !is_held || exists(wanted))
            .filter_map(|wanted| obstacle(inputs, plan, &names, &cluster, wanted));
        let Some((awaited, is_lasting)) = obstacles.next().filter(|_| !has_it) else { continue };
        if is_lasting && !plan.pending && !inputs.desired.is_rendering() && !inputs.observed.awaiting {
            let hint = "fix that, or change its flotilla.dev/depends-on";
            plan.problems.push(
                Problem::error(Code::PrerequisiteBlocked, &work.at, format!("{identity} waits for {awaited}"), hint)
                    .about(&identity),
            );
        }
        let work = plan.clusters.get_mut(&cluster).and_then(|planned| planned.work_set.works.get_mut(&identity));
        if let Some(work) = work {
            work.hold = Some(WaitReason::Waiting(awaited.clone()));
        }
    }
}

/// What is still awaited, and whether it takes a person. Something that does not go to `cluster` counts where it does go.
fn obstacle(
    inputs: &Inputs,
    plan: &Plan,
    names: &Names,
    cluster: &str,
    wanted: &Prerequisite,
) -> Option<(String, bool)> {
    let named = names.get(&*wanted.name).into_iter().flatten().filter(|(name, _)| wanted.names(name));
    let mut copies: Vec<_> =
        named.flat_map(|(_, entry)| entry.homes().map(|home| (home, &entry.key.identity))).collect();
    if copies.is_empty() {
        return Some((format!("{wanted}, which is placed on no cluster"), true));
    } else if copies.iter().any(|(home, _)| *home == cluster) {
        copies.retain(|(home, _)| *home == cluster);
    }
    let (home, identity) = copies
        .into_iter()
        .find(|(home, identity)| inputs.options.online && !plan.is_up(inputs.observed, home, identity, true))?;
    let copy = plan.current_copy(inputs.observed, home, identity);
    Some(match copy.is_some_and(|copy| copy.health == Health::Unhealthy && has_finished(&copy.status)) {
        true => (format!("{identity}, which has failed on {home}"), true),
        false => (format!("{identity} on {home}"), false),
    })
}

/// Holds each removal until the copies that depend on it, and are going too, have gone.
pub fn remove_in_reverse(live: &MemberState, planned: &mut ClusterPlan) {
    let ClusterPlan { work_set, held, leaving, .. } = planned;
    let ordered = live.copies.iter().filter(|(_, copy)| !copy.stamp.after.is_empty());
    let going: Vec<_> = ordered
        .filter(|(identity, copy)| {
            copy.terminating && !work_set.works.contains_key(*identity)
                || work_set.removals.contains_key(identity)
                || leaving.contains(identity)
                || held.iter().any(|(other, _)| other == *identity)
        })
        .collect();
    let needed: BTreeSet<_> = going.iter().flat_map(|(_, copy)| &copy.stamp.after).collect();
    let needed: Vec<_> = needed.into_iter().filter_map(|text| Prerequisite::parse(text, "")).collect();
    let is_needed = |identity: &Identity| {
        let release = live.copies[identity].stamp.release.split_once('/');
        let release =
            release.map(|(namespace, name)| Identity::new("flotilla.dev/v1alpha1", "HelmRelease", namespace, name));
        needed.iter().any(|wanted| release.iter().chain([identity]).any(|name| wanted.names(name)))
    };
    // Copies from different revisions can form a cycle, which no order satisfies.
    if !going.iter().all(|(identity, _)| work_set.removals.contains_key(identity) && is_needed(identity)) {
        leaving
            .extend(work_set.removals.extract_if(.., |identity, _| is_needed(identity)).map(|(identity, _)| identity));
    }
}
