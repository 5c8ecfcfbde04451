//! The loop's side of one member: what it was told, what it has said, and how long to wait for it.
//!
//! A member gets no work until it has shown that it is the cluster that is meant, and nothing that another cluster says
//! in its place reaches the planner.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::applier::writer::WriterState;
use flotilla_cluster::applier::{Failure, MemberInput, MemberSettings, Outcome, Report, capacity};
use flotilla_cluster::client::Api;
use flotilla_core::api::cluster::{Cluster, ClusterStatus, Condition};
use flotilla_core::api::fleet::FailoverSettings;
use flotilla_core::api::identity::Identity;
use flotilla_core::api::release_record::HelmName;
use flotilla_core::interpret::Interpreter;
use flotilla_core::map;
use flotilla_core::plan::readiness::{self, FailureKind, ProbeFailure, Probes};
use flotilla_core::plan::{MemberState, ReleaseOrder, WorkSet};
use flotilla_core::time::Timestamp;
use tokio::time::Instant;

use super::environment::Now;
use super::planning::Planning;

/// While a member has more than this to do, its next report will soon lead to a round anyway.
pub const LONG_QUEUE: usize = 100;
/// How long first placements wait for a member that refuses connections, is silent, or is listing its objects.
const WAIT_REFUSED: Duration = Duration::from_secs(2);
const WAIT_SILENT: Duration = Duration::from_secs(6);
const WAIT_LISTING: Duration = Duration::from_secs(20);
/// How long a failure may last before the member counts as having done what it can.
const PATIENCE_PERMANENT: Duration = Duration::from_secs(1);
const PATIENCE_UNREACHABLE: Duration = Duration::from_secs(3);
const PATIENCE_TRANSIENT: Duration = Duration::from_secs(15);

/// By the cluster's name.
pub type Links = BTreeMap<String, Link>;

/// Whether the cluster that answers is the one that is meant.
#[derive(PartialEq)]
enum Verified {
    NotYet,
    Yes {
        /// The name that the cluster's inventory has, if the Cluster was renamed since.
        former_name: Option<String>,
    },
    No {
        cause: String,
        since: Timestamp,
    },
}

pub struct Link {
    pub api: Arc<Api>,
    /// What the member was last told.
    input: MemberInput,
    /// The member's newest report, which the next round takes.
    newest: Arc<Report>,
    /// The last report that a round took, as the member sent it.
    taken: Arc<Report>,
    /// What is planned from: `taken`, or if another cluster answers, a report that this one cannot be reached.
    pub report: Arc<Report>,
    verified: Verified,
    /// This is a Pull member, and this process takes no agents.
    pub is_out_of_reach: bool,
    /// The cluster's context now leads to another server.
    pub has_moved: bool,
    /// When the Ready condition flips if the probes go on as they are.
    pub ready_flips_at: Option<Timestamp>,
    /// Its records of releases have been asked for since it last began to answer.
    pub has_read_releases: bool,
    pub release_orders: BTreeMap<HelmName, ReleaseOrder>,
    started: Instant,
    was_observed: bool,
    was_listed: bool,
    /// When the member last began to fail, or made progress while failing.
    failing_since: Option<Instant>,
    /// The objects that fail, each with how long its failure is waited out.
    failing: HashMap<Identity, Duration>,
}

impl Link {
    pub fn new(api: Arc<Api>, input: MemberInput, takes_agents: bool, now: Now) -> Self {
        Self {
            is_out_of_reach: api.cluster.is_pull() && !takes_agents,
            api,
            input,
            // Not the same `Arc` as `taken`, so that the first round records even a member that has said nothing.
            newest: Arc::default(),
            taken: Arc::default(),
            report: Arc::default(),
            verified: Verified::NotYet,
            has_moved: false,
            ready_flips_at: None,
            has_read_releases: false,
            release_orders: BTreeMap::new(),
            started: now.instant,
            was_observed: false,
            was_listed: false,
            failing_since: None,
            failing: HashMap::new(),
        }
    }

    pub fn is_push(&self) -> bool {
        !self.api.cluster.is_pull()
    }

    /// Whether the member's task can go on for `cluster`. If not, it must be replaced.
    pub fn serves(&self, cluster: &Cluster) -> bool {
        !self.has_moved && self.api.cluster.is_reached_like(cluster)
    }

    pub fn receive(&mut self, report: Arc<Report>) {
        self.newest = report;
    }

    /// Takes the newest report, and tells `planning` which outcomes it changes. Returns whether [`Self::report`] is new.
    ///
    /// `impostor` says what answers in this cluster's place, if anything does. It is asked about each new report, and
    /// with `must_verify` about an old one too, since Git may have changed the answer.
    pub fn take_report(
        &mut self,
        planning: &mut Planning,
        must_verify: bool,
        impostor: impl FnOnce(&MemberState) -> Option<String>,
        now: Now,
    ) -> bool {
        // Silence that is Flotilla's own doing must not lead to a failover.
        if self.is_out_of_reach {
            return false;
        }
        let is_new = !Arc::ptr_eq(&self.newest, &self.taken);
        if !is_new && !must_verify {
            return false;
        }
        self.taken = self.newest.clone();
        let has_new_verdict = self.verify(impostor, now);
        if !is_new && !has_new_verdict {
            return false;
        }
        let report = self.screened_report();
        self.mark_changed_outcomes(&report, planning);
        let has_progressed = report.applied != self.report.applied || report.removed != self.report.removed;
        self.report = report;
        self.was_observed |= self.report.observed;
        self.was_listed |= self.report.live.listed;
        if self.patience().is_none() {
            self.failing_since = None;
        } else if has_progressed || self.failing_since.is_none() {
            self.failing_since = Some(now.instant);
        }
        true
    }

    /// Returns whether the verdict has changed. The last one stands while the member does not answer.
    fn verify(&mut self, impostor: impl FnOnce(&MemberState) -> Option<String>, now: Now) -> bool {
        let live = &self.taken.live;
        if !live.answering || !live.has_notes || self.taken.apis.is_none() {
            return false;
        }
        let verdict = match (impostor(live), &self.verified) {
            (Some(cause), Verified::No { since, .. }) => Verified::No { cause, since: *since },
            (Some(cause), _) => Verified::No { cause, since: now.second() },
            (None, _) => {
                Verified::Yes { former_name: live.cluster.clone().filter(|name| *name != self.api.cluster.name) }
            }
        };
        let has_changed = verdict != self.verified;
        self.verified = verdict;
        has_changed
    }

    fn screened_report(&self) -> Arc<Report> {
        let Verified::No { cause, since } = &self.verified else { return self.taken.clone() };
        let failure = ProbeFailure { kind: FailureKind::NotReady, message: cause.clone() };
        let physical_id = self.taken.live.physical_id.clone();
        Arc::new(Report {
            generation: self.taken.generation,
            probes: Some(Probes { failure: Some(failure), since: *since, first_run: false }),
            live: Arc::new(MemberState { since: *since, physical_id, ..MemberState::default() }),
            ..Report::default()
        })
    }

    fn mark_changed_outcomes(&mut self, new: &Report, planning: &mut Planning) {
        for (identity, outcome) in map::changes(&self.report.outcomes, &new.outcomes) {
            planning.mark_status_stale(identity);
            if let Some((_, Outcome::Failed(failure))) = outcome {
                self.failing.insert(identity.clone(), patience_with(failure));
            } else {
                self.failing.remove(identity);
            }
        }
    }

    /// What answers in the place of the cluster that is meant.
    pub fn impostor(&self) -> Option<&str> {
        if let Verified::No { cause, .. } = &self.verified { Some(cause) } else { None }
    }

    fn is_verified(&self) -> bool {
        matches!(self.verified, Verified::Yes { .. })
    }

    /// `None` until the member has shown that it is the one that is meant. Another cluster's writer is no rival.
    pub fn writer(&self) -> Option<&WriterState> {
        self.is_verified().then_some(&self.taken.writer)
    }

    /// Whether anything answers, even an impostor.
    pub fn is_answering(&self) -> bool {
        self.taken.live.answering
    }

    pub fn probe_failure(&self) -> Option<&ProbeFailure> {
        self.report.probes.as_ref()?.failure.as_ref()
    }

    pub fn was_ever_listed(&self) -> bool {
        self.was_listed
    }

    /// Until when first placements wait for this member. `None` if they no longer do.
    pub fn awaited_until(&self, now: Now) -> Option<Instant> {
        if self.was_observed || self.is_out_of_reach {
            return None;
        }
        let is_listing = self.report.apis.is_some() && !self.report.live.listed && self.report.troubles.is_empty();
        let wait = if self.probe_failure().is_some() {
            WAIT_REFUSED
        } else if is_listing {
            WAIT_LISTING
        } else {
            WAIT_SILENT
        };
        now.upcoming(self.started + wait)
    }

    /// The member is still awaited, even counting the report that no round has taken yet.
    pub fn awaits_first_report(&self, now: Now) -> bool {
        self.awaited_until(now).is_some() && !self.newest.observed
    }

    /// There is a report that no round has taken, and that shows more than progress through a long queue.
    pub fn has_urgent_report(&self) -> bool {
        let is_busy = self.newest.queued > LONG_QUEUE && self.newest.live.answering;
        !Arc::ptr_eq(&self.newest, &self.taken) && !is_busy
    }

    /// How long the member's failures are waited out. `None` if nothing is failing.
    fn patience(&self) -> Option<Duration> {
        if self.probe_failure().is_some() {
            return Some(PATIENCE_UNREACHABLE);
        }
        self.failing.values().copied().chain(self.report.troubles.iter().map(patience_with)).max()
    }

    pub fn may_yet_recover(&self) -> bool {
        self.patience().is_some_and(|patience| patience > PATIENCE_PERMANENT)
    }

    /// When a failing member will count as settled, if that is still to come.
    pub fn patient_until(&self, now: Now) -> Option<Instant> {
        now.upcoming(self.failing_since? + self.patience()?)
    }

    /// The member has done what it can of its newest input.
    pub fn is_settled(&self, now: Now) -> bool {
        if self.is_out_of_reach {
            return true;
        }
        let is_cut_off = self.failing_since.is_some() && !self.report.live.listed;
        let has_stopped_working = self.report.idle || is_cut_off;
        self.report.generation == self.input.generation && has_stopped_working && self.patient_until(now).is_none()
    }

    /// Returns the input to send, unless the member has been told all of this already.
    pub fn update_input(
        &mut self,
        planned: &WorkSet,
        interpreter: &Arc<Interpreter>,
        mut settings: MemberSettings,
    ) -> Option<MemberInput> {
        let no_works = WorkSet::default();
        let works = if let Verified::Yes { former_name } = &self.verified {
            settings.former_name = former_name.clone().unwrap_or_default();
            planned
        } else {
            &no_works
        };
        let last = &self.input;
        if *last.work_set == *works && last.interpreter.digest == interpreter.digest && last.settings == settings {
            return None;
        }
        self.input = MemberInput {
            generation: last.generation + 1,
            work_set: Arc::new(works.clone()),
            interpreter: interpreter.clone(),
            settings,
            relist_generation: last.relist_generation,
        };
        Some(self.input.clone())
    }

    /// Returns the input that has the member list its nodes and pods again.
    pub fn request_relist(&mut self) -> MemberInput {
        self.input.generation += 1;
        self.input.relist_generation += 1;
        self.input.clone()
    }

    /// The cluster's status to publish and to plan from. Also sets [`Self::ready_flips_at`].
    pub fn next_status(&mut self, last: &ClusterStatus, failover: &FailoverSettings, now: Now) -> ClusterStatus {
        let mut status = last.clone();
        let report = &self.report;
        let Some(probes) = &report.probes else {
            self.ready_flips_at = None;
            return status;
        };
        let (ready, flips_at) = readiness::condition(last.condition("Ready"), probes, failover, now.second());
        self.ready_flips_at = flips_at;
        let mut discovery = last.condition("CompleteAPIEnablements").cloned();
        if let Some(apis) = &report.apis {
            status.kubernetes_version.clone_from(&report.version);
            status.apis = (**apis).clone();
            let is_complete = apis.unknown_api_groups.is_empty();
            let reason = if is_complete { "Complete" } else { "Partial" };
            discovery = Some(Condition::new("CompleteAPIEnablements", is_complete, reason, ""));
        }
        status.conditions = [ready, discovery].into_iter().flatten().collect();
        if let Some(fresh) = &report.capacity
            && capacity::has_moved(&last.capacity, fresh)
        {
            status.capacity = (**fresh).clone();
        }
        if self.is_verified() && !report.live.physical_id.is_empty() {
            status.id.clone_from(&report.live.physical_id);
        }
        if report.live.listed {
            status.paused.clone_from(&report.paused);
        }
        status
    }
}

fn patience_with(failure: &Failure) -> Duration {
    if failure.transient { PATIENCE_TRANSIENT } else { PATIENCE_PERMANENT }
}
