use super::shop::{A_THEN_B, QUICK_FAILOVER, Shop, assert_serves, on, serving};
use super::world::World;
use super::*;

fn world(failover: &str, documents: &[Value]) -> World {
    let mut world = World::new(&["a", "b", "c"], failover);
    world.commit(documents);
    world.run(3);
    world
}

fn web(replicas: u32, spec: &str) -> Vec<Value> {
    vec![deployment("web", replicas), policy("web", spec)]
}

fn evenly() -> Vec<Value> {
    web(6, &format!("placement: {{{EVENLY}}}"))
}

const ONE_CLUSTER: &str = "spreadConstraints: [{spreadByField: cluster, maxGroups: 1}]";

#[test]
fn nothing_moves_unless_failover_is_on() {
    let mut world = world("enabled: false", &evenly());
    world.down.insert("c".into());
    world.run(500);
    assert_eq!(world.running("web"), "a=2 b=2 c=2");
}

#[test]
fn replicas_leave_after_both_timers_and_return_only_with_failback() {
    for (failback, at_last) in [(false, "a=3 b=3"), (true, "a=2 b=2 c=2")] {
        let mut world = world(&format!("enabled: true, evictionTimeout: 60s, failback: {failback}"), &evenly());
        world.down.insert("c".into());
        world.run(9);
        assert_eq!(world.running("web"), "a=2 b=2 c=2", "30 s to be not ready, and 60 s more");
        world.run(3);
        world.down.clear();
        world.run(6);
        assert_eq!(world.running("web"), "a=3 b=3", "the stale copy goes first");
        world.run(9);
        assert_eq!(world.running("web"), at_last);
    }
}

#[test]
fn a_toleration_replaces_the_eviction_timeout() {
    let tolerant = |seconds| {
        web(
            6,
            &format!(
                "placement: {{{EVENLY}, clusterTolerations: [{{operator: Exists, effect: NoExecute, {seconds}}}]}}"
            ),
        )
    };
    for (seconds, expected) in [("tolerationSeconds: 10", "a=3 b=3 c=2"), ("", "a=2 b=2 c=2")] {
        let mut world = world("enabled: true, evictionTimeout: 60s", &tolerant(seconds));
        world.down.insert("c".into());
        world.run(if seconds.is_empty() { 100 } else { 6 });
        assert_eq!(world.running("web"), expected);
    }
}

#[test]
fn when_most_clusters_look_dead_nothing_is_evicted() {
    let mut world = world("enabled: true", &evenly());
    world.down.extend(["b".into(), "c".into()]);
    assert_says(&world.run(100), "2 of 3 clusters look dead at once");
    assert_eq!(world.running("web"), "a=2 b=2 c=2");
}

#[test]
fn the_only_cluster_that_fits_keeps_its_placement_through_hours_down() {
    let mut world =
        world("enabled: true", &web(2, &format!("placement: {{clusterAffinity: {{clusterNames: [c]}}, {EVENLY}}}")));
    world.down.insert("c".into());
    assert_says(&world.run(1000), "nowhere to fail over to");
    world.down.clear();
    world.run(10);
    assert_eq!((world.running("web"), world.deletions), ("c=2".into(), 0));
}

#[test]
fn a_drained_copy_stays_until_its_replacement_is_healthy_unless_purged_directly() {
    for (mode, meanwhile) in [("Gracefully", "a=1 b=1"), ("Directly", "b=1")] {
        let documents = web(1, &format!("placement: {{{ONE_CLUSTER}}}, failover: {{cluster: {{purgeMode: {mode}}}}}"));
        let mut world = world("enabled: true", &documents);
        world.sick.insert("b".into());
        world.clusters[0] = cluster("a", "taints: [{key: drain, effect: NoExecute}]");
        world.commit(&documents);
        world.run(1);
        assert_eq!(world.running("web"), if mode == "Directly" { "" } else { "a=1 b=1" });
        world.run(100);
        assert_eq!(world.running("web"), meanwhile);
        world.sick.clear();
        world.run(4);
        assert_eq!(world.running("web"), "b=1");
    }
}

#[test]
fn evictions_are_paced() {
    let workloads = (0..5)
        .flat_map(|n| [deployment(&format!("w{n}"), 3), policy(&format!("w{n}"), &format!("placement: {{{EVENLY}}}"))]);
    let mut world = world("enabled: true, evictionTimeout: 0s, evictionsPerMinute: 2", &workloads.collect::<Vec<_>>());
    world.down.insert("c".into());
    let left = [5, 6, 6].map(|ticks| world.run(ticks).clusters["c"].work_set.works.len());
    assert_eq!(left, [3, 1, 0]);
}

#[test]
fn a_taint_policy_taints_by_condition() {
    let rule = |status| json!([{"conditionType": "Ready", "operator": "In", "statusValues": [status]}]);
    let spec = json!({"addOnConditions": rule("False"), "removeOnConditions": rule("True"), "taints": [{"key": "down", "effect": "NoExecute"}]});
    let tainting = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "t"}, "spec": spec});
    let mut world = world("enabled: true, evictionTimeout: 1h", &[evenly(), vec![tainting]].concat());
    world.down.insert("c".into());
    assert_eq!(placed(&world.run(5), "web"), "a=3 b=3");
    world.down.clear();
    assert_eq!(world.run(5).clusters["c"].observed.taints, []);
}

#[test]
fn an_application_moves_with_its_state_and_tries_each_cluster_once() {
    let state = "statePreservation: {rules: [{aliasLabelName: example.com/from, jsonPath: '{.home}'}]}";
    let failover = format!(
        "failover: {{application: {{decisionConditions: {{tolerationSeconds: 30}}, purgeMode: Directly, {state}}}}}"
    );
    let mut world = world("", &web(1, &format!("propagateDeps: true, placement: {{{ONE_CLUSTER}}}, {failover}")));
    world.sick.insert("a".into());
    let plan = world.run(8);
    assert_eq!(world.running("web"), "b=1");
    assert_eq!(manifest(&plan, "b", "web").unwrap()["metadata"]["labels"]["example.com/from"], "a");
    world.sick.extend(["b".into(), "c".into()]);
    assert_says(&world.run(300), "stays on c, having nowhere to fail over to");
    assert_eq!((world.running("web"), world.deletions), ("c=1".into(), 2));
}

#[test]
fn with_every_store_lost_bindings_are_rebuilt_and_nothing_moves() {
    let mut world = world("enabled: true, evictionTimeout: 0s", &evenly());
    world.down.insert("c".into());
    world.run(8);
    world.down.clear();
    world.run(8);
    world.forget_status();
    world.run(8);
    assert_eq!(world.running("web"), "a=3 b=3");
}

#[test]
fn the_member_that_reports_first_does_not_change_a_placement() {
    let (duplicated, two_of_three) =
        (web(5, ""), web(5, "placement: {spreadConstraints: [{spreadByField: cluster, maxGroups: 2}]}"));
    for (before, after) in [
        (&duplicated, web(2, &format!("placement: {{{BY_ROOM}}}"))),
        (&two_of_three, two_of_three.clone()),
        (&evenly(), evenly()),
    ] {
        for is_status_lost in [false, true] {
            let outcome = |first: Option<&str>| {
                let mut world = world("", before);
                world.commit(&after);
                is_status_lost.then(|| world.forget_status());
                if let Some(name) = first {
                    world.plan_with_only(name);
                }
                world.run(5);
                world.running("web")
            };
            for first in ["a", "b", "c"] {
                assert_eq!(outcome(Some(first)), outcome(None), "{first}");
            }
        }
    }
}

#[test]
fn removing_a_policy_or_breaking_an_override_deletes_nothing() {
    let broken = yaml(
        "{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {name: o}, spec: {overriders: {plaintext: [{path: /x/y, operator: remove}]}}}",
    );
    let nowhere = web(6, "placement: {clusterAffinity: {clusterNames: [absent]}}");
    for documents in [vec![deployment("web", 6)], [evenly(), vec![broken]].concat(), nowhere] {
        let mut world = world("", &evenly());
        world.commit(&documents);
        world.run(5);
        assert_eq!(world.running("web"), "a=2 b=2 c=2");
    }
}

#[test]
fn failback_keeps_the_serving_copy_until_the_returning_one_is_healthy() {
    let mut world =
        world("enabled: true, evictionTimeout: 0s, failback: true", &web(1, &format!("placement: {{{ONE_CLUSTER}}}")));
    world.down.insert("a".into());
    world.run(8);
    world.down.clear();
    world.sick.insert("a".into());
    world.run(50);
    assert_eq!(world.running("web"), "a=1 b=1");
    world.sick.clear();
    world.run(50);
    assert_eq!(world.running("web"), "a=1");
}

#[test]
fn a_direct_purge_that_cannot_finish_is_lifted_by_changing_the_mode() {
    let purging = |mode| web(1, &format!("placement: {{{ONE_CLUSTER}}}, failover: {{cluster: {{purgeMode: {mode}}}}}"));
    let mut world = world("enabled: true, evictionTimeout: 0s", &purging("Directly"));
    world.down.insert("a".into());
    world.run(20);
    assert_eq!(world.running("web"), "a=1");
    world.commit(&purging("Gracefully"));
    world.run(2);
    assert_eq!(world.running("web"), "a=1 b=1");
}

#[test]
fn a_dependency_outlasts_a_workload_that_could_not_be_updated() {
    let using = |name: &str, spec: &str| {
        let mut documents = web(1, &format!("propagateDeps: true, {spec}"));
        documents[0]["spec"]["template"]["spec"]["volumes"] = json!([{"configMap": {"name": name}}]);
        [documents, vec![object("ConfigMap", "old"), object("ConfigMap", "new")]].concat()
    };
    let mut world = world("", &using("old", ""));
    world.commit(&using("new", "suspension: {dispatchingOnClusters: {clusterNames: [b]}}"));
    world.run(5);
    assert_eq!(world.running("old"), "b=0");
}

#[test]
fn a_drained_cluster_keeps_the_service_until_the_deployment_has_left() {
    let documents = Shop::new("web", 3, A_THEN_B).documents();
    let mut world = serving(&documents);
    world.limit_pods("b", Some(2));
    world.set_drained("a", true);
    world.commit(&documents);
    assert_serves(&mut world, "web", 3, 10);
    world.restart();
    assert_serves(&mut world, "web", 3, 3);
    assert_eq!(world.objects_on("a"), ["ConfigMap default/web", "Deployment default/web", "Service default/web"]);
    world.limit_pods("b", None);
    assert_serves(&mut world, "web", 3, 2);
    assert_eq!(world.objects_on("a"), [""; 0]);
}

#[test]
fn a_service_stays_while_its_deployment_waits_for_its_turn_to_be_evicted() {
    let shops = ["first", "second"].map(|app| Shop { namespace: app.into(), ..Shop::new(app, 2, A_THEN_B) });
    let documents = shops.map(|shop| shop.documents()).concat();
    let mut world = World::with_pods(&["a", "b"], "enabled: true, evictionsPerMinute: 1");
    world.commit(&documents);
    world.settle();
    world.set_drained("a", true);
    world.commit(&documents);
    assert_serves(&mut world, "second", 2, 5);
    assert_eq!(world.objects_on("a"), ["ConfigMap second/second", "Deployment second/second", "Service second/second"]);
    assert!(!world.objects_on("b").contains(&"Deployment second/second".into()), "its turn has not come");
    assert_serves(&mut world, "second", 2, 6);
    assert_eq!(world.objects_on("a"), [""; 0]);
}

#[test]
fn when_the_backup_is_lost_a_workload_returns_to_the_primary() {
    for strategy in ["", EVENLY, BY_ROOM] {
        let mut world = world(QUICK_FAILOVER, &web(2, &format!("placement: {{{A_THEN_B}, {strategy}}}")));
        for (down, expected) in [(Some("a"), "b=2"), (None, "b=2"), (Some("b"), "a=2"), (None, "a=2")] {
            world.down = down.into_iter().map(String::from).collect();
            assert_eq!(placed(&world.settle(), "web"), expected, "{down:?} is down");
        }
        assert_eq!(world.running("web"), "a=2");
    }
}

#[test]
fn a_cluster_that_is_down_is_the_first_to_give_replicas_up() {
    for (strategy, down, up) in [(EVENLY, "a", "b"), (EVENLY, "b", "a"), (BY_ROOM, "a", "b"), (BY_ROOM, "b", "a")] {
        let spec = format!("placement: {{{}, {strategy}}}", on("a, b"));
        let mut world = world("", &web(4, &spec));
        world.down.insert(down.into());
        world.run(5);
        world.commit(&web(1, &spec));
        assert_eq!(placed(&world.run(3), "web"), format!("{up}=1"), "{strategy}");
    }
}

#[test]
fn a_cluster_that_is_down_keeps_its_share_and_takes_no_more() {
    let weights = "replicaScheduling: {weightPreference: {staticWeightList: \
        [{targetCluster: {clusterNames: [a]}, weight: 1}, {targetCluster: {clusterNames: [b]}, weight: 1}]}}";
    for strategy in [weights, EVENLY, BY_ROOM] {
        for failover in ["", "enabled: true, evictionTimeout: 1h"] {
            let spec = format!("placement: {{{}, {strategy}}}", on("a, b"));
            let mut world = world(failover, &web(4, &spec));
            world.down.insert("b".into());
            world.run(5);
            world.commit(&web(12, &spec));
            assert_eq!(placed(&world.run(3), "web"), "a=10 b=2", "{strategy}");
            world.down.clear();
            world.settle();
            assert_eq!(world.running("web"), "a=10 b=2", "{strategy}");
        }
    }
}
