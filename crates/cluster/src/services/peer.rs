//! One member's EndpointSlices: the watch on them, and the writes under way.
//!
//! A slice has one write at a time, and a write that fails is tried again after a backoff.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flotilla_core::api::marks::IMPORTED_BY;
use flotilla_system::retry::backoff;
use flotilla_system::tasks::Background;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::slices::{Key, Origin, Slice, Slices, Step};
use crate::client::{Api, ApiError, Call, WatchEvent, collection_path, encode, follow};

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A write is reported once it has failed this often, so that a conflict or a brief outage is not.
const REPORTED_FAILURES: u32 = 3;

/// What the routes ask of a member.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Others copy the member's slices. The member may have copies as well.
    Provider,
    Consumer,
    Uninvolved,
}

pub(super) struct SliceEvent {
    pub cluster: String,
    pub watch_id: u64,
    pub event: WatchEvent<Slice>,
}

pub(super) enum Written {
    Stored(Slice),
    Deleted,
}

pub(super) struct FinishedWrite {
    pub cluster: String,
    pub key: Key,
    pub result: Result<Written, ApiError>,
}

struct Watch {
    /// Tells this watch's events from those that an earlier watch left in the channel.
    id: u64,
    /// The watch covers the member's own slices too, and not only our copies.
    covers_all: bool,
    _task: Background,
}

enum Listing {
    Awaited,
    Known(Slices),
    Failed(ApiError),
}

struct WriteFailure {
    count: u32,
    retry_at: Instant,
    error: ApiError,
}

pub(super) struct Peer {
    pub api: Arc<Api>,
    role: Role,
    watch: Option<Watch>,
    listing: Listing,
    /// The resource version that the watch has reached.
    seen_version: u64,
    writing: BTreeSet<Key>,
    failures: BTreeMap<Key, WriteFailure>,
}

impl Peer {
    pub fn new(api: Arc<Api>) -> Self {
        Self {
            api,
            role: Role::Uninvolved,
            watch: None,
            listing: Listing::Awaited,
            seen_version: 0,
            writing: BTreeSet::new(),
            failures: BTreeMap::new(),
        }
    }

    /// Starts a watch if the role needs one that is not running.
    pub fn set_role(&mut self, role: Role, events: &mpsc::Sender<SliceEvent>) {
        self.role = role;
        // An uninvolved member is still listed once, for copies that an earlier revision left.
        let needs_watch = role != Role::Uninvolved || matches!(self.listing, Listing::Awaited);
        let needs_all = role == Role::Provider;
        let has_fitting_watch = self.watch.as_ref().is_some_and(|watch| watch.covers_all || !needs_all);
        if needs_watch && !has_fitting_watch {
            self.start_watch(events);
        }
    }

    fn start_watch(&mut self, events: &mpsc::Sender<SliceEvent>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let covers_all = self.role == Role::Provider;
        let fleet = self.api.access.fleet.clone();
        let cluster = self.api.cluster.name.clone();
        let selector = if covers_all { String::new() } else { format!("{IMPORTED_BY}={fleet}") };
        let url = format!("{}?labelSelector={}&", collection(""), encode(&selector));
        let trim = move |object| Slice::of(&object, &fleet);
        let wrap = move |event| SliceEvent { cluster: cluster.clone(), watch_id: id, event };
        self.watch = Some(Watch { id, covers_all, _task: follow(self.api.clone(), url, trim, events.clone(), wrap) });
        self.listing = Listing::Awaited;
    }

    /// An uninvolved member needs no watch once it has none of our copies, or refuses to list them.
    pub fn stop_watching_if_done(&mut self) {
        if self.role != Role::Uninvolved || !self.writing.is_empty() {
            return;
        }
        let is_done = match &self.listing {
            Listing::Known(slices) => !slices.values().any(|slice| matches!(slice.origin, Origin::Imported(_))),
            Listing::Failed(error) => !error.is_transient(),
            Listing::Awaited => false,
        };
        if is_done {
            self.watch = None;
            self.listing = Listing::Known(Slices::new());
        }
    }

    pub fn observe(&mut self, watch_id: u64, event: WatchEvent<Slice>) {
        if self.watch.as_ref().is_none_or(|watch| watch.id != watch_id) {
            return;
        }
        // The reply to a write can be ahead of the watch, so an event never replaces or removes a newer version.
        match event {
            WatchEvent::Listed(slices, version) => {
                self.listing = Listing::Known(slices.into_iter().map(|slice| (slice.key.clone(), slice)).collect());
                self.seen_version = version;
            }
            WatchEvent::Failed(error) => self.listing = Listing::Failed(error),
            WatchEvent::Put(slice) => {
                let Listing::Known(slices) = &mut self.listing else { return };
                self.seen_version = slice.version;
                if slices.get(&slice.key).is_none_or(|known| known.version <= slice.version) {
                    slices.insert(slice.key.clone(), slice);
                }
            }
            WatchEvent::Gone(slice) => {
                let Listing::Known(slices) = &mut self.listing else { return };
                self.seen_version = slice.version;
                if slices.get(&slice.key).is_some_and(|known| known.version <= slice.version) {
                    slices.remove(&slice.key);
                }
            }
        }
    }

    /// The slices that the watch covers, if they are known.
    pub fn slices(&self) -> Option<&Slices> {
        match &self.listing {
            Listing::Known(slices) => Some(slices),
            Listing::Awaited | Listing::Failed(_) => None,
        }
    }

    /// The slices, if they are known and include the member's own.
    pub fn all_slices(&self) -> Option<&Slices> {
        if self.watch.as_ref()?.covers_all { self.slices() } else { None }
    }

    /// `steps` are all that the member needs. Those that cannot start now are to be offered again.
    pub fn start_writes(&mut self, steps: Vec<Step>, writes: &mut JoinSet<FinishedWrite>) {
        let needed: BTreeSet<&Key> = steps.iter().map(Step::key).collect();
        self.failures.retain(|key, _| needed.contains(key));
        for step in steps {
            if self.writing.len() >= self.api.access.limits.concurrency {
                break;
            }
            let key = step.key().clone();
            let is_backing_off = self.failures.get(&key).is_some_and(|failure| failure.retry_at > Instant::now());
            if is_backing_off || self.writing.contains(&key) {
                continue;
            }
            self.writing.insert(key.clone());
            let api = self.api.clone();
            writes.spawn(async move {
                let result = write(&api, step).await;
                FinishedWrite { cluster: api.cluster.name.clone(), key, result }
            });
        }
    }

    pub fn finish_write(&mut self, key: Key, result: Result<Written, ApiError>) {
        self.writing.remove(&key);
        let written = match result {
            Ok(written) => written,
            Err(error) => {
                let count = self.failures.get(&key).map_or(1, |failure| failure.count + 1);
                let retry_at = Instant::now() + backoff(count, LONGEST_BACKOFF);
                self.failures.insert(key, WriteFailure { count, retry_at, error });
                return;
            }
        };
        let Listing::Known(slices) = &mut self.listing else { return };
        match written {
            // The watch has delivered this version already, and perhaps its deletion too.
            Written::Stored(slice) if slice.version <= self.seen_version => {}
            Written::Stored(slice) => {
                slices.insert(key, slice);
            }
            Written::Deleted => {
                slices.remove(&key);
            }
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        let now = Instant::now();
        self.failures.values().map(|failure| failure.retry_at).filter(|retry_at| *retry_at > now).min()
    }

    /// Whether each write has either succeeded or is reported as a trouble.
    pub fn is_settled(&self) -> bool {
        !matches!(self.listing, Listing::Awaited)
            && self.writing.is_empty()
            && self.failures.values().all(|failure| failure.count >= REPORTED_FAILURES)
    }

    pub fn trouble(&self) -> Option<String> {
        if self.role != Role::Uninvolved
            && let Listing::Failed(error) = &self.listing
        {
            return Some(format!("cannot watch EndpointSlices: {error}"));
        }
        let (key, failure) = self.failures.iter().find(|(_, failure)| failure.count >= REPORTED_FAILURES)?;
        let cause =
            if failure.error.code == 409 { "it exists already, and is not ours" } else { &failure.error.message };
        Some(format!("cannot write EndpointSlice {}/{}: {cause}", key.namespace, key.name))
    }
}

fn collection(namespace: &str) -> String {
    collection_path("discovery.k8s.io/v1", "endpointslices", namespace)
}

async fn write(api: &Api, step: Step) -> Result<Written, ApiError> {
    let fleet = &api.access.fleet;
    let path = format!("{}/{}", collection(&step.key().namespace), encode(&step.key().name));
    match step {
        Step::Put(slice) => {
            let stored = api.json(Call::apply(&path, &slice.object(fleet))).await?;
            Ok(Written::Stored(Slice::of(&stored, fleet)))
        }
        Step::Delete(slice) => {
            let options = json!({"preconditions": {"uid": slice.uid}});
            match api.json(Call::with_body(http::Method::DELETE, path, &options)).await {
                Ok(_) | Err(ApiError { code: 404, .. }) => Ok(Written::Deleted),
                Err(error) => Err(error),
            }
        }
    }
}
