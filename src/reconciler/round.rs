//! What a round came to, for those who show, count or wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_cluster::applier::writer::Writer;
use flotilla_cluster::applier::{Report, SyncEvent};
use flotilla_cluster::client::Api;
use flotilla_core::api::approval::Approval;
use flotilla_core::desired::Desired;
use flotilla_core::plan::Plan;
use flotilla_core::problem::Problem;
use flotilla_core::published::Status;
use flotilla_repo::source::Revision;

pub enum RoundOutcome {
    /// No revision is active, because of these problems.
    NoRevision(Vec<Problem>),
    /// It is not known yet whether another process deploys the fleet.
    LookingForWriter,
    /// Another process deploys the fleet.
    StandingBy {
        writer: Writer,
        /// The writer has been seen to renew its lease, so it is more than the record of a dead process.
        is_alive: bool,
    },
    /// Another writer has come or gone, so the status and the repository must be read again.
    MustRestart,
    Planned(Box<Round>),
}

/// A round in which this process planned the fleet and gave the members their work.
pub struct Round {
    pub status: Status,
    pub snapshot: Arc<Snapshot>,
    /// Every member has been heard from, or waited for long enough.
    pub is_informed: bool,
    /// Nothing more will happen without a commit, a timer, a retry or a change on a member.
    pub is_settled: bool,
    /// Some member fails in a way that may pass by itself.
    pub may_yet_recover: bool,
    /// Some change only waits for its turn, as behind a hook.
    pub is_waiting: bool,
    /// The tip cannot be fetched or does not load, which is not the fault of the active commit.
    pub has_source_trouble: bool,
    /// The status is steady enough, or overdue enough, to be published, logged and alerted on.
    pub is_reportable: bool,
    /// The evictions that began in this round, by the cluster that they leave.
    pub evictions: BTreeMap<String, Vec<Eviction>>,
    /// What members have done to objects since the last round.
    pub sync_events: Vec<SyncEvent>,
    /// How long planning took, if the whole fleet was planned.
    pub full_plan_duration: Option<Duration>,
    /// What to say if there is no more time to wait.
    pub outstanding: Vec<Problem>,
    /// How many objects the members have written since their tasks started.
    pub applied: u64,
    pub removed: u64,
}

pub struct Eviction {
    pub template: String,
    /// The clusters that the template is placed on now.
    pub destinations: Vec<String>,
}

/// What one round worked from, and its plan.
pub struct Snapshot {
    pub revision: Revision,
    /// The commit, or a folder's digest.
    pub id: String,
    pub fetched_at: Instant,
    pub desired: Arc<Desired>,
    pub plan: Plan,
    pub members: BTreeMap<String, (Arc<Api>, Arc<Report>)>,
}

impl Snapshot {
    /// Names exactly what is held, so that an approval cannot cover anything that its giver did not see.
    pub fn held_digest(&self) -> String {
        let held = self.plan.approvable().cloned().collect();
        Approval::new(&self.id, "", Default::default(), held).digest().short()
    }
}
