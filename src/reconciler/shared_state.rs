//! What a running reconciler shows to the server, and what the server may ask of it.
//!
//! The server never waits for a round: it reads the last [`View`], and leaves requests for the next round to take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_core::api::approval::Approval;
use flotilla_core::api::identity::Identity;
use flotilla_core::api::progress::Decision;
use flotilla_core::problem::{Problem, printable};
use flotilla_core::published::{Status, Summary};
use tokio::sync::{Notify, watch};

use super::history::History;
use super::metrics::Metrics;
use super::round::{Round, Snapshot};
use super::settings::Settings;
use super::view::View;
use crate::status::{Entry, RecordedDecisions, StatusStore, StoreKind};

/// Tracing renders a template again in each round, so only a few are traced, and not for long.
const TRACED_LIMIT: usize = 50;
const TRACED_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Inbox {
    /// Each template with when it was last asked about.
    traced: BTreeMap<Identity, Instant>,
    approvals: Vec<Approval>,
    /// The decisions that the status branch cannot keep, as they would need a signature there.
    unsigned_decisions: RecordedDecisions,
}

/// What the server has asked of the next round.
pub(super) struct Requests {
    pub traced: BTreeSet<Identity>,
    pub approvals: Vec<Approval>,
    pub unsigned_decisions: RecordedDecisions,
}

pub struct SharedState {
    pub settings: Arc<Settings>,
    pub metrics: Metrics,
    pub(super) fetch_requested: Arc<Notify>,
    pub(super) round_requested: Notify,
    /// Another process has been seen to deploy the fleet.
    has_stood_by: AtomicBool,
    view: watch::Sender<Arc<View>>,
    history: Mutex<History>,
    inbox: Mutex<Inbox>,
}

impl SharedState {
    pub fn new(settings: Settings) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            history: Mutex::new(History::open(&settings.repo, &settings.access.fleet)),
            metrics: Metrics::new(settings.access.writes.fence.clone())?,
            settings: Arc::new(settings),
            fetch_requested: Arc::default(),
            round_requested: Notify::new(),
            has_stood_by: AtomicBool::new(false),
            view: watch::Sender::default(),
            inbox: Mutex::default(),
        }))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    /// For the pod's readiness probe: this process has planned once, or has stood by.
    ///
    /// A standby counts, or a rolling update would never stop the process that the standby waits for.
    pub fn is_ready(&self) -> bool {
        self.view().snapshot.is_some() || self.has_stood_by.load(Ordering::Relaxed)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fetch_now(&self) {
        self.fetch_requested.notify_one();
    }

    /// Logs what someone did, and adds it to the history.
    pub fn audit(&self, who: &str, what: String) {
        tracing::info!(who, "{}", printable(&what));
        self.history().add_action(who, what);
        self.round_requested.notify_one();
    }

    pub fn approve_prunes(&self, approval: Approval) {
        self.inbox().approvals.push(approval);
        self.round_requested.notify_one();
    }

    /// Goes through the status store, as the command line does. Blocks.
    pub fn decide(&self, rollout: &str, decision: &Decision) -> Result<()> {
        let repo = &self.settings.repo;
        let status = &self.settings.status;
        let entry = Entry::Rollout { name: rollout.into(), decision: decision.clone() };
        if repo.source.signers.are_required() && status.form == StoreKind::Git {
            self.inbox().unsigned_decisions.add(&entry)?;
        } else {
            StatusStore::open(&repo.source, &repo.path, status)?.record(entry, None)?;
        }
        self.fetch_now();
        Ok(())
    }

    /// Has the next rounds record how they plan this template.
    pub fn trace(&self, identity: &Identity) {
        let traced = &mut self.inbox().traced;
        let was_traced = traced.insert(identity.clone(), Instant::now()).is_some();
        if was_traced {
            return;
        }
        if traced.len() > TRACED_LIMIT
            && let Some(oldest) = traced.values().min().copied()
        {
            traced.retain(|_, since| *since != oldest);
        }
        self.round_requested.notify_one();
    }

    pub(super) fn take_requests(&self) -> Requests {
        let mut inbox = self.inbox();
        inbox.traced.retain(|_, since| since.elapsed() < TRACED_FOR);
        Requests {
            traced: inbox.traced.keys().cloned().collect(),
            approvals: std::mem::take(&mut inbox.approvals),
            unsigned_decisions: inbox.unsigned_decisions.clone(),
        }
    }

    pub(super) fn mark_stood_by(&self) {
        self.has_stood_by.store(true, Ordering::Relaxed);
    }

    pub(super) fn show_round(&self, round: &Round) {
        self.metrics.count(round);
        let time_to_apply = self.history().add_round(round);
        if let Some(duration) = time_to_apply {
            self.metrics.commit_to_applied.observe(duration.as_secs_f64());
        }
        self.show(round.status.clone(), Some(round.snapshot.clone()), round.is_informed);
    }

    /// For the time before any revision is active, and while another process deploys.
    pub(super) fn show_problems(&self, problems: Vec<Problem>) {
        let summary = Summary { fleet: self.settings.access.fleet.clone(), problems, ..Summary::default() };
        self.show(Status { summary, ..Status::default() }, None, false);
    }

    fn show(&self, status: Status, snapshot: Option<Arc<Snapshot>>, is_informed: bool) {
        let last = self.view();
        let has_new_history = self.history().take_changed();
        let has_changed = has_new_history || last.is_informed != is_informed || last.status != status;
        let version = last.version + u64::from(has_changed);
        self.view.send_replace(Arc::new(View { version, status, snapshot, is_informed }));
    }
}
