//! The planner's stages, in their order. Each is given only the tables of stages before it.

use super::catalog::revisions::{Catalog, Revisions};
use super::catalog::unmatched::{self, Unmatched};
use super::decide::decided::Decisions;
use super::decide::departures::{self, Departures};
use super::decide::intents;
use super::engine::{Input, Round};
use super::follow::links::{self, LinkTable};
use super::gate::authority::{self, FinalWorks, Superseded};
use super::gate::gated::Gates;
use super::gate::pass;
use super::interpret::{self, Interpretations};
use super::orders::{self, Orders};
use super::place::placed::Placements;
use super::place::queue;
use super::place::recall::{self, Recollections};
use super::render::works::{self, Renders};
use super::rollout::advance::{self, Advances};
use super::rollout::pin::{self, Pins, UnknownVersions};
use super::rollout::template_state::{self, TemplateStates};
use super::sequence::hooks::{self, HookTable};
use super::services::{self, Routes};

#[derive(Default)]
pub struct Stages {
    pub revisions: Revisions,
    unmatched: Unmatched,
    pub pins: Pins,
    unknown_versions: UnknownVersions,
    interpretations: Interpretations,
    recollections: Recollections,
    placements: Placements,
    links: LinkTable,
    renders: Renders,
    was_anything_pending: bool,
    hooks: HookTable,
    departures: Departures,
    pub decisions: Decisions,
    template_states: TemplateStates,
    pub advances: Advances,
    gates: Gates,
    superseded: Superseded,
    pub final_works: FinalWorks,
    routes: Routes,
    pub orders: Orders,
}

impl Stages {
    /// Which policies apply, and which revision each cluster gets.
    pub fn run_first(&mut self, round: &mut Round) -> Catalog {
        let head = self.revisions.run(round);
        unmatched::run(round, &mut self.unmatched, &head);
        pin::run(round, &mut self.pins, &self.revisions, &head);
        head
    }

    pub fn run(&mut self, round: &mut Round) {
        let head = &self.run_first(round);
        let pins = &self.pins;
        pin::find_unknown_versions(round, &mut self.unknown_versions, pins);

        // Where each object goes.
        interpret::run(round, &mut self.interpretations, head, pins, &self.unknown_versions);
        let interpretations = &self.interpretations;
        recall::run(round, &mut self.recollections, interpretations);
        queue::run(round, &mut self.placements, &self.recollections);
        links::run(round, &mut self.links, interpretations, &self.placements);

        // What it is there.
        works::run(round, &mut self.renders, &self.revisions.contents, &self.placements, &self.links);
        let renders = &self.renders;
        note_pending(round, &mut self.was_anything_pending);

        // What is to happen to it now.
        hooks::run(round, &mut self.hooks, renders);
        departures::run(round, &mut self.departures, head);
        let hooks = &self.hooks;
        let departures = &self.departures;
        intents::run(
            round,
            &mut self.decisions,
            intents::Earlier { head, pins, interpretations, renders, hooks, departures },
        );
        let decisions = &self.decisions;
        template_state::run(round, &mut self.template_states, decisions);
        advance::run(round, &mut self.advances, pins, &self.template_states);

        // What may really be done.
        pass::run(round, &mut self.gates, decisions, &self.links, hooks);
        let gates = &self.gates;
        authority::look_for_later_revision(round, &mut self.superseded, decisions, gates);
        authority::finish_works(round, &mut self.final_works, decisions, gates, &self.superseded);
        services::run(round, &mut self.routes, decisions, gates);
        let advances = &self.advances;
        let routes = &self.routes;
        orders::run(
            round,
            &mut self.orders,
            orders::Earlier { head, pins, interpretations, renders, hooks, decisions, advances, gates, routes },
        );
    }

    /// How much the tables keep, to show that nothing is left behind.
    #[cfg(test)]
    pub fn size(&self) -> usize {
        let by_object = [
            self.interpretations.size(),
            self.recollections.size(),
            self.placements.size(),
            self.links.size(),
            self.renders.size(),
            self.departures.size(),
            self.decisions.size(),
            self.template_states.size(),
            self.final_works.size(),
            self.routes.size(),
        ];
        let others = [
            self.revisions.size(),
            self.unmatched.size(),
            self.pins.size(),
            self.unknown_versions.size(),
            self.hooks.size(),
            self.advances.size(),
        ];
        by_object.iter().chain(&others).sum()
    }
}

/// Tells the later stages whether an earlier one waits for something.
fn note_pending(round: &mut Round, was_pending: &mut bool) {
    let is_pending = round.journal.is_pending();
    if std::mem::replace(was_pending, is_pending) != is_pending {
        round.changes.mark(Input::AnythingPending);
    }
    round.context.is_anything_pending = is_pending;
}
