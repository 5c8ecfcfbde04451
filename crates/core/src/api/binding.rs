//! ResourceBinding: where one template runs. Karmada's schema, plus the memory that planning needs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::Condition;
use super::identity::{BindingKey, Identity};
use super::is_default;
use super::propagation::PurgeMode;
use crate::time::Timestamp;

pub const API_VERSION: &str = "work.karmada.io/v1alpha2";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub spec: BindingSpec,
    #[serde(default)]
    pub status: BindingStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    pub resource: ResourceRef,
    /// The folder of the variant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: String,
    /// The HelmRelease that rendered it, as `namespace/name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: String,
    #[serde(default)]
    pub replicas: u32,
    #[serde(default)]
    pub clusters: Vec<Target>,
    /// Clusters that get the template only because another template there refers to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required_on: Vec<String>,
    /// Digest of the placement that `clusters` was scheduled from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement_digest: String,
    /// Digest of the template, kept only where a change of it triggers something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_digest: String,
    /// Digests of the WorkloadRebalancers that were already obeyed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rebalancers: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub graceful_eviction_tasks: Vec<Eviction>,
    /// Evictions whose old copy is no longer needed. They mark its deletion as failover, and allow failback.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past_evictions: Vec<Eviction>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub descheduled_at: Option<Timestamp>,
    /// Clusters that could not schedule its pods lately, and get none from the descheduler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub descheduled_from: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub moving: Option<Move>,
    /// The workload came while others of its namespace or name had left Git. Those stay until it is healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub replacing_since: Option<Timestamp>,
    /// The clusters that a rollout holds back, each with the commit that it stays on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_at: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRef {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub name: String,
    #[serde(default)]
    pub replicas: u32,
    /// The count that an override, or a chart's values for this cluster, set in place of `replicas`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overridden_replicas: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: Option<Reservation>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub unhealthy_since: Option<Timestamp>,
}

/// Replicas that run twice, until their new clusters are healthy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Move {
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// With the count that each keeps meanwhile.
    pub from: BTreeMap<String, u32>,
    pub to: Vec<String>,
}

/// Replicas that were assigned but do not show in the cluster's published capacity yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    pub replicas: u32,
    /// Digest of the capacity that they were assigned against.
    pub capacity: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EvictionReason {
    ApplicationFailure,
    /// Its replicas went back to a cluster that has recovered.
    Failback,
    /// None of its pods could be scheduled.
    Unschedulable,
    #[default]
    #[serde(other)]
    TaintUntolerated,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Eviction {
    pub from_cluster: String,
    pub replicas: u32,
    pub reason: EvictionReason,
    pub purge_mode: PurgeMode,
    #[schemars(with = "String")]
    pub creation_timestamp: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub preserved_label_state: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub clusters_before_failover: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BindingStatus {
    #[serde(rename = "schedulerObservingAffinityName", skip_serializing_if = "is_default")]
    pub affinity_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "is_default")]
    pub aggregated_status: Vec<MemberStatus>,
    /// The members' statuses folded into one.
    #[serde(skip_serializing_if = "is_default")]
    pub resource_status: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Health {
    Healthy,
    Unhealthy,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberStatus {
    pub cluster_name: String,
    pub applied: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub applied_message: String,
    pub health: Health,
    #[serde(skip_serializing_if = "is_default")]
    pub status: Value,
}

impl ResourceRef {
    pub fn new(api_version: &str, Identity { kind, namespace, name }: &Identity) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.kind.to_string(),
            namespace: namespace.to_string(),
            name: name.to_string(),
        }
    }
}

impl Target {
    /// The replicas that the cluster is to run.
    pub fn wanted_replicas(&self) -> u32 {
        self.overridden_replicas.unwrap_or(self.replicas)
    }
}

impl Binding {
    pub fn key(&self) -> BindingKey {
        let ResourceRef { api_version, kind, namespace, name } = &self.spec.resource;
        BindingKey { identity: Identity::new(api_version, kind, namespace, name), path: self.spec.path.as_str().into() }
    }

    pub fn target(&self, cluster: &str) -> Option<&Target> {
        self.spec.clusters.iter().find(|target| target.name == cluster)
    }

    /// Every cluster that should hold a copy.
    pub fn destinations(&self) -> impl Iterator<Item = &String> {
        self.spec.clusters.iter().map(|target| &target.name).chain(&self.spec.required_on)
    }

    /// Whether `cluster` should hold a copy.
    pub fn goes_to(&self, cluster: &str) -> bool {
        self.destinations().any(|name| name == cluster)
    }

    /// The clusters whose copy is applied, and known not to be healthy.
    pub fn unhealthy_on(&self) -> impl Iterator<Item = &str> {
        let copies = self.status.aggregated_status.iter();
        copies.filter(|copy| copy.applied && copy.health == Health::Unhealthy).map(|copy| &*copy.cluster_name)
    }

    /// Why the scheduler found no placement, if it found none.
    pub fn scheduling_failure(&self) -> Option<&str> {
        let failed = self.status.conditions.iter().find(|found| found.kind == "Scheduled" && !found.holds())?;
        Some(&failed.message)
    }

    pub fn member_status(&self, cluster: &str) -> Option<&MemberStatus> {
        self.status.aggregated_status.iter().find(|status| status.cluster_name == cluster)
    }

    pub fn evictions(&self) -> impl Iterator<Item = &Eviction> {
        self.spec.past_evictions.iter().chain(&self.spec.graceful_eviction_tasks)
    }
}
