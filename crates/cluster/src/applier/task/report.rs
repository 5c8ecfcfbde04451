//! What the task says of its member, and how often.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::binding::Health;
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::map::Map;
use flotilla_core::plan::{MemberState, ObservedObject};
use flotilla_core::problem::Code;
use tokio::time::Instant;

use super::effect::Effect;
use super::event::Observation;
use super::permission::Permission;
use super::state::{KindWatch, Task, WatchState};
use crate::applier::inventory::Readability;
use crate::applier::messages::{Failure, Report};

/// A busy member reports this often, and less often with a long queue.
const BUSY_REPORT_GAP: Duration = Duration::from_millis(200);
const IDLE_REPORT_GAP: Duration = Duration::from_millis(50);
/// The gap is at least this many times as long as the last report took.
const REPORT_COST_FACTOR: u32 = 20;

impl Task {
    /// A member that has just become idle reports at once. Returns when a report is due, if not now.
    pub(super) fn report_if_due(&mut self) -> Option<Instant> {
        let is_idle = self.is_idle();
        let has_become_idle = is_idle && !self.was_idle;
        self.was_idle = is_idle;
        if has_become_idle || self.now.instant >= self.next_report {
            self.effects.push(Effect::Report);
            return None;
        }
        Some(self.next_report)
    }

    pub(super) fn on_reported(&mut self, began: Instant) {
        let backlog_factor = (1 + self.queue.depth() / 100).min(10) as u32;
        let gap = if self.was_idle { IDLE_REPORT_GAP } else { BUSY_REPORT_GAP * backlog_factor };
        let cost = self.now.instant - began;
        self.next_report = began + gap.max(cost * REPORT_COST_FACTOR);
    }

    /// As of the last step.
    pub fn report(&self) -> Report {
        let capacity_trouble = match &self.observation {
            Some(Err(error)) if error.code == 403 => Some(error.to_string()),
            _ => None,
        };
        Report {
            generation: self.input.generation,
            idle: self.is_idle(),
            queued: self.queue.depth(),
            observed: self.is_listed() && self.observation.is_some(),
            probes: self.probes.clone(),
            version: self.discovery.as_ref().map(|found| found.version.clone()).unwrap_or_default(),
            apis: self.discovery.as_ref().map(|found| found.apis.clone()),
            capacity: self.last_observation().map(|observation| observation.capacity.clone()),
            paused: self.records.paused.clone(),
            live: Arc::new(self.member_state()),
            outcomes: self.queue.outcomes.clone(),
            troubles: self.troubles(),
            capacity_trouble,
            applied: self.applied,
            removed: self.removed,
            checks_deletions: true,
            writer: self.writer_state(),
        }
    }

    fn member_state(&self) -> MemberState {
        MemberState {
            answering: self.is_answering(),
            since: self.probes.as_ref().map(|probes| probes.since).unwrap_or_default(),
            listed: self.is_listed(),
            physical_id: self.discovery.as_ref().map(|found| found.physical_id.clone()).unwrap_or_default(),
            source: self.records.stored_source().map(String::from),
            cluster: self.records.stored_cluster().map(String::from),
            braked_total: self.records.wanted.braked_total,
            notes: self.records.stored_checkpoint(),
            has_notes: self.records.is_known(),
            copies: self.observed_objects(),
            unknown_kinds: self.unknown_kinds(),
            unschedulable: self.last_observation().map(|found| found.unschedulable.clone()).unwrap_or_default(),
            surveys: self.surveys.by_uid(),
            has_old_agent: false,
        }
    }

    fn last_observation(&self) -> Option<&Observation> {
        self.observation.as_ref()?.as_ref().ok()
    }

    /// The live objects, and the Jobs that only the inventory remembers.
    fn observed_objects(&self) -> Map<Identity, Arc<ObservedObject>> {
        let mut observed = self.objects.observed.clone();
        for (identity, job) in self.records.wanted.jobs() {
            if observed.contains_key(&identity) {
                continue;
            }
            let manifest = self.input.work_set.works.get(&identity).map(|work| &work.manifest);
            let same_run = manifest.filter(|manifest| manifest.run_digest.is_some_and(|run| run.short() == job.run));
            let remembered = ObservedObject {
                digest: same_run.map(|manifest| manifest.digest),
                stamp: job.stamp.clone().into(),
                health: if job.failed { Health::Unhealthy } else { Health::Healthy },
                status: job.status.clone(),
                ..ObservedObject::default()
            };
            observed.insert(identity, Arc::new(remembered));
        }
        observed
    }

    /// The kinds whose objects the planner must not take for absent: their watch or their discovery has failed.
    fn unknown_kinds(&self) -> BTreeSet<GroupKind> {
        let failed = self.watches.iter().filter(|(_, watch)| watch.failure().is_some());
        let mut unknown: BTreeSet<_> = failed.map(|(kind, _)| kind.clone()).collect();
        if let Some(discovery) = &self.discovery {
            unknown.extend(self.records.wanted.kinds().map(|(kind, _)| kind).filter(|kind| discovery.is_unknown(kind)));
        }
        unknown
    }

    fn troubles(&self) -> Vec<Failure> {
        let mut troubles: Vec<_> = self.watches.values().filter_map(KindWatch::failure).cloned().collect();
        if let Some(inventory) = &self.inventory_failure {
            troubles.push(inventory.failure.clone());
        }
        // An earlier discovery is good enough to go on with.
        if self.discovery.is_none()
            && let Some(failure) = &self.discovery_failure
        {
            troubles.push(failure.clone());
        }
        if let Readability::Unreadable(cause) = &self.records.readability {
            troubles.push(Failure::transient(Code::RecordFailed, cause, "nothing is written until it can be read"));
        }
        if let Some(failure) = self.writer_trouble() {
            troubles.push(failure);
        }
        troubles
    }

    /// Whether every needed kind has been listed, or has failed to be.
    fn is_listed(&self) -> bool {
        self.is_connected()
            && !self.are_watches_stale
            && !self.watches.values().any(|watch| matches!(watch.state, WatchState::Listing { .. }))
    }

    fn is_idle(&self) -> bool {
        self.is_listed()
            && self.queue.is_idle()
            && !self.is_storing_inventory
            && self.permission() != Permission::Soon
            && self.surveys.is_complete(&self.input.work_set, &self.objects)
            && self.objects.is_interpreted()
            && self.observed_generation == self.input.relist_generation
    }
}
