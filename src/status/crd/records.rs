//! Stored format: converts status to the name, `spec` and `status` of flotilla.dev objects, and back.
//!
//! Names and the conditions' reasons must not change, since users wait on them with `kubectl`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flotilla_core::api::binding::Binding;
use flotilla_core::api::cluster::{Cluster, ClusterStatus, Condition};
use flotilla_core::api::identity::BindingKey;
use flotilla_core::json::{items, string_map};
use flotilla_core::plan::ObservedCluster;
use flotilla_core::problem::clipped;
use flotilla_core::published::objects::{binding_name, cluster_object};
use flotilla_core::published::{Status, Summary};
use flotilla_core::time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::{Declared, Kind, MemberSpec, MemberStatus, SyncStatus, TemplateSpec, TemplateStatus};
use crate::status::rows::{BindingState, describe_placement};

/// With these, a FleetSync stays well within what a server stores.
const PROBLEM_LIMIT: usize = 200;
const CAUSE_LIMIT: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    pub kind: Kind,
    pub name: String,
}

/// What Flotilla writes of one object.
pub struct Record {
    pub kind: Kind,
    pub name: String,
    /// `None` leaves the `spec` alone. The FleetSync's has people's decisions.
    pub spec: Option<Value>,
    pub status: Value,
}

pub fn binding_object_name(fleet: &str, key: &BindingKey) -> String {
    [fleet, &key.identity.namespace, &binding_name(key)]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(".")
}

impl Record {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { kind: self.kind, name: self.name.clone() }
    }

    pub fn of_binding(name: String, binding: &Binding) -> Self {
        let state = BindingState::of(binding);
        let mut status = binding.status.clone();
        status.conditions.push(Condition::new("Ready", state == BindingState::Healthy, ready_reason(state), ""));
        let summary = clipped(&describe_placement(binding), 200);
        let status = TemplateStatus { placement: binding.spec.clone(), summary, status };
        let spec = TemplateSpec { resource: binding.spec.resource.clone() };
        Self { kind: Kind::TemplateBinding, name, spec: Some(json!(spec)), status: json!(status) }
    }

    pub fn of_cluster(fleet: &str, cluster: &Cluster, observed: &ObservedCluster) -> Self {
        let object = json!(cluster_object(cluster, observed));
        let declared = Declared {
            name: cluster.name.clone(),
            labels: cluster.labels.clone(),
            annotations: string_map(&object["metadata"]["annotations"]),
            spec: Deserialize::deserialize(&object["spec"]).unwrap_or_default(),
        };
        Self {
            kind: Kind::MemberCluster,
            name: format!("{fleet}.{}", cluster.name),
            spec: Some(json!(MemberSpec { cluster: cluster.name.clone() })),
            status: json!(MemberStatus { declared, observed: ClusterStatus::clone(&observed.status) }),
        }
    }

    pub fn of_sync(status: &Status) -> Self {
        let mut summary = status.summary.clone();
        summary.problems.sort_by_key(|problem| problem.severity);
        summary.problems.truncate(PROBLEM_LIMIT);
        for problem in &mut summary.problems {
            problem.cause = clipped(&problem.cause, CAUSE_LIMIT);
            problem.detail.take_if(|detail| detail.len() > CAUSE_LIMIT);
        }
        let first_error = summary.problems.first().filter(|problem| problem.is_error());
        let reason_if_false = if first_error.is_some() { "Failed" } else { "Progressing" };
        let message = first_error.map_or(status.state(), |error| &error.cause);
        let condition =
            |kind, holds| Condition::new(kind, holds, if holds { "Succeeded" } else { reason_if_false }, message);
        let conditions =
            vec![condition("Synced", summary.synced), condition("Ready", summary.synced && summary.healthy)];
        let name = summary.fleet.clone();
        let status = SyncStatus { summary, state: status.state().into(), conditions, last_change_time: String::new() };
        Self { kind: Kind::FleetSync, name, spec: None, status: json!(status) }
    }

    /// Gives each condition that has no `lastTransitionTime` the one from the `earlier` conditions if its status is the
    /// same there, and otherwise the present time.
    pub fn set_transition_times(&mut self, earlier: &Value) {
        let Some(Value::Array(conditions)) = self.status.get_mut("conditions") else { return };
        for condition in conditions {
            if condition.get("lastTransitionTime").is_some() {
                continue;
            }
            let unchanged = items(earlier)
                .iter()
                .find(|old| old["type"] == condition["type"] && old["status"] == condition["status"]);
            condition["lastTransitionTime"] = match unchanged.and_then(|old| old.get("lastTransitionTime")) {
                Some(since) => since.clone(),
                None => json!(time::now()),
            };
        }
    }

    /// Adds this object to the fleet's status, as if it came from the branch.
    pub fn read_into(&self, fleet: &mut Status) -> Result<()> {
        match self.kind {
            Kind::FleetSync => {
                fleet.summary = Summary::deserialize(&self.status)?;
                fleet.changed_at = Deserialize::deserialize(&self.status["lastChangeTime"]).ok();
            }
            Kind::MemberCluster => {
                let MemberStatus { declared, observed } = MemberStatus::deserialize(&self.status)?;
                let Declared { name, labels, annotations, spec } = declared;
                let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
                let cluster = json!({"kind": "Cluster", "metadata": metadata, "spec": spec, "status": observed});
                let mut problems = Vec::new();
                fleet.read_value(&self.name, cluster, &mut problems);
                ensure!(problems.is_empty(), "the cluster is not valid");
            }
            Kind::TemplateBinding => {
                let TemplateStatus { placement, mut status, .. } = TemplateStatus::deserialize(&self.status)?;
                // `Ready` and the times are added only for the object, so the binding has neither.
                status.conditions.retain(|condition| condition.kind != "Ready");
                for condition in &mut status.conditions {
                    condition.last_transition_time = None;
                }
                let binding = Binding { spec: placement, status };
                fleet.bindings.insert(binding.key(), Arc::new(binding));
            }
        }
        Ok(())
    }
}

fn ready_reason(state: BindingState) -> &'static str {
    match state {
        BindingState::NotPlaced => "NotPlaced",
        BindingState::NotApplied => "NotApplied",
        BindingState::Unhealthy => "Unhealthy",
        BindingState::Unknown => "Unknown",
        BindingState::Moving => "Moving",
        BindingState::RollingOut => "RollingOut",
        BindingState::Healthy => "Healthy",
    }
}
