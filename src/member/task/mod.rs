//! A member's event loop. It owns all of the member's state, and only the tasks that it starts wait for the network.

mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::api::{Api, ApiError, encode};
use super::apply::Effect;
use super::discovery::{Discovery, Served};
use super::live::LiveObject;
use super::object::{Objects, is_claim};
use super::observer::{Observation, observe_for_ever};
use super::queue::{Phase, Queue, intent};
use super::records::{self, JobRecord, Records};
use super::verdict::Verdict;
use super::watch::{Change, follow, follow_text};
use super::{Background, Deed, DeedKind, Directions, Failure, Outcome, Report, backoff, probe};
use crate::api::digest::Digest;
use crate::api::identity::{GroupKind, Identity};
use crate::api::json::{condition_holds, text};
use crate::api::{marks, time};
use crate::interpret::{Executor, has_finished};
use crate::plan::readiness::{ProbeFailure, Probes};
use crate::plan::{Orders, Work};

/// When it is full, watches stop reading, so a flood of events cannot grow memory.
const EVENT_QUEUE: usize = 512;
/// A busy member reports this often, and less often with a long queue. One that has just become idle reports at once.
const REPORT_GAP: Duration = Duration::from_millis(200);
/// No watch covers an object that is not ours.
const SHARED_RECHECK: Duration = Duration::from_secs(60);

pub enum Event {
    Probed(Option<ProbeFailure>),
    Discovered(Result<Arc<Discovery>, ApiError>),
    Observed(u32, Result<Observation, ApiError>),
    Records(Change<Value>),
    Objects(GroupKind, String, Change<LiveObject>),
    StorageClasses(Change<Option<String>>),
    InventoryWritten(Result<Value, ApiError>),
    Finished(Identity, Phase, Digest, Effect),
}

pub enum WatchState {
    Listing(Instant),
    Current,
    Failed(Failure),
}

pub struct KindWatch {
    pub served: Served,
    pub state: WatchState,
    /// The newest resource version that it has delivered.
    version: u64,
    _task: Background,
}

pub struct Task {
    pub api: Arc<Api>,
    pub executor: Executor,
    pub directions: Directions,
    pub discovery: Option<Arc<Discovery>>,
    pub hurry_discovery: Arc<Notify>,
    pub watches: BTreeMap<GroupKind, KindWatch>,
    pub objects: Objects,
    pub records: Records,
    pub queue: Queue,
    pub inventory_failure: Option<(Failure, Instant)>,
    pub next_paced_delete: Instant,
    events: mpsc::Sender<Event>,
    deeds: mpsc::Sender<Deed>,
    requests: JoinSet<Event>,
    doubt: Arc<Notify>,
    probes: Option<Probes>,
    discovery_failure: Option<Failure>,
    observation: Option<Result<Observation, ApiError>>,
    /// The census that `observation` is from.
    observed_census: u32,
    observer: Background,
    storage_classes: Option<Background>,
    /// The set of kinds to watch may have changed.
    rewatch: bool,
    writing_inventory: bool,
    applied: u64,
    removed: u64,
}

pub async fn run(
    api: Arc<Api>,
    executor: Executor,
    mut told: watch::Receiver<Directions>,
    deeds: mpsc::Sender<Deed>,
    report: impl Fn(Report),
) {
    let (events, mut inbox) = mpsc::channel(EVENT_QUEUE);
    let mut interpreted = executor.progress();
    let first = told.borrow_and_update().clone();
    let mut task = Task::new(api.clone(), executor, first, events.clone(), deeds);
    let _helpers = [
        Background::spawn(probe::probe_for_ever(api.clone(), told.clone(), task.doubt.clone(), events.clone())),
        Background::spawn(probe::discover_for_ever(api.clone(), task.hurry_discovery.clone(), events.clone())),
        follow(api.clone(), records::watch_url(&api.access.fleet), |record| record, events, Event::Records),
    ];
    let (mut wake, mut next_report, mut was_idle) = (None::<Instant>, Instant::now(), false);
    loop {
        tokio::select! {
            Some(event) = inbox.recv() => task.handle(event),
            Some(finished) = task.requests.join_next() => task.handle(finished.expect("a request does not panic")),
            Ok(()) = told.changed() => task.follow(told.borrow_and_update().clone()),
            Ok(()) = interpreted.changed() => task.objects.ask_again(),
            () = sleep_until(wake.unwrap_or(next_report)), if wake.is_some() => {}
        }
        for event in std::iter::from_fn(|| inbox.try_recv().ok()).take(EVENT_QUEUE) {
            task.handle(event);
        }
        wake = task.advance();
        let (now, is_idle) = (Instant::now(), task.is_idle());
        if now >= next_report || is_idle && !was_idle {
            report(task.report());
            next_report = now
                + if is_idle { REPORT_GAP / 4 } else { REPORT_GAP * (1 + task.queue.depth() / 100).min(10) as u32 }
                    .max(now.elapsed() * 20);
        } else {
            wake = Some(wake.map_or(next_report, |wake| wake.min(next_report)));
        }
        was_idle = is_idle;
    }
}

fn first_of_next_kind<'a>(orders: &'a Orders, last: &Identity) -> Option<(&'a Identity, &'a Work)> {
    // No namespace sorts after this one.
    orders.works.get_next(&Identity { namespace: "~".into(), ..last.clone() })
}

fn observe(api: &Arc<Api>, directions: &Directions, events: &mpsc::Sender<Event>) -> Background {
    Background::spawn(observe_for_ever(api.clone(), directions.census, directions.terms.grades.clone(), events.clone()))
}

impl Task {
    fn new(
        api: Arc<Api>,
        executor: Executor,
        directions: Directions,
        events: mpsc::Sender<Event>,
        deeds: mpsc::Sender<Deed>,
    ) -> Self {
        let mut queue = Queue::default();
        queue.follow(&Orders::default(), &directions.orders);
        Self {
            observer: observe(&api, &directions, &events),
            observed_census: directions.census,
            api,
            executor,
            directions,
            discovery: None,
            hurry_discovery: Arc::default(),
            watches: BTreeMap::new(),
            objects: Objects::default(),
            records: Records::default(),
            queue,
            inventory_failure: None,
            next_paced_delete: Instant::now(),
            events,
            deeds,
            requests: JoinSet::new(),
            doubt: Arc::default(),
            probes: None,
            discovery_failure: None,
            observation: None,
            storage_classes: None,
            rewatch: true,
            writing_inventory: false,
            applied: 0,
            removed: 0,
        }
    }

    fn follow(&mut self, directions: Directions) {
        if directions.interpreter.digest != self.directions.interpreter.digest {
            self.objects.read_all_again();
        }
        if directions.census != self.directions.census || directions.terms.grades != self.directions.terms.grades {
            self.observer = observe(&self.api, &directions, &self.events);
        }
        if directions.terms.observe_only != self.directions.terms.observe_only {
            self.hurry_where(|_| true);
        }
        self.queue.follow(&self.directions.orders, &directions.orders);
        (self.directions, self.rewatch) = (directions, true);
    }

    /// History is a courtesy, so a full queue drops the deed and delays nothing.
    pub fn tell(&self, identity: &Identity, kind: DeedKind) {
        let _ = self.deeds.try_send(Deed { cluster: self.api.cluster.name.clone(), identity: identity.clone(), kind });
    }

    fn hurry_where(&mut self, matters: impl Fn(&Identity) -> bool) {
        let orders = &self.directions.orders;
        orders
            .works
            .keys()
            .chain(orders.removals.keys())
            .filter(|identity| matters(identity))
            .for_each(|i| self.queue.hurry(orders, i));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Probed(failure) => self.probed(failure),
            Event::Discovered(Ok(found)) => {
                self.discovery_failure = None;
                let earlier = self.discovery.replace(found.clone());
                if earlier.as_ref() != Some(&found) {
                    self.rewatch = true;
                    self.hurry_where(|identity| {
                        earlier
                            .as_ref()
                            .is_none_or(|earlier| earlier.versions(&identity.kind) != found.versions(&identity.kind))
                    });
                }
            }
            Event::Discovered(Err(error)) => {
                self.discovery_failure =
                    Some(self.trouble("cannot discover its APIs", &error, self.discovery_failure.as_ref()))
            }
            Event::Observed(census, observation) => {
                (self.observed_census, self.observation) = (census, Some(observation))
            }
            Event::Records(change) => {
                let was_open = self.records.paused.is_none() && self.records.health == Some(Ok(()));
                self.records.absorb(change, &self.api.access.fleet);
                self.api.set_paused(self.records.paused.is_some());
                self.rewatch = true;
                if !was_open || self.inventory_failure.is_some() {
                    self.hurry_where(|_| true);
                }
            }
            Event::InventoryWritten(result) => self.inventory_written(result),
            Event::Objects(kind, api_version, change) => self.objects_changed(&kind, &api_version, change),
            Event::StorageClasses(change) => self.objects.set_late_binding(|classes| match change {
                Change::Listed(all, _) => *classes = all.into_iter().flatten().collect(),
                Change::Put(class) => classes.extend(class),
                Change::Gone(class) => classes.retain(|name| Some(name) != class.as_ref()),
                Change::Failed(_) => {}
            }),
            Event::Finished(identity, phase, asked, effect) => self.finished(&identity, phase, asked, effect),
        }
    }

    fn trouble(&self, what: &str, error: &ApiError, earlier: Option<&Failure>) -> Failure {
        if error.code == 0 {
            self.doubt.notify_one();
        }
        let hint = if error.code == 403 { "grant Flotilla's user the permission" } else { "it will be tried again" };
        let attempts = earlier.map_or(1, |earlier| earlier.attempts + 1);
        Failure { cause: format!("{what}: {error}"), hint: hint.into(), transient: error.is_transient(), attempts }
    }

    fn probed(&mut self, failure: Option<ProbeFailure>) {
        match &mut self.probes {
            Some(run) if run.failure.is_some() == failure.is_some() => run.failure = failure,
            _ => {
                self.probes = Some(Probes { failure, since: time::now(), first_run: self.probes.is_none() });
                self.hurry_where(|_| true);
            }
        }
    }

    fn inventory_written(&mut self, result: Result<Value, ApiError>) {
        self.writing_inventory = false;
        match result {
            Ok(record) => {
                self.records.put(&record, &self.api.access.fleet);
                if self.inventory_failure.take().is_some() {
                    self.hurry_where(|_| true);
                }
            }
            Err(error) => {
                let failure = self.trouble(
                    "cannot write its inventory",
                    &error,
                    self.inventory_failure.as_ref().map(|(failure, _)| failure),
                );
                self.inventory_failure =
                    Some((failure.clone(), Instant::now() + backoff(failure.attempts, Duration::from_secs(30))));
            }
        }
    }

    fn objects_changed(&mut self, kind: &GroupKind, api_version: &str, change: Change<LiveObject>) {
        // An event can outlive the watch that sent it.
        let Some(mut watch) = self.watches.remove(kind) else { return };
        match change {
            _ if watch.served.api_version != api_version => {}
            Change::Listed(all, version) => {
                (watch.state, watch.version) = (WatchState::Current, version);
                self.objects.replace_kind(kind, all);
                self.hurry_where(|identity| identity.kind == *kind);
            }
            Change::Put(live) => {
                watch.version = live.version;
                self.queue.touch(&self.directions.orders, &live.identity);
                self.objects.put(live);
            }
            Change::Gone(live) => {
                watch.version = live.version;
                self.objects.remove(&live.identity, live.version);
                self.job_gone(&live);
                self.queue.touch(&self.directions.orders, &live.identity);
            }
            Change::Failed(error) => {
                if error.code == 404 {
                    self.hurry_discovery.notify_one();
                }
                let earlier = if let WatchState::Failed(earlier) = &watch.state { Some(earlier) } else { None };
                watch.state = WatchState::Failed(self.trouble(&format!("cannot watch {kind}"), &error, earlier));
            }
        }
        self.watches.insert(kind.clone(), watch);
    }

    /// A Job that goes before it finishes was not removed by its TTL, and is to be created again.
    fn job_gone(&mut self, live: &LiveObject) {
        let work = self
            .directions
            .orders
            .works
            .get(&live.identity)
            .filter(|work| Some(work.manifest.digest) == live.copy.digest);
        if let Some(run) = work.and_then(|work| work.manifest.run_digest) {
            let status = self.directions.interpreter.status(&live.object()).unwrap_or_default();
            let is_finished = has_finished(&live.object()["status"]);
            let record = JobRecord {
                run: run.short(),
                stamp: live.copy.stamp.clone(),
                failed: condition_holds(&status, "Failed"),
                status,
            };
            self.records.set_job(&live.identity, is_finished.then_some(record));
        }
    }

    fn finished(&mut self, identity: &Identity, phase: Phase, asked: Digest, effect: Effect) {
        let (orders, cluster) = (self.directions.orders.clone(), &self.api.cluster.name);
        self.queue.end(identity);
        self.queue.touch(&orders, identity);
        match (effect.wrote, phase, &effect.outcome) {
            (true, Phase::Apply(_), _) => {
                self.applied += 1;
                self.tell(identity, if effect.is_new { DeedKind::Created } else { DeedKind::Updated });
                tracing::debug!(%cluster, "applied {identity}");
            }
            (true, Phase::Remove(_), _) => {
                self.removed += 1;
                self.tell(identity, DeedKind::Removed);
                tracing::info!(%cluster, "pruned {identity}");
            }
            (_, _, Outcome::Failed(failure)) => {
                self.tell(identity, DeedKind::Failed);
                failure.transient.then(|| self.doubt.notify_one());
            }
            _ => {}
        }
        let live = effect.object.filter(|live| live.has_our_label);
        let baseline = live.as_ref().filter(|live| live.copy.digest == Some(asked)).and_then(|live| live.fields);
        // The watch may have delivered this version and its deletion already.
        if let Some(live) =
            live.filter(|live| self.watches.get(&identity.kind).is_some_and(|watch| live.version > watch.version))
        {
            self.objects.put(live);
        }
        if intent(&orders, identity).is_some_and(|(_, digest)| digest == asked) {
            // With nothing for a watch to show, only a timer can stop the object from being judged again at once.
            let is_unwatched =
                baseline.is_none() && matches!(phase, Phase::Apply(_)) && !matches!(effect.outcome, Outcome::Failed(_));
            let wait = is_unwatched
                .then_some(SHARED_RECHECK)
                .or(matches!(effect.outcome, Outcome::Held(_)).then_some(Duration::from_secs(1)));
            self.queue.settle(identity, asked, effect.outcome, wait);
            self.queue.progress_of(identity, asked).baseline = baseline;
        }
    }

    fn is_answering(&self) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.failure.is_none())
    }

    fn is_connected(&self) -> bool {
        self.is_answering() && self.discovery.is_some() && self.records.health == Some(Ok(()))
    }

    /// Starts whatever can start. Returns when to come back, if no event does it first.
    fn advance(&mut self) -> Option<Instant> {
        self.objects.read(&self.directions.interpreter);
        if !self.is_connected() {
            return None;
        }
        if std::mem::take(&mut self.rewatch) {
            self.watch_needed_kinds();
        }
        self.records.wanted.braked_total =
            self.directions.orders.braked_total.unwrap_or(self.records.wanted.braked_total);
        self.directions.orders.notes.iter().for_each(|notes| self.records.want_notes(notes));
        self.queue.wake_retries(&self.directions.orders, Instant::now());
        let blocked_until = self.dispatch();
        [blocked_until, self.write_inventory(), self.queue.next_retry()].into_iter().flatten().min()
    }

    fn watch_needed_kinds(&mut self) {
        let (orders, Some(discovery)) = (self.directions.orders.clone(), self.discovery.clone()) else { return };
        let mut needed: BTreeMap<GroupKind, String> =
            self.records.wanted.kinds().map(|(kind, version)| (kind, version.into())).collect();
        for (identity, work) in
            std::iter::successors(orders.works.iter().next(), |(last, _)| first_of_next_kind(&orders, last))
        {
            self.records.want_kind(&identity.kind, &work.manifest.api_version);
            needed.insert(identity.kind.clone(), work.manifest.api_version.clone());
        }
        if self.records.wanted.source.is_empty() || orders.claim_source {
            self.records.wanted.source = orders.source.clone();
        }
        for (kind, api_version) in needed {
            match discovery.preferring(&kind, &api_version) {
                Some(served)
                    if self.watches.get(&kind).is_some_and(|watch| watch.served.api_version == served.api_version) => {}
                Some(served) => self.watch_kind(kind, served.clone()),
                None if self.watches.remove(&kind).is_some() => self.objects.replace_kind(&kind, Vec::new()),
                None => {}
            }
        }
    }

    fn watch_kind(&mut self, kind: GroupKind, served: Served) {
        let (api, fleet) = (self.api.clone(), self.api.access.fleet.clone());
        if is_claim(&kind) {
            let late = |class: Value| {
                (class["volumeBindingMode"] == "WaitForFirstConsumer")
                    .then(|| text(&class["metadata"]["name"]).to_owned())
            };
            let url = "/apis/storage.k8s.io/v1/storageclasses?".into();
            self.storage_classes = Some(follow(api.clone(), url, late, self.events.clone(), Event::StorageClasses));
        }
        let url = format!("{}?labelSelector={}&", served.collection(""), encode(&format!("{}={fleet}", marks::FLEET)));
        let (typed_as, tagged_as) =
            ((kind.clone(), served.api_version.clone()), (kind.clone(), served.api_version.clone()));
        let read = move |text: &str| LiveObject::read(text, &typed_as.0, &typed_as.1, &fleet);
        let task = follow_text("application/json", api, url, read, self.events.clone(), move |change| {
            Event::Objects(tagged_as.0.clone(), tagged_as.1.clone(), change)
        });
        self.watches
            .insert(kind, KindWatch { served, state: WatchState::Listing(Instant::now()), version: 0, _task: task });
    }

    fn dispatch(&mut self) -> Option<Instant> {
        while let Some((phase, identity)) =
            self.queue.peek().filter(|_| self.queue.running() < self.api.access.concurrency)
        {
            let asked = intent(&self.directions.orders, &identity)
                .filter(|(current, _)| *current == phase)
                .map(|(_, digest)| digest);
            match asked.map(|asked| (asked, self.judge(&identity, asked))) {
                None | Some((_, Verdict::Pass)) => {}
                Some((_, Verdict::Wait(until))) => return until,
                Some((asked, Verdict::Settled(outcome, wait))) => self.queue.settle(&identity, asked, outcome, wait),
                Some((asked, Verdict::Request(request))) => {
                    self.queue.start(&identity, phase);
                    self.requests.spawn(async move { Event::Finished(identity, phase, asked, request.await) });
                }
            }
            self.queue.pop();
        }
        None
    }

    fn write_inventory(&mut self) -> Option<Instant> {
        let may_write = self.records.paused.is_none() && !self.directions.terms.observe_only;
        let Some(call) = self.records.pending_write(&self.api.access.fleet).filter(|_| may_write) else {
            self.inventory_failure = None;
            return None;
        };
        let retry_at = self.inventory_failure.as_ref().map(|(_, time)| *time).filter(|time| *time > Instant::now());
        if retry_at.is_none() && !std::mem::replace(&mut self.writing_inventory, true) {
            let api = self.api.clone();
            self.requests.spawn(async move { Event::InventoryWritten(records::write(&api, call).await) });
        }
        retry_at
    }

    fn is_listed(&self) -> bool {
        self.is_connected()
            && !self.rewatch
            && !self.watches.values().any(|watch| matches!(watch.state, WatchState::Listing(_)))
    }

    fn is_idle(&self) -> bool {
        self.is_listed()
            && self.queue.is_idle()
            && !self.writing_inventory
            && self.objects.is_read()
            && self.observed_census == self.directions.census
    }
}
