//! A member's inventory: what Flotilla must remember there to carry on after a crash.
//!
//! [`Records`] takes the changes of the inventory and pause ConfigMaps, and returns the write that would bring the
//! stored inventory up to date. An inventory that is damaged, or of a newer format, is never replaced.
//!
//! An inventory that outgrows its ConfigMap is compressed into the same one, so one write still replaces all of it.

use std::collections::BTreeMap;
use std::io::Read;

use flotilla_core::api::approval::Extent;
use flotilla_core::api::checkpoint::Checkpoint;
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::marks::Stamp;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::records::{self, NOTE_KEY, Record, RecordKind, RecordWrite};
use super::stored::{self, COMPRESSED_INVENTORY_FORMAT, COMPRESSED_INVENTORY_KEY, INVENTORY_FORMAT, INVENTORY_KEY};
use crate::client::{Api, ApiError, WatchEvent};

/// The most that the values of a ConfigMap may take, in bytes.
const CONFIG_MAP_LIMIT: usize = 1 << 20;
/// Far more than a real inventory that fits when compressed, so that a damaged one cannot use up the memory.
const DECOMPRESSED_LIMIT: u64 = 256 << 20;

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
    fn read(record: &Record) -> Result<Self, String> {
        let text = record.text(INVENTORY_KEY);
        if let Some(inventory) = Self::parse(text.as_bytes()) {
            return Ok(inventory);
        }
        // A newer format must be recognised even if nothing else of it can be read.
        let format = serde_json::from_str::<Value>(text).ok().and_then(|inventory| inventory["format"].as_u64());
        if format > Some(COMPRESSED_INVENTORY_FORMAT.into()) {
            return Err("its inventory was written by a newer Flotilla; upgrade".into());
        }
        if format == Some(COMPRESSED_INVENTORY_FORMAT.into())
            && let Some(ByteString(compressed)) = record.binary_data.get(COMPRESSED_INVENTORY_KEY)
            && let Ok(json) = decompress(compressed)
            && let Some(inventory) = Self::parse(&json)
        {
            return Ok(inventory);
        }
        Err(format!("its inventory is damaged; delete ConfigMap kube-system/{} to start a new one", record.name))
    }

    fn parse(json: &[u8]) -> Option<Self> {
        let inventory: stored::Inventory = serde_json::from_slice(json).ok()?;
        if inventory.format == INVENTORY_FORMAT { Some(inventory.into()) } else { None }
    }

    /// Plain text whenever that fits, which people and earlier releases can read.
    fn to_write(&self, replaces: Option<String>) -> RecordWrite {
        let inventory = stored::Inventory::from(self.clone());
        let mut text = stored::to_text(&inventory);
        let mut binary_data = None;
        // Compressing fails only for want of memory. The server then refuses the text, and the write is repeated.
        if text.len() > CONFIG_MAP_LIMIT
            && let Ok(compressed) = compress(&inventory)
        {
            text = stored::to_text(&json!({"format": COMPRESSED_INVENTORY_FORMAT}));
            binary_data = Some(BTreeMap::from([(COMPRESSED_INVENTORY_KEY.into(), ByteString(compressed))]));
        }
        RecordWrite { kind: RecordKind::Inventory, key: INVENTORY_KEY, text, binary_data, replaces }
    }
}

fn compress(inventory: &stored::Inventory) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(&serde_json::to_vec(inventory)?)
}

/// What passes the limit is cut off, and so does not parse.
fn decompress(compressed: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut json = Vec::new();
    zstd::Decoder::new(compressed)?.take(DECOMPRESSED_LIMIT).read_to_end(&mut json)?;
    Ok(json)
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
        match Inventory::read(record) {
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
        self.wanted.to_write(self.stored.as_ref().map(|stored| stored.resource_version.clone()))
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
    use flotilla_core::api::checkpoint::{PinnedRevision, RolloutRecord, Verification, Version};
    use flotilla_core::time;

    use super::*;

    fn record_of(write: RecordWrite) -> Record {
        Record {
            name: "name".into(),
            resource_version: "1".into(),
            data: BTreeMap::from([(write.key.into(), write.text)]),
            binary_data: write.binary_data.unwrap_or_default(),
        }
    }

    /// Every rollout is under way, with digests that do not compress and commits from a long history.
    fn with_rollouts(count: usize) -> Inventory {
        let mut random = fastrand::Rng::with_seed(1);
        let commits: Vec<_> = (0..200).map(|_| format!("{:020x}{:020x}", random.u64(..), random.u64(..))).collect();
        let mut inventory = Inventory::default();
        for number in 0..count {
            let [version, good] = [(); 2].map(|()| Version {
                digest: format!("{:016x}", random.u64(..)),
                revision: PinnedRevision { commit: commits[random.usize(..200)].clone(), ..PinnedRevision::default() },
            });
            let since = time::at_second(1_900_000_000 + random.i64(0..3600));
            let verification = Some(Verification { since, ..Verification::default() });
            let record = RolloutRecord { version, good: Some(good), verification, ..RolloutRecord::default() };
            inventory.checkpoint.rollouts.insert(format!("team-{}/application-{number}", number % 100), record);
        }
        inventory
    }

    #[test]
    fn the_recorded_inventories_are_read_and_written_as_ever() {
        let recorded: Value = serde_json::from_str(include_str!("stored.json")).unwrap();
        for inventory in recorded["inventories"].as_array().unwrap() {
            let text = format!("{inventory:#}");
            let write = Inventory::parse(text.as_bytes()).unwrap().to_write(None);
            assert_eq!((write.text, write.binary_data), (text, None));
        }
    }

    #[test]
    fn an_inventory_is_compressed_only_once_its_text_does_not_fit() {
        let room = CONFIG_MAP_LIMIT - Inventory::default().to_write(None).text.len();
        for (length, is_compressed) in [(room, false), (room + 1, true)] {
            let inventory = Inventory { source: "x".repeat(length), ..Inventory::default() };
            let write = inventory.to_write(None);
            assert_eq!(write.binary_data.is_some(), is_compressed);
            assert!(Inventory::read(&record_of(write)) == Ok(inventory));
        }
    }

    #[test]
    fn twenty_thousand_rollouts_under_way_fit_in_the_config_map() {
        let inventory = with_rollouts(20_000);
        let record = record_of(inventory.to_write(None));
        let size = record.text(INVENTORY_KEY).len() + record.binary_data[COMPRESSED_INVENTORY_KEY].0.len();
        assert!(size <= CONFIG_MAP_LIMIT, "{size}");
        assert!(Inventory::read(&record) == Ok(inventory));
    }

    #[test]
    fn a_compressed_inventory_that_is_cut_changed_or_missing_is_damaged() {
        let whole = record_of(with_rollouts(3500).to_write(None));
        let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes.truncate(9000), |bytes| bytes[9000] ^= 1, Vec::clear];
        for damage in damages {
            let mut record = whole.clone();
            damage(&mut record.binary_data.get_mut(COMPRESSED_INVENTORY_KEY).unwrap().0);
            assert!(Inventory::read(&record).is_err_and(|cause| cause.contains("is damaged")));
        }
    }
}
