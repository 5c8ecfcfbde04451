//! What a member's task is told, and what it reports. `protocol::wire` has the forms that go to and from agents.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::cluster::{Apis, Capacity};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::quantity::Resources;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::Interpreter;
use flotilla_core::map::Map;
use flotilla_core::plan::readiness::Probes;
use flotilla_core::plan::{MemberState, WorkSet};
use flotilla_core::problem::Code;

use super::writer::{Role, WriterState};

/// The newest of everything that a member is told. Older values are dropped unread.
#[derive(Clone)]
pub struct MemberInput {
    /// Rises with each change, and comes back in [`Report::generation`].
    pub generation: u64,
    pub work_set: Arc<WorkSet>,
    pub interpreter: Arc<Interpreter>,
    pub settings: MemberSettings,
    /// When this changes, nodes and pods are listed again, and the member is not idle until they are.
    pub relist_generation: u32,
}

#[derive(Clone, PartialEq)]
pub struct MemberSettings {
    pub probe_interval: Duration,
    /// Each resource model's grade, with the least that a node of that grade has free.
    pub grades: Vec<(u32, Resources)>,
    /// Say what would be written, and write nothing.
    pub observe_only: bool,
    /// The Cluster's name. An inventory that names neither this nor `former_name` is another member's.
    pub cluster: String,
    pub former_name: String,
    /// The Cluster's `spec.id`.
    pub id: String,
    pub role: Role,
}

/// What came of one work or removal.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The member has what was asked for. The note is empty unless there is something to know.
    Done(String),
    /// Someone asked for no writes.
    Held(String),
    /// What would be done, if Flotilla were not only observing.
    Foreseen(String),
    /// Boxed, since every copy has an outcome and few have failed.
    Failed(Box<Failure>),
}

impl Outcome {
    pub fn failed(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub code: Code,
    pub cause: String,
    pub hint: String,
    /// The failure may pass with no change to Git or to the cluster's settings.
    pub transient: bool,
    pub attempts: u32,
}

impl Failure {
    pub(crate) fn permanent(code: Code, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, cause: cause.into(), hint: hint.into(), transient: false, attempts: 0 }
    }

    pub(crate) fn transient(code: Code, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { transient: true, ..Self::permanent(code, cause, hint) }
    }
}

/// Something that a member did to one object.
pub struct SyncEvent {
    pub cluster: String,
    pub identity: Identity,
    pub kind: SyncAction,
}

#[derive(Debug, PartialEq)]
pub enum SyncAction {
    Created,
    Updated,
    Removed,
    Failed,
    /// The member is about to undo what this field manager did.
    Repairing(String),
}

#[derive(Clone, Default, PartialEq)]
pub struct Report {
    /// How many objects wait for their turn or have a request under way.
    pub queued: usize,
    /// The generation of the input that the report reflects.
    pub generation: u64,
    /// Nothing is queued or under way. Retries may be scheduled.
    pub idle: bool,
    /// The member's objects and capacity have been read, or could not be.
    pub observed: bool,
    pub probes: Option<Probes>,
    /// The version of Kubernetes.
    pub version: String,
    pub apis: Option<Arc<Apis>>,
    pub capacity: Option<Arc<Capacity>>,
    /// The note of the emergency stop, while that is set.
    pub paused: Option<String>,
    pub live: Arc<MemberState>,
    /// For each work or removal, the digest of what was asked and the outcome.
    pub outcomes: Map<Identity, (Digest, Outcome)>,
    /// What keeps the member from seeing or recording everything.
    pub troubles: Vec<Failure>,
    pub capacity_trouble: Option<String>,
    pub applied: u64,
    pub removed: u64,
    /// The task surveys what a deletion would take along, and stores approvals. The first release's agents speak the
    /// same protocol, do neither and never send this, so the planner holds every deletion on their members.
    pub checks_deletions: bool,
    pub writer: WriterState,
}
