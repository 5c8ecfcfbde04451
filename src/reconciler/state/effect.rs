//! What the state asks of the driver. Effects are carried out in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::applier::MemberInput;
use flotilla_cluster::applier::writer::Claim;
use flotilla_cluster::client::Api;
use flotilla_cluster::services::MemberImports;
use flotilla_core::api::release_record::HelmName;
use flotilla_core::plan::ReleaseOrder;
use flotilla_core::published::Status;
use flotilla_repo::source::Revision;
use tokio::time::Instant;

use super::approvals::ApprovalCheck;
use super::earlier_revisions::RevisionRequest;
use crate::reconciler::round::{RoundOutcome, Snapshot};

pub enum Effect {
    /// `api` has not connected yet. The state only passes it on, and never sends a request through it.
    StartMember {
        api: Arc<Api>,
        input: MemberInput,
    },
    /// Deletes nothing on the cluster.
    StopMember {
        cluster: String,
    },
    SendInput {
        cluster: String,
        input: MemberInput,
    },
    /// Answered by [`super::event::FleetEvent::ReleasesReported`], as the next one is.
    ReadReleases {
        cluster: String,
    },
    /// Replaces the member's earlier orders.
    DirectReleases {
        cluster: String,
        orders: BTreeMap<HelmName, ReleaseOrder>,
    },
    /// Have the members' writer records name this commit from their next renewal.
    ClaimCommit {
        claim: Arc<Claim>,
        commit: String,
    },
    ShareServices(BTreeMap<String, MemberImports>),
    UpdateSearch(Arc<Snapshot>),

    /// Answered by [`super::event::FleetEvent::EarlierRevisionsLoaded`].
    LoadEarlierRevisions(RevisionRequest),
    /// Answered by [`super::event::FleetEvent::ApprovalsChecked`].
    CheckApprovals(Box<ApprovalCheck>),
    ForgetUnusedCharts,

    /// Record in the state folder that this revision is the last good one.
    Pin(Revision),
    Publish(Arc<Status>),
    /// Drop the status that has not been published yet, because another writer's may be newer.
    DiscardStatus,
    /// Read the status store's decisions again.
    RefreshDecisions,

    /// Tick at this time at the latest. Each tick cancels the wakes that were asked for before it.
    WakeAt(Instant),
    /// Like `WakeAt`, counted from the end of this round.
    WakeAfter(Duration),
    /// For this long, a report that only shows progress through a long queue is no reason to tick.
    BatchReportsFor(Duration),
    /// Send [`super::event::Event::ContinueRound`] next. A round pauses so that stopping a member does not wait for a
    /// plan, nor a member's input for the status.
    ContinueRound,
    /// The last effect of every round.
    EndRound(RoundOutcome),
}
