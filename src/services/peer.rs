//! One member's EndpointSlices: the watch on them, and the writes under way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Event;
use super::slices::{Key, Origin, Slice, Slices, Step};
use crate::api::marks::IMPORTED_BY;
use crate::member::{Api, ApiError, Background, Call, Change, backoff, collection_path, encode, follow};

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A conflict or a brief outage is no news.
const QUIET_FAILURES: u32 = 3;

/// A slice's key, and the slice as it was stored or `None` if it was deleted.
pub type Written = (Key, Result<Option<Slice>, ApiError>);

struct Watch {
    number: u64,
    /// It covers the member's own slices too, and not only our copies.
    is_whole: bool,
    _task: Background,
}

pub struct Peer {
    pub api: Arc<Api>,
    watch: Option<Watch>,
    /// Some route leads here or from here.
    is_involved: bool,
    /// `None` until the watch has answered.
    listed: Option<Result<Slices, ApiError>>,
    seen_version: u64,
    running: BTreeSet<Key>,
    failures: BTreeMap<Key, (u32, Instant, ApiError)>,
}

fn collection(namespace: &str) -> String {
    collection_path("discovery.k8s.io/v1", "endpointslices", namespace)
}

impl Peer {
    pub fn new(api: Arc<Api>) -> Self {
        let (running, failures) = Default::default();
        Self { api, watch: None, is_involved: false, listed: None, seen_version: 0, running, failures }
    }

    /// A member that takes no part is still looked at once, for copies that an earlier revision left.
    pub fn take_part(&mut self, provides: bool, consumes: bool, events: &mpsc::Sender<Event>) {
        static WATCHES: AtomicU64 = AtomicU64::new(0);
        self.is_involved = provides || consumes;
        let is_needed = self.is_involved || self.listed.is_none();
        if !is_needed || self.watch.as_ref().is_some_and(|watch| watch.is_whole || !provides) {
            return;
        }
        let (number, fleet) = (WATCHES.fetch_add(1, Ordering::Relaxed), self.api.access.fleet.clone());
        let filter = if provides { String::new() } else { encode(&format!("{IMPORTED_BY}={fleet}")) };
        let (url, name) = (format!("{}?labelSelector={filter}&", collection("")), self.api.cluster.name.clone());
        let trim = move |object| Slice::of(&object, &fleet);
        let task = follow(self.api.clone(), url, trim, events.clone(), move |change| (name.clone(), number, change));
        (self.watch, self.listed) = (Some(Watch { number, is_whole: provides, _task: task }), None);
    }

    pub fn absorb(&mut self, number: u64, change: Change<Slice>) {
        match (change, &mut self.listed) {
            _ if self.watch.as_ref().is_none_or(|watch| watch.number != number) => {}
            (Change::Listed(all, version), listed) => {
                *listed = Some(Ok(all.into_iter().map(|slice| (slice.key.clone(), slice)).collect()));
                self.seen_version = version;
            }
            (Change::Failed(error), listed) => *listed = Some(Err(error)),
            (Change::Put(slice), Some(Ok(slices))) => {
                self.seen_version = slice.version;
                if slices.get(&slice.key).is_none_or(|known| known.version <= slice.version) {
                    slices.insert(slice.key.clone(), slice);
                }
            }
            (Change::Gone(slice), Some(Ok(slices))) => {
                self.seen_version = slice.version;
                if slices.get(&slice.key).is_some_and(|known| known.version <= slice.version) {
                    slices.remove(&slice.key);
                }
            }
            _ => {}
        }
    }

    pub fn slices(&self) -> Option<&Slices> {
        self.listed.as_ref()?.as_ref().ok()
    }

    pub fn offers(&self) -> Option<&Slices> {
        self.slices().filter(|_| self.watch.as_ref().is_some_and(|watch| watch.is_whole))
    }

    /// The requests to send now.
    pub fn start(&mut self, steps: Vec<Step>) -> Vec<impl Future<Output = Written> + use<>> {
        let has_nothing = match &self.listed {
            Some(Ok(slices)) => !slices.values().any(|slice| matches!(slice.origin, Origin::Imported(_))),
            Some(Err(error)) => !error.is_transient(),
            None => false,
        };
        if !self.is_involved && has_nothing && self.running.is_empty() {
            (self.watch, self.listed) = (None, Some(Ok(Slices::new())));
        }
        let key = |step: &Step| match step {
            Step::Put(slice) | Step::Delete(slice) => slice.key.clone(),
        };
        let open: BTreeSet<_> = steps.iter().map(key).collect();
        self.failures.retain(|key, _| open.contains(key));
        let mut started = Vec::new();
        for step in steps {
            let is_due = self.failures.get(&key(&step)).is_none_or(|(_, time, _)| *time <= Instant::now());
            if is_due && self.running.len() < self.api.access.concurrency && self.running.insert(key(&step)) {
                started.push(write(self.api.clone(), step));
            }
        }
        started
    }

    pub fn finished(&mut self, (key, result): Written) {
        self.running.remove(&key);
        match (result, &mut self.listed) {
            (Err(error), _) => {
                let count = self.failures.get(&key).map_or(1, |(count, ..)| count + 1);
                self.failures.insert(key, (count, Instant::now() + backoff(count, LONGEST_BACKOFF), error));
            }
            // The watch may have delivered this version, and its deletion, already.
            (Ok(Some(slice)), Some(Ok(slices))) if slice.version > self.seen_version => drop(slices.insert(key, slice)),
            (Ok(None), Some(Ok(slices))) => drop(slices.remove(&key)),
            _ => {}
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.failures.values().map(|(_, time, _)| *time).filter(|time| *time > Instant::now()).min()
    }

    pub fn is_settled(&self) -> bool {
        self.listed.is_some()
            && self.running.is_empty()
            && self.failures.values().all(|(count, ..)| *count >= QUIET_FAILURES)
    }

    pub fn trouble(&self) -> Option<String> {
        if let Some(Err(error)) = self.listed.as_ref().filter(|_| self.is_involved) {
            return Some(format!("cannot watch EndpointSlices: {error}"));
        }
        let ((namespace, name), (.., error)) =
            self.failures.iter().find(|(_, (count, ..))| *count >= QUIET_FAILURES)?;
        let cause = if error.code == 409 { "it exists already, and is not ours" } else { &error.message };
        Some(format!("cannot write EndpointSlice {namespace}/{name}: {cause}"))
    }
}

async fn write(api: Arc<Api>, step: Step) -> Written {
    let path = |(namespace, name): &Key| format!("{}/{}", collection(namespace), encode(name));
    match step {
        Step::Put(slice) => {
            let stored = api.json(Call::apply(&path(&slice.key), &slice.object(&api.access.fleet))).await;
            (slice.key, stored.map(|object| Some(Slice::of(&object, &api.access.fleet))))
        }
        Step::Delete(slice) => {
            let options = json!({"preconditions": {"uid": slice.uid}});
            match api.json(Call::with_body(http::Method::DELETE, path(&slice.key), &options)).await {
                Ok(_) | Err(ApiError { code: 404, .. }) => (slice.key, Ok(None)),
                Err(error) => (slice.key, Err(error)),
            }
        }
    }
}
