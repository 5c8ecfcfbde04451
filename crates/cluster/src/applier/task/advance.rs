//! Starting whatever can start: watches, the renewal of the writer record, requests, the inventory and surveys.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::plan::{Work, WorkSet};
use tokio::time::Instant;

use super::decide::NextAction;
use super::effect::Effect;
use super::event::Attempt;
use super::permission::Permission;
use super::state::{KindWatch, Task, WatchState};
use crate::applier::object::is_claim;
use crate::applier::queue::Intent;
use crate::client::discovery::{Discovery, Served};

impl Task {
    pub(super) fn advance(&mut self) {
        self.objects.interpret(&self.input.interpreter);
        let work_due_at = match self.discovery.clone() {
            Some(discovery) if self.is_connected() => self.start_work(&discovery),
            _ => None,
        };
        let report_due_at = self.report_if_due();
        if let Some(time) = earliest([work_due_at, report_due_at]) {
            self.effects.push(Effect::WakeAt(time));
        }
    }

    /// Returns when more work falls due with no event.
    fn start_work(&mut self, discovery: &Arc<Discovery>) -> Option<Instant> {
        if self.are_watches_stale {
            self.are_watches_stale = false;
            self.watch_needed_kinds(discovery);
            self.want_source_and_cluster();
        }
        if let Some(total) = self.input.work_set.braked_total {
            self.records.wanted.braked_total = total;
        }
        if let Some(checkpoint) = &self.input.work_set.notes {
            self.records.want_checkpoint(checkpoint);
        }
        self.queue.add_due_retries(&self.input.work_set, self.now.instant);

        let renew_at = self.keep_writer_record();
        let is_denied = self.permission() == Permission::Denied;
        if self.was_denied && !is_denied {
            self.requeue_all();
        }
        self.was_denied = is_denied;

        let blocked_until = self.work_through_queue(discovery);
        let store_at = self.store_inventory();
        let survey_at = self.start_surveys(discovery);
        earliest([renew_at, blocked_until, store_at, survey_at, self.queue.next_retry()])
    }

    /// Watches the kinds of the works, and those of the inventory, where objects may be left to prune.
    fn watch_needed_kinds(&mut self, discovery: &Discovery) {
        let mut needed: BTreeMap<GroupKind, String> =
            self.records.wanted.kinds().map(|(kind, api_version)| (kind, api_version.into())).collect();
        for (identity, work) in first_of_each_kind(&self.input.work_set) {
            self.records.want_kind(&identity.kind, &work.manifest.api_version);
            needed.insert(identity.kind.clone(), work.manifest.api_version.clone());
        }
        for (kind, api_version) in needed {
            match discovery.preferring(&kind, &api_version) {
                Some(served) => self.watch_kind(kind, served),
                None => self.stop_watching(kind),
            }
        }
    }

    fn watch_kind(&mut self, kind: GroupKind, served: &Served) {
        if self.watches.get(&kind).is_some_and(|watch| watch.served.api_version == served.api_version) {
            return;
        }
        // A claim's health depends on its storage class.
        if is_claim(&kind) {
            self.effects.push(Effect::WatchStorageClasses);
        }
        self.effects.push(Effect::StartWatch(kind.clone(), served.clone()));
        let state = WatchState::Listing { since: self.now.instant };
        self.watches.insert(kind, KindWatch { served: served.clone(), state, version: 0 });
    }

    /// For a kind that the member no longer serves, and so has no objects of.
    fn stop_watching(&mut self, kind: GroupKind) {
        if self.watches.remove(&kind).is_some() {
            self.objects.replace_kind(&kind, Vec::new());
            self.effects.push(Effect::StopWatch(kind));
        }
    }

    fn want_source_and_cluster(&mut self) {
        let wanted = &mut self.records.wanted;
        if wanted.source.is_empty() || self.input.work_set.claim_source {
            wanted.source.clone_from(&self.input.work_set.source);
        }
        if !self.input.settings.cluster.is_empty() {
            wanted.cluster.clone_from(&self.input.settings.cluster);
        }
    }

    /// Returns until when the queue is blocked, if a timer will end that.
    fn work_through_queue(&mut self, discovery: &Arc<Discovery>) -> Option<Instant> {
        while self.queue.running() < self.concurrency
            && let Some((phase, identity)) = self.queue.peek()
        {
            // The input may have changed since the object was queued in this phase.
            if let Some(intent) = Intent::of(&self.input.work_set, &identity).filter(|intent| intent.phase == phase) {
                match self.decide(&identity, intent, discovery) {
                    NextAction::Skip => {}
                    NextAction::BlockQueue { until } => return until,
                    NextAction::Settle { outcome, recheck_after } => {
                        self.queue.settle(&identity, intent.digest, outcome, recheck_after, self.now.instant);
                    }
                    NextAction::Send(request) => {
                        self.queue.start(&identity, phase);
                        self.effects.push(Effect::Send(Attempt { identity, intent }, request));
                    }
                }
            }
            self.queue.pop();
        }
        None
    }

    /// Returns when to try again, after a failure.
    fn store_inventory(&mut self) -> Option<Instant> {
        let may_write = self.records.paused.is_none()
            && !self.input.settings.observe_only
            && self.permission() == Permission::Granted;
        if !may_write || !self.records.has_unstored_changes() {
            self.inventory_failure = None;
            return None;
        }
        if let Some(failure) = &self.inventory_failure
            && failure.retry_at > self.now.instant
        {
            return Some(failure.retry_at);
        }
        if !self.is_storing_inventory {
            self.is_storing_inventory = true;
            self.effects.push(Effect::StoreInventory(self.records.write_of_wanted()));
        }
        None
    }

    /// Returns when the next survey goes stale.
    fn start_surveys(&mut self, discovery: &Arc<Discovery>) -> Option<Instant> {
        self.surveys.forget_outdated(&self.input.work_set, &self.objects, self.now.instant);
        if self.surveys.is_running {
            return None;
        }
        let subjects = self.surveys.next_batch(&self.input.work_set, &self.objects, self.now.instant);
        if subjects.is_empty() {
            return self.surveys.next_stale_at();
        }
        self.surveys.is_running = true;
        self.effects.push(Effect::Survey { discovery: discovery.clone(), subjects });
        None
    }
}

fn earliest<const N: usize>(times: [Option<Instant>; N]) -> Option<Instant> {
    times.into_iter().flatten().min()
}

/// Jumps from kind to kind, so the cost does not grow with the number of works.
fn first_of_each_kind(work_set: &WorkSet) -> impl Iterator<Item = (&Identity, &Arc<Work>)> {
    std::iter::successors(work_set.works.iter().next(), |&(last, _)| {
        // No namespace sorts after this one.
        let end_of_kind = Identity { namespace: "~".into(), ..last.clone() };
        work_set.works.get_next(&end_of_kind)
    })
}
