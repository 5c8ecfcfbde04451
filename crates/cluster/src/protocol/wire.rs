//! The lines of protocol 1. Each is one JSON value with one thing that has changed, and any line renews the lease.
//!
//! Hubs and agents of different releases meet, so no name here may change, and a new field needs a default.
//! `wire.json` has a recorded example of every line and field.
//!
//! `Code` and the types taken from `flotilla_core::api` are stored formats themselves. `Manifest`, `Vault` and `Rules`
//! keep their contents private, and so are sent in their own serialised form, which `wire.json` pins too.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::approval::Collateral;
use flotilla_core::api::binding::Health;
use flotilla_core::api::checkpoint::Checkpoint;
use flotilla_core::api::cluster::{Apis, Capacity};
use flotilla_core::api::is_default;
use flotilla_core::api::marks::Stamp;
use flotilla_core::api::quantity::Resources;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::Rules;
use flotilla_core::plan::Manifest;
use flotilla_core::problem::Code;
use flotilla_core::time::Timestamp;
use flotilla_core::vault::Vault;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Nothing counts until the next `Input`. `None` withdraws a work or a removal.
#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Beat,
    Work(Identity, Option<Work>),
    Removal(Identity, Option<Removal>),
    Rules(Rules),
    #[serde(rename = "Directions")]
    Input(Box<Input>),
}

/// Nothing but an `Event` counts until the next `Report`. `None` withdraws what was said of an object.
#[derive(Serialize, Deserialize)]
pub enum ToHub<'a> {
    Beat,
    #[serde(rename = "Deed")]
    Event(Identity, SyncAction),
    #[serde(rename = "Copy")]
    Object(Identity, Option<Box<ObservedObject<'a>>>),
    Outcome(Identity, Option<(Digest, Outcome)>),
    Unschedulable(Identity, Option<Vec<Timestamp>>),
    Apis(Option<Arc<Apis>>),
    Capacity(Option<Arc<Capacity>>),
    Report(Box<Report>),
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub kind: GroupKind,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupKind {
    pub group: Arc<str>,
    pub kind: Arc<str>,
}

// From the hub to the agent.

/// A member's input, less the works, removals and rules, which have lines of their own.
#[derive(Serialize, Deserialize)]
pub struct Input {
    pub generation: u64,
    #[serde(rename = "orders")]
    pub work_set: WorkSet,
    #[serde(rename = "terms")]
    pub settings: Settings,
    #[serde(rename = "census")]
    pub relist_generation: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkSet {
    pub source: String,
    pub claim_source: bool,
    pub braked_total: Option<usize>,
    #[serde(rename = "notes")]
    pub checkpoint: Option<Checkpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub surveys: Vec<Identity>,
}

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub probe_interval: Duration,
    pub grades: Vec<(u32, Resources)>,
    pub observe_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: String,
}

#[derive(Serialize, Deserialize)]
pub struct Work {
    pub manifest: Arc<Manifest>,
    pub at: Location,
    #[serde(rename = "hold")]
    pub wait_reason: Option<WaitReason>,
    pub recreate: Recreate,
    pub vault: Arc<Vault>,
}

#[derive(Serialize, Deserialize)]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
}

#[derive(Serialize, Deserialize)]
pub enum WaitReason {
    Suspended,
    AwaitingRemoval(String),
    Locked(Locked),
    Waiting(String),
    Spent,
}

#[derive(Serialize, Deserialize)]
pub enum Locked {
    NoKey,
    Failed(String),
    Stray,
}

#[derive(Serialize, Deserialize)]
pub enum Recreate {
    Never,
    NeedsApproval,
    Allowed,
}

#[derive(Serialize, Deserialize)]
pub struct Removal {
    pub uid: String,
    #[serde(rename = "manner")]
    pub mode: RemovalMode,
}

#[derive(Serialize, Deserialize)]
pub enum RemovalMode {
    Delete,
    DeletePaced,
    #[serde(rename = "Release")]
    Orphan,
}

// From the agent to the hub.

#[derive(Serialize, Deserialize)]
pub enum SyncAction {
    Created,
    Updated,
    Removed,
    Failed,
    Repairing(String),
}

/// Borrows when it is sent, so that a status is not copied for that.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ObservedObject<'a> {
    pub uid: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
    pub digest: Option<Digest>,
    pub stamp: Cow<'a, Stamp>,
    pub terminating: bool,
    pub paused: bool,
    pub prune_disabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_ordinals: Option<Range<u64>>,
    pub health: Health,
    pub status: Cow<'a, Value>,
    pub trouble: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Guard {
    Label,
    Claims,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done(String),
    Held(String),
    Foreseen(String),
    Failed(Failure),
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    #[serde(default = "Code::unknown", skip_serializing_if = "Code::is_unknown")]
    pub code: Code,
    pub cause: String,
    pub hint: String,
    pub transient: bool,
    pub attempts: u32,
}

/// A member's report, less what has lines of its own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub queued: usize,
    pub generation: u64,
    pub idle: bool,
    pub observed: bool,
    pub probes: Option<Probes>,
    pub version: String,
    pub paused: Option<String>,
    #[serde(rename = "live")]
    pub state: MemberState,
    pub troubles: Vec<Failure>,
    pub capacity_trouble: Option<String>,
    pub applied: u64,
    pub removed: u64,
    /// The first release's agents never send this. Protocol 1 admits them, so it must default to false.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_deletions: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Probes {
    pub failure: Option<ProbeFailure>,
    pub since: Timestamp,
    pub first_run: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ProbeFailure {
    pub kind: ProbeFailureKind,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
pub enum ProbeFailureKind {
    NotReady,
    Unreachable,
    LeaseLapsed,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberState {
    pub answering: bool,
    pub since: Timestamp,
    pub listed: bool,
    pub physical_id: String,
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub braked_total: usize,
    #[serde(rename = "notes")]
    pub checkpoint: Checkpoint,
    #[serde(rename = "has_notes")]
    pub has_checkpoint: bool,
    pub unknown_kinds: Vec<GroupKind>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub surveys: BTreeMap<String, Survey>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    pub collateral: Collateral,
    pub refused_update: Option<Digest>,
}
