//! The progress of hooks, rollouts and approvals that each member stores in its inventory ConfigMap.
//!
//! The planner takes a step only once the member has stored it, so that no crash can repeat or skip one. The serde
//! names are format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::approval::Extent;
use super::is_default;
use crate::digest::Digest;
use crate::time::Timestamp;

/// Far more than the status store keeps, so that none of those is forgotten.
const SPENT_LIMIT: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// Rises by one with each change. A member accepts only a change to the checkpoint that it has stored.
    pub serial: u64,
    /// For each rollout policy, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub rollouts: BTreeMap<String, RolloutRecord>,
    /// For each release that has hooks or a render for each member, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub releases: BTreeMap<String, HookRun>,
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: ApprovalRecord,
    /// Digests of the names of the copies whose policy suspended dispatching when it last selected them.
    #[serde(skip_serializing_if = "is_default")]
    pub suspended: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalRecord {
    /// The ids of the last approvals that have had their effect, the oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Vec<String>,
    /// The approved deletions that have yet to happen, by key.
    #[serde(skip_serializing_if = "is_default")]
    pub granted: BTreeMap<String, Extent>,
    /// How many objects have gone by approval while the brake holds others.
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: usize,
}

impl ApprovalRecord {
    pub fn spend(&mut self, id: &String) {
        if !self.spent.contains(id) {
            self.spent.push(id.clone());
            self.spent.drain(..self.spent.len().saturating_sub(SPENT_LIMIT));
        }
    }
}

/// The hooks of one change to a release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookRun {
    /// Digests of the render, and of what overrides make of it.
    pub change: String,
    pub is_upgrade: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_rollback: bool,
    pub is_complete: bool,
    /// The release's revision, if the member has a render of its own. It outlasts the release's record.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: u32,
    /// By event and object.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: BTreeMap<String, HookEnd>,
}

impl HookRun {
    /// Whether it is for this output of the chart, whatever overrides have made of that.
    pub fn is_for_output(&self, output: Digest) -> bool {
        self.change.starts_with(&output.short())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookEnd {
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: bool,
}

/// One cluster's progress in a rollout. Records are copied and compared in every round, so their long lists are shared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutRecord {
    /// What the cluster is to run.
    pub version: Version,
    /// Set until that version has been healthy for its soak time.
    #[serde(rename = "trial", skip_serializing_if = "is_default")]
    pub verification: Option<Verification>,
    /// What a rollback would return to. Set until the rollout is complete.
    #[serde(skip_serializing_if = "is_default")]
    pub good: Option<Version>,
    /// The objects that came after `good`, and so may be deleted in a return to it.
    #[serde(skip_serializing_if = "is_default")]
    pub added: Arc<BTreeSet<String>>,
    /// Digests of the copies that were unhealthy before. One that has not changed says nothing of the change.
    #[serde(skip_serializing_if = "is_default")]
    pub excused: Arc<BTreeSet<String>>,
    /// The ids of the stored decisions that were about a change which has ended. The same change can come again.
    #[serde(skip_serializing_if = "is_default")]
    pub spent: BTreeSet<String>,
    /// The change altered nothing that this cluster runs, so passing here says nothing of it.
    #[serde(skip_serializing_if = "is_default")]
    pub untried: bool,
    /// The digest of a version that an abort took back.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: String,
    /// Every cluster keeps this, so that losing the one that failed does not lift the halt.
    #[serde(skip_serializing_if = "is_default")]
    pub halt: Option<Halt>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    /// Digest of the rollout's manifests for this cluster, replica counts aside.
    pub digest: String,
    #[serde(flatten)]
    pub revision: PinnedRevision,
}

/// What an earlier version can be rendered from again.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PinnedRevision {
    /// Empty if the commit is not known.
    pub commit: String,
    /// What each release's range resolved to.
    #[serde(skip_serializing_if = "is_default")]
    pub charts: BTreeMap<String, String>,
}

/// The wait for a new version to become healthy on a cluster, and to stay so for its stage's soak time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Verification {
    pub since: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_relapsed: bool,
    /// The version has soaked already, and only needs to be healthy again.
    #[serde(skip_serializing_if = "is_default")]
    pub has_passed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Halt {
    /// The version that failed and the retries so far. The halt ends with another version, or one more retry.
    pub attempt: String,
    pub stage: String,
    pub cluster: String,
    pub object: String,
}
