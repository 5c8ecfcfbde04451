//! What one object needs now, judged from the orders and the watches with no request.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::apply::{Apply, Effect, PAUSED, for_the_wire, unmasked};
use super::records::JobRecord;
use super::task::{Task, WatchState};
use super::{DeedKind, Failure, Outcome, fields, foresee, remove};
use crate::api::binding::Health;
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::interpret::has_finished;
use crate::plan::{Hold, Manner, Removal, Work};

/// A kind's first list holds later phases for this long. After that they go ahead without it.
pub const LIST_PATIENCE: Duration = Duration::from_secs(2);
/// Keeps a cluster that returns from an outage from being hit with all its stale copies' deletions at once.
const PACED_DELETE_GAP: Duration = Duration::from_millis(100);

pub enum Verdict {
    /// Nothing to do or to record.
    Pass,
    Settled(Outcome, Option<Duration>),
    /// Neither this object nor any after it can go yet.
    Wait(Option<Instant>),
    Request(BoxFuture<'static, Effect>),
}

fn settled(outcome: Outcome) -> Verdict {
    Verdict::Settled(outcome, None)
}

fn failed(failure: Failure) -> Verdict {
    settled(Outcome::Failed(failure))
}

impl Task {
    pub fn judge(&mut self, identity: &Identity, intent: Digest) -> Verdict {
        let orders = self.directions.orders.clone();
        match (orders.works.get(identity), orders.removals.get(identity)) {
            _ if self.queue.is_running(identity) => Verdict::Pass,
            (_, Some(removal)) => self.judge_removal(identity, intent, removal),
            (Some(work), _) if work.hold == Some(Hold::Spent) => settled(Outcome::Done(Hold::Spent.to_string())),
            (Some(work), _) => self.judge_work(identity, work),
            _ => Verdict::Pass,
        }
    }

    fn is_backing_off(&mut self, identity: &Identity, intent: Digest) -> bool {
        self.queue.progress_of(identity, intent).retry_at.is_some_and(|time| time > Instant::now())
    }

    /// Why the live objects of a kind are not known, if they are not.
    fn blindness(&self, identity: &Identity) -> Option<Verdict> {
        match self.watches.get(&identity.kind).map(|watch| &watch.state) {
            Some(WatchState::Current) => None,
            Some(WatchState::Listing(since)) if since.elapsed() < LIST_PATIENCE => {
                Some(Verdict::Wait(Some(*since + LIST_PATIENCE)))
            }
            // The kind's next list queues the object again. Meanwhile the member's report names the trouble.
            _ => Some(Verdict::Pass),
        }
    }

    fn judge_work(&mut self, identity: &Identity, work: &Work) -> Verdict {
        let (manifest, digest) = (&work.manifest, work.manifest.digest);
        let served =
            self.discovery.as_ref().and_then(|found| found.exactly(&identity.kind, &manifest.api_version)).cloned();
        let Some(served) = served else {
            if self.is_backing_off(identity, digest) {
                return Verdict::Pass;
            }
            self.hurry_discovery.notify_one();
            let cause = format!("the cluster does not serve {} {}", manifest.api_version, identity.kind.kind);
            return failed(Failure::passing(cause, "check the apiVersion, and that its CRD is deployed there"));
        };
        if served.namespaced == identity.namespace.is_empty() {
            return failed(Failure::lasting(
                "its kind has another scope on this cluster",
                "make its CRD the same everywhere",
            ));
        }
        if let Some(verdict) = self.blindness(identity) {
            return verdict;
        }
        if let Some(note) = self.is_current(identity, work) {
            return settled(Outcome::Done(note));
        }
        if self.directions.terms.observe_only && matches!(work.hold, None | Some(Hold::Waiting(_))) {
            let looking = foresee::run(self.api.clone(), served.path(identity), identity.clone(), work.clone());
            return if self.is_backing_off(identity, digest) {
                Verdict::Pass
            } else {
                Verdict::Request(looking.boxed())
            };
        }
        let live = self.objects.get(identity);
        let paused = self.records.paused.as_ref().map(|_| "the cluster is paused".to_owned());
        let paused = paused.or(live.filter(|live| live.copy.paused).map(|_| PAUSED.into()));
        if let Some(reason) = paused.or(work.hold.as_ref().map(ToString::to_string)) {
            return settled(Outcome::Held(reason));
        }
        let (object, is_drift) =
            (live.map(|live| live.object()), live.is_none_or(|live| live.copy.digest == Some(digest)));
        if self.is_backing_off(identity, digest) {
            return Verdict::Pass;
        }
        if !self.records.has_stored(&identity.kind) {
            return if self.inventory_failure.is_some() { Verdict::Pass } else { Verdict::Wait(None) };
        }
        let look_first = identity.kind.is_namespace() || self.queue.outcome(identity).is_some();
        let is_scaled = object.as_ref().is_some_and(fields::may_be_autoscaled)
            && self.queue.outcome(identity) != Some(&Outcome::Done(String::new()));
        let progress = self.queue.progress_of(identity, digest);
        if is_drift && !is_scaled && progress.baseline.take().is_some() {
            let rival = object.as_ref().and_then(fields::rival).map_or("something".into(), |name| format!("`{name}`"));
            if let Some(truce) = progress.repair(Instant::now()) {
                progress.baseline = Some(Digest::default());
                let cause = format!("{rival} keeps changing what Git sets, so Flotilla is backing off");
                let failure =
                    Failure::lasting(cause, "remove the field from Git, or list it under ignoredFields in the Fleet");
                return Verdict::Settled(Outcome::Failed(Failure { attempts: u32::MAX, ..failure }), Some(truce));
            }
            tracing::info!(cluster = %self.api.cluster.name, "repairing {identity}, which {rival} changed or deleted");
            self.tell(identity, DeedKind::Repairing(rival));
        }
        let apply = Apply {
            api: self.api.clone(),
            executor: self.executor.clone(),
            interpreter: self.directions.interpreter.clone(),
            identity: identity.clone(),
            served,
            work: work.clone(),
            live: object,
            look_first,
        };
        Verdict::Request(apply.run().boxed())
    }

    /// The note to report, if the member has this work already.
    fn is_current(&mut self, identity: &Identity, work: &Work) -> Option<String> {
        let mut note =
            if let Some(Outcome::Done(note)) = self.queue.outcome(identity) { note.clone() } else { String::new() };
        let (manifest, progress) = (&work.manifest, self.queue.progress_of(identity, work.manifest.digest));
        let run = manifest.run_digest.map(|digest| digest.short());
        let Some(live) = self.objects.get(identity) else {
            let has_run = self.records.job(identity).is_some_and(|job| Some(&job.run) == run.as_ref());
            return has_run.then(|| "it has run, and its TTL removed it".into());
        };
        if !live.is_ours() || live.copy.terminating || live.copy.digest != Some(manifest.digest) {
            return None;
        }
        // With the baseline, a field that the server drops cannot cause a second apply.
        if progress.baseline != live.fields {
            let (wanted, generated) = unmasked(identity, work, manifest.object())
                .unwrap_or_else(|_| (for_the_wire(identity, manifest.object()), Vec::new()));
            fields::is_intact(&wanted, &live.object(), &[&manifest.ignored[..], &generated].concat()).then_some(())?;
            (progress.baseline, note) = (live.fields, String::new());
        }
        // Recorded from its start, since it may finish and be removed while Flotilla is not running.
        let record = run.map(|run| {
            let is_finished = has_finished(&live.copy.status);
            let status = if is_finished { live.copy.status.clone() } else { Default::default() };
            JobRecord {
                run,
                stamp: live.copy.stamp.clone(),
                failed: is_finished && live.copy.health == Health::Unhealthy,
                status,
            }
        });
        self.records.set_job(identity, record);
        Some(note)
    }

    fn judge_removal(&mut self, identity: &Identity, intent: Digest, removal: &Removal) -> Verdict {
        if self.records.paused.is_some() {
            return settled(Outcome::Held("the cluster is paused".into()));
        }
        if let Some(verdict) = self.blindness(identity) {
            return verdict;
        }
        let is_done = matches!(self.queue.outcome(identity), Some(Outcome::Done(_)));
        if is_done || self.is_backing_off(identity, intent) {
            return Verdict::Pass;
        }
        let (Some(live), Some(watch)) = (self.objects.get(identity), self.watches.get(&identity.kind)) else {
            self.records.set_job(identity, None);
            return settled(Outcome::Done(String::new()));
        };
        if self.directions.terms.observe_only {
            let fate = if removal.manner == Manner::Release { "would be let go" } else { "would be deleted" };
            return settled(Outcome::Foreseen(fate.into()));
        }
        if removal.manner == Manner::DeletePaced {
            if self.next_paced_delete > Instant::now() {
                return Verdict::Wait(Some(self.next_paced_delete));
            }
            self.next_paced_delete = Instant::now() + PACED_DELETE_GAP;
        }
        Verdict::Request(
            remove::run(self.api.clone(), watch.served.path(identity), removal.clone(), live.object()).boxed(),
        )
    }
}
