//! Copying EndpointSlices between members along a plan's routes. It runs beside the plan, so that a change of
//! endpoints costs neither a round nor a commit.

mod peer;
mod slices;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::member::{Api, Background, Change};
use crate::plan::Imports;
use peer::{Peer, Written};
use slices::{Origin, Slice, Sources};

/// Changes that come within this time of each other are handled together.
const GATHERING: Duration = Duration::from_millis(20);

/// What one member is to do.
#[derive(Clone)]
pub struct Part {
    pub api: Arc<Api>,
    pub imports: Imports,
    pub is_answering: bool,
    pub is_paused: bool,
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.api, &other.api)
            && (&self.imports, self.is_answering, self.is_paused)
                == (&other.imports, other.is_answering, other.is_paused)
    }
}

type Parts = BTreeMap<String, Part>;

#[derive(Default, PartialEq)]
struct State {
    /// The newest parts for which all that could be done was done.
    settled: u64,
    troubles: Vec<(String, String)>,
}

pub struct Sharing {
    parts: watch::Sender<(u64, Arc<Parts>)>,
    state: watch::Receiver<State>,
    _task: Background,
}

impl Sharing {
    /// `reported` is notified when it settles, or its troubles change.
    pub fn start(reported: Arc<Notify>) -> Self {
        let ((parts, told), (reporter, state)) = (watch::channel(Default::default()), watch::channel(State::default()));
        let report = move |state| {
            if reporter.send_replace(state) != *reporter.borrow() {
                reported.notify_one();
            }
        };
        Self { parts, state, _task: Background::spawn(share(told, report)) }
    }

    pub fn direct(&self, parts: Parts) {
        if *self.parts.borrow().1 != parts {
            self.parts.send_modify(|told| *told = (told.0 + 1, Arc::new(parts)));
        }
    }

    pub fn is_settled(&self) -> bool {
        self.state.borrow().settled == self.parts.borrow().0
    }

    /// Each with its cluster.
    pub fn troubles(&self) -> Vec<(String, String)> {
        self.state.borrow().troubles.clone()
    }
}

/// A change on a cluster, from the watch with this number.
type Event = (String, u64, Change<Slice>);

#[derive(Default)]
struct Copier {
    parts: Arc<Parts>,
    peers: BTreeMap<String, Peer>,
    /// The namespace and name of each Service whose slices are copied.
    offered: BTreeSet<(String, String)>,
    writes: JoinSet<(String, Written)>,
}

async fn share(mut told: watch::Receiver<(u64, Arc<Parts>)>, report: impl Fn(State)) {
    let ((events, mut inbox), mut copier) = (mpsc::channel::<Event>(512), Copier::default());
    let (mut generation, mut settled, mut due) = (0, 0, None::<Instant>);
    loop {
        let matters = tokio::select! {
            biased;
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                due = copier.write();
                if copier.peers.iter().all(|(name, peer)| peer.is_settled() || !copier.parts[name].is_answering) {
                    settled = generation;
                }
                report(State { settled, troubles: copier.troubles() });
                false
            }
            Ok(()) = told.changed() => {
                (generation, copier.parts) = told.borrow_and_update().clone();
                copier.follow(&events);
                true
            }
            Some(Ok((cluster, written))) = copier.writes.join_next() => {
                copier.peers.get_mut(&cluster).map(|peer| peer.finished(written)).is_some()
            }
            Some((cluster, watch, change)) = inbox.recv() => {
                let matters = copier.matters(&change);
                copier.peers.get_mut(&cluster).map(|peer| peer.absorb(watch, change)).is_some() && matters
            }
        };
        due = due.into_iter().chain(matters.then(|| Instant::now() + GATHERING)).min();
    }
}

impl Copier {
    fn follow(&mut self, events: &mpsc::Sender<Event>) {
        let routes = || self.parts.values().flat_map(|part| &part.imports.routes);
        self.offered = routes().map(|(service, route)| (service.namespace.to_string(), route.source.clone())).collect();
        let providers: BTreeSet<_> = routes().flat_map(|(_, route)| &route.providers).collect();
        self.peers.retain(|name, peer| self.parts.get(name).is_some_and(|part| Arc::ptr_eq(&part.api, &peer.api)));
        for (name, part) in self.parts.iter().filter(|(_, part)| part.is_answering) {
            let peer = self.peers.entry(name.clone()).or_insert_with(|| Peer::new(part.api.clone()));
            peer.take_part(providers.contains(name), !part.imports.routes.is_empty(), events);
        }
    }

    fn matters(&self, change: &Change<Slice>) -> bool {
        let (Change::Put(slice) | Change::Gone(slice)) = change else { return true };
        slice.origin != Origin::Local || self.offered.contains(&(slice.key.0.clone(), slice.service.clone()))
    }

    /// Starts what can start. Returns when a failed write is to be tried again.
    fn write(&mut self) -> Option<Instant> {
        let mut sources = Sources::new();
        for (name, slices) in self.peers.iter().filter_map(|(name, peer)| Some((name, peer.offers()?))) {
            let own = sources.entry(name).or_default();
            for slice in slices.values().filter(|slice| slice.origin == Origin::Local) {
                own.entry((&slice.key.0, &slice.service)).or_default().push(slice);
            }
        }
        let steps = |(name, peer): (&String, &Peer)| {
            let part = Some(&self.parts[name]).filter(|part| part.is_answering && !part.is_paused);
            part.zip(peer.slices()).map(|(part, present)| slices::steps(&part.imports, &sources, present))
        };
        let steps: Vec<_> = self.peers.iter().map(steps).collect();
        for ((name, peer), steps) in self.peers.iter_mut().zip(steps) {
            for write in peer.start(steps.unwrap_or_default()) {
                let name = name.clone();
                self.writes.spawn(async move { (name, write.await) });
            }
        }
        self.peers.values().filter_map(Peer::next_retry).min()
    }

    fn troubles(&self) -> Vec<(String, String)> {
        let answering = self.peers.iter().filter(|(name, _)| self.parts[*name].is_answering);
        answering.filter_map(|(name, peer)| Some((name.clone(), peer.trouble()?))).collect()
    }
}
