//! Keeping the plan and the aggregated status current, at a cost that follows what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::applier::Report;
use flotilla_core::api::checkpoint::PinnedRevision;
use flotilla_core::api::cluster::Cluster;
use flotilla_core::api::identity::Identity;
use flotilla_core::interpret::Interpreter;
use flotilla_core::map;
use flotilla_core::plan::{self, Inputs, Observed, Plan, Planner};
use tokio::time::Instant;

use crate::status::AggregatedStatus;

pub struct Planning {
    planner: Planner,
    pub aggregated: AggregatedStatus,
    /// How long the last plan took, if it was of the whole fleet.
    pub full_plan_duration: Option<Duration>,
    /// The objects whose status may have changed. `None` if any may have.
    stale_statuses: Option<BTreeSet<Identity>>,
}

impl Planning {
    pub fn new(stored: &Observed) -> Self {
        let mut aggregated = AggregatedStatus::default();
        aggregated.bindings = stored.bindings.clone();
        Self { planner: Planner::default(), aggregated, full_plan_duration: None, stale_statuses: None }
    }

    pub fn plan(&self) -> &Plan {
        self.planner.plan()
    }

    /// For what a status shows and the planner does not read, such as the outcome of a write.
    pub fn mark_status_stale(&mut self, identity: &Identity) {
        if let Some(stale) = &mut self.stale_statuses {
            stale.insert(identity.clone());
        }
    }

    pub fn mark_all_statuses_stale(&mut self) {
        self.stale_statuses = None;
    }

    pub fn needed_revisions(&mut self, inputs: &Inputs) -> BTreeSet<PinnedRevision> {
        self.planner.needed_revisions(inputs)
    }

    pub fn update_plan(&mut self, inputs: &Inputs, stopwatch: fn() -> Instant) {
        let started = stopwatch();
        let planned = self.planner.update(inputs);
        self.full_plan_duration = planned.has_fleet_changed.then(|| stopwatch() - started);
        if planned.has_fleet_changed || self.aggregated.pending {
            self.mark_all_statuses_stale();
        }
        for identity in &planned.objects {
            self.mark_status_stale(identity);
        }
        // The tests run a build with this check, so each of their rounds is compared with a plan from nothing.
        if cfg!(debug_assertions)
            && let Some(difference) = self.difference_from_fresh_plan(inputs)
        {
            panic!("the incremental plan differs from a fresh one: {difference}");
        }
    }

    fn difference_from_fresh_plan(&self, inputs: &Inputs) -> Option<String> {
        // A script's or webhook's answer can come between the two plans.
        if !inputs.desired.customizations.is_empty() || !inputs.desired.webhooks.is_empty() {
            return None;
        }
        let fresh = tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || plan::plan(inputs));
        self.plan().difference_from(&fresh)
    }

    /// Returns whether any binding has changed.
    pub fn aggregate(
        &mut self,
        members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
        interpreter: &Interpreter,
    ) -> bool {
        let earlier = self.aggregated.bindings.clone();
        let stale = self.stale_statuses.replace(BTreeSet::new());
        self.aggregated.update(self.planner.plan(), members, interpreter, stale.as_ref());
        map::changes(&earlier, &self.aggregated.bindings).next().is_some()
    }
}
