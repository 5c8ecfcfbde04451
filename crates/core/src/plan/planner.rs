//! [`Planner`]: keeps a plan up to date, at a cost that follows what has changed.

use std::collections::BTreeSet;

use super::engine::{Context, Input, Journal, ObjectId, Round, Seen};
use super::inputs::Inputs;
use super::output::Plan;
use super::publish::publish;
use super::stages::Stages;

/// What it remembers changes how fast a plan is made, never what the plan says.
#[derive(Default)]
pub struct Planner {
    seen: Seen,
    journal: Journal,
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
    /// Makes [`Self::plan`] the plan for `inputs`. They may differ from the last ones in any way.
    pub fn update(&mut self, inputs: &Inputs) -> Planned {
        let changes = self.seen.update(inputs);
        let context = Context {
            inputs: *inputs,
            fleet: &self.seen.fleet,
            lookups: &self.seen.lookups,
            is_anything_pending: false,
        };
        let mut round = Round { context, changes, journal: &mut self.journal, jobs: 0 };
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

/// A plan from nothing.
pub fn plan(inputs: &Inputs) -> Plan {
    let mut planner = Planner::default();
    planner.update(inputs);
    planner.plan
}
