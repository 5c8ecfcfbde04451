//! The task that brings one index up to date after each change of its caches, and tries again after each failure.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_core::api::registry::OpenSearch;
use flotilla_core::problem::printable;
use flotilla_system::retry::backoff;
use flotilla_system::tasks::Background;
use tokio::sync::watch;
use tokio::time::sleep;

use super::index::Index;
use super::server::Server;
use crate::client::Access;
use crate::search::kind_cache::KindCache;

/// Changes that come within this time of the first are written together.
const BATCH_WINDOW: Duration = Duration::from_millis(500);
/// How soon an index that was deleted or replaced is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// Dropping this stops the task.
pub struct Indexer {
    caches: watch::Sender<Vec<Arc<KindCache>>>,
    trouble: watch::Receiver<Option<String>>,
    _task: Background,
}

impl Indexer {
    /// `changes` tells of a change in any cache. Nothing is sent before the first [`set_caches`](Self::set_caches).
    pub fn start(backend: OpenSearch, access: Arc<Access>, changes: watch::Receiver<()>) -> Self {
        let (caches_sender, caches) = watch::channel(Vec::new());
        let (trouble, trouble_receiver) = watch::channel(None);
        let task =
            Task { backend, access, caches, changes, trouble, server: None, failovers: 0, index: Index::default() };
        Self { caches: caches_sender, trouble: trouble_receiver, _task: Background::spawn(task.run()) }
    }

    /// The index is to hold these caches' objects, and no others.
    pub fn set_caches(&self, caches: Vec<Arc<KindCache>>) {
        self.caches.send_replace(caches);
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.borrow().clone()
    }
}

struct Task {
    backend: OpenSearch,
    access: Arc<Access>,
    caches: watch::Receiver<Vec<Arc<KindCache>>>,
    changes: watch::Receiver<()>,
    trouble: watch::Sender<Option<String>>,
    /// `None` after a failure.
    server: Option<Server>,
    /// Each failure moves on to the backend's next address.
    failovers: usize,
    index: Index,
}

impl Task {
    async fn run(mut self) {
        // With the empty list that the channel starts with, every document would be deleted.
        let _ = self.caches.changed().await;
        let mut failures = 0;
        loop {
            match self.catch_up().await {
                Ok(()) => {
                    if self.trouble.send_replace(None).is_some() {
                        tracing::info!("OpenSearch has caught up");
                    }
                    failures = 0;
                    self.wait_for_changes().await;
                }
                Err(error) => {
                    let trouble = format!("OpenSearch is behind: {error:#}");
                    if self.trouble.send_replace(Some(trouble.clone())).is_none() {
                        tracing::warn!("{}", printable(&trouble));
                    }
                    self.server = None;
                    self.failovers += 1;
                    failures += 1;
                    sleep(backoff(failures, LONGEST_BACKOFF)).await;
                }
            }
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        let caches = self.caches.borrow_and_update().clone();
        let server = match self.server.take() {
            Some(server) => server,
            None => Server::connect(&self.backend, self.failovers, &self.access).await?,
        };
        self.index.catch_up(self.server.insert(server), &caches).await
    }

    async fn wait_for_changes(&mut self) {
        tokio::select! {
            _ = self.changes.changed() => {}
            _ = self.caches.changed() => {}
            () = sleep(CHECK_INTERVAL) => {}
        }
        sleep(BATCH_WINDOW).await;
    }
}
