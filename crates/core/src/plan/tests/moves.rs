use super::shop::{A_THEN_B, Shop, assert_serves, on, serving};
use super::world::World;
use super::*;

fn weighted(replicas: u32, weights: [u32; 2]) -> Vec<Value> {
    let rules = ["a", "b"].into_iter().zip(weights).filter(|(_, weight)| *weight > 0);
    let rules: Vec<_> =
        rules.map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight})).collect();
    let spec =
        format!("placement: {{replicaScheduling: {{weightPreference: {{staticWeightList: {}}}}}}}", json!(rules));
    vec![deployment("web", replicas), policy("web", &spec)]
}

fn changed(sick: &[&str], documents: &[Value]) -> World {
    let mut world = World::new(&["a", "b"], "");
    world.commit(&weighted(10, [4, 1]));
    world.run(3);
    world.sick.extend(sick.iter().map(ToString::to_string));
    world.commit(documents);
    world.run(5);
    world
}

#[test]
fn givers_wait_for_receivers_through_restarts_and_are_reported_as_stuck() {
    for (weights, meanwhile, at_last) in [([1, 4], "a=8 b=8", "a=2 b=8"), ([0, 1], "a=8 b=10", "b=10")] {
        let mut world = changed(&["b"], &weighted(10, weights));
        world.restart();
        assert_eq!(world.run(3).problems, []);
        world.forget_status();
        assert_says(
            &world.run(62),
            "its move is stuck: after 10m it is not healthy on b, so it keeps its replicas on a",
        );
        assert_eq!(world.running("web"), meanwhile);
        world.sick.clear();
        assert_eq!((world.run(3).problems, world.running("web")), (vec![], at_last.into()));
    }
}

#[test]
fn an_unhealthy_giver_and_a_plain_scale_down_wait_for_nothing() {
    assert_eq!(changed(&["a", "b"], &weighted(10, [1, 4])).running("web"), "a=2 b=8");
    assert_eq!(changed(&["b"], &weighted(5, [4, 1])).running("web"), "a=4 b=1");
}

#[test]
fn a_duplicate_leaves_only_once_its_replacement_is_healthy() {
    let only_on = |name: &str| {
        [deployment("web", 3), policy("web", &format!("placement: {{clusterAffinity: {{clusterNames: [{name}]}}}}"))]
    };
    let mut world = World::new(&["a", "b"], "");
    world.sick.insert("b".into());
    for name in ["a", "b"] {
        world.commit(&only_on(name));
        world.run(5);
    }
    assert_eq!(world.running("web"), "a=3 b=3");
    world.sick.clear();
    world.run(3);
    assert_eq!(world.running("web"), "b=3");
}

#[test]
fn nine_ready_pods_of_ten_are_given_up_only_for_ready_ones() {
    for strategy in ["", EVENLY] {
        let shop = Shop::new("web", 10, &format!("{}, {strategy}", on("a")));
        let mut world = World::with_pods(&["a", "b"], "");
        world.limit_pods("a", Some(9));
        world.limit_pods("b", Some(8));
        world.commit(&shop.documents());
        world.settle();
        world.commit(&shop.placed(&format!("{}, {strategy}", on("b"))).documents());
        assert_serves(&mut world, "web", 9, 20);
        assert_eq!(world.objects_on("a").len(), 3);
        world.limit_pods("b", None);
        assert_serves(&mut world, "web", 9, 4);
        assert_eq!((world.objects_on("a").len(), world.counts("web").len()), (0, 1));
    }
}

#[test]
fn a_move_in_two_commits_waits_for_the_duplicate_that_the_first_added() {
    for at_last in [on("b"), format!("{}, {EVENLY}", on("a, b"))] {
        let shop = Shop::new("web", 4, &on("a"));
        let mut world = serving(&shop.documents());
        world.limit_pods("b", Some(1));
        for placement in [&on("a, b"), &at_last] {
            world.commit(&shop.placed(placement).documents());
            assert_serves(&mut world, "web", 4, 5);
        }
        world.limit_pods("b", None);
        assert_serves(&mut world, "web", 4, 6);
        assert_eq!(world.reachable("web").values().sum::<usize>(), 4);
    }
}

#[test]
fn a_duplicate_is_dropped_though_another_is_on_a_cluster_that_is_down() {
    let shop = Shop::new("web", 2, &on("a, b, c"));
    let mut world = serving(&shop.documents());
    world.down.insert("c".into());
    world.settle();
    world.commit(&shop.placed(&on("b, c")).documents());
    assert_serves(&mut world, "web", 2, 3);
    assert_eq!(world.objects_on("a"), [""; 0]);
}

#[test]
fn shares_that_become_one_duplicate_wait_until_it_has_grown() {
    let shop = Shop::new("web", 6, &format!("{}, {EVENLY}", on("a, b")));
    let mut world = serving(&shop.documents());
    world.commit(&shop.placed(&on("a")).documents());
    assert_serves(&mut world, "web", 6, 6);
    assert_eq!(world.objects_on("b"), [""; 0]);
}

#[test]
fn a_receiver_that_answers_again_replaces_nothing_until_it_is_ready() {
    let shop = Shop::new("web", 3, A_THEN_B);
    let moved = shop.placed(&on("b"));
    let renamed = Shop { name: "site".into(), ..moved.clone() };
    for (after, is_drain) in [(&moved, false), (&renamed, false), (&shop, true)] {
        let mut world = World::with_pods(&["a", "b"], "enabled: true, evictionTimeout: 1h");
        world.commit(&shop.documents());
        world.settle();
        world.set_drained("a", is_drain);
        world.commit(&after.documents());
        assert_serves(&mut world, "web", 3, 2);
        world.down.insert("b".into());
        assert_serves(&mut world, "web", 3, 6);
        world.down.clear();
        assert_serves(&mut world, "web", 3, 6);
        assert_eq!(world.objects_on("a"), [""; 0]);
    }
}
