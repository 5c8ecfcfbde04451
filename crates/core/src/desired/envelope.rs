//! Checking what a configuring object has around its body: unknown fields, Flotilla's annotations, and namespaces.

use serde_json::Value;

use super::deserialize::spelling_hint;
use crate::api::identity::Identity;
use crate::api::{marks, names};
use crate::json::{entries, items, text};
use crate::problem::Findings;

const METADATA_FIELDS: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "resourceVersion",
    "generation",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// `body` is the name of the field that holds the body, such as `spec`.
pub(super) fn check(object: &Value, identity: &Identity, body: &str, findings: &mut Findings) {
    check_fields(object, "", &["apiVersion", "kind", "metadata", "status", body], findings);
    check_fields(&object["metadata"], "metadata.", &METADATA_FIELDS, findings);
    if entries(&object["status"]).next().is_some() {
        findings.warning("status", "status in the repository has no effect", "remove it, or pass it with --observed");
    }
    if !names::is_dns_subdomain(&identity.name) {
        findings.error("metadata.name", "not a valid name", "use lower-case letters, digits, `-` and `.`");
    }
    check_annotations(object, &identity.kind.kind, findings);
    if !identity.namespace.is_empty() {
        check_selected_namespaces(object, identity, findings);
    }
}

fn check_fields(map: &Value, prefix: &str, known: &[&str], findings: &mut Findings) {
    for (key, _) in entries(map).filter(|(key, _)| !known.contains(&key.as_str())) {
        findings.error(format!("{prefix}{key}"), "unknown field", spelling_hint(key, known));
    }
}

fn check_annotations(object: &Value, kind: &str, findings: &mut Findings) {
    let allowed: &[&str] = match kind {
        "Cluster" => &[marks::CONTEXT, marks::AGENTS_SINCE],
        "PropagationPolicy" | "ClusterPropagationPolicy" => &[marks::PATH],
        "OverridePolicy" | "ClusterOverridePolicy" => &[marks::PATH, marks::CONTAINERS, marks::VARIABLES],
        "HelmRelease" => &[marks::VARIABLES, marks::DEPENDS_ON],
        _ => &[],
    };
    let path = "metadata.annotations";
    let annotations = entries(&object["metadata"]["annotations"]);
    for (key, value) in annotations.filter(|(key, _)| key.starts_with("flotilla.dev/")) {
        if !allowed.contains(&key.as_str()) {
            findings.error(path, format!("`{key}` means nothing here"), spelling_hint(key, allowed));
        } else if key == marks::CONTAINERS && value != "all" {
            findings.error(path, format!("`{key}` has only one value"), "write `all`");
        } else if key == marks::VARIABLES && value != "true" && value != "false" {
            findings.error(path, format!("`{key}` is not valid"), "write \"true\" or \"false\"");
        }
    }
}

/// A namespaced policy selects only from its own namespace.
fn check_selected_namespaces(object: &Value, identity: &Identity, findings: &mut Findings) {
    for (index, selector) in items(&object["spec"]["resourceSelectors"]).iter().enumerate() {
        let namespace = text(&selector["namespace"]);
        if !namespace.is_empty() && namespace != &*identity.namespace {
            let cause = format!("a policy in `{}` cannot select from `{namespace}`", identity.namespace);
            let hint = format!("move the policy there, or make it a Cluster{}", identity.kind.kind);
            findings.error(format!("spec.resourceSelectors[{index}].namespace"), cause, hint);
        }
    }
}
