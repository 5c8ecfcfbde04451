//! Whether a live object is healthy, by the built-in rules.

use serde_json::Value;

use super::flux;
use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::json::{condition, condition_holds, items, number, text};

/// Whether a status is that of a Job or Pod that has run to its end.
pub fn has_finished(status: &Value) -> bool {
    condition_holds(status, "Complete")
        || condition_holds(status, "Failed")
        || matches!(text(&status["phase"]), "Succeeded" | "Failed")
}

pub fn is_healthy(object: &Value) -> bool {
    let kind = GroupKind::of(object);
    let spec = &object["spec"];
    let status = &object["status"];
    let generation = number(&object["metadata"]["generation"]);
    let is_current = number(&status["observedGeneration"]) == generation;
    let count = |field: &str| number(&status[field]);
    let wanted = spec["replicas"].as_i64().unwrap_or(1);

    match kind.pair() {
        // Old pods count as available too, so a rollout is over only when they are gone.
        ("apps", "Deployment") if count("replicas") > count("updatedReplicas") => false,
        ("apps", "Deployment" | "StatefulSet") => {
            is_current && count("updatedReplicas") >= wanted && count("availableReplicas") >= count("updatedReplicas")
        }
        ("apps", "ReplicaSet") => is_current && count("availableReplicas") >= wanted,
        ("apps", "DaemonSet") => {
            let updated = count("updatedNumberScheduled");
            is_current && updated >= count("desiredNumberScheduled") && count("numberAvailable") >= updated
        }
        ("", "Service") => spec["type"] != "LoadBalancer" || has_address(status),
        ("networking.k8s.io", "Ingress") => has_address(status),
        ("", "PersistentVolumeClaim") => status["phase"] == "Bound",
        ("", "Pod") => match text(&status["phase"]) {
            "Succeeded" => true,
            "Running" => condition_holds(status, "Ready"),
            _ => false,
        },
        ("policy", "PodDisruptionBudget") => count("currentHealthy") >= count("desiredHealthy"),
        ("batch", "Job") => !condition_holds(status, "Failed"),
        _ if kind.is_crd() => condition_holds(status, "Established"),
        ("templates.gatekeeper.sh", "ConstraintTemplate") => {
            status["created"] == true && items(&status["byPod"]).iter().all(|pod| items(&pod["errors"]).is_empty())
        }
        ("constraints.gatekeeper.sh", _) => items(&status["byPod"]).iter().all(|pod| pod["enforced"] != false),
        ("kyverno.io", "ClusterPolicy" | "Policy") => condition_holds(status, "Ready") || status["ready"] == true,
        _ if flux::is_flux(&kind) => flux::is_healthy(object),
        _ if kinds::is_namespaced(&kind).is_some() => true,
        _ => is_custom_healthy(status, generation),
    }
}

fn has_address(status: &Value) -> bool {
    let mut entries = items(&status["loadBalancer"]["ingress"]).iter();
    entries.any(|entry| !text(&entry["ip"]).is_empty() || !text(&entry["hostname"]).is_empty())
}

/// Goes by the standard conditions. An object that has none is healthy.
fn is_custom_healthy(status: &Value, generation: i64) -> bool {
    let is_stale = |holder: &Value| holder["observedGeneration"].as_i64().is_some_and(|seen| seen < generation);
    let is_ready = condition(status, "Ready").is_none_or(|ready| ready["status"] == "True" && !is_stale(ready));
    is_ready && !is_stale(status) && !condition_holds(status, "Stalled")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn healthy(api_version: &str, kind: &str, status: Value) -> bool {
        is_healthy(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "spec": {"replicas": 1}, "status": status}),
        )
    }

    #[test]
    fn a_deployment_is_healthy_once_its_new_pods_are_available() {
        let status = |seen, all| json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": 1, "availableReplicas": 1});
        assert!(healthy("apps/v1", "Deployment", status(2, 1)));
        assert!(!healthy("apps/v1", "Deployment", status(1, 1)));
        assert!(!healthy("apps/v1", "Deployment", status(2, 2)), "the available pod may be the old one");
    }

    #[test]
    fn custom_kinds_are_judged_by_standard_conditions() {
        let with =
            |kind, status, seen| json!({"conditions": [{"type": kind, "status": status, "observedGeneration": seen}]});
        assert!(healthy("example.com/v1", "Widget", Value::Null));
        assert!(healthy("example.com/v1", "Widget", with("Ready", "True", 2)));
        for status in [with("Ready", "True", 1), with("Ready", "False", 2), with("Stalled", "True", 2)] {
            assert!(!healthy("example.com/v1", "Widget", status));
        }
        assert!(!healthy("helm.toolkit.fluxcd.io/v2", "HelmRelease", Value::Null));
        assert!(healthy("helm.toolkit.fluxcd.io/v2", "HelmRelease", with("Ready", "True", 2)));
        assert!(!healthy("batch/v1", "Job", with("Failed", "True", 2)));
    }
}
