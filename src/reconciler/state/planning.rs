//! Keeping the plan and the aggregated status current, at a cost that follows what has changed.
//!
//! Callers mark what has changed. When that is only a few objects, only their templates are planned again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::applier::Report;
use flotilla_core::api::cluster::Cluster;
use flotilla_core::api::identity::Identity;
use flotilla_core::interpret::Interpreter;
use flotilla_core::map;
use flotilla_core::plan::{self, Inputs, Observed, Plan, PlanCache};
use tokio::time::Instant;

use super::environment::Now;
use crate::status::AggregatedStatus;

/// The whole fleet is planned now and then whatever has changed, for about a thousandth of the time.
const FULL_PLAN_PAUSE_FACTOR: u32 = 1000;
const SHORTEST_FULL_PLAN_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_FULL_PLAN_PAUSE: Duration = Duration::from_secs(600);
/// This many changed objects always count as few. In a large fleet, up to half of the bindings do.
const FEW_CHANGES: usize = 100;

pub struct Planning {
    pub plan: Plan,
    pub aggregated: AggregatedStatus,
    /// How long the last plan took, if it was of the whole fleet.
    pub full_plan_duration: Option<Duration>,
    pub full_plan_due: Instant,
    cache: PlanCache,
    /// The objects whose template, binding or copies have changed. `None` if anything else has.
    changed: Option<BTreeSet<Identity>>,
}

impl Planning {
    pub fn new(stored: &Observed, now: Now) -> Self {
        let mut aggregated = AggregatedStatus::default();
        aggregated.bindings = stored.bindings.clone();
        Self {
            plan: Plan::default(),
            aggregated,
            full_plan_duration: None,
            full_plan_due: now.instant,
            cache: PlanCache::default(),
            changed: None,
        }
    }

    pub fn mark_changed(&mut self, identities: impl IntoIterator<Item = Identity>) {
        if let Some(changed) = &mut self.changed {
            changed.extend(identities);
        }
    }

    pub fn mark_all_changed(&mut self) {
        self.changed = None;
    }

    pub fn update_plan(&mut self, inputs: &Inputs, now: Now, stopwatch: fn() -> Instant) {
        let started = stopwatch();
        self.changed = self.plan_changed(inputs, now);
        if self.changed.is_some() {
            self.full_plan_duration = None;
            // The tests run a build with this check, so each of their rounds tries the shortcut against the long way.
            debug_assert_eq!(self.difference_from_full_plan(inputs), None);
            return;
        }
        self.plan_all(inputs);
        let duration = stopwatch() - started;
        let pause = (duration * FULL_PLAN_PAUSE_FACTOR).clamp(SHORTEST_FULL_PLAN_PAUSE, LONGEST_FULL_PLAN_PAUSE);
        self.full_plan_duration = Some(duration);
        self.full_plan_due = now.instant + pause;
    }

    /// Returns the objects that were planned again, or `None` if the whole fleet must be.
    fn plan_changed(&mut self, inputs: &Inputs, now: Now) -> Option<BTreeSet<Identity>> {
        let changed = self.changed.take()?;
        let are_few = changed.len() <= FEW_CHANGES.max(self.plan.bindings.len() / 2);
        if !are_few || self.full_plan_due <= now.instant || self.aggregated.pending {
            return None;
        }
        plan::replan(inputs, &mut self.plan, changed, &mut self.cache)
    }

    fn plan_all(&mut self, inputs: &Inputs) {
        let earlier_clusters = std::mem::take(&mut self.plan).clusters;
        self.plan = plan::plan(inputs, &mut self.cache);
        // Maps that share their unchanged nodes are quick to compare, here and in the members' tasks.
        for (name, planned) in &mut self.plan.clusters {
            if let Some(earlier) = earlier_clusters.get(name) {
                map::rebase(&earlier.work_set.works, &mut planned.work_set.works);
            }
        }
    }

    fn difference_from_full_plan(&self, inputs: &Inputs) -> Option<String> {
        // A script's or webhook's answer can come between the two plans.
        if !inputs.desired.customizations.is_empty() || !inputs.desired.webhooks.is_empty() {
            return None;
        }
        let full_plan = tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
            plan::plan(inputs, &mut PlanCache::default())
        });
        self.plan.difference_from(&full_plan, inputs.observed)
    }

    /// Returns whether any binding has changed. The planner reads bindings, so those are marked for the next round.
    pub fn aggregate(
        &mut self,
        members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
        interpreter: &Interpreter,
    ) -> bool {
        let earlier = self.aggregated.bindings.clone();
        self.aggregated.update(&self.plan, members, interpreter, self.changed.as_ref());
        let mut changed = BTreeSet::new();
        let mut has_placement_changed = false;
        for (key, new) in map::changes(&earlier, &self.aggregated.bindings) {
            changed.insert(key.identity.clone());
            let old_placement = earlier.get(key).map(|old| &old.spec.clusters);
            has_placement_changed |= old_placement != new.map(|new| &new.spec.clusters);
        }
        let has_changed = !changed.is_empty();
        // A placement that has just changed bears on capacity, and so on other templates.
        self.changed = if has_placement_changed { None } else { Some(changed) };
        has_changed
    }
}
