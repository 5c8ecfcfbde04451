//! What a member says of itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Task, WatchState};
use crate::api::binding::Health;
use crate::api::identity::Identity;
use crate::api::map::Map;
use crate::member::{Failure, Report};
use crate::plan::{Copy, Live};

impl Task {
    /// The live objects, and the Jobs that only the inventory remembers.
    fn copies(&self) -> Map<Identity, Arc<Copy>> {
        let mut copies = self.objects.copies.clone();
        for (identity, job) in self.records.wanted.jobs() {
            let work = self.directions.orders.works.get(&identity).map(|work| &work.manifest);
            let digest =
                work.filter(|work| work.run_digest.is_some_and(|run| run.short() == job.run)).map(|work| work.digest);
            let health = if job.failed { Health::Unhealthy } else { Health::Healthy };
            copies.entry(identity).or_insert_with(|| {
                Copy { digest, stamp: job.stamp.clone(), health, status: job.status.clone(), ..Copy::default() }.into()
            });
        }
        copies
    }

    pub(super) fn report(&self) -> Report {
        let failed = self.watches.iter().filter_map(|(kind, watch)| {
            if let WatchState::Failed(failure) = &watch.state { Some((kind, failure)) } else { None }
        });
        let mut unknown_kinds: BTreeSet<_> = failed.clone().map(|(kind, _)| kind.clone()).collect();
        unknown_kinds.extend(
            self.records
                .wanted
                .kinds()
                .map(|(kind, _)| kind)
                .filter(|kind| self.discovery.as_ref().is_some_and(|d| d.is_unknown(kind))),
        );
        let unreadable = self
            .records
            .health
            .clone()
            .and_then(Result::err)
            .map(|cause| Failure::passing(cause, "nothing is written until it can be read"));
        let troubles =
            failed.map(|(_, failure)| failure).chain(self.inventory_failure.as_ref().map(|(failure, _)| failure));
        let troubles = troubles
            .chain(self.discovery_failure.as_ref().filter(|_| self.discovery.is_none()))
            .cloned()
            .chain(unreadable);
        let observation = self.observation.as_ref().and_then(|observation| observation.as_ref().ok());
        Report {
            generation: self.directions.generation,
            idle: self.is_idle(),
            queued: self.queue.depth(),
            observed: self.is_listed() && self.observation.is_some(),
            probes: self.probes.clone(),
            version: self.discovery.as_ref().map(|found| found.version.clone()).unwrap_or_default(),
            apis: self.discovery.as_ref().map(|found| found.apis.clone()),
            capacity: observation.map(|observation| observation.capacity.clone()),
            paused: self.records.paused.clone(),
            live: Arc::new(Live {
                answering: self.is_answering(),
                listed: self.is_listed(),
                physical_id: self.discovery.as_ref().map(|found| found.physical_id.clone()).unwrap_or_default(),
                source: self.records.stored_source(),
                braked_total: self.records.wanted.braked_total,
                notes: self.records.stored_notes(),
                has_notes: self.records.is_known(),
                since: self.probes.as_ref().map(|probes| probes.since).unwrap_or_default(),
                copies: self.copies(),
                unknown_kinds,
                unschedulable: observation.map(|observation| observation.unschedulable.clone()).unwrap_or_default(),
            }),
            outcomes: self.queue.outcomes.clone(),
            troubles: troubles.collect(),
            capacity_trouble: self
                .observation
                .as_ref()
                .and_then(|o| o.as_ref().err())
                .filter(|e| e.code == 403)
                .map(ToString::to_string),
            applied: self.applied,
            removed: self.removed,
        }
    }
}
