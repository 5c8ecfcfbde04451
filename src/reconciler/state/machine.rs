//! The loop's state and its one way to change, [`State::step`].
//!
//! This file holds what exists before any revision is active, and decides which revision is. A revision that does not
//! load never replaces the active one. The active revision and its members are in [`Fleet`].

use std::sync::Arc;

use flotilla_cluster::applier::writer::Writer;
use flotilla_cluster::client::cluster_api::Listing;
use flotilla_core::desired::Assembly;
use flotilla_core::plan::Observed;
use flotilla_core::problem::{Code, Location, Problem, printable};
use flotilla_core::published::{Status, Summary};
use flotilla_repo::source::Revision;

use super::effect::Effect;
use super::environment::{Command, Environment, Now};
use super::event::{Event, StoredDecisions};
use super::fleet::{Fleet, Observation};
use super::leadership::{HeldMembers, Leadership, WriterDecision};
use super::publication::Publication;
use crate::reconciler::loaded::{Fetched, Loaded};
use crate::reconciler::round::{Round, RoundOutcome, Snapshot};
use crate::status::RecordedDecisions;

/// What a process knows when it starts.
pub struct Start {
    pub writer: Writer,
    /// This process has given way to another writer before.
    pub has_had_rival: bool,
    /// What the status store held.
    pub observed: Observed,
    pub summary: Summary,
}

/// A revision that does not load.
pub struct Refusal {
    pub revision: Revision,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Tip,
    /// The last good revision from before a restart.
    Fallback,
}

/// A round that waits for its effects so far to be carried out. All of it decides by one reading of the clock.
struct PausedRound {
    began: Now,
    observation: Observation,
    /// `None` until the fleet has been planned.
    snapshot: Option<Arc<Snapshot>>,
}

pub struct State {
    environment: Arc<Environment>,
    /// `observed` moves to the fleet when the first revision becomes active.
    start: Start,
    /// `None` until a revision is active.
    fleet: Option<Fleet>,
    refusal: Option<Refusal>,
    fetch_failure: Option<Problem>,
    cluster_listing: Listing,
    stored_decisions: StoredDecisions,
    unsigned_decisions: RecordedDecisions,
    /// The last revision that this process pinned.
    pinned: Option<Revision>,
    publication: Publication,
    was_informed: bool,
    paused_round: Option<PausedRound>,
}

impl State {
    pub fn new(environment: Environment, start: Start) -> Self {
        Self {
            environment: Arc::new(environment),
            start,
            fleet: None,
            refusal: None,
            fetch_failure: None,
            cluster_listing: None,
            stored_decisions: StoredDecisions::default(),
            unsigned_decisions: RecordedDecisions::default(),
            pinned: None,
            publication: Publication::default(),
            was_informed: false,
            paused_round: None,
        }
    }

    pub fn step(&mut self, event: Event, now: Now) -> Vec<Effect> {
        let mut effects = Vec::new();
        match event {
            Event::Tick => match self.begin_round(now, &mut effects) {
                Some(outcome) => effects.push(Effect::EndRound(outcome)),
                None => effects.push(Effect::ContinueRound),
            },
            Event::ContinueRound => self.continue_round(&mut effects),
            Event::Fetched(fetched) => self.take_fetched(*fetched, &mut effects),
            Event::ClustersListed(listing) => self.cluster_listing = listing,
            Event::StoredDecisions(decisions) => self.stored_decisions = decisions,
            Event::UnsignedDecisions(decided) => self.unsigned_decisions = decided,
            Event::SyncFinished(status) => self.publish_last(&status, &mut effects),
            Event::Fleet(event) => {
                if let Some(fleet) = &mut self.fleet {
                    fleet.record(event, &mut effects);
                }
            }
        }
        effects
    }

    fn take_fetched(&mut self, fetched: Fetched, effects: &mut Vec<Effect>) {
        self.fetch_failure =
            fetched.failure.map(|cause| Problem::error(Code::FetchFailed, &Location::default(), cause, ""));
        if let Some(tip) = fetched.tip {
            self.activate_or_refuse(tip, Origin::Tip, effects);
        }
        if let Some(fallback) = fetched.fallback
            && self.fleet.is_none()
        {
            self.activate_or_refuse(fallback, Origin::Fallback, effects);
        }
        if self.publication.awaits_decision() {
            effects.push(Effect::RefreshDecisions);
        }
    }

    fn activate_or_refuse(&mut self, mut loaded: Loaded, origin: Origin, effects: &mut Vec<Effect>) {
        let assembly = match self.assemble(&loaded) {
            Ok(assembly) => assembly,
            Err(problems) => {
                // People can fix the tip, so its problems matter more than the fallback's.
                if origin == Origin::Tip || self.refusal.is_none() {
                    self.refusal = Some(Refusal { revision: loaded.revision, problems });
                }
                return;
            }
        };
        if origin == Origin::Tip {
            self.refusal = None;
        }
        if !self.fleet.as_ref().is_some_and(|fleet| fleet.leadership.is_standing_by()) {
            log_activation(&loaded.revision, origin);
        }
        // The source goes by the status at the start, which is out of date once another commit has been pinned.
        if self.pinned.as_ref().is_some_and(|pinned| pinned.commit != loaded.revision.commit) {
            loaded.was_active = false;
        }
        let fleet = self.fleet.get_or_insert_with(|| {
            let writer = Writer { source: loaded.source.clone(), ..self.start.writer.clone() };
            let leadership = Leadership::new(writer, self.start.has_had_rival, self.environment.observes_only());
            let observed = std::mem::take(&mut self.start.observed);
            Fleet::new(self.environment.clone(), loaded.clone(), leadership, observed, &self.start.summary)
        });
        fleet.activate(loaded, assembly, effects);
    }

    fn assemble(&self, loaded: &Loaded) -> Result<Assembly, Vec<Problem>> {
        let discovers_clusters = self.environment.discovers_clusters();
        match &self.fleet {
            Some(fleet) => loaded.assemble_to_deploy(&fleet.assembly, &fleet.observed, discovers_clusters),
            None => loaded.assemble_to_deploy(&Assembly::default(), &self.start.observed, discovers_clusters),
        }
    }

    /// Starts and stops members. Returns an outcome if there is nothing to plan.
    fn begin_round(&mut self, now: Now, effects: &mut Vec<Effect>) -> Option<RoundOutcome> {
        let Some(fleet) = &mut self.fleet else { return Some(RoundOutcome::NoRevision(self.source_problems())) };
        let mut decided = self.stored_decisions.decided.clone();
        decided.absorb(&self.unsigned_decisions);
        fleet.set_decisions(decided);
        let observation = fleet.observe(&self.cluster_listing, now, effects);
        match fleet.leadership.decide(&fleet.links, now) {
            WriterDecision::Deploy => {
                self.paused_round = Some(PausedRound { began: now, observation, snapshot: None });
                None
            }
            WriterDecision::WaitUntil(time) => {
                effects.push(Effect::WakeAt(time));
                Some(RoundOutcome::LookingForWriter)
            }
            WriterDecision::StandBy { writer, is_alive } => Some(RoundOutcome::StandingBy { writer, is_alive }),
            WriterDecision::Restart => {
                self.publication.discard(effects);
                Some(RoundOutcome::MustRestart)
            }
        }
    }

    fn continue_round(&mut self, effects: &mut Vec<Effect>) {
        let Some(fleet) = &mut self.fleet else { return };
        let Some(PausedRound { began, observation, snapshot }) = self.paused_round.take() else { return };
        let Some(snapshot) = snapshot else {
            let snapshot = Some(fleet.plan_and_send(began, effects));
            self.paused_round = Some(PausedRound { began, observation, snapshot });
            effects.push(Effect::ContinueRound);
            return;
        };
        let round = fleet.finish_round(observation, snapshot, began, effects);
        let round = self.conclude(round, began, effects);
        effects.push(Effect::EndRound(RoundOutcome::Planned(Box::new(round))));
    }

    /// Adds what the fleet does not know of, then pins the revision and publishes the status if they are due.
    fn conclude(&mut self, mut round: Round, now: Now, effects: &mut Vec<Effect>) -> Round {
        let source_problems = self.source_problems();
        self.pin_revision(effects);
        self.was_informed |= round.is_informed;
        round.has_source_trouble = !source_problems.is_empty();
        let summary = &mut round.status.summary;
        summary.synced &= source_problems.is_empty();
        summary.problems.splice(0..0, source_problems);
        if summary.awaits_decision() {
            summary.problems.extend(self.stored_decisions.ignored.iter().map(|line| unsigned_decision_warning(line)));
        }
        let refused_commit = self.refusal.as_ref().and_then(|refusal| refusal.revision.commit.as_ref());
        summary.refused_commit = refused_commit.map(|commit| commit.id.to_string());
        if self.environment.command == Command::Run && self.publication.is_due(&round, now, effects) {
            round.is_reportable = true;
            self.publish(&round.status, effects);
        }
        round
    }

    /// Pins only once the revision's trailers have had their effect, since those of a pinned commit do not count again.
    fn pin_revision(&mut self, effects: &mut Vec<Effect>) {
        let Some(fleet) = &self.fleet else { return };
        let revision = &fleet.loaded.revision;
        if fleet.loaded.unconfirmed || self.environment.observes_only() || self.pinned.as_ref() == Some(revision) {
            return;
        }
        if fleet.has_stored_approvals() {
            self.pinned = Some(revision.clone());
            effects.push(Effect::Pin(revision.clone()));
        }
    }

    fn publish(&mut self, status: &Status, effects: &mut Vec<Effect>) {
        let Some(fleet) = &self.fleet else { return };
        // A trial from another branch, which some member has not let in, must not replace the deployed branch's status.
        let stored_branch = &self.start.summary.branch;
        let is_of_other_branch = stored_branch.is_some() && *stored_branch != status.summary.branch;
        let is_trial = is_of_other_branch && fleet.planning.plan().clusters.values().any(|planned| planned.is_foreign);
        if !is_trial || self.environment.observes_only() {
            self.publication.offer(status, effects);
        }
    }

    fn publish_last(&mut self, status: &Status, effects: &mut Vec<Effect>) {
        let Some(fleet) = &self.fleet else { return };
        // Having read no member's writer record, `sync` could have missed a live reconciler and replace its status.
        let may_replace_another = self.start.summary.commit.is_some() && !fleet.has_read_a_writer_record();
        if fleet.is_informed() && !may_replace_another {
            self.publish(status, effects);
        }
    }
}

/// Questions that change nothing.
impl State {
    pub fn active_revision(&self) -> Option<&Loaded> {
        self.fleet.as_ref().map(|fleet| &fleet.loaded)
    }

    /// What the status store said at the start.
    pub fn stored_summary(&self) -> &Summary {
        &self.start.summary
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref()
    }

    pub fn has_fetch_failed(&self) -> bool {
        self.fetch_failure.is_some()
    }

    /// Why the tip is not the active revision.
    pub fn source_problems(&self) -> Vec<Problem> {
        let mut problems = Vec::from_iter(self.fetch_failure.clone());
        let Some(refusal) = &self.refusal else { return problems };
        let consequence = match self.active_revision() {
            None => "nothing is deployed".to_owned(),
            Some(_) if refusal.revision.commit.is_none() => "its last good state stays in force".to_owned(),
            Some(active) => format!("{} stays in force", active.revision.shown()),
        };
        let cause = format!("{} does not load, so {consequence}", refusal.revision.shown());
        problems.push(Problem::error(Code::RevisionRefused, &Location::default(), cause, ""));
        problems.extend(refusal.problems.iter().filter(|problem| problem.is_error()).cloned());
        problems
    }

    /// Whether the reports since the last round show nothing but progress through long queues.
    pub fn can_batch_reports(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| !fleet.links.values().any(|link| link.has_urgent_report()))
    }

    /// Whether the process has just started, and some member has yet to send its first full report.
    pub fn awaits_first_reports(&self, now: Now) -> bool {
        let is_awaited = |fleet: &Fleet| fleet.links.values().any(|link| link.awaits_first_report(now));
        !self.was_informed && self.fleet.as_ref().is_some_and(is_awaited)
    }

    /// The members to hand on to the next writer when this process stops.
    pub fn held_members(&self) -> Option<HeldMembers> {
        let fleet = self.fleet.as_ref()?;
        fleet.leadership.held_members(&fleet.links)
    }
}

fn log_activation(revision: &Revision, origin: Origin) {
    let verb = match origin {
        Origin::Tip => "deploying",
        Origin::Fallback => "staying on",
    };
    match &revision.commit {
        Some(commit) => tracing::info!("{verb} {}: {}", revision.shown(), printable(&commit.summary)),
        None => tracing::info!("{verb} {}", revision.shown()),
    }
}

fn unsigned_decision_warning(decision: &str) -> Problem {
    let cause = format!("{decision}, which is not signed by a listed key and does not count");
    let hint = "decide again with a key in --allowed-signers or --gpg-keys as Git's user.signingKey";
    Problem::warning(Code::NotSigned, &Location::default(), cause, hint)
}
