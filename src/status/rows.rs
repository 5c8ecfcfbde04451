//! Takes a status, and returns the table rows that the commands and the status branch's README show.

use std::collections::HashMap;

use flotilla_core::api::binding::{Binding, Health};
use flotilla_core::api::cluster::ClusterStatus;
use flotilla_core::api::identity::BindingKey;
use flotilla_core::api::progress::{RolloutState, RolloutStatus};
use flotilla_core::problem::short_commit;
use flotilla_core::published::Status;
use flotilla_core::published::objects::binding_path;
use serde::Serialize;

#[derive(Serialize)]
pub struct ClusterRow {
    pub name: String,
    pub state: &'static str,
    pub version: String,
    pub region: String,
    pub nodes: String,
    pub applied: String,
}

#[derive(Serialize)]
pub struct BindingRow {
    pub template: String,
    file: String,
    pub placement: String,
    pub ready: String,
    pub state: &'static str,
}

#[derive(Serialize)]
pub struct RolloutRow {
    pub rollout: String,
    pub stage: String,
    pub cluster: String,
    pub state: String,
    pub waiting_for: String,
}

impl RolloutRow {
    pub fn all(name: &str, rollout: &RolloutStatus) -> impl Iterator<Item = Self> {
        let clusters =
            rollout.stages.iter().flat_map(|stage| stage.clusters.iter().map(move |cluster| (stage, cluster)));
        clusters.map(move |(stage, cluster)| Self {
            rollout: name.into(),
            stage: stage.name.clone(),
            cluster: cluster.name.clone(),
            state: match short_commit(&cluster.held_at) {
                "" => format!("{:?}", cluster.state),
                commit => format!("{:?} at {commit}", cluster.state),
            },
            waiting_for: cluster.waiting_for.clone(),
        })
    }
}

/// The first of these that applies is the binding's state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BindingState {
    NotPlaced,
    NotApplied,
    Unhealthy,
    Unknown,
    Moving,
    RollingOut,
    Healthy,
}

impl BindingState {
    pub fn of(binding: &Binding) -> Self {
        let Binding { spec, status } = binding;
        let members = &status.aggregated_status;
        if binding.scheduling_failure().is_some() {
            Self::NotPlaced
        } else if !members.iter().all(|member| member.applied) {
            Self::NotApplied
        } else if members.iter().any(|member| member.health == Health::Unhealthy) {
            Self::Unhealthy
        } else if members.iter().any(|member| member.health == Health::Unknown) {
            Self::Unknown
        } else if spec.moving.is_some() {
            Self::Moving
        } else if !spec.held_at.is_empty() {
            Self::RollingOut
        } else {
            Self::Healthy
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::NotPlaced => "Not placed",
            Self::NotApplied => "Not applied",
            Self::Unhealthy => "Unhealthy",
            Self::Unknown => "Unknown",
            Self::Moving => "Moving",
            Self::RollingOut => "Rolling out",
            Self::Healthy => "Healthy",
        }
    }
}

/// Such as `eu: 2, us: 1, leaving asia`.
pub(super) fn describe_placement(binding: &Binding) -> String {
    let spec = &binding.spec;
    let mut parts = Vec::new();
    for name in binding.destinations() {
        parts.push(match binding.target(name) {
            Some(target) if spec.replicas > 0 => format!("{name}: {}", target.wanted_replicas()),
            _ => name.clone(),
        });
    }
    for task in &spec.graceful_eviction_tasks {
        parts.push(format!("leaving {}", task.from_cluster));
    }
    if let Some(moving) = &spec.moving {
        for (name, kept) in &moving.from {
            parts.push(format!("{name} keeps {kept} for now"));
        }
    }
    parts.join(", ")
}

fn binding_row(key: &BindingKey, binding: &Binding) -> BindingRow {
    let ready = binding.status.resource_status["readyReplicas"].as_u64();
    let assigned: u64 = binding.spec.clusters.iter().map(|target| u64::from(target.wanted_replicas())).sum();
    BindingRow {
        template: key.to_string(),
        file: binding_path(key),
        placement: describe_placement(binding),
        ready: ready.map_or("-".into(), |ready| format!("{ready}/{assigned}")),
        state: BindingState::of(binding).label(),
    }
}

/// Whatever needs attention, then the healthy workloads. A row is made only when it is taken.
pub fn binding_rows(status: &Status) -> impl ExactSizeIterator<Item = BindingRow> {
    let mut shown = Vec::new();
    let mut healthy_workloads = Vec::new();
    for (key, binding) in &status.bindings {
        if BindingState::of(binding) != BindingState::Healthy {
            shown.push((key, binding));
        } else if binding.spec.replicas > 0 {
            healthy_workloads.push((key, binding));
        }
    }
    shown.extend(healthy_workloads);
    shown.into_iter().map(|(key, binding)| binding_row(key, binding))
}

#[derive(Clone, Copy, Default)]
struct ObjectCounts {
    applied: usize,
    total: usize,
}

pub fn cluster_rows(status: &Status) -> Vec<ClusterRow> {
    let mut by_cluster = HashMap::<&str, ObjectCounts>::new();
    for member in status.bindings.values().flat_map(|binding| &binding.status.aggregated_status) {
        let counts = by_cluster.entry(&member.cluster_name).or_default();
        counts.applied += usize::from(member.applied);
        counts.total += 1;
    }
    let mut rows = Vec::new();
    for (name, (cluster, observed)) in &status.clusters {
        let counts = by_cluster.get(name.as_str()).copied().unwrap_or_default();
        let nodes = observed.status.capacity.node_summary.as_ref();
        rows.push(ClusterRow {
            name: name.clone(),
            state: cluster_state(&observed.status),
            version: observed.status.kubernetes_version.clone(),
            region: cluster.spec.region.clone(),
            nodes: nodes.map_or("-".into(), |nodes| format!("{}/{}", nodes.ready_num, nodes.total_num)),
            applied: format!("{}/{}", counts.applied, counts.total),
        });
    }
    rows
}

fn cluster_state(status: &ClusterStatus) -> &'static str {
    if status.paused.is_some() {
        return "PAUSED";
    }
    match status.condition("Ready") {
        Some(ready) if ready.holds() => "Ready",
        Some(_) => "Not ready",
        None => "Unknown",
    }
}

/// The clusters of the rollouts that are not complete.
pub fn rollout_rows(status: &Status) -> Vec<RolloutRow> {
    let open = status.summary.rollouts.iter().filter(|(_, rollout)| rollout.state != RolloutState::Complete);
    open.flat_map(|(name, rollout)| RolloutRow::all(name, rollout)).collect()
}
