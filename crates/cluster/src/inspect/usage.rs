//! What pods and nodes use, from a member's metrics API.

use flotilla_core::api::quantity::Quantity;
use flotilla_core::json::{items, text};
use serde_json::Value;

use super::query::{Query, Scope, Shape};
use crate::client::catalogue::Resource;
use crate::client::{Api, ApiError};

const METRICS: &str = "metrics.k8s.io/v1beta1";

/// CPU, then memory.
pub type Amounts = [Quantity; 2];

/// Of one pod or one node.
pub struct Usage {
    pub namespace: String,
    pub name: String,
    pub used: Amounts,
    /// What a node can give to pods. Zero for a pod.
    pub allocatable: Amounts,
}

/// `plural` is `pods` or `nodes`.
pub async fn measure(api: &Api, plural: &str, name: &Option<String>, scope: &Scope) -> Result<Vec<Usage>, ApiError> {
    if api.find(&format!("/apis/{METRICS}")).await?.is_none() {
        return Err(ApiError::unanswered("it has no metrics API; install metrics-server"));
    }
    let nodes = if plural == "nodes" { fetch(api, "v1", plural, name, scope).await? } else { Vec::new() };
    let metrics = fetch(api, METRICS, plural, name, scope).await?;
    Ok(metrics.iter().map(|metrics| usage_in(metrics, &nodes)).collect())
}

async fn fetch(
    api: &Api,
    api_version: &str,
    plural: &str,
    name: &Option<String>,
    scope: &Scope,
) -> Result<Vec<Value>, ApiError> {
    let resource = Resource {
        api_version: api_version.into(),
        plural: plural.into(),
        namespaced: plural == "pods",
        ..Resource::default()
    };
    Query::new(api, resource, name.clone(), scope).await?.fetch(api, Shape::Objects).await
}

/// A NodeMetrics has one `usage`, and a PodMetrics has one for each container.
fn usage_in(metrics: &Value, nodes: &[Value]) -> Usage {
    let mut used = amounts(&metrics["usage"]);
    for container in items(&metrics["containers"]) {
        for (total, amount) in used.iter_mut().zip(amounts(&container["usage"])) {
            total.0 += amount.0;
        }
    }
    let name = text(&metrics["metadata"]["name"]);
    let allocatable = match nodes.iter().find(|node| node["metadata"]["name"] == name) {
        Some(node) => amounts(&node["status"]["allocatable"]),
        None => Amounts::default(),
    };
    Usage { namespace: text(&metrics["metadata"]["namespace"]).into(), name: name.into(), used, allocatable }
}

fn amounts(resources: &Value) -> Amounts {
    ["cpu", "memory"].map(|name| Quantity::from_json(&resources[name]).unwrap_or_default())
}
