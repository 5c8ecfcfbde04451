//! MultiClusterIngress. Each becomes a plain Ingress as its file is read, and selectors are rewritten to follow.

use serde_json::Value;

use super::manifest::Manifest;
use crate::api::marks::MADE_FROM;
use crate::api::services::{self, API_VERSION, BACKEND_PREFIX, IMPORT_PREFIX, INGRESS};
use crate::digest::Digest;
use crate::json::map_at;

/// Works for an object and for a resource selector.
fn names_multi_cluster_ingress(object: &Value) -> bool {
    object["apiVersion"] == API_VERSION && object["kind"] == INGRESS
}

fn set_kind_to_ingress(object: &mut Value) {
    object["apiVersion"] = "networking.k8s.io/v1".into();
    object["kind"] = "Ingress".into();
}

/// A MultiClusterIngress as the Ingress that members get. Any other manifest stays as it is.
pub(super) fn as_ingress(manifest: Manifest) -> Manifest {
    if !names_multi_cluster_ingress(&manifest.object) {
        return manifest;
    }
    let mut object = manifest.object.parse();
    set_kind_to_ingress(&mut object);
    map_at(&mut object, &["metadata", "labels"]).insert(MADE_FROM.into(), INGRESS.into());
    for (pointer, name) in services::backends(&manifest.object) {
        // Karmada's users name an import's Service, which has every cluster's endpoints already.
        if !name.starts_with(IMPORT_PREFIX)
            && let Some(field) = object.pointer_mut(&pointer)
        {
            *field = format!("{BACKEND_PREFIX}{name}").into();
        }
    }
    Manifest { digest: Digest::of(&object), object: object.into(), ..manifest }
}

/// Makes a policy that selects a MultiClusterIngress select the Ingress that is made from it.
pub(super) fn redirect_selectors(spec: &mut Value) {
    let Some(Value::Array(selectors)) = spec.get_mut("resourceSelectors") else { return };
    for selector in selectors.iter_mut().filter(|selector| names_multi_cluster_ingress(selector)) {
        set_kind_to_ingress(selector);
        if selector["name"].is_null() {
            map_at(selector, &["labelSelector", "matchLabels"]).insert(MADE_FROM.into(), INGRESS.into());
        }
    }
}
