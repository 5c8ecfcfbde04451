//! A member that obeys its orders at once, and whose objects take a tick to settle.
//!
//! Its state is patched and never rebuilt, so a report differs from the last one only in what has happened.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::records::FakeRecords;
use crate::api::approval::Collateral;
use crate::api::binding::Health;
use crate::api::cluster::ClusterStatus;
use crate::api::fleet::FailoverSettings;
use crate::api::identity::Identity;
use crate::digest::Digest;
use crate::interpret::has_finished;
use crate::map;
use crate::plan::readiness::{FailureKind, ProbeFailure, Probes, condition};
use crate::plan::{MemberState, ObservedObject, Recreate, RemovalMode, Survey, Work, WorkSet};
use crate::time::Timestamp;

#[derive(Default)]
pub struct FakeMember {
    pub state: MemberState,
    pub status: ClusterStatus,
    pub objects: BTreeMap<Identity, Value>,
    pub records: FakeRecords,
    /// What it has done on Flotilla's orders, such as `create web`.
    pub log: Vec<String>,
    /// The last confirmed commit that it was given.
    pub last_commit: String,
    pub is_down: bool,
    /// It has not reported since Flotilla started.
    pub is_unheard: bool,
    /// As when Flotilla is killed before it can write them.
    pub loses_notes: bool,
    // These go by the object's name.
    /// Jobs that keep running, workloads that are not ready yet, and finalizers that have yet to clear.
    pub slow: BTreeSet<String>,
    /// Every update of these is refused.
    pub immutable: BTreeSet<String>,
    pub collateral: BTreeMap<String, Collateral>,
    created: usize,
}

impl FakeMember {
    pub fn new() -> Self {
        let mut member = Self::default();
        member.status.kubernetes_version = "v1.34.0".into();
        member.set_free_cpus(1000);
        member
    }

    pub fn set_free_cpus(&mut self, cpus: u32) {
        let capacity = json!({"resourceSummary": {"allocatable": {"cpu": cpus.to_string(), "pods": "1000"}}});
        self.status.capacity = serde_json::from_value(capacity).unwrap();
    }

    pub fn find(&self, name: &str) -> Option<&Value> {
        self.objects.iter().find(|(identity, _)| *identity.name == *name).map(|(_, object)| object)
    }

    pub fn delete_by_hand(&mut self, name: &str) {
        let identity = Identity::of(self.find(name).unwrap());
        self.forget(&identity);
    }

    /// Its TTL removes a Job, which the inventory remembers as it was last seen.
    pub fn collect(&mut self, name: &str) {
        let identity = Identity::of(self.find(name).unwrap());
        self.edit_copy(&identity, |copy| copy.uid.clear());
    }

    pub fn edit_copy(&mut self, identity: &Identity, edit: impl FnOnce(&mut ObservedObject)) {
        let mut copy = ObservedObject::clone(&self.state.copies[identity]);
        edit(&mut copy);
        map::set(&mut self.state.copies, identity, Some(Arc::new(copy)));
    }

    pub(super) fn probe(&mut self, settings: &FailoverSettings, now: Timestamp) {
        if self.state.answering == self.is_down {
            self.state.since = now;
        }
        self.state.answering = !self.is_down;
        self.state.listed = !self.is_down;
        self.state.has_notes |= !self.is_down;
        let failure = self.is_down.then(|| ProbeFailure { kind: FailureKind::Unreachable, message: "down".into() });
        let probes = Probes { failure, since: self.state.since, first_run: false };
        let (ready, _) = condition(self.status.condition("Ready"), &probes, settings, now);
        self.status.conditions = Vec::from_iter(ready);
    }

    /// What Kubernetes does in a tick. A workload or a Job whose image is `broken` fails.
    pub(super) fn run_controllers(&mut self) {
        for (identity, copy) in self.state.copies.clone() {
            let object = &self.objects[&identity];
            if self.slow.contains(&*identity.name) || has_finished(&copy.status) || copy.uid.is_empty() {
                continue;
            }
            if copy.terminating {
                if operator_of(object).is_some_and(|operator| self.find(operator).is_some()) {
                    self.forget(&identity);
                }
                continue;
            }
            let is_broken = object["spec"]["template"]["spec"]["containers"][0]["image"] == "broken";
            let status = if identity.kind.is_job() {
                json!({"conditions": [{"type": if is_broken { "Failed" } else { "Complete" }, "status": "True"}]})
            } else if let Some(count) = object["spec"]["replicas"].as_u64() {
                json!({"replicas": count, "updatedReplicas": count, "readyReplicas": if is_broken { 0 } else { count }})
            } else {
                continue;
            };
            self.edit_copy(&identity, |copy| {
                copy.health = if is_broken { Health::Unhealthy } else { Health::Healthy };
                copy.status = status;
            });
        }
    }

    pub(super) fn obey(&mut self, orders: &WorkSet, now: Timestamp) {
        if !self.loses_notes {
            self.store(orders);
        }
        for (identity, removal) in &orders.removals {
            assert_eq!(self.state.copies[identity].uid, removal.uid, "{identity} is not the one to remove");
            let is_orphaned = removal.mode == RemovalMode::Orphan;
            self.log.push(format!("{} {}", if is_orphaned { "orphan" } else { "delete" }, identity.name));
            if !is_orphaned && operator_of(&self.objects[identity]).is_some() {
                self.edit_copy(identity, |copy| copy.terminating = true);
            } else {
                self.forget(identity);
            }
        }
        self.state.surveys.clear();
        for identity in &orders.surveys {
            self.survey(identity, None);
        }
        for (identity, work) in orders.works.iter().filter(|(_, work)| work.hold.is_none()) {
            self.write(identity, work, now);
        }
    }

    fn store(&mut self, orders: &WorkSet) {
        if let Some(notes) = orders.notes.as_ref().filter(|notes| **notes != self.state.notes) {
            assert_eq!(notes.serial, self.state.notes.serial + 1);
            self.state.notes = notes.clone();
        }
        if self.state.source.is_none() || orders.claim_source {
            self.state.source = Some(orders.source.clone());
        }
        self.state.braked_total = orders.braked_total.unwrap_or(self.state.braked_total);
    }

    fn survey(&mut self, identity: &Identity, refused_update: Option<Digest>) {
        let Some(copy) = self.state.copies.get(identity) else { return };
        let collateral = self.collateral.get(&*identity.name).cloned().unwrap_or_default();
        self.state.surveys.insert(copy.uid.clone(), Survey { collateral, refused_update });
    }

    fn write(&mut self, identity: &Identity, work: &Work, now: Timestamp) {
        let digest = Some(work.manifest.digest);
        let mut earlier = self.state.copies.get(identity).cloned();
        if earlier.as_ref().is_some_and(|copy| copy.digest == digest || copy.terminating || copy.paused) {
            return;
        }
        earlier.take_if(|copy| copy.uid.is_empty());
        if earlier.is_some() && self.immutable.contains(&*identity.name) {
            if work.recreate != Recreate::Allowed {
                return self.survey(identity, digest);
            }
            self.log.push(format!("delete {}", identity.name));
            earlier = None;
        }
        let object = work.manifest.object();
        let mut copy = ObservedObject { health: Health::Healthy, ..ObservedObject::marked_on(&object) };
        if let Some(earlier) = &earlier {
            copy.uid = earlier.uid.clone();
            copy.created = earlier.created;
        } else {
            self.created += 1;
            copy.uid = format!("uid-{}", self.created);
            copy.created = Some(now);
        }
        if object["spec"]["replicas"].is_number() {
            copy.health = Health::Unhealthy;
            copy.status = earlier.as_ref().map(|earlier| earlier.status.clone()).unwrap_or_default();
        }
        self.log.push(format!("{} {}", if earlier.is_some() { "update" } else { "create" }, identity.name));
        self.state.copies.insert(identity.clone(), Arc::new(copy));
        self.objects.insert(identity.clone(), object);
    }

    fn forget(&mut self, identity: &Identity) {
        self.state.copies.remove(identity);
        self.objects.remove(identity);
    }
}

/// The Deployment that must run for the object's finalizer to clear.
fn operator_of(object: &Value) -> Option<&str> {
    object["spec"]["operator"].as_str()
}
