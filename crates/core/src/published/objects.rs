//! Status as objects in Karmada's schema, and the names of their files. All of this is format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::status::Status;
use crate::api::binding::{self, Binding};
use crate::api::cluster::{self, Cluster, ClusterStatus};
use crate::api::identity::BindingKey;
use crate::api::marks::DISCOVERED_IN;
use crate::api::taint::Taint;
use crate::api::{is_default, kinds, names};
use crate::digest::Digest;
use crate::plan::ObservedCluster;
use crate::yaml;

/// Fields in the order that people expect them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Object<T> {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    #[serde(flatten)]
    body: T,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterBody {
    pub(super) spec: PublishedSpec,
    pub(super) status: Arc<ClusterStatus>,
}

/// Where a cluster is and how it is tainted. How to reach it is not published.
#[derive(Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PublishedSpec {
    pub(super) sync_mode: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) provider: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) region: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) zones: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) taints: Vec<Taint>,
}

pub fn cluster_object(cluster: &Cluster, observed: &ObservedCluster) -> Object<ClusterBody> {
    let spec = PublishedSpec {
        sync_mode: if cluster.is_pull() { "Pull" } else { "Push" }.into(),
        provider: cluster.spec.provider.clone(),
        region: cluster.spec.region.clone(),
        zones: cluster.spec.zones().into(),
        taints: observed.taints.clone(),
    };
    let mut metadata = json!({"name": cluster.name, "labels": cluster.labels});
    if let Some(namespace) = &cluster.discovered_in {
        metadata["annotations"] = json!({DISCOVERED_IN: namespace});
    }
    Object {
        api_version: cluster::API_VERSION,
        kind: "Cluster",
        metadata,
        body: ClusterBody { spec, status: observed.status.clone() },
    }
}

/// Karmada's `<name>-<kind>`, with a hash wherever that would be invalid or could collide.
pub fn binding_name(key: &BindingKey) -> String {
    let identity = &key.identity;
    let plain = format!("{}-{}", identity.name, identity.kind.kind.to_lowercase());
    let is_valid = plain.len() <= 120 && names::is_dns_subdomain(&plain);
    // Variants share a name, and so can custom kinds of different groups.
    let is_unique = key.path.is_empty() && kinds::is_namespaced(&identity.kind).is_some();
    if is_valid && is_unique {
        return plain;
    }
    let readable: String =
        plain.to_lowercase().chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let hash = Digest::of(&(identity.canonical(), &key.path)).short();
    format!("{}-{hash}", readable.trim_matches('-')).trim_matches('-').into()
}

pub fn binding_path(key: &BindingKey) -> String {
    let folder = if key.identity.namespace.is_empty() { "_cluster" } else { &key.identity.namespace };
    format!("bindings/{folder}/{}.yaml", binding_name(key))
}

pub fn binding_object<'a>(key: &BindingKey, binding: &'a Binding) -> Object<&'a Binding> {
    let (kind, metadata) = match &*key.identity.namespace {
        "" => ("ClusterResourceBinding", json!({"name": binding_name(key)})),
        namespace => ("ResourceBinding", json!({"name": binding_name(key), "namespace": namespace})),
    };
    Object { api_version: binding::API_VERSION, kind, metadata, body: binding }
}

impl Status {
    pub fn cluster_objects(&self) -> Vec<Object<ClusterBody>> {
        self.clusters.values().map(|(cluster, observed)| cluster_object(cluster, observed)).collect()
    }

    pub fn binding_objects(&self) -> Vec<Object<&Binding>> {
        self.bindings.iter().map(|(key, binding)| binding_object(key, binding)).collect()
    }

    /// One file for `--observed`.
    pub fn observed_file(&self) -> String {
        let mut documents: Vec<_> = self.cluster_objects().iter().map(yaml::write).collect();
        documents.extend(self.binding_objects().iter().map(yaml::write));
        documents.iter().map(|document| format!("---\n{document}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::identity::Identity;

    #[test]
    fn awkward_names_get_valid_distinct_and_stable_files() {
        let long = "a".repeat(252);
        let awkward = [
            ("v1", format!("{long}x")),
            ("v1", format!("{long}y")),
            ("v1", "A:b".into()),
            ("v1", "a:b".into()),
            ("v1", "a".into()),
            ("x.example/v1", "a".into()),
        ];
        let keys = awkward.map(|(api, name)| BindingKey {
            identity: Identity::new(api, "ConfigMap", "shop", &name),
            path: "".into(),
        });
        let names: std::collections::BTreeSet<_> = keys.iter().map(binding_name).collect();
        assert_eq!(names.len(), keys.len());
        assert!(names.iter().all(|name| name.len() < 200 && names::is_dns_subdomain(name)), "{names:?}");
        assert_eq!(binding_path(&keys[4]), "bindings/shop/a-configmap.yaml");
    }
}
