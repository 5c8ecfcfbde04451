//! One writer for each fleet. A process writes to a Push member only while that member's writer record names it.
//!
//! The record is a ConfigMap beside the inventory, so it needs no host cluster and no further permission. A Pull
//! member needs none, since its agent obeys one hub at a time.

use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use flotilla_core::digest::Digest;
use flotilla_core::time::Timestamp;

use super::records::{self, Record, RecordKind, RecordWrite};
use super::stored::{self, WRITER_FORMAT, WRITER_KEY};
use crate::client::{Api, ApiError};

/// As `--lease-duration` allows.
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// Two processes with the same text here can see each other's process ids. Empty where that cannot be told.
static PROCESS_TABLE: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    match (boot, std::fs::read_link("/proc/self/ns/pid")) {
        (Ok(boot), Ok(namespace)) => Digest::of(&(boot, namespace)).short(),
        _ => String::new(),
    }
});

/// A `run` or a `sync`, as others see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Writer {
    /// Random, and new for each process.
    pub id: String,
    pub command: String,
    pub host: String,
    pub pid: u32,
    pub process_table: String,
    /// When the process began to read the status store and the repository.
    pub since: Timestamp,
    pub lease_seconds: u64,
    /// The remote, branch and path that the process deploys.
    pub source: String,
}

impl Writer {
    pub fn this_process(command: &str, lease: Duration) -> anyhow::Result<Self> {
        static ID: OnceLock<String> = OnceLock::new();
        let fresh = flotilla_system::secret::random_text()?;
        let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"));
        Ok(Self {
            id: ID.get_or_init(|| fresh[..16].into()).clone(),
            command: command.into(),
            host: host.map_or("an unnamed host".into(), |host| host.trim().into()),
            pid: std::process::id(),
            process_table: PROCESS_TABLE.clone(),
            since: Timestamp::now(),
            lease_seconds: lease.as_secs(),
            source: String::new(),
        })
    }

    pub(super) fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds).min(LONGEST_LEASE)
    }

    /// When two processes have each taken some members, the junior one gives way.
    pub fn is_senior_to(&self, other: &Self) -> bool {
        (self.since, &self.id) < (other.since, &other.id)
    }

    /// Whether the process ran on this machine and has ended, so that its lease need not run out first.
    pub(super) fn has_ended(&self) -> bool {
        if PROCESS_TABLE.is_empty() || self.process_table != *PROCESS_TABLE {
            return false;
        }
        let Ok(pid @ 1..) = i32::try_from(self.pid) else { return false };
        // SAFETY: signal 0 sends nothing, and only asks whether the process exists.
        let answer = unsafe { libc::kill(pid, 0) };
        answer != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
}

impl std::fmt::Display for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`flotilla {}` on {} (process {})", self.command, self.host, self.pid)
    }
}

/// This process as a writer. All members' tasks share it.
#[derive(Debug)]
pub struct Claim {
    pub writer: Writer,
    /// The active revision, once it is confirmed. The next renewal records it.
    commit: Mutex<Option<String>>,
}

impl Claim {
    pub fn new(writer: Writer) -> Self {
        Self { writer, commit: Mutex::default() }
    }

    pub fn set_commit(&self, commit: &str) {
        *self.commit.lock().unwrap_or_else(PoisonError::into_inner) = Some(commit.into());
    }

    pub(super) fn commit(&self) -> Option<String> {
        self.commit.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A record that names this process. Until the process has a commit of its own, the earlier record's stays.
    pub(super) fn record(&self, renewed_at: Timestamp, earlier: Option<&WriterRecord>) -> WriterRecord {
        let commit = self.commit().or(earlier.map(|record| record.commit.clone())).unwrap_or_default();
        WriterRecord { format: WRITER_FORMAT, writer: self.writer.clone(), renewed_at, is_released: false, commit }
    }
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        self.writer == other.writer
    }
}

/// What a member's task does about the writer record.
#[derive(Clone, Default, PartialEq)]
pub enum Role {
    /// Nothing: the task runs in an agent, or only observes.
    #[default]
    Exempt,
    /// The task reports who the writer is, and writes nothing.
    Watch(Arc<Claim>),
    /// The task takes the record when that is free, and renews it.
    Hold(Arc<Claim>),
}

/// What one member's record says, from this process's side.
#[derive(Clone, Default, PartialEq)]
pub struct WriterState {
    pub is_read: bool,
    pub is_held: bool,
    /// Another process whose lease has not run out.
    pub rival: Option<Writer>,
    /// The rival has renewed its lease while this process watched, so it is not just a record of a dead one.
    pub is_rival_alive: bool,
    /// Another process has had the member since this one read the repository, and may have deployed a later revision.
    pub is_overtaken: bool,
    pub last_commit: String,
}

#[derive(Default)]
pub(super) struct WriterRecord {
    format: u32,
    pub writer: Writer,
    /// By the API server's clock.
    pub renewed_at: Timestamp,
    pub is_released: bool,
    /// The last confirmed revision that was active in a writer.
    pub commit: String,
}

impl WriterRecord {
    /// A damaged record counts as released, since nobody could ever renew it.
    pub fn parse(text: &str) -> Self {
        match serde_json::from_str::<stored::WriterRecord>(text) {
            Ok(stored::WriterRecord { format, writer, renewed_at, is_released, commit }) => {
                Self { format, writer: writer.into(), renewed_at, is_released, commit }
            }
            Err(_) => Self { is_released: true, ..Self::default() },
        }
    }

    pub fn is_from_newer_flotilla(&self) -> bool {
        self.format > WRITER_FORMAT
    }

    /// The write replaces exactly the version `replaces`, or with none creates the record.
    pub fn into_write(self, replaces: Option<u64>) -> RecordWrite {
        let Self { format, writer, renewed_at, is_released, commit } = self;
        let record = stored::WriterRecord { format, writer: writer.into(), renewed_at, is_released, commit };
        RecordWrite {
            kind: RecordKind::Writer,
            key: WRITER_KEY,
            text: stored::to_text(&record),
            binary_data: None,
            replaces: replaces.map(|version| version.to_string()),
        }
    }
}

impl From<stored::Writer> for Writer {
    fn from(writer: stored::Writer) -> Self {
        let stored::Writer { id, command, host, pid, process_table, since, lease_seconds, source } = writer;
        Self { id, command, host, pid, process_table, since, lease_seconds, source }
    }
}

impl From<Writer> for stored::Writer {
    fn from(Writer { id, command, host, pid, process_table, since, lease_seconds, source }: Writer) -> Self {
        Self { id, command, host, pid, process_table, since, lease_seconds, source }
    }
}

pub(super) enum Renewal {
    Stored(Record),
    /// The record was not as last seen. This is the record now, if there is one.
    Raced(Option<Record>),
}

pub(super) async fn renew(api: &Api, write: RecordWrite) -> Result<Renewal, ApiError> {
    let error = match write.send(api).await {
        Ok(stored) => return Ok(Renewal::Stored(stored)),
        Err(error) => error,
    };
    let was_deleted = error.code == 404 && error.details["kind"] == "configmaps";
    if error.code == 409 || was_deleted {
        return records::find(api, RecordKind::Writer).await.map(Renewal::Raced);
    }
    Err(error)
}

/// Lets the next writer start at once. If this fails, the lease runs out by itself.
pub async fn release(api: &Api, claim: &Claim) -> Result<(), ApiError> {
    let Some(found) = records::find(api, RecordKind::Writer).await? else { return Ok(()) };
    let current = WriterRecord::parse(found.text(WRITER_KEY));
    if current.writer.id == claim.writer.id && !current.is_released {
        let now = api.on_servers_clock(Timestamp::now());
        let released = WriterRecord { is_released: true, ..claim.record(now, Some(&current)) };
        released.into_write(Some(found.version())).send(api).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value;

    #[test]
    fn the_recorded_writer_records_are_read_and_written_as_ever() {
        let recorded: Value = serde_json::from_str(include_str!("stored.json")).unwrap();
        for record in recorded["writerRecords"].as_array().unwrap() {
            let text = format!("{record:#}");
            assert_eq!(WriterRecord::parse(&text).into_write(None).text, text);
        }
    }
}
