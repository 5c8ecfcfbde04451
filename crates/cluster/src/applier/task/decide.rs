//! What one queued object needs now, decided from the input and the watches with no request.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::approval::{Action, Extent};
use flotilla_core::api::binding::Health;
use flotilla_core::api::identity::Identity;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::has_finished;
use flotilla_core::plan::{ObservedObject, Removal, RemovalMode, WaitReason, Work};
use flotilla_core::problem::Code;
use serde_json::Value;
use tokio::time::Instant;

use super::effect::Effect;
use super::permission::Permission;
use super::state::{Task, WatchState};
use crate::applier::fields;
use crate::applier::inventory::JobRecord;
use crate::applier::live::LiveObject;
use crate::applier::manifest::{Unmasked, unmask_for_comparison};
use crate::applier::messages::{Failure, Outcome, SyncAction};
use crate::applier::queue::Intent;
use crate::applier::request::{Allowance, ApplyRequest, DiffRequest, PAUSED, RemoveRequest, Request};
use crate::client::discovery::{Discovery, Served};

/// A kind's first list holds later phases for this long. After that they go ahead without it.
const LIST_PATIENCE: Duration = Duration::from_secs(2);
/// Keeps a cluster that returns from an outage from being hit with all its stale copies' deletions at once.
const PACED_DELETE_GAP: Duration = Duration::from_millis(100);
const CLUSTER_PAUSED: &str = "the cluster is paused";

pub(super) enum NextAction {
    /// Nothing to do or to record. Whatever changes that queues the object again.
    Skip,
    /// Record this outcome, with no request.
    Settle {
        outcome: Outcome,
        recheck_after: Option<Duration>,
    },
    /// Neither this object nor any after it can go yet. With no time, an event ends the wait.
    BlockQueue {
        until: Option<Instant>,
    },
    Send(Request),
}

fn settle(outcome: Outcome) -> NextAction {
    NextAction::Settle { outcome, recheck_after: None }
}

impl Task {
    pub(super) fn decide(&mut self, identity: &Identity, intent: Intent, discovery: &Arc<Discovery>) -> NextAction {
        if self.queue.is_running(identity) {
            return NextAction::Skip;
        }
        let work_set = self.input.work_set.clone();
        if let Some(removal) = work_set.removals.get(identity) {
            return self.decide_removal(identity, intent, removal, discovery);
        }
        match work_set.works.get(identity) {
            Some(work) => self.decide_work(identity, work, discovery),
            None => NextAction::Skip,
        }
    }

    fn decide_work(&mut self, identity: &Identity, work: &Work, discovery: &Arc<Discovery>) -> NextAction {
        if work.hold == Some(WaitReason::Spent) {
            return settle(Outcome::Done(WaitReason::Spent.to_string()));
        }
        let Some(served) = discovery.exactly(&identity.kind, &work.manifest.api_version) else {
            return self.decide_unserved(identity, work);
        };
        if served.namespaced == identity.namespace.is_empty() {
            let cause = "its kind has another scope on this cluster";
            return settle(Outcome::failed(Failure::permanent(
                Code::ApiNotServed,
                cause,
                "make its CRD the same everywhere",
            )));
        }
        if let Some(wait) = self.wait_for_list(identity) {
            return wait;
        }
        if let Some(note) = self.confirm_current(identity, work) {
            return settle(Outcome::Done(note));
        }
        let would_be_written = matches!(work.hold, None | Some(WaitReason::Waiting(_)));
        if self.input.settings.observe_only && would_be_written {
            if self.is_backing_off(identity, work.manifest.digest) {
                return NextAction::Skip;
            }
            let request = DiffRequest { identity: identity.clone(), path: served.path(identity), work: work.clone() };
            return NextAction::Send(Request::DiffLive(Box::new(request)));
        }
        if let Some(reason) = self.reason_to_hold(identity, work) {
            return settle(Outcome::Held(reason));
        }
        if self.is_backing_off(identity, work.manifest.digest) {
            return NextAction::Skip;
        }
        if let Some(wait) = self.wait_for_permission().or_else(|| self.wait_for_inventory(identity)) {
            return wait;
        }
        self.decide_apply(identity, work, served, discovery)
    }

    fn decide_unserved(&mut self, identity: &Identity, work: &Work) -> NextAction {
        if self.is_backing_off(identity, work.manifest.digest) {
            return NextAction::Skip;
        }
        self.effects.push(Effect::DiscoverNow);
        let cause = format!("the cluster does not serve {} {}", work.manifest.api_version, identity.kind.kind);
        settle(Outcome::failed(Failure::transient(
            Code::ApiNotServed,
            cause,
            "check the apiVersion, and that its CRD is deployed there",
        )))
    }

    /// For a work that differs from the live object, and that may be written.
    fn decide_apply(
        &mut self,
        identity: &Identity,
        work: &Work,
        served: &Served,
        discovery: &Arc<Discovery>,
    ) -> NextAction {
        let digest = work.manifest.digest;
        let cached = self.objects.get(identity);
        let live = cached.map(LiveObject::object);
        let is_same_work = cached.is_none_or(|cached| cached.observed.digest == Some(digest));
        let last_outcome = self.queue.outcome(identity);
        let read_first = identity.kind.is_namespace() || last_outcome.is_some();
        // An autoscaler's change is no drift. A plain `Done` means that the last apply found no autoscaler.
        let is_autoscaled =
            live.as_ref().is_some_and(fields::may_be_autoscaled) && last_outcome != Some(&Outcome::Done(String::new()));
        let mut recreation = None;
        let mut approved_loss = Extent::default();
        if let Some(cached) = cached {
            approved_loss = self.approved(Action::ScaleDown, cached);
            if work.manifest.wants_recreate {
                let approved = self.approved(Action::Recreate, cached);
                recreation = Some(Allowance { approved, discovery: discovery.clone() });
            }
        }
        if is_same_work
            && !is_autoscaled
            && let Some(pause) = self.count_repair(identity, digest, live.as_ref())
        {
            return pause;
        }
        NextAction::Send(Request::Apply(Box::new(ApplyRequest {
            identity: identity.clone(),
            served: served.clone(),
            work: work.clone(),
            interpreter: self.input.interpreter.clone(),
            live,
            read_first,
            recreation,
            approved_loss: Some(approved_loss),
        })))
    }

    /// An apply is a repair if the object was once right. Returns a pause instead, if repairs keep being undone.
    fn count_repair(&mut self, identity: &Identity, digest: Digest, live: Option<&Value>) -> Option<NextAction> {
        let progress = self.queue.progress_of(identity, digest);
        let was_right = progress.baseline.take().is_some();
        if !was_right {
            return None;
        }
        let manager = live.and_then(fields::last_other_manager).map_or("something".into(), |name| format!("`{name}`"));
        let Some(pause) = progress.repair(self.now.instant) else {
            self.effects.push(Effect::AddToHistory(identity.clone(), SyncAction::Repairing(manager)));
            return None;
        };
        // No live object matches this baseline, so the apply after the pause counts as a repair again.
        progress.baseline = Some(Digest::default());
        let cause = format!("{manager} keeps changing what Git sets, so Flotilla is backing off");
        let hint = "remove the field from Git, or list it under ignoredFields in the Fleet";
        let failure = Failure { attempts: u32::MAX, ..Failure::permanent(Code::FieldContested, cause, hint) };
        Some(NextAction::Settle { outcome: Outcome::failed(failure), recheck_after: Some(pause) })
    }

    /// If the member has this work already, remembers that and returns the note to report.
    fn confirm_current(&mut self, identity: &Identity, work: &Work) -> Option<String> {
        let manifest = &work.manifest;
        let mut note = match self.queue.outcome(identity) {
            Some(Outcome::Done(note)) => note.clone(),
            _ => String::new(),
        };
        let progress = self.queue.progress_of(identity, manifest.digest);
        let run = manifest.run_digest.map(|digest| digest.short());
        let has_run = self.records.job(identity).is_some_and(|job| Some(&job.run) == run.as_ref());
        let removed_by_ttl = has_run.then(|| "it has run, and its TTL removed it".into());
        let Some(live) = self.objects.get(identity) else { return removed_by_ttl };
        if !live.is_ours() || live.observed.digest != Some(manifest.digest) {
            return None;
        }
        if live.observed.terminating {
            // The Job may be gone by the time that an apply arrives, which would then run it again.
            if has_run && has_finished(&live.observed.status) {
                self.records.set_job(identity, run.map(|run| job_record(run, &live.observed)));
            }
            return removed_by_ttl;
        }
        // With the baseline, a field that the server drops cannot cause a second apply.
        if progress.baseline != live.our_fields {
            let Unmasked { object, generated } = unmask_for_comparison(identity, work);
            if !fields::is_intact(&object, &live.object(), &[&manifest.ignored[..], &generated].concat()) {
                return None;
            }
            progress.baseline = live.our_fields;
            note = String::new();
        }
        // A Job is recorded from its start, since it may finish and be removed while Flotilla is not running.
        self.records.set_job(identity, run.map(|run| job_record(run, &live.observed)));
        Some(note)
    }

    fn reason_to_hold(&self, identity: &Identity, work: &Work) -> Option<String> {
        if self.records.paused.is_some() {
            return Some(CLUSTER_PAUSED.into());
        }
        if self.objects.get(identity).is_some_and(|live| live.observed.paused) {
            return Some(PAUSED.into());
        }
        work.hold.as_ref().map(ToString::to_string)
    }

    fn decide_removal(
        &mut self,
        identity: &Identity,
        intent: Intent,
        removal: &Removal,
        discovery: &Arc<Discovery>,
    ) -> NextAction {
        if self.records.paused.is_some() {
            return settle(Outcome::Held(CLUSTER_PAUSED.into()));
        }
        if let Some(wait) = self.wait_for_list(identity) {
            return wait;
        }
        let is_done = matches!(self.queue.outcome(identity), Some(Outcome::Done(_)));
        if is_done || self.is_backing_off(identity, intent.digest) {
            return NextAction::Skip;
        }
        let (Some(live), Some(watch)) = (self.objects.get(identity), self.watches.get(&identity.kind)) else {
            self.records.set_job(identity, None);
            return settle(Outcome::Done(String::new()));
        };
        if self.input.settings.observe_only {
            let note = if removal.mode == RemovalMode::Orphan { "would be let go" } else { "would be deleted" };
            return settle(Outcome::Foreseen(note.into()));
        }
        if let Some(wait) = self.wait_for_permission() {
            return wait;
        }
        if removal.mode == RemovalMode::DeletePaced {
            if self.next_paced_delete > self.now.instant {
                return NextAction::BlockQueue { until: Some(self.next_paced_delete) };
            }
            self.next_paced_delete = self.now.instant + PACED_DELETE_GAP;
        }
        NextAction::Send(Request::Remove(Box::new(RemoveRequest {
            path: watch.served.path(identity),
            removal: removal.clone(),
            live: live.object(),
            allowance: Allowance { approved: self.approved(Action::Delete, live), discovery: discovery.clone() },
        })))
    }

    fn is_backing_off(&mut self, identity: &Identity, intent: Digest) -> bool {
        self.queue.progress_of(identity, intent).retry_at.is_some_and(|time| time > self.now.instant)
    }

    /// `None` if the live objects of this kind are known.
    fn wait_for_list(&self, identity: &Identity) -> Option<NextAction> {
        match self.watches.get(&identity.kind).map(|watch| &watch.state) {
            Some(WatchState::Current) => None,
            Some(WatchState::Listing { since }) if self.now.instant < *since + LIST_PATIENCE => {
                Some(NextAction::BlockQueue { until: Some(*since + LIST_PATIENCE) })
            }
            // The kind's next list queues the object again. Meanwhile the member's report names the trouble.
            _ => Some(NextAction::Skip),
        }
    }

    /// `None` if this process may write to the member. Skipped objects are queued again once it may.
    fn wait_for_permission(&self) -> Option<NextAction> {
        match self.permission() {
            Permission::Granted => None,
            Permission::Soon => Some(NextAction::BlockQueue { until: None }),
            Permission::Denied => Some(NextAction::Skip),
        }
    }

    /// `None` if the stored inventory has this kind. Before that, a crash would leave the object for nobody to prune.
    fn wait_for_inventory(&self, identity: &Identity) -> Option<NextAction> {
        if self.records.has_stored_kind(&identity.kind) {
            None
        } else if self.inventory_failure.is_some() {
            // Objects of the stored kinds must not wait behind this one.
            Some(NextAction::Skip)
        } else {
            Some(NextAction::BlockQueue { until: None })
        }
    }

    /// How much this action on this object may take along. With no approval, nothing.
    fn approved(&self, action: Action, live: &LiveObject) -> Extent {
        let approvals = self.records.stored_approvals();
        // Spares hashing the key, in the usual case.
        if approvals.is_empty() {
            return Extent::default();
        }
        let key = action.key(&live.identity, &live.observed.instance_for(action));
        approvals.get(&key).copied().unwrap_or_default()
    }
}

fn job_record(run: String, job: &ObservedObject) -> JobRecord {
    let is_finished = has_finished(&job.status);
    JobRecord {
        run,
        stamp: job.stamp.as_ref().clone(),
        failed: is_finished && job.health == Health::Unhealthy,
        status: if is_finished { job.status.clone() } else { Value::Null },
    }
}
