//! Everything that a member's task can ask to be done, as data.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::quantity::Resources;
use serde_json::Value;
use tokio::time::Instant;

use super::event::Attempt;
use crate::applier::messages::SyncAction;
use crate::applier::records::RecordWrite;
use crate::applier::request::Request;
use crate::client::discovery::{Discovery, Served};

pub enum Effect {
    /// Apply, remove or compare one object.
    Send(Attempt, Request),
    /// Find what deleting each of these objects would take along.
    Survey {
        discovery: Arc<Discovery>,
        subjects: Vec<SurveySubject>,
    },
    StoreInventory(RecordWrite),
    /// Take or renew the writer record. Only one renewal is under way at a time.
    RenewWriterRecord(RecordWrite),
    /// Let the client write until this long after the last renewal began.
    OpenFence {
        after_renewal: Duration,
    },
    /// Stop the client's writes, including those of requests under way.
    CloseFence,
    /// Tell the client whether the member is paused, so that requests under way stop too.
    SetPaused(bool),
    /// List and watch our objects of one kind, in place of any earlier watch of that kind.
    StartWatch(GroupKind, Served),
    StopWatch(GroupKind),
    WatchStorageClasses,
    /// List and watch nodes, pods and quotas, in place of the earlier watches of them.
    WatchCapacity {
        relist_generation: u32,
        grades: Vec<(u32, Resources)>,
    },
    ProbeNow,
    DiscoverNow,
    AddToHistory(Identity, SyncAction),
    /// Publish `Task::report`. The caller builds the report, since the time that takes sets the gap until the next.
    Report,
    /// Send `Event::Advance` at this time, unless one is sent earlier.
    WakeAt(Instant),
}

pub struct SurveySubject {
    pub identity: Identity,
    pub uid: String,
    pub object: Value,
}
