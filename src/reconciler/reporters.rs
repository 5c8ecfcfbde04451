//! Telling everyone who follows `flotilla run`: the dashboard, the log, the forge and the notification receivers.
//!
//! Takes each fetch and round. Nothing here bears on what is deployed.

use std::sync::Arc;

use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::published::{Status, Summary};
use flotilla_core::time;
use tokio::time::Instant;

use super::alerts::{self, Alerts, Situation};
use super::commit_status::CommitStatuses;
use super::notifier::Notifier;
use super::problem_log::ProblemLog;
use super::round::Round;
use super::shared_state::SharedState;
use super::state::machine::State;

pub struct Reporters {
    shared: Arc<SharedState>,
    log: ProblemLog,
    commit_statuses: Option<CommitStatuses>,
    alerts: Alerts,
    notifier: Notifier,
    last_alert_check: Option<AlertCheck>,
}

/// What the alerts were last worked out from, which spares doing so for a round that is no different.
struct AlertCheck {
    status: Status,
    is_settled: bool,
    is_waiting: bool,
    /// When time alone may bring a new alert.
    expires_at: Option<Instant>,
}

impl AlertCheck {
    fn holds_for(&self, round: &Round, now: Instant) -> bool {
        self.expires_at.is_none_or(|expiry| expiry > now)
            && self.is_settled == round.is_settled
            && self.is_waiting == round.is_waiting
            && self.status == round.status
    }
}

impl Reporters {
    pub fn new(shared: Arc<SharedState>, stored: &Summary) -> Self {
        let access = &shared.settings.access;
        let daemon = &shared.settings.daemon;
        let forge = if access.writes.observe_only { None } else { daemon.forge.clone() };
        Self {
            log: ProblemLog::default(),
            commit_statuses: forge.map(|forge| CommitStatuses::start(forge, &access.fleet)),
            alerts: Alerts::after(stored),
            notifier: Notifier::new(daemon.notify.clone(), access.clone(), shared.metrics.notifications.clone()),
            last_alert_check: None,
            shared,
        }
    }

    /// For a time when there is no plan to show.
    pub fn report_problems(&mut self, problems: Vec<Problem>) {
        self.log.record(problems.clone(), None);
        self.shared.show_problems(problems);
    }

    pub fn report_notice(&mut self, notice: String) {
        self.report_problems(vec![Problem::notice(Code::Standby, &Location::default(), notice, "")]);
    }

    pub fn report_fetch(&mut self, state: &State) {
        if !state.has_fetch_failed() {
            self.shared.metrics.last_fetch.set(time::now().as_second() as f64);
        }
        let Some(refusal) = state.refusal() else { return };
        self.shared.history().add_refusal(&refusal.revision, &refusal.problems);
        if let Some(statuses) = &mut self.commit_statuses
            && let Some(commit) = &refusal.revision.commit
        {
            statuses.report_refusal(&commit.id.to_string(), &refusal.problems);
        }
    }

    pub fn report_round(&mut self, round: Round, state: &State) {
        self.shared.show_round(&round);
        if let Some(statuses) = &mut self.commit_statuses
            && let Some(active) = state.active_revision()
        {
            statuses.report_round(&round, active.was_active);
        }
        if !round.is_reportable {
            return;
        }
        self.send_alerts(&round);
        let headline = format!("{}: {}", round.snapshot.revision.shown(), round.status.state());
        self.log.record([round.status.summary.problems, round.outstanding].concat(), Some(headline));
    }

    /// When a round is needed for an alert that time alone brings.
    pub fn next_alert_due(&self) -> Option<Instant> {
        self.last_alert_check.as_ref()?.expires_at.filter(|expiry| *expiry > Instant::now())
    }

    fn send_alerts(&mut self, round: &Round) {
        let summary = &round.status.summary;
        let now = Instant::now();
        if summary.observe_only || self.last_alert_check.as_ref().is_some_and(|check| check.holds_for(round, now)) {
            return;
        }
        let receivers = &round.snapshot.desired.fleet.notifications;
        let situation = Situation::of(round, self.last_alert_check.as_ref().map(|check| &check.status));
        for alert in self.alerts.of_status(situation, now).into_iter().chain(alerts::of_evictions(round)) {
            self.notifier.send(receivers, summary.commit.as_deref(), &alert);
        }
        self.last_alert_check = Some(AlertCheck {
            status: round.status.clone(),
            is_settled: round.is_settled,
            is_waiting: round.is_waiting,
            expires_at: self.alerts.next_due(now),
        });
    }
}
