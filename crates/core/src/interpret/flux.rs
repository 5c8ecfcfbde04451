//! The built-in rules for Flux's own kinds, for fleets whose members run Flux.

use serde_json::{Map, Value, json};

use super::dependency::Dependency;
use crate::api::identity::{GroupKind, Identity};
use crate::json::{condition, condition_holds, items, number, remove_key, text};

const SOURCES: &str = "source.toolkit.fluxcd.io";

pub fn is_flux(kind: &GroupKind) -> bool {
    [SOURCES, "helm.toolkit.fluxcd.io", "kustomize.toolkit.fluxcd.io"].contains(&&*kind.group)
}

/// Unlike other custom kinds, an object with no Ready condition is waiting for its controller.
pub(super) fn is_healthy(object: &Value) -> bool {
    // Flux does not reconcile these, so they never get a status.
    if object["kind"] == "HelmRepository" && object["spec"]["type"] == "oci" {
        return true;
    }
    let status = &object["status"];
    let generation = number(&object["metadata"]["generation"]);
    let is_current = |holder: &Value| holder["observedGeneration"].as_i64().is_none_or(|seen| seen >= generation);
    let is_ready = condition(status, "Ready").is_some_and(|ready| ready["status"] == "True" && is_current(ready));
    is_ready && is_current(status) && !condition_holds(status, "Stalled")
}

/// The status without the history and times that change at each reconciliation.
pub(super) fn collect(status: &Value) -> Map<String, Value> {
    let mut kept = Map::new();
    for key in ["conditions", "observedGeneration", "lastAppliedRevision", "lastAttemptedRevision"] {
        let Some(mut value) = status.get(key).cloned() else { continue };
        // A condition's message can quote a chart's values or an address with its token.
        for condition in value.as_array_mut().into_iter().flatten() {
            remove_key(condition, "", "message");
        }
        kept.insert(key.into(), value);
    }
    if let Some(artifact) = status.get("artifact") {
        kept.insert("artifact".into(), json!({"revision": artifact["revision"]}));
    }
    kept
}

/// The sources, Secrets, ConfigMaps and ServiceAccount that an object names.
pub fn references_of(object: &Value) -> Vec<Dependency> {
    let spec = &object["spec"];
    let chart = &spec["chart"]["spec"];
    let own_namespace = Identity::of(object).namespace;
    let mut found = Vec::new();
    // A reference is a name, or a map with a name and perhaps a kind and a namespace.
    let mut add = |api_version: &str, default_kind: &str, reference: &Value| {
        let name = reference.as_str().unwrap_or(text(&reference["name"]));
        if !name.is_empty() {
            found.push(Dependency {
                api_version: api_version.into(),
                kind: reference["kind"].as_str().unwrap_or(default_kind).into(),
                namespace: reference["namespace"].as_str().unwrap_or(&own_namespace).into(),
                name: name.into(),
                label_selector: None,
            });
        }
    };
    let source_version = format!("{SOURCES}/v1");
    for source in [&chart["sourceRef"], &spec["chartRef"], &spec["sourceRef"]] {
        add(&source_version, "GitRepository", source);
    }
    for include in items(&spec["include"]) {
        add(&source_version, "GitRepository", &include["repository"]);
    }
    for holder in [spec, &spec["verify"], &spec["decryption"], &spec["kubeConfig"], &spec["sts"], &chart["verify"]] {
        for key in ["secretRef", "certSecretRef", "proxySecretRef"] {
            add("v1", "Secret", &holder[key]);
        }
    }
    for values in items(&spec["valuesFrom"]).iter().chain(items(&spec["postBuild"]["substituteFrom"])) {
        add("v1", "Secret", values);
    }
    add("v1", "ServiceAccount", &spec["serviceAccountName"]);
    found.sort_by(|a, b| (&a.kind, &a.namespace, &a.name).cmp(&(&b.kind, &b.namespace, &b.name)));
    found.dedup();
    found
}
