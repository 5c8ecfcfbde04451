//! `flotilla run`: reconciling until told to stop, and starting again from the stored status after meeting a rival.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_core::problem::{Code, Location, Problem};
use tokio::time::{sleep_until, timeout};

use super::driver::{Driver, StatusUnreadable};
use super::poller::{FetchRules, Poller};
use super::problem_log::ProblemLog;
use super::reporters::Reporters;
use super::revisions::Revisions;
use super::round::RoundOutcome;
use super::shared_state::SharedState;
use super::state::environment::Command;
use super::state::event::{Event, FleetEvent};

enum Ending {
    Stopped,
    /// Another writer has come or gone, so the status and the repository must be read again.
    MustRestart,
}

/// Reconciles until `stop` ends. The source is fetched at each `interval`.
pub async fn run(shared: Arc<SharedState>, interval: Duration, stop: impl Future<Output = ()>) -> Result<()> {
    let mut stop = std::pin::pin!(stop);
    let mut has_had_rival = false;
    while let Ending::MustRestart = reconcile(&shared, interval, has_had_rival, stop.as_mut()).await? {
        has_had_rival = true;
    }
    Ok(())
}

async fn reconcile(
    shared: &Arc<SharedState>,
    interval: Duration,
    has_had_rival: bool,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Ending> {
    let (mut driver, revisions) = tokio::select! {
        started = start(shared, interval, has_had_rival) => started?,
        () = &mut stop => return Ok(Ending::Stopped),
    };
    let rules = FetchRules::new(&shared.settings.status, &shared.settings.access);
    let mut poller = Poller::start(revisions, rules, interval, shared.fetch_requested.clone());
    let mut reporters = Reporters::new(shared.clone(), driver.state().stored_summary());
    let ending = loop {
        let earliest_tick = driver.earliest_tick();
        let requested = async {
            sleep_until(earliest_tick).await;
            shared.round_requested.notified().await
        };
        tokio::select! {
            Some(fetched) = poller.next() => {
                driver.send(Event::Fetched(Box::new(fetched)));
                poller.acknowledge(driver.state().active_revision().is_some());
                reporters.report_fetch(driver.state());
            }
            () = driver.wait() => {}
            () = requested => {}
            () = &mut stop => {
                tracing::info!("stopping");
                break Ending::Stopped;
            }
        }
        forward_requests(shared, &mut driver);
        match driver.tick() {
            RoundOutcome::Planned(round) => {
                reporters.report_round(*round, driver.state());
                if let Some(due) = reporters.next_alert_due() {
                    driver.wake_by(due);
                }
            }
            RoundOutcome::NoRevision(problems) => reporters.report_problems(problems),
            RoundOutcome::LookingForWriter => {}
            RoundOutcome::StandingBy { writer, .. } => {
                shared.mark_stood_by();
                reporters.report_notice(format!("standing by, as {writer} deploys this fleet"));
            }
            RoundOutcome::MustRestart => {
                reporters.report_notice("starting again, as another process has had the fleet".into());
                break Ending::MustRestart;
            }
        }
    };
    shared.history().save();
    driver.stop().await;
    Ok(ending)
}

/// Tries until the status store can be read.
async fn start(shared: &SharedState, interval: Duration, has_had_rival: bool) -> Result<(Driver, Revisions)> {
    let mut log = ProblemLog::default();
    loop {
        let cause = match Driver::start(shared.settings.clone(), Command::Run, has_had_rival).await {
            Err(error) if error.is::<StatusUnreadable>() => error.to_string(),
            started => return started,
        };
        let problems = vec![Problem::error(Code::StatusUnreadable, &Location::default(), cause, "")];
        log.record(problems.clone(), None);
        shared.show_problems(problems);
        let _ = timeout(interval, shared.fetch_requested.notified()).await;
    }
}

/// Passes on what people have asked for through the server. Until a revision is active, their requests wait.
fn forward_requests(shared: &SharedState, driver: &mut Driver) {
    if driver.state().active_revision().is_none() {
        return;
    }
    let requests = shared.take_requests();
    driver.send(Event::Fleet(FleetEvent::TraceRequested(requests.traced)));
    for approval in requests.approvals {
        driver.send(Event::Fleet(FleetEvent::Approved(approval)));
    }
    driver.send(Event::UnsignedDecisions(requests.unsigned_decisions));
}
