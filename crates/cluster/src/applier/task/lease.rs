//! A member's writer record as last seen, and how this process's renewals of it have gone.

use std::time::Duration;

use tokio::time::Instant;

use super::event::Now;
use crate::applier::messages::Failure;
use crate::applier::records::{Record, RecordWrite};
use crate::applier::stored::WRITER_KEY;
use crate::applier::writer::{Claim, Writer, WriterRecord, WriterState};

/// A new commit brings the next renewal forward to this long after the last, since a successor goes by the record.
const SHORTEST_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct WriterLease {
    seen: Option<SeenRecord>,
    /// With none, a renewal is due at once.
    pub renew_at: Option<Instant>,
    /// When the last renewal succeeded. `None` if it did not.
    pub stored_at: Option<Instant>,
    pub is_renewing: bool,
    pub failure: Option<Failure>,
}

struct SeenRecord {
    record: WriterRecord,
    version: u64,
    expires_at: Instant,
    /// The same writer was in the version before, so it was alive while this process watched.
    was_renewed: bool,
}

impl WriterLease {
    pub fn forget_record(&mut self) {
        self.seen = None;
        self.renew_at = None;
    }

    /// For a watch event or a write's reply, which can come in either order.
    pub fn see_if_newer(&mut self, record: &Record, now: Now) {
        if self.seen.as_ref().is_none_or(|seen| seen.version < record.version()) {
            self.see(record, now);
        }
    }

    /// For a list or a read, which is the truth even if versions went back, as after a restore from backup.
    pub fn see(&mut self, record: &Record, now: Now) {
        let version = record.version();
        if self.seen.as_ref().is_some_and(|seen| seen.version == version) {
            return;
        }
        let record = WriterRecord::parse(record.text(WRITER_KEY));
        let was_renewed = self.seen.as_ref().is_some_and(|seen| seen.record.writer.id == record.writer.id);
        // Once the record has been seen to change, only this machine's own clock counts.
        let age = if was_renewed {
            Duration::ZERO
        } else {
            Duration::try_from(now.server_time().duration_since(record.renewed_at)).unwrap_or_default()
        };
        let expires_at = now.instant + record.writer.lease().saturating_sub(age);
        self.seen = Some(SeenRecord { record, version, expires_at, was_renewed });
    }

    pub fn is_from_newer_flotilla(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.record.is_from_newer_flotilla())
    }

    /// The process that the record names, unless that is `own` or has released the record.
    pub fn other_writer(&self, own: &Writer) -> Option<&Writer> {
        let record = &self.seen.as_ref()?.record;
        (record.writer.id != own.id && !record.is_released).then_some(&record.writer)
    }

    /// `is_read` and `is_held` are the task's to fill in.
    pub fn state(&self, own: &Writer, now: Now) -> WriterState {
        let Some(SeenRecord { record, expires_at, was_renewed, .. }) = &self.seen else {
            return WriterState::default();
        };
        let mut state = WriterState { last_commit: record.commit.clone(), ..WriterState::default() };
        if record.writer.id == own.id {
            return state;
        }
        if !record.is_released && *expires_at > now.instant && !now.has_other_writer_ended {
            state.rival = Some(record.writer.clone());
            state.is_rival_alive = *was_renewed;
        } else {
            // A time that has not come yet is a wrong clock's, and would overtake every start.
            let own_lifetime = now.on_servers_clock(own.since)..=now.server_time();
            state.is_overtaken = own_lifetime.contains(&record.renewed_at);
        }
        state
    }

    /// `None` if a renewal is due at once.
    pub fn next_renewal(&self, claim: &Claim) -> Option<Instant> {
        let planned = self.renew_at?;
        match self.stored_at {
            Some(stored_at) if self.lacks_commit_of(claim) => Some(planned.min(stored_at + SHORTEST_GAP)),
            _ => Some(planned),
        }
    }

    fn lacks_commit_of(&self, claim: &Claim) -> bool {
        claim.commit().is_some_and(|commit| self.seen.as_ref().is_some_and(|seen| seen.record.commit != commit))
    }

    pub fn renewal(&self, claim: &Claim, now: Now) -> RecordWrite {
        let earlier = self.seen.as_ref();
        let record = claim.record(now.server_time(), earlier.map(|seen| &seen.record));
        record.into_write(earlier.map(|seen| seen.version))
    }
}
