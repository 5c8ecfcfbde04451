//! Flotilla writes only to the member, and for the revision, that it was meant to.

use std::sync::atomic::Ordering;

use crate::remotes::{TOKEN, serve_over_https};
use crate::support::*;

fn value(member: &Member, name: &str) -> Value {
    member.get(&config_map(name, ""))["data"]["key"].clone()
}

#[test]
fn an_old_state_folder_undoes_nothing_while_git_is_down_and_still_repairs_its_own() {
    let mut world = World::new();
    let (_server, is_down) = serve_over_https(&mut world.repo);
    world.repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    let same = config_map("same", "v");
    let dropped = config_map("dropped", "v");
    let added = deployment("added", 0, "app:1");
    let member = &world.members[0];
    world.deploy(&[same.clone(), config_map("changed", "v1"), dropped.clone()], ON_MEMBER1);
    world.sync(&["--state-dir=../a"]).exits(0);

    is_down.store(true, Ordering::SeqCst);
    member.delete(&dropped);
    world.sync(&["--state-dir=../a"]).exits(1);
    assert!(member.has(&dropped), "nothing shows another revision, so this one is repaired");

    is_down.store(false, Ordering::SeqCst);
    world.deploy(&[same.clone(), config_map("changed", "v2"), added.clone()], ON_MEMBER1);
    world.sync(&["--state-dir=../b"]).exits(0);
    is_down.store(true, Ordering::SeqCst);
    member.edit(&same, "data: {key: edited}");
    let run = world.sync(&["--state-dir=../a"]);
    assert_eq!((member.has(&added), member.has(&dropped)), (true, false));
    assert_eq!([value(member, "changed"), value(member, "same")], ["v2", "v"]);
    run.exits(1).says("the remote has not confirmed");
    is_down.store(false, Ordering::SeqCst);
    world.assert_no_writes_during(|| drop(world.sync(&["--state-dir=../a"]).exits(0)));
}

#[test]
fn an_unconfirmed_revision_leaves_a_later_ones_hook_alone() {
    let world = World::new();
    let migration = job("migrate", "");
    let release_with = |image: &str| {
        let mut hook = with(job("migrate", ""), "metadata: {annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}");
        // A suspended Job runs for as long as the test needs.
        hook["spec"]["suspend"] = (image == "v2").into();
        hook["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        world.write_text("chart/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n");
        world.write_text("chart/templates/hook.yaml", hook.to_string());
        world.write_text("chart/templates/settings.yaml", config_map("settings", image).to_string());
        world.deploy(&[release("db", "chart: {path: chart}")], ON_MEMBER1);
    };
    release_with("v1");
    world.sync(&["--wait"]).exits(0);
    let status = world.status_tip();
    release_with("v2");
    let daemon = world.run(&[]);
    eventually("the second hook runs", || image_of(&world.members[0].get(&migration)) == "v2");
    drop(daemon);
    world.reset_status_branch(&status);
    world.lose_state_folder();
    world.write_text("app.json", "{");
    world.push("Break");
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("does not load")));
}

pub fn swap_first_two_contexts(world: &World) {
    let mut config: Value = serde_json::from_slice(&std::fs::read(world.path("kubeconfig")).unwrap()).unwrap();
    let first = config["contexts"][0]["context"].take();
    config["contexts"][0]["context"] = std::mem::replace(&mut config["contexts"][1]["context"], first);
    std::fs::write(world.path("kubeconfig.new"), config.to_string()).unwrap();
    std::fs::rename(world.path("kubeconfig.new"), world.path("kubeconfig")).unwrap();
}

/// One ConfigMap for each of the first two clusters.
fn deploy_one_each(world: &World, names: [&str; 2]) {
    let mut documents = Vec::new();
    for (cluster, object) in names.iter().zip([config_map("first", "v"), config_map("second", "v")]) {
        documents
            .push(named_policy(&object, &format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}")));
        documents.push(object);
    }
    world.write("app.json", &documents);
    world.push("Deploy");
}

#[test]
fn swapped_contexts_get_no_write_whether_flotilla_is_running_or_not() {
    let world = World::new();
    deploy_one_each(&world, ["member1", "member2"]);
    let daemon = world.run(&[]);
    daemon.waits_to_say("Synced and healthy");
    world.assert_no_writes_during(|| {
        swap_first_two_contexts(&world);
        // A broken connection has the kubeconfig read again.
        for proxy in &world.proxies[..2] {
            let probes = || proxy.requests().iter().filter(|request| request.path == "/readyz").count();
            let before = probes();
            proxy.partition();
            eventually("a probe fails", || probes() > before);
            proxy.heal();
        }
        daemon.waits_to_say("cluster member1 is not written to: it leads to the cluster that was deployed as member2");
        drop(daemon);
        world.lose_status_branch();
        world.lose_state_folder();
        world.sync(&["--allow-prune"]).exits(1).says("cluster member2 is not written to");
        swap_first_two_contexts(&world);
        world.sync(&[]).exits(0);
    });
}

#[test]
fn a_clusters_id_is_checked_and_a_rename_keeps_its_objects() {
    let world = World::new();
    world.write("clusters.json", &[with(cluster("member1"), "spec: {id: another-cluster}"), cluster("member2")]);
    deploy_one_each(&world, ["member1", "member2"]);
    let run = world.sync(&[]);
    assert!(!world.members[0].has(&config_map("first", "")) && world.proxies[0].writes().is_empty());
    run.exits(1).says("its spec.id is another-cluster");

    let renamed = with(cluster("east"), "metadata: {annotations: {flotilla.dev/context: member2}}");
    let before = world.members[1].get(&config_map("second", ""));
    world.write("clusters.json", &[cluster("member1"), renamed]);
    deploy_one_each(&world, ["member1", "east"]);
    world.sync(&[]).exits(0);
    assert_eq!(world.members[1].get(&config_map("second", "")), before);

    // member1's context comes to lead to a cluster that has left the fleet.
    world.write("clusters.json", &[cluster("member1")]);
    world.push("Leave east");
    swap_first_two_contexts(&world);
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("was deployed as east")));
}

#[test]
fn a_second_repository_writes_nothing_until_it_is_approved_as_a_move() {
    let world = World::new();
    let mut other = World::within(None);
    other.name.clone_from(&world.name);
    other.repo.set_env("FLOTILLA_FLEET", &world.name);
    world.deploy(&[config_map("contested", "ours"), config_map("only-ours", "v")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    other.deploy(&[config_map("contested", "theirs"), config_map("only-theirs", "v")], ON_MEMBER1);
    other.push("Tidy up\n\nFlotilla-Prune: approve");
    let run = other.sync(&[]);
    assert!(!other.proxies[0].requests().iter().any(|request| request.method != "GET"));
    run.exits(1).says("nothing is written to it").says("a second repository needs its own --fleet");

    let approved = other.flotilla(&["approve", "cluster/member1", "--by=x"]).exits(0).stdout;
    assert!(approved.contains("taking member1 over from") && approved.contains("/only-ours"), "{approved}");
    other.sync(&[]).exits(0);
    assert_eq!(
        ["contested", "only-theirs", "only-ours"].map(|name| value(&world.members[0], name)),
        [json!("theirs"), json!("v"), json!(null)]
    );
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("nothing is written to it")));
}

#[test]
fn a_later_format_is_refused_and_not_written_over() {
    let world = World::new();
    world.deploy(&[config_map("settings", "v1")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[config_map("settings", "v2")], ON_MEMBER1);
    let refuses = |words: &str| world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says(words)));

    let pin = world.path("home/.cache/flotilla/state/in-force").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(&pin, r#"{"format": 2, "commits": []}"#).unwrap();
    refuses("is in format 2");
    std::fs::remove_file(pin).unwrap();

    let status = world.status_tip();
    for file in ["decisions.yaml", "status.yaml"] {
        world.git(&["fetch", "origin", "flotilla/status"]);
        world.git(&["checkout", "--detach", "FETCH_HEAD"]);
        world.write_text(file, "formatVersion: 2\nrollouts: [of another shape]\n");
        world.git(&["add", file]);
        world.git(&["commit", "--message=From a later release"]);
        world.git(&["push", "origin", "HEAD:flotilla/status"]);
        refuses("in format 2");
        assert_eq!(world.status_tip(), world.git(&["rev-parse", "HEAD"]));
        world.reset_status_branch(&status);
    }

    let records = Member { namespace: "kube-system".into(), ..world.members[0].clone() };
    for (record, content) in
        [("writer", r#"{"format": 2, "writer": []}"#), ("inventory", r#"{"format": 3, "kinds": []}"#)]
    {
        let stored = config_map(&format!("flotilla-record-{record}-{}", world.name), "");
        records.edit(&stored, &format!("data: {{{record}.json: '{content}'}}"));
        refuses(&format!("its {record}"));
        assert_eq!(records.get(&stored)["data"][format!("{record}.json")], content);
    }
    refuses("was written by a newer Flotilla");
}

#[test]
fn an_operators_text_stays_out_of_git() {
    let mut world = World::new();
    world.repo.set_env("SOPS_AGE_KEY", crate::secrets::KEY);
    let api = format!("{}.example.com/v1", world.name);
    let plain = object(&api, "Vault", "plain", "");
    let sealed = object(&api, "Vault", "sealed", "");
    let mut crd = loose_crd(&api, "Vault");
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    let seal = |password: &str| {
        let object =
            with(sealed.clone(), &format!("metadata: {{namespace: {}}}, spec: {{password: {password}}}", world.name));
        crate::secrets::encrypt(&world, "sealed.json", &object.to_string(), "^password$");
        world.deploy(&[crd.clone(), plain.clone()], ON_MEMBER1);
    };
    seal("earlier-password");
    world.sync(&[]).exits(0);
    let ready = "conditions: [{type: Ready, status: 'True', message: 'not earlier-password'}]";
    let report =
        |object, text| world.members[0].patch("operator", object, "/status", &format!("status: {{size: 2, {text}}}"));
    report(&plain, "uri: 'postgres://app:made-up-password@db', phase: Running".to_owned());
    report(&sealed, format!("message: 'rotated from earlier-password', {ready}"));
    seal("later-password");
    world.sync(&[]).exits(0);
    let published = world.remote_git(&["log", "--patch", "flotilla/status"]);
    assert!(!published.contains("-password"), "{published}");
    let status_of = |name| world.binding(name)["status"]["aggregatedStatus"][0]["status"].clone();
    assert_eq!(status_of("plain"), json!({"size": 2, "phase": "Running"}));
    assert_eq!(status_of("sealed"), json!({"size": 2, "conditions": [{"type": "Ready", "status": "True"}]}));
}
