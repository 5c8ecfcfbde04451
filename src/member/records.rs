//! What Flotilla keeps on each member, in ConfigMaps of `kube-system`: its inventory, and the emergency stop.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::api::{Api, ApiError, Call, encode};
use super::watch::{Change, version_of};
use crate::api::identity::{GroupKind, Identity};
use crate::api::json::text;
use crate::api::marks::{FIELD_MANAGER, RECORD_PREFIX, Stamp};
use crate::api::notes::Notes;
use crate::api::problem::clipped;

const FORMAT: u32 = 1;
/// Of the earlier notes of a pause.
const NOTE_LIMIT: usize = 1500;
/// The emergency stop matters more than its earlier note.
const NOTE_DEADLINE: Duration = Duration::from_secs(2);
const COLLECTION: &str = "/api/v1/namespaces/kube-system/configmaps";
const LABEL: &str = "flotilla.dev/record-of";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    format: u32,
    pub source: String,
    /// See [`crate::plan::Live::braked_total`].
    #[serde(rename = "brakedTotal", skip_serializing_if = "crate::api::is_default")]
    pub braked_total: usize,
    /// Each kind that was ever applied, as `Kind.group`, with its last apiVersion.
    kinds: BTreeMap<String, String>,
    /// Jobs with a TTL that were started, as `namespace/name`.
    jobs: BTreeMap<String, JobRecord>,
    #[serde(skip_serializing_if = "crate::api::is_default")]
    pub notes: Notes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    /// Digest of its spec. It runs again only when that changes.
    pub run: String,
    pub stamp: Stamp,
    pub failed: bool,
    /// Its last status, if it was seen to finish.
    pub status: Value,
}

impl Inventory {
    pub fn kinds(&self) -> impl Iterator<Item = (GroupKind, &str)> {
        self.kinds
            .iter()
            .map(|(name, version)| (GroupKind::new(version, name.split('.').next().unwrap_or(name)), version.as_str()))
    }

    pub fn jobs(&self) -> impl Iterator<Item = (Identity, &JobRecord)> {
        self.jobs.iter().filter_map(|(key, job)| {
            key.split_once('/').map(|(space, name)| (Identity::new("batch/v1", "Job", space, name), job))
        })
    }
}

fn name(record: &str, fleet: &str) -> String {
    format!("{RECORD_PREFIX}{record}-{fleet}")
}

fn config_map(record: &str, fleet: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name(record, fleet), "labels": {LABEL: fleet}}, "data": data})
}

pub fn watch_url(fleet: &str) -> String {
    format!("{COLLECTION}?labelSelector={}&", encode(&format!("{LABEL}={fleet}")))
}

/// The member's records as last seen, and the inventory as it should become.
#[derive(Default)]
pub struct Records {
    /// `None` until they have been read. Nothing is written while they cannot be.
    pub health: Option<Result<(), String>>,
    pub paused: Option<String>,
    stored: Option<(Inventory, String)>,
    stored_version: u64,
    unreadable: Option<String>,
    was_read: bool,
    pub wanted: Inventory,
    /// Changes to `wanted.jobs` that are not stored yet, and so must survive another writer's update.
    job_edits: BTreeMap<String, Option<JobRecord>>,
}

impl Records {
    pub fn absorb(&mut self, change: Change<Value>, fleet: &str) {
        match change {
            Change::Failed(error) => return self.health = Some(Err(format!("cannot read its inventory: {error}"))),
            Change::Listed(all, _) => {
                self.was_read = true;
                (self.paused, self.stored, self.stored_version, self.unreadable) = (None, None, 0, None);
                all.iter().for_each(|record| self.put(record, fleet));
            }
            Change::Put(record) => self.put(&record, fleet),
            Change::Gone(record) if record["metadata"]["name"] == name("pause", fleet) => self.paused = None,
            Change::Gone(record) if record["metadata"]["name"] == name("inventory", fleet) => {
                (self.stored, self.unreadable) = (None, None)
            }
            Change::Gone(_) => {}
        }
        self.health = Some(self.unreadable.clone().map_or(Ok(()), Err));
    }

    pub fn put(&mut self, record: &Value, fleet: &str) {
        let record_name = text(&record["metadata"]["name"]);
        if record_name == name("pause", fleet) {
            self.paused = Some(text(&record["data"]["note"]).into());
        }
        if record_name != name("inventory", fleet) || version_of(record) < self.stored_version {
            return;
        }
        self.stored_version = version_of(record);
        let parsed = serde_json::from_str::<Inventory>(text(&record["data"]["inventory.json"])).ok();
        self.unreadable = match &parsed {
            Some(inventory) if inventory.format == FORMAT => None,
            Some(inventory) if inventory.format > FORMAT => {
                Some("its inventory was written by a newer Flotilla; upgrade".into())
            }
            _ => {
                Some(format!("its inventory is damaged; delete ConfigMap kube-system/{record_name} to start a new one"))
            }
        };
        let Some(inventory) = parsed.filter(|_| self.unreadable.is_none()) else { return };
        for (kind, version) in &inventory.kinds {
            self.wanted.kinds.entry(kind.clone()).or_insert(version.clone());
        }
        self.job_edits.retain(|key, edit| inventory.jobs.get(key) != edit.as_ref());
        self.wanted.jobs = inventory
            .jobs
            .iter()
            .filter(|(key, _)| !self.job_edits.contains_key(*key))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        self.wanted.jobs.extend(self.job_edits.iter().filter_map(|(key, edit)| Some((key.clone(), edit.clone()?))));
        (self.wanted.source, self.wanted.braked_total) = (inventory.source.clone(), inventory.braked_total);
        self.wanted.notes = inventory.notes.clone();
        self.stored = Some((inventory, text(&record["metadata"]["resourceVersion"]).into()));
    }

    pub fn stored_source(&self) -> Option<String> {
        self.stored.as_ref().map(|(inventory, _)| inventory.source.clone())
    }

    pub fn stored_notes(&self) -> Notes {
        self.stored.as_ref().map(|(inventory, _)| inventory.notes.clone()).unwrap_or_default()
    }

    pub fn is_known(&self) -> bool {
        self.was_read && self.unreadable.is_none()
    }

    /// Notes that were worked out from older ones would undo what has been stored since.
    pub fn want_notes(&mut self, notes: &Notes) {
        let none = Notes::default();
        let stored = self.stored.as_ref().map_or(&none, |(inventory, _)| &inventory.notes);
        if notes == stored || notes.serial == stored.serial.wrapping_add(1) {
            self.wanted.notes.clone_from(notes);
        }
    }

    /// Whether a crash would leave objects of this kind findable.
    pub fn has_stored(&self, kind: &GroupKind) -> bool {
        self.stored.as_ref().is_some_and(|(inventory, _)| inventory.kinds.contains_key(&kind.to_string()))
    }

    pub fn want_kind(&mut self, kind: &GroupKind, api_version: &str) {
        self.wanted.kinds.entry(kind.to_string()).or_insert_with(|| api_version.into());
    }

    pub fn job(&self, identity: &Identity) -> Option<&JobRecord> {
        self.wanted.jobs.get(&format!("{}/{}", identity.namespace, identity.name)).filter(|_| identity.kind.is_job())
    }

    pub fn set_job(&mut self, identity: &Identity, record: Option<JobRecord>) {
        if identity.kind.is_job() && self.job(identity) != record.as_ref() {
            let key = format!("{}/{}", identity.namespace, identity.name);
            self.wanted.jobs.remove(&key);
            self.wanted.jobs.extend(record.clone().map(|record| (key.clone(), record)));
            self.job_edits.insert(key, record);
        }
    }

    /// The request that would bring the stored inventory up to date, if it is behind.
    pub fn pending_write(&mut self, fleet: &str) -> Option<Call> {
        self.wanted.format = FORMAT;
        if self
            .stored
            .as_ref()
            .map_or(self.wanted.kinds.is_empty() && self.wanted.notes == Notes::default(), |(stored, _)| {
                *stored == self.wanted
            })
        {
            return None;
        }
        let mut body = config_map("inventory", fleet, json!({"inventory.json": format!("{:#}", json!(self.wanted))}));
        Some(match &self.stored {
            None => Call::with_body(Method::POST, format!("{COLLECTION}?fieldManager={FIELD_MANAGER}"), &body),
            Some((_, version)) => {
                body["metadata"]["resourceVersion"] = version.as_str().into();
                Call::with_body(
                    Method::PUT,
                    format!("{COLLECTION}/{}?fieldManager={FIELD_MANAGER}", name("inventory", fleet)),
                    &body,
                )
            }
        })
    }
}

/// Returns the stored inventory. After a conflict that is the other writer's, or one that has lost its label.
pub async fn write(api: &Api, call: Call) -> Result<Value, ApiError> {
    match api.json(call).await {
        Err(ApiError { code: 409, .. }) => {
            api.json(Call::get(format!("{COLLECTION}/{}", name("inventory", &api.access.fleet)))).await
        }
        other => other,
    }
}

/// Sets the emergency stop, or lifts it. A note is added to the one that is there, whose reason may still hold.
pub async fn set_pause(api: &Api, note: Option<&str>) -> Result<(), ApiError> {
    let fleet = &api.access.fleet;
    let path = format!("{COLLECTION}/{}", name("pause", fleet));
    let call = match note {
        Some(note) => {
            let earlier = timeout(NOTE_DEADLINE, api.find(&path)).await.ok().and_then(Result::ok).flatten();
            let earlier = earlier.as_ref().and_then(|record| record["data"]["note"].as_str());
            let earlier =
                earlier.map(|note| format!("; before that, {}", clipped(note, NOTE_LIMIT))).unwrap_or_default();
            Call::apply(&path, &config_map("pause", fleet, json!({"note": format!("{note}{earlier}")})))
        }
        None => Call::with_body(Method::DELETE, path, &json!({})),
    };
    match api.json(call).await {
        Err(ApiError { code: 404, .. }) if note.is_none() => Ok(()),
        other => other.map(drop),
    }
}
