//! Warnings for clusters and folders that policies name and the repository lacks.
//!
//! A misspelt name matches nothing, which is legal and almost never meant.

use std::collections::BTreeSet;

use super::state::Desired;
use crate::api::affinity::ClusterAffinity;
use crate::api::identity::Identity;
use crate::api::marks;
use crate::api::placement::Placement;
use crate::paths::is_within;
use crate::problem::{Code, Location, Problem, closest};
use crate::yaml::Origin;

pub(super) fn check(desired: &Desired) -> Vec<Problem> {
    if desired.clusters.is_empty() {
        let hint = "add a Cluster for each member; see docs/tutorial.md";
        return vec![Problem::warning(Code::NoCluster, &Location::default(), "the repository has no Cluster", hint)];
    }
    let mut problems = unknown_clusters(desired);
    problems.extend(empty_folders(desired));
    problems
}

fn unknown_clusters(desired: &Desired) -> Vec<Problem> {
    let known: BTreeSet<&str> = desired.clusters.iter().map(|cluster| cluster.name.as_str()).collect();
    let mut problems = Vec::new();
    let mut check = |identity: &Identity, origin: &Origin, field: &str, named: BTreeSet<&String>| {
        for name in named.into_iter().filter(|name| !known.contains(name.as_str())) {
            let hint = match closest(name, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "add the Cluster, or remove the name".into(),
            };
            let cause = format!("no Cluster is named `{name}`");
            let problem = Problem::warning(Code::UnknownCluster, &origin.locate(field), cause, hint);
            problems.push(problem.about(identity).on(name));
        }
    };
    for policy in &desired.policies {
        check(&policy.identity, &policy.origin, "spec.placement", names_in(affinities_of(&policy.spec.placement)));
    }
    for policy in &desired.overrides {
        check(&policy.identity, &policy.origin, "spec", names_in(policy.spec.rules().filter_map(|rule| rule.target)));
    }
    for policy in &desired.rollouts {
        let stages = policy.spec.stages.iter().map(|stage| &stage.cluster_affinity);
        let windows = policy.spec.windows.iter().map(|window| &window.cluster_affinity);
        check(&policy.identity, &policy.origin, "spec", names_in(stages.chain(windows)));
    }
    for registry in &desired.registries {
        check(&registry.identity, &registry.origin, "spec.targetCluster", names_in([&registry.spec.target_cluster]));
    }
    for shared in &desired.shared_services {
        check(
            &shared.identity,
            &shared.origin,
            "spec",
            shared.spec.providers().into_iter().chain(shared.spec.consumers()).collect(),
        );
    }
    problems
}

fn affinities_of(placement: &Placement) -> Vec<&ClusterAffinity> {
    let mut affinities = Vec::from_iter(&placement.cluster_affinity);
    for term in &placement.cluster_affinities {
        affinities.push(&term.affinity);
        affinities.extend(term.overflow.iter().map(|tier| &tier.affinity));
    }
    if let Some(scheduling) = &placement.replica_scheduling
        && let Some(weights) = &scheduling.weight_preference
    {
        affinities.extend(weights.static_weight_list.iter().map(|rule| &rule.target_cluster));
    }
    affinities
}

fn names_in<'a>(affinities: impl IntoIterator<Item = &'a ClusterAffinity>) -> BTreeSet<&'a String> {
    affinities.into_iter().flat_map(|affinity| affinity.cluster_names.iter().chain(&affinity.exclude)).collect()
}

fn empty_folders(desired: &Desired) -> Vec<Problem> {
    let policies = desired.policies.iter().map(|policy| (&policy.path, &policy.identity, &policy.origin));
    let overrides = desired.overrides.iter().map(|policy| (&policy.path, &policy.identity, &policy.origin));
    let mut problems = Vec::new();
    for (path, identity, origin) in policies.chain(overrides).filter(|(path, ..)| !path.is_empty()) {
        if !desired.templates_and_releases().any(|template| is_within(&template.file, path)) {
            let cause = format!("{}: the folder `{path}` has no templates", marks::PATH);
            problems.push(
                Problem::warning(Code::SelectsNothing, &origin.at, cause, "write the folder from the root of --path")
                    .about(identity),
            );
        }
    }
    problems
}
