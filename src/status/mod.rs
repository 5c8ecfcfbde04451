//! What happened, gathered from the members and kept in the status store.

mod branch;
pub mod crd;
mod decisions;
pub mod forge;
mod gather;
mod objects;
mod readme;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use gather::{Gathered, HELD_PRUNES};
pub use objects::read_observed;
pub use readme::{BindingRow, ClusterRow, RolloutRow};
pub use store::{Form, Store, StoreOptions};

use crate::api::binding::Binding;
use crate::api::binding::Health;
use crate::api::cluster::Cluster;
use crate::api::identity::BindingKey;
use crate::api::is_default;
use crate::api::map::Map;
use crate::api::problem::Problem;
use crate::api::progress::{RolloutState, RolloutStatus};
use crate::api::release::ChartVersion;
use crate::plan::{Observed, ObservedCluster};

pub const DEFAULT_BRANCH: &str = "flotilla/status";
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub format_version: u32,
    pub fleet: String,
    /// The commit in force. A folder has none.
    #[serde(skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// A later commit that did not load.
    #[serde(skip_serializing_if = "is_default")]
    pub refused_commit: Option<String>,
    /// Everything is applied and pruned, with no error.
    pub synced: bool,
    pub healthy: bool,
    /// Nothing is written, and notices say what would be.
    #[serde(skip_serializing_if = "is_default")]
    pub observe_only: bool,
    pub problems: Vec<Problem>,
    /// What each HelmRelease resolved to, by `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub releases: BTreeMap<String, ChartVersion>,
    #[serde(skip_serializing_if = "is_default")]
    pub rollouts: BTreeMap<String, RolloutStatus>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub summary: Summary,
    pub clusters: BTreeMap<String, (Arc<Cluster>, ObservedCluster)>,
    pub bindings: Map<BindingKey, Arc<Binding>>,
    /// When it was stored, if it was read from a store.
    pub changed_at: Option<crate::api::time::Timestamp>,
}

impl Status {
    /// The copies that are applied and known not to be healthy, each with its cluster.
    pub fn unhealthy(&self) -> impl Iterator<Item = (&BindingKey, &str)> {
        self.bindings.iter().flat_map(|(key, binding)| {
            let ailing =
                binding.status.aggregated_status.iter().filter(|copy| copy.applied && copy.health == Health::Unhealthy);
            ailing.map(move |copy| (key, &*copy.cluster_name))
        })
    }

    pub fn observed(&self) -> Observed {
        let clusters = self.clusters.iter().map(|(name, (_, observed))| (name.clone(), observed.clone())).collect();
        let joined =
            self.clusters.values().map(|(cluster, _)| cluster).filter(|cluster| cluster.discovered_in.is_some());
        Observed { clusters, bindings: self.bindings.clone(), joined: joined.cloned().collect(), ..Observed::default() }
    }

    /// A word or two for the whole fleet.
    pub fn state(&self) -> &'static str {
        match &self.summary {
            _ if self.clusters.values().any(|(_, observed)| observed.status.paused.is_some()) => "PAUSED",
            summary if summary.problems.iter().any(Problem::is_error) => "Needs attention",
            Summary { observe_only: true, .. } => "Observing only",
            summary if summary.rollouts.values().any(|rollout| rollout.state != RolloutState::Complete) => {
                "Rolling out"
            }
            Summary { synced: false, .. } => "Syncing",
            Summary { healthy: false, .. } => "Synced, not healthy",
            _ => "Synced and healthy",
        }
    }
}
