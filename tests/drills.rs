//! `flotilla drill`.

use crate::support::*;

/// Six replicas of 1 CPU over a and b in the west and c in the east, each cluster with `free` CPUs.
fn drill(failover: bool, spec: &str, free: u32, loss: &[&str]) -> (Option<i32>, Value) {
    let repo = Repo::new();
    let clusters = [("a", "west"), ("b", "west"), ("c", "east")]
        .map(|(name, region)| with(cluster(name), &format!("spec: {{region: {region}}}")));
    let web = [requesting(deployment("web", 6, "app:1"), "1")];
    repo.write_objects(
        "all.json",
        &[&clusters[..], &web, &[policy("p", &web, spec), fleet(&format!("failover: {{enabled: {failover}}}"))]]
            .concat(),
    );
    repo.write_objects(
        ".observed.json",
        &clusters.map(|cluster| {
            with(cluster, &format!("status: {{resourceSummary: {{allocatable: {{cpu: {free}, pods: 99}}}}}}"))
        }),
    );
    let run = repo.flotilla(&[&["drill", "--observed=.observed.json", "-o", "json"], loss].concat());
    (run.code, run.json()["drills"].clone())
}

#[test]
fn no_command_passes_over_the_status_of_a_fleet_that_it_was_not_told_of() {
    let mut world = World::new();
    world.deploy(&[config_map("settings", "v")], "placement: {}");
    let drill = "drill --each=cluster";
    let run = |world: &World, line: &str| world.flotilla(&line.split(' ').collect::<Vec<_>>());
    run(&world, drill).exits(0).says("no status was found");
    world.sync(&[]).exits(0);
    assert_eq!(run(&world, drill).exits(0).stderr, "");

    let fleet = world.name.clone();
    let refusal = format!("holds the status of the fleet `{fleet}`, not `default`; give --fleet {fleet}");
    world.repo.set_env("FLOTILLA_FLEET", "default");
    for line in [drill, "plan", "explain configmap/settings", "render", "validate", "status", "rollout status"] {
        run(&world, line).exits(1).says(&refusal);
    }
    run(&world, &format!("{drill} {}", world.address)).exits(1).says(&refusal);
    run(&world, "validate --status-branch=another").exits(0);
}

#[test]
fn a_folders_status_is_not_passed_over_either() {
    let world = World::new();
    world.deploy(&[config_map("settings", "v")], "placement: {}");
    std::fs::remove_dir_all(world.path("clone/.git")).unwrap();
    world.flotilla(&["sync"]).exits(0);
    let words = format!("has no status, but there is one of `{}`", world.name);
    world.flotilla(&["drill", "--each=cluster", "--fleet=default"]).exits(1).says(&words);
    world.flotilla(&["validate", "--fleet=new"]).exits(0).says(&words);
}

#[test]
fn a_drill_says_what_moves_where() {
    let (code, drills) = drill(true, EVENLY, 10, &["--each", "cluster"]);
    assert_eq!((code, drills.as_array().unwrap().len()), (Some(0), 3));
    assert_eq!(
        [&drills[2]["workloads"][0]["outcome"], &drills[2]["workloads"][0]["after"]],
        [&json!("moves"), &json!({"a": 3, "b": 3})]
    );
    let (code, drills) = drill(true, "", 10, &["--fail", "region=east"]);
    assert_eq!((code, &drills[0]["workloads"][0]["outcome"]), (Some(0), &json!("reduced")));
}

#[test]
fn a_drill_fails_for_any_reason_that_leaves_a_workload_short() {
    let tolerant = "placement: {replicaScheduling: {}, clusterTolerations: [{operator: Exists}]}";
    let cases = [
        (false, EVENLY, 10, "cluster=c", 2, "failover is not enabled"),
        (true, EVENLY, 10, "region=west", 4, "most clusters are down"),
        (true, "placement: {clusterAffinity: {clusterNames: [c]}}", 10, "cluster=c", 6, "not in clusterNames"),
        (true, tolerant, 10, "cluster=c", 2, "tolerates a failed cluster"),
        (true, BY_ROOM, 2, "cluster=c", 2, "room for 0 of the 2 replicas"),
        (true, EVENLY, 2, "cluster=c", 2, "a has room for 0 more"),
        (
            true,
            &format!("{EVENLY}, failover: {{cluster: {{purgeMode: Directly}}}}"),
            10,
            "cluster=c",
            2,
            "until the evicted copy on c is gone",
        ),
    ];
    for (failover, spec, free, loss, missing, reason) in cases {
        let (code, drills) = drill(failover, spec, free, &["--fail", loss]);
        let workload = &drills[0]["workloads"][0];
        assert!(
            code == Some(1) && workload["missing"] == missing && workload["reason"].as_str().unwrap().contains(reason),
            "{reason}: {workload}"
        );
    }
}
