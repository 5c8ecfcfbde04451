//! Seeded histories in a world with pods. No move, drain or rename lowers the number of ready replicas that can be
//! reached, no ready pod loses its ConfigMap, and each drill equals the loss that follows it.

use fastrand::Rng;

use super::drills::assert_drill_equals_loss;
use super::shop::{QUICK_FAILOVER, Shop, on};
use super::simulation::assert_at_rest;
use super::world::World;
use super::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const APPS: [&str; 2] = ["web", "api"];

/// What one app is owed.
#[derive(Default)]
struct Promise {
    /// No fewer replicas than this may be reachable.
    floor: usize,
    /// As of the last round.
    reachable: BTreeMap<(String, Identity), usize>,
}

impl Promise {
    /// The floor rises with the replicas that are ready where they belong. Those that run twice for a move do not raise
    /// it. It falls only by what a lost cluster had, or to what Git now asks for.
    fn update(&mut self, world: &World, shop: &Shop, plan: &Plan) {
        let lost = self.reachable.iter().filter(|((cluster, _), _)| !world.is_reachable(cluster));
        self.floor = self.floor.saturating_sub(lost.map(|(_, count)| count).sum());
        self.reachable = world.reachable(shop.app);

        let identity = shop.identity();
        let mut wanted = 0;
        let mut in_place = 0;
        for target in plan.bindings_of(&identity).flat_map(|binding| &binding.spec.clusters) {
            if world.is_reachable(&target.name) {
                let ready = self.reachable.get(&(target.name.clone(), identity.clone())).copied().unwrap_or(0);
                wanted += target.replicas as usize;
                in_place += ready.min(target.replicas as usize);
            }
        }
        self.floor = self.floor.min(wanted.max(shop.replicas as usize)).max(in_place);
    }
}

struct History {
    seed: u64,
    random: Rng,
    world: World,
    shops: [Shop; 2],
    promises: [Promise; 2],
    /// Printed if a check fails.
    log: Vec<String>,
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The history of seed {}:\n{}", self.seed, self.log.join("\n"));
        }
    }
}

/// Nothing ties a Service to its Deployment. Where the policy leaves a choice of clusters, the two may choose
/// differently, so the Service then goes everywhere.
fn place_at_random(shop: &mut Shop, random: &mut Rng) {
    let first = random.choice(NAMES).unwrap();
    let form = random.u8(..6);
    let where_to = match form {
        0 => format!("clusterAffinities: [{{affinityName: first, clusterNames: [{first}]}}, {{affinityName: rest}}]"),
        1 => format!("spreadConstraints: [{{spreadByField: cluster, maxGroups: {}}}]", random.u8(1..4)),
        2 => "clusterAffinity: {}".into(),
        3 => on(first),
        _ => on(&format!("{first}, {}", random.choice(NAMES).unwrap())),
    };
    shop.placement = format!("{where_to}, {}", random.choice(["", EVENLY, BY_ROOM, AGGREGATED]).unwrap());
    shop.has_service_everywhere = form < 2;
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let failover = format!("{QUICK_FAILOVER}, failback: {}, evictionsPerMinute: 2", random.bool());
        let mut world = World::with_pods(&NAMES, &failover);
        // Several renames in a row can add up to what the brake holds.
        world.bench.options.brake.free_count = usize::MAX;
        let shops = APPS.map(|app| {
            let mut shop = Shop::new(app, random.u32(1..7), "");
            place_at_random(&mut shop, &mut random);
            shop
        });
        let log = vec![failover, format!("{:?}", shops[0]), format!("{:?}", shops[1])];
        Self { seed, random, world, shops, promises: Default::default(), log }
    }

    fn commit(&mut self) {
        self.world.commit(&Vec::from_iter(self.shops.iter().flat_map(Shop::documents)));
    }

    /// A tick, and the rounds that follow at once: for its writes, and for as long as the plan asks for another.
    fn advance(&mut self) {
        let plan = self.world.tick();
        self.check(&plan);
        for _ in 0..10 {
            let plan = self.world.round();
            self.check(&plan);
            if plan.wake_at.is_none_or(|time| time > at_second(self.world.bench.second)) {
                return;
            }
        }
        panic!("the planner asks for round after round");
    }

    fn check(&mut self, plan: &Plan) {
        for (shop, promise) in self.shops.iter().zip(&mut self.promises) {
            let before = promise.reachable.clone();
            promise.update(&self.world, shop, plan);
            let Promise { floor, reachable } = promise;
            if *reachable != before {
                let each =
                    reachable.iter().map(|((on, its), count)| format!("{on}:{}/{}={count}", its.namespace, its.name));
                let second = self.world.bench.second;
                self.log.push(format!("  {second} s: {} has {}", shop.app, Vec::from_iter(each).join(" ")));
            }
            let binding = plan.bindings_of(&shop.identity()).next().map(|binding| json!(binding.spec));
            let total: usize = reachable.values().sum();
            assert!(total >= *floor, "{} has {total} of {floor} replicas: {}", shop.app, json!(binding));
        }
        assert_eq!(self.world.missing_config_maps(), [""; 0]);
    }

    fn disturb_cluster(&mut self) {
        let name = self.random.choice(NAMES).unwrap();
        let is_on = self.random.u8(..3) > 0;
        let what = self.random.choice(["down", "drained", "drained", "paused", "slow"]).unwrap();
        // Trouble ends on every cluster at once, or most would have some.
        for name in NAMES.into_iter().filter(|other| !is_on || *other == name) {
            match what {
                "down" if is_on => self.world.down.extend([name.to_owned()]),
                "down" => self.world.down.clear(),
                "drained" => self.world.set_drained(name, is_on),
                "paused" => self.world.set_paused(name, is_on),
                _ => self.world.limit_pods(name, is_on.then_some(1)),
            }
        }
        self.log.push(format!("{} is {what}", if is_on { name } else { "none" }));
        if what == "drained" {
            self.commit();
        }
    }

    fn edit_shop(&mut self, step: usize) {
        let shop = &mut self.shops[self.random.usize(..APPS.len())];
        // A successor is known by its namespace or by its name, so one of the two must stay while an earlier copy runs.
        let copies = self.world.copies.values().flat_map(|copies| copies.keys());
        let own: Vec<_> =
            copies.filter(|its| &*its.kind.kind == "Deployment" && its.name.starts_with(shop.app)).collect();
        match self.random.u8(..9) {
            0 | 1 if own.iter().all(|its| *its.namespace == shop.namespace) => {
                shop.name = format!("{}{step}", shop.app)
            }
            2 if own.iter().all(|its| *its.name == shop.name) => shop.namespace = format!("space{step}"),
            3 => shop.config_ref = if shop.config_ref == shop.app { "typo" } else { shop.app }.into(),
            4 => shop.propagates_deps = !shop.propagates_deps,
            _ => place_at_random(shop, &mut self.random),
        }
        self.log.push(format!("{shop:?}"));
        self.commit();
    }

    /// Ends all trouble, and lets every move finish.
    fn heal(&mut self) {
        self.log.push("all is well".into());
        self.world.down.clear();
        for name in NAMES {
            self.world.set_drained(name, false);
            self.world.set_paused(name, false);
            self.world.limit_pods(name, None);
        }
        for shop in &mut self.shops {
            shop.config_ref = shop.app.into();
            shop.propagates_deps = true;
        }
        self.commit();
        for _ in 0..12 {
            self.advance();
        }
        let plan = self.world.settle();
        self.check(&plan);
        for (shop, promise) in self.shops.iter().zip(&self.promises) {
            assert!(promise.floor >= shop.replicas as usize, "{} has not recovered", shop.app);
        }
        assert_at_rest(&mut self.world, &plan, self.seed);
    }

    fn drill(&mut self) {
        let [drained, paused, first, second] = [(); 4].map(|()| self.random.choice(NAMES).unwrap());
        if self.random.bool() {
            self.log.push(format!("{drained} is drained"));
            self.world.set_drained(drained, true);
            self.commit();
            self.world.settle();
        }
        self.world.set_paused(paused, true);
        let lost = if self.random.bool() { vec![first] } else { vec![first, second] };
        self.log.push(format!("{paused} is paused, and a drill loses {lost:?}"));
        assert_drill_equals_loss(&mut self.world, &self.shops, &lost);
    }

    fn run(mut self) {
        self.commit();
        for step in 0..36 {
            match self.random.u8(..12) {
                _ if step < 4 => {}
                0..=2 => self.edit_shop(step),
                3 | 4 => self.disturb_cluster(),
                5 => {
                    self.log.push("a restart".into());
                    self.world.restart();
                }
                _ => {}
            }
            self.advance();
        }
        self.heal();
        self.drill();
    }
}

/// Goes on after a failure, since several show what they have in common.
fn assert_histories_hold(seeds: impl Iterator<Item = u64>) {
    let fails = |seed: &u64| std::panic::catch_unwind(|| History::new(*seed).run()).is_err();
    let failed: Vec<_> = seeds.filter(fails).take(12).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn some_histories_keep_replicas_reachable_and_drills_true() {
    // In the last two, a receiver goes down during a move and comes back.
    assert_histories_hold((0..7).chain([83, 132]));
}

#[test]
#[ignore = "heavy: run with --ignored"]
fn many_more_histories_do_too() {
    assert_histories_hold(7..83);
}
