//! What one plan gives each cluster of each release.

use std::collections::BTreeMap;

use crate::api::identity::Identity;
use crate::desired::{ClusterRender, Render, Template};
use crate::plan::{Plan, Work};
use crate::problem::Location;

/// One release on one cluster.
pub(super) struct Deployed<'a> {
    pub at: &'a Location,
    /// `None` if the chart does not render for the cluster.
    pub render: Option<&'a Render>,
    pub objects: BTreeMap<&'a Identity, DeployedObject<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct DeployedObject<'a> {
    /// What the chart renders for the cluster.
    pub template: &'a Template,
    pub work: &'a Work,
}

/// By the release's name, and then by cluster.
pub(super) type Releases<'a> = BTreeMap<String, BTreeMap<&'a str, Deployed<'a>>>;

pub(super) fn releases(plan: &Plan) -> Releases<'_> {
    let mut releases = Releases::new();
    for bound in plan.bindings.values() {
        let Some(part) = &bound.template.part else { continue };
        let identity = &bound.template.identity;
        let clusters = releases.entry(part.release.name()).or_default();
        for cluster in bound.binding.destinations() {
            let render = part.render_on(cluster).and_then(ClusterRender::done).map(AsRef::as_ref);
            let work = plan.work(cluster, identity);
            // The cluster's values leave this object out.
            if render.is_some() && work.is_none() {
                continue;
            }
            let at = &part.release.template.origin.at;
            let deployed = clusters.entry(cluster).or_insert(Deployed { at, render, objects: BTreeMap::new() });
            if let (Some(template), Some(work)) = (bound.template.template_for_cluster(cluster), work) {
                deployed.objects.insert(identity, DeployedObject { template, work });
            }
        }
    }
    releases
}
