//! Stands in for the driver. The test chooses when each request is served and each event delivered.
//!
//! Every write that the task asks for is checked here against the task's guarantees, in every test.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::marks;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::{Answer, Calls, Interpreter, Provider, Request as ScriptRequest, Rules, Unanswered};
use flotilla_core::plan::{Recreate, Removal, RemovalMode, Work, WorkSet};
use flotilla_core::problem::Code;
use flotilla_core::time::{Timestamp, at_second};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::discovery::DISCOVERY;
use super::member::{FLEET, FakeMember};
use crate::applier::messages::{Failure, MemberInput, MemberSettings, Outcome, Report, SyncAction};
use crate::applier::records::{NOTE_KEY, RecordKind};
use crate::applier::request::Request;
use crate::applier::task::effect::Effect;
use crate::applier::task::event::{Event, Now};
use crate::applier::task::state::Task;
use crate::applier::writer::{Claim, Renewal, Role, Writer};
use crate::client::{ApiError, WatchEvent};

pub const LEASE: Duration = Duration::from_secs(15);
const CONCURRENCY: usize = 3;

pub fn identity(kind: &str, name: &str) -> Identity {
    Identity::new("v1", kind, if kind == "Namespace" { "" } else { "shop" }, name)
}

pub fn work(identity: &Identity, value: &str) -> Work {
    let digest = Digest::of_bytes(format!("{identity} {value}"));
    let metadata = json!({
        "name": identity.name,
        "namespace": identity.namespace,
        "labels": {marks::FLEET: FLEET},
        "annotations": {marks::DIGEST: digest},
    });
    let object =
        json!({"apiVersion": "v1", "kind": identity.kind.kind, "metadata": metadata, "data": {"value": value}});
    let manifest = json!({
        "json": object.to_string(), "digest": digest, "api_version": "v1", "ignored": [], "after": [],
        "overwrite": false, "wants_recreate": false, "is_sealed": false, "is_generated": false,
    });
    let manifest = serde_json::from_value(manifest).unwrap();
    Work { manifest, at: Default::default(), hold: None, recreate: Recreate::Never, vault: Arc::default() }
}

pub fn deletion(uid: &str) -> Removal {
    Removal { uid: uid.into(), mode: RemovalMode::Delete }
}

pub fn claim(id: &str) -> Arc<Claim> {
    let writer = Writer { id: id.into(), since: start_time(), lease_seconds: LEASE.as_secs(), ..Writer::default() };
    Arc::new(Claim::new(writer))
}

pub fn start_time() -> Timestamp {
    at_second(1_900_000_000)
}

struct NoScripts;

impl Calls for NoScripts {
    fn call(&self, _: &Arc<Provider>, _: &ScriptRequest) -> Answer<Value> {
        Err(Unanswered::Pending)
    }
}

/// How a request ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Served,
    /// The request never reaches the member.
    RequestLost,
    /// The member serves the request, and the task gets an error.
    ReplyLost,
}

pub struct Rig {
    task: Task,
    pub input: MemberInput,
    pub member: FakeMember,
    /// Requests that the member has not seen yet.
    pub requests: Vec<Effect>,
    /// Results that the task has not seen yet.
    pub results: Vec<Event>,
    pub history: Vec<(Identity, SyncAction)>,
    /// How many applies and removals the task has asked for.
    pub object_writes: usize,
    /// The last report that was published.
    pub report: Report,
    pub now: Instant,
    pub wake_at: Option<Instant>,
    started: Instant,
    renewal_began: Instant,
    fence_open_until: Instant,
    is_paused: bool,
    /// The kinds whose list the task has got, and whose watch has not failed since.
    listed: BTreeSet<GroupKind>,
}

impl Rig {
    /// A task that is to hold the writer record. Its first probe, discovery and list of records are on their way.
    pub fn new() -> Self {
        let settings = MemberSettings {
            probe_interval: Duration::from_secs(5),
            grades: Vec::new(),
            observe_only: false,
            cluster: "edge".into(),
            former_name: String::new(),
            id: String::new(),
            role: Role::Hold(claim("us")),
        };
        let input = MemberInput {
            generation: 1,
            work_set: Arc::new(WorkSet { source: "git".into(), ..WorkSet::default() }),
            interpreter: Arc::new(Interpreter::from_rules(Rules::default(), Arc::new(NoScripts))),
            settings,
            relist_generation: 0,
        };
        let mut member = FakeMember::default();
        member.list_records();
        let now = Instant::now();
        Self {
            task: Task::new(FLEET, CONCURRENCY, input.clone(), clocks(now, now, now)),
            input,
            member,
            requests: Vec::new(),
            results: vec![Event::Probed(None), Event::Discovered(Ok(DISCOVERY.clone()))],
            history: Vec::new(),
            object_writes: 0,
            report: Report::default(),
            now,
            wake_at: None,
            started: now,
            renewal_began: now,
            fence_open_until: now,
            is_paused: false,
            listed: BTreeSet::new(),
        }
    }

    /// A task that holds the writer record, and has applied these objects with the value `1`.
    pub fn with(identities: &[&Identity]) -> Self {
        let mut rig = Self::new();
        for identity in identities {
            rig.want(identity, "1");
        }
        rig.settle();
        rig
    }

    pub fn change_input(&mut self, change: impl FnOnce(&mut WorkSet, &mut MemberSettings)) {
        change(Arc::make_mut(&mut self.input.work_set), &mut self.input.settings);
        self.input.generation += 1;
        self.step(Event::Input(Box::new(self.input.clone())));
    }

    pub fn want(&mut self, identity: &Identity, value: &str) {
        self.change_input(|work_set, _| {
            work_set.removals.remove(identity);
            work_set.works.insert(identity.clone(), work(identity, value).into());
        });
    }

    pub fn order_removal(&mut self, identity: &Identity) {
        let removal = deletion(self.member.uid_of(identity).unwrap());
        self.change_input(|work_set, _| {
            work_set.works.remove(identity);
            work_set.removals.insert(identity.clone(), removal);
        });
    }

    pub fn pause(&mut self) {
        self.member.put_record(RecordKind::Pause, NOTE_KEY, "stop".into());
    }

    pub fn outcome(&self, identity: &Identity) -> Option<Outcome> {
        self.task.report().outcomes.get(identity).map(|(_, outcome)| outcome.clone())
    }

    pub fn step(&mut self, event: Event) {
        match &event {
            Event::Advance => self.wake_at = None,
            Event::Objects { kind, change: WatchEvent::Listed(..), .. } => {
                self.listed.insert(kind.clone());
            }
            Event::Objects { kind, change: WatchEvent::Failed(_), .. } => {
                self.listed.remove(kind);
            }
            _ => {}
        }
        for effect in self.task.step(event, clocks(self.started, self.now, self.fence_open_until)) {
            self.check_guarantees(&effect);
            self.carry_out(effect);
        }
    }

    fn check_guarantees(&self, effect: &Effect) {
        let work_set = &self.input.work_set;
        match effect {
            Effect::Send(attempt, Request::Apply(request)) => {
                let identity = &attempt.identity;
                assert!(self.listed.contains(&identity.kind), "{identity} is applied before its kind is listed");
                assert!(self.member.inventory_has(&identity.kind), "{identity} is applied before its kind is stored");
                assert_eq!(work_set.works.get(identity).map(Arc::as_ref), Some(&request.work));
                assert!(!work_set.removals.contains_key(identity), "{identity} is applied while it is to go");
            }
            Effect::Send(attempt, Request::Remove(request)) => {
                let identity = &attempt.identity;
                assert!(self.listed.contains(&identity.kind), "{identity} is removed before its kind is listed");
                assert_eq!(work_set.removals.get(identity), Some(&request.removal), "{identity} is not to go");
            }
            Effect::StoreInventory(_) => {}
            _ => return,
        }
        assert!(!self.is_paused, "a write while paused");
        assert!(!self.input.settings.observe_only, "a write while only observing");
        assert!(self.now < self.fence_open_until, "a write without the writer record");
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send(_, Request::Apply(_) | Request::Remove(_)) => {
                self.object_writes += 1;
                self.requests.push(effect);
            }
            Effect::RenewWriterRecord(_) => {
                self.renewal_began = self.now;
                self.requests.push(effect);
            }
            Effect::Send(..) | Effect::StoreInventory(_) | Effect::StartWatch(..) => self.requests.push(effect),
            Effect::OpenFence { after_renewal } => self.fence_open_until = self.renewal_began + after_renewal,
            Effect::CloseFence => self.fence_open_until = self.now,
            Effect::SetPaused(is_paused) => self.is_paused = is_paused,
            Effect::AddToHistory(identity, action) => self.history.push((identity, action)),
            Effect::Report => {
                self.report = self.task.report();
                self.step(Event::Reported { began: self.now });
            }
            Effect::WakeAt(time) => self.wake_at = Some(time),
            Effect::ProbeNow | Effect::DiscoverNow => {}
            Effect::StopWatch(_)
            | Effect::WatchStorageClasses
            | Effect::WatchCapacity { .. }
            | Effect::Survey { .. } => {
                unreachable!("no test gives cause for this effect")
            }
        }
    }

    /// Ends one of `requests`. The list of a new watch is always served.
    pub fn serve(&mut self, index: usize, delivery: Delivery) {
        let lost = || ApiError::unanswered("no answer");
        let arrives = delivery != Delivery::RequestLost;
        let is_answered = delivery == Delivery::Served;
        let result = match self.requests.remove(index) {
            Effect::StartWatch(kind, _) => return self.member.list(&kind),
            Effect::Send(attempt, request) => {
                let reply = arrives.then(|| self.member.serve(&attempt.identity, request));
                match reply {
                    Some(reply) if is_answered => Event::Finished(attempt, reply),
                    _ => Event::Finished(
                        attempt,
                        Outcome::failed(Failure::transient(Code::ApplyFailed, "no answer", "")).into(),
                    ),
                }
            }
            Effect::StoreInventory(write) => {
                if arrives {
                    self.member.write_record(write);
                }
                match self.member.record(RecordKind::Inventory) {
                    Some(record) if is_answered => Event::InventoryStored(Ok(record.clone())),
                    _ => Event::InventoryStored(Err(lost())),
                }
            }
            Effect::RenewWriterRecord(write) => {
                let stored = if arrives { self.member.write_record(write) } else { None };
                Event::Renewed(match stored {
                    _ if !is_answered => Err(lost()),
                    Some(record) => Ok(Renewal::Stored(record)),
                    None => Ok(Renewal::Raced(self.member.record(RecordKind::Writer).cloned())),
                })
            }
            _ => unreachable!("not a request"),
        };
        self.results.push(result);
    }

    /// Serves and delivers everything, with no time passing.
    pub fn settle(&mut self) {
        self.settle_except(|_| false);
    }

    /// The requests that `is_stalled` picks stay in `requests`.
    pub fn settle_except(&mut self, is_stalled: impl Fn(&Effect) -> bool) {
        for _ in 0..1000 {
            let mut events = std::mem::take(&mut self.results);
            for watch in self.member.watches.values_mut() {
                events.extend(watch.drain(..));
            }
            for event in events {
                self.step(event);
            }
            self.step(Event::Advance);
            match self.requests.iter().position(|request| !is_stalled(request)) {
                Some(index) => self.serve(index, Delivery::Served),
                None => return,
            }
        }
        panic!("the task never stops making requests");
    }

    /// Lets time pass, and wakes the task only when it has asked for that.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.settle();
        while let Some(time) = self.wake_at.filter(|time| *time <= end) {
            assert!(time > self.now, "the task asks to be woken in the past, which is a busy loop");
            self.now = time;
            self.settle();
        }
        self.now = end;
    }
}

fn clocks(started: Instant, instant: Instant, fence_open_until: Instant) -> Now {
    Now {
        instant,
        time: start_time() + (instant - started),
        server_clock_lead: Default::default(),
        is_fence_open: instant < fence_open_until,
        has_other_writer_ended: false,
    }
}
