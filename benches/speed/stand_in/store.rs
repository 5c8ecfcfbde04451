//! One stand-in's objects. Every version is kept, so a list's pages are one snapshot and a watch can start anywhere.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;
use tokio::sync::watch;

/// Flotilla sends version 1 as one that no object has.
const FIRST_VERSION: u64 = 100;

pub struct Version {
    pub number: u64,
    /// As a watch names it.
    pub event: &'static str,
    /// `namespace/name`.
    pub key: String,
    /// As `,key=value,key=value,`.
    pub labels: String,
    pub json: String,
}

impl Version {
    fn exists(&self) -> bool {
        self.event != "DELETED"
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Put,
    Delete,
}

#[derive(Default)]
struct Collection {
    histories: BTreeMap<String, Vec<Arc<Version>>>,
    log: Vec<Arc<Version>>,
    count: usize,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    changes: u64,
    collections: HashMap<String, Collection>,
}

impl Contents {
    fn of(&mut self, plural: &str) -> &mut Collection {
        self.collections.entry(plural.into()).or_default()
    }
}

#[derive(Default)]
pub struct Store {
    contents: Mutex<Contents>,
    pub write_requests: AtomicUsize,
}

impl Store {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no holder panics")
    }

    pub fn version(&self) -> u64 {
        FIRST_VERSION + self.lock().changes
    }

    pub fn count(&self, plural: &str) -> usize {
        self.lock().of(plural).count
    }

    pub fn get(&self, plural: &str, namespace: &str, name: &str) -> Option<Arc<Version>> {
        let newest = self.lock().of(plural).histories.get(&format!("{namespace}/{name}"))?.last().cloned();
        newest.filter(|version| version.exists())
    }

    pub fn put(&self, plural: &str, object: Value) -> Arc<Version> {
        self.record(plural, object, Write::Put)
    }

    pub fn delete(&self, plural: &str, namespace: &str, name: &str) -> Option<Arc<Version>> {
        let object = serde_json::from_str(&self.get(plural, namespace, name)?.json).ok()?;
        Some(self.record(plural, object, Write::Delete))
    }

    fn record(&self, plural: &str, mut object: Value, write: Write) -> Arc<Version> {
        let mut contents = self.lock();
        contents.changes += 1;
        let number = FIRST_VERSION + contents.changes;
        let collection = contents.of(plural);
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = number.to_string().into();
        if metadata["uid"].is_null() {
            metadata["uid"] = format!("{:036x}", fastrand::u128(..)).into();
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let key = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        let labels = metadata.get("labels").and_then(Value::as_object).into_iter().flatten();
        let labels = labels.fold(",".to_owned(), |all, (key, value)| format!("{all}{key}={},", text(value)));
        let history = collection.histories.entry(key.clone()).or_default();
        let existed = history.last().is_some_and(|last| last.exists());
        let event = match write {
            Write::Delete => "DELETED",
            Write::Put if existed => "MODIFIED",
            Write::Put => "ADDED",
        };
        let version = Arc::new(Version { number, event, key, labels, json: object.to_string() });
        history.push(version.clone());
        collection.count = collection.count + usize::from(write == Write::Put) - usize::from(existed);
        collection.log.push(version.clone());
        collection.changed.send_replace(());
        version
    }

    /// The objects after a key, as they were at a version.
    pub fn page(
        &self,
        plural: &str,
        as_of: u64,
        after: &str,
        limit: usize,
        is_wanted: impl Fn(&Version) -> bool,
    ) -> Vec<Arc<Version>> {
        let mut contents = self.lock();
        let histories = contents.of(plural).histories.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let versions = histories.filter_map(|(_, history)| history.iter().rfind(|version| version.number <= as_of));
        versions.filter(|version| version.exists() && is_wanted(version)).take(limit).cloned().collect()
    }

    pub fn events_after(&self, plural: &str, number: u64) -> Vec<Arc<Version>> {
        let mut contents = self.lock();
        let log = &contents.of(plural).log;
        log[log.partition_point(|version| version.number <= number)..].to_vec()
    }

    pub fn changes(&self, plural: &str) -> watch::Receiver<()> {
        self.lock().of(plural).changed.subscribe()
    }
}
