//! The earlier revisions that rollouts hold clusters at: keeping them in the remote, and loading them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};

use super::{Loaded, Revisions, Settings};
use crate::api::notes::Edition;
use crate::api::problem::{printable, short_commit};
use crate::load::Desired;
use crate::load::helm::{Pinned, Workshop};
use crate::member::Background;
use crate::plan::{self, Observed, Plan};

const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Default, PartialEq)]
struct Request {
    branch: String,
    load: BTreeSet<String>,
    keep: BTreeSet<String>,
    /// Every member has said what it needs, so other commits can be let go.
    is_whole: bool,
}

#[derive(Default)]
struct Reply {
    request: Request,
    loaded: BTreeMap<String, Option<Loaded>>,
}

pub struct Archive {
    /// By id, as the repository had them.
    written: BTreeMap<String, Arc<Desired>>,
    wanted: BTreeSet<Edition>,
    requests: watch::Sender<Request>,
    replies: watch::Receiver<Reply>,
    _task: Background,
}

impl Archive {
    pub fn start(settings: Arc<Settings>, done: Arc<Notify>) -> Self {
        let ((requests, asked), (reply, replies)) =
            (watch::channel(Request::default()), watch::channel(Reply::default()));
        let task = Background::spawn(serve(settings, asked, move |served| {
            reply.send_replace(served);
            done.notify_one();
        }));
        Self { written: BTreeMap::new(), wanted: BTreeSet::new(), requests, replies, _task: task }
    }

    /// Spares loading it again, which for a folder could not be done.
    pub fn remember(&mut self, id: String, written: Arc<Desired>) {
        self.written.insert(id, written);
    }

    /// Returns whether the plan wants other editions than the one before it.
    pub fn follow(&mut self, plan: &Plan, observed: &Observed, branch: &str, recent: [Option<&String>; 2]) -> bool {
        let is_whole = observed.live.values().all(|live| live.has_notes);
        self.written.retain(|id, _| !is_whole || plan.needed_commits.contains(id) || recent.contains(&Some(id)));
        let load =
            plan.editions.iter().map(|edition| edition.commit.clone()).filter(|id| !self.written.contains_key(id));
        let request =
            Request { branch: branch.into(), load: load.collect(), keep: plan.needed_commits.clone(), is_whole };
        // A fleet with no rollouts never troubles the remote.
        self.requests.send_if_modified(|last| {
            let is_news = *last != request && !(last.keep.is_empty() && request.keep.is_empty());
            is_news.then(|| *last = request).is_some()
        });
        std::mem::replace(&mut self.wanted, plan.editions.clone()) != self.wanted
    }

    pub fn is_idle(&self) -> bool {
        self.replies.borrow().request == *self.requests.borrow()
    }

    /// Gives `observed` the editions that are at hand. With `is_stale`, their releases are expanded again.
    pub fn supply(&mut self, observed: &mut Observed, workshop: &Workshop, is_stale: bool) {
        observed.editions.retain(|edition, desired| !is_stale && desired.is_some() && self.wanted.contains(edition));
        for edition in &self.wanted {
            let loaded = self.replies.borrow().loaded.get(&edition.commit).cloned();
            if let Some(loaded) = loaded.filter(|_| !self.written.contains_key(&edition.commit)) {
                match loaded.and_then(|loaded| loaded.assemble(observed).ok()) {
                    Some(desired) => drop(self.written.insert(edition.commit.clone(), Arc::new(desired))),
                    None => drop(observed.editions.insert(edition.clone(), None)),
                }
            }
            if let Some(written) =
                self.written.get(&edition.commit).filter(|_| !observed.editions.contains_key(edition))
            {
                let desired = plan::expand(written, observed, &Pinned(workshop, &edition.charts), true);
                observed.editions.insert(edition.clone(), Some(desired));
            }
        }
    }
}

async fn serve(settings: Arc<Settings>, mut asked: watch::Receiver<Request>, reply: impl Fn(Reply)) {
    let mut troubles = Vec::new();
    loop {
        tokio::select! {
            _ = asked.changed() => {}
            () = tokio::time::sleep(RETRY_AFTER), if !troubles.is_empty() => {}
        }
        let (request, settings) = (asked.borrow_and_update().clone(), settings.clone());
        let (served, found) =
            tokio::task::spawn_blocking(move || fetch(&settings, request)).await.expect("fetching does not panic");
        found
            .iter()
            .filter(|trouble| !troubles.contains(*trouble))
            .for_each(|trouble| tracing::warn!("{}", printable(trouble)));
        troubles = found;
        reply(served);
    }
}

fn fetch(Settings { source, load, path, access, .. }: &Settings, request: Request) -> (Reply, Vec<String>) {
    let (open, mut troubles) = (|| Revisions::open(source, load, path, &access.fleet, None), Vec::new());
    let load_one = |id: &String| -> Result<Loaded> { open()?.earlier(&access.fleet, &request.branch, id) };
    let loaded = request.load.iter().map(|id| {
        let loaded =
            load_one(id).map_err(|error| troubles.push(format!("cannot load {} again: {error:#}", short_commit(id))));
        (id.clone(), loaded.ok())
    });
    let loaded = loaded.collect();
    let commits = request.keep.iter().filter_map(|id| id.parse().ok()).collect();
    let kept = open().and_then(|revisions| {
        revisions.source.git().map_or(Ok(()), |git| git.keep(&access.fleet, &commits, request.is_whole))
    });
    troubles
        .extend(kept.err().map(|error| format!("a force push could lose the commits that rollouts need: {error:#}")));
    (Reply { request, loaded }, troubles)
}
