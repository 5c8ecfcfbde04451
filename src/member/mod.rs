//! One task for each cluster: it observes, applies and prunes toward the newest orders, and decides nothing.

mod api;
mod apply;
pub mod capacity;
pub mod catalogue;
pub mod cluster_api;
mod connect;
mod discovery;
pub mod enrol;
mod fields;
mod foresee;
mod gate;
mod hub;
mod live;
mod object;
mod observer;
pub mod permissions;
mod probe;
mod queue;
pub mod records;
mod rehearse;
pub mod relay;
mod remote;
mod remove;
mod task;
pub mod tunnel;
mod verdict;
mod watch;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, watch as channel};

pub use api::{Api, ApiError, Call, encode};
pub use apply::for_the_wire;
pub use connect::{Access, context_names, hub_for, read_secret, secret_text};
pub use discovery::collection_path;
pub use fields::is_applied_by_us;
pub use gate::{Gate, Moment};
pub use hub::HubAccess;
pub use rehearse::rehearse;
pub use watch::{Change, follow, follow_as, list, version_of};

use crate::api::cluster::{Apis, Capacity, Cluster};
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::api::map::Map;
use crate::api::quantity::Resources;
use crate::interpret::{Executor, Interpreter};
use crate::plan::readiness::Probes;
use crate::plan::{Live, Orders};

/// The newest of everything that a member is told. Older values are dropped unread.
#[derive(Clone)]
pub struct Directions {
    pub generation: u64,
    pub orders: Arc<Orders>,
    pub interpreter: Arc<Interpreter>,
    pub terms: Terms,
    /// When this changes, nodes and pods are listed anew, and the member is not idle until they are.
    pub census: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub probe_interval: Duration,
    /// The least that a node of each resource model has free.
    pub grades: Vec<(u32, Resources)>,
    /// Say what would be written, and write nothing.
    pub observe_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// The member has what was asked for. The note is empty unless there is something to know.
    Done(String),
    /// Someone asked for no writes.
    Held(String),
    /// What would be done, if Flotilla were not only observing.
    Foreseen(String),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub hint: String,
    /// It may pass with no change to Git or to the cluster's settings.
    pub transient: bool,
    pub attempts: u32,
}

impl Failure {
    fn lasting(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { cause: cause.into(), hint: hint.into(), transient: false, attempts: 0 }
    }

    fn passing(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { transient: true, ..Self::lasting(cause, hint) }
    }
}

/// Something that a member did to one object.
pub struct Deed {
    pub cluster: String,
    pub identity: Identity,
    pub kind: DeedKind,
}

#[derive(Serialize, Deserialize)]
pub enum DeedKind {
    Created,
    Updated,
    Removed,
    Failed,
    /// It is about to undo what this manager did.
    Repairing(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub queued: usize,
    /// The directions that it reflects.
    pub generation: u64,
    /// Nothing is queued or under way. Retries may be scheduled.
    pub idle: bool,
    /// Its objects and its capacity have been read, or could not be.
    pub observed: bool,
    pub probes: Option<Probes>,
    pub version: String,
    #[serde(skip)]
    pub apis: Option<Arc<Apis>>,
    #[serde(skip)]
    pub capacity: Option<Arc<Capacity>>,
    pub paused: Option<String>,
    pub live: Arc<Live>,
    /// For each work or removal, the outcome and the digest of what was asked.
    #[serde(skip)]
    pub outcomes: Map<Identity, (Digest, Outcome)>,
    /// What keeps the member from seeing or recording everything.
    pub troubles: Vec<Failure>,
    pub capacity_trouble: Option<String>,
    pub applied: u64,
    pub removed: u64,
}

/// Stops a task when it is dropped.
pub struct Background(tokio::task::JoinHandle<()>);

impl Background {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The handle of a member's task.
pub struct Member {
    pub api: Arc<Api>,
    pub directions: channel::Sender<Directions>,
    pub reports: channel::Receiver<Arc<Report>>,
    task: Background,
}

impl Member {
    pub fn start(
        api: Arc<Api>,
        executor: Executor,
        first: Directions,
        reported: Arc<Notify>,
        deeds: mpsc::Sender<Deed>,
    ) -> Self {
        let (directions, told) = channel::channel(first);
        let (reporter, reports) = channel::channel(Arc::<Report>::default());
        let report = move |report| {
            if **reporter.borrow() != report {
                reporter.send_replace(Arc::new(report));
                reported.notify_one();
            }
        };
        let task = match api.dock() {
            Some(dock) => Background::spawn(remote::run(api.clone(), dock.clone(), told, deeds, report)),
            None => Background::spawn(task::run(api.clone(), executor, told, deeds, report)),
        };
        Self { directions, reports, task, api }
    }

    /// Whether this task can go on for `cluster`, or must be replaced.
    pub fn serves(&self, cluster: &Cluster) -> bool {
        let (old, new) = (&self.api.cluster.spec, &cluster.spec);
        !self.task.0.is_finished()
            && (&self.api.cluster.context, &old.secret_ref, &old.api_endpoint)
                == (&cluster.context, &new.secret_ref, &new.api_endpoint)
            && (&old.proxy_url, old.insecure_skip_tls_verification)
                == (&new.proxy_url, new.insecure_skip_tls_verification)
            && (&self.api.cluster.discovered_in, &old.impersonator_secret_ref)
                == (&cluster.discovered_in, &new.impersonator_secret_ref)
            && self.api.cluster.is_pull() == cluster.is_pull()
            && (!cluster.is_pull() || (&old.id, self.api.cluster.agents_since()) == (&new.id, cluster.agents_since()))
    }
}

/// 250 ms, doubling up to `longest`.
pub fn backoff(attempts: u32, longest: Duration) -> Duration {
    (Duration::from_millis(125) * (1 << attempts.clamp(1, 16))).min(longest)
}
