//! The tasks that keep one member's records of releases: one reads them all, and one for each release carries out its
//! newest order. What they learn goes into one report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flotilla_cluster::client::Api;
use flotilla_cluster::releases::records::{self, Stored};
use flotilla_core::api::release_record::HelmName;
use flotilla_core::desired::{Installed, MemberReleases, ReleaseState, Setback};
use flotilla_core::plan::ReleaseOrder;
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_system::retry::backoff;
use tokio::sync::{Notify, RwLock, watch};
use tokio::time::{sleep, timeout};

use super::orders::{Attempt, Outcome};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A role that may not read Secrets is rarely changed, and each refusal is in the member's audit log.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(600);
/// A failure that may pass is reported only after this many attempts.
const QUIET_ATTEMPTS: u32 = 4;
/// Makes the first wait after a lasting failure a few seconds, since an attempt can run Helm.
const SKIPPED_DOUBLINGS: u32 = 4;
const HOOK_POLL: Duration = Duration::from_millis(500);
/// An order that is done and is not withdrawn is carried out again, in case the plan has missed its result.
const REPEAT_AFTER: Duration = Duration::from_secs(10);
/// The first orders can come a moment before this process has become the member's writer.
const LEASE_PATIENCE: Duration = Duration::from_secs(15);
const LEASE_POLL: Duration = Duration::from_millis(20);

pub struct MemberRecords {
    pub api: Arc<Api>,
    renderer: ChartRenderer,
    reported: Arc<Notify>,
    known: Mutex<Known>,
    /// Orders share it. Reading all records has it alone, so that it cannot put an older record over a newer one.
    turn: RwLock<()>,
}

#[derive(Default)]
struct Known {
    has_read: bool,
    /// Why the records could not be read, while none has been.
    failure: Option<String>,
    states: BTreeMap<HelmName, ReleaseState>,
    /// The resource version of each state's record.
    versions: BTreeMap<HelmName, String>,
    has_news: bool,
}

impl Known {
    /// A record that has not changed stays the same `Arc`, so that nothing is planned again.
    fn set_record(&mut self, name: &HelmName, stored: Option<Stored>) {
        let version = stored.as_ref().map(|stored| &stored.resource_version);
        if version == self.versions.get(name) && version.is_none_or(|version| !version.is_empty()) {
            return;
        }
        self.versions.remove(name);
        self.versions.extend(version.map(|version| (name.clone(), version.clone())));
        let installed = stored.map(|stored| Arc::new(Installed::new(stored.record, stored.secret)));
        self.states.entry(name.clone()).or_default().installed = installed;
        self.has_news = true;
    }

    fn set_setback(&mut self, name: &HelmName, setback: Option<Setback>) {
        let state = self.states.entry(name.clone()).or_default();
        self.has_news |= state.setback != setback;
        state.setback = setback;
    }
}

impl MemberRecords {
    pub fn new(api: Arc<Api>, renderer: ChartRenderer, reported: Arc<Notify>) -> Self {
        Self { api, renderer, reported, known: Mutex::default(), turn: RwLock::new(()) }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Known)) {
        let mut known = self.known();
        change(&mut known);
        known.states.retain(|_, state| *state != ReleaseState::default());
        if known.has_news {
            self.reported.notify_one();
        }
    }

    /// `None` if nothing has changed since the last call.
    pub fn take_report(&self) -> Option<MemberReleases> {
        let mut known = self.known();
        if !std::mem::take(&mut known.has_news) {
            return None;
        }
        Some(match &known.failure {
            Some(cause) if !known.has_read => MemberReleases::Unreadable(cause.clone()),
            _ => MemberReleases::Read(Arc::new(known.states.clone())),
        })
    }

    pub fn forget_setback(&self, name: &HelmName) {
        self.update(|known| known.set_setback(name, None));
    }

    /// Ends once it has succeeded.
    pub async fn read_all(self: Arc<Self>) {
        for failures in 1.. {
            let turn = self.turn.write().await;
            let error = match records::list(&self.api).await {
                Ok(all) => return self.update(|known| replace_all(known, all)),
                Err(error) => error,
            };
            drop(turn);
            let wait = if error.code == 403 { WAIT_AFTER_REFUSAL } else { LONGEST_WAIT };
            if !error.is_transient() || failures >= QUIET_ATTEMPTS {
                self.update(|known| {
                    known.has_news |= known.failure.as_ref() != Some(&error.message);
                    known.failure = Some(error.message);
                });
            }
            sleep(backoff(failures, wait)).await;
        }
    }

    /// An attempt is never cut short by a new order.
    pub async fn follow_orders(self: Arc<Self>, name: HelmName, mut orders: watch::Receiver<Option<ReleaseOrder>>) {
        let mut failures = 0;
        loop {
            let order = orders.borrow_and_update().clone();
            let pause = match &order {
                Some(order) => self.attempt(&name, order, &mut failures, &orders).await,
                None => None,
            };
            match timeout(pause.unwrap_or(Duration::MAX), orders.changed()).await {
                Ok(Ok(())) => failures = 0,
                Ok(Err(_)) => return,
                Err(_) => {}
            }
        }
    }

    /// Returns when to try again, if the order stays the same.
    async fn attempt(
        &self,
        name: &HelmName,
        order: &ReleaseOrder,
        failures: &mut u32,
        orders: &watch::Receiver<Option<ReleaseOrder>>,
    ) -> Option<Duration> {
        let _ = timeout(LEASE_PATIENCE, self.until_writer()).await;
        let _turn = self.turn.read().await;
        let mut attempt = Attempt { api: &self.api, renderer: &self.renderer, name, seen: None };
        let result = attempt.run(order).await;
        *failures = if result.is_ok() { 0 } else { *failures + 1 };
        let (setback, pause) = match result {
            Ok(Outcome::Done) => (None, Some(REPEAT_AFTER)),
            Ok(Outcome::Running) => (None, Some(HOOK_POLL)),
            Err(failure) if failure.is_transient => {
                ((*failures >= QUIET_ATTEMPTS).then_some(failure.setback), Some(backoff(*failures, LONGEST_WAIT)))
            }
            Err(failure) => (Some(failure.setback), Some(backoff(*failures + SKIPPED_DOUBLINGS, LONGEST_WAIT))),
        };
        // The failure of an order that has been replaced says nothing of the new one.
        let is_current = orders.borrow().as_ref() == Some(order);
        self.update(|known| {
            if let Some(seen) = attempt.seen {
                known.set_record(name, seen);
            }
            known.set_setback(name, setback.filter(|_| is_current));
        });
        pause
    }

    async fn until_writer(&self) {
        while !self.api.lease.is_open() && !self.api.access.writes.observe_only {
            sleep(LEASE_POLL).await;
        }
    }
}

fn replace_all(known: &mut Known, all: Vec<Stored>) {
    let mut found: BTreeMap<_, _> = all.into_iter().map(|stored| (stored.record.name.clone(), stored)).collect();
    for name in BTreeSet::from_iter(known.states.keys().chain(found.keys()).cloned()) {
        known.set_record(&name, found.remove(&name));
    }
    known.has_news |= !known.has_read;
    known.has_read = true;
}
