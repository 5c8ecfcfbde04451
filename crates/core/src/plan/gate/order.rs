//! Which removals wait for others on the same cluster, and which Namespaces and CRDs must be spared.

use std::collections::{BTreeMap, BTreeSet};

use super::candidate::{Candidate, Candidates, ClusterView};
use super::gated::Gated;
use super::needs::users_of;
use crate::api::identity::{Identity, group_of};
use crate::api::kinds::{self, Tier};
use crate::api::prerequisite::Prerequisite;
use crate::plan::decide::decided::{RemoveReason, topic};
use crate::plan::engine::Topic;
use crate::plan::follow::links::LinkTable;
use crate::plan::work::RemovalMode;

pub fn arrange(view: ClusterView, links: &LinkTable, candidates: &Candidates, gated: &mut Gated) {
    if gated.removals.is_empty() {
        return;
    }
    await_held_users(view, links, candidates, gated);
    remove_in_reverse(candidates, gated);
    remove_custom_resources_first(candidates, gated);
    spare_contents(view, candidates, gated);
}

/// A workload whose deletion is held still runs.
fn await_held_users(view: ClusterView, links: &LinkTable, candidates: &Candidates, gated: &mut Gated) {
    let held: BTreeSet<_> = gated.held.iter().map(|(identity, _)| identity.clone()).collect();
    if held.is_empty() {
        return;
    }
    // One that has left Git has no template to say what it uses.
    let mut unknown_users = BTreeMap::new();
    for workload in held.iter().filter_map(|identity| candidates.get(identity)) {
        if workload.decided.rendered.is_none() && workload.copy.ready_replicas() > 0 {
            unknown_users.entry(&workload.identity().namespace).or_insert(workload.identity());
        }
    }
    for (identity, candidate) in candidates {
        let mut user = users_of(view, links, candidate.decided).into_iter().find(|user| held.contains(*user));
        if candidate.can_be_mounted() || identity.kind.pair() == ("", "Service") {
            user = user.or(unknown_users.get(&identity.namespace).copied());
        }
        if let Some(user) = user {
            gated.postpone(identity, || format!("{user} to leave"));
        }
    }
}

/// What a copy's `flotilla.dev/depends-on` named when it was written.
fn prerequisites<'a>(dependants: impl Iterator<Item = &'a Candidate<'a>>) -> Vec<Prerequisite> {
    let texts: BTreeSet<_> = dependants.flat_map(|dependant| &dependant.copy.stamp.after).collect();
    texts.into_iter().filter_map(|text| Prerequisite::parse(text, "")).collect()
}

fn is_among(candidate: &Candidate, prerequisites: &[Prerequisite]) -> bool {
    if prerequisites.is_empty() {
        return false;
    }
    let release = candidate.copy.stamp.release.split_once('/');
    let release =
        release.map(|(namespace, name)| Identity::new("flotilla.dev/v1alpha1", "HelmRelease", namespace, name));
    prerequisites.iter().any(|wanted| release.iter().chain([candidate.identity()]).any(|name| wanted.names(name)))
}

/// `flotilla.dev/depends-on`: holds each removal until the copies that depend on it, and are going too, have gone.
fn remove_in_reverse(candidates: &Candidates, gated: &mut Gated) {
    let mut dependants = candidates.values().filter(|candidate| !candidate.copy.stamp.after.is_empty());
    let prerequisites = prerequisites(dependants.clone());
    // Copies from different revisions can form a cycle, which no order satisfies.
    if dependants.all(|one| gated.removals.contains_key(one.identity()) && is_among(one, &prerequisites)) {
        return;
    }
    for needed in candidates.values().filter(|candidate| is_among(candidate, &prerequisites)) {
        gated.postpone(needed.identity(), || "the deletion of what depends on it".into());
    }
}

/// A custom resource's finalizer clears only while its operator runs. So the rest of its release waits until it has
/// gone, and so does everything else that has left Git, if its CRD goes too.
fn remove_custom_resources_first(candidates: &Candidates, gated: &mut Gated) {
    let is_custom = |candidate: &Candidate| kinds::is_namespaced(&candidate.identity().kind).is_none();
    let resources: Vec<_> =
        candidates.values().filter(|one| is_custom(one) && one.copy.is_destroyed_by_removal()).collect();
    let crds = candidates.keys().filter(|identity| identity.kind.is_crd());
    let going_groups: BTreeSet<_> = crds.filter_map(|crd| Some(crd.name.split_once('.')?.1)).collect();
    let with_its_crd = resources.iter().find(|resource| going_groups.contains(&*resource.identity().kind.group));
    let mut by_release = BTreeMap::new();
    for resource in resources.iter().filter(|resource| !resource.copy.stamp.release.is_empty()) {
        by_release.entry(&resource.copy.stamp.release).or_insert(resource);
    }
    if with_its_crd.is_none() && by_release.is_empty() {
        return;
    }
    let going_first = dependants_of(resources.clone(), candidates);
    for (identity, candidate) in candidates {
        let mut resource = by_release.get(&candidate.copy.stamp.release).copied();
        if candidate.reason == RemoveReason::LeftGit {
            resource = resource.or(with_its_crd);
        }
        if let Some(resource) = resource
            && !is_custom(candidate)
            && !going_first.contains(identity)
        {
            gated.postpone(identity, || format!("{} to be gone", resource.identity()));
        }
    }
}

/// The candidates that depend on any of `needed`, directly or not, and so go before them.
fn dependants_of<'c, 'a>(mut needed: Vec<&'c Candidate<'a>>, candidates: &'c Candidates<'a>) -> BTreeSet<&'a Identity> {
    let mut found = BTreeSet::new();
    while !needed.is_empty() {
        let mut next = Vec::new();
        for candidate in candidates.values().filter(|candidate| !candidate.copy.stamp.after.is_empty()) {
            let own = prerequisites(std::iter::once(candidate));
            if needed.iter().any(|other| is_among(other, &own)) && found.insert(candidate.identity()) {
                next.push(candidate);
            }
        }
        needed = next;
    }
    found
}

/// A Namespace or a CRD, whose deletion destroys other objects.
struct Container<'a> {
    identity: &'a Identity,
    /// For a CRD, its group, and its kind if the cluster says.
    defines: Option<(&'a str, Option<&'a str>)>,
}

impl<'a> Container<'a> {
    fn new(view: ClusterView<'a>, identity: &'a Identity) -> Self {
        if !identity.kind.is_crd() {
            return Self { identity, defines: None };
        }
        let (plural, group) = identity.name.split_once('.').unwrap_or_default();
        let served = view.cx.apis(&view.member.id).into_iter().flat_map(|apis| &apis.api_enablements);
        let mut resources = served.filter(|api| group_of(&api.group_version) == group).flat_map(|api| &api.resources);
        let kind = resources.find(|resource| resource.name == plural).map(|resource| resource.kind.as_str());
        Self { identity, defines: Some((group, kind)) }
    }

    fn contains(&self, other: &Identity) -> bool {
        match self.defines {
            Some((group, kind)) => *other.kind.group == *group && kind.is_none_or(|kind| *kind == *other.kind.kind),
            None => other.namespace == self.identity.name,
        }
    }

    /// Of the objects that may be in it.
    fn topic(&self) -> Topic<'a> {
        self.defines.map_or(Topic::Namespace(&self.identity.name), |(group, _)| topic::in_group(group))
    }
}

/// Keeps the deletion of a Namespace or CRD from taking along anything that stays.
fn spare_contents(view: ClusterView, candidates: &Candidates, gated: &mut Gated) {
    let ClusterView { member, live, .. } = view;
    let unwanted = candidates.values().filter(|candidate| !candidate.copy.terminating).map(Candidate::identity);
    let undecided: Vec<_> = unwanted.clone().filter(|identity| !gated.removals.contains_key(*identity)).collect();
    for identity in unwanted.filter(|identity| kinds::tier(&identity.kind) == Tier::Containers) {
        let container = Container::new(view, identity);
        // Orphan a `prune: disabled` object only after its Namespace or CRD is dealt with. Once orphaned it leaves
        // `live.copies`, so the next plan would think the Namespace empty and delete it.
        for (other, candidate) in candidates.iter().filter(|(other, _)| container.contains(other)) {
            if candidate.copy.prune_disabled && !candidate.copy.uid.is_empty() {
                gated.postpone(other, || format!("{identity} to be dealt with"));
            }
        }
        let Some(removal) = gated.removals.get_mut(identity) else { continue };
        let mut wanted = view.tagged(container.topic()).filter(|decided| decided.work(&member.id).is_some());
        let is_wanted = wanted.any(|decided| container.contains(&decided.identity));
        let mut present = live
            .copies
            .iter()
            .filter(|(other, copy)| container.contains(other) && !copy.terminating && !copy.uid.is_empty());
        if is_wanted || present.any(|(other, copy)| copy.prune_disabled || !candidates.contains_key(other)) {
            removal.mode = RemovalMode::Orphan;
        } else if member.has_unknown_kinds() || undecided.iter().any(|other| container.contains(other)) {
            gated.postpone(identity, || "what is in it to go first".into());
        }
    }
}
