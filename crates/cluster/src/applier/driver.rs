//! Runs a member's [`Task`]: reads the clocks, carries out the task's effects, and feeds their results back as events.
//!
//! The driver has no rules of its own. Effects start in the order given, and the loop never waits for the network.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::marks;
use flotilla_core::api::quantity::Resources;
use flotilla_core::json::text;
use flotilla_core::time::Timestamp;
use flotilla_system::scripts::Executor;
use flotilla_system::tasks::{Background, Step};
use serde_json::Value;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::live::LiveObject;
use super::messages::{MemberInput, Report, SyncAction, SyncEvent};
use super::observer::observe_for_ever;
use super::probe::{discover_for_ever, probe_for_ever};
use super::records::{self, Record};
use super::request::Request;
use super::survey::{OwnedCache, Surveyor};
use super::task::effect::{Effect, SurveySubject};
use super::task::event::{Attempt, Event, Now, Surveyed};
use super::task::state::Task;
use super::writer::{self, Writer};
use super::{apply, diff_live, inventory, remove};
use crate::client::discovery::{Discovery, Served};
use crate::client::watch::follow_text;
use crate::client::{Api, Moment, encode, follow};

/// When the queue is full, watches stop reading, so a flood of events cannot grow memory.
const EVENT_QUEUE: usize = 512;
const JSON: &str = "application/json";

/// Never returns. Dropping the future stops every watch and request.
pub async fn run(
    api: Arc<Api>,
    executor: Executor,
    mut inputs: watch::Receiver<MemberInput>,
    history: mpsc::Sender<SyncEvent>,
    publish: impl Fn(Report),
) {
    let (events, mut inbox) = mpsc::channel(EVENT_QUEUE);
    let mut script_progress = executor.progress();
    let first = inputs.borrow_and_update().clone();
    let mut driver = Driver {
        task: Task::new(&api.access.fleet, api.access.limits.concurrency, first.clone(), read_now(&api, None)),
        api: api.clone(),
        executor,
        events: events.clone(),
        history,
        publish,
        requests: JoinSet::new(),
        watches: BTreeMap::new(),
        storage_class_watch: None,
        capacity_watch: None,
        owned_cache: OwnedCache::default(),
        probe_now: Arc::default(),
        discover_now: Arc::default(),
        renewal_began: Moment::now(),
        wake_at: None,
    };
    driver.watch_capacity(first.relist_generation, first.settings.grades.clone());
    // Otherwise the first works would stay in memory for good.
    drop(first);
    let records_url = records::watch_url(&api.access.fleet);
    let _always_running = [
        Background::spawn(probe_for_ever(api.clone(), inputs.clone(), driver.probe_now.clone(), events.clone())),
        Background::spawn(discover_for_ever(api.clone(), driver.discover_now.clone(), events.clone())),
        follow_text(JSON, api, records_url, |text: &str| Record::parse(text.as_bytes()), events, Event::Records),
    ];
    loop {
        let wake_at = driver.wake_at.take();
        let first_event = tokio::select! {
            Some(event) = inbox.recv() => Some(event),
            Some(ended) = driver.requests.join_next() => Some(ended.expect("a request does not panic")),
            Ok(()) = inputs.changed() => Some(Event::Input(Box::new(inputs.borrow_and_update().clone()))),
            Ok(()) = script_progress.changed() => Some(Event::ScriptsAnswered),
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => None,
        };
        let _step = Step::begin("handling a member's events");
        if let Some(event) = first_event {
            driver.step(event);
        }
        for event in std::iter::from_fn(|| inbox.try_recv().ok()).take(EVENT_QUEUE) {
            driver.step(event);
        }
        driver.step(Event::Advance);
    }
}

fn read_now(api: &Api, other_writer: Option<&Writer>) -> Now {
    let time = Timestamp::now();
    Now {
        instant: Instant::now(),
        time,
        server_clock_lead: api.on_servers_clock(time).duration_since(time),
        is_fence_open: api.lease.is_open(),
        has_other_writer_ended: other_writer.is_some_and(Writer::has_ended),
    }
}

struct Driver<Publish> {
    task: Task,
    api: Arc<Api>,
    executor: Executor,
    events: mpsc::Sender<Event>,
    history: mpsc::Sender<SyncEvent>,
    publish: Publish,
    requests: JoinSet<Event>,
    /// A watch stops when its handle is dropped or replaced.
    watches: BTreeMap<GroupKind, Background>,
    storage_class_watch: Option<Background>,
    capacity_watch: Option<Background>,
    owned_cache: OwnedCache,
    probe_now: Arc<Notify>,
    discover_now: Arc<Notify>,
    /// When the last renewal of the writer record began.
    renewal_began: Moment,
    wake_at: Option<Instant>,
}

impl<Publish: Fn(Report)> Driver<Publish> {
    fn step(&mut self, event: Event) {
        // Read before `now`, so that the fence never counts from a later time than the writer record states.
        let step_began = Moment::now();
        let now = read_now(&self.api, self.task.other_writer());
        for effect in self.task.step(event, now) {
            self.carry_out(effect, step_began);
        }
    }

    fn carry_out(&mut self, effect: Effect, step_began: Moment) {
        match effect {
            Effect::Send(attempt, request) => self.send(attempt, request),
            Effect::Survey { discovery, subjects } => self.survey(discovery, subjects),
            Effect::StoreInventory(write) => {
                let api = self.api.clone();
                self.requests.spawn(async move { Event::InventoryStored(inventory::store(&api, write).await) });
            }
            Effect::RenewWriterRecord(write) => {
                self.renewal_began = step_began;
                let api = self.api.clone();
                self.requests.spawn(async move { Event::Renewed(writer::renew(&api, write).await) });
            }
            Effect::OpenFence { after_renewal } => self.api.lease.open_until(self.renewal_began.plus(after_renewal)),
            Effect::CloseFence => self.api.lease.close(),
            Effect::SetPaused(is_paused) => self.api.set_paused(is_paused),
            Effect::StartWatch(kind, served) => self.watch_kind(kind, &served),
            Effect::StopWatch(kind) => drop(self.watches.remove(&kind)),
            Effect::WatchStorageClasses => self.watch_storage_classes(),
            Effect::WatchCapacity { relist_generation, grades } => self.watch_capacity(relist_generation, grades),
            Effect::ProbeNow => self.probe_now.notify_one(),
            Effect::DiscoverNow => self.discover_now.notify_one(),
            Effect::AddToHistory(identity, action) => self.add_to_history(identity, action),
            Effect::Report => {
                let began = Instant::now();
                (self.publish)(self.task.report());
                self.step(Event::Reported { began });
            }
            Effect::WakeAt(time) => self.wake_at = Some(time),
        }
    }

    fn send(&mut self, attempt: Attempt, request: Request) {
        let api = self.api.clone();
        match request {
            Request::Apply(request) => {
                let reply = apply::run(api, self.executor.clone(), self.owned_cache.clone(), *request);
                self.requests.spawn(async move { Event::Finished(attempt, reply.await) });
            }
            Request::Remove(request) => {
                let reply = remove::run(api, self.owned_cache.clone(), *request);
                self.requests.spawn(async move { Event::Finished(attempt, reply.await) });
            }
            Request::DiffLive(request) => {
                self.requests.spawn(async move { Event::Finished(attempt, diff_live::run(&api, *request).await) });
            }
        }
    }

    fn survey(&mut self, discovery: Arc<Discovery>, subjects: Vec<SurveySubject>) {
        let surveyor = Surveyor::new(self.api.clone(), discovery, self.owned_cache.clone());
        self.requests.spawn(async move {
            let mut batch = Vec::new();
            for SurveySubject { identity, uid, object } in subjects {
                batch.push(Surveyed { identity, uid, result: surveyor.collateral(&object).await });
            }
            Event::Surveyed(batch)
        });
    }

    fn watch_kind(&mut self, kind: GroupKind, served: &Served) {
        let fleet = self.api.access.fleet.clone();
        let url = format!("{}?labelSelector={}&", served.collection(""), encode(&format!("{}={fleet}", marks::FLEET)));
        let api_version: Arc<str> = served.api_version.as_str().into();
        let read = {
            let kind = kind.clone();
            let api_version = api_version.clone();
            move |text: &str| LiveObject::read(text, &kind, &api_version, &fleet)
        };
        let into_event = {
            let kind = kind.clone();
            move |change| Event::Objects { kind: kind.clone(), api_version: api_version.clone(), change }
        };
        self.watches.insert(kind, follow_text(JSON, self.api.clone(), url, read, self.events.clone(), into_event));
    }

    fn watch_storage_classes(&mut self) {
        let name_if_late_binding = |class: Value| {
            let binds_late = class["volumeBindingMode"] == "WaitForFirstConsumer";
            binds_late.then(|| text(&class["metadata"]["name"]).to_owned())
        };
        let url = "/apis/storage.k8s.io/v1/storageclasses?".into();
        let watch = follow(self.api.clone(), url, name_if_late_binding, self.events.clone(), Event::StorageClasses);
        self.storage_class_watch = Some(watch);
    }

    fn watch_capacity(&mut self, relist_generation: u32, grades: Vec<(u32, Resources)>) {
        let observer = observe_for_ever(self.api.clone(), relist_generation, grades, self.events.clone());
        self.capacity_watch = Some(Background::spawn(observer));
    }

    fn add_to_history(&self, identity: Identity, action: SyncAction) {
        let cluster = &self.api.cluster.name;
        match &action {
            SyncAction::Created | SyncAction::Updated => tracing::debug!(%cluster, "applied {identity}"),
            SyncAction::Removed => tracing::info!(%cluster, "pruned {identity}"),
            SyncAction::Repairing(manager) => {
                tracing::info!(%cluster, "repairing {identity}, which {manager} changed or deleted");
            }
            SyncAction::Failed => {}
        }
        // History must delay nothing, so a full queue drops the event.
        let _ = self.history.try_send(SyncEvent { cluster: cluster.clone(), identity, kind: action });
    }
}
