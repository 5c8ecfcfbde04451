//! The kinds that share a Service between clusters.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::identity::{GroupKind, Identity};
use crate::problem::{Findings, Validate};

pub const API_VERSION: &str = "networking.karmada.io/v1alpha1";
pub(crate) const INGRESS: &str = "MultiClusterIngress";
pub(crate) const IMPORT: &str = "ServiceImport";
pub(crate) const EXPORT: &str = "ServiceExport";
const MULTICLUSTER: &str = "multicluster.x-k8s.io";

/// Starts the name of the Service that stands for a ServiceImport.
pub(crate) const IMPORT_PREFIX: &str = "derived-";
/// Starts the name of the Service that stands for a MultiClusterIngress's backend.
pub(crate) const BACKEND_PREFIX: &str = "mci-";

pub(crate) fn is_import(kind: &GroupKind) -> bool {
    kind.pair() == (MULTICLUSTER, IMPORT)
}

pub fn service(namespace: &str, name: &str) -> Identity {
    Identity::new("v1", "Service", if namespace.is_empty() { "default" } else { namespace }, name)
}

pub fn export(namespace: &str, name: &str) -> Identity {
    Identity::new(&format!("{MULTICLUSTER}/v1alpha1"), EXPORT, namespace, name)
}

/// The pointer and the value of each Service name in an Ingress.
pub fn backends(ingress: &Value) -> Vec<(String, &str)> {
    let named = crate::json::strings(&ingress["spec"]).into_iter();
    let is_backend =
        |pointer: &str| pointer == "/defaultBackend/service/name" || pointer.ends_with("/backend/service/name");
    named.filter(|(pointer, _)| is_backend(pointer)).map(|(pointer, name)| (format!("/spec{pointer}"), name)).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Exposure {
    CrossCluster,
    LoadBalancer,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SharedServiceSpec {
    types: Vec<Exposure>,
    ports: Vec<Value>,
    range: Value,
    provider_clusters: Vec<Named>,
    consumer_clusters: Vec<Named>,
    service_provision_clusters: Vec<String>,
    service_consumption_clusters: Vec<String>,
}

impl SharedServiceSpec {
    /// The clusters whose endpoints are shared. Empty for all.
    pub fn providers(&self) -> Vec<&String> {
        self.provider_clusters.iter().map(|named| &named.name).chain(&self.service_provision_clusters).collect()
    }

    /// The clusters that receive the endpoints. Empty for all.
    pub(crate) fn consumers(&self) -> Vec<&String> {
        self.consumer_clusters.iter().map(|named| &named.name).chain(&self.service_consumption_clusters).collect()
    }
}

impl Validate for SharedServiceSpec {
    fn validate(&self, findings: &mut Findings) {
        if self.types != [Exposure::CrossCluster] {
            let hint = "write `types: [CrossCluster]`; for an outside address, use a MultiClusterIngress";
            findings.error("spec.types", "CrossCluster is the one type that Flotilla has", hint);
        }
        for (field, is_set) in [("ports", !self.ports.is_empty()), ("range", !crate::json::is_blank(&self.range))] {
            if is_set {
                let hint = "every port is shared, from providerClusters to consumerClusters";
                findings.warning(format!("spec.{field}"), "this field has no effect", hint);
            }
        }
    }
}
