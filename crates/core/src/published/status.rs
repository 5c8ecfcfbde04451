//! A fleet's status: its summary, its clusters and its bindings.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::approval::Deletion;
use crate::api::binding::Binding;
use crate::api::cluster::Cluster;
use crate::api::identity::BindingKey;
use crate::api::is_default;
use crate::api::progress::{RolloutState, RolloutStatus};
use crate::api::release::ChartVersion;
use crate::map::Map;
use crate::plan::{Observed, ObservedCluster};
use crate::problem::Problem;

pub const FORMAT_VERSION: u32 = 1;
/// With this many held deletions, a FleetSync and their approval stay within what a server stores.
pub const HELD_LIMIT: usize = 1000;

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
    /// For each HelmRelease, the clusters that have each version of its chart.
    #[serde(skip_serializing_if = "is_default")]
    pub chart_versions: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    /// The version of Helm that renders them.
    #[serde(skip_serializing_if = "is_default")]
    pub helm_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub rollouts: BTreeMap<String, RolloutStatus>,
    /// The deletions that `flotilla approve` can release.
    #[serde(skip_serializing_if = "is_default")]
    pub held: Vec<Deletion>,
    /// The revision that holds them: the commit in force, or a folder's digest.
    #[serde(skip_serializing_if = "is_default")]
    pub held_at: String,
    /// A decision on the status branch counts only if it is signed.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_signatures: bool,
}

impl Summary {
    /// Whether a promotion, an abort or an approval could change anything.
    pub fn awaits_decision(&self) -> bool {
        !self.held.is_empty() || self.is_rolling_out()
    }

    fn is_rolling_out(&self) -> bool {
        self.rollouts.values().any(|rollout| rollout.state != RolloutState::Complete)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub summary: Summary,
    pub clusters: BTreeMap<String, (Arc<Cluster>, ObservedCluster)>,
    pub bindings: Map<BindingKey, Arc<Binding>>,
    /// When the status was stored, if it was read from a store.
    pub changed_at: Option<crate::time::Timestamp>,
}

impl Status {
    /// The copies that are applied and known not to be healthy, each with its cluster.
    pub fn unhealthy(&self) -> impl Iterator<Item = (&BindingKey, &str)> {
        self.bindings.iter().flat_map(|(key, binding)| binding.unhealthy_on().map(move |cluster| (key, cluster)))
    }

    pub fn observed(&self) -> Observed {
        let clusters = self.clusters.iter().map(|(name, (_, observed))| (name.clone(), observed.clone())).collect();
        let joined =
            self.clusters.values().map(|(cluster, _)| cluster).filter(|cluster| cluster.discovered_in.is_some());
        Observed { clusters, bindings: self.bindings.clone(), joined: joined.cloned().collect(), ..Observed::default() }
    }

    /// A word or two for the whole fleet.
    pub fn state(&self) -> &'static str {
        let summary = &self.summary;
        if self.clusters.values().any(|(_, observed)| observed.status.paused.is_some()) {
            "PAUSED"
        } else if summary.problems.iter().any(Problem::is_error) {
            "Needs attention"
        } else if summary.observe_only {
            "Observing only"
        } else if summary.is_rolling_out() {
            "Rolling out"
        } else if !summary.synced {
            "Syncing"
        } else if !summary.healthy {
            "Synced, not healthy"
        } else {
            "Synced and healthy"
        }
    }
}
