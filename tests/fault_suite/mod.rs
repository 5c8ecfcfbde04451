//! Seeded mixes of commits and faults on real API servers. A seed fixes the steps, though not their timing.

mod checks;
mod history;
mod scenario;
mod steps;

use std::collections::BTreeSet;

use crate::support::world::SandboxLock;
use crate::support::*;
use scenario::{FLAGS, Scenario};

/// Seeds in a batch run side by side, and meet each other's member restarts.
const BATCH: usize = 5;

impl Scenario {
    /// A first deployment is not staged, so it must be over before the stages are watched.
    fn deploy(&mut self) {
        self.history.change(&mut self.random);
        self.history.push(&self.world, "Deploy");
        self.start();
        self.restart_agent();
        self.daemon.as_ref().unwrap().waits_to_say("contested");
        let is_there = |member: &Member| member.has(&config_map("staged", "")) && member.has(&claim("claim-0", ""));
        eventually("every member has been deployed to", || self.world.members.iter().all(is_there));
    }

    fn take_steps(&mut self) {
        for step in steps::shuffled(&mut self.random, self.hub_url.is_some()) {
            self.taken.push(format!("{step:?}"));
            self.take(step);
            // The next step meets Flotilla at a random point of its work.
            pause(self.random.u64(50..900));
            self.check_safety();
        }
    }

    fn recover(&mut self) {
        self.heal();
        // Only a broken connection would have the process read a mended kubeconfig.
        self.daemon = None;
        self.start();
        self.history.keep_only("contested", BTreeSet::new());
        let commit = self.history.push(&self.world, "Recover");
        // An approval that is not needed would be read, and stored as spent, only by the restart below.
        let mut given: Vec<Value> = Vec::new();
        eventually(&format!("seed {}: the fleet is synced", self.seed), || {
            // Polls slowly, since each attempt fetches the status branch.
            pause(500);
            let status = self.world.status();
            let held = status["held"].as_array().cloned().unwrap_or_default();
            if status["commit"] == commit && held.iter().any(|deletion| !given.contains(deletion)) {
                let before = self.approved.len();
                self.approve("--all");
                if self.approved.len() > before {
                    given.extend(held);
                }
            }
            status["commit"] == commit && status["synced"] == true
        });
        self.check_convergence();
        self.daemon = None;
        self.world.assert_no_writes_during(|| match self.hub_url {
            Some(_) => self.world.run(&FLAGS).waits_to_say(": Synced"),
            None => drop(self.world.sync(&[]).exits(0)),
        });
        self.check_safety();
    }
}

/// `FAULT_SEEDS` is one seed, such as `17`, or a range, such as `0..50`.
#[test]
#[ignore = "heavy: run with --ignored"]
fn nothing_is_lost_whatever_fails() {
    let chosen = std::env::var("FAULT_SEEDS").unwrap_or("0..5".into());
    let seeds: Vec<u64> = match chosen.split_once("..") {
        Some((first, end)) => (first.parse().unwrap()..end.parse().unwrap()).collect(),
        None => vec![chosen.parse().unwrap()],
    };
    assert!(!seeds.is_empty());
    let _lock = SandboxLock::exclusive();
    for batch in seeds.chunks(BATCH) {
        let mut scenarios: Vec<_> = batch.iter().map(|seed| Scenario::new(*seed)).collect();
        for phase in [Scenario::deploy, Scenario::take_steps, Scenario::recover] {
            scenarios = std::thread::scope(|scope| {
                let start = |mut scenario: Scenario| {
                    let thread = std::thread::Builder::new().name(format!("FAULT_SEEDS={}", scenario.seed));
                    let run = move || {
                        phase(&mut scenario);
                        scenario
                    };
                    thread.spawn_scoped(scope, run).unwrap()
                };
                let threads: Vec<_> = scenarios.into_iter().map(start).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().expect("a seed failed; its thread's name replays it"))
                    .collect()
            });
        }
        let deletions: Vec<_> = scenarios
            .iter()
            .flat_map(|scenario| scenario.world.writes())
            .filter(|write| write.contains(" DELETE "))
            .collect();
        let of = |name: &str| deletions.iter().filter(|write| write.contains(name)).count();
        eprintln!(
            "seeds {batch:?} passed, with {} deletions: {} of claims, {} of hooks, {} by failover",
            deletions.len(),
            of("/claim-"),
            of("/migrate"),
            of("/floating")
        );
    }
}
