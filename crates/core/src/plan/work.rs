//! What a member is told to do: the objects to write, and those to remove.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::checkpoint::Checkpoint;
use crate::api::identity::Identity;
use crate::api::prerequisite::Prerequisite;
use crate::digest::Digest;
use crate::map::Map;
use crate::problem::Location;
use crate::vault::{Locked, Vault};

/// Everything that one member is to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkSet {
    pub works: Map<Identity, Arc<Work>>,
    /// A removal goes before a work of the same identity.
    pub removals: BTreeMap<Identity, Removal>,
    pub source: String,
    /// Write `source` over another one in the inventory.
    pub claim_source: bool,
    /// A new value for `MemberState::braked_total`.
    pub braked_total: Option<usize>,
    /// A new value for `MemberState::notes`.
    pub notes: Option<Checkpoint>,
    /// The objects to report a `Survey` of.
    pub surveys: BTreeSet<Identity>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub manifest: Arc<Manifest>,
    pub at: Location,
    /// Part of the end state, but not to be written now.
    pub hold: Option<WaitReason>,
    pub recreate: Recreate,
    /// What the manifest's masks stand for.
    pub vault: Arc<Vault>,
}

impl Work {
    /// The same work, not to be written now. A reason that it has already comes first.
    pub(super) fn held(self: &Arc<Self>, reason: WaitReason) -> Arc<Self> {
        if self.hold.is_some() {
            return self.clone();
        }
        Arc::new(Self { hold: Some(reason), ..Self::clone(self) })
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WaitReason {
    #[error("its policy suspends dispatching")]
    Suspended,
    #[error("waiting until the evicted copy on {0} is gone")]
    AwaitingRemoval(String),
    #[error("{0}")]
    Locked(Locked),
    /// Its turn comes with nobody's help.
    #[error("waiting for {0}")]
    Waiting(String),
    #[error("a hook with nothing left to do for this change")]
    Spent,
}

/// What to do when an immutable field changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recreate {
    Never,
    NeedsApproval,
    Allowed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub uid: String,
    pub mode: RemovalMode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalMode {
    Delete,
    /// Delete at the slower pace of failover.
    DeletePaced,
    /// Leave the object, and take our marks off it.
    Orphan,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Text is a tenth the size of a parsed value.
    pub(super) json: Box<str>,
    pub digest: Digest,
    pub api_version: String,
    /// Fields that are set at creation and then left to the member.
    pub ignored: Vec<String>,
    pub overwrite: bool,
    pub wants_recreate: bool,
    /// For a Job with a TTL, what would have to change for it to run again.
    pub run_digest: Option<Digest>,
    /// It has masks for secret values.
    pub is_sealed: bool,
    /// It is a preview, with masks for values that a chart makes at random.
    pub is_generated: bool,
    pub after: Vec<Prerequisite>,
}

impl std::fmt::Debug for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "manifest {}", self.digest.short())
    }
}

impl Manifest {
    /// Its text with one more field in `metadata`, which spares parsing it.
    pub fn text_with(&self, field: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Outline<'a> {
            #[serde(borrow)]
            metadata: &'a serde_json::value::RawValue,
        }
        let metadata = serde_json::from_str::<Outline>(&self.json).ok()?.metadata.get().strip_prefix('{')?;
        let (before, after) = self.json.split_at(metadata.as_ptr() as usize - self.json.as_ptr() as usize);
        Some(format!("{before}{field},{after}"))
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}
