//! A drill says what the real loss then does.

use super::shop::{Shop, on, serving};
use super::world::World;
use super::*;
use crate::review::{drill, explain};

/// The drill as `flotilla drill` runs it: offline, from the published status, and again at each timer.
fn drill(world: &World, lost: &BTreeSet<String>) -> Value {
    let published = Observed { live: BTreeMap::new(), ..world.bench.observed.clone() };
    let desired = world.bench.desired.clone();
    let mut bench = Bench { desired, observed: published, second: world.bench.second, ..Bench::default() };
    let before = bench.plan();
    bench.options.explain = drill::affected(&before, lost).map(|(key, _)| key.identity.clone()).collect();
    bench.options.unpaced = true;
    drill::mark_lost(&mut bench.observed, lost, at_second(bench.second));
    let mut traces = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..100 {
        let mut plan = bench.plan();
        for (key, trace) in std::mem::take(&mut plan.traces) {
            traces.entry(key).or_default().push(trace);
        }
        let Some(wake_at) = plan.wake_at else {
            return json!(drill::judge(&bench.desired, "a test", lost, &before, &plan, &traces));
        };
        bench.second += 1;
        while at_second(bench.second) < wake_at {
            bench.second += 1;
        }
    }
    panic!("the drill does not end")
}

fn reachable_by_cluster(world: &World, shop: &Shop) -> Value {
    let mut counts = BTreeMap::<String, usize>::new();
    for ((cluster, _), count) in world.reachable(shop.app) {
        *counts.entry(cluster).or_default() += count;
    }
    json!(counts)
}

/// Drills a world that is at rest, loses the clusters, and compares the replicas that can be reached. Returns the drill.
#[track_caller]
pub fn assert_drill_equals_loss(world: &mut World, shops: &[Shop], lost: &[&str]) -> Value {
    let lost = BTreeSet::from_iter(lost.iter().map(|name| name.to_string()));
    let drill = drill(world, &lost);
    let before = Vec::from_iter(shops.iter().map(|shop| reachable_by_cluster(world, shop)));
    world.down.extend(lost);
    world.settle();
    for (shop, before) in shops.iter().zip(&before) {
        let mut workloads = drill["workloads"].as_array().unwrap().iter();
        let outcome = workloads.find(|outcome| outcome["template"] == shop.identity().to_string());
        let (drilled_before, drilled_after) = outcome.map_or((before, before), |its| (&its["before"], &its["after"]));
        assert_eq!(drilled_before, before, "{} before {drill}", shop.app);
        assert_eq!(*drilled_after, reachable_by_cluster(world, shop), "{} after {drill}", shop.app);
    }
    drill
}

#[test]
fn replicas_flee_to_no_paused_cluster_in_a_drill_or_a_loss() {
    for strategy in [EVENLY, BY_ROOM] {
        for (allowed, survived, after) in [("a, b, c", true, json!({"a": 4, "b": 2})), ("b, c", false, json!({"b": 3}))]
        {
            let shop = Shop::new("web", 6, &format!("{}, {strategy}", on(allowed)));
            let mut world = serving(&shop.documents());
            world.set_paused("b", true);
            let drill = assert_drill_equals_loss(&mut world, &[shop], &["c"]);
            assert_eq!(drill["survived"], survived, "{drill}");
            assert_eq!(drill["workloads"][0]["after"], after, "{drill}");
        }
    }
}

/// The second workload's later timer gives the first a round in which it may gain the paused cluster.
#[test]
fn a_drill_counts_no_duplicate_that_waits_for_a_paused_cluster() {
    let terms = "clusterAffinities: [{affinityName: first, clusterNames: [a]}, {affinityName: rest}]";
    let patient =
        format!("{terms}, clusterTolerations: [{{operator: Exists, effect: NoExecute, tolerationSeconds: 40}}]");
    let shops = [Shop::new("web", 2, terms), Shop::new("api", 2, &patient)];
    let mut world = serving(&[shops[0].documents(), shops[1].documents()].concat());
    world.set_paused("b", true);
    assert_drill_equals_loss(&mut world, &shops, &["a"]);
}

fn five_on_b(shop: &Shop) -> Vec<Value> {
    let rule = "{targetCluster: {clusterNames: [b]}, overriders: {plaintext: [{path: /spec/replicas, operator: replace, value: 5}]}}";
    let mut five = policy("web", &format!("overrideRules: [{rule}]"));
    five["kind"] = "OverridePolicy".into();
    [shop.documents(), vec![five]].concat()
}

#[test]
fn replicas_that_an_override_sets_count_in_the_binding_in_explain_and_in_a_drill() {
    for shop in [Shop::new("web", 2, &on("a, b")), Shop::new("web", 4, &format!("{}, {EVENLY}", on("a, b")))] {
        let identity = shop.identity();
        let overridden = |plan: &Plan| {
            let targets = &plan.bindings_of(&identity).next().unwrap().spec.clusters;
            Vec::from_iter(targets.iter().map(|target| (target.replicas, target.overridden_replicas)))
        };
        let mut world = serving(&five_on_b(&shop));
        world.restart();
        world.bench.options.explain.insert(identity.clone());
        let plan = world.tick();
        assert_eq!(overridden(&plan), [(2, None), (2, Some(5))]);
        let (key, trace) = plan.traces.first_key_value().unwrap();
        assert_eq!(json!(explain::explain(&plan, key, trace))["placement"], json!({"a": 2, "b": 5}));
        world.commit(&shop.documents());
        assert_eq!(overridden(&world.tick()), [(2, None), (2, None)]);

        for lost in ["a", "b"] {
            let drill = assert_drill_equals_loss(&mut serving(&five_on_b(&shop)), std::slice::from_ref(&shop), &[lost]);
            assert_eq!(drill["workloads"][0]["before"], json!({"a": 2, "b": 5}));
        }
    }
}

#[test]
fn a_copy_that_an_override_scales_to_zero_is_no_survivor() {
    let mut world = World::new(&["a", "b"], "");
    let web = deployment("web", 2);
    let idle = lab::objects::overriding("idle", &web, "b", "/spec/replicas", json!(0));
    world.commit(&[web, policy("web", "placement: {}"), idle]);
    world.run(3);
    let outcome =
        |lost: &str| drill(&world, &BTreeSet::from([lost.to_owned()])).to_string().contains("\"outcome\":\"lost\"");
    assert_eq!([outcome("a"), outcome("b")], [true, false]);
}
