//! What the state is given besides events: the time, its settings, and the caches that it may ask.

use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::client::Access;
use flotilla_core::desired::Charts;
use flotilla_core::interpret::Calls;
use flotilla_core::time::{self, Timestamp};
use tokio::time::Instant;

use crate::reconciler::settings::PruneSettings;

/// One moment on both clocks. Waits use the monotonic one, and whatever is stored or published uses the wall clock.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: Timestamp,
    pub instant: Instant,
}

impl Now {
    /// The wall clock in whole seconds, as plans and Kubernetes have it.
    pub fn second(self) -> Timestamp {
        time::at_second(self.wall.as_second())
    }

    /// When the wall clock will show `time`, or now if that has passed.
    pub fn instant_of(self, time: Timestamp) -> Instant {
        self.instant + Duration::try_from(time.duration_since(self.wall)).unwrap_or_default()
    }

    /// `None` once `deadline` has come.
    pub fn upcoming(self, deadline: Instant) -> Option<Instant> {
        (deadline > self.instant).then_some(deadline)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    /// Publishes the status as it changes.
    Run,
    /// Publishes the status once, at the end.
    Sync,
}

impl Command {
    /// As the writer record names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Sync => "sync",
        }
    }
}

pub struct Environment {
    pub command: Command,
    pub access: Arc<Access>,
    pub prune: PruneSettings,
    /// Pull members' agents can connect.
    pub takes_agents: bool,
    /// Commits and decisions count only with a listed key's signature.
    pub needs_signatures: bool,
    /// Answers from memory, or says Pending. [`super::event::Event::ChartRendered`] follows.
    pub charts: Box<dyn Charts + Send + Sync>,
    /// Answers from memory, or says Pending. [`super::event::Event::ScriptAnswered`] follows.
    pub scripts: Arc<dyn Calls>,
    /// Read only to measure how long a full plan takes.
    pub stopwatch: fn() -> Instant,
}

impl Environment {
    pub fn observes_only(&self) -> bool {
        self.access.writes.observe_only
    }

    pub fn discovers_clusters(&self) -> bool {
        self.access.credentials.cluster_api.is_some()
    }
}
