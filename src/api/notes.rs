//! What the planner has a member remember in its inventory. A step is taken only once the member has stored it,
//! so that no crash can repeat or skip one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::is_default;
use super::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Rises by one with each change. A member ignores a change to any but the notes that it has.
    pub serial: u64,
    /// For each rollout policy, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub rollouts: BTreeMap<String, Standing>,
    /// For each release that has hooks, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub releases: BTreeMap<String, HookRun>,
}

/// The hooks of one change to a release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookRun {
    /// Digest of the render.
    pub change: String,
    pub is_upgrade: bool,
    pub is_complete: bool,
    /// By event and object.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: BTreeMap<String, HookEnd>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookEnd {
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: bool,
}

/// Where one cluster stands in a rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// What it is to run.
    pub version: Version,
    /// Set until that version has been healthy for its soak time.
    #[serde(skip_serializing_if = "is_default")]
    pub trial: Option<Trial>,
    /// What it would return to. Set until the rollout is complete.
    #[serde(skip_serializing_if = "is_default")]
    pub good: Option<Version>,
    /// The objects that came after `good`, and so may be deleted in a return to it.
    #[serde(skip_serializing_if = "is_default")]
    pub added: BTreeSet<String>,
    /// Digests of the copies that were unhealthy before. One that has not changed says nothing of the change.
    #[serde(skip_serializing_if = "is_default")]
    pub excused: BTreeSet<String>,
    /// The digest of a version that an abort took back.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: String,
    /// Every cluster keeps this, so that losing the one that failed does not lift it.
    #[serde(skip_serializing_if = "is_default")]
    pub halt: Option<Halt>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    /// Of the rollout's manifests for this cluster, replica counts aside.
    pub digest: String,
    #[serde(flatten)]
    pub edition: Edition,
}

/// What an earlier version can be rendered from again.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Edition {
    /// Empty if it is not known.
    pub commit: String,
    /// What each release's range resolved to.
    #[serde(skip_serializing_if = "is_default")]
    pub charts: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trial {
    pub since: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_relapsed: bool,
    /// It has soaked already, and only needs to be healthy again.
    #[serde(skip_serializing_if = "is_default")]
    pub has_passed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Halt {
    /// Digest of the commit, the change and the number of retries. The halt ends when one of them moves.
    pub attempt: String,
    pub stage: String,
    pub cluster: String,
    pub object: String,
}
