//! After any sequence of commits, reports and clock steps, the incremental plan equals a fresh one.
//!
//! The lab compares the two in every round. This supplies the sequences, and checks that they reach each feature.

mod repository;

use std::ops::Range;

use fastrand::Rng;
use repository::{CLUSTERS, Repository};

use super::lab::Lab;
use super::lab::charts::OLD_KUBERNETES;
use super::*;
use crate::api::approval::Collateral;
use crate::api::binding::Health;
use crate::api::progress::RolloutStatus;
use crate::map;

const ROUNDS: usize = 120;

/// What some plan must have had, as [`note_features`] names it.
const FEATURES: &str = "VariantClash Unschedulable MissingPriorityClass MissingOverride SelectsNothing ChartFailed \
    HookFailed PrerequisiteBlocked RevisionSuperseded OtherSource Complete Progressing AwaitingPromotion Halted \
    RolledBack Aborted window TooMany Protected Claims Suspended Unconfirmed InUse Recreate ScaleDown Orphan \
    TaintUntolerated ApplicationFailure Failback descheduled reserved moving pending route trace approved";

struct History {
    lab: Lab,
    random: Rng,
    repository: Repository,
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T) {
    if !set.remove(&item) {
        set.insert(item);
    }
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut history = Self { lab: Lab::new(&CLUSTERS), repository: Repository::new(random.fork()), random };
        history.lab.story.push(format!("seed {seed}"));
        history.lab.options.brake.max_count = 3;
        for member in history.lab.members.values_mut() {
            member.set_free_cpus(history.random.u32(5..40));
            member.immutable.extend(["claim".into(), "migrate".into()]);
        }
        history.commit();
        history
    }

    fn commit(&mut self) {
        self.repository.write(&mut self.lab);
        if let Err(problems) = self.lab.commit() {
            panic!("{:?} after {}", problems.iter().find(|problem| problem.is_error()), self.lab.story.join("; "));
        }
    }

    /// Members act and the clock moves only in some rounds, so that neither can hide a read that was not recorded.
    fn round(&mut self) {
        let event = match self.random.u8(..20) {
            0..=4 => self.change_git(),
            5..=7 => self.change_member(),
            8 | 9 => self.change_reconciler(),
            10 => self.recover(),
            _ => String::new(),
        };
        self.lab.second += self.random.choice([0, 0, 0, 0, 1, 5, 10, 10, 10, 30, 90, -25]).unwrap();
        self.lab.story.push(format!("{} {event}", self.lab.second));
        self.lab.round();
        if self.random.u8(..5) == 0 {
            return;
        }
        for name in Vec::from_iter(self.lab.plan().clusters.keys().cloned()) {
            if self.random.u8(..5) > 0 {
                self.lab.let_act(&name);
            }
        }
    }

    fn change_git(&mut self) -> String {
        let mut changed = Vec::new();
        for _ in 0..self.random.choice([1, 1, 1, 2, 4]).unwrap() {
            changed.push(self.repository.change(self.random.choice(["", "", "image", "presence"]).unwrap()));
        }
        self.commit();
        format!("commit {}", changed.join(", "))
    }

    fn change_member(&mut self) -> String {
        let random = &mut self.random;
        let now = self.lab.now();
        let name = random.choice(CLUSTERS).unwrap();
        let member = self.lab.member(name);
        let Some(identity) = random.choice(member.objects.keys()).cloned() else { return String::new() };
        let event = random.u8(..20);
        match event {
            0..=2 => member.set_free_cpus(random.u32(..40)),
            3 | 4 => member.is_down = !member.is_down,
            5 => member.status.paused = Some("test".into()),
            6 => member.loses_notes = true,
            7 => member.state.source = Some("theirs".into()),
            8 => member.status.kubernetes_version = OLD_KUBERNETES.into(),
            9 => {
                let mut served = vec![json!({"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]})];
                if random.bool() {
                    served.push(json!({"groupVersion": "example.com/v1",
                        "resources": [{"name": "widgets", "kind": "Widget", "namespaced": true}]}));
                }
                let apis = json!({"apiEnablements": served, "unknownApiGroups": ["", "batch", "flotilla.dev"]});
                member.status.apis = serde_json::from_value(apis).unwrap();
            }
            10 => toggle(&mut member.state.unknown_kinds, identity.kind.clone()),
            11 => toggle(&mut member.slow, identity.name.to_string()),
            12 | 13 => member.delete_by_hand(&identity.name),
            14 => member.edit_copy(&identity, |copy| copy.paused = !copy.paused),
            15 => member.edit_copy(&identity, |copy| copy.digest = None),
            16 => {
                let collateral = Collateral { count: random.usize(..3), ..Collateral::default() };
                member.collateral.insert(random.choice(["shop", "db", "gadget"]).unwrap().into(), collateral);
            }
            _ => {
                let workloads = member.objects.keys().filter(|identity| &*identity.kind.kind == "Deployment");
                let Some(stuck) = random.choice(Vec::from_iter(workloads.cloned())) else { return String::new() };
                member.slow.insert(stuck.name.to_string());
                member.edit_copy(&stuck, |copy| {
                    copy.health = Health::Unhealthy;
                    copy.status = json!({"readyReplicas": 0});
                });
                map::set(&mut member.state.unschedulable, &stuck, Some(vec![now; random.usize(..3)]));
            }
        }
        format!("event {event} on {name} with {identity}")
    }

    fn change_reconciler(&mut self) -> String {
        let random = &mut self.random;
        let lab = &mut self.lab;
        let chart = random.choice(["r0", "r1", "v2", "v3"]).unwrap().to_owned();
        let rollout = random.choice(Vec::from_iter(lab.plan().rollouts.keys().cloned()));
        let commit = random.choice(Vec::from_iter(lab.history.keys().cloned())).unwrap();
        let event = random.u8(..22);
        match (event, rollout) {
            (0 | 1, _) => toggle(&mut lab.charts().pending, chart),
            (2, _) => toggle(&mut lab.charts().failing, chart),
            (3..=6, Some(rollout)) => lab.decide(&rollout, RolloutStatus::promotion),
            (7 | 8, Some(rollout)) => lab.decide(&rollout, RolloutStatus::abort),
            (9, _) => lab.options.brake.max_count = random.usize(1..6),
            (10, _) => {
                lab.restart();
                lab.member(random.choice(CLUSTERS).unwrap()).is_unheard = true;
            }
            (11 | 17, _) => lab.restart_unconfirmed(&commit),
            (12, _) => lab.observed.bindings.clear(),
            (13, _) if *commit != *lab.options.commit => {
                lab.history.remove(&commit);
            }
            (14..=16, _) => {
                let known = lab.plan().bindings.keys().map(|key| key.identity.clone());
                lab.options.explain = known.filter(|_| random.u8(..4) == 0).collect();
            }
            _ => lab.approve(|_| random.u8(..4) > 0),
        }
        format!("event {event} in the reconciler")
    }

    /// Ends some of the troubles, so that they do not pile up until nothing moves.
    fn recover(&mut self) -> String {
        for member in self.lab.members.values_mut() {
            member.is_unheard = false;
            if self.random.bool() {
                member.is_down = false;
                member.loses_notes = false;
                member.slow.clear();
                member.state.source = None;
                member.state.unknown_kinds.clear();
                member.status.paused = None;
                member.status.apis = Default::default();
                member.status.kubernetes_version = "v1.34.0".into();
            }
        }
        if self.random.bool() {
            self.lab.confirm();
            self.lab.charts().pending.clear();
            self.lab.charts().failing.clear();
        }
        "recovery".into()
    }
}

fn note_features(plan: &Plan, seen: &mut BTreeSet<String>) {
    let mut note = |is_there: bool, feature: &str| {
        if is_there {
            seen.insert(feature.into());
        }
    };
    note(plan.pending, "pending");
    note(plan.traces.values().any(|trace| !trace.notes.is_empty()), "trace");
    for problem in &plan.problems {
        note(true, &format!("{:?}", problem.code));
    }
    for status in plan.rollouts.values().filter_map(|rollout| rollout.status.as_ref()) {
        note(true, &format!("{:?}", status.state));
        note(status.clusters().any(|cluster| cluster.waiting_for.contains("window")), "window");
    }
    for binding in plan.bindings.values().map(|bound| &bound.binding) {
        note(binding.spec.moving.is_some(), "moving");
        note(binding.spec.clusters.iter().any(|target| target.reserved.is_some()), "reserved");
        note(binding.spec.descheduled_at.is_some(), "descheduled");
        for eviction in binding.evictions() {
            note(true, &format!("{:?}", eviction.reason));
        }
    }
    for planned in plan.clusters.values() {
        let orders = &planned.work_set;
        note(!planned.imports.routes.is_empty(), "route");
        note(orders.notes.as_ref().is_some_and(|notes| !notes.approvals.granted.is_empty()), "approved");
        note(orders.removals.values().any(|removal| removal.mode == RemovalMode::Orphan), "Orphan");
        for (_, reason) in &planned.held {
            note(true, format!("{reason:?}").split([' ', '(']).next().unwrap());
        }
        for held in planned.held_deletions() {
            note(true, &format!("{:?}", held.deletion.action));
        }
    }
}

/// Returns the features that the histories have reached.
fn check(seeds: Range<u64>) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    let mut rounds = 0;
    let mut small_rounds = 0;
    for seed in seeds {
        let mut history = History::new(seed);
        for _ in 0..ROUNDS {
            history.round();
            let planned = std::mem::take(&mut history.lab.cost).objects.len();
            rounds += 1;
            small_rounds += usize::from(planned * 2 < history.lab.plan().bindings.len());
            note_features(history.lab.plan(), &mut seen);
        }
    }
    assert!(small_rounds * 2 > rounds, "only {small_rounds} of {rounds} rounds planned less than half of the objects");
    seen
}

#[test]
fn the_incremental_plan_equals_a_fresh_one() {
    check(0..3);
}

#[test]
#[ignore = "heavy: run with --ignored"]
fn it_does_in_histories_that_reach_every_feature() {
    let other_half = std::thread::spawn(|| check(3..23));
    let seen = &check(23..43) | &other_half.join().unwrap();
    let missed: Vec<_> = FEATURES.split_whitespace().filter(|feature| !seen.contains(*feature)).collect();
    assert!(missed.is_empty(), "no history has reached {missed:?}");
}
