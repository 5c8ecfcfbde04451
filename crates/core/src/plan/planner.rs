//! [`Planner`]: keeps a plan up to date, at a cost that follows what has changed.

use std::collections::BTreeSet;

use super::engine::{Changes, Context, Input, Journal, ObjectId, Round, Seen};
use super::inputs::Inputs;
use super::output::Plan;
use super::publish::publish;
use super::stages::Stages;
use crate::api::checkpoint::PinnedRevision;

/// What it remembers changes how fast a plan is made, never what the plan says.
#[derive(Default)]
pub struct Planner {
    seen: Seen,
    journal: Journal,
    /// What has changed since the last plan, as far as it has been found.
    changes: Changes,
    stages: Stages,
    plan: Plan,
}

/// What one call of [`Planner::update`] has planned.
pub struct Planned {
    /// The objects whose templates, copies, bindings or works may have changed.
    pub objects: BTreeSet<ObjectId>,
    /// A cluster or a setting has changed, which bears on every object.
    pub has_fleet_changed: bool,
    /// How many times a stage ran for a unit.
    pub jobs: usize,
}

impl Planner {
    /// Runs only as far as needed to tell which earlier revisions the plan needs. A caller that has them at hand can
    /// then add them to the inputs, and spare a plan in which every template of a rollout waits for them.
    pub fn needed_revisions(&mut self, inputs: &Inputs) -> BTreeSet<PinnedRevision> {
        let mut round = begin_round(&mut self.seen, &mut self.journal, std::mem::take(&mut self.changes), inputs);
        self.stages.run_first(&mut round);
        self.changes = round.changes;
        self.stages.pins.peek_all().flat_map(|(_, pinned)| &pinned.revisions).cloned().collect()
    }

    /// Makes [`Self::plan`] the plan for `inputs`. They may differ from the last ones in any way.
    pub fn update(&mut self, inputs: &Inputs) -> Planned {
        let mut round = begin_round(&mut self.seen, &mut self.journal, std::mem::take(&mut self.changes), inputs);
        self.stages.run(&mut round);
        publish(&mut self.plan, &self.stages, &mut round);
        for identity in &round.changes.objects {
            tracing::trace!("planning {identity}");
        }
        Planned { has_fleet_changed: round.changes.has(Input::Fleet), objects: round.changes.objects, jobs: round.jobs }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.stages.size()
    }
}

fn begin_round<'a>(
    seen: &'a mut Seen,
    journal: &'a mut Journal,
    mut changes: Changes,
    inputs: &Inputs<'a>,
) -> Round<'a> {
    seen.update(inputs, &mut changes);
    let context = Context { inputs: *inputs, fleet: &seen.fleet, lookups: &seen.lookups, is_anything_pending: false };
    Round { context, changes, journal, jobs: 0 }
}

/// A plan from nothing.
pub fn plan(inputs: &Inputs) -> Plan {
    let mut planner = Planner::default();
    planner.update(inputs);
    planner.plan
}
