//! Status as the `spec` and `status` of flotilla.dev objects, and back.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::{Declared, Kind, MemberSpec, MemberStatus, SyncStatus, TemplateSpec, TemplateStatus};
use crate::api::binding::Binding;
use crate::api::cluster::{Cluster, ClusterStatus, Condition};
use crate::api::identity::BindingKey;
use crate::api::json::{items, string_map};
use crate::api::problem::{Problem, clipped};
use crate::api::time;
use crate::plan::ObservedCluster;
use crate::status::objects::{binding_name, cluster_object};
use crate::status::readme::binding_row;
use crate::status::{Status, Summary};

/// With these, a FleetSync stays well within what a server stores.
const PROBLEM_LIMIT: usize = 200;
const CAUSE_LIMIT: usize = 1000;

pub struct Record {
    pub kind: Kind,
    pub name: String,
    /// `None` if it is not Flotilla's to write.
    pub spec: Option<Value>,
    pub status: Value,
}

pub fn template_name(fleet: &str, key: &BindingKey) -> String {
    [fleet, &key.identity.namespace, &binding_name(key)]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(".")
}

impl Record {
    pub fn of_binding(name: String, key: &BindingKey, binding: &Binding) -> Self {
        let (row, mut status) = (binding_row(key, binding), binding.status.clone());
        let reason: String =
            row.state.split(' ').flat_map(|word| [word[..1].to_uppercase(), word[1..].into()]).collect();
        status.conditions.push(Condition::new("Ready", row.state == "Healthy", &reason, ""));
        let status = TemplateStatus { placement: binding.spec.clone(), summary: clipped(&row.placement, 200), status };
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
        summary.problems.iter_mut().for_each(|problem| problem.cause = clipped(&problem.cause, CAUSE_LIMIT));
        let error = summary.problems.first().filter(|problem| problem.is_error());
        let (flaw, message) = error.map_or(("Progressing", status.state()), |error| ("Failed", &error.cause));
        let condition = |kind, holds| Condition::new(kind, holds, if holds { "Succeeded" } else { flaw }, message);
        let conditions =
            vec![condition("Synced", summary.synced), condition("Ready", summary.synced && summary.healthy)];
        let name = summary.fleet.clone();
        let status = SyncStatus { summary, state: status.state().into(), conditions, last_change_time: String::new() };
        Self { kind: Kind::FleetSync, name, spec: None, status: json!(status) }
    }

    /// A condition keeps its time for as long as it keeps its status.
    pub fn date_conditions(&mut self, earlier: &Value) {
        for condition in self.status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
            let same =
                items(earlier).iter().find(|old| ["type", "status"].iter().all(|key| old[key] == condition[key]));
            let since = std::iter::once(&*condition).chain(same).find_map(|it| it.get("lastTransitionTime")).cloned();
            condition["lastTransitionTime"] = since.unwrap_or_else(|| json!(time::now()));
        }
    }
}

impl Status {
    /// Takes in one object's `status`, as if it came from the branch.
    pub(super) fn read_record(
        &mut self,
        kind: Kind,
        name: &str,
        status: &Value,
        problems: &mut Vec<Problem>,
    ) -> Option<()> {
        match kind {
            Kind::FleetSync => {
                self.summary = Summary::deserialize(status).ok()?;
                self.changed_at = Deserialize::deserialize(&status["lastChangeTime"]).ok();
            }
            Kind::MemberCluster => {
                let MemberStatus { declared: Declared { name: cluster, labels, annotations, spec }, observed } =
                    Deserialize::deserialize(status).ok()?;
                let metadata = json!({"name": cluster, "labels": labels, "annotations": annotations});
                self.read_value(
                    name,
                    json!({"kind": "Cluster", "metadata": metadata, "spec": spec, "status": observed}),
                    problems,
                );
            }
            Kind::TemplateBinding => {
                let TemplateStatus { placement, mut status, .. } = Deserialize::deserialize(status).ok()?;
                status.conditions.retain(|condition| condition.kind != "Ready");
                status.conditions.iter_mut().for_each(|condition| condition.last_transition_time = None);
                let binding = Binding { spec: placement, status };
                self.bindings.insert(binding.key(), Arc::new(binding));
            }
        }
        Some(())
    }
}
