//! The task that loads the earlier revisions which rollouts need, and keeps their commits alive in the remote.
//!
//! Takes requests, of which only the newest counts, and replies to each that it serves. After a failure it tries again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_core::problem::{printable, short_commit};
use flotilla_system::tasks::{Background, Step};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;

use super::revisions::Revisions;
use super::settings::RepoSettings;
use super::state::earlier_revisions::{RevisionReply, RevisionRequest};

const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct RevisionStore {
    requests: watch::Sender<RevisionRequest>,
    pub replies: watch::Receiver<Arc<RevisionReply>>,
    _task: Background,
}

impl RevisionStore {
    /// `replied` is notified after each reply.
    pub fn start(repo: Arc<RepoSettings>, fleet: String, replied: Arc<Notify>) -> Self {
        let (requests, request_receiver) = watch::channel(RevisionRequest::default());
        let (reply_sender, replies) = watch::channel(Arc::<RevisionReply>::default());
        let reply = move |reply: RevisionReply| {
            reply_sender.send_replace(Arc::new(reply));
            replied.notify_one();
        };
        let task = Background::spawn(serve(Remote { repo, fleet }, request_receiver, reply));
        Self { requests, replies, _task: task }
    }

    pub fn request(&self, request: RevisionRequest) {
        self.requests.send_replace(request);
    }
}

async fn serve(remote: Remote, mut requests: watch::Receiver<RevisionRequest>, reply: impl Fn(RevisionReply)) {
    let mut last_failures = Vec::new();
    loop {
        tokio::select! {
            changed = requests.changed() => {
                if changed.is_err() {
                    return;
                }
            }
            () = tokio::time::sleep(RETRY_AFTER), if !last_failures.is_empty() => {}
        }
        let _step = Step::begin("loading an earlier revision");
        let request = requests.borrow_and_update().clone();
        let remote = remote.clone();
        let (served, failures) = spawn_blocking(move || remote.serve(request)).await.expect("fetching does not panic");
        for failure in failures.iter().filter(|failure| !last_failures.contains(*failure)) {
            tracing::warn!("{}", printable(failure));
        }
        last_failures = failures;
        reply(served);
    }
}

/// Every call blocks.
#[derive(Clone)]
struct Remote {
    repo: Arc<RepoSettings>,
    fleet: String,
}

impl Remote {
    /// Also returns a line about each thing that failed.
    fn serve(&self, request: RevisionRequest) -> (RevisionReply, Vec<String>) {
        let mut failures = Vec::new();
        let mut loaded = BTreeMap::new();
        for id in &request.load {
            let result = self.open().and_then(|mut revisions| revisions.earlier(&self.fleet, &request.branch, id));
            if let Err(error) = &result {
                failures.push(format!("cannot load {} again: {error:#}", short_commit(id)));
            }
            loaded.insert(id.clone(), result.ok());
        }
        if let Err(error) = self.keep(&request) {
            failures.push(format!("a force push could lose the commits that rollouts need: {error:#}"));
        }
        (RevisionReply { request, loaded }, failures)
    }

    fn keep(&self, request: &RevisionRequest) -> Result<()> {
        let revisions = self.open()?;
        let Some(git) = revisions.source.git() else { return Ok(()) };
        let commits = request.keep.iter().filter_map(|id| id.parse().ok()).collect();
        git.keep(&self.fleet, &commits, request.is_complete)
    }

    fn open(&self) -> Result<Revisions> {
        Revisions::open(&self.repo.source, &self.repo.load, &self.repo.path, &self.fleet, None)
    }
}
