//! The built-in rules for which fields of a live object's status are published.

use serde_json::{Map, Value};

use super::flux;
use crate::api::identity::GroupKind;
use crate::json::entries;

/// The fields of a status that are summed over the members.
pub(super) fn counters(kind: &GroupKind) -> &'static [&'static str] {
    match kind.pair() {
        ("apps", "Deployment") => {
            &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"]
        }
        ("apps", "ReplicaSet") => &["replicas", "readyReplicas", "availableReplicas"],
        ("apps", "StatefulSet") => {
            &["replicas", "currentReplicas", "updatedReplicas", "readyReplicas", "availableReplicas"]
        }
        ("apps", "DaemonSet") => &[
            "currentNumberScheduled",
            "desiredNumberScheduled",
            "updatedNumberScheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
            "numberMisscheduled",
        ],
        ("batch", "Job") => &["active", "succeeded", "failed"],
        ("policy", "PodDisruptionBudget") => {
            &["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"]
        }
        ("constraints.gatekeeper.sh", _) => &["totalViolations"],
        ("autoscaling", "HorizontalPodAutoscaler") => &["currentReplicas", "desiredReplicas"],
        _ => &[],
    }
}

/// The custom kinds for which [`status`] picks text that people want to read.
pub fn picks_custom_status(kind: &GroupKind) -> bool {
    &*kind.group == "constraints.gatekeeper.sh" || flux::is_flux(kind)
}

/// The part of a live object's status that is worth a commit when it changes.
pub fn status(object: &Value) -> Value {
    let kind = GroupKind::of(object);
    let status = &object["status"];
    let extra: &[&str] = match kind.pair() {
        ("batch", "Job") => &["conditions", "startTime", "completionTime"],
        ("policy", "PodDisruptionBudget") => &["disruptedPods"],
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => &["loadBalancer"],
        ("", "Service" | "Namespace" | "ResourceQuota") => &[],
        // The rest of Gatekeeper's status changes with each audit and each of its pods, and would be a commit every time.
        ("constraints.gatekeeper.sh", _) => &["violations"],
        ("templates.gatekeeper.sh", _) => &["created"],
        ("kyverno.io", "ClusterPolicy" | "Policy") => &["ready", "conditions", "rulecount"],
        _ if kind.is_crd() || !counters(&kind).is_empty() => &[],
        _ if flux::is_flux(&kind) => return or_null(flux::collect(status)),
        _ => return status.clone(),
    };
    let kept = entries(status).filter(|(key, _)| counters(&kind).iter().chain(extra).any(|field| field == key));
    or_null(kept.map(|(key, value)| (key.clone(), value.clone())).collect())
}

pub(super) fn or_null(map: Map<String, Value>) -> Value {
    if map.is_empty() { Value::Null } else { Value::Object(map) }
}
