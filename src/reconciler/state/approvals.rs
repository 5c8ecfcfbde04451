//! Approvals on their way to the planner: from trailers, the status store, the dashboard and `--allow-prune`.
//!
//! The planner only ever gets a grant that is for the active commit. One from an earlier commit goes out in an
//! [`ApprovalCheck`] against the commits since, and what is left of it comes back as a grant for this one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::approval::{Approval, Deletion};
use flotilla_core::api::binding::Binding;
use flotilla_core::api::identity::BindingKey;
use flotilla_core::api::progress::RolloutState;
use flotilla_core::api::release::{ChartRef, ChartVersion};
use flotilla_core::desired::Desired;
use flotilla_core::map::Map;
use flotilla_core::plan::{Grant, Observed, Options, Plan};
use flotilla_core::problem::printable;
use flotilla_repo::source::CommitId;
use tokio::time::Instant;

use super::environment::Now;
use crate::reconciler::loaded::Loaded;

/// What is held is known only once the members have tried the rest. A busy fleet is not waited for longer than this.
const SETTLING_LIMIT: Duration = Duration::from_secs(30);
const SEEN_LIMIT: usize = 1000;
/// Of the grants that some member has yet to store.
const GRANT_LIMIT: usize = 100;

/// The fleet as it was before a trailer's commit became active.
#[derive(Default)]
pub struct Baseline {
    pub bindings: Map<BindingKey, Arc<Binding>>,
    pub chart_versions: BTreeMap<String, ChartVersion>,
    /// What the status listed as held.
    pub held: Vec<Deletion>,
}

/// What a round planned from, and its plan.
pub struct PlannedFleet<'a> {
    pub branch: &'a str,
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub options: &'a Options,
    pub plan: &'a Plan,
    pub are_members_settled: bool,
}

/// A job for the driver: work out what these trailers and grants cover at `tip`.
pub struct ApprovalCheck {
    pub trailers: Vec<CommitId>,
    pub grants: Vec<Grant>,
    pub branch: String,
    pub tip: String,
    /// The releases whose range has come to mean another chart since the baseline.
    pub drifted_releases: BTreeSet<String>,
    /// What the status listed as held at the baseline.
    pub shown: Vec<Deletion>,
    /// The members as they are, with the baseline's bindings.
    pub observed: Observed,
    pub options: Options,
    /// If not, no approval can cover anything, and no commit is loaded.
    pub may_delete: bool,
}

pub enum NextCheck {
    None,
    /// Start one then, even if the members have not settled.
    DueAt(Instant),
    Start(Box<ApprovalCheck>),
}

#[derive(Default)]
enum CheckState {
    #[default]
    Idle,
    Running,
    /// The next round takes these in.
    Finished(Vec<Grant>),
}

#[derive(Default)]
struct Unchecked {
    trailers: Vec<CommitId>,
    /// From before the first of the trailers.
    baseline: Option<Baseline>,
    grants: Vec<Grant>,
}

impl Unchecked {
    fn is_empty(&self) -> bool {
        self.trailers.is_empty() && self.grants.is_empty()
    }
}

#[derive(Default)]
pub struct Approvals {
    active_commit: String,
    /// The ids of the trailers and approvals that have been received, the oldest first.
    seen: Vec<String>,
    unchecked: Unchecked,
    /// Since when a check has waited for the members to settle.
    waiting_since: Option<Instant>,
    check: CheckState,
    /// For the active commit.
    pub grants: Vec<Grant>,
}

impl Approvals {
    /// Grants for another commit must be checked again.
    pub fn set_active_commit(&mut self, commit: String) {
        self.active_commit = commit;
        for grant in std::mem::take(&mut self.grants) {
            self.add(grant);
        }
    }

    pub fn receive_trailers(&mut self, loaded: &Loaded, baseline: impl FnOnce() -> Baseline) {
        for commit in &loaded.trailers {
            if self.mark_seen(&commit.to_string()) {
                self.unchecked.trailers.push(*commit);
            }
        }
        if !self.unchecked.trailers.is_empty() {
            self.unchecked.baseline.get_or_insert_with(baseline);
        }
    }

    pub fn receive(&mut self, approval: Approval) {
        let grant = Grant::of_list(approval);
        if self.mark_seen(&grant.id) {
            self.add(grant);
        }
    }

    pub fn receive_checked(&mut self, grants: Vec<Grant>) {
        self.check = CheckState::Finished(grants);
    }

    /// Returns whether the id is new.
    fn mark_seen(&mut self, id: &str) -> bool {
        if self.seen.iter().any(|seen| seen == id) {
            return false;
        }
        self.seen.push(id.into());
        keep_last(&mut self.seen, SEEN_LIMIT);
        true
    }

    fn add(&mut self, grant: Grant) {
        if grant.approval.commit == self.active_commit || grant.approval.deletions.is_empty() {
            self.grants.push(grant);
            keep_last(&mut self.grants, GRANT_LIMIT);
        } else {
            self.unchecked.grants.push(grant);
        }
    }

    /// Takes in a check that has ended, and forgets the grants that every member concerned has stored.
    pub fn update_grants(&mut self, observed: &Observed) {
        if let CheckState::Finished(checked) = &mut self.check {
            for grant in std::mem::take(checked) {
                self.add(grant);
            }
            self.check = CheckState::Idle;
        }
        let is_open = |grant: &Grant| observed.live.iter().any(|(name, live)| grant.is_open_on(name, live));
        self.grants.retain(is_open);
        self.unchecked.grants.retain(is_open);
    }

    /// Nothing is being checked or waiting to be.
    pub fn is_idle(&self) -> bool {
        self.unchecked.is_empty() && matches!(self.check, CheckState::Idle)
    }

    /// The plan must be complete, so that it shows what is held.
    pub fn next_check(&mut self, fleet: &PlannedFleet, now: Now) -> NextCheck {
        if self.unchecked.is_empty() || !matches!(self.check, CheckState::Idle) {
            return NextCheck::None;
        }
        let latest = *self.waiting_since.get_or_insert(now.instant) + SETTLING_LIMIT;
        if !fleet.are_members_settled && latest > now.instant {
            return NextCheck::DueAt(latest);
        }
        self.waiting_since = None;
        self.check = CheckState::Running;
        let Unchecked { trailers, baseline, grants } = std::mem::take(&mut self.unchecked);
        let baseline =
            baseline.unwrap_or_else(|| Baseline { bindings: fleet.observed.bindings.clone(), ..Baseline::default() });
        NextCheck::Start(Box::new(ApprovalCheck {
            trailers,
            grants,
            branch: fleet.branch.into(),
            tip: self.active_commit.clone(),
            drifted_releases: drifted_releases(fleet.desired, &baseline.chart_versions),
            shown: baseline.held,
            observed: Observed { bindings: baseline.bindings, ..fleet.observed.clone() },
            options: Options { online: false, grants: Vec::new(), ..fleet.options.clone() },
            may_delete: may_delete(fleet.plan),
        }))
    }
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}

fn may_delete(plan: &Plan) -> bool {
    has_unfinished_rollout(plan) || plan.clusters.values().any(|planned| !planned.deletions.is_empty())
}

pub fn has_unfinished_rollout(plan: &Plan) -> bool {
    let mut statuses = plan.rollouts.values().filter_map(|rollout| rollout.status.as_ref());
    statuses.any(|status| status.state != RolloutState::Complete)
}

/// The releases whose range now means another chart than it did.
fn drifted_releases(desired: &Desired, earlier: &BTreeMap<String, ChartVersion>) -> BTreeSet<String> {
    let mut drifted = BTreeSet::new();
    for rendered in desired.rendered_releases.iter().filter(|rendered| rendered.release.folder.is_none()) {
        let name = rendered.release.name();
        let chart = serde_json::from_value::<ChartRef>(rendered.release.template.object["spec"]["chart"].clone());
        let is_range = !chart.is_ok_and(|chart| chart.is_exact());
        if is_range && earlier.get(&name) != rendered.chart.as_ref() {
            drifted.insert(name);
        }
    }
    drifted
}

/// Logs the deletions that the grant is about to release.
pub fn log_grant(grant: &Grant, observed: &Observed) {
    for deletion in &grant.approval.deletions {
        if observed.live.get(&deletion.cluster).is_some_and(|live| grant.is_open_on(&deletion.cluster, live)) {
            tracing::info!("{}", printable(&format!("approved by {}: {deletion}", grant.approval.by)));
        }
    }
}
