//! A member cluster in memory: objects, records, and the watch events that are on their way to the task.

use std::collections::{BTreeMap, VecDeque};

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::marks::FIELD_MANAGER;
use serde_json::{Value, json};

use crate::applier::live::LiveObject;
use crate::applier::messages::Outcome;
use crate::applier::records::{Record, RecordKind, RecordWrite};
use crate::applier::request::{Reply, Request, Written};
use crate::applier::stored::INVENTORY_KEY;
use crate::applier::task::event::Event;
use crate::client::{ApiError, WatchEvent};

pub const FLEET: &str = "test";

#[derive(Default)]
pub struct FakeMember {
    pub objects: BTreeMap<Identity, Value>,
    records: BTreeMap<String, Record>,
    version: u64,
    /// Undelivered events, for each watched kind and under `None` for the records. Each watch keeps its order.
    pub watches: BTreeMap<Option<GroupKind>, VecDeque<Event>>,
}

fn read(identity: &Identity, object: &Value) -> LiveObject {
    LiveObject::read(&object.to_string(), &identity.kind, "v1", FLEET).unwrap()
}

fn our_entry(data: Value) -> Value {
    let fields = json!({"f:metadata": {"f:labels": {}}, "f:data": data});
    json!({"manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields})
}

impl FakeMember {
    fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    fn notify(&mut self, kind: &GroupKind, change: WatchEvent<LiveObject>) {
        if let Some(events) = self.watches.get_mut(&Some(kind.clone())) {
            events.push_back(Event::Objects { kind: kind.clone(), api_version: "v1".into(), change });
        }
    }

    fn notify_of_records(&mut self, change: WatchEvent<Record>) {
        self.watches.entry(None).or_default().push_back(Event::Records(change));
    }

    pub fn list_records(&mut self) {
        self.notify_of_records(WatchEvent::Listed(self.records.values().cloned().collect(), self.version));
    }

    /// Starts a watch, with its list.
    pub fn list(&mut self, kind: &GroupKind) {
        self.watches.entry(Some(kind.clone())).or_default();
        let of_kind = self.objects.iter().filter(|(identity, _)| identity.kind == *kind);
        let all = of_kind.map(|(identity, object)| read(identity, object)).collect();
        self.notify(kind, WatchEvent::Listed(all, self.version));
    }

    pub fn break_watch(&mut self, kind: &GroupKind) {
        self.notify(kind, WatchEvent::Failed(ApiError::unanswered("the watch broke")));
    }

    fn put(&mut self, identity: &Identity, mut object: Value) {
        object["metadata"]["resourceVersion"] = self.next_version().into();
        self.notify(&identity.kind, WatchEvent::Put(read(identity, &object)));
        self.objects.insert(identity.clone(), object);
    }

    pub fn delete(&mut self, identity: &Identity) {
        if let Some(mut object) = self.objects.remove(identity) {
            object["metadata"]["resourceVersion"] = self.next_version().into();
            self.notify(&identity.kind, WatchEvent::Gone(read(identity, &object)));
        }
    }

    /// As `kubectl edit` would, which takes the field out of our entry.
    pub fn edit(&mut self, identity: &Identity) {
        let Some(mut object) = self.objects.get(identity).cloned() else { return };
        object["data"]["value"] = "edited".into();
        let editor = json!({"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:data": {"f:value": {}}}});
        object["metadata"]["managedFields"] = json!([our_entry(json!({})), editor]);
        self.put(identity, object);
    }

    pub fn value_of(&self, identity: &Identity) -> Option<&str> {
        self.objects.get(identity)?["data"]["value"].as_str()
    }

    pub fn uid_of(&self, identity: &Identity) -> Option<&str> {
        self.objects.get(identity)?["metadata"]["uid"].as_str()
    }

    pub fn serve(&mut self, identity: &Identity, request: Request) -> Reply {
        let done = Reply::from(Outcome::Done(String::new()));
        match request {
            Request::Apply(request) => {
                let uid = self.uid_of(identity).map(String::from);
                let written = if uid.is_some() { Written::Updated } else { Written::Created };
                let mut object = request.work.manifest.object();
                object["metadata"]["uid"] = uid.unwrap_or_else(|| format!("uid-{}", self.version)).into();
                object["metadata"]["managedFields"] = json!([our_entry(json!({"f:value": {}}))]);
                self.put(identity, object);
                Reply { object: Some(read(identity, &self.objects[identity])), written: Some(written), ..done }
            }
            Request::Remove(request) if self.uid_of(identity) == Some(request.removal.uid.as_str()) => {
                self.delete(identity);
                Reply { written: Some(Written::Removed), ..done }
            }
            Request::Remove(_) => done,
            Request::DiffLive(_) => Outcome::Foreseen("would be written".into()).into(),
        }
    }

    pub fn record(&self, kind: RecordKind) -> Option<&Record> {
        self.records.get(&kind.name(FLEET))
    }

    /// `None` if the record is not at the version that the write replaces.
    pub fn write_record(&mut self, write: RecordWrite) -> Option<Record> {
        if self.record(write.kind).map(|record| &record.resource_version) != write.replaces.as_ref() {
            return None;
        }
        Some(self.put_record(write.kind, write.key, write.text))
    }

    pub fn put_record(&mut self, kind: RecordKind, key: &str, text: String) -> Record {
        let data = BTreeMap::from([(key.into(), text)]);
        let resource_version = self.next_version();
        let record = Record { name: kind.name(FLEET), resource_version, data, binary_data: BTreeMap::new() };
        self.records.insert(record.name.clone(), record.clone());
        self.notify_of_records(WatchEvent::Put(record.clone()));
        record
    }

    pub fn delete_record(&mut self, kind: RecordKind) {
        if let Some(record) = self.records.remove(&kind.name(FLEET)) {
            self.notify_of_records(WatchEvent::Gone(record));
        }
    }

    pub fn inventory_has(&self, kind: &GroupKind) -> bool {
        let Some(record) = self.record(RecordKind::Inventory) else { return false };
        let inventory: Value = serde_json::from_str(record.text(INVENTORY_KEY)).unwrap();
        inventory["kinds"].get(kind.to_string()).is_some()
    }
}
