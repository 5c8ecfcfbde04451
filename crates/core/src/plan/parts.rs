//! How a chart's objects travel together: its workloads are scheduled, and the rest goes wherever they do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::claim::{Entry, Held, Index, State};
use super::overrides::{FieldChange, Log};
use super::render::Facts;
use super::{Bound, Inputs, Plan, releases};
use crate::api::cluster::Cluster;
use crate::api::overrides::OverrideSpec;
use crate::api::release::Hook;
use crate::desired::{ClusterRender, Template};
use crate::problem::Code;

/// The entries of each release.
pub fn by_release(entries: &[Entry]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<(String, &str), Vec<usize>> = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.state != State::Skipped) {
        if let Some(part) = &entry.template.part {
            groups.entry((part.release.name(), &part.release.template.variant)).or_default().push(index);
        }
    }
    groups.into_values().collect()
}

/// A hook's replicas are not divided, and neither are those of an object that only an override brings.
pub fn limit_facts(template: &Template, facts: Arc<Facts>) -> Arc<Facts> {
    match template.part.as_ref().is_some_and(|part| !part.is_in_base || Hook::of(&template.object).is_some()) {
        true => Arc::new(Facts { workload: None, dependencies: facts.dependencies.clone() }),
        false => facts,
    }
}

/// One whose facts are not known yet may be a workload.
fn leads(entry: &Entry) -> bool {
    entry.policy.is_some() && !entry.follows && entry.facts.as_ref().is_none_or(|facts| facts.workload.is_some())
}

/// Where a release has workloads, its other objects get no placement of their own, unless a policy names them.
pub fn choose_followers(entries: &mut [Entry]) {
    for group in by_release(entries) {
        if !group.iter().any(|index| leads(&entries[*index])) {
            continue;
        }
        for index in group {
            let entry = &mut entries[index];
            if !leads(entry) {
                entry.follows = true;
                if entry.inherits && entry.state == State::Bound {
                    entry.state = State::Unclaimed;
                }
            } else if entry.divided && entry.key.identity.kind.pair() == ("apps", "StatefulSet") {
                let hint = "to keep it whole, select it by name in a policy that does not divide";
                entry.warn(
                    Code::DividedStatefulSet,
                    "it is divided, so each cluster runs a set of its own, numbered from 0",
                    hint,
                );
            }
        }
    }
}

/// Each workload, with an object that goes wherever it does.
pub fn links(entries: &[Entry]) -> Vec<(usize, usize)> {
    let mut links = Vec::new();
    for group in by_release(entries) {
        let (followers, others): (Vec<usize>, Vec<_>) = group.iter().partition(|index| entries[**index].follows);
        links.extend(others.iter().flat_map(|leader| followers.iter().map(|follower| (*leader, *follower))));
    }
    links
}

/// The clusters for which the chart renders without this object.
pub fn absent_from<'a>(entry: &'a Entry) -> impl Iterator<Item = &'a String> {
    let forms = entry.template.part.iter().flat_map(|part| &part.cluster_templates);
    forms
        .filter(|(name, form)| form.is_none() && matches!(entry.held.get(*name), None | Some(Held::Absent)))
        .map(|(name, _)| name)
}

/// Says why an object has no form for a cluster that it is to go to.
pub fn report_unrendered(entry: &mut Entry, cluster: &str) {
    match entry.template_on(cluster).part.as_ref().and_then(|part| part.render_on(cluster)) {
        Some(ClusterRender::Failed(problem)) => entry.problems.push(problem.clone()),
        Some(_) => {}
        None => entry.warn(
            Code::ChartNotRendered,
            format_args!("its chart is not rendered for {cluster}"),
            "let the release's policy choose that cluster",
        ),
    }
}

/// Notes which override policies changed the release's values for a cluster.
pub fn trace_values<'a>(index: &Index<'a, OverrideSpec>, entry: &mut Entry<'a>, cluster: &Cluster) {
    let Some(part) = entry.template.part.as_ref().filter(|_| entry.trace.is_some()) else { return };
    let mut log = Log { changes: Some(Vec::new()), ..Log::default() };
    // It has rendered, so this succeeds.
    let _ = releases::spec_for(&part.release, &releases::overrides_of(index, &part.release), cluster, &mut log);
    for FieldChange { pointer, policy, at } in log.changes.into_iter().flatten() {
        entry.note(|| format!("For {}, {policy} ({at}) sets the release's {pointer}.", cluster.name));
    }
}

/// The clusters where some release's objects are not known. Any copy there may be one of them.
pub fn unrendered_clusters(inputs: &Inputs) -> BTreeSet<String> {
    let renders = inputs.desired.rendered_releases.iter().flat_map(|rendition| &rendition.clusters);
    renders.filter(|(_, render)| render.done().is_none()).map(|(name, _)| name.clone()).collect()
}

pub fn has_unrendered(desired: &crate::desired::Desired) -> bool {
    desired
        .rendered_releases
        .iter()
        .flat_map(|rendition| rendition.clusters.values())
        .any(|render| render.done().is_none())
}

/// Reports the releases' problems, and keeps the bindings whose templates may only be missing for now.
pub fn finish(inputs: &Inputs, plan: &mut Plan) {
    plan.problems
        .extend(inputs.desired.rendered_releases.iter().flat_map(|rendition| rendition.problems.iter().cloned()));
    plan.pending |= inputs.desired.is_rendering();

    for (key, binding) in inputs.observed.bindings.iter().filter(|_| !plan.unsure.is_empty()) {
        if inputs.desired.templates_of(&key.identity).is_empty()
            && !plan.bindings.contains_key(key)
            && binding.destinations().any(|name| plan.unsure.contains(name))
        {
            let template = Arc::new(Template::standing_for(&binding.spec.resource));
            plan.bindings.insert(
                key.clone(),
                Arc::new(Bound {
                    binding: binding.clone(),
                    template,
                    absent: BTreeSet::new(),
                    preserved_state: Vec::new(),
                    ties: None,
                }),
            );
        }
    }
}
