//! Status as objects. member1 is also the cluster that Flotilla runs in.

use crate::support::*;

/// Alone, since another test's pods would change the members' capacity, and so their objects.
pub fn hosted() -> World {
    let mut world = World::alone();
    world.prepared_member();
    for (name, value) in [("STATUS", "crd"), ("HOST_CONTEXT", "member1"), ("HOST_NAMESPACE", &world.name.clone())] {
        world.repo.set_env(&format!("FLOTILLA_{name}"), value);
    }
    let definitions = world.flotilla(&["crds"]).exits(0).stdout;
    world
        .attempt(
            "kubectl",
            &["--context=member1", "apply", "--server-side", "--validate=false", "-f", "-"],
            &definitions,
        )
        .exits(0);
    kubectl(
        &world,
        "wait --for=condition=Established crd/fleetsyncs.flotilla.dev crd/memberclusters.flotilla.dev crd/templatebindings.flotilla.dev",
    );
    world
}

#[track_caller]
fn kubectl(world: &World, words: &str) -> String {
    world.kubectl(&format!("--context=member1 -n {} {words}", world.name)).exits(0).stdout
}

#[test]
fn status_is_in_objects_that_kubectl_can_wait_for_and_only_changes_are_written() {
    let world = hosted();
    let web = deployment("web", 4, "app:1");
    world.write("fleet.json", &[fleet("failover: {enabled: true}")]);
    let commit = world.deploy(&[web.clone(), config_map("note", "v")], EVENLY);
    let daemon = world.run(&[]);
    kubectl(&world, &format!("wait --for=create fleetsync/{} --timeout=90s", world.name));
    kubectl(&world, "wait --for=condition=Ready fleetsync,memberclusters,templatebindings --all --timeout=90s");
    assert!(kubectl(&world, "get fsync").contains(&commit) && kubectl(&world, "get mcl").contains("Push"));
    assert_eq!(kubectl(&world, "get tb -o jsonpath={..resourceStatus.readyReplicas}"), "4");
    assert_eq!(world.binding("web")["status"]["resourceStatus"]["readyReplicas"], 4, "`status` reads them too");

    let evicting = with(cluster("member3"), "spec: {taints: [{key: drain, effect: NoExecute}]}");
    world.write_objects("clusters.json", &[cluster("member1"), cluster("member2"), evicting]);
    let commit = world.deploy(std::slice::from_ref(&web), EVENLY);
    daemon.site().reaches(&commit, "Synced and healthy");
    eventually("the objects follow", || {
        !kubectl(&world, "get tb").contains("note")
            && world.status()["healthy"] == true
            && world.status()["commit"] == commit
    });
    eventually("there are events", || {
        let reasons = kubectl(&world, "get events --field-selector=source=flotilla -o jsonpath={..reason}");
        ["Scheduled", "Applied", "Evicted", "Synced"]
            .iter()
            .all(|reason| reasons.split(' ').any(|found| found == *reason))
    });
    kubectl(&world, "delete fleetsync,memberclusters,templatebindings --all --wait=false");
    eventually("they return with no change", || kubectl(&world, "get fsync,mcl,tb -o name").lines().count() >= 5);
    kubectl(&world, &format!("wait --for=create fleetsync/{} --timeout=90s", world.name));
    kubectl(&world, "wait --for=condition=Ready fleetsync --all --timeout=90s");
    kubectl(&world, "label memberclusters --all flotilla.dev/status-of-");
    eventually("they get their label back", || {
        kubectl(&world, "get mcl -l flotilla.dev/status-of -o name").lines().count() == MEMBERS.len()
    });
    assert_eq!(daemon.stop(libc::SIGTERM), Some(0));
    world.lose_state_folder();

    world.sync(&["--wait"]).exits(0);
    world.assert_at_rest();
    assert_eq!(world.remote_git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main", "Git is only read");
}

#[test]
fn a_problem_keeps_its_fields_in_the_fleetsync_and_in_json_output() {
    let world = hosted();
    world.deploy(&[with(config_map("misspelt", "v"), "dta: {}")], ON_MEMBER1);
    world.sync(&[]).exits(1);
    let sync = world.members[0].get(&object("flotilla.dev/v1alpha1", "FleetSync", &world.name, ""));
    let stored = &sync["status"]["problems"][0];
    assert_eq!(stored["code"], "ApplyFailed", "{stored}");
    assert_eq!(stored["cluster"], "member1");
    assert_eq!(
        stored["object"],
        json!({"group": "", "kind": "ConfigMap", "namespace": world.name, "name": "misspelt"})
    );
    assert_eq!(world.status()["problems"][0], *stored);
}

#[test]
fn a_rollout_is_promoted_through_the_fleetsync_and_both_forms_agree() {
    let mut world = hosted();
    world.repo.set_env("FLOTILLA_STATUS", "both");
    let note = |value| [config_map("note", value)];
    world.write(
        "rollout.json",
        &[rollout_policy("note", &note(""), "stages: [{name: all, clusterAffinity: {}, manual: true}]")],
    );
    let commit = world.deploy(&note("v1"), "placement: {}");
    let daemon = world.run(&[]);
    daemon.site().reaches(&commit, "Synced and healthy");
    let commit = world.deploy(&note("v2"), "placement: {}");
    eventually("it can be promoted", || {
        world.flotilla(&["rollout", "promote", "--by=desk", "--status=crd"]).code == Some(0)
    });
    daemon.site().reaches(&commit, "Synced and healthy");
    assert_eq!(kubectl(&world, "get fsync -o jsonpath={.items[0].spec..by}"), "desk");
    assert_eq!(daemon.stop(libc::SIGTERM), Some(0));
    let status_from = |flag| world.flotilla(&["status", &world.address, flag, "-o", "json"]).exits(0).json();
    let on_branch = status_from("--status=git");
    let in_objects = status_from("--status=crd");
    assert_eq!(on_branch["bindings"], in_objects["bindings"]);
    for part in [
        "/commit",
        "/rollouts",
        "/clusters/0/spec",
        "/clusters/0/status/nodeClasses",
        "/clusters/0/status/apiEnablements",
    ] {
        assert_eq!(on_branch.pointer(part).unwrap(), in_objects.pointer(part).unwrap());
    }
}

#[test]
fn status_objects_are_not_passed_over_for_want_of_the_fleets_name() {
    let world = hosted();
    world.deploy(&[config_map("settings", "v")], "placement: {}");
    world.sync(&[]).exits(0);
    let words = format!("has no status, but there is one of `{}`", world.name);
    world.flotilla(&["drill", "--each=cluster", "--fleet=default"]).exits(1).says(&words);
    world.flotilla(&["validate", "--fleet=new"]).exits(0).says(&words);
}
