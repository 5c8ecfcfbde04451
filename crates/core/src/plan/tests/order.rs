use super::world::World;
use super::*;

fn after(mut object: Value, prerequisites: &str) -> Value {
    object["metadata"]["annotations"] = json!({"flotilla.dev/depends-on": prerequisites});
    object
}

#[test]
fn objects_come_in_order_and_go_in_reverse() {
    let chain = [
        after(deployment("app", 1), "deployment/db"),
        after(deployment("db", 1), "Deployment.apps/default/disk"),
        deployment("disk", 1),
    ];
    let rest = [deployment("other", 1), policy("all", "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]")];
    let mut world = World::new(&["a"], "");
    let mut counts = |documents: &[Value]| {
        world.commit(documents);
        [(); 3].map(|()| {
            world.tick();
            ["disk", "db", "app"].map(|name| world.counts(name).len())
        })
    };
    assert_eq!(counts(&[&chain[..], &rest].concat()), [[1, 0, 0], [1, 1, 0], [1, 1, 1]]);
    assert_eq!(counts(&rest), [[1, 1, 0], [1, 0, 0], [0, 0, 0]]);
}

#[test]
fn a_prerequisite_that_is_placed_elsewhere_counts_there() {
    let on_b = policy("db", "placement: {clusterAffinity: {clusterNames: [b]}}");
    let documents = [after(deployment("app", 1), "Deployment/db"), policy("app", ""), deployment("db", 1), on_b];
    let mut world = World::new(&["a", "b"], "");
    world.commit(&documents[..3]);
    assert_says(&world.run(3), "waits for Deployment/default/db, which is placed on no cluster");
    world.sick.insert("b".into());
    world.commit(&documents);
    world.run(3);
    assert_eq!(world.running("app"), "");
    world.sick.clear();
    world.run(2);
    assert_eq!(world.running("app"), "a=1 b=1");
}

#[test]
fn cycles_missing_targets_and_bad_names_do_not_load() {
    for (first, second, expected) in [
        (
            "Secret/two",
            "Secret/one",
            "these wait for each other: Secret default/one → Secret default/two → Secret default/one",
        ),
        ("Secret/two", "Secret/two", "these wait for each other: Secret default/two → Secret default/two"),
        ("Secret/two", "Secret/onee", "the repository has no Secret/default/onee\n  hint: did you mean `one`?"),
        ("Secret/two", "Secret/other/one", "the repository has no Secret/other/one"),
        ("Secret/two", "one", "write Kind/name"),
    ] {
        let documents =
            [cluster("a", ""), after(object("Secret", "one"), first), after(object("Secret", "two"), second)];
        let problems = load(&[("all.json", &stream(&documents))]).err().unwrap();
        assert!(problems.len() == 1 && problems[0].to_string().contains(expected), "{problems:?}");
    }
}
