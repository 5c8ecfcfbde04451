//! Reading published Clusters and bindings back. Others can write to where they are stored, so they are checked like
//! any input.

use std::sync::Arc;

use serde_json::Value;

use super::objects::{ClusterBody, PublishedSpec};
use super::status::Status;
use crate::api::binding::Binding;
use crate::api::cluster::{Cluster, ClusterSpec, SyncMode};
use crate::api::marks::DISCOVERED_IN;
use crate::api::names;
use crate::desired::config::{deserialize, drop_nulls};
use crate::desired::manifest::{self, Manifest};
use crate::digest::Digest;
use crate::json::{annotation, string_map, text};
use crate::plan::ObservedCluster;
use crate::problem::{Findings, Location, Problem};
use crate::yaml::Origin;

impl Status {
    /// Adds a file's Clusters and bindings. Only errors are left in `problems`.
    pub fn read_file(&mut self, file: &str, bytes: &[u8], problems: &mut Vec<Problem>) {
        for manifest in manifest::read_unchecked(file, bytes, problems) {
            self.read_manifest(&manifest, problems);
        }
        problems.retain(Problem::is_error);
    }

    /// Adds one Cluster or binding that is not from a file.
    pub fn read_value(&mut self, name: &str, object: Value, problems: &mut Vec<Problem>) {
        let origin = Origin::at(Location::file(name));
        let manifest = Manifest { object: object.into(), digest: Digest::default(), origin, vault: Arc::default() };
        self.read_manifest(&manifest, problems);
    }

    fn read_manifest(&mut self, manifest: &Manifest, problems: &mut Vec<Problem>) {
        let mut findings = Findings::default();
        match text(&manifest.object["kind"]) {
            "Cluster" => {
                if let Some((cluster, observed)) = read_cluster(&manifest.object, &mut findings) {
                    self.clusters.insert(cluster.name.clone(), (Arc::new(cluster), observed));
                }
            }
            "ResourceBinding" | "ClusterResourceBinding" => {
                if let Some(binding) = read_binding(&manifest.object, &mut findings) {
                    self.bindings.insert(binding.key(), Arc::new(binding));
                }
            }
            _ => findings.error("kind", "not an observation", "only Clusters and ResourceBindings belong here"),
        }
        manifest.report(findings, problems);
    }
}

fn without_nulls(object: &Value) -> Value {
    let mut object = object.clone();
    drop_nulls(&mut object);
    object
}

fn read_cluster(object: &Value, findings: &mut Findings) -> Option<(Cluster, ObservedCluster)> {
    let ClusterBody { spec, status } = deserialize(without_nulls(object), "", findings)?;
    let PublishedSpec { sync_mode, provider, region, zones, taints } = spec;
    let sync_mode = (sync_mode == "Pull").then_some(SyncMode::Pull);
    let name = text(&object["metadata"]["name"]);
    let discovered_in = annotation(object, DISCOVERED_IN)
        .filter(|namespace| names::is_dns_label(namespace) && names::is_cluster_name(name));
    let cluster = Cluster {
        name: name.into(),
        labels: string_map(&object["metadata"]["labels"]),
        spec: ClusterSpec { sync_mode, provider, region, zones, ..Default::default() },
        discovered_in: discovered_in.map(String::from),
        ..Default::default()
    };
    Some((cluster, ObservedCluster { taints, status }))
}

fn read_binding(object: &Value, findings: &mut Findings) -> Option<Binding> {
    let mut binding = without_nulls(object);
    // Members' statuses are their own data, nulls and all.
    if object["status"].get("aggregatedStatus").is_some() {
        binding["status"] = object["status"].clone();
    }
    deserialize(binding, "", findings)
}
