//! One writer for each fleet.

use crate::support::process::Daemon;
use crate::support::*;

/// Another process on what could be another machine: it has its own state folder and log.
fn second(world: &World, words: &str) -> Daemon {
    let words = format!("run {} --interval=1s --state-dir=../second --listen=127.0.0.1:0 {words}", world.address);
    world.start(env!("CARGO_BIN_EXE_flotilla"), &words.split_whitespace().collect::<Vec<_>>(), "second.log")
}

fn value(member: &Member) -> Value {
    member.get(&config_map("settings", ""))["data"]["key"].clone()
}

#[test]
fn sync_beside_a_leader_passes_on_its_approval_and_waits_for_the_commit() {
    let mut world = World::new();
    let hub = format!("http://{}", world.pull_member3());
    let web = deployment("web", 3, "app:1");
    let data = claim("data", "none");
    world.deploy(&[web.clone(), data.clone()], EVENLY);
    let leader = world.run(&["--lease-duration=6s"]);
    let _agent = world.start_agent(&hub);
    eventually("it is deployed", || world.status()["synced"] == true && world.members[2].has(&data));
    let before = world.members.each_ref().map(|member| member.get(&web)["metadata"]["generation"].clone());

    world.deploy(std::slice::from_ref(&web), EVENLY);
    world.sync(&[]).exits(1).says("`flotilla run` on ").says("the kind is protected").says("nothing was written here");
    world.flotilla(&["sync", "--allow-prune", "--wait"]).exits(0).says("passed on the approval of deleting");
    assert!(!world.members.iter().any(|member| member.has(&data)));
    assert_eq!(world.members.each_ref().map(|member| member.get(&web)["metadata"]["generation"].clone()), before);
    assert!(!leader.log().contains("starting again"), "{}", leader.log());

    world.write("app.json", &[deployment("web", 3, "app:not-pushed")]);
    world.assert_no_writes_during(|| drop(world.flotilla(&["sync"]).exits(1).says("commit and push")));
}

#[test]
fn a_second_run_stands_by_and_a_frozen_leader_does_not_undo_its_successor() {
    let mut world = World::new();
    let (_server, is_down) = crate::remotes::serve_over_https(&mut world.repo);
    world.repo.set_env("FLOTILLA_GIT_TOKEN", crate::remotes::TOKEN);
    world.deploy(&[config_map("settings", "v1")], "");
    let first = world.run(&["--lease-duration=6s"]);
    eventually("it is deployed", || world.status()["synced"] == true);
    let standby = second(&world, "--lease-duration=6s");
    standby.waits_to_say("standing by, as `flotilla run` on ");

    first.signal(libc::SIGSTOP);
    world.deploy(&[config_map("settings", "v2"), config_map("added", "v")], "");
    eventually("the standby has taken over", || world.members.iter().all(|member| value(member) == "v2"));
    standby.waits_to_say("Synced and healthy");
    assert_eq!(standby.stop(libc::SIGTERM), Some(0));
    is_down.store(true, std::sync::atomic::Ordering::SeqCst);
    world.assert_no_writes_during(|| {
        first.signal(libc::SIGCONT);
        first.waits_to_say("starting again");
        first.waits_to_say("only drift is repaired");
    });
}

#[test]
fn an_idle_writer_renews_its_place_and_makes_no_commit() {
    let world = World::alone();
    world.deploy(&[config_map("settings", "v")], ON_MEMBER1);
    let daemon = world.run(&["--lease-duration=3s"]);
    eventually("it is deployed", || world.status()["healthy"] == true);
    let tip = world.status_tip();
    let renewals = || world.proxies[0].requests().iter().filter(|it| it.is_upkeep()).count();
    let before = renewals();
    world.assert_no_writes_during(|| eventually("it renews", || renewals() > before + 3));
    assert_eq!(world.status_tip(), tip);
    drop(daemon);
    assert!(
        !world.sync(&[]).exits(0).stderr.contains("waiting"),
        "a process that has died here frees its place at once"
    );
}

#[test]
fn an_observer_publishes_only_where_it_is_asked_to() {
    let world = World::new();
    let commit = world.deploy(&[config_map("settings", "v1")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.git(&["checkout", "-b", "try"]);
    world.write("app.json", &[config_map("settings", "trial")]);
    world.git(&["commit", "--all", "--message=Try"]);
    world.git(&["push", "origin", "try"]);
    let tip = world.status_tip();
    world.assert_no_writes_during(|| {
        for flags in ["", "--status-branch=flotilla/status", "--status-branch=trial"] {
            let observer = second(&world, &format!("--observe-only --branch=try {flags}"));
            observer.waits_to_say("would be updated");
            assert_eq!(observer.stop(libc::SIGTERM), Some(0));
            assert_eq!(world.status_tip(), tip, "{flags}");
        }
        world.sync(&["--branch=try"]).exits(1).says("nothing is written to it");
    });
    assert_eq!((world.status_tip(), &world.status()["commit"]), (tip, &json!(commit)));
    assert!(world.remote_git(&["show", "trial:status.yaml"]).contains("observeOnly: true"));
}

#[test]
fn a_stuck_fetch_fails_the_liveness_probe() {
    let mut world = World::new();
    let _server = crate::remotes::serve_over_https(&mut world.repo);
    let token = world.path("token");
    std::fs::write(&token, crate::remotes::TOKEN).unwrap();
    world.repo.set_env("FLOTILLA_GIT_TOKEN_FILE", &token);
    world.repo.set_env("FLOTILLA_STUCK_AFTER", "5s");
    world.deploy(&[config_map("settings", "v")], ON_MEMBER1);
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    daemon.waits_to_say("Synced and healthy");
    eventually("it is alive", || daemon.site().fetch("/healthz").code == 200);
    // Reading a pipe that nobody writes to never ends, like a read from a dead network file system.
    world.tool("mkfifo", &["../pipe"]);
    std::fs::rename(world.path("pipe"), &token).unwrap();
    eventually("the probe fails", || daemon.site().fetch("/healthz").code == 503);
    assert!(daemon.site().fetch("/healthz").text.contains("has not finished within 5s"));
}
