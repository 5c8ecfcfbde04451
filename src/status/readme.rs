//! Status for people: table rows, and the status branch's README.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::json;

use super::Status;
use super::objects::binding_path;
use crate::api::binding::{Binding, Health};
use crate::api::identity::BindingKey;
use crate::api::problem::short_commit;
use crate::api::progress::{RolloutState, RolloutStatus};
use crate::review::markdown;

/// Keeps the page within what forges render, and each commit small.
const ROW_LIMIT: usize = 100;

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

pub(super) fn binding_row(key: &BindingKey, binding: &Binding) -> BindingRow {
    let spec = &binding.spec;
    let share = |name: &String| match binding.target(name).filter(|_| spec.replicas > 0) {
        Some(target) => format!("{name}: {}", target.replicas),
        None => name.clone(),
    };
    let leaving = spec.graceful_eviction_tasks.iter().map(|task| format!("leaving {}", task.from_cluster));
    let keeping =
        spec.moving.iter().flat_map(|moving| &moving.from).map(|(name, kept)| format!("{name} keeps {kept} for now"));
    let ready = binding.status.resource_status["readyReplicas"].as_u64();
    let assigned: u64 = spec.clusters.iter().map(|target| u64::from(target.replicas)).sum();

    BindingRow {
        template: key.to_string(),
        file: binding_path(key),
        placement: binding.destinations().map(share).chain(leaving).chain(keeping).collect::<Vec<_>>().join(", "),
        ready: ready.map_or("-".into(), |ready| format!("{ready}/{assigned}")),
        state: state_of(binding),
    }
}

fn state_of(Binding { spec, status }: &Binding) -> &'static str {
    let members = &status.aggregated_status;
    match () {
        _ if status.conditions.iter().any(|condition| condition.kind == "Scheduled" && !condition.holds()) => {
            "Not placed"
        }
        _ if !members.iter().all(|member| member.applied) => "Not applied",
        _ if members.iter().any(|member| member.health == Health::Unhealthy) => "Unhealthy",
        _ if members.iter().any(|member| member.health == Health::Unknown) => "Unknown",
        _ if spec.moving.is_some() => "Moving",
        _ if !spec.held_at.is_empty() => "Rolling out",
        _ => "Healthy",
    }
}

impl Status {
    pub fn cluster_rows(&self) -> Vec<ClusterRow> {
        let mut counts = HashMap::<&str, (usize, usize)>::new();
        for member in self.bindings.values().flat_map(|binding| &binding.status.aggregated_status) {
            let (applied, all) = counts.entry(&member.cluster_name).or_default();
            (*applied, *all) = (*applied + usize::from(member.applied), *all + 1);
        }
        let rows = self.clusters.iter().map(|(name, (cluster, observed))| {
            let status = &observed.status;
            let (applied, all) = counts.get(&**name).copied().unwrap_or_default();
            let state = match status.condition("Ready") {
                _ if status.paused.is_some() => "PAUSED",
                Some(ready) if ready.holds() => "Ready",
                Some(_) => "Not ready",
                None => "Unknown",
            };
            ClusterRow {
                name: name.clone(),
                state,
                version: status.kubernetes_version.clone(),
                region: cluster.spec.region.clone(),
                nodes: status
                    .capacity
                    .node_summary
                    .as_ref()
                    .map_or("-".into(), |nodes| format!("{}/{}", nodes.ready_num, nodes.total_num)),
                applied: format!("{applied}/{all}"),
            }
        });
        rows.collect()
    }

    /// Whatever needs attention, then the healthy workloads.
    pub fn binding_rows(&self) -> impl ExactSizeIterator<Item = BindingRow> {
        let all = self.bindings.iter().map(|(key, binding)| (state_of(binding) == "Healthy", key, binding));
        let mut shown: Vec<_> =
            all.filter(|(is_healthy, _, binding)| binding.spec.replicas > 0 || !is_healthy).collect();
        shown.sort_by_key(|(is_healthy, ..)| *is_healthy);
        shown.into_iter().map(|(_, key, binding)| binding_row(key, binding))
    }

    /// The clusters of the rollouts that are not complete.
    pub fn rollout_rows(&self) -> Vec<RolloutRow> {
        let open = self.summary.rollouts.iter().filter(|(_, rollout)| rollout.state != RolloutState::Complete);
        open.flat_map(|(name, rollout)| RolloutRow::all(name, rollout)).collect()
    }

    pub(super) fn readme(&self) -> anyhow::Result<String> {
        let (summary, bindings) = (&self.summary, self.binding_rows());
        let values = json!({
            "fleet": summary.fleet,
            "state": self.state(),
            "commit": summary.commit,
            "subject": summary.subject,
            "refused": summary.refused_commit,
            "problems": summary.problems[..summary.problems.len().min(ROW_LIMIT)],
            "more_problems": summary.problems.len().saturating_sub(ROW_LIMIT),
            "clusters": self.cluster_rows(),
            "rollouts": self.rollout_rows().into_iter().take(ROW_LIMIT).collect::<Vec<_>>(),
            "more_bindings": bindings.len().saturating_sub(ROW_LIMIT),
            "bindings": bindings.take(ROW_LIMIT).collect::<Vec<_>>(),
        });
        markdown::render(include_str!("readme.md.hbs"), &values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_subject_stays_text() {
        let mut status = Status::default();
        (status.summary.commit, status.summary.subject) = (Some("abc".into()), "<img> [x](y) | `z` @all\n# h".into());
        let expected = "Commit in force: abc (&lt;img\\> \\[x\\](y) \\| \\`z\\` @&#8203;all\\\\n\\#&#8203; h)\n";
        assert!(status.readme().unwrap().contains(expected), "{}", status.readme().unwrap());
    }
}
