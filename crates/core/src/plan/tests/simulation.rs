//! The planner over many seeded histories.

use fastrand::Rng;

use super::rollouts::{app, rollout};
use super::world::World;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const WORKLOADS: [&str; 3] = ["w0", "w1", "w2"];

/// A workload with its policy and the ConfigMap that follows it.
fn random_app(name: &str, random: &mut Rng) -> Vec<Value> {
    let (first, strategy) = (random.choice(NAMES).unwrap(), random.choice(["", EVENLY, BY_ROOM, AGGREGATED]).unwrap());
    let where_to = match random.u8(..4) {
        0 => format!("clusterAffinities: [{{affinityName: first, clusterNames: [{first}]}}, {{affinityName: rest}}]"),
        1 => format!("spreadConstraints: [{{spreadByField: cluster, maxGroups: {}}}]", random.u8(1..4)),
        2 => format!("clusterAffinity: {{clusterNames: [{first}, {}]}}", random.choice(NAMES).unwrap()),
        _ => "clusterAffinity: {}".into(),
    };
    let mut workload = deployment(name, random.u32(1..12));
    workload["spec"]["template"]["spec"]["volumes"] = json!([{"configMap": {"name": format!("{name}-config")}}]);
    vec![
        workload,
        object("ConfigMap", &format!("{name}-config")),
        policy(name, &format!("propagateDeps: true, placement: {{{where_to}, {strategy}}}")),
    ]
}

fn history(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let failback = random.bool();
    let mut world = World::new(
        &NAMES,
        &format!("enabled: true, failureThreshold: 20s, evictionTimeout: 20s, failback: {failback}"),
    );
    world.bench.checks_fresh_plans = seed.is_multiple_of(10);
    let mut apps = WORKLOADS.map(|name| random_app(name, &mut random));
    world.commit(&apps.concat());
    world.run(2);
    // Only a commit, a failback or rebuilding from stale copies may take replicas from a cluster that is up.
    let mut may_shrink = [failback; 3];
    for _ in 0..30 {
        let name = random.choice(NAMES).unwrap().to_owned();
        match random.u8(..14) {
            0 | 1 => world.down.extend([name]),
            2 | 3 => world.down.retain(|down| *down != name && random.bool()),
            4 => world.restart(),
            5 => {
                let index = random.usize(..3);
                (apps[index], may_shrink[index]) = (random_app(WORKLOADS[index], &mut random), true);
                world.commit(&apps.concat());
            }
            6 if random.u8(..4) == 0 => {
                world.forget_status();
                may_shrink = [true; 3];
            }
            _ => {}
        }
        let before = WORKLOADS.map(|name| world.counts(name));
        let assigned = world.bench.observed.bindings.clone();
        world.tick();
        for (index, name) in WORKLOADS.into_iter().enumerate() {
            let (after, up) = (world.counts(name), |cluster: &&String| !world.down.contains(*cluster));
            assert!(!after.is_empty(), "seed {seed}: {name} has no copy left");
            assert!(
                after.keys().all(|cluster| world.counts(&format!("{name}-config")).contains_key(cluster)),
                "seed {seed}: {name} lost its ConfigMap"
            );
            // A cluster that was evicted from is no survivor, though its stale copy may run for a while.
            let binding = assigned.iter().find(|(key, _)| &*key.identity.name == name).map(|(_, binding)| binding);
            let survivors = before[index].keys().filter(up).filter_map(|cluster| binding?.target(cluster));
            let had: u64 = survivors.map(|target| before[index][&target.name].min(target.replicas.into())).sum();
            let has: u64 = after.keys().filter(up).map(|cluster| after[cluster]).sum();
            assert!(may_shrink[index] || has >= had, "seed {seed}: {name} went from {:?} to {after:?}", before[index]);
        }
    }
    world.down.clear();
    let plan = world.run(14);
    assert_at_rest(&mut world, &plan, seed);
}

/// The members equal the plan, and losing what is stored causes no write.
pub fn assert_at_rest(world: &mut World, plan: &Plan, seed: u64) {
    assert_eq!(plan.problems.iter().find(|problem| problem.is_error()), None, "seed {seed}");
    for (name, planned) in &plan.clusters {
        let live = world.copies[name].iter().map(|(identity, (copy, _))| (identity, copy.digest));
        assert!(
            live.eq(planned.work_set.works.iter().map(|(identity, work)| (identity, Some(work.manifest.digest)))),
            "seed {seed}: {name} differs from the plan"
        );
    }
    let activity = (world.writes, world.deletions);
    world.restart();
    world.run(3);
    world.forget_status();
    world.run(3);
    assert_eq!((world.writes, world.deletions), activity, "seed {seed}: writes did not cease");
}

/// Stage 0 is a, stage 1 is b and c behind a gate, and the rest come last.
fn rollout_history(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut world = World::new(&NAMES, "enabled: true, failureThreshold: 20s, evictionTimeout: 20s");
    world.bench.checks_fresh_plans = seed.is_multiple_of(5);
    let staging = rollout(&format!(
        "stages: [{{name: canary, clusterAffinity: {{clusterNames: [a]}}, soak: 20s}}, \
         {{name: gated, clusterAffinity: {{clusterNames: [b, c]}}, manual: true, maxConcurrent: 1}}], deadline: 1m, onFailure: {}",
        random.choice(["Halt", "Rollback"]).unwrap()
    ));
    let commit = |world: &mut World, image: &str, replicas| {
        world.commit(&[app("w0", image, 1, ""), app("w1", image, replicas, EVENLY), vec![staging.clone()]].concat());
    };
    let (mut image, mut had, mut promoted) = ("v0".to_owned(), BTreeSet::new(), Vec::new());
    commit(&mut world, &image, 5);
    world.run(3);
    for tick in 1..60 {
        let name = random.choice(NAMES).unwrap().to_owned();
        world.loses_notes = random.u8(..8) == 0;
        match random.u8(..40) {
            0 => world.down.extend([name]),
            1..=4 => world.down.clear(),
            5 | 6 => world.restart(),
            7 => world.forget_status(),
            8 | 9 => {
                image = format!("{}{tick}", random.choice(["v", "v", "broken"]).unwrap());
                commit(&mut world, &image, random.u32(1..9));
            }
            10 => commit(&mut world, &image, random.u32(1..9)),
            11 if random.bool() => world.decide(RolloutStatus::abort),
            12..=16 => {
                world.decide(RolloutStatus::promotion);
                promoted.push(image.clone());
            }
            _ => {}
        }
        world.tick();
        for workload in ["w0", "w1"] {
            for (cluster, has) in world.fields(workload, "/spec/template/spec/containers/0/image") {
                let has = has.as_str().unwrap().to_owned();
                assert!(
                    world.counts(&format!("{workload}-{has}")).contains_key(&cluster),
                    "seed {seed}: {cluster} lacks a ConfigMap"
                );
                let before = match cluster.as_str() {
                    "a" => 0,
                    "b" | "c" => 1,
                    _ => 3,
                };
                let is_open = before == 0
                    || promoted.contains(&has)
                        && !has.starts_with("broken")
                        && NAMES[..before].iter().all(|earlier| had.contains(&(earlier.to_string(), has.clone())));
                assert!(is_open || has == "v0", "seed {seed}: {cluster} has {has} before its stage is open");
                had.insert((cluster, has));
            }
        }
    }
    (world.down, world.loses_notes) = Default::default();
    commit(&mut world, "last", 7);
    world.run(12);
    world.decide(RolloutStatus::promotion);
    let mut plan = world.run(16);
    assert_eq!(plan.rollouts.pop_first().unwrap().1.status.unwrap().state, RolloutState::Complete, "seed {seed}");
    assert_eq!(
        (world.images("w0").matches("last").count(), world.counts("w1").values().sum()),
        (5, 7u64),
        "seed {seed}"
    );
    assert_at_rest(&mut world, &plan, seed);
}

#[test]
fn some_histories_keep_the_invariants() {
    for seed in 0..20 {
        history(seed);
    }
}

#[test]
fn some_histories_of_rollouts_do_too() {
    for seed in 0..8 {
        rollout_history(seed);
    }
}

#[test]
#[ignore = "heavy: run with --ignored"]
fn thousands_of_histories_keep_the_invariants() {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for seed in 20..1500 {
                history(seed);
            }
        });
        for seed in 1500..3000 {
            history(seed);
        }
    });
}

#[test]
#[ignore = "heavy: run with --ignored"]
fn hundreds_of_histories_of_rollouts_do_too() {
    for seed in 8..200 {
        rollout_history(seed);
    }
}
