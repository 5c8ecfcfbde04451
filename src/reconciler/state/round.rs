//! One round of the fleet's writer: plan, give the members their work, and work out the status.
//!
//! Takes the fleet as [`Fleet::observe`] left it. A member is sent input only when that differs from its last, and
//! every wait that could change the result ends in a wake.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::services::MemberImports;
use flotilla_core::api::progress::RolloutState;
use flotilla_core::api::release::ChartVersion;
use flotilla_core::desired::MemberReleases;
use flotilla_core::interpret::Interpreter;
use flotilla_core::map;
use flotilla_core::plan::{self, Inputs};
use flotilla_core::problem::Problem;
use flotilla_core::published::{FORMAT_VERSION, HELD_LIMIT, Status, Summary};

use super::approvals::{NextCheck, PlannedFleet, has_unfinished_rollout, log_grant};
use super::effect::Effect;
use super::environment::Now;
use super::fleet::{Fleet, Observation};
use super::link::{LONG_QUEUE, Link};
use super::problems;
use crate::reconciler::round::{Eviction, Round, Snapshot};

/// A round that finds nothing changed costs next to nothing, and notices a wall clock that has been set.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long the next round is put off while some member has a long queue.
const BUSY_PAUSE: Duration = Duration::from_secs(2);
/// Less than a write takes, so that batching ends before the queue does.
const BATCHING_PER_QUEUED: Duration = Duration::from_millis(2);

/// What this round has changed of the next round's inputs.
struct Feedback {
    evictions: BTreeMap<String, Vec<Eviction>>,
    wants_other_revisions: bool,
    /// Planning again would give another result, even with no new event.
    needs_another_round: bool,
}

impl Fleet {
    /// The first half of a round.
    pub fn plan_and_send(&mut self, now: Now, effects: &mut Vec<Effect>) -> Arc<Snapshot> {
        let has_new_revision = self.has_new_written;
        self.read_releases(effects);
        self.expand_releases(effects);
        self.update_grants();
        self.update_evidence_for_unconfirmed();
        if has_new_revision && !self.desired.rollouts.is_empty() {
            self.supply_needed_revisions(now);
        }
        let snapshot = self.plan(now);
        // The search cache must hear of a revision before members do, to know which values to hide.
        effects.push(Effect::UpdateSearch(snapshot.clone()));
        self.send_inputs(effects);
        snapshot
    }

    /// The second half, while the members are at work.
    pub fn finish_round(
        &mut self,
        observation: Observation,
        snapshot: Arc<Snapshot>,
        now: Now,
        effects: &mut Vec<Effect>,
    ) -> Round {
        let feedback = self.feed_back(now, effects);
        self.share_services(effects);
        self.check_approvals(now, effects);
        self.schedule_next_round(&observation, &feedback, now, effects);
        let status = self.status(observation.discovery_problems);
        self.remember_shown(&status.summary);
        self.describe(status, snapshot, feedback, now)
    }

    /// A member that has been away may have been rebuilt or restored, so its records are read each time it comes back.
    fn read_releases(&mut self, effects: &mut Vec<Effect>) {
        for (name, link) in &mut self.links {
            let is_answering = link.report.live.answering;
            if is_answering && !link.has_read_releases {
                self.has_new_chart |= !self.observed.releases.contains_key(name);
                self.observed.releases.entry(name.clone()).or_insert(MemberReleases::Reading);
                effects.push(Effect::ReadReleases { cluster: name.clone() });
            }
            link.has_read_releases = is_answering;
        }
    }

    /// Brings `desired`, the earlier revisions and the interpreter up to date.
    fn expand_releases(&mut self, effects: &mut Vec<Effect>) {
        let must_expand_all = self.is_desired_stale || self.has_new_chart;
        let must_expand = must_expand_all || self.has_new_written;
        let may_have_other_apis = self.is_desired_stale;
        self.is_desired_stale = false;
        self.has_new_chart = false;
        self.has_new_written = false;
        let charts = &*self.environment.charts;
        self.earlier_revisions.supply(&mut self.observed, &self.expansion, charts, must_expand_all);
        if !must_expand {
            return;
        }
        let refresh = if must_expand_all { plan::Refresh::All } else { plan::Refresh::Changed };
        plan::expand_again(&mut self.expansion, &self.written, &self.observed, charts, true, refresh);
        let last = std::mem::replace(&mut self.desired, self.expansion.desired.clone());
        let is_earlier_rendering =
            self.observed.earlier_revisions.values().flatten().any(|earlier| earlier.is_rendering());
        // A chart counts as unused if it was not asked for, so every release must just have asked.
        if must_expand_all && !self.desired.is_rendering() && !is_earlier_rendering {
            effects.push(Effect::ForgetUnusedCharts);
        }
        if may_have_other_apis || !self.desired.is_interpreted_like(&last) {
            let scripts = self.environment.scripts.clone();
            self.interpreter = Arc::new(Interpreter::new(&self.desired, self.observed.apis(), scripts));
        }
    }

    /// Gives the planner the approvals that have been checked.
    fn update_grants(&mut self) {
        self.approvals.update_grants(&self.observed);
        if self.options.grants == self.approvals.grants || !self.is_informed() {
            return;
        }
        for grant in self.approvals.grants.iter().filter(|grant| !self.options.grants.contains(grant)) {
            log_grant(grant, &self.observed);
        }
        self.options.grants.clone_from(&self.approvals.grants);
    }

    /// Gives the planner what it needs to tell whether another process has deployed a later revision than this one.
    fn update_evidence_for_unconfirmed(&mut self) {
        if !self.options.unconfirmed {
            return;
        }
        self.observed.last_commits.clear();
        for (name, link) in &self.links {
            if let Some(record) = link.writer().filter(|record| !record.last_commit.is_empty()) {
                self.observed.last_commits.insert(name.clone(), record.last_commit.clone());
            }
        }
        let works = self.planning.plan().clusters.values().flat_map(|planned| planned.work_set.works.values());
        self.observed.own_digests.extend(works.map(|work| work.manifest.digest));
    }

    /// A new revision puts clusters behind. Their own is mostly at hand, so the same round can hold them at it.
    fn supply_needed_revisions(&mut self, now: Now) {
        let inputs = Inputs {
            desired: &self.desired,
            observed: &self.observed,
            interpreter: &self.interpreter,
            options: &self.options,
            now: now.second(),
        };
        self.earlier_revisions.set_wanted(&self.planning.needed_revisions(&inputs));
        self.earlier_revisions.supply(&mut self.observed, &self.expansion, &*self.environment.charts, false);
    }

    fn plan(&mut self, now: Now) -> Arc<Snapshot> {
        let inputs = Inputs {
            desired: &self.desired,
            observed: &self.observed,
            interpreter: &self.interpreter,
            options: &self.options,
            now: now.second(),
        };
        self.planning.update_plan(&inputs, self.environment.stopwatch);
        let members = self.links.iter().map(|(name, link)| (name.clone(), (link.api.clone(), link.report.clone())));
        Arc::new(Snapshot {
            revision: self.loaded.revision.clone(),
            id: self.options.commit.to_string(),
            fetched_at: self.loaded.fetched_at,
            desired: self.desired.clone(),
            plan: self.planning.plan().clone(),
            members: members.collect(),
        })
    }

    fn send_inputs(&mut self, effects: &mut Vec<Effect>) {
        for cluster in &self.desired.clusters {
            let settings = self.settings_for(cluster);
            let planned = &self.planning.plan().clusters[&cluster.name];
            let link = self.links.get_mut(&cluster.name).expect("every cluster has a link");
            if let Some(input) = link.update_input(&planned.work_set, &self.interpreter, settings) {
                effects.push(Effect::SendInput { cluster: cluster.name.clone(), input });
            }
            if link.release_orders != planned.release_orders {
                link.release_orders = planned.release_orders.clone();
                let orders = planned.release_orders.clone();
                effects.push(Effect::DirectReleases { cluster: cluster.name.clone(), orders });
            }
        }
    }

    /// Aggregates the members' status, and makes this plan's bindings, taints and wishes the next plan's inputs.
    fn feed_back(&mut self, now: Now, effects: &mut Vec<Effect>) -> Feedback {
        let mut members = BTreeMap::new();
        for cluster in &self.desired.clusters {
            members.insert(cluster.name.clone(), (cluster.clone(), self.links[&cluster.name].report.clone()));
        }
        let have_bindings_changed = self.planning.aggregate(&members, &self.interpreter);
        let evictions = self.new_evictions();
        self.observed.bindings = self.planning.aggregated.bindings.clone();

        let plan = self.planning.plan();
        let branch = &self.loaded.revision.branch;
        if let Some(request) = self.earlier_revisions.next_request(plan, &self.observed, branch, &self.options) {
            effects.push(Effect::LoadEarlierRevisions(request));
        }
        let wants_other_revisions = self.earlier_revisions.set_wanted(&plan.earlier_revisions);
        let has_expired_timer = plan.wake_at.is_some_and(|time| time <= now.second());

        let clusters = plan.clusters.iter().map(|(name, planned)| (name.clone(), planned.observed.clone())).collect();
        self.observed.clusters = clusters;
        let needs_another_round = have_bindings_changed || wants_other_revisions || has_expired_timer;
        Feedback { evictions, wants_other_revisions, needs_another_round }
    }

    /// Logs and returns the evictions that the aggregated bindings have and the observed ones lack.
    fn new_evictions(&self) -> BTreeMap<String, Vec<Eviction>> {
        let mut evictions = BTreeMap::<String, Vec<Eviction>>::new();
        for (key, binding) in map::changes(&self.observed.bindings, &self.planning.aggregated.bindings) {
            let Some(binding) = binding else { continue };
            let earlier = self.observed.bindings.get(key);
            for task in &binding.spec.graceful_eviction_tasks {
                if earlier.is_some_and(|earlier| earlier.spec.graceful_eviction_tasks.contains(task)) {
                    continue;
                }
                let targets = &binding.spec.clusters;
                let shares: Vec<_> = targets.iter().map(|to| format!("{}: {}", to.name, to.replicas)).collect();
                let shares = shares.join(", ");
                tracing::info!(cluster = task.from_cluster, "evicting {key} ({:?}); now {shares}", task.reason);
                let destinations = targets.iter().map(|target| target.name.clone()).collect();
                let eviction = Eviction { template: key.to_string(), destinations };
                evictions.entry(task.from_cluster.clone()).or_default().push(eviction);
            }
        }
        evictions
    }

    fn share_services(&mut self, effects: &mut Vec<Effect>) {
        let mut parts = BTreeMap::new();
        for (name, link) in &self.links {
            let planned = &self.planning.plan().clusters[name];
            let may_be_paused = link.report.paused.is_some() || !link.report.live.has_notes;
            let part = MemberImports {
                api: link.api.clone(),
                imports: planned.imports.clone(),
                is_answering: link.report.live.answering,
                is_paused: may_be_paused || planned.is_foreign || self.environment.observes_only(),
            };
            parts.insert(name.clone(), part);
        }
        if parts != self.sharing_parts {
            self.sharing_parts = parts.clone();
            self.sharing_report.is_settled = false;
            effects.push(Effect::ShareServices(parts));
        }
    }

    fn check_approvals(&mut self, now: Now, effects: &mut Vec<Effect>) {
        if self.approvals.is_idle() || !self.is_plan_complete() {
            return;
        }
        let fleet = PlannedFleet {
            branch: &self.loaded.revision.branch,
            desired: &self.desired,
            observed: &self.observed,
            options: &self.options,
            plan: self.planning.plan(),
            are_members_settled: self.are_members_settled(now),
        };
        match self.approvals.next_check(&fleet, now) {
            NextCheck::None => {}
            NextCheck::DueAt(time) => effects.push(Effect::WakeAt(time)),
            NextCheck::Start(check) => effects.push(Effect::CheckApprovals(check)),
        }
    }

    fn schedule_next_round(&self, observation: &Observation, feedback: &Feedback, now: Now, effects: &mut Vec<Effect>) {
        let plan_timer = self.planning.plan().wake_at;
        let timers = [plan_timer, observation.ready_flips_at].into_iter().flatten().map(|time| now.instant_of(time));
        let member_waits = self.links.values().flat_map(|link| [link.awaited_until(now), link.patient_until(now)]);
        let earliest = timers.chain(member_waits.flatten()).fold(now.instant + LONGEST_PAUSE, Ord::min);
        effects.push(Effect::WakeAt(earliest));

        // A busy member reports after every few writes, and a template should not be planned again for each.
        let answering = self.links.values().filter(|link| link.report.live.answering);
        let longest_queue = answering.map(|link| link.report.queued).max().unwrap_or(0);
        let can_pause = longest_queue > LONG_QUEUE && plan_timer.is_none() && !feedback.wants_other_revisions;
        let pause = if can_pause { BUSY_PAUSE } else { Duration::ZERO };
        if feedback.needs_another_round {
            effects.push(Effect::WakeAfter(pause));
        }
        let batching =
            if self.is_informed() { pause.min(BATCHING_PER_QUEUED * longest_queue as u32) } else { Duration::ZERO };
        effects.push(Effect::BatchReportsFor(batching));
    }

    /// No part of the plan or the status waits for a member's first report, a chart, a script or a webhook.
    fn is_plan_complete(&self) -> bool {
        let plan = self.planning.plan();
        let awaits_records = plan.clusters.values().any(|planned| planned.awaits_records);
        self.is_informed() && !plan.pending && !awaits_records && !self.planning.aggregated.pending
    }

    fn are_members_settled(&self, now: Now) -> bool {
        self.links.values().all(|link| link.is_settled(now))
    }

    fn status(&self, discovery_problems: Vec<Problem>) -> Status {
        let mut clusters = BTreeMap::new();
        for cluster in &self.desired.clusters {
            clusters.insert(cluster.name.clone(), (cluster.clone(), self.observed.clusters[&cluster.name].clone()));
        }
        let summary = self.summary(problems::of_status(self, discovery_problems));
        Status { summary, clusters, bindings: self.observed.bindings.clone(), changed_at: None }
    }

    fn summary(&self, problems: Vec<Problem>) -> Summary {
        let plan = self.planning.plan();
        let aggregated = &self.planning.aggregated;
        let is_applied = self.is_plan_complete()
            && aggregated.unfinished.values().all(|count| *count == 0)
            && self.links.values().all(Link::was_ever_listed);
        let held: Vec<_> = plan.approvable().take(HELD_LIMIT).cloned().collect();
        let rollouts = plan.rollouts.iter().filter_map(|(name, rollout)| Some((name.clone(), rollout.status.clone()?)));
        let commit = self.loaded.revision.commit.as_ref();
        Summary {
            format_version: FORMAT_VERSION,
            fleet: self.options.fleet.clone(),
            commit: commit.map(|commit| commit.id.to_string()),
            subject: commit.map(|commit| commit.summary.clone()).unwrap_or_default(),
            refused_commit: None,
            observe_only: self.environment.observes_only(),
            branch: commit.map(|_| self.loaded.revision.branch.clone()),
            synced: is_applied && !has_unfinished_rollout(plan) && !problems.iter().any(Problem::is_error),
            healthy: is_applied && aggregated.unhealthy.is_empty() && aggregated.moving.is_empty(),
            problems,
            rollouts: rollouts.collect(),
            releases: self.resolved_chart_versions(),
            chart_versions: plan.clusters_by_chart_version(),
            helm_version: self.desired.helm_version().unwrap_or_default().into(),
            held_at: if held.is_empty() { String::new() } else { self.options.commit.to_string() },
            held,
            needs_signatures: self.environment.needs_signatures,
        }
    }

    fn resolved_chart_versions(&self) -> BTreeMap<String, ChartVersion> {
        let releases = self.desired.rendered_releases.iter();
        releases.filter_map(|rendered| Some((rendered.release.name(), rendered.chart.clone()?))).collect()
    }

    /// A later commit's trailer covers some deletions only if people could see them held beforehand.
    fn remember_shown(&mut self, summary: &Summary) {
        if self.is_plan_complete() {
            self.held.clone_from(&summary.held);
            self.chart_versions.clone_from(&summary.releases);
        }
    }

    fn describe(&self, status: Status, snapshot: Arc<Snapshot>, feedback: Feedback, now: Now) -> Round {
        let are_jobs_done =
            self.earlier_revisions.is_idle() && self.sharing_report.is_settled && self.approvals.is_idle();
        let is_plan_steady = self.is_plan_complete() && !feedback.needs_another_round;
        let is_rolling = status.summary.rollouts.values().any(|rollout| rollout.state == RolloutState::Progressing);
        Round {
            outstanding: problems::outstanding(self, &status.summary, now),
            status,
            snapshot,
            is_informed: self.is_informed(),
            is_settled: is_plan_steady && are_jobs_done && self.are_members_settled(now),
            may_yet_recover: self.links.values().any(Link::may_yet_recover),
            is_waiting: self.planning.aggregated.waiting > 0 || is_rolling,
            has_source_trouble: false,
            is_reportable: false,
            evictions: feedback.evictions,
            sync_events: Vec::new(),
            full_plan_duration: self.planning.full_plan_duration,
            applied: self.links.values().map(|link| link.report.applied).sum(),
            removed: self.links.values().map(|link| link.report.removed).sum(),
        }
    }
}
