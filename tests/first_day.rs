//! Trying Flotilla beside another tool: `init`, `run --observe-only` and `doctor`.

use crate::support::*;

#[test]
fn init_takes_the_current_context_and_no_other() {
    let repo = Repo::new();
    let contexts = ["customer-prod", "dev"].map(|name| json!({"name": name, "context": {"cluster": name}}));
    let kubeconfig = json!({"contexts": contexts, "current-context": "dev"});
    std::fs::write(repo.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    let written = repo.flotilla(&["init", "--kubeconfig=../kubeconfig"]).exits(0);
    repo.write_objects("web.json", &[deployment("web", 1, "app")]);
    let rendered = repo.flotilla(&["render", "-o", "json"]).exits(0).json();
    assert_eq!(Vec::from_iter(rendered["clusters"].as_object().unwrap().keys()), ["dev"]);
    written.says("1 Cluster (dev)");
}

#[test]
fn an_observer_says_what_it_would_change_and_writes_nothing() {
    let world = World::new();
    world.deploy(&[config_map("old", "v"), config_map("ours", "v")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.members[0].create("argocd-controller", &deployment("web", 1, "app:1"));
    world.members[0].create("argocd-controller", &object("v1", "Secret", "login", "stringData: {key: hunter2}"));
    let waiting = with(config_map("new", "v"), "metadata: {annotations: {flotilla.dev/depends-on: Deployment/web}}");
    let objects = [
        config_map("ours", "changed"),
        waiting,
        deployment("web", 1, "app:2"),
        object("v1", "Secret", "login", "stringData: {key: hunter3}"),
    ];
    world.write(
        "rollout.json",
        &[rollout_policy("all", &objects, "stages: [{name: all, clusterAffinity: {}, manual: true}]")],
    );
    let commit = world.deploy(&objects, &format!("conflictResolution: Overwrite, {ON_MEMBER1}"));
    world.assert_no_writes_during(|| {
        let daemon = world.run(&["--observe-only"]);
        for words in [
            "/new on member1 would be created",
            "/ours on member1 would be updated, changing data.key",
            "/old on member1 would be deleted",
            "/web on member1 would be adopted, changing spec.template.spec.containers[0].image\n",
            "/login on member1 would be adopted, changing data.key",
        ] {
            daemon.waits_to_say(words);
        }
        daemon.site().reaches(&commit, "Observing only");
        assert!(
            !daemon.log().contains("hunter") && daemon.site().get("problems").to_string().contains("would be created")
        );
    });
}

#[test]
fn the_doctor_names_what_is_wrong_and_how_to_fix_it() {
    let world = World::new();
    world.deploy(&[deployment("web", 1, "app:1")], "placement: {}");
    let healthy = world.flotilla(&["doctor", &world.address]).exits(0).stdout;
    assert!(
        healthy.lines().all(|line| line.starts_with("ok"))
            && healthy.contains("helm")
            && healthy.contains("cluster member3"),
        "{healthy}"
    );

    let member = world.prepared_member();
    member.create("someone", &object("v1", "ServiceAccount", "weak", ""));
    let token = world.kubectl(&format!("--context=member1 -n {} create token weak", world.name)).exits(0).stdout;
    let authority = clusters::SANDBOX.lock().unwrap().ca_file();
    world.write_kubeconfig(|cluster, user| {
        *cluster = json!({"server": member.url, "certificate-authority": authority});
        *user = json!({"token": token.trim()});
    });
    world.proxies[1].partition();
    let checks = world.flotilla(&["doctor", &world.address, "-o", "json"]).exits(1).json()["checks"].take();
    let of = |name: &str| checks.as_array().unwrap().iter().find(|check| check["subject"] == name).unwrap().to_string();
    assert!(
        of("cluster member1").contains(&format!("get, create, patch, delete deployments.apps in {}", world.name)),
        "{checks}"
    );
    assert!(of("cluster member2").contains("kubectl --context member2") && of("cluster member3").contains("\"ok\""));
    let reading = world
        .flotilla(&["doctor", &world.address, "--observe-only", "--leader-elect", "--host-context=member3"])
        .stdout;
    assert!(
        reading.contains("may not") && !reading.contains("patch") && reading.contains("ok       Lease"),
        "{reading}"
    );
    let remote = format!("http://127.0.0.1:{}/fleet.git", world.proxies[1].server.port);
    assert!(world.flotilla(&["doctor", &remote]).exits(1).stdout.contains("FAILED   Git: cannot reach"));
}
