//! From a live object to the template that a person would have written.
//!
//! Only what the server or a controller would set again is removed, so applying the template changes nothing.

use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::kinds;
use flotilla_core::json::{annotation, is_blank, items, remove_key, text};
use serde_json::{Value, json};

/// Labels and annotations that tools and controllers write, by how they start.
const BOOKKEEPING: [&str; 12] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "meta.helm.sh/",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];
const KEPT_METADATA: [&str; 4] = ["name", "namespace", "labels", "annotations"];

pub fn template_of(live: &Value) -> Value {
    let kind = GroupKind::of(live);
    let mut template = live.clone();
    remove_key(&mut template, "", "status");
    clean_metadata(&mut template);
    if let Some(pointer) = kinds::pod_spec_pointer(&kind)
        && let Some(pod_spec) = template.pointer_mut(pointer)
    {
        clean_pod_spec(pod_spec);
    }
    if let Some(spec) = template.get_mut("spec") {
        if kind.pair() == ("apps", "StatefulSet") {
            for claim in items_mut(spec, "volumeClaimTemplates") {
                remove_key(claim, "", "status");
            }
        }
        drop_defaults(spec, &spec_defaults(&kind, live));
    }
    template
}

fn clean_metadata(object: &mut Value) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    for labels_or_annotations in metadata.values_mut().filter_map(Value::as_object_mut) {
        labels_or_annotations.retain(|key, _| !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)));
    }
    metadata.retain(|key, value| KEPT_METADATA.contains(&key.as_str()) && !is_blank(value));
}

fn clean_pod_spec(spec: &mut Value) {
    let pod_defaults = json!({
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
        "serviceAccount": spec["serviceAccountName"],
    });
    drop_defaults(spec, &pod_defaults);
    let container_defaults =
        json!({"resources": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"});
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec, list) {
            drop_defaults(container, &container_defaults);
        }
    }
}

/// The fields of `spec` with the values that the server would give them.
fn spec_defaults(kind: &GroupKind, live: &Value) -> Value {
    match kind.pair() {
        ("apps", "Deployment") => json!({
            "revisionHistoryLimit": 10,
            "progressDeadlineSeconds": 600,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}},
        }),
        ("apps", "DaemonSet") => json!({
            "revisionHistoryLimit": 10,
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        }),
        ("apps", "StatefulSet") => json!({
            "revisionHistoryLimit": 10,
            "podManagementPolicy": "OrderedReady",
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        }),
        ("batch", "CronJob") => json!({
            "concurrencyPolicy": "Allow",
            "suspend": false,
            "successfulJobsHistoryLimit": 3,
            "failedJobsHistoryLimit": 1,
        }),
        ("", "Service") => service_defaults(live),
        ("", "PersistentVolumeClaim") => claim_defaults(live),
        _ => json!({}),
    }
}

fn service_defaults(service: &Value) -> Value {
    let spec = &service["spec"];
    // An address that the server allocated has no field manager.
    let has_chosen_address = items(&service["metadata"]["managedFields"])
        .iter()
        .any(|entry| entry["fieldsV1"]["f:spec"]["f:clusterIP"].is_object());
    let is_headless = spec["clusterIP"] == "None";
    let allocated_address = if has_chosen_address || is_headless { None } else { Some(&spec["clusterIP"]) };
    let default_families = if spec["ipFamilyPolicy"] == "SingleStack" { Some(&spec["ipFamilies"]) } else { None };
    json!({
        "type": "ClusterIP",
        "sessionAffinity": "None",
        "internalTrafficPolicy": "Cluster",
        "ipFamilyPolicy": "SingleStack",
        "ipFamilies": default_families,
        "clusterIP": allocated_address,
        "clusterIPs": spec["clusterIPs"],
        "healthCheckNodePort": spec["healthCheckNodePort"],
    })
}

fn claim_defaults(claim: &Value) -> Value {
    let is_bound_by_controller = annotation(claim, "pv.kubernetes.io/bound-by-controller").is_some();
    let assigned_volume = if is_bound_by_controller { Some(text(&claim["spec"]["volumeName"])) } else { None };
    json!({"volumeMode": "Filesystem", "volumeName": assigned_volume})
}

/// Drops each field that has the same value in `defaults`.
fn drop_defaults(value: &mut Value, defaults: &Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, value| defaults.get(key) != Some(value));
    }
}

/// The items of the list at `key`, or none.
fn items_mut<'a>(value: &'a mut Value, key: &str) -> &'a mut [Value] {
    match value.get_mut(key) {
        Some(Value::Array(items)) => items,
        _ => &mut [],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocated_address_goes_and_a_headless_service_stays_headless() {
        let spec = |address: &str| {
            let spec = json!({"clusterIP": address, "clusterIPs": [address], "type": "ClusterIP", "sessionAffinity": "ClientIP"});
            template_of(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"uid": "1"}, "spec": spec}))["spec"]
                .take()
        };
        assert_eq!(spec("10.0.0.1"), json!({"sessionAffinity": "ClientIP"}));
        assert_eq!(spec("None"), json!({"clusterIP": "None", "sessionAffinity": "ClientIP"}));
    }
}
