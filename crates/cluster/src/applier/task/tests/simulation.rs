//! Random input, failures, drift and orders of delivery. Each run must converge, with no unordered deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use flotilla_core::api::identity::Identity;
use flotilla_core::json::text;
use flotilla_core::plan::Removal;
use flotilla_core::plan::readiness::{FailureKind, ProbeFailure};

use super::discovery::KINDS;
use super::rig::{Delivery, Rig, deletion, identity};
use crate::applier::messages::Outcome;
use crate::applier::records::RecordKind;
use crate::applier::task::event::Event;

const SEEDS: u64 = 200;
const MOVES: usize = 400;

struct Simulation {
    rig: Rig,
    random: Rng,
    /// What the simulated planner wants deleted. An object with neither a work nor a place here must be left alone.
    unwanted: BTreeSet<Identity>,
    /// The uids that a removal has named, or that someone else deleted.
    may_be_gone: BTreeSet<String>,
    /// Every uid that the member has had.
    seen: BTreeSet<String>,
}

impl Simulation {
    fn any_object(&mut self) -> Identity {
        identity(self.random.choice(KINDS).unwrap(), self.random.choice(["a", "b"]).unwrap())
    }

    fn make_a_move(&mut self) {
        match self.random.u8(..100) {
            0..25 => self.rig.step(Event::Advance),
            25..43 => self.serve_a_request(),
            43..61 => self.deliver_a_result(),
            61..81 => self.deliver_a_watch_event(),
            81..84 => self.rig.now += Duration::from_millis(self.random.u64(..3000)),
            84..88 => self.plan_removals(),
            88..96 => self.change_git(),
            _ => self.disturb(),
        }
        self.seen.extend(self.uids());
    }

    fn uids(&self) -> BTreeSet<String> {
        self.rig.member.objects.values().map(|object| text(&object["metadata"]["uid"]).into()).collect()
    }

    fn serve_a_request(&mut self) {
        let Some(index) = self.random.choice(0..self.rig.requests.len()) else { return };
        let delivery = match self.random.u8(..10) {
            0 => Delivery::RequestLost,
            1 => Delivery::ReplyLost,
            _ => Delivery::Served,
        };
        self.rig.serve(index, delivery);
    }

    fn deliver_a_result(&mut self) {
        if let Some(index) = self.random.choice(0..self.rig.results.len()) {
            let result = self.rig.results.remove(index);
            self.rig.step(result);
        }
    }

    fn deliver_a_watch_event(&mut self) {
        let waiting: Vec<_> = self.rig.member.watches.values_mut().filter(|events| !events.is_empty()).collect();
        if let Some(event) = self.random.choice(waiting).and_then(|events| events.pop_front()) {
            self.rig.step(event);
        }
    }

    fn change_git(&mut self) {
        let object = self.any_object();
        self.unwanted.remove(&object);
        if self.random.u8(..10) < 6 {
            self.rig.want(&object, &self.random.u8(..3).to_string());
            return;
        }
        self.rig.change_input(|work_set, _| {
            work_set.works.remove(&object);
            work_set.removals.remove(&object);
        });
        if self.random.u8(..4) > 0 {
            self.unwanted.insert(object);
        }
    }

    /// As the planner does, from the member's last report.
    fn plan_removals(&mut self) {
        let reported = &self.rig.report.live.copies;
        let removals: BTreeMap<Identity, Removal> = reported
            .iter()
            .filter(|(identity, _)| self.unwanted.contains(*identity))
            .map(|(identity, object)| (identity.clone(), deletion(&object.uid)))
            .collect();
        self.may_be_gone.extend(removals.values().map(|removal| removal.uid.clone()));
        self.rig.change_input(|work_set, _| work_set.removals = removals);
    }

    fn disturb(&mut self) {
        let object = self.any_object();
        match self.random.u8(..16) {
            0..4 => self.rig.member.edit(&object),
            4..6 => {
                if let Some(uid) = self.rig.member.uid_of(&object) {
                    self.may_be_gone.insert(uid.into());
                }
                self.rig.member.delete(&object);
            }
            6 if self.rig.member.watches.contains_key(&Some(object.kind.clone())) => {
                self.rig.member.break_watch(&object.kind);
                self.rig.member.list(&object.kind);
            }
            7 => self.rig.pause(),
            8 => self.rig.member.delete_record(RecordKind::Writer),
            9 => self.rig.change_input(|_, settings| settings.observe_only = true),
            10 => {
                let failure = ProbeFailure { kind: FailureKind::Unreachable, message: "down".into() };
                self.rig.step(Event::Probed(Some(failure)));
            }
            _ => self.end_disturbances(),
        }
    }

    fn end_disturbances(&mut self) {
        self.rig.member.delete_record(RecordKind::Pause);
        self.rig.change_input(|_, settings| settings.observe_only = false);
        self.rig.step(Event::Probed(None));
    }

    /// What is not yet as Git wants it, if anything.
    fn difference(&self) -> Option<String> {
        let rig = &self.rig;
        for (identity, work) in &rig.input.work_set.works {
            let has_value = rig.member.value_of(identity) == work.manifest.object()["data"]["value"].as_str();
            let outcome = rig.outcome(identity);
            if !has_value || !matches!(outcome, Some(Outcome::Done(_))) {
                return Some(format!("{identity} is {:?}, with {outcome:?}", rig.member.value_of(identity)));
            }
        }
        if let Some(identity) = self.unwanted.iter().find(|identity| rig.member.objects.contains_key(identity)) {
            return Some(format!("{identity} is still there, with {:?}", rig.outcome(identity)));
        }
        let is_reported = rig.report.idle && rig.report.live.copies.keys().eq(rig.member.objects.keys());
        (!is_reported).then(|| "the report is behind".into())
    }

    /// Long enough for the longest pause in repairs.
    fn converge(&mut self) {
        self.end_disturbances();
        for _ in 0..200 {
            self.plan_removals();
            self.rig.run_for(Duration::from_secs(4));
            if self.difference().is_none() {
                return;
            }
        }
    }
}

#[test]
fn every_run_converges_and_deletes_only_what_was_ordered() {
    let mut applied = 0;
    let mut removed = 0;
    for seed in 0..SEEDS {
        // Shown if one of the rig's checks fails.
        println!("seed {seed}");
        // For the jitter of retries.
        fastrand::seed(seed);
        let mut simulation = Simulation {
            rig: Rig::new(),
            random: Rng::with_seed(seed),
            unwanted: BTreeSet::new(),
            may_be_gone: BTreeSet::new(),
            seen: BTreeSet::new(),
        };
        for _ in 0..MOVES {
            simulation.make_a_move();
        }
        simulation.converge();
        assert_eq!(simulation.difference(), None, "seed {seed}");
        let remaining = simulation.uids();
        for uid in simulation.seen.difference(&remaining) {
            assert!(simulation.may_be_gone.contains(uid), "seed {seed}: nobody ordered {uid} deleted");
        }
        applied += simulation.rig.report.applied;
        removed += simulation.rig.report.removed;
    }
    assert!(applied > 5 * SEEDS && removed > SEEDS / 2, "too little happens: {applied} applied, {removed} removed");
}
