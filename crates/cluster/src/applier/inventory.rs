//! A member's inventory: what Flotilla must remember there to carry on after a crash.
//!
//! [`Records`] takes the changes of the inventory and pause ConfigMaps, and returns the write that would bring the
//! stored inventory up to date. An inventory that is damaged, or of a newer format, is never replaced.

use std::collections::BTreeMap;

use flotilla_core::api::approval::Extent;
use flotilla_core::api::checkpoint::Checkpoint;
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::marks::Stamp;
use serde_json::Value;

use super::records::{self, NOTE_KEY, Record, RecordKind, RecordWrite};
use super::stored::{self, INVENTORY_FORMAT, INVENTORY_KEY};
use crate::client::{Api, ApiError, WatchEvent};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The remote, branch and path that the member was deployed from.
    pub source: String,
    /// The Cluster that the member was deployed as.
    pub cluster: String,
    /// See [`flotilla_core::plan::MemberState::braked_total`].
    pub braked_total: usize,
    /// Each kind that was ever applied, as `Kind.group`, with an apiVersion to watch it by.
    kinds: BTreeMap<String, String>,
    /// Jobs with a TTL that were started, as `namespace/name`.
    jobs: BTreeMap<String, JobRecord>,
    checkpoint: Checkpoint,
}

/// Keeps a Job from running a second time after its TTL has removed it.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    /// Digest of the Job's spec. The Job runs again only when that changes.
    pub run: String,
    pub stamp: Stamp,
    pub failed: bool,
    /// The last status, if the Job was seen to finish.
    pub status: Value,
}

impl Inventory {
    /// Each kind with its apiVersion.
    pub fn kinds(&self) -> impl Iterator<Item = (GroupKind, &str)> {
        self.kinds.iter().map(|(name, api_version)| {
            let kind = name.split('.').next().unwrap_or(name);
            (GroupKind::new(api_version, kind), api_version.as_str())
        })
    }

    pub fn jobs(&self) -> impl Iterator<Item = (Identity, &JobRecord)> {
        self.jobs.iter().filter_map(|(key, job)| {
            let (namespace, name) = key.split_once('/')?;
            Some((Identity::new("batch/v1", "Job", namespace, name), job))
        })
    }

    /// The error is for the member's report.
    fn parse(text: &str, record_name: &str) -> Result<Self, String> {
        if let Ok(inventory) = serde_json::from_str::<stored::Inventory>(text)
            && inventory.format == INVENTORY_FORMAT
        {
            return Ok(inventory.into());
        }
        // A newer format must be recognised even if nothing else of it can be read.
        let format = serde_json::from_str::<Value>(text).ok().and_then(|inventory| inventory["format"].as_u64());
        if format > Some(INVENTORY_FORMAT.into()) {
            return Err("its inventory was written by a newer Flotilla; upgrade".into());
        }
        Err(format!("its inventory is damaged; delete ConfigMap kube-system/{record_name} to start a new one"))
    }

    fn to_text(&self) -> String {
        stored::to_text(&stored::Inventory::from(self.clone()))
    }
}

impl From<stored::Inventory> for Inventory {
    fn from(inventory: stored::Inventory) -> Self {
        let stored::Inventory { format: _, source, cluster, braked_total, kinds, jobs, checkpoint } = inventory;
        let jobs = jobs.into_iter().map(|(key, job)| (key, job.into())).collect();
        Self { source, cluster, braked_total, kinds, jobs, checkpoint }
    }
}

impl From<Inventory> for stored::Inventory {
    fn from(Inventory { source, cluster, braked_total, kinds, jobs, checkpoint }: Inventory) -> Self {
        let jobs = jobs.into_iter().map(|(key, job)| (key, job.into())).collect();
        Self { format: INVENTORY_FORMAT, source, cluster, braked_total, kinds, jobs, checkpoint }
    }
}

impl From<stored::Job> for JobRecord {
    fn from(stored::Job { run, stamp, failed, status }: stored::Job) -> Self {
        Self { run, stamp, failed, status }
    }
}

impl From<JobRecord> for stored::Job {
    fn from(JobRecord { run, stamp, failed, status }: JobRecord) -> Self {
        Self { run, stamp, failed, status }
    }
}

/// Nothing is written to a member unless its records are `Readable`.
#[derive(Default, PartialEq)]
pub enum Readability {
    #[default]
    NotReadYet,
    Readable,
    Unreadable(String),
}

struct StoredInventory {
    inventory: Inventory,
    resource_version: String,
}

/// The member's pause and inventory as last seen, and the inventory as it should become.
#[derive(Default)]
pub struct Records {
    pub readability: Readability,
    /// The pause's note, while there is a pause.
    pub paused: Option<String>,
    pub wanted: Inventory,
    stored: Option<StoredInventory>,
    /// The newest version of the inventory ConfigMap that was seen, whether or not it could be read.
    newest_version: u64,
    /// Why that version could not be read.
    parse_error: Option<String>,
    was_listed: bool,
    /// Changes to `wanted.jobs` that are not stored yet, and so must survive another writer's update. `None` removes.
    job_edits: BTreeMap<String, Option<JobRecord>>,
}

impl Records {
    pub fn absorb(&mut self, change: WatchEvent<Record>, fleet: &str) {
        match change {
            WatchEvent::Failed(error) => {
                self.readability = Readability::Unreadable(format!("cannot read its inventory: {error}"));
                return;
            }
            WatchEvent::Listed(all, _) => {
                self.was_listed = true;
                self.paused = None;
                self.newest_version = 0;
                self.forget_inventory();
                for record in &all {
                    self.put(record, fleet);
                }
            }
            WatchEvent::Put(record) => self.put(&record, fleet),
            WatchEvent::Gone(record) if record.name == RecordKind::Pause.name(fleet) => self.paused = None,
            WatchEvent::Gone(record) if record.name == RecordKind::Inventory.name(fleet) => self.forget_inventory(),
            WatchEvent::Gone(_) => {}
        }
        self.readability = match &self.parse_error {
            Some(cause) => Readability::Unreadable(cause.clone()),
            None => Readability::Readable,
        };
    }

    fn forget_inventory(&mut self) {
        self.stored = None;
        self.parse_error = None;
    }

    pub fn put(&mut self, record: &Record, fleet: &str) {
        if record.name == RecordKind::Pause.name(fleet) {
            self.paused = Some(record.text(NOTE_KEY).into());
        }
        if record.name != RecordKind::Inventory.name(fleet) || record.version() < self.newest_version {
            return;
        }
        self.newest_version = record.version();
        match Inventory::parse(record.text(INVENTORY_KEY), &record.name) {
            Ok(inventory) => {
                self.parse_error = None;
                self.rebase_wanted_on(&inventory);
                self.stored = Some(StoredInventory { inventory, resource_version: record.resource_version.clone() });
            }
            Err(cause) => self.parse_error = Some(cause),
        }
    }

    /// Takes over what is stored, and keeps the kinds and Jobs that are still to be stored.
    fn rebase_wanted_on(&mut self, stored: &Inventory) {
        let mut wanted = stored.clone();
        wanted.kinds.append(&mut self.wanted.kinds);
        self.job_edits.retain(|key, edit| stored.jobs.get(key) != edit.as_ref());
        for (key, edit) in &self.job_edits {
            match edit {
                Some(job) => wanted.jobs.insert(key.clone(), job.clone()),
                None => wanted.jobs.remove(key),
            };
        }
        self.wanted = wanted;
    }

    fn stored(&self) -> Option<&Inventory> {
        self.stored.as_ref().map(|stored| &stored.inventory)
    }

    pub fn stored_source(&self) -> Option<&str> {
        self.stored().map(|inventory| inventory.source.as_str())
    }

    pub fn stored_cluster(&self) -> Option<&str> {
        self.stored().map(|inventory| inventory.cluster.as_str()).filter(|name| !name.is_empty())
    }

    pub fn stored_checkpoint(&self) -> Checkpoint {
        self.stored().map(|inventory| inventory.checkpoint.clone()).unwrap_or_default()
    }

    /// The approved deletions. An approval counts only once it is stored, so that a crash cannot spend it twice.
    pub fn stored_approvals(&self) -> &BTreeMap<String, Extent> {
        static NONE: BTreeMap<String, Extent> = BTreeMap::new();
        self.stored().map_or(&NONE, |inventory| &inventory.checkpoint.approvals.granted)
    }

    /// Whether a crash would leave objects of this kind findable.
    pub fn has_stored_kind(&self, kind: &GroupKind) -> bool {
        self.stored().is_some_and(|inventory| inventory.kinds.contains_key(&kind.to_string()))
    }

    /// Whether the inventory has been read, or is known not to exist.
    pub fn is_known(&self) -> bool {
        self.was_listed && self.parse_error.is_none()
    }

    /// Ignores a checkpoint that was worked out from an older one, which would undo what has been stored since.
    pub fn want_checkpoint(&mut self, checkpoint: &Checkpoint) {
        let empty = Checkpoint::default();
        let stored = self.stored().map_or(&empty, |inventory| &inventory.checkpoint);
        if checkpoint == stored || checkpoint.serial == stored.serial.wrapping_add(1) {
            self.wanted.checkpoint.clone_from(checkpoint);
        }
    }

    pub fn want_kind(&mut self, kind: &GroupKind, api_version: &str) {
        self.wanted.kinds.entry(kind.to_string()).or_insert_with(|| api_version.into());
    }

    pub fn job(&self, identity: &Identity) -> Option<&JobRecord> {
        if !identity.kind.is_job() {
            return None;
        }
        self.wanted.jobs.get(&job_key(identity))
    }

    /// With `None`, forgets the Job. Does nothing for any other kind.
    pub fn set_job(&mut self, identity: &Identity, job: Option<JobRecord>) {
        if !identity.kind.is_job() || self.job(identity) == job.as_ref() {
            return;
        }
        let key = job_key(identity);
        match &job {
            Some(job) => self.wanted.jobs.insert(key.clone(), job.clone()),
            None => self.wanted.jobs.remove(&key),
        };
        self.job_edits.insert(key, job);
    }

    /// A member gets no inventory until there is something to remember.
    pub fn has_unstored_changes(&self) -> bool {
        match self.stored() {
            Some(stored) => *stored != self.wanted,
            None => !self.wanted.kinds.is_empty() || self.wanted.checkpoint != Checkpoint::default(),
        }
    }

    pub fn write_of_wanted(&self) -> RecordWrite {
        RecordWrite {
            kind: RecordKind::Inventory,
            key: INVENTORY_KEY,
            text: self.wanted.to_text(),
            replaces: self.stored.as_ref().map(|stored| stored.resource_version.clone()),
        }
    }
}

fn job_key(identity: &Identity) -> String {
    format!("{}/{}", identity.namespace, identity.name)
}

/// Returns the stored inventory. After a conflict that is the other writer's, or one that has lost its label.
pub async fn store(api: &Api, write: RecordWrite) -> Result<Record, ApiError> {
    match write.send(api).await {
        Err(ApiError { code: 409, .. }) => records::get(api, RecordKind::Inventory).await,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_inventories_are_read_and_written_as_ever() {
        let recorded: Value = serde_json::from_str(include_str!("stored.json")).unwrap();
        for inventory in recorded["inventories"].as_array().unwrap() {
            let text = format!("{inventory:#}");
            assert_eq!(Inventory::parse(&text, "name").unwrap().to_text(), text);
        }
    }
}
