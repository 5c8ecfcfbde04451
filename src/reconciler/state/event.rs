//! What can happen to the loop.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_cluster::applier::Report;
use flotilla_cluster::client::cluster_api::Listing;
use flotilla_core::api::approval::Approval;
use flotilla_core::api::identity::Identity;
use flotilla_core::desired::MemberReleases;
use flotilla_core::plan::Grant;
use flotilla_core::published::Status;

use super::earlier_revisions::RevisionReply;
use crate::reconciler::loaded::Fetched;
use crate::status::RecordedDecisions;

pub enum Event {
    /// Time for a round, because a timer has run out or other events have come.
    Tick,
    /// The effects of the round so far have been carried out.
    ContinueRound,
    /// The source was asked. A new revision becomes active, or is refused.
    Fetched(Box<Fetched>),
    /// Cluster API lists other clusters than before.
    ClustersListed(Listing),
    /// The decisions that the status store has now.
    StoredDecisions(StoredDecisions),
    /// The dashboard's decisions that the status branch cannot keep, as they would need a signature there.
    UnsignedDecisions(RecordedDecisions),
    /// `sync` is about to end with this status.
    SyncFinished(Box<Status>),
    Fleet(FleetEvent),
}

/// These mean nothing until a revision is active, and are dropped before then.
pub enum FleetEvent {
    Reported {
        cluster: String,
        report: Arc<Report>,
    },
    /// The cluster's context now leads to another server, so its task must be replaced.
    MemberMoved {
        cluster: String,
    },
    /// From the dashboard or `--allow-prune`.
    Approved(Approval),
    /// The templates that someone wants explained.
    TraceRequested(BTreeSet<Identity>),
    /// Watches lag, so only a new list is sure to show the pods that have just started.
    RelistRequested,
    ChartRendered,
    ReleasesReported {
        cluster: String,
        releases: MemberReleases,
    },
    ScriptAnswered,
    EarlierRevisionsLoaded(Arc<RevisionReply>),
    ApprovalsChecked(Vec<Grant>),
    SharingReported(SharingReport),
}

#[derive(Clone, Default, PartialEq)]
pub struct StoredDecisions {
    pub decided: RecordedDecisions,
    /// A line about each decision that does not count, for lack of a signature.
    pub ignored: Vec<String>,
}

/// How the copying of endpoints between members is going.
pub struct SharingReport {
    /// All that can be done for the newest routes has been done.
    pub is_settled: bool,
    /// Each is a cluster and a cause.
    pub failures: Vec<(String, String)>,
}
