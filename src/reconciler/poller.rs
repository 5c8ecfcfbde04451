//! Fetching from the source: once for `sync`, or again and again for `run`.
//!
//! While no revision is active and the tip cannot become so, a fetch also brings the last good revision.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_cluster::client::Access;
use flotilla_core::desired::Assembly;
use flotilla_core::plan::Observed;
use flotilla_system::tasks::{Background, Step};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::loaded::{Fetched, Loaded};
use super::revisions::Revisions;
use crate::status::StoreOptions;

/// A folder is read once it has been quiet for this long, since editors and checkouts remove files before they write
/// them.
const FOLDER_QUIET: Duration = Duration::from_millis(300);

/// What decides whether a fetched revision can be deployed.
#[derive(Clone)]
pub struct FetchRules {
    status_branch: String,
    discovers_clusters: bool,
}

impl FetchRules {
    pub fn new(status: &StoreOptions, access: &Access) -> Self {
        Self { status_branch: status.branch().into(), discovers_clusters: access.credentials.cluster_api.is_some() }
    }
}

/// Blocks.
pub fn fetch(revisions: &mut Revisions, rules: &FetchRules, has_active_revision: bool) -> Fetched {
    let mut fetched = Fetched::default();
    match fetch_tip(revisions, rules) {
        Ok(tip) => fetched.tip = tip,
        Err(error) => fetched.failure = Some(format!("{error:#}")),
    }
    let loads = |tip: &Loaded| {
        tip.assemble_to_deploy(&Assembly::default(), &Observed::default(), rules.discovers_clusters).is_ok()
    };
    if !has_active_revision && !fetched.tip.as_ref().is_some_and(loads) {
        fetched.fallback = revisions.last_good();
    }
    fetched
}

fn fetch_tip(revisions: &mut Revisions, rules: &FetchRules) -> Result<Option<Loaded>> {
    let tip = revisions.next()?;
    if let Some(tip) = &tip {
        ensure!(tip.revision.branch != rules.status_branch, "the status branch cannot be the deployed branch");
    }
    Ok(tip)
}

pub struct Poller {
    results: mpsc::Receiver<Fetched>,
    has_active_revision: watch::Sender<bool>,
    _task: Background,
}

impl Poller {
    /// Fetches at each interval, and at once when a local source changes or `requested` is notified.
    pub fn start(mut revisions: Revisions, rules: FetchRules, interval: Duration, requested: Arc<Notify>) -> Self {
        let (sender, results) = mpsc::channel(1);
        let (has_active_revision, mut acknowledgements) = watch::channel(false);
        let on_change = requested.clone();
        let source_watch = revisions.source.watch(move || on_change.notify_one());
        if let Err(error) = &source_watch {
            tracing::warn!("cannot watch the source, so it is only polled: {error:#}");
        }
        let is_folder = revisions.is_folder();
        let task = Background::spawn(async move {
            let _source_watch = source_watch;
            loop {
                // The step lasts until the result is acknowledged, so it also shows a loop that has stopped listening.
                let step = Step::begin("fetching and loading the repository");
                let rules = rules.clone();
                let has_active_revision = *acknowledgements.borrow();
                let fetching = spawn_blocking(move || (fetch(&mut revisions, &rules, has_active_revision), revisions));
                let (fetched, returned) = fetching.await.expect("fetching does not panic");
                revisions = returned;
                if sender.send(fetched).await.is_err() || acknowledgements.changed().await.is_err() {
                    return;
                }
                drop(step);
                let _ = timeout(interval, requested.notified()).await;
                if is_folder {
                    let _ = timeout(interval.max(FOLDER_QUIET * 10), wait_until_quiet(&requested)).await;
                }
            }
        });
        Self { results, has_active_revision, _task: task }
    }

    /// There is no further fetch until the result has been acknowledged.
    pub async fn next(&mut self) -> Option<Fetched> {
        self.results.recv().await
    }

    pub fn acknowledge(&self, has_active_revision: bool) {
        self.has_active_revision.send_replace(has_active_revision);
    }
}

async fn wait_until_quiet(changed: &Notify) {
    while timeout(FOLDER_QUIET, changed.notified()).await.is_ok() {}
}
