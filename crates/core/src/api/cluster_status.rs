//! What is observed of a member: its readiness, the APIs that it serves, and its free capacity.
//!
//! A binding's reservation stores the digest of a [`Capacity`], so the names and the order of its fields are format.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::identity::group_of;
use super::is_default;
use super::quantity::Resources;
use super::selector::Expression;
use super::taint::Taint;
use crate::json::{items, text};
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: None,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The UID of its `kube-system` namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub kubernetes_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Who paused the cluster, and why.
    #[serde(skip_serializing_if = "is_default")]
    pub paused: Option<String>,
    #[serde(flatten)]
    pub capacity: Capacity,
    #[serde(flatten)]
    pub apis: Apis,
}

impl ClusterStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Known not to be ready. A cluster that was never observed is neither ready nor down.
    pub fn is_down(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| !ready.holds())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Apis {
    #[serde(skip_serializing_if = "is_default")]
    pub api_enablements: Vec<ApiEnablement>,
    /// Groups whose discovery failed: neither present nor absent.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_api_groups: Vec<String>,
}

impl Apis {
    /// Whether the cluster serves a kind. `None` if discovery has not run, or has failed for the kind's group.
    pub fn serves(&self, api_version: &str, kind: &str) -> Option<bool> {
        let mut versions = self.api_enablements.iter().filter(|api| api.group_version == api_version);
        if versions.any(|api| api.resources.iter().any(|resource| resource.kind == kind)) {
            return Some(true);
        }
        let group_is_unknown = self.unknown_api_groups.iter().any(|group| group == group_of(api_version));
        if self.api_enablements.is_empty() || group_is_unknown { None } else { Some(false) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiEnablement {
    pub group_version: String,
    pub resources: Vec<ApiResource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApiResource {
    pub name: String,
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespaced: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub scale: Option<Scale>,
}

/// A CRD's `scale` subresource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scale {
    pub spec_replicas_path: String,
    pub status_replicas_path: String,
}

impl Scale {
    /// The subresource of each served version of a CRD, by apiVersion.
    pub fn defined_by(crd: &Value) -> impl Iterator<Item = (String, Option<Self>)> {
        let served = items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
        served.map(|version| {
            let api_version = format!("{}/{}", text(&crd["spec"]["group"]), text(&version["name"]));
            (api_version, Self::deserialize(&version["subresources"]["scale"]).ok())
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    #[serde(skip_serializing_if = "is_default")]
    pub node_summary: Option<NodeSummary>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_summary: Option<ResourceSummary>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_classes: Option<Vec<NodeClass>>,
    /// Label keys that set single nodes apart, which classes leave out. Selectors on them are assumed to match.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted_node_labels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub quotas: Vec<Quota>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSummary {
    pub total_num: u32,
    pub ready_num: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSummary {
    pub allocatable: Resources,
    pub allocated: Resources,
    pub allocating: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub allocatable_modelings: Vec<GradeCount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GradeCount {
    pub grade: u32,
    pub count: u32,
}

/// Nodes with the same labels and taints. A cordon shows as the taint that Kubernetes gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeClass {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// Summed over the class.
    pub allocatable: Resources,
    pub nodes: Vec<FreeNodes>,
}

/// `count` nodes that each have `free` unrequested.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FreeNodes {
    pub count: u32,
    pub free: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Quota {
    pub namespace: String,
    pub name: String,
    /// The quota counts only pods whose priority class matches these.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_classes: Vec<Expression>,
    pub hard: Resources,
    pub free: Resources,
}
