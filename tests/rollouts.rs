//! Staged rollouts, ordering and moves on real members. The rules themselves are tested with the planner.

use std::sync::{Arc, Mutex};

use crate::support::http::Server;
use crate::support::*;

const STAGES: &str = "stages: [{name: canary, clusterAffinity: {clusterNames: [member1]}, soak: 2s}, \
                      {name: second, clusterAffinity: {clusterNames: [member2]}, manual: true}]";

fn web(image: &str) -> Value {
    with(deployment("web", 3, image), "spec: {template: {spec: {volumes: [{name: c, configMap: {name: settings}}]}}}")
}

fn deploy(world: &World, image: &str) -> String {
    world.write("settings.json", &[config_map("settings", image)]);
    world.deploy(&[web(image)], &format!("propagateDeps: true, {EVENLY}"))
}

fn staged(spec: &str) -> World {
    let world = World::new();
    world.prepared_member();
    world.write("rollout.json", &[rollout_policy("web", &[web("")], spec)]);
    deploy(&world, "v1");
    world.sync(&["--wait"]).exits(0);
    world
}

fn images(world: &World) -> [Value; 3] {
    world.members.each_ref().map(|member| image_of(&member.get(&web(""))).clone())
}

/// The images that each member has been sent, without repeats.
fn history(world: &World) -> [String; 3] {
    world.proxies.each_ref().map(|proxy| {
        let writes = proxy
            .requests()
            .into_iter()
            .filter(|request| request.method == "PATCH" && request.path.contains("/deployments/"));
        let mut images: Vec<_> = writes
            .map(|write| image_of(&serde_json::from_slice(&write.body).unwrap()).as_str().unwrap().to_owned())
            .collect();
        images.dedup();
        images.join(" ")
    })
}

#[track_caller]
fn reaches(world: &World, commit: &str, state: &str) {
    eventually(&format!("the rollout is {state}"), || {
        let status = world.status();
        status["commit"] == commit && status["rollouts"][format!("{}/web", world.name)]["state"] == state
    });
}

fn decide(world: &World, verb: &str) {
    world.flotilla(&["rollout", verb, "--by=release-desk"]).exits(0);
}

#[test]
fn sync_waits_for_a_near_deadline_beside_an_error() {
    let world = staged(&format!("{STAGES}, deadline: 15s, onFailure: Rollback"));
    let unplaceable = config_map("unplaceable", "v");
    let nowhere = named_policy(&unplaceable, "placement: {clusterAffinity: {clusterNames: [nowhere]}}");
    world.write("unplaceable.json", &[unplaceable, nowhere]);
    deploy(&world, "broken");
    world.sync(&[]).exits(1).says("unplaceable").says("is rolled back");
    assert_eq!(images(&world), ["v1", "v1", "v1"]);
}

#[test]
fn a_bad_image_reaches_the_canary_only_and_its_fix_passes_every_stage_in_order() {
    let mut world = staged(&format!("{STAGES}, deadline: 15s, onFailure: Rollback"));
    let told = Arc::new(Mutex::new(Vec::new()));
    let log = told.clone();
    let forge = Server::tls(move |request| {
        log.lock().unwrap().push((request.path.clone(), serde_json::from_slice::<Value>(&request.body).unwrap()));
        Some((201, String::new(), b"{}".into()))
    });
    let last_status = |commit: &str| {
        told.lock().unwrap().iter().rfind(|(path, _)| path.ends_with(commit)).map(|(_, body)| body["state"].clone())
    };
    world.repo.trust(&forge.certificate);
    world.repo.set_env("FLOTILLA_FORGE_TOKEN", "token");
    let _daemon = world.run(&["--forge=gitea", &format!("--forge-url={}", forge.url()), "--forge-repo=team/fleet"]);

    let bad = deploy(&world, "broken");
    reaches(&world, &bad, "RolledBack");
    eventually("the commit has failed", || last_status(&bad) == Some(json!("failure")));
    eventually("the canary is back", || {
        images(&world) == ["v1"; 3] && world.members[0].get(&config_map("settings", ""))["data"]["key"] == "v1"
    });

    let fix = deploy(&world, "v2");
    let planned = world.flotilla(&["plan", "--base=HEAD~"]).stdout;
    assert!(
        planned.contains("/web: canary (member1; soaking 2s) → second (member2; after promotion) → others (member3)"),
        "{planned}"
    );
    reaches(&world, &fix, "AwaitingPromotion");
    assert_eq!((images(&world), last_status(&fix)), (["v2", "v1", "v1"].map(Value::from), Some(json!("pending"))));
    let shown = world.flotilla(&["status"]).exits(0).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("promotion") && shown.contains("stage second") && shown.contains("Rolling out"), "{shown}");
    decide(&world, "promote");
    reaches(&world, &fix, "Complete");
    eventually("the commit has succeeded", || last_status(&fix) == Some(json!("success")));
    assert_eq!(history(&world), ["v1 broken v1 v2", "v1 v2", "v1 v2"]);
    assert!(
        world
            .flotilla(&["rollout", "status", "web"])
            .exits(0)
            .stdout
            .contains("promoted to second by release-desk at ")
    );
    world.flotilla(&["rollout", "abort", "web", "--by=x"]).exits(1).says("is complete");
    world.flotilla(&["rollout", "promote", "absent"]).exits(2).says("/web");
}

#[test]
fn killing_flotilla_at_any_stage_neither_skips_nor_repeats_one() {
    let world = staged(STAGES);
    let commit = deploy(&world, "v2");
    let inventory_writes = || world.writes().iter().filter(|write| write.contains("inventory")).count();
    // Each run lasts until its next write to an inventory, which is every step of a rollout.
    let stumble_until = |state: &str| {
        let is_there = || {
            Some(world.status())
                .is_some_and(|status| status["commit"] == commit && status["rollouts"].to_string().contains(state))
        };
        for _ in 0..30 {
            let before = inventory_writes();
            let daemon = world.run(&[]);
            eventually("it takes a step", || inventory_writes() > before || is_there());
            drop(daemon);
            world.lose_state_folder();
            if is_there() {
                return;
            }
        }
        panic!("it is never {state}");
    };
    stumble_until("AwaitingPromotion");
    assert_eq!(history(&world), ["v1 v2", "v1", "v1"]);
    decide(&world, "promote");
    stumble_until("Complete");
    assert_eq!(history(&world), ["v1 v2"; 3]);
    world.sync(&["--wait"]).exits(0);
    world.assert_at_rest();
}

#[test]
fn a_waiting_cluster_is_repaired_from_a_commit_that_was_force_pushed_away() {
    let mut world = World::new();
    let _server = crate::remotes::serve_over_https(&mut world.repo);
    world.write("rollout.json", &[rollout_policy("web", &[web("")], STAGES)]);
    world.repo.set_env("FLOTILLA_GIT_TOKEN", crate::remotes::TOKEN);
    let first = deploy(&world, "v1");
    world.sync(&[]).exits(0);
    world.git(&["update-ref", "-d", "HEAD"]);
    let second = deploy(&world, "v2");
    world.lose_status_branch();
    world.lose_state_folder();
    world.remote_git(&["gc", "--prune=now"]);
    world.members[2].delete(&config_map("settings", ""));
    world.members[1].edit(&web(""), "spec: {template: {spec: {containers: [{name: app, image: edited}]}}}");
    world.sync(&[]).exits(1).says("member2 waits for promotion");
    assert_eq!(images(&world), ["v2", "v1", "v1"]);
    assert_eq!(world.members[2].get(&config_map("settings", ""))["data"]["key"], "v1");
    assert_eq!(world.binding("web")["spec"]["heldAt"], json!({"member2": first, "member3": first}));

    world.push("A commit that Flotilla has not seen");
    world
        .flotilla(&["rollout", "promote", "--repo", &world.address, "--by=x"])
        .exits(1)
        .says("wait for Flotilla to catch up");
    world.git(&["push", "--force", "origin", &format!("{second}:main")]);
    let decide = |verb| world.flotilla(&["rollout", verb, "--repo", &world.address, "--by=release-desk"]).exits(0);
    decide("abort");
    world.sync(&[]).exits(1).says("was aborted by release-desk");
    assert_eq!(images(&world), ["v1"; 3]);
    for code in [1, 0] {
        decide("promote");
        world.sync(&[]).exits(code);
    }
    assert_eq!(images(&world), ["v2"; 3]);
    assert_eq!(world.remote_git(&["for-each-ref", "--format=%(objectname)", "refs/flotilla"]), second);
}

#[test]
fn a_member_that_is_rebuilt_while_flotilla_is_stopped_gets_the_last_good_version() {
    let world = staged(&format!("{STAGES}, deadline: 2s"));
    deploy(&world, "broken");
    world.sync(&[]).exits(1).says("was not healthy on member1");
    for index in [1, 2] {
        world.empty_member(index, &[("apps/v1", "Deployment"), ("v1", "ConfigMap")]);
    }
    world.sync(&[]).exits(1);
    assert_eq!(history(&world), ["v1 broken", "v1", "v1"]);
    assert_eq!(images(&world), ["broken", "v1", "v1"]);
}

#[test]
fn a_commit_that_leaves_its_manifests_alone_does_not_retry_a_rollout() {
    let world = staged(&format!("{STAGES}, deadline: 8s, onFailure: Rollback"));
    let bad = deploy(&world, "broken");
    let _daemon = world.run(&[]);
    reaches(&world, &bad, "RolledBack");
    eventually("the canary is back", || history(&world)[0] == "v1 broken v1");
    world.write_text("README.md", "Nothing here is deployed.");
    reaches(&world, &world.push("Add a README"), "RolledBack");
    assert_eq!(history(&world), ["v1 broken v1", "v1", "v1"]);
    decide(&world, "promote");
    eventually("a person has it tried again", || history(&world)[0].starts_with("v1 broken v1 broken"));
}

/// v2 is on the canary. It is promoted to member2, which is paused and so has not got it yet.
fn promoted_to_a_paused_member() -> World {
    let manual = |name| format!("{{name: {name}, clusterAffinity: {{clusterNames: [{name}]}}, manual: true}}");
    let canary = "{name: canary, clusterAffinity: {clusterNames: [member1]}}";
    let world = staged(&format!("stages: [{canary}, {}, {}]", manual("member2"), manual("member3")));
    deploy(&world, "v2");
    world.sync(&[]).exits(1);
    world.flotilla(&["pause", "-C", "member2"]).exits(0);
    decide(&world, "promote");
    world.sync(&[]).exits(1);
    assert_eq!(images(&world), ["v2", "v1", "v1"]);
    world
}

#[test]
fn promoting_twice_opens_one_stage() {
    let world = promoted_to_a_paused_member();
    decide(&world, "promote");
    world.flotilla(&["resume", "-C", "member2"]).exits(0);
    let run = world.sync(&[]);
    assert_eq!(images(&world), ["v2", "v2", "v1"]);
    run.exits(1).says("member3 waits for promotion");
}

#[test]
fn a_version_that_is_reverted_and_pushed_again_needs_a_new_promotion() {
    let world = promoted_to_a_paused_member();
    deploy(&world, "v1");
    world.flotilla(&["resume", "-C", "member2"]).exits(0);
    world.sync(&["--wait"]).exits(0);
    deploy(&world, "v2");
    world.sync(&[]).exits(1);
    assert_eq!(images(&world), ["v2", "v1", "v1"]);
}

#[test]
fn a_chart_in_a_folder_is_staged_with_its_hooks() {
    let mut world = World::new();
    let shop = release("shop", "chart: {path: charts/shop}");
    world.repo.address = ".".into();
    world.write("app.json", &[shop.clone(), rollout_policy("web", std::slice::from_ref(&shop), STAGES)]);
    world.write("policy.json", &[policy("app", &[shop], "")]);
    let is = |state: &str| world.status()["rollouts"].to_string().contains(state);
    crate::charts::write_full_chart(&world, "1.0.0");
    let _daemon = world.run(&[]);
    eventually("it is installed", || world.status()["healthy"] == true && is("Complete"));
    crate::charts::write_full_chart(&world, "2.0.0");
    eventually("the canary has passed", || is("AwaitingPromotion"));
    world.members[2].delete(&web(""));
    eventually("the old version is repaired", || images(&world) == ["app:2.0.0", "app:1.0.0", "app:1.0.0"]);
    assert_eq!(world.members.each_ref().map(|member| member.has(&job("announce", ""))), [true, false, false]);
    decide(&world, "promote");
    eventually("it is everywhere", || is("Complete") && images(&world) == ["app:2.0.0"; 3]);
    assert!(world.members[2].has(&job("announce", "")));
}

#[test]
fn moving_ten_replicas_never_leaves_fewer_than_ten_ready() {
    let world = World::new();
    let web = deployment("web", 10, "app:1");
    let place = |weights: &[(&str, u32)]| {
        let rules =
            weights.iter().map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}));
        let scheduling =
            format!("replicaScheduling: {{weightPreference: {{staticWeightList: {}}}}}", json!(Vec::from_iter(rules)));
        world.deploy(std::slice::from_ref(&web), &format!("placement: {{{scheduling}}}"));
        world.sync(&["--wait"]).exits(0);
        world.replicas(&web)
    };
    // A replica counts only while it is both ready and wanted. The source is read first, so no gap can be missed.
    let ready = |member: &Member| {
        let live = member.get(&web);
        live["status"]["readyReplicas"].as_u64().min(live["spec"]["replicas"].as_u64()).unwrap_or(0)
    };
    place(&[("member1", 1)]);
    for (weights, source, expected) in [
        (&[("member2", 1)][..], 0, [None, Some(10), None]),
        (&[("member1", 9), ("member2", 1)], 1, [Some(9), Some(1), None]),
    ] {
        std::thread::scope(|scope| {
            let moving = scope.spawn(|| assert_eq!(place(weights), expected));
            while !moving.is_finished() {
                let on_source = ready(&world.members[source]);
                let on_destination = ready(&world.members[1 - source]);
                assert!(on_source + on_destination >= 10, "{on_source} + {on_destination}");
                // Polls often, since a gap would be short.
                pause(20);
            }
        });
    }
}

#[test]
fn a_deployment_waits_for_its_migration_and_is_deleted_first() {
    let world = World::new();
    let migration = |image: &str| {
        let mut migration =
            with(job("migrate", "backoffLimit: 0"), "metadata: {annotations: {flotilla.dev/recreate: 'true'}}");
        migration["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        migration
    };
    let web =
        |image| with(deployment("web", 1, image), "metadata: {annotations: {flotilla.dev/depends-on: Job/migrate}}");
    world.deploy(&[migration("v1"), web("v1")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[migration("broken"), web("v2")], ON_MEMBER1);
    world.sync(&[]).exits(1).says("/migrate, which has failed on member1");
    assert_eq!(images(&world)[0], "v1");
    world.deploy(&[migration("v2"), web("v2")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    assert_eq!(
        (&images(&world)[0], &world.members[0].get(&migration(""))["status"]["succeeded"]),
        (&json!("v2"), &json!(1))
    );

    world.members[0].edit(&web(""), "metadata: {finalizers: [example.com/wait]}");
    world.deploy(&[config_map("anchor", "v")], ON_MEMBER1);
    let daemon = world.run(&[]);
    daemon.waits_to_say("it is terminating");
    assert!(world.members[0].has(&migration("")));
    world.members[0].edit(&web(""), "metadata: {finalizers: []}");
    eventually("the Job follows", || !world.members[0].has(&migration("")));
}

#[test]
fn a_checkpoint_too_large_for_a_config_map_is_stored_read_back_and_shrinks_again() {
    const POLICIES: usize = 3500;
    let mut world = World::new();
    let address = world.pull_member3();
    world.write_objects("clusters.json", &[cluster("member1"), agent::pull_cluster("member3")]);
    let members = [&world.members[0], &world.members[2]];
    let inventory_on = |member: &Member| {
        let records = Member { namespace: "kube-system".into(), ..member.clone() };
        records.get(&config_map(&format!("flotilla-record-inventory-{}", world.name), ""))
    };
    let deploy = |policies: usize, value: &str| {
        let settings = [config_map("settings", value)];
        let mut policy = rollout_policy("", &settings, "stages: [{name: all}]");
        let mut all = Vec::new();
        for number in 0..policies {
            policy["metadata"]["name"] = format!("{}-{number}", "a-long-name".repeat(16)).into();
            all.push(policy.clone());
        }
        world.write("rollouts.json", &all);
        world.deploy(&settings, "placement: {}");
        eventually("it is applied", || members.iter().all(|member| member.get(&settings[0])["data"]["key"] == value));
    };
    let start = || (world.run(&[&world.without_member3()]), world.start_agent(&format!("http://{address}")));

    world.push("Add the clusters");
    let running = start();
    deploy(POLICIES, "v1");
    for member in members {
        eventually("it is compressed", || inventory_on(member)["binaryData"]["inventory.json.zst"].is_string());
    }

    drop(running);
    world.lose_state_folder();
    let _running = start();
    deploy(POLICIES, "v2");

    deploy(1, "v3");
    for member in members {
        eventually("it is plain again", || inventory_on(member)["binaryData"].is_null());
        assert!(inventory_on(member)["data"]["inventory.json"].as_str().unwrap().contains("a-long-name-0"));
    }
}
