//! What a member stores of each Helm release, in a Secret: its last revisions, and its delete hooks.
//!
//! The serde names are format. These types hold passwords, so none of them can be printed.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::identity::Identity;
use super::is_default;
use crate::digest::Digest;
use crate::time::Timestamp;
use crate::vault::Vault;

pub const FORMAT: u32 = 1;
/// A rollout can return to any of these as it was. An older one is rendered again.
pub const KEPT_REVISIONS: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseRecord {
    pub format: u32,
    pub name: HelmName,
    /// The HelmRelease, as `namespace/name`.
    pub release: String,
    /// Random. It keeps masks and digests from giving a short password away.
    pub salt: String,
    /// The newest first.
    pub revisions: Vec<Revision>,
    pub delete_hooks: DeleteHooks,
    pub removal: Removal,
}

/// A release as Helm names it. It outlasts a renaming of the HelmRelease.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HelmName {
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for HelmName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    pub number: u32,
    /// As the preview that it was made for has them.
    pub inputs: Digest,
    pub event: RevisionEvent,
    pub chart_version: String,
    /// `None` if the member gets the preview as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own: Option<OwnObjects>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub draws: Vec<Draw>,
}

/// How a revision came about, which decides its hooks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RevisionEvent {
    #[default]
    Install,
    Upgrade,
    Rollback,
    /// It was running already, just as it is rendered.
    Adoption,
    /// It upgrades what the `helm` program had installed.
    UpgradeFromHelm,
}

/// How a member's own render differs from the preview.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnObjects {
    /// With masks.
    pub changed: Vec<Value>,
    pub dropped: Vec<Identity>,
    /// `changed` is all that there is.
    #[serde(skip_serializing_if = "is_default")]
    pub is_whole: bool,
    pub vault: Vault,
}

/// The result of one call of a template function such as `randAlphaNum` or `genCA`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Draw {
    /// The name of the template's file.
    pub file: String,
    pub function: String,
    /// A digest of the function and its arguments, apart from keys and authorities.
    pub recipe: String,
    /// How many calls with this file and recipe came before it.
    pub position: usize,
    /// A digest of the keys and authorities among the arguments.
    pub signer: String,
    pub value: Value,
    pub drawn_at: Timestamp,
}

/// Their final manifests, kept for the time when Git no longer has the release.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeleteHooks {
    /// `None` if there are none.
    pub digest: Option<Digest>,
    /// In the order in which they run.
    pub objects: Vec<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Removal {
    pub step: RemovalStep,
    /// The hooks that have succeeded, by event and object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ended: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemovalStep {
    #[default]
    NotBegun,
    PreDeleteHooks,
    /// The objects may go, and the post-delete hooks follow.
    Deleting,
}
