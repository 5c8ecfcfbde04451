//! From a commit to the members, and back as status.

use crate::support::*;

#[test]
fn a_push_reaches_the_members_and_status_comes_back() {
    let world = World::new();
    let web = deployment("web", 6, "app:1");
    world.deploy(&[web.clone(), config_map("spare", "v")], EVENLY);
    let daemon = world.run(&["--log-format=json"]);
    let runs = |image: &str| world.members.iter().all(|member| image_of(&member.get(&web)) == image);
    eventually("the first version runs", || runs("app:1"));
    let commit = world.deploy(&[deployment("web", 6, "app:2")], EVENLY);
    eventually("status shows the new commit healthy", || {
        world.status()["commit"] == commit && world.status()["healthy"] == true
    });
    assert!(runs("app:2") && !world.members[0].has(&config_map("spare", "")));
    assert_eq!(world.replicas(&web), [Some(2); 3]);
    assert_eq!(world.binding("web")["status"]["resourceStatus"]["readyReplicas"], 6);
    assert!(world.remote_git(&["show", "flotilla/status:README.md"]).contains(&commit));
    world.git(&["revert", "--no-edit", "HEAD"]);
    world.git(&["push", "origin", "main"]);
    eventually("the revert arrives", || runs("app:1"));
    assert!(daemon.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{}", daemon.log());
    assert_eq!(daemon.stop(libc::SIGTERM), Some(0));
}

#[test]
fn hand_edits_deletions_and_a_removed_label_are_repaired() {
    let world = World::new();
    let settings = config_map("settings", "git");
    let web = deployment("web", 1, "app:1");
    let member = &world.members[0];
    world.deploy(&[settings.clone(), web.clone()], ON_MEMBER1);
    let _daemon = world.run(&[]);
    eventually("it is deployed", || member.has(&settings) && member.has(&web));
    member.edit(&settings, "data: {key: hand, extra: mine}");
    eventually("the value is back", || member.get(&settings)["data"] == json!({"key": "git", "extra": "mine"}));
    member.edit(&web, "spec: {template: {spec: {containers: [{name: app, image: hand}]}}}");
    eventually("the image is back", || image_of(&member.get(&web)) == "app:1");
    member.edit(&settings, "metadata: {labels: {flotilla.dev/fleet: null}}");
    eventually("the label is back", || member.get(&settings)["metadata"]["labels"]["flotilla.dev/fleet"] == world.name);
    member.delete(&settings);
    eventually("the object is back", || member.has(&settings));
}

#[test]
fn drift_from_while_flotilla_was_down_is_repaired() {
    let world = World::new();
    let settings = config_map("settings", "git");
    world.deploy(std::slice::from_ref(&settings), ON_MEMBER1);
    world.sync(&[]).exits(0);
    for change in ["data: {key: hand}", "data: {key: null}"] {
        world.members[0].edit(&settings, change);
        world.sync(&[]).exits(0).says("1 applied");
        assert_eq!(world.members[0].get(&settings)["data"]["key"], "git");
    }
}

#[test]
fn a_foreign_object_is_left_alone_and_reported() {
    let world = World::new();
    let theirs = world.prepared_member().create("someone", &config_map("taken", "theirs"));
    world.deploy(&[world.namespace(), config_map("taken", "ours"), config_map("free", "ours")], "");
    world
        .sync(&[])
        .exits(1)
        .says("app.json:2: error: ConfigMap")
        .says("on member1: it exists already and is not managed");
    assert_eq!(world.members[0].get(&theirs), theirs);
    assert!(world.members[0].has(&config_map("free", "")) && world.members[1].has(&theirs));
    assert!(
        world.members[0].get(&world.namespace())["metadata"]["labels"]["flotilla.dev/fleet"].is_null(),
        "used, not owned"
    );
}

#[test]
fn a_large_crd_its_namespace_and_its_resource_land_from_one_commit() {
    let world = World::new();
    let group = format!("{}.example.com", world.name);
    let mut crd = widget_crd(&group, "");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "x".repeat(700_000).into();
    let widget = |version| object(&format!("{group}/{version}"), "Widget", "w", "spec: {size: 1}");
    world.deploy(&[widget("v1"), crd.clone(), world.namespace()], ON_MEMBER1);
    world.sync(&["--wait"]).exits(0);
    assert!(world.members[0].get(&crd)["metadata"]["annotations"].to_string().len() < 500);
    let uid = world.members[0].get(&widget("v1"))["metadata"]["uid"].clone();
    world.deploy(&[widget("v2"), crd, world.namespace()], ON_MEMBER1);
    world.sync(&[]).exits(0).says("1 applied and 0 pruned");
    assert!(
        uid.is_string() && world.members[0].get(&widget("v2"))["metadata"]["uid"] == uid,
        "a new apiVersion is the same object"
    );
    world.assert_at_rest();
}

#[test]
fn a_broken_commit_changes_nothing_and_the_last_good_one_stays_active_after_a_restart() {
    let world = World::new();
    let settings = config_map("settings", "good");
    let good = world.deploy(std::slice::from_ref(&settings), "");
    world.sync(&[]).exits(0);
    world.write("app.json", &[config_map("settings", "never")]);
    world.write_text("broken.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n\tname: x\n");
    let broken = world.push("Break");
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("broken.yaml:4: error: not valid YAML")));
    assert_eq!([&world.status()["commit"], &world.status()["refusedCommit"]], [&good, &broken]);
    world.lose_state_folder();
    world.members[1].delete(&settings);
    world.sync(&[]).exits(1);
    assert_eq!(world.members[1].get(&settings)["data"]["key"], "good");
}

#[test]
fn a_second_sync_or_an_idle_run_makes_no_write_and_no_commit() {
    let world = World::alone();
    let service = object("v1", "Service", "web", "spec: {selector: {app: web}, ports: [{port: 80}]}");
    world.deploy(
        &[world.namespace(), requesting(deployment("web", 3, "app:1"), "1000m"), service, config_map("c", "v")],
        BY_ROOM,
    );
    world.sync(&["--wait"]).exits(0);
    let tip = world.status_tip();
    world.assert_at_rest();
    world.lose_state_folder();
    world.assert_at_rest();
    world.assert_no_writes_during(|| {
        let daemon = world.run(&[]);
        daemon.waits_to_say("Synced and healthy");
        for index in 0..5 {
            let pod = object(
                "v1",
                "Pod",
                &format!("p{index}"),
                "spec: {containers: [{name: a, image: a, resources: {requests: {cpu: 10m}}}]}",
            );
            world.members[0].create("someone", &pod);
            // Flotilla sums up pods at intervals, and would never count one that came and went between two sums.
            pause(500);
            world.members[0].delete(&pod);
        }
        assert_eq!(daemon.stop(libc::SIGINT), Some(0));
    });
    assert_eq!(world.status_tip(), tip);
}

#[test]
fn a_plain_folder_is_watched() {
    let mut world = World::new();
    world.repo.address = world.path("clone").display().to_string();
    world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    let _daemon = world.spawn(&["run", "--interval=1h"]);
    let has = |value: &str| world.members[0].get(&config_map("settings", ""))["data"]["key"] == value;
    eventually("the folder is deployed", || has("one"));
    world.write("app.json", &[config_map("settings", "two")]);
    eventually("the edit arrives with no commit", || has("two"));
    eventually("status is kept locally", || world.status()["synced"] == true);
}

#[test]
fn text_that_yaml_would_spoil_arrives_unchanged() {
    let world = World::new();
    let mut settings = config_map("settings", "");
    let text = "a\u{85}b\u{7f}c\u{2028}d\u{ffff}e🚀";
    settings["data"]["key"] = text.into();
    world.deploy(std::slice::from_ref(&settings), ON_MEMBER1);
    world.sync(&[]).exits(0);
    assert_eq!(world.members[0].get(&settings)["data"]["key"], text);
}

#[test]
fn a_secrets_values_appear_in_no_message_or_status() {
    let world = World::new();
    let secrets = [
        ("bad-base64", "data: {key: 'PLANTED value!'}"),
        ("bad-type", "stringData: {key: [PLANTED]}"),
        ("bad-tls", "type: kubernetes.io/tls, stringData: {k: PLANTED}"),
    ];
    world.deploy(&secrets.map(|(name, rest)| object("v1", "Secret", name, rest)), ON_MEMBER1);
    let refused = world.sync(&["--log-level=trace"]).exits(1).says("bad-base64").says("bad-type").says("data[tls.crt]");
    world.write_text(
        "secret.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  key: *PLANTED\n  b: \"PLANTED\n",
    );
    world.push("Break");
    let shown = [
        refused.stderr,
        world.sync(&[]).exits(1).says("secret.yaml:5").stderr,
        world.remote_git(&["log", "--patch", "flotilla/status"]),
    ]
    .concat();
    assert!(!shown.contains("PLANTED") && !shown.contains(&http::base64("PLANTED")[..8]), "{shown}");
}
