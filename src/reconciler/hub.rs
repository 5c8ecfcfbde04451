//! What a running reconciler shows to the server, and what the server may ask of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, watch};

use super::history::History;
use super::metrics::Metrics;
use super::{Round, Settings};
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::api::problem::Problem;
use crate::api::progress::Decision;
use crate::load::Desired;
use crate::member::{Api, Report};
use crate::plan::{Deletion, HoldReason, Plan};
use crate::source::Revision;
use crate::status::{Status, Store, Summary};

/// Tracing renders a template anew in each round, so only a few are traced, and not for long.
const TRACED_LIMIT: usize = 50;
const TRACED_FOR: Duration = Duration::from_secs(120);

/// What one round worked from, and came to.
pub struct Snapshot {
    pub revision: Revision,
    /// The commit, or a folder's digest.
    pub id: String,
    pub fetched_at: Instant,
    pub desired: Arc<Desired>,
    pub plan: Plan,
    pub members: BTreeMap<String, (Arc<Api>, Arc<Report>)>,
}

/// Exactly the deletions that one round holds and that an approval can release.
pub struct Approvable {
    pub revision: String,
    pub deletions: Vec<Deletion>,
}

impl Approvable {
    /// What an approval names, so that it cannot cover anything that its giver did not see.
    pub fn digest(&self) -> String {
        let deletions = self.deletions.iter().map(|(cluster, identity, uid)| (cluster, identity.to_string(), uid));
        Digest::of(&(&self.revision, deletions.collect::<Vec<_>>())).short()
    }
}

impl Snapshot {
    pub fn approvable(&self) -> Approvable {
        let mut deletions = Vec::new();
        for (cluster, (_, report)) in &self.members {
            let held = self.plan.clusters.get(cluster).into_iter().flat_map(|planned| &planned.held);
            for (identity, _) in held.filter(|(_, reason)| *reason != HoldReason::Unconfirmed) {
                let copy = report.live.copies.get(identity);
                deletions.extend(copy.map(|copy| (cluster.clone(), identity.clone(), copy.uid.to_string())));
            }
        }
        Approvable { revision: self.id.clone(), deletions }
    }
}

#[derive(Default)]
pub struct View {
    /// Rises when anything that people see has changed.
    pub version: u64,
    pub status: Status,
    /// `None` until a revision is in force.
    pub snapshot: Option<Arc<Snapshot>>,
    pub is_informed: bool,
}

#[derive(Default)]
struct Requests {
    traced: BTreeMap<Identity, Instant>,
    approvals: Vec<Approvable>,
}

pub struct Hub {
    pub settings: Arc<Settings>,
    pub metrics: Metrics,
    pub(super) fetch: Arc<Notify>,
    pub(super) asked: Notify,
    view: watch::Sender<Arc<View>>,
    history: Mutex<History>,
    requests: Mutex<Requests>,
}

impl Hub {
    pub fn new(settings: Settings) -> Result<Arc<Self>> {
        let (fetch, asked, view, requests) = Default::default();
        let (history, metrics) = (Mutex::new(History::open(&settings)), Metrics::new(settings.access.gate.clone())?);
        Ok(Arc::new(Self { settings: Arc::new(settings), metrics, fetch, asked, view, history, requests }))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fetch_now(&self) {
        self.fetch.notify_one();
    }

    /// Logs what someone did, and adds it to the history.
    pub fn audit(&self, who: &str, what: String) {
        tracing::info!(who, "{}", crate::api::problem::printable(&what));
        self.history().add_action(who, what);
        self.asked.notify_one();
    }

    pub fn approve_prunes(&self, approved: Approvable) {
        self.requests().approvals.push(approved);
        self.asked.notify_one();
    }

    /// Goes through the status store, as the command line does. Blocks.
    pub fn decide(&self, rollout: &str, decision: &Decision) -> Result<()> {
        let Settings { source, path, status, .. } = &*self.settings;
        Store::open(source, path, status)?.decide(rollout, decision)?;
        self.fetch_now();
        Ok(())
    }

    /// Has the next rounds record how they plan this template.
    pub fn trace(&self, identity: &Identity) {
        let traced = &mut self.requests().traced;
        if traced.insert(identity.clone(), Instant::now()).is_none() {
            let oldest = traced.values().min().copied().filter(|_| traced.len() > TRACED_LIMIT);
            traced.retain(|_, since| Some(*since) != oldest);
            self.asked.notify_one();
        }
    }

    pub(super) fn take_requests(&self) -> (BTreeSet<Identity>, Vec<Approvable>) {
        let mut requests = self.requests();
        requests.traced.retain(|_, since| since.elapsed() < TRACED_FOR);
        (requests.traced.keys().cloned().collect(), std::mem::take(&mut requests.approvals))
    }

    pub(super) fn show_round(&self, round: &Round) {
        self.metrics.count(round);
        self.history()
            .follow(round)
            .into_iter()
            .for_each(|took| self.metrics.commit_to_applied.observe(took.as_secs_f64()));
        self.show(round.status.clone(), Some(round.snapshot.clone()), round.is_informed);
    }

    /// For the time before any revision is in force.
    pub(super) fn show_problems(&self, problems: Vec<Problem>) {
        let summary = Summary { fleet: self.settings.access.fleet.clone(), problems, ..Summary::default() };
        self.show(Status { summary, ..Status::default() }, None, false);
    }

    fn show(&self, status: Status, snapshot: Option<Arc<Snapshot>>, is_informed: bool) {
        let last = self.view();
        let is_news = self.history().take_news() || (&last.status, last.is_informed) != (&status, is_informed);
        self.view.send_replace(Arc::new(View {
            version: last.version + u64::from(is_news),
            status,
            snapshot,
            is_informed,
        }));
    }
}
