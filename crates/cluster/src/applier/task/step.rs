//! How each event changes the task's state. No request starts here; `advance` does that.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::interpret::has_finished;
use flotilla_core::json::condition_holds;
use flotilla_core::plan::readiness::{ProbeFailure, Probes};
use flotilla_core::problem::Code;
use flotilla_core::time;
use flotilla_system::retry::backoff;

use super::effect::Effect;
use super::event::{Attempt, Event, Now};
use super::state::{InventoryFailure, Task, WatchState};
use crate::applier::inventory::{JobRecord, Readability};
use crate::applier::live::LiveObject;
use crate::applier::messages::{MemberInput, Outcome, SyncAction};
use crate::applier::queue::{Intent, Phase};
use crate::applier::records::Record;
use crate::applier::request::{Reply, Written};
use crate::client::discovery::Discovery;
use crate::client::{ApiError, WatchEvent};

/// No watch covers an object that is not ours, so a timer has it looked at again.
const UNWATCHED_RECHECK: Duration = Duration::from_secs(60);
const HELD_RECHECK: Duration = Duration::from_secs(1);
const LONGEST_INVENTORY_BACKOFF: Duration = Duration::from_secs(30);

impl Task {
    /// The caller starts the effects in order, before the next step.
    pub fn step(&mut self, event: Event, now: Now) -> Vec<Effect> {
        self.now = now;
        match event {
            Event::Advance => self.advance(),
            Event::Input(input) => self.on_input(*input),
            Event::ScriptsAnswered => self.objects.interpret_unanswered_again(),
            Event::Probed(failure) => self.on_probed(failure),
            Event::Discovered(Ok(found)) => self.on_discovered(found),
            Event::Discovered(Err(error)) => self.on_discovery_failed(&error),
            Event::Observed { relist_generation, result } => {
                self.observed_generation = relist_generation;
                self.observation = Some(result);
            }
            Event::Records(change) => self.on_records(change),
            Event::Objects { kind, api_version, change } => self.on_objects(&kind, &api_version, change),
            Event::StorageClasses(change) => self.objects.storage_classes_changed(change),
            Event::Finished(attempt, reply) => self.on_finished(attempt, reply),
            Event::Surveyed(batch) => self.surveys.finish(batch, now.instant),
            Event::InventoryStored(result) => self.on_inventory_stored(result),
            Event::Renewed(result) => self.on_renewed(result),
            Event::Reported { began } => self.on_reported(began),
        }
        std::mem::take(&mut self.effects)
    }

    fn on_input(&mut self, input: MemberInput) {
        if input.interpreter.digest != self.input.interpreter.digest {
            self.objects.interpret_all_again();
        }
        if input.relist_generation != self.input.relist_generation
            || input.settings.grades != self.input.settings.grades
        {
            let grades = input.settings.grades.clone();
            self.effects.push(Effect::WatchCapacity { relist_generation: input.relist_generation, grades });
        }
        if input.settings.observe_only != self.input.settings.observe_only {
            self.requeue_all();
        }
        self.queue.add_changes(&self.input.work_set, &input.work_set);
        self.input = input;
        self.are_watches_stale = true;
    }

    fn on_probed(&mut self, failure: Option<ProbeFailure>) {
        if let Some(probes) = &mut self.probes
            && probes.failure.is_some() == failure.is_some()
        {
            probes.failure = failure;
            return;
        }
        let since = time::at_second(self.now.time.as_second());
        self.probes = Some(Probes { failure, since, first_run: self.probes.is_none() });
        self.requeue_all();
    }

    fn on_discovered(&mut self, found: Arc<Discovery>) {
        self.discovery_failure = None;
        self.is_physical_id_stale = false;
        match self.discovery.replace(found.clone()) {
            Some(earlier) if earlier == found => return,
            Some(earlier) => {
                self.requeue_where(|identity| earlier.versions(&identity.kind) != found.versions(&identity.kind));
            }
            None => self.requeue_all(),
        }
        self.are_watches_stale = true;
    }

    fn on_discovery_failed(&mut self, error: &ApiError) {
        let attempts = self.discovery_failure.as_ref().map_or(0, |earlier| earlier.attempts);
        self.discovery_failure =
            Some(self.note_failure(Code::DiscoveryFailed, "cannot discover its APIs", error, attempts));
    }

    fn on_records(&mut self, change: WatchEvent<Record>) {
        let is_only_the_writer_record = self.absorb_writer_record(&change);
        if is_only_the_writer_record {
            return;
        }
        // A second list follows a broken watch, and by now another cluster may answer at this address.
        if matches!(change, WatchEvent::Listed(..)) && self.records.is_known() {
            self.is_physical_id_stale = true;
            self.effects.push(Effect::DiscoverNow);
        }
        let was_writable = self.records.paused.is_none() && self.records.readability == Readability::Readable;
        self.records.absorb(change, &self.fleet);
        self.effects.push(Effect::SetPaused(self.records.paused.is_some()));
        self.are_watches_stale = true;
        if !was_writable || self.inventory_failure.is_some() {
            self.requeue_all();
        }
    }

    fn on_inventory_stored(&mut self, result: Result<Record, ApiError>) {
        self.is_storing_inventory = false;
        match result {
            Ok(record) => {
                self.records.put(&record, &self.fleet);
                self.are_watches_stale = true;
                if self.inventory_failure.take().is_some() {
                    self.requeue_all();
                }
            }
            Err(error) => {
                let attempts = self.inventory_failure.as_ref().map_or(0, |earlier| earlier.failure.attempts);
                let failure = self.note_failure(Code::RecordFailed, "cannot write its inventory", &error, attempts);
                let retry_at = self.now.instant + backoff(failure.attempts, LONGEST_INVENTORY_BACKOFF);
                self.inventory_failure = Some(InventoryFailure { failure, retry_at });
            }
        }
    }

    fn on_objects(&mut self, kind: &GroupKind, api_version: &str, change: WatchEvent<LiveObject>) {
        // An event can outlive the watch that sent it.
        let Some(watch) = self.watches.get_mut(kind).filter(|watch| watch.served.api_version == api_version) else {
            return;
        };
        match change {
            WatchEvent::Listed(all, version) => {
                watch.state = WatchState::Current;
                watch.version = version;
                self.objects.replace_kind(kind, all);
                self.requeue_where(|identity| identity.kind == *kind);
            }
            WatchEvent::Put(live) => {
                watch.version = live.version;
                self.queue.add(&self.input.work_set, &live.identity);
                self.objects.put(live);
            }
            WatchEvent::Gone(live) => {
                watch.version = live.version;
                self.objects.remove(&live.identity, live.version);
                self.record_end_of_job(&live);
                self.queue.add(&self.input.work_set, &live.identity);
            }
            WatchEvent::Failed(error) => {
                let attempts = watch.failure().map_or(0, |earlier| earlier.attempts);
                self.on_watch_failed(kind, &error, attempts);
            }
        }
    }

    fn on_watch_failed(&mut self, kind: &GroupKind, error: &ApiError, earlier_attempts: u32) {
        // The kind's CRD may have gone.
        if error.code == 404 {
            self.effects.push(Effect::DiscoverNow);
        }
        let failure = self.note_failure(Code::WatchFailed, &format!("cannot watch {kind}"), error, earlier_attempts);
        if let Some(watch) = self.watches.get_mut(kind) {
            watch.state = WatchState::Failed(failure);
        }
    }

    /// A Job that goes before it finishes was not removed by its TTL, and is to be created again.
    fn record_end_of_job(&mut self, gone: &LiveObject) {
        let Some(work) = self.input.work_set.works.get(&gone.identity) else { return };
        let Some(run) = work.manifest.run_digest else { return };
        if gone.observed.digest != Some(work.manifest.digest) {
            return;
        }
        let object = gone.object();
        let status = self.input.interpreter.status(&object).unwrap_or_default();
        let job = has_finished(&object["status"]).then(|| JobRecord {
            run: run.short(),
            stamp: gone.observed.stamp.as_ref().clone(),
            failed: condition_holds(&status, "Failed"),
            status,
        });
        self.records.set_job(&gone.identity, job);
    }

    fn on_finished(&mut self, Attempt { identity, intent }: Attempt, reply: Reply) {
        let is_outdated = self.queue.end(&identity).is_some_and(|request| request.is_outdated);
        self.queue.add(&self.input.work_set, &identity);
        self.add_to_history(&identity, &reply);
        if let Some(survey) = reply.survey
            && let Some(live) = self.objects.get(&identity)
        {
            self.surveys.put(identity.clone(), live.observed.uid.clone(), *survey, self.now.instant);
        }
        let mut baseline = None;
        if let Some(live) = reply.object.filter(|live| live.has_our_label) {
            if live.observed.digest == Some(intent.digest) {
                baseline = live.our_fields;
            }
            // The watch may have delivered this version and its deletion already.
            if self.watches.get(&identity.kind).is_some_and(|watch| live.version > watch.version) {
                self.objects.put(live);
            }
        }
        let is_still_wanted =
            Intent::of(&self.input.work_set, &identity).is_some_and(|now| now.digest == intent.digest);
        if !is_still_wanted {
            return;
        }
        // With nothing for a watch to show, only a timer can stop the same request from being sent again at once.
        let is_unwatched = baseline.is_none() && matches!(intent.phase, Phase::Apply(_));
        let wait = match reply.outcome {
            Outcome::Failed(_) => None,
            _ if is_unwatched => Some(UNWATCHED_RECHECK),
            Outcome::Held(_) => Some(HELD_RECHECK),
            Outcome::Done(_) | Outcome::Foreseen(_) => None,
        };
        self.queue.settle(&identity, intent.digest, reply.outcome, wait, self.now.instant);
        self.queue.progress_of(&identity, intent.digest).baseline = baseline;
        // The change, such as an approval to recreate, may have lifted the cause of this outcome.
        if is_outdated {
            self.queue.add_without_backoff(&self.input.work_set, &identity);
        }
    }

    fn add_to_history(&mut self, identity: &Identity, reply: &Reply) {
        let action = match (reply.written, &reply.outcome) {
            (Some(Written::Created), _) => {
                self.applied += 1;
                SyncAction::Created
            }
            (Some(Written::Updated), _) => {
                self.applied += 1;
                SyncAction::Updated
            }
            (Some(Written::Removed), _) => {
                self.removed += 1;
                SyncAction::Removed
            }
            (None, Outcome::Failed(failure)) => {
                if failure.transient {
                    self.effects.push(Effect::ProbeNow);
                }
                SyncAction::Failed
            }
            (None, _) => return,
        };
        self.effects.push(Effect::AddToHistory(identity.clone(), action));
    }
}
