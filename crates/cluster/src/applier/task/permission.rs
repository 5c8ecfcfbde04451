//! Whether the task may write to its member, and keeping the writer record that lets it.
//!
//! Writing needs the member to be the Cluster that is meant, deployed from this source, and held by no other process.

use std::time::Duration;

use flotilla_system::retry::backoff;
use tokio::time::Instant;

use super::effect::Effect;
use super::state::Task;
use crate::applier::messages::Failure;
use crate::applier::records::{Record, RecordKind};
use crate::applier::writer::{Renewal, Role, Writer, WriterState};
use crate::client::{ApiError, WatchEvent};
use flotilla_core::problem::Code;

/// How often to look whether a rival's lease has run out, or its process has ended.
const RIVAL_POLL: Duration = Duration::from_millis(250);

#[derive(PartialEq)]
pub(super) enum Permission {
    Granted,
    /// The writer record is about to be taken.
    Soon,
    /// The member's report says why.
    Denied,
}

impl Task {
    pub(super) fn permission(&self) -> Permission {
        if !self.is_intended_member() {
            return Permission::Denied;
        }
        match &self.input.settings.role {
            Role::Exempt => Permission::Granted,
            Role::Watch(_) => Permission::Denied,
            Role::Hold(_) if self.now.is_fence_open => Permission::Granted,
            Role::Hold(_) if self.lease.failure.is_none() && self.may_take_writer_record() => Permission::Soon,
            Role::Hold(_) => Permission::Denied,
        }
    }

    /// The reconciler checks the same before it gives works. This check also covers a member that changes afterwards.
    fn is_intended_member(&self) -> bool {
        let settings = &self.input.settings;
        let work_set = &self.input.work_set;
        if work_set.source.is_empty() {
            return false;
        }
        let has_stated_id = !self.is_physical_id_stale
            && self.discovery.as_ref().is_some_and(|discovery| discovery.physical_id == settings.id);
        let id_fits = settings.id.is_empty() || has_stated_id;
        let name_fits = settings.cluster.is_empty()
            || self
                .records
                .stored_cluster()
                .is_none_or(|name| name == settings.cluster || name == settings.former_name);
        let source_fits = work_set.claim_source
            || self.records.stored_source().is_none_or(|source| source.is_empty() || source == work_set.source);
        id_fits && name_fits && source_fits
    }

    fn may_take_writer_record(&self) -> bool {
        let state = self.writer_state();
        state.rival.is_none() && !state.is_overtaken && !self.lease.is_from_newer_flotilla()
    }

    fn own_writer(&self) -> Option<&Writer> {
        match &self.input.settings.role {
            Role::Exempt => None,
            Role::Watch(claim) | Role::Hold(claim) => Some(&claim.writer),
        }
    }

    /// The process to ask about for `Now::has_other_writer_ended`.
    pub fn other_writer(&self) -> Option<&Writer> {
        self.lease.other_writer(self.own_writer()?)
    }

    pub(super) fn writer_state(&self) -> WriterState {
        let Some(own) = self.own_writer() else { return WriterState::default() };
        let state = self.lease.state(own, self.now);
        WriterState { is_read: self.records.is_known(), is_held: self.now.is_fence_open, ..state }
    }

    pub(super) fn writer_trouble(&self) -> Option<Failure> {
        if !matches!(self.input.settings.role, Role::Hold(_)) {
            return None;
        }
        if let Some(rival) = self.writer_state().rival {
            return Some(Failure::transient(Code::OtherWriter, format!("{rival} writes to it"), "stop one of the two"));
        }
        if self.lease.is_from_newer_flotilla() {
            return Some(Failure::permanent(
                Code::OtherWriter,
                "its writer record was written by a newer Flotilla",
                "upgrade",
            ));
        }
        // While the lease lasts, a failed renewal holds nothing up.
        if self.now.is_fence_open { None } else { self.lease.failure.clone() }
    }

    /// Takes what a change says of the writer record. Returns whether the change is about nothing else.
    pub(super) fn absorb_writer_record(&mut self, change: &WatchEvent<Record>) -> bool {
        let name = RecordKind::Writer.name(&self.fleet);
        match change {
            WatchEvent::Listed(all, _) => {
                self.see_current_writer_record(all.iter().find(|record| record.name == name));
                false
            }
            WatchEvent::Put(record) if record.name == name => {
                self.lease.see_if_newer(record, self.now);
                true
            }
            WatchEvent::Gone(record) if record.name == name => {
                self.see_current_writer_record(None);
                true
            }
            _ => false,
        }
    }

    fn see_current_writer_record(&mut self, record: Option<&Record>) {
        if let Some(record) = record {
            self.lease.see(record, self.now);
            return;
        }
        // With the record gone, any other process may take the member at once.
        self.lease.forget_record();
        if self.input.settings.role != Role::Exempt {
            self.close_fence();
        }
    }

    fn close_fence(&mut self) {
        // The rest of this step runs before the effect does, and must not count on the fence.
        self.now.is_fence_open = false;
        self.effects.push(Effect::CloseFence);
    }

    /// Takes or renews the writer record when that is due. Returns when to come back.
    pub(super) fn keep_writer_record(&mut self) -> Option<Instant> {
        let claim = match &self.input.settings.role {
            Role::Exempt => return None,
            Role::Hold(claim) if self.is_intended_member() && self.may_take_writer_record() => claim.clone(),
            Role::Hold(_) | Role::Watch(_) => {
                self.close_fence();
                self.lease.renew_at = None;
                let has_rival = self.writer_state().rival.is_some();
                return has_rival.then(|| self.now.instant + RIVAL_POLL);
            }
        };
        if self.lease.is_renewing {
            return None;
        }
        if let Some(time) = self.lease.next_renewal(&claim)
            && time > self.now.instant
        {
            return Some(time);
        }
        self.lease.is_renewing = true;
        self.effects.push(Effect::RenewWriterRecord(self.lease.renewal(&claim, self.now)));
        None
    }

    pub(super) fn on_renewed(&mut self, result: Result<Renewal, ApiError>) {
        self.lease.is_renewing = false;
        self.lease.stored_at = matches!(result, Ok(Renewal::Stored(_))).then_some(self.now.instant);
        let Role::Hold(claim) = &self.input.settings.role else { return };
        let lease_duration = claim.writer.lease();
        let wait = match result {
            Ok(Renewal::Stored(record)) => {
                self.lease.see_if_newer(&record, self.now);
                self.lease.failure = None;
                // Others wait for the whole lease, so a write that leaves at the last moment still lands before theirs.
                self.effects.push(Effect::OpenFence { after_renewal: lease_duration * 2 / 3 });
                lease_duration / 3
            }
            Ok(Renewal::Raced(record)) => {
                self.see_current_writer_record(record.as_ref());
                backoff(1, lease_duration)
            }
            Err(error) => {
                let attempts = self.lease.failure.as_ref().map_or(0, |earlier| earlier.attempts);
                let failure = self.note_failure(Code::RecordFailed, "cannot write its writer record", &error, attempts);
                let wait = backoff(failure.attempts, lease_duration / 10);
                self.lease.failure = Some(failure);
                wait
            }
        };
        self.lease.renew_at = Some(self.now.instant + wait);
    }
}
