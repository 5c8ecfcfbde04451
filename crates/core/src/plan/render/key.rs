//! Everything that decides one cluster's manifest. Equal keys give equal manifests.

use std::collections::BTreeMap;

use super::basics::Basics;
use crate::api::cluster::Cluster;
use crate::api::marks::Stamp;
use crate::api::release::{Hook, is_kept};
use crate::desired::{ReleaseChange, Template};
use crate::plan::catalog::claim::Claimed;
use crate::plan::follow::destinations::Destinations;
use crate::plan::place::failover;
use crate::plan::place::placed::Placed;

/// What one cluster's copy is rendered from.
#[derive(Clone, Copy)]
pub struct RenderInput<'a> {
    /// From the revision that the cluster is held at, if it is.
    pub claimed: &'a Claimed,
    /// For a chart's object, its form for this cluster.
    pub template: &'a Template,
    pub cluster: &'a Cluster,
}

#[derive(Clone, Copy, Hash)]
pub struct Replicas {
    pub count: u32,
    pub is_share: bool,
}

#[derive(Hash)]
pub struct RenderKey<'a> {
    basics: Basics<'a>,
    /// `None` leaves the template's count as it is.
    pub replicas: Option<Replicas>,
    pub completions: Option<u64>,
    pub stamp: Stamp,
    pub labels: BTreeMap<String, String>,
    pub overwrite: bool,
    pub preserve: bool,
}

impl<'a> RenderKey<'a> {
    /// `scheduled` is the object's own placement, or for a stand-in its original's.
    pub fn new(to: &Destinations, scheduled: &Placed, input: RenderInput<'a>, completions: Option<u64>) -> Self {
        let RenderInput { claimed, template, cluster } = input;
        let share = share(to, scheduled, input);
        let moving = scheduled.binding.spec.moving.as_ref();
        let kept = if scheduled.is_divided { moving.and_then(|m| m.from.get(&cluster.name).copied()) } else { None };
        let stamp = Stamp { kept, ..stamp(to, scheduled, input, share) };
        // A hook must be deleted to run again.
        let is_rerun = !stamp.change.is_empty() && template.identity.kind.runs_once();
        let is_kept_by_chart = claimed.release.is_some() && is_kept(&template.object);
        let policy = scheduled.claimed().policy.as_ref();
        Self {
            basics: Basics::of(claimed, template, cluster),
            replicas: share.map(|share| Replicas { count: kept.unwrap_or(share), is_share: scheduled.is_divided }),
            completions,
            stamp,
            labels: policy.map(|policy| failover::inherited_labels(policy, &scheduled.binding)).unwrap_or_default(),
            // Only its own annotation can have a Namespace adopted.
            overwrite: to.overwrite && !template.identity.kind.is_namespace(),
            preserve: !is_rerun && (to.preserve || is_kept_by_chart),
        }
    }
}

/// The count to write on a cluster, apart from a move.
fn share(to: &Destinations, scheduled: &Placed, input: RenderInput) -> Option<u32> {
    let name = &input.cluster.name;
    let target = scheduled.binding.target(name)?;
    let all = scheduled.replicas()?;
    if scheduled.is_divided {
        // A count from the status store never exceeds what Git asks for.
        return Some(target.replicas.min(all));
    }
    if input.claimed.release.is_none() {
        return Some(all);
    }
    // A chart's own count for this cluster stands. Scaling is not staged, so a cluster that is held back gets the new one.
    to.placed.staged().pin(name)?;
    let newest = to.placed.claimed().template.template_for_cluster(name)?;
    newest.object["spec"]["replicas"].as_u64()?.try_into().ok()
}

fn stamp(to: &Destinations, scheduled: &Placed, input: RenderInput, share: Option<u32>) -> Stamp {
    let spec = &scheduled.binding.spec;
    let written = &input.claimed.template;
    let mut stamp = Stamp {
        path: to.binding.spec.path.clone(),
        dependency: to.binding.target(&input.cluster.name).is_none(),
        release: written.release_name(),
        after: written.prerequisites().map(|prerequisite| prerequisite.to_string()).collect(),
        ..Stamp::default()
    };
    if let Some(part) = &written.part
        && Hook::of(&input.template.object).is_some()
    {
        stamp.change = part.change_on(&input.cluster.name).map(ReleaseChange::for_stamp).unwrap_or_default();
    }
    if scheduled.is_stateful && scheduled.binding.target(&input.cluster.name).is_some() {
        stamp.replicas = if scheduled.is_divided { share } else { None };
        stamp.placement = spec.placement_digest.clone();
        stamp.affinity = scheduled.binding.status.affinity_name.clone();
        stamp.template = spec.template_digest.clone();
        stamp.rebalancers = spec.rebalancers.clone();
    }
    stamp
}
