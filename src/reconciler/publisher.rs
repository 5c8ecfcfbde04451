//! Publishing status in the background: only what changed, not too often, and again after a failure.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::api::progress::{Decisions, RolloutState};
use crate::member::Gate;
use crate::status::{Status, Store};

/// However much happens, the branch gains at most one commit in this time.
const COMMIT_GAP: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Publisher {
    newest: watch::Sender<Option<Arc<Status>>>,
    closing: watch::Sender<bool>,
    refresh: Arc<Notify>,
    pub decisions: watch::Receiver<Decisions>,
    task: tokio::task::JoinHandle<()>,
}

impl Publisher {
    pub fn start(store: Store, gate: Gate) -> Self {
        let (newest, closing) = (watch::Sender::new(None), watch::Sender::new(false));
        let (refresh, (decided, decisions)) = (Arc::new(Notify::new()), watch::channel(store.decisions()));
        let task = tokio::spawn(publish_until_closed(
            store,
            gate,
            newest.subscribe(),
            closing.subscribe(),
            refresh.clone(),
            decided,
        ));
        Self { newest, closing, refresh, decisions, task }
    }

    /// Fetches the decisions, if some rollout could be waiting for one.
    pub fn look_for_decisions(&self) {
        let is_open = |status: &Arc<Status>| {
            status.summary.rollouts.values().any(|rollout| rollout.state != RolloutState::Complete)
        };
        if self.newest.borrow().as_ref().is_some_and(is_open) {
            self.refresh.notify_one();
        }
    }

    pub fn offer(&self, status: &Status) {
        if self.newest.borrow().as_deref() != Some(status) {
            self.newest.send_replace(Some(Arc::new(status.clone())));
        }
    }

    /// Publishes what is left, with one attempt.
    pub async fn close(self, deadline: Duration) {
        self.closing.send_replace(true);
        if tokio::time::timeout(deadline, self.task).await.is_err() {
            tracing::warn!("status is not published: the push did not finish in time");
        }
    }
}

async fn publish_until_closed(
    mut store: Store,
    gate: Gate,
    mut newest: watch::Receiver<Option<Arc<Status>>>,
    mut closing: watch::Receiver<bool>,
    refresh: Arc<Notify>,
    decided: watch::Sender<Decisions>,
) {
    let (mut retry, mut last_error) = (FIRST_RETRY, None);
    loop {
        // With nothing to publish, the wait would end at once, again and again.
        let due_in = store.due_in().filter(|_| newest.borrow().is_some() && gate.is_open());
        let is_refresh = tokio::select! {
            biased;
            Ok(()) = newest.changed() => false,
            _ = closing.wait_for(|closing| *closing) => return,
            () = refresh.notified() => true,
            () = tokio::time::sleep(due_in.unwrap_or_default()), if due_in.is_some() => false,
        };
        let is_last = *closing.borrow();
        let Some(status) = newest.borrow_and_update().clone().filter(|_| gate.is_open()) else { continue };
        let publish = move |store: &mut Store| if is_refresh { store.refresh() } else { store.publish(&status) };
        let published = tokio::task::spawn_blocking(move || (publish(&mut store), store)).await;
        let (result, returned) = published.expect("publishing does not panic");
        store = returned;
        decided.send_if_modified(|known| std::mem::replace(known, store.decisions()) != *known);
        let pause = match result {
            Ok(()) if is_refresh => continue,
            Ok(()) => {
                last_error.take().inspect(|_| tracing::info!("status is published again"));
                retry = FIRST_RETRY;
                COMMIT_GAP
            }
            Err(error) => {
                let message = crate::api::problem::printable(&format!("{error:#}"));
                if last_error.replace(message.clone()).as_ref() != Some(&message) {
                    tracing::warn!("status is not published, and deploying goes on: {message}");
                }
                newest.mark_changed();
                retry = (retry * 2).min(LONGEST_RETRY);
                retry / 2
            }
        };
        if is_last {
            return;
        }
        let _ = tokio::time::timeout(pause, closing.wait_for(|closing| *closing)).await;
    }
}
