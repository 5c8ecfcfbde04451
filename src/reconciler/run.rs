//! Reconciling for good, and telling everyone who follows it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::alerts::{self, Alerts};
use super::commit_status::CommitStatuses;
use super::journal::Journal;
use super::notifier::Notifier;
use super::poller::poll;
use super::{Hub, Reconciler, Revisions, Round, Unread};
use crate::api::problem::Problem;
use crate::api::time;
use crate::source::Revision;
use crate::status::{Status, Summary};

/// Status that is still in flux is published after this long.
const UNSETTLED_PUBLISH: Duration = Duration::from_secs(20);

struct Audience {
    hub: Arc<Hub>,
    journal: Journal,
    statuses: Option<CommitStatuses>,
    alerts: Alerts,
    notifier: Notifier,
    unsettled_since: Option<Instant>,
    /// What the alerts were last worked out from: a status, whether it was settled and waiting, and until when that holds.
    alerted: Option<(Status, [bool; 2], Option<Instant>)>,
}

async fn start(hub: &Hub, interval: Duration) -> Result<(Reconciler, Revisions, Summary)> {
    let mut journal = Journal::default();
    loop {
        let problems = match Reconciler::start(hub.settings.clone()).await {
            Err(error) if error.is::<Unread>() => vec![Problem::error(&Default::default(), error.to_string(), "")],
            started => return started,
        };
        journal.record(problems.clone(), None);
        hub.show_problems(problems);
        let _ = tokio::time::timeout(interval, hub.fetch.notified()).await;
    }
}

/// Reconciles until `stop` ends.
pub async fn run(hub: Arc<Hub>, interval: Duration, stop: impl Future<Output = ()>) -> Result<()> {
    let (mut stop, settings) = (std::pin::pin!(stop), &hub.settings);
    let (mut reconciler, revisions, stored) = tokio::select! {
        started = start(&hub, interval) => started?,
        () = &mut stop => return Ok(()),
    };
    let (mut inbox, in_force, _poller) = poll(revisions, settings, interval, hub.fetch.clone());
    let mut audience = Audience {
        hub: hub.clone(),
        journal: Journal::default(),
        statuses: settings
            .forge
            .clone()
            .filter(|_| !settings.access.observe_only)
            .map(|forge| CommitStatuses::start(forge, &settings.access.fleet)),
        alerts: Alerts::after(&stored),
        notifier: Notifier::new(hub.clone()),
        unsettled_since: None,
        alerted: None,
    };
    let mut again_at = None;
    loop {
        let next_round = reconciler.next_round;
        let asked = async {
            sleep_until(next_round).await;
            hub.asked.notified().await
        };
        tokio::select! {
            Some(news) = inbox.recv() => {
                let pinned = news.into_iter().filter_map(|news| reconciler.hear(news)).last();
                in_force.send_replace((reconciler.fleet.is_some(), pinned));
                reconciler.publisher.look_for_decisions();
                audience.hear_of_fetch(&reconciler);
            }
            () = reconciler.change(again_at) => {}
            () = asked => {}
            () = &mut stop => break,
        }
        reconciler.fleet.iter_mut().for_each(|fleet| fleet.take_requests(hub.take_requests()));
        match reconciler.round() {
            Some(round) => again_at = audience.hear_of_round(&reconciler, round),
            None => {
                audience.journal.record(reconciler.source_problems(), None);
                hub.show_problems(reconciler.source_problems());
            }
        }
    }
    tracing::info!("stopping");
    hub.history().save();
    reconciler.stop().await;
    Ok(())
}

impl Audience {
    fn hear_of_fetch(&mut self, reconciler: &Reconciler) {
        if reconciler.source_trouble.is_none() {
            self.hub.metrics.last_fetch.set(time::now().as_second() as f64);
        }
        let Some((revision, problems)) = &reconciler.refusal else { return };
        self.hub.history().add_refusal(revision, problems);
        if let (Some(statuses), Revision { commit: Some(commit), .. }) = (&mut self.statuses, revision) {
            statuses.refused(&commit.id.to_string(), problems);
        }
    }

    fn alert(&mut self, round: &Round) {
        let (summary, mood, now) = (&round.status.summary, [round.is_settled, round.is_waiting], Instant::now());
        let is_known = self.alerted.as_ref().is_some_and(|(status, known, due)| {
            (status, *known) == (&round.status, mood) && due.is_none_or(|due| due > now)
        });
        if is_known || summary.observe_only {
            return;
        }
        for alert in self.alerts.of_status(round.into(), now).into_iter().chain(alerts::of_evictions(round)) {
            self.notifier.tell(&round.snapshot.desired.fleet.notifications, summary.commit.as_deref(), &alert);
        }
        self.alerted = Some((round.status.clone(), mood, self.alerts.next_due(now)));
    }

    /// Returns when the next round is due.
    fn hear_of_round(&mut self, reconciler: &Reconciler, round: Round) -> Option<Instant> {
        self.hub.show_round(&round);
        if let Some((statuses, fleet)) = self.statuses.as_mut().zip(reconciler.fleet.as_ref()) {
            statuses.update(&round.status, round.is_settled, !fleet.loaded.was_in_force);
        }
        // An eviction is published at once, since a restart must not forget it.
        let can_wait = !round.is_settled && round.evictions.is_empty();
        let due = can_wait
            .then(|| *self.unsettled_since.get_or_insert_with(Instant::now) + UNSETTLED_PUBLISH)
            .filter(|due| *due > Instant::now());
        if round.is_informed && due.is_none() {
            self.unsettled_since = None;
            reconciler.publisher.offer(&round.status);
            self.alert(&round);
            let state = format!("{}: {}", round.snapshot.revision.shown(), round.status.state());
            self.journal.record([round.status.summary.problems, round.outstanding].concat(), Some(state));
        }
        round
            .again_at
            .into_iter()
            .chain(due)
            .chain(self.alerted.as_ref().and_then(|(.., due)| due.filter(|due| *due > Instant::now())))
            .min()
    }
}
