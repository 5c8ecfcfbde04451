//! The state of a member's task, and the helpers that all its steps share.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::plan::WorkSet;
use flotilla_core::plan::readiness::Probes;
use flotilla_core::problem::Code;
use tokio::time::Instant;

use super::effect::Effect;
use super::event::{Now, Observation};
use super::lease::WriterLease;
use super::surveys::Surveys;
use crate::applier::cache::ObjectCache;
use crate::applier::inventory::{Readability, Records};
use crate::applier::messages::{Failure, MemberInput};
use crate::applier::queue::Queue;
use crate::client::ApiError;
use crate::client::discovery::{Discovery, Served};

pub struct Task {
    pub(super) fleet: String,
    /// How many requests about objects may be under way at once.
    pub(super) concurrency: usize,
    pub(super) input: MemberInput,

    // The step under way.
    pub(super) now: Now,
    pub(super) effects: Vec<Effect>,

    // What is known of the member.
    pub(super) probes: Option<Probes>,
    pub(super) discovery: Option<Arc<Discovery>>,
    pub(super) discovery_failure: Option<Failure>,
    /// Another cluster may have come to answer at this address since the last discovery.
    pub(super) is_physical_id_stale: bool,
    pub(super) observation: Option<Result<Observation, ApiError>>,
    /// The relist generation that `observation` is from.
    pub(super) observed_generation: u32,
    pub(super) watches: BTreeMap<GroupKind, KindWatch>,
    /// The set of kinds to watch may have changed.
    pub(super) are_watches_stale: bool,
    pub(super) objects: ObjectCache,
    pub(super) records: Records,
    pub(super) surveys: Surveys,

    // Writing.
    pub(super) queue: Queue,
    pub(super) lease: WriterLease,
    /// Objects were skipped because nothing could be written.
    pub(super) was_denied: bool,
    pub(super) is_storing_inventory: bool,
    pub(super) inventory_failure: Option<InventoryFailure>,
    pub(super) next_paced_delete: Instant,

    // Reporting.
    pub(super) applied: u64,
    pub(super) removed: u64,
    pub(super) next_report: Instant,
    pub(super) was_idle: bool,
}

pub(super) struct KindWatch {
    pub served: Served,
    pub state: WatchState,
    /// The newest resource version that the watch has delivered.
    pub version: u64,
}

pub(super) enum WatchState {
    Listing { since: Instant },
    Current,
    Failed(Failure),
}

impl KindWatch {
    pub fn failure(&self) -> Option<&Failure> {
        match &self.state {
            WatchState::Failed(failure) => Some(failure),
            WatchState::Listing { .. } | WatchState::Current => None,
        }
    }
}

pub(super) struct InventoryFailure {
    pub failure: Failure,
    pub retry_at: Instant,
}

impl Task {
    /// The caller starts what runs from the beginning: probes, discovery, and the watches of records and capacity.
    pub fn new(fleet: &str, concurrency: usize, input: MemberInput, now: Now) -> Self {
        let mut queue = Queue::default();
        queue.add_changes(&WorkSet::default(), &input.work_set);
        Self {
            fleet: fleet.into(),
            concurrency,
            now,
            effects: Vec::new(),
            probes: None,
            discovery: None,
            discovery_failure: None,
            is_physical_id_stale: false,
            observation: None,
            observed_generation: input.relist_generation,
            watches: BTreeMap::new(),
            are_watches_stale: true,
            objects: ObjectCache::default(),
            records: Records::default(),
            surveys: Surveys::default(),
            queue,
            lease: WriterLease::default(),
            was_denied: false,
            is_storing_inventory: false,
            inventory_failure: None,
            next_paced_delete: now.instant,
            applied: 0,
            removed: 0,
            next_report: now.instant,
            was_idle: false,
            input,
        }
    }

    pub(super) fn is_answering(&self) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.failure.is_none())
    }

    pub(super) fn is_connected(&self) -> bool {
        self.is_answering() && self.discovery.is_some() && self.records.readability == Readability::Readable
    }

    /// Has every work and removal looked at again, with no wait for a retry.
    pub(super) fn requeue_all(&mut self) {
        self.requeue_where(|_| true);
    }

    pub(super) fn requeue_where(&mut self, is_affected: impl Fn(&Identity) -> bool) {
        let work_set = &self.input.work_set;
        for identity in work_set.works.keys().chain(work_set.removals.keys()) {
            if is_affected(identity) {
                self.queue.add_without_backoff(work_set, identity);
            }
        }
    }

    /// Words a failure that concerns the whole member, and asks for a probe if the server gave no answer.
    pub(super) fn note_failure(&mut self, code: Code, what: &str, error: &ApiError, earlier_attempts: u32) -> Failure {
        if error.is_unanswered() {
            self.effects.push(Effect::ProbeNow);
        }
        let hint = if error.code == 403 { "grant Flotilla's user the permission" } else { "it will be tried again" };
        Failure {
            code,
            cause: format!("{what}: {error}"),
            hint: hint.into(),
            transient: error.is_transient(),
            attempts: earlier_attempts + 1,
        }
    }
}
