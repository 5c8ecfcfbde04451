//! `flotilla sync`: fetch once, and reconcile until the fleet has settled or the time is up.
//!
//! While `flotilla run` deploys the fleet, `sync` writes nothing and reports what that process publishes.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_cluster::applier::writer::Writer;
use flotilla_core::api::approval::{Action, Approval, Deletion};
use flotilla_core::api::progress::RolloutState;
use flotilla_core::problem::{Problem, printable};
use flotilla_core::published::Status;
use flotilla_core::time::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::driver::Driver;
use super::follower::Follower;
use super::loaded::Loaded;
use super::poller::{FetchRules, fetch};
use super::round::{Round, RoundOutcome};
use super::settings::Settings;
use super::state::environment::Command;
use super::state::event::{Event, FleetEvent};

/// How long `sync` waits for a change's turn when an error may be what keeps it waiting.
const PATIENCE_BESIDE_ERROR: Duration = Duration::from_secs(5);
/// A rollout's deadline leaves a cluster this long after a start, so a `sync` that ends sooner could never enforce it.
const NEAR_DEADLINE: Duration = Duration::from_secs(60);
/// How often the status is read while another process deploys.
const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

pub enum Synced {
    /// These problems kept the sync from starting.
    Not(Vec<Problem>),
    /// This process deployed, and this was its last round.
    Here(Box<Round>),
    /// What the fleet's live reconciler has published about the commit.
    By(Writer, Box<Status>),
}

/// With `wait_for_health`, goes on until everything is healthy too. `show` is called after each round.
pub async fn sync(
    settings: Settings,
    wait_for_health: bool,
    stop: impl Future<Output = ()>,
    mut show: impl FnMut(&Round),
) -> Result<Synced> {
    let settings = Arc::new(settings);
    let mut stop = std::pin::pin!(stop);
    let mut has_had_rival = false;
    loop {
        let driver = tokio::select! {
            started = start_and_fetch(settings.clone(), has_had_rival) => started?,
            () = &mut stop => bail!("stopped before the repository had been read"),
        };
        let mut attempt = Attempt {
            driver,
            settings: settings.clone(),
            wait_for_health,
            stop: stop.as_mut(),
            started: Timestamp::now(),
            progress: Progress { applied: 0, removed: 0, at: Instant::now() },
            needs_relist: wait_for_health,
            approved: Vec::new(),
            leader: None,
            follower: None,
        };
        let result = attempt.run(&mut show).await;
        attempt.driver.stop().await;
        if let Some(synced) = result? {
            return Ok(synced);
        }
        has_had_rival = true;
    }
}

async fn start_and_fetch(settings: Arc<Settings>, has_had_rival: bool) -> Result<Driver> {
    let rules = FetchRules::new(&settings.status, &settings.access);
    let (mut driver, mut revisions) = Driver::start(settings, Command::Sync, has_had_rival).await?;
    let fetched = spawn_blocking(move || fetch(&mut revisions, &rules, false)).await?;
    driver.send(Event::Fetched(Box::new(fetched)));
    Ok(driver)
}

/// The members' counts of writes, and when they last changed.
struct Progress {
    applied: u64,
    removed: u64,
    at: Instant,
}

/// From one reading of the status and the repository, until the end or until another writer comes or goes.
struct Attempt<'a, Stop> {
    driver: Driver,
    settings: Arc<Settings>,
    wait_for_health: bool,
    stop: Pin<&'a mut Stop>,
    started: Timestamp,
    progress: Progress,
    /// The published capacity should count the pods that this sync has started, so members list them once more.
    needs_relist: bool,
    /// By `--allow-prune`.
    approved: Vec<Deletion>,
    /// The other process that deploys the fleet.
    leader: Option<Writer>,
    follower: Option<Follower>,
}

impl<Stop: Future<Output = ()>> Attempt<'_, Stop> {
    /// `None` if another writer has come or gone, and everything must be read again.
    async fn run(&mut self, show: &mut impl FnMut(&Round)) -> Result<Option<Synced>> {
        loop {
            let result = match self.driver.tick() {
                RoundOutcome::NoRevision(problems) => Some(Synced::Not(problems)),
                RoundOutcome::MustRestart => return Ok(None),
                RoundOutcome::LookingForWriter => {
                    if self.is_stopped_while_waiting().await {
                        bail!("stopped before the members had answered");
                    }
                    None
                }
                RoundOutcome::StandingBy { writer, is_alive } => self.follow(writer, is_alive).await?,
                RoundOutcome::Planned(round) => {
                    show(&round);
                    self.finish_or_wait(round).await
                }
            };
            if result.is_some() {
                return Ok(result);
            }
        }
    }

    /// `None` when it is time for another round.
    async fn finish_or_wait(&mut self, round: Box<Round>) -> Option<Synced> {
        if round.is_settled && self.approve_what_is_held(&round) {
            return None;
        }
        if round.applied != self.progress.applied || round.removed != self.progress.removed {
            self.progress = Progress { applied: round.applied, removed: round.removed, at: Instant::now() };
        }
        let patient_until = self.progress.at + PATIENCE_BESIDE_ERROR;
        let is_patient = round.is_waiting && patient_until > Instant::now();
        if is_patient {
            self.driver.wake_by(patient_until);
        }
        if round.is_settled && !is_patient && !self.may_improve(&round) {
            if !self.needs_relist || round.applied == 0 {
                return Some(self.finish(round));
            }
            self.needs_relist = false;
            self.driver.send(Event::Fleet(FleetEvent::RelistRequested));
        }
        if self.is_stopped_while_waiting().await {
            return Some(self.finish(round));
        }
        None
    }

    /// Whether waiting may bring what was asked for.
    fn may_improve(&self, round: &Round) -> bool {
        let summary = &round.status.summary;
        let has_error = summary.problems.iter().any(Problem::is_error);
        let awaits_turn = round.is_waiting && !has_error;
        let may_become_healthy = !summary.healthy && !has_error;
        let awaits_health = self.wait_for_health && (may_become_healthy || round.may_yet_recover);
        let is_rolling = summary.rollouts.values().any(|rollout| rollout.state == RolloutState::Progressing);
        let has_near_timer = round.snapshot.plan.wake_at.is_some_and(|time| time <= Timestamp::now() + NEAR_DEADLINE);
        awaits_turn || awaits_health || is_rolling && has_near_timer
    }

    async fn is_stopped_while_waiting(&mut self) -> bool {
        tokio::select! {
            () = self.driver.wait() => false,
            () = &mut self.stop => true,
        }
    }

    fn finish(&mut self, mut round: Box<Round>) -> Synced {
        let summary = &mut round.status.summary;
        summary.synced &= round.outstanding.is_empty();
        summary.problems.append(&mut round.outstanding);
        self.driver.send(Event::SyncFinished(Box::new(round.status.clone())));
        Synced::Here(round)
    }

    /// For `--allow-prune`. Returns whether there was anything new to approve.
    fn approve_what_is_held(&mut self, round: &Round) -> bool {
        if !self.settings.prune.allow_prune {
            return false;
        }
        let mut deletions = Vec::new();
        for planned in round.snapshot.plan.clusters.values().flat_map(|cluster| &cluster.deletions) {
            // Whoever gave the flag cannot have meant an eviction that began afterwards.
            let is_later_eviction = planned.evicted_at.is_some_and(|time| time > self.started);
            let is_approved = || self.approved.iter().any(|earlier| earlier.is_same(&planned.deletion));
            let is_a_deletion = planned.deletion.action != Action::Regenerate;
            if planned.is_approvable && is_a_deletion && !is_later_eviction && !is_approved() {
                deletions.push(planned.deletion.clone());
            }
        }
        if deletions.is_empty() {
            return false;
        }
        self.approved.extend_from_slice(&deletions);
        let approval = Approval::new(&round.snapshot.id, "--allow-prune", Timestamp::now(), deletions);
        self.driver.send(Event::Fleet(FleetEvent::Approved(approval)));
        true
    }

    /// `None` when it is time to look at the writer records again.
    async fn follow(&mut self, writer: Writer, is_alive: bool) -> Result<Option<Synced>> {
        if self.leader.as_ref() != Some(&writer) {
            tracing::info!("{}", printable(&format!("waiting, as {writer} deploys this fleet")));
            self.leader = Some(writer.clone());
            self.follower = None;
        }
        // Another `sync` ends by itself, and so does the lease of a process that was killed.
        let will_stay = is_alive && writer.command == Command::Run.name();
        if will_stay && let Some(loaded) = self.driver.state().active_revision().cloned() {
            let problems = self.driver.state().source_problems();
            if !problems.is_empty() {
                return Ok(Some(Synced::Not(problems)));
            }
            if let Some(status) = self.read_final_status(&writer, loaded).await? {
                return Ok(Some(Synced::By(writer, Box::new(status))));
            }
        }
        self.driver.wake_by(Instant::now() + FOLLOW_PAUSE);
        if self.is_stopped_while_waiting().await {
            let awaited = self.follower.as_ref().map_or("the commit", Follower::awaited_commit);
            bail!("{writer} deploys this fleet, and has not finished with {awaited} in time; nothing was written here");
        }
        Ok(None)
    }

    /// The leader's status, if that is its last word on `loaded`.
    async fn read_final_status(&mut self, writer: &Writer, loaded: Loaded) -> Result<Option<Status>> {
        let settings = self.settings.clone();
        let follower = self.follower.take();
        let leader = writer.clone();
        let wait_for_health = self.wait_for_health;
        let polling = spawn_blocking(move || {
            let mut follower = match follower {
                Some(follower) => follower,
                None => Follower::new(&settings.repo, &settings.status, &settings.prune, &loaded, &leader)?,
            };
            anyhow::Ok((follower.poll(wait_for_health)?, follower))
        });
        let (status, follower) = tokio::select! {
            polled = polling => polled??,
            () = &mut self.stop => bail!("{writer} deploys this fleet, and its status was not read in time"),
        };
        self.follower = Some(follower);
        Ok(status)
    }
}
