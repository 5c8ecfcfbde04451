//! Remembers digests of the stored objects. Takes a status, and tells which objects must be written or deleted for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::api::binding::Binding;
use flotilla_core::digest::Digest;
use flotilla_core::published::Status;
use serde_json::Value;

use super::events::{Event, events_for};
use super::kinds::Kind;
use super::records::{ObjectKey, Record, binding_object_name};

struct CachedObject {
    status: Digest,
    conditions: Value,
    /// The Events that were true of the object, and so are not emitted again.
    events: Vec<Digest>,
    /// The binding that the object was made from. While the binding is the same, its record need not be made again.
    binding: Option<Arc<Binding>>,
}

/// A record, with the binding that it was made from if it is a TemplateBinding.
pub struct Write {
    pub record: Record,
    pub binding: Option<Arc<Binding>>,
}

pub struct Changes {
    /// Never the FleetSync, whose content depends on how these writes go.
    pub writes: Vec<Write>,
    pub deletions: BTreeSet<ObjectKey>,
    is_sync_changed: bool,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.deletions.is_empty() && !self.is_sync_changed
    }
}

#[derive(Default)]
pub struct ObjectCache(BTreeMap<ObjectKey, CachedObject>);

impl ObjectCache {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that the object is stored. Returns the Events that were not true of it before.
    pub fn insert(&mut self, Write { record, binding }: Write) -> Vec<Event> {
        let mut events = events_for(&record);
        let cached = CachedObject {
            status: Digest::of(&record.status),
            conditions: record.status["conditions"].clone(),
            events: events.iter().map(Event::digest).collect(),
            binding,
        };
        if let Some(earlier) = self.0.insert(record.key(), cached) {
            events.retain(|event| !earlier.events.contains(&event.digest()));
        }
        events
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.0.remove(key);
    }

    pub fn set_transition_times(&self, record: &mut Record) {
        let earlier = self.0.get(&record.key()).map_or(&Value::Null, |cached| &cached.conditions);
        record.set_transition_times(earlier);
    }

    pub fn changes_for(&mut self, fleet: &str, status: &Status) -> Changes {
        let mut deletions: BTreeSet<_> = self.0.keys().cloned().collect();
        let mut writes = Vec::new();
        for (key, binding) in &status.bindings {
            let object = ObjectKey { kind: Kind::TemplateBinding, name: binding_object_name(fleet, key) };
            deletions.remove(&object);
            if self.0.get(&object).is_some_and(|cached| cached.binding.as_ref() == Some(binding)) {
                continue;
            }
            let mut record = Record::of_binding(object.name.clone(), binding);
            if self.differs(&mut record) {
                writes.push(Write { record, binding: Some(binding.clone()) });
            } else if let Some(cached) = self.0.get_mut(&object) {
                cached.binding = Some(binding.clone());
            }
        }
        for (cluster, observed) in status.clusters.values() {
            let mut record = Record::of_cluster(fleet, cluster, observed);
            deletions.remove(&record.key());
            if self.differs(&mut record) {
                writes.push(Write { record, binding: None });
            }
        }
        let mut sync = Record::of_sync(status);
        deletions.remove(&sync.key());
        Changes { writes, deletions, is_sync_changed: self.differs(&mut sync) }
    }

    /// Whether `record` differs from the stored object, once its conditions have been given their times.
    fn differs(&self, record: &mut Record) -> bool {
        self.set_transition_times(record);
        self.0.get(&record.key()).is_none_or(|cached| cached.status != Digest::of(&record.status))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn store_sync(cache: &mut ObjectCache, status: &Status) -> Vec<&'static str> {
        let mut record = Record::of_sync(status);
        cache.set_transition_times(&mut record);
        cache.insert(Write { record, binding: None }).iter().map(|event| event.reason).collect()
    }

    #[test]
    fn an_unchanged_status_calls_for_no_write_and_no_second_event() {
        let mut cache = ObjectCache::default();
        let mut status = Status::default();
        status.summary.synced = true;
        assert!(!cache.changes_for("", &status).is_empty());
        assert_eq!(store_sync(&mut cache, &status), ["Synced"]);
        assert!(cache.changes_for("", &status).is_empty());
        assert!(store_sync(&mut cache, &status).is_empty());

        let record = Record { kind: Kind::MemberCluster, name: "gone".into(), spec: None, status: json!({}) };
        cache.insert(Write { record, binding: None });
        let deletions = cache.changes_for("", &status).deletions;
        assert_eq!(deletions.iter().map(|key| key.name.as_str()).collect::<Vec<_>>(), ["gone"]);
    }
}
