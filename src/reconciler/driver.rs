//! The loop's tasks, channels and clock.
//!
//! The driver turns what the tasks say into events for the [`State`], and carries out the effects that come back. All
//! that it decides itself is when to tick.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_cluster::applier::SyncEvent;
use flotilla_cluster::applier::writer::{self, Writer};
use flotilla_cluster::client::cluster_api::{Listing, admit};
use flotilla_cluster::member::Member;
use flotilla_cluster::services::Sharing;
use flotilla_core::published::Status;
use flotilla_core::time::Timestamp;
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_system::scripts::Executor;
use flotilla_system::tasks::{Background, Step};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::approval_check::ApprovalChecker;
use super::pace::Pace;
use super::pin::Pin;
use super::problem_log::log;
use super::publisher::{Publisher, read_decisions};
use super::releases::ReleaseKeeper;
use super::revision_store::RevisionStore;
use super::revisions::Revisions;
use super::round::RoundOutcome;
use super::settings::{RepoSettings, Settings};
use super::state::effect::Effect;
use super::state::environment::{Command, Environment, Now};
use super::state::event::{Event, FleetEvent, SharingReport, StoredDecisions};
use super::state::machine::{Start, State};
use crate::status::{StatusStore, StoreOptions};

/// Each member's first reports would have the whole fleet planned, so they are collected for up to this long.
const FIRST_REPORTS_PAUSE: Duration = Duration::from_millis(500);
const CLOSING_DEADLINE: Duration = Duration::from_secs(30);
const RELEASE_DEADLINE: Duration = Duration::from_secs(3);
/// More than the members can do between two rounds.
const SYNC_EVENT_QUEUE: usize = 50_000;

/// Starting without the stored status would forget placements, evictions and which approvals are spent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StatusUnreadable(String);

pub struct Driver {
    state: State,
    settings: Arc<Settings>,
    /// Notified by members, Cluster API, the copying of endpoints and background jobs.
    reported: Arc<Notify>,
    members: BTreeMap<String, Member>,
    sync_event_sender: mpsc::Sender<SyncEvent>,
    sync_events: mpsc::Receiver<SyncEvent>,
    executor: Executor,
    script_answers: watch::Receiver<()>,
    renderer: ChartRenderer,
    rendered_charts: watch::Receiver<()>,
    releases: ReleaseKeeper,
    cluster_listings: Option<watch::Receiver<Listing>>,
    _cluster_discovery: Option<Background>,
    sharing: Sharing,
    revision_store: RevisionStore,
    approval_checker: ApprovalChecker,
    pin: Pin,
    publisher: Publisher,
    pace: Pace,
    earliest_tick: Instant,
    wake_at: Option<Instant>,
    batches_reports_until: Instant,
}

impl Driver {
    /// Reads the status store. Also returns the source, for the caller to fetch from.
    pub async fn start(settings: Arc<Settings>, command: Command, has_had_rival: bool) -> Result<(Self, Revisions)> {
        if has_had_rival {
            // Two writers that gave way to each other must not meet again.
            let jitter = Timestamp::now().subsec_nanosecond() / 1000 % 500;
            sleep(Duration::from_millis(jitter.unsigned_abs().into())).await;
        }
        let access = &settings.access;
        let writer = Writer::this_process(command.name(), settings.lease_duration)?;
        let pin = Pin::of(&settings.repo.source, &settings.repo.path, &access.fleet);
        pin.check_format()?;

        let reported = Arc::new(Notify::new());
        let cluster_api = &access.credentials.cluster_api;
        let cluster_discovery = cluster_api.clone().map(|source| source.follow(reported.clone()));
        let shared = settings.clone();
        let stored = spawn_blocking(move || Stored::read(&shared.repo, &shared.status, &shared.access.fleet)).await??;
        let mut observed = stored.status.observed();
        observed.joined = match cluster_api {
            Some(source) => admit(&*source.listings().wait_for(Option::is_some).await?, &observed.joined).0,
            None => Vec::new(),
        };
        let mut cluster_listings = cluster_api.as_ref().map(|source| source.listings());
        if let Some(listings) = &mut cluster_listings {
            listings.mark_changed();
        }

        let executor = Executor::new(access.credentials.allowed.clone());
        let renderer = ChartRenderer::new(settings.repo.charts.clone());
        let environment = Environment {
            command,
            access: access.clone(),
            prune: settings.prune.clone(),
            takes_agents: settings.daemon.takes_agents,
            needs_signatures: settings.repo.source.signers.are_required(),
            charts: Box::new(renderer.clone()),
            scripts: Arc::new(executor.clone()),
            stopwatch: Instant::now,
        };
        let repo = Arc::new(settings.repo.clone());
        let (sync_event_sender, sync_events) = mpsc::channel(SYNC_EVENT_QUEUE);
        let driver = Self {
            state: State::new(environment, Start { writer, has_had_rival, observed, summary: stored.status.summary }),
            members: BTreeMap::new(),
            sync_event_sender,
            sync_events,
            script_answers: executor.progress(),
            executor,
            rendered_charts: renderer.progress(),
            releases: ReleaseKeeper::new(renderer.clone(), reported.clone()),
            renderer,
            cluster_listings,
            _cluster_discovery: cluster_discovery,
            sharing: Sharing::start(reported.clone()),
            revision_store: RevisionStore::start(repo.clone(), access.fleet.clone(), reported.clone()),
            approval_checker: ApprovalChecker::new(repo, access.clone(), reported.clone()),
            pin,
            publisher: Publisher::start(stored.store, stored.decisions, access.writes.fence.clone()),
            pace: Pace::new(Instant::now()),
            earliest_tick: Instant::now(),
            wake_at: None,
            batches_reports_until: Instant::now(),
            reported,
            settings,
        };
        Ok((driver, stored.revisions))
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn earliest_tick(&self) -> Instant {
        self.earliest_tick
    }

    /// For any event but a tick.
    pub fn send(&mut self, event: Event) {
        self.step(event);
    }

    /// Tells the state all that has happened, and runs a round.
    pub fn tick(&mut self) -> RoundOutcome {
        let _step = Step::begin("planning");
        let started = Instant::now();
        self.forward_reports();
        self.forward_background_results();
        self.wake_at = None;
        let mut outcome = self.step(Event::Tick).expect("every tick ends a round");
        if let RoundOutcome::Planned(round) = &mut outcome {
            while let Ok(event) = self.sync_events.try_recv() {
                round.sync_events.push(event);
            }
            self.earliest_tick = self.pace.after_round(started, Instant::now());
        }
        outcome
    }

    /// Returns the round's outcome, if the event ended one.
    fn step(&mut self, event: Event) -> Option<RoundOutcome> {
        let mut outcome = None;
        for effect in self.state.step(event, now()) {
            match effect {
                Effect::StartMember { api, input } => {
                    let name = api.cluster.name.clone();
                    self.releases.start_member(&api);
                    let events = self.sync_event_sender.clone();
                    let member = Member::start(api, self.executor.clone(), input, self.reported.clone(), events);
                    self.members.insert(name, member);
                }
                Effect::StopMember { cluster } => {
                    self.members.remove(&cluster);
                    self.releases.stop_member(&cluster);
                }
                Effect::SendInput { cluster, input } => {
                    self.members[&cluster].input.send_replace(input);
                }
                Effect::ReadReleases { cluster } => self.releases.read(&cluster),
                Effect::DirectReleases { cluster, orders } => self.releases.direct(&cluster, &orders),
                Effect::ClaimCommit { claim, commit } => claim.set_commit(&commit),
                Effect::ShareServices(parts) => self.sharing.direct(parts),
                Effect::UpdateSearch(snapshot) => {
                    if let Some(search) = &self.settings.daemon.search {
                        let members = &snapshot.members;
                        search
                            .follow(&snapshot.desired, |name| members.get(name).map(|(api, report)| (api, &**report)));
                    }
                }
                Effect::LoadEarlierRevisions(request) => self.revision_store.request(request),
                Effect::CheckApprovals(check) => self.approval_checker.start(*check),
                Effect::ForgetUnusedCharts => self.renderer.forget_unused(),
                // Written at once, so that the published status never names a later commit than the pin.
                Effect::Pin(revision) => {
                    if let Err(error) = self.pin.write(&revision) {
                        tracing::warn!("{error:#}");
                    }
                }
                Effect::Publish(status) => self.publisher.offer(status),
                Effect::DiscardStatus => self.publisher.discard(),
                Effect::RefreshDecisions => self.publisher.refresh_decisions(),
                Effect::WakeAt(time) => self.wake_by(time),
                Effect::WakeAfter(pause) => self.wake_by(Instant::now() + pause),
                Effect::BatchReportsFor(period) => self.batches_reports_until = Instant::now() + period,
                Effect::ContinueRound => outcome = self.step(Event::ContinueRound),
                Effect::EndRound(ended) => outcome = Some(ended),
            }
        }
        outcome
    }

    /// Has [`Self::wait`] end at this time at the latest. The next tick cancels that.
    pub fn wake_by(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn forward_reports(&mut self) {
        let mut events = Vec::new();
        for (name, member) in &mut self.members {
            let report = member.reports.borrow_and_update();
            if report.has_changed() {
                events.push(FleetEvent::Reported { cluster: name.clone(), report: Arc::clone(&report) });
            }
            if member.api.has_moved() {
                events.push(FleetEvent::MemberMoved { cluster: name.clone() });
            }
        }
        for event in events {
            self.send(Event::Fleet(event));
        }
    }

    fn forward_background_results(&mut self) {
        if let Some(listing) = self.cluster_listings.as_mut().and_then(take_changed) {
            self.send(Event::ClustersListed(listing));
        }
        let decisions = self.publisher.decisions.borrow_and_update().clone();
        self.send(Event::StoredDecisions(decisions));
        if take_changed(&mut self.rendered_charts).is_some() {
            self.send(Event::Fleet(FleetEvent::ChartRendered));
        }
        for (cluster, releases) in self.releases.take_reports() {
            self.send(Event::Fleet(FleetEvent::ReleasesReported { cluster, releases }));
        }
        if take_changed(&mut self.script_answers).is_some() {
            self.send(Event::Fleet(FleetEvent::ScriptAnswered));
        }
        if let Some(reply) = take_changed(&mut self.revision_store.replies) {
            self.send(Event::Fleet(FleetEvent::EarlierRevisionsLoaded(reply)));
        }
        if let Some(grants) = self.approval_checker.take_result() {
            self.send(Event::Fleet(FleetEvent::ApprovalsChecked(grants)));
        }
        // In this order, a report that says "settled" has the failures that go with it.
        let is_settled = self.sharing.is_settled();
        let failures = self.sharing.troubles();
        self.send(Event::Fleet(FleetEvent::SharingReported(SharingReport { is_settled, failures })));
    }

    /// Ends when a tick may give another result. Nothing is lost if the future is dropped.
    pub async fn wait(&mut self) {
        sleep_until(self.earliest_tick).await;
        self.wait_for_cause().await;
        let _ = timeout(FIRST_REPORTS_PAUSE, self.wait_for_first_reports()).await;
    }

    async fn wait_for_cause(&mut self) {
        let mut has_batched_report = false;
        loop {
            tokio::select! {
                () = self.reported.notified() => {
                    self.forward_reports();
                    if Instant::now() >= self.batches_reports_until || !self.state.can_batch_reports() {
                        return;
                    }
                    has_batched_report = true;
                }
                () = sleep_until(self.batches_reports_until), if has_batched_report => return,
                // `changed` marks the value as seen, and the tick has yet to forward it.
                _ = self.script_answers.changed() => return self.script_answers.mark_changed(),
                _ = self.rendered_charts.changed() => return self.rendered_charts.mark_changed(),
                Ok(()) = self.publisher.decisions.changed() => return,
                () = sleep_until(self.wake_at.unwrap_or(self.earliest_tick)), if self.wake_at.is_some() => return,
            }
        }
    }

    async fn wait_for_first_reports(&mut self) {
        self.forward_reports();
        while self.state.awaits_first_reports(now()) {
            self.reported.notified().await;
            self.forward_reports();
        }
    }

    /// Members stop first, so that the last status is the last word. The next writer may start once that is published.
    pub async fn stop(self) {
        let held = self.state.held_members();
        drop(self.members);
        drop(self.releases);
        drop(self.sharing);
        drop(self.revision_store);
        drop(self.approval_checker);
        self.publisher.close(CLOSING_DEADLINE).await;
        if let Some(held) = held {
            let releases = held.apis.iter().map(|api| writer::release(api, &held.claim));
            let _ = timeout(RELEASE_DEADLINE, futures::future::join_all(releases)).await;
        }
    }
}

fn now() -> Now {
    Now { wall: Timestamp::now(), instant: Instant::now() }
}

/// The channel's value, unless it has been seen.
fn take_changed<T: Clone>(receiver: &mut watch::Receiver<T>) -> Option<T> {
    let value = receiver.borrow_and_update();
    value.has_changed().then(|| T::clone(&value))
}

/// What earlier processes have left.
struct Stored {
    store: StatusStore,
    status: Status,
    decisions: StoredDecisions,
    revisions: Revisions,
}

impl Stored {
    /// Blocks.
    fn read(repo: &RepoSettings, options: &StoreOptions, fleet: &str) -> Result<Self> {
        let _step = Step::begin("reading the status store");
        let mut store = StatusStore::open(&repo.source, &repo.path, options)?;
        let mut warnings = Vec::new();
        let status = store.read(&mut warnings)?;
        if status.is_none()
            && let Some(cause) = store.why_unread()
        {
            return Err(StatusUnreadable(cause.into()).into());
        }
        for warning in &warnings {
            log(warning);
        }
        let status = status.unwrap_or_default();
        // An observer has synced nothing.
        let synced_commit = if status.summary.observe_only { None } else { status.summary.commit.as_deref() };
        let revisions = Revisions::open(&repo.source, &repo.load, &repo.path, fleet, synced_commit)?;
        Ok(Self { decisions: read_decisions(&mut store), store, status, revisions })
    }
}
