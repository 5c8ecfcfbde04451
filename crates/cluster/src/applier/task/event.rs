//! Everything that a member's task learns from outside.

use std::sync::Arc;

use flotilla_core::api::approval::Collateral;
use flotilla_core::api::cluster::Capacity;
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::map::Map;
use flotilla_core::plan::readiness::ProbeFailure;
use flotilla_core::time::Timestamp;
use jiff::SignedDuration;
use tokio::time::Instant;

use crate::applier::live::LiveObject;
use crate::applier::messages::MemberInput;
use crate::applier::queue::Intent;
use crate::applier::records::Record;
use crate::applier::request::Reply;
use crate::applier::writer::Renewal;
use crate::client::discovery::Discovery;
use crate::client::{ApiError, WatchEvent};

/// The clocks, and the facts that change with no event, as read just before a step.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub time: Timestamp,
    /// How far the API server's clock is ahead of `time`.
    pub server_clock_lead: SignedDuration,
    /// The member's client lets writes out, since this process holds the writer record or needs none.
    pub is_fence_open: bool,
    /// The process that `Task::other_writer` names ran on this machine, and has ended.
    pub has_other_writer_ended: bool,
}

impl Now {
    /// A time of this machine as the API server would have it, so that processes on several machines agree.
    pub fn on_servers_clock(&self, time: Timestamp) -> Timestamp {
        time.checked_add(self.server_clock_lead).unwrap_or(time)
    }

    pub fn server_time(&self) -> Timestamp {
        self.on_servers_clock(self.time)
    }
}

pub enum Event {
    /// Start whatever can start. Comes after each batch of other events, and at the time of `Effect::WakeAt`.
    Advance,
    Input(Box<MemberInput>),
    /// A script or webhook has answered, so more health and status may be known.
    ScriptsAnswered,
    /// `None` if the probe succeeded.
    Probed(Option<ProbeFailure>),
    Discovered(Result<Arc<Discovery>, ApiError>),
    Observed {
        relist_generation: u32,
        result: Result<Observation, ApiError>,
    },
    Records(WatchEvent<Record>),
    Objects {
        kind: GroupKind,
        api_version: Arc<str>,
        change: WatchEvent<LiveObject>,
    },
    /// Each class as its name if it binds late, and as `None` if not.
    StorageClasses(WatchEvent<Option<String>>),
    /// The result of `Effect::Send`.
    Finished(Attempt, Reply),
    /// The result of `Effect::Survey`.
    Surveyed(Vec<Surveyed>),
    /// The result of `Effect::StoreInventory`.
    InventoryStored(Result<Record, ApiError>),
    /// The result of `Effect::RenewWriterRecord`.
    Renewed(Result<Renewal, ApiError>),
    /// The result of `Effect::Report`.
    Reported {
        began: Instant,
    },
}

/// What a request was sent for. The input may have changed by the time of the reply.
pub struct Attempt {
    pub identity: Identity,
    pub intent: Intent,
}

/// A summary of the member's nodes, pods and quotas.
pub struct Observation {
    pub capacity: Arc<Capacity>,
    pub unschedulable: Map<Identity, Vec<Timestamp>>,
}

pub struct Surveyed {
    pub identity: Identity,
    pub uid: String,
    pub result: Result<Collateral, ApiError>,
}
