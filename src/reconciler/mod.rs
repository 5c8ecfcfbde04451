//! The loop that joins source, plan, members and status.

mod alerts;
mod archive;
mod commit_status;
mod election;
mod fleet;
pub mod history;
mod hub;
mod journal;
mod link;
mod metrics;
mod notifier;
mod planning;
mod poller;
mod publisher;
mod revisions;
mod run;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

pub use election::Election;
pub use fleet::Round;
pub use hub::{Hub, Snapshot, View};
pub use notifier::NotifySettings;
pub use revisions::{Loaded, Revisions};
pub use run::run;

use crate::api::problem::{Location, Problem, printable};
use crate::interpret::Executor;
use crate::load::LoadSettings;
use crate::load::helm::{ChartAccess, Workshop};
use crate::member::cluster_api::admit;
use crate::member::{Access, Background};
use crate::plan::{Brake, Observed};
use crate::search::Search;
use crate::source::{Revision, SourceOptions};
use crate::status::forge::Forge;
use crate::status::{Store, StoreOptions, Summary};
use fleet::{Change, Fleet};
use journal::log;
use poller::{News, fetch};
use publisher::Publisher;

/// How long `sync` waits for a change's turn when an error may be what keeps it waiting.
const PATIENCE_BESIDE_ERROR: Duration = Duration::from_secs(5);
const FIRST_REPORTS_PAUSE: Duration = Duration::from_millis(500);
const CLOSING_DEADLINE: Duration = Duration::from_secs(30);

pub struct Settings {
    pub source: SourceOptions,
    pub path: String,
    pub load: LoadSettings,
    pub charts: ChartAccess,
    pub status: StoreOptions,
    pub access: Arc<Access>,
    pub brake: Brake,
    pub trust_trailer: bool,
    pub allow_prune: bool,
    /// Where `run` sets commit statuses.
    pub forge: Option<Forge>,
    pub notify: NotifySettings,
    /// Pull members' agents can connect.
    pub takes_agents: bool,
    /// `sync` has none.
    pub search: Option<Search>,
}

/// Starting without the stored status would forget placements, evictions and which approvals are spent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unread(String);

pub struct Reconciler {
    settings: Arc<Settings>,
    executor: Executor,
    interpreted: watch::Receiver<()>,
    workshop: Workshop,
    rendered: watch::Receiver<()>,
    reported: Arc<Notify>,
    publisher: Publisher,
    /// What the status store held, until a revision is in force.
    stored: Observed,
    fleet: Option<Fleet>,
    refusal: Option<(Revision, Vec<Problem>)>,
    source_trouble: Option<Problem>,
    /// Planning takes at most about a third of a core.
    next_round: Instant,
    /// Until then, a busy member's report starts no round.
    rests_until: Instant,
    was_informed: bool,
    _discovery: Option<Background>,
}

impl Reconciler {
    /// Also returns what the status store last said.
    async fn start(settings: Arc<Settings>) -> Result<(Self, Revisions, Summary)> {
        let shared = settings.clone();
        let open = move || -> Result<_> {
            let Settings { source, load, path, status, access, .. } = &*shared;
            let (mut store, mut warnings) = (Store::open(source, path, status)?, Vec::new());
            let stored = store.read(&mut warnings)?;
            if let Some(warning) = warnings.first().filter(|_| stored.is_none() && store.is_unread()) {
                return Err(Unread(warning.cause.trim_start_matches("status may be out of date: ").into()).into());
            }
            let stored = stored.unwrap_or_default();
            warnings.iter().for_each(log);
            Ok((
                store,
                stored.observed(),
                Revisions::open(source, load, path, &access.fleet, stored.summary.commit.as_deref())?,
                stored.summary,
            ))
        };
        let reported = Arc::new(Notify::new());
        let discovery = settings.access.cluster_api.clone().map(|source| source.follow(reported.clone()));
        let (store, mut stored, revisions, summary) = spawn_blocking(open).await??;
        stored.joined = match &settings.access.cluster_api {
            Some(source) => admit(&*source.listings().wait_for(Option::is_some).await?, &stored.joined).0,
            None => Vec::new(),
        };
        let executor = Executor::new(settings.access.allowed.clone());
        let (interpreted, publisher) = (executor.progress(), Publisher::start(store, settings.access.gate.clone()));
        let (fleet, refusal, source_trouble) = Default::default();
        let (next_round, workshop) = (Instant::now(), Workshop::new(settings.charts.clone()));
        Ok((
            Self {
                settings,
                executor,
                interpreted,
                rendered: workshop.progress(),
                workshop,
                reported,
                publisher,
                stored,
                fleet,
                refusal,
                source_trouble,
                next_round,
                rests_until: next_round,
                was_informed: false,
                _discovery: discovery,
            },
            revisions,
            summary,
        ))
    }

    /// Returns the revision to pin, if one was put in force.
    fn hear(&mut self, news: News) -> Option<Revision> {
        let (loaded, is_fallback) = match news {
            News::Trouble(cause) => {
                self.source_trouble = cause.map(|cause| Problem::error(&Location::default(), cause, ""));
                return None;
            }
            News::Fallback(_) if self.fleet.is_some() => return None,
            News::Fallback(loaded) => (loaded, true),
            News::Revision(loaded) => (loaded, false),
        };
        let revision = loaded.revision.clone();
        let amendment = self.fleet.as_ref().and_then(|fleet| fleet.amendment_for(&loaded));
        let observed = self.fleet.as_ref().map_or(&self.stored, Fleet::observed);
        let assemble = || {
            loaded
                .assemble_to_deploy(observed, self.settings.access.cluster_api.is_some())
                .map(Box::new)
                .map(Change::Whole)
        };
        let change = match amendment.map_or_else(assemble, |amendment| Ok(Change::Edit(amendment))) {
            Ok(change) => change,
            Err(problems) => {
                self.refusal = self.refusal.take().filter(|_| is_fallback).or(Some((revision, problems)));
                return None;
            }
        };
        let subject =
            revision.commit.as_ref().map(|commit| format!(": {}", printable(&commit.summary))).unwrap_or_default();
        tracing::info!("{} {}{subject}", if is_fallback { "staying on" } else { "deploying" }, revision.shown());
        self.refusal.take_if(|_| !is_fallback);
        let start = || {
            let (stored, settings) = (std::mem::take(&mut self.stored), self.settings.clone());
            Fleet::new(
                loaded.clone(),
                stored,
                settings,
                self.executor.clone(),
                self.workshop.clone(),
                self.reported.clone(),
            )
        };
        self.fleet.get_or_insert_with(start).put_in_force(loaded, change);
        (!is_fallback).then_some(revision)
    }

    fn source_problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self.source_trouble.iter().cloned().collect();
        if let Some((revision, causes)) = &self.refusal {
            let kept = self.fleet.as_ref().map_or("nothing is deployed".into(), |fleet| {
                format!("{} stays in force", fleet.loaded.revision.shown())
            });
            let kept = if revision.commit.is_none() && self.fleet.is_some() {
                "its last good state stays in force".into()
            } else {
                kept
            };
            problems.push(Problem::error(
                &Location::default(),
                format!("{} does not load, so {kept}", revision.shown()),
                "",
            ));
            problems.extend(causes.iter().filter(|problem| problem.is_error()).cloned());
        }
        problems
    }

    fn round(&mut self) -> Option<Round> {
        let (started, problems) = (Instant::now(), self.source_problems());
        let fleet = self.fleet.as_mut()?;
        fleet.set_decisions(self.publisher.decisions.borrow_and_update().clone());
        let mut round = fleet.round();
        self.was_informed |= round.is_informed;
        let summary = &mut round.status.summary;
        summary.synced &= problems.is_empty();
        round.has_source_trouble = !problems.is_empty();
        summary.problems.splice(0..0, problems);
        summary.refused_commit =
            self.refusal.as_ref().and_then(|(revision, _)| Some(revision.commit.as_ref()?.id.to_string()));
        self.next_round = Instant::now() + started.elapsed() * 2;
        self.rests_until = Instant::now() + round.rest;
        Some(round)
    }

    /// Ends when another round may give another result.
    async fn change(&mut self, again_at: Option<Instant>) {
        sleep_until(self.next_round).await;
        let reported = async {
            self.reported.notified().await;
            while !self.fleet.as_ref().is_none_or(Fleet::has_urgent_report)
                && Instant::now() < self.rests_until
                && tokio::time::timeout_at(self.rests_until, self.reported.notified()).await.is_ok()
            {}
        };
        tokio::select! {
            () = reported => {}
            _ = self.interpreted.changed() => {}
            _ = self.rendered.changed() => {}
            Ok(()) = self.publisher.decisions.changed() => {}
            () = sleep_until(again_at.unwrap_or(self.next_round)), if again_at.is_some() => {}
        }
        // Each member's first reports would have the whole fleet planned, so they are collected for a moment.
        let collecting = async {
            while !self.was_informed && self.fleet.as_ref().is_some_and(Fleet::is_starting) {
                self.reported.notified().await;
            }
        };
        let _ = tokio::time::timeout(FIRST_REPORTS_PAUSE, collecting).await;
    }

    /// Members stop first, so that the last status is the last word.
    async fn stop(self) {
        drop(self.fleet);
        self.publisher.close(CLOSING_DEADLINE).await;
    }
}

/// One reconciliation. Returns its last round, or the problems that kept it from starting.
pub async fn sync(
    settings: Settings,
    wait: bool,
    stop: impl Future<Output = ()>,
    mut show: impl FnMut(&Round),
) -> Result<Result<Round, Vec<Problem>>> {
    let mut stop = std::pin::pin!(stop);
    let begin = async {
        let (mut reconciler, mut revisions, _) = Reconciler::start(Arc::new(settings)).await?;
        let settings = reconciler.settings.clone();
        let (news, mut revisions) =
            spawn_blocking(move || (fetch(&mut revisions, &settings, false), revisions)).await?;
        if let Some(revision) = news.into_iter().filter_map(|news| reconciler.hear(news)).last() {
            revisions.pin(&revision)?;
        }
        anyhow::Ok(reconciler)
    };
    let mut reconciler = tokio::select! {
        begun = begin => begun?,
        () = &mut stop => anyhow::bail!("stopped before the repository had been read"),
    };
    let (mut needs_census, mut progress) = (wait, ((0, 0), Instant::now()));
    let mut round = loop {
        let Some(round) = reconciler.round() else { return Ok(Err(reconciler.source_problems())) };
        show(&round);
        let summary = &round.status.summary;
        if progress.0 != (round.applied, round.removed) {
            progress = ((round.applied, round.removed), Instant::now());
        }
        let has_error = summary.problems.iter().any(Problem::is_error);
        let patient_until =
            Some(progress.1 + PATIENCE_BESIDE_ERROR).filter(|until| round.is_waiting && *until > Instant::now());
        let is_worth_waiting = patient_until.is_some()
            || !has_error && round.is_waiting
            || wait && (round.may_yet_recover || !summary.healthy && !has_error);
        if round.is_settled && !is_worth_waiting {
            if !std::mem::take(&mut needs_census) || round.applied == 0 {
                break round;
            }
            reconciler.fleet.iter().for_each(Fleet::ask_for_census);
        }
        tokio::select! {
            () = reconciler.change(round.again_at.into_iter().chain(patient_until).min()) => {}
            () = &mut stop => break round,
        }
    };
    let summary = &mut round.status.summary;
    summary.synced &= round.outstanding.is_empty();
    summary.problems.append(&mut round.outstanding);
    if round.is_informed {
        reconciler.publisher.offer(&round.status);
    }
    reconciler.stop().await;
    Ok(Ok(round))
}
