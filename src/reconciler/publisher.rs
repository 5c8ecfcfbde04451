//! Publishing status in the background: only the newest, not too often, and again after a failure.
//!
//! The task owns the status store, so it also reads people's decisions from there. It writes nothing while another
//! replica holds the Lease.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_cluster::client::WriteFence;
use flotilla_core::problem::printable;
use flotilla_core::published::Status;
use flotilla_system::retry::backoff;
use flotilla_system::tasks::{Background, Step};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::state::event::StoredDecisions;
use crate::status::StatusStore;

/// However much happens, the branch gains at most one commit in this time.
const COMMIT_GAP: Duration = Duration::from_secs(2);
/// A push is dear, so the first retry waits up to 2 seconds and not a quarter of one.
const SKIPPED_BACKOFF_STEPS: u32 = 3;
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Publisher {
    newest: watch::Sender<Option<Arc<Status>>>,
    closing: watch::Sender<bool>,
    refresh_requested: Arc<Notify>,
    pub decisions: watch::Receiver<StoredDecisions>,
    task: Background,
}

impl Publisher {
    pub fn start(store: StatusStore, first_decisions: StoredDecisions, fence: WriteFence) -> Self {
        let newest = watch::Sender::new(None);
        let closing = watch::Sender::new(false);
        let refresh_requested = Arc::new(Notify::new());
        let (decision_sender, decisions) = watch::channel(first_decisions);
        let task = PublisherTask {
            fence,
            newest: newest.subscribe(),
            closing: closing.subscribe(),
            refresh_requested: refresh_requested.clone(),
            decisions: decision_sender,
            failures: 0,
            last_error: None,
        };
        Self { newest, closing, refresh_requested, decisions, task: Background::spawn(task.run(store)) }
    }

    pub fn offer(&self, status: Arc<Status>) {
        self.newest.send_replace(Some(status));
    }

    /// Drops what has not been published.
    pub fn discard(&self) {
        self.newest.send_replace(None);
    }

    pub fn refresh_decisions(&self) {
        self.refresh_requested.notify_one();
    }

    /// Publishes what is left, with one attempt.
    pub async fn close(mut self, deadline: Duration) {
        self.closing.send_replace(true);
        if timeout(deadline, self.task.finished()).await.is_err() {
            tracing::warn!("status is not published: the push did not finish in time");
        }
    }
}

pub fn read_decisions(store: &mut StatusStore) -> StoredDecisions {
    let (decided, ignored) = store.decisions();
    StoredDecisions { decided, ignored }
}

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Publish,
    RefreshDecisions,
}

struct PublisherTask {
    fence: WriteFence,
    newest: watch::Receiver<Option<Arc<Status>>>,
    closing: watch::Receiver<bool>,
    refresh_requested: Arc<Notify>,
    decisions: watch::Sender<StoredDecisions>,
    /// In a row.
    failures: u32,
    last_error: Option<String>,
}

impl PublisherTask {
    async fn run(mut self, mut store: StatusStore) {
        while let Some(job) = self.next_job(store.due_in()).await {
            let is_last = *self.closing.borrow();
            let Some(status) = self.newest.borrow_and_update().clone() else { continue };
            if !self.fence.is_open() {
                continue;
            }
            let step = Step::begin("publishing status");
            let working = spawn_blocking(move || {
                let result = match job {
                    Job::Publish => store.publish(&status),
                    Job::RefreshDecisions => store.refresh(),
                };
                (result, read_decisions(&mut store), store)
            });
            let (result, decisions, returned) = working.await.expect("publishing does not panic");
            store = returned;
            drop(step);
            if *self.decisions.borrow() != decisions {
                self.decisions.send_replace(decisions);
            }
            if job == Job::RefreshDecisions && result.is_ok() {
                continue;
            }
            let pause = self.record_result(result);
            if is_last {
                return;
            }
            let _ = timeout(pause, self.closing.wait_for(|closing| *closing)).await;
        }
    }

    /// `store_due_in` is when the store wants to publish again by itself. `None` once closed with nothing left to
    /// publish.
    async fn next_job(&mut self, store_due_in: Option<Duration>) -> Option<Job> {
        // With nothing to publish, the store's wait would end at once, again and again.
        let can_publish = self.newest.borrow().is_some() && self.fence.is_open();
        tokio::select! {
            biased;
            Ok(()) = self.newest.changed() => Some(Job::Publish),
            _ = self.closing.wait_for(|closing| *closing) => None,
            () = self.refresh_requested.notified() => Some(Job::RefreshDecisions),
            () = sleep(store_due_in.unwrap_or_default()), if can_publish && store_due_in.is_some() => Some(Job::Publish),
        }
    }

    /// Returns how long to pause before the next job.
    fn record_result(&mut self, result: Result<()>) -> Duration {
        let Err(error) = result else {
            if self.last_error.take().is_some() {
                tracing::info!("status is published again");
            }
            self.failures = 0;
            return COMMIT_GAP;
        };
        let message = printable(&format!("{error:#}"));
        if self.last_error.as_ref() != Some(&message) {
            tracing::warn!("status is not published, and deploying goes on: {message}");
        }
        self.last_error = Some(message);
        self.newest.mark_changed();
        self.failures += 1;
        backoff(self.failures + SKIPPED_BACKOFF_STEPS, LONGEST_RETRY)
    }
}
