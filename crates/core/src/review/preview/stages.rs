//! The rollout stages that a change will pass through.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::changes::{Action, Change};
use super::revision::Revision;
use crate::api::cluster::Cluster;
use crate::api::rollout::{RolloutSpec, Stage};
use crate::review::lists::listed;

#[derive(Serialize)]
pub(super) struct Rollout {
    name: String,
    stages: Vec<StageView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StageView {
    name: String,
    clusters: Vec<String>,
    manual: bool,
    soak_seconds: u64,
    max_concurrent: Option<u32>,
    /// What paces the stage, in words.
    #[serde(skip)]
    conditions: Vec<String>,
}

/// Only the rollouts and stages that have a cluster to update.
pub(super) fn of(base: Revision, head: Revision, changes: &[Change]) -> Vec<Rollout> {
    let mut rollouts = Vec::new();
    for (name, rollout) in &head.plan.rollouts {
        let staged =
            changes.iter().filter(|change| rollout.templates.contains(&change.identity) && !only_scales(change));
        let changed_clusters: BTreeSet<_> = staged.flat_map(|change| &change.clusters).collect();
        let needs_update = |cluster: &String| {
            let Some(earlier) = base.plan.rollouts.get(name) else { return changed_clusters.contains(cluster) };
            matches!((earlier.versions.get(cluster), rollout.versions.get(cluster)), (Some(old), Some(new)) if old != new)
        };
        let spec = &rollout.policy.spec;
        let mut stages = Vec::new();
        for (index, stage) in spec.all_stages().into_iter().enumerate() {
            let in_stage = head.desired.clusters.iter().filter(|cluster| spec.stage_of(cluster) == index);
            let clusters: Vec<&Cluster> =
                in_stage.filter(|cluster| needs_update(&cluster.name)).map(AsRef::as_ref).collect();
            if !clusters.is_empty() {
                stages.push(StageView::new(stage, spec, &clusters));
            }
        }
        if !stages.is_empty() {
            rollouts.push(Rollout { name: name.clone(), stages });
        }
    }
    rollouts
}

/// A rollout does not hold scaling back.
fn only_scales(change: &Change) -> bool {
    change.action == Action::Update && change.fields.iter().all(|field| field.path == "spec.replicas")
}

impl StageView {
    fn new(stage: Stage, spec: &RolloutSpec, clusters: &[&Cluster]) -> Self {
        let mut conditions = Vec::new();
        if stage.manual {
            conditions.push("after promotion".into());
        }
        if spec.windows.iter().any(|window| clusters.iter().any(|cluster| window.cluster_affinity.matches(cluster))) {
            conditions.push("as windows allow".into());
        }
        if let Some(limit) = stage.max_concurrent {
            conditions.push(format!("{limit} at a time"));
        }
        if !stage.soak.0.is_zero() {
            conditions.push(format!("soaking {}", stage.soak));
        }
        Self {
            name: stage.name,
            clusters: clusters.iter().map(|cluster| cluster.name.clone()).collect(),
            manual: stage.manual,
            soak_seconds: stage.soak.0.as_secs(),
            max_concurrent: stage.max_concurrent,
            conditions,
        }
    }
}

impl fmt::Display for StageView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.name, listed(&self.clusters))?;
        for condition in &self.conditions {
            write!(f, "; {condition}")?;
        }
        f.write_str(")")
    }
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages: Vec<_> = self.stages.iter().map(ToString::to_string).collect();
        write!(f, "Rollout {}: {}", self.name, stages.join(" → "))
    }
}
