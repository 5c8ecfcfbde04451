//! Status as objects in Karmada's schema, and back. What is read is an input like any other, and is checked.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Status;
use crate::api::binding::{self, Binding};
use crate::api::cluster::{self, Cluster, ClusterSpec, ClusterStatus};
use crate::api::digest::Digest;
use crate::api::identity::BindingKey;
use crate::api::json::{annotation, string_map, text};
use crate::api::marks::DISCOVERED_IN;
use crate::api::problem::{Findings, Location, Problem};
use crate::api::taint::Taint;
use crate::api::{is_default, kinds, names};
use crate::load::config::{deserialize, drop_nulls};
use crate::load::files::Files;
use crate::load::manifest::{self, Manifest};
use crate::load::{walk, yaml};
use crate::plan::ObservedCluster;
use crate::source::Tree;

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
    spec: PublishedSpec,
    status: Arc<ClusterStatus>,
}

/// Where a cluster is and how it is tainted. How to reach it is not published.
#[derive(Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PublishedSpec {
    sync_mode: String,
    #[serde(skip_serializing_if = "is_default")]
    provider: String,
    #[serde(skip_serializing_if = "is_default")]
    region: String,
    #[serde(skip_serializing_if = "is_default")]
    zones: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    taints: Vec<Taint>,
}

pub fn cluster_object(cluster: &Cluster, observed: &ObservedCluster) -> Object<ClusterBody> {
    let ClusterSpec { provider, region, .. } = cluster.spec.clone();
    let spec = PublishedSpec {
        sync_mode: if cluster.is_pull() { "Pull" } else { "Push" }.into(),
        provider,
        region,
        zones: cluster.spec.zones().into(),
        taints: observed.taints.clone(),
    };
    let mut metadata = json!({"name": cluster.name, "labels": cluster.labels});
    cluster.discovered_in.iter().for_each(|namespace| metadata["annotations"] = json!({DISCOVERED_IN: namespace}));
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
    if plain.len() <= 120
        && names::is_dns_subdomain(&plain)
        && key.path.is_empty()
        && kinds::is_namespaced(&identity.kind).is_some()
    {
        return plain;
    }
    let readable: String =
        plain.to_lowercase().chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    format!("{}-{}", readable.trim_matches('-'), Digest::of(&(identity.canonical(), &key.path)).short())
        .trim_matches('-')
        .into()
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
        let documents = self
            .cluster_objects()
            .iter()
            .map(yaml::write)
            .chain(self.binding_objects().iter().map(yaml::write))
            .collect::<Vec<_>>();
        documents.iter().map(|document| format!("---\n{document}")).collect()
    }

    /// Adds a file's Clusters and bindings.
    pub fn read_file(&mut self, file: &str, bytes: &[u8], problems: &mut Vec<Problem>) {
        for manifest in manifest::read_unchecked(file, bytes, problems) {
            let mut findings = Findings::default();
            self.read_object(&manifest, &mut findings);
            manifest.report(findings, problems);
        }
        problems.retain(Problem::is_error);
    }

    /// Adds one Cluster or binding that is not from a file.
    pub fn read_value(&mut self, name: &str, object: Value, problems: &mut Vec<Problem>) {
        let origin = yaml::Origin::at(Location::file(name));
        let manifest = Manifest { object: object.into(), digest: Digest::default(), origin, vault: Arc::default() };
        let mut findings = Findings::default();
        self.read_object(&manifest, &mut findings);
        manifest.report(findings, problems);
    }

    fn read_object(&mut self, manifest: &Manifest, findings: &mut Findings) -> Option<()> {
        let mut object = manifest.object.parse();
        let members_status = object.get("status").filter(|status| status.get("aggregatedStatus").is_some()).cloned();
        drop_nulls(&mut object);
        match text(&manifest.object["kind"]) {
            "Cluster" => {
                let metadata = &manifest.object["metadata"];
                let ClusterBody { spec, status } = deserialize(object, "", findings)?;
                let PublishedSpec { sync_mode, provider, region, zones, taints } = spec;
                let sync_mode = (sync_mode == "Pull").then_some(cluster::SyncMode::Pull);
                let spec = ClusterSpec { sync_mode, provider, region, zones, ..Default::default() };
                let cluster = Cluster {
                    name: text(&metadata["name"]).into(),
                    labels: string_map(&metadata["labels"]),
                    spec,
                    discovered_in: annotation(&manifest.object, DISCOVERED_IN)
                        .filter(|namespace| {
                            names::is_dns_label(namespace) && names::is_cluster_name(text(&metadata["name"]))
                        })
                        .map(Into::into),
                    ..Default::default()
                };
                self.clusters.insert(cluster.name.clone(), (Arc::new(cluster), ObservedCluster { taints, status }));
            }
            "ResourceBinding" | "ClusterResourceBinding" => {
                // Members' statuses are their own data, nulls and all.
                if let Some(status) = members_status {
                    object["status"] = status;
                }
                let binding: Binding = deserialize(object, "", findings)?;
                self.bindings.insert(binding.key(), Arc::new(binding));
            }
            _ => findings.error("kind", "not an observation", "only Clusters and ResourceBindings belong here"),
        }
        Some(())
    }
}

/// Every Cluster and binding in a tree.
pub fn read_observed(tree: &dyn Tree, problems: &mut Vec<Problem>) -> Status {
    let mut status = Status::default();
    for file in walk::find(&mut Files::new(tree), "", problems).manifests {
        match tree.read(&file.target, file.blob, yaml::FILE_LIMIT) {
            Ok(bytes) => status.read_file(&file.path, &bytes, problems),
            Err(error) => problems.push(Problem::error(
                &Location::file(&file.path),
                format!("cannot read the file: {error:#}"),
                "",
            )),
        }
    }
    status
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
