//! Objects that are hard to apply, or that someone else also writes.

use crate::support::http::{Server, base64};
use crate::support::*;

fn deploy_and_sync(world: &World, objects: &[Value]) -> process::Run {
    world.deploy(objects, ON_MEMBER1);
    world.sync(&[])
}

#[test]
fn what_the_server_normalises_or_a_webhook_rewrites_is_not_drift() {
    let world = World::new();
    let patch =
        base64(r#"[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirror/app:1"}]"#);
    let server = Server::webhook(move |request| {
        review(&request, json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
    });
    let member = world.prepared_member();
    member.create(
        "admin",
        &admission_hook(&world.name, "MutatingWebhookConfiguration", "deployments", &server.client_config()),
    );
    let canary = deployment("canary", 0, "app:1");
    eventually("the webhook is active", || {
        member.delete(&canary);
        image_of(&member.try_create("someone", &canary).1) == "mirror/app:1"
    });
    let web = requesting(deployment("web", 0, "app:1"), "1000m");
    deploy_and_sync(&world, std::slice::from_ref(&web)).exits(0).says("1 applied");
    assert_eq!(image_of(&member.get(&web)), "mirror/app:1");
    world.assert_at_rest();
}

#[test]
fn replicas_are_left_to_an_autoscaler_whether_or_not_git_states_them() {
    let world = World::new();
    let member = &world.members[0];
    let workloads = |image| {
        let mut silent = deployment("silent", 1, image);
        silent["spec"].as_object_mut().unwrap().remove("replicas");
        [silent, deployment("stated", 1, image)]
    };
    deploy_and_sync(&world, &workloads("app:1")).exits(0);
    for name in ["silent", "stated"] {
        let spec = format!(
            "spec: {{minReplicas: 7, maxReplicas: 7, scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {name}}}}}"
        );
        member.create("someone", &object("autoscaling/v2", "HorizontalPodAutoscaler", name, &spec));
    }
    let all_at_seven = |image: &str| {
        workloads("")
            .map(|like| member.get(&like))
            .iter()
            .all(|live| live["spec"]["replicas"] == 7 && image_of(live) == image)
    };
    eventually("the autoscalers scale up", || all_at_seven("app:1"));
    world.assert_at_rest();
    deploy_and_sync(&world, &workloads("app:2")).exits(0);
    assert!(all_at_seven("app:2"));
}

#[test]
fn ignored_and_retained_replicas_keep_their_live_count() {
    let world = World::new();
    let ignoring = "ignoredFields: [{resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: ignored}], paths: [/spec/replicas]}]";
    world.write("fleet.json", &[fleet(ignoring)]);
    let retaining = "metadata: {labels: {resourcetemplate.karmada.io/retain-replicas: 'true'}}";
    let workloads = |replicas, image| {
        [deployment("ignored", replicas, image), with(deployment("retained", replicas, image), retaining)]
    };
    let live = || {
        workloads(0, "")
            .map(|like| world.members[0].get(&like))
            .map(|live| (live["spec"]["replicas"].clone(), image_of(&live).clone()))
    };
    deploy_and_sync(&world, &workloads(3, "app:1")).exits(0);
    world.members[0].edit(&workloads(0, "")[1], "spec: {replicas: 2}");
    world.assert_at_rest();
    deploy_and_sync(&world, &workloads(5, "app:2")).exits(0);
    assert_eq!(live(), [(json!(3), json!("app:2")), (json!(2), json!("app:2"))]);
}

#[test]
fn a_renamed_key_of_string_data_is_removed() {
    let world = World::new();
    let secret = |key| object("v1", "Secret", "s", &format!("stringData: {{{key}: value}}"));
    deploy_and_sync(&world, &[secret("old")]).exits(0);
    deploy_and_sync(&world, &[secret("new")]).exits(0);
    assert_eq!(world.members[0].get(&secret("x"))["data"], json!({"new": base64("value")}));
    world.assert_at_rest();
}

#[test]
fn what_controllers_fill_in_is_kept_and_is_not_drift() {
    let world = World::new();
    let member = &world.members[0];
    let aggregation = "rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}]}";
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &world.name, aggregation);
    let hook = admission_hook(
        &world.name,
        "ValidatingWebhookConfiguration",
        "limitranges",
        "url: 'https://localhost:1', caBundle: ''",
    );
    let account = object("v1", "ServiceAccount", "app", "secrets: [{name: ours}]");
    let objects = |version| {
        [&role, &hook, &account]
            .map(|object| with(object.clone(), &format!("metadata: {{labels: {{version: {version}}}}}")))
    };
    deploy_and_sync(&world, &objects("one")).exits(0);
    let bundle = base64(&Server::webhook(|_| None).certificate);
    let injection = format!("webhooks: [{{name: hook.example.com, clientConfig: {{caBundle: '{bundle}'}}}}]");
    member.apply(
        "injector",
        &object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &world.name, &injection),
    );
    member.edit(&account, "secrets: [{name: ours}, {name: theirs}]");
    eventually("the rules are aggregated", || member.get(&role)["rules"][0].is_object());
    world.assert_at_rest();
    deploy_and_sync(&world, &objects("two")).exits(0).says("3 applied");
    assert!(member.get(&role)["rules"][0].is_object());
    assert_eq!(member.get(&hook)["webhooks"][0]["clientConfig"]["caBundle"], bundle);
    assert_eq!(member.get(&account)["secrets"], json!([{"name": "ours"}, {"name": "theirs"}]));
}

#[test]
fn a_fight_with_another_controller_backs_off_and_names_it() {
    let world = World::new();
    let settings = config_map("settings", "git");
    let member = &world.members[0];
    let marker = config_map("marker", "git");
    world.deploy(&[settings.clone(), marker.clone()], ON_MEMBER1);
    let daemon = world.run(&[]);
    eventually("Flotilla gives way", || {
        member.try_patch("stubborn-operator", &settings, "", "data: {key: theirs}");
        daemon.log().contains("`stubborn-operator` keeps changing what Git sets")
    });
    world.assert_no_writes_during(|| {
        member.patch("stubborn-operator", &settings, "", "data: {key: again}");
        // One watch delivers both edits in order, and the second is reported with no write.
        member.edit(&marker, "metadata: {annotations: {flotilla.dev/paused: 'true'}}, data: {key: edited}");
        daemon.waits_to_say("paused by flotilla.dev/paused");
    });
}

#[test]
fn a_fail_closed_webhook_goes_last_and_what_it_refuses_is_retried() {
    let world = World::new();
    let is_up = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let answers = is_up.clone();
    let server = Server::webhook(move |request| {
        review(
            &request,
            json!({"allowed": answers.load(std::sync::atomic::Ordering::SeqCst), "status": {"message": "not today"}}),
        )
    });
    let hook = admission_hook(&world.name, "ValidatingWebhookConfiguration", "deployments", &server.client_config());
    deploy_and_sync(&world, &[hook.clone(), deployment("backend", 0, "app:1")]).exits(0);
    assert!(world.proxies[0].writes().last().unwrap().contains("validatingwebhookconfigurations"));
    eventually("the webhook is active", || {
        world.members[0].try_patch("someone", &deployment("backend", 0, ""), "", "spec: {paused: false}").0 != 200
    });
    world.deploy(&[hook, deployment("backend", 0, "app:2")], ON_MEMBER1);
    let daemon = world.run(&[]);
    daemon.waits_to_say("not today");
    is_up.store(true, std::sync::atomic::Ordering::SeqCst);
    eventually("the change is applied", || image_of(&world.members[0].get(&deployment("backend", 0, ""))) == "app:2");
}

#[test]
fn an_immutable_field_is_reported_and_recreated_only_when_asked() {
    let world = World::new();
    let objects = |version: &str, annotations: &str| {
        let labels = format!("{{app: web, version: {version}}}");
        let web = with(
            deployment("web", 0, "app:1"),
            &format!("spec: {{selector: {{matchLabels: {labels}}}, template: {{metadata: {{labels: {labels}}}}}}}"),
        );
        [web, claim("data", version), config_map("rest", version)]
            .map(|object| with(object, &format!("metadata: {{annotations: {{{annotations}}}}}")))
    };
    let uids = || objects("x", "").map(|like| world.members[0].get(&like)["metadata"]["uid"].clone());
    deploy_and_sync(&world, &objects("one", "")).exits(0);
    let first = uids();
    deploy_and_sync(&world, &objects("two", ""))
        .exits(1)
        .says("web on member1: an immutable field changed")
        .says("data on member1: an immutable");
    assert!(uids() == first && world.members[0].get(&config_map("rest", ""))["data"]["key"] == "two");
    deploy_and_sync(&world, &objects("two", "flotilla.dev/recreate: 'true'"))
        .exits(1)
        .says("the prune brake holds its recreation");
    assert!(uids()[0] != first[0] && uids()[1..] == first[1..]);
    world.sync(&["--allow-prune"]).exits(0);
    assert_eq!(world.members[0].get(&claim("data", "x"))["spec"]["storageClassName"], "two");
}

#[test]
fn a_repeated_key_or_unknown_field_is_named_and_the_live_object_kept() {
    let world = World::new();
    let web = |rest| {
        with(
            deployment("web", 0, "app:1"),
            &format!("spec: {{template: {{spec: {{containers: [{{name: app, image: app, {rest}}}]}}}}}}"),
        )
    };
    deploy_and_sync(&world, &[web("env: [{name: MODE, value: a}]")]).exits(0);
    deploy_and_sync(&world, &[web("env: [{name: MODE, value: b}, {name: MODE, value: c}]")])
        .exits(1)
        .says("app.json:1")
        .says("name=\"MODE\"");
    deploy_and_sync(&world, &[web("imagePulPolicy: Never")]).exits(1).says("imagePulPolicy");
    assert_eq!(world.members[0].get(&web(""))["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"], "a");
    deploy_and_sync(&world, &[web("env: [{name: MODE, value: c}]")]).exits(0);
}

#[test]
fn adoption_takes_over_other_tools_fields_and_restarts_no_pod() {
    let world = World::new();
    let member = world.prepared_member();
    let tools = ["kubectl-client-side-apply", "helm", "kustomize-controller", "argocd-controller"];
    for tool in tools {
        for object in [with(config_map(tool, "v"), "data: {dropped: v}"), deployment(tool, 1, "app:1")] {
            if tool.ends_with("controller") {
                member.apply(tool, &object)
            } else {
                member.create(tool, &object)
            };
        }
    }
    let templates = || tools.map(|tool| member.get(&deployment(tool, 0, ""))["spec"]["template"].clone());
    let before = templates();
    world.deploy(
        &tools.map(|tool| [config_map(tool, "v"), deployment(tool, 1, "app:1")]).concat(),
        &format!("conflictResolution: Overwrite, {ON_MEMBER1}"),
    );
    world.sync(&["--wait"]).exits(0);
    assert!(tools.iter().all(|tool| member.get(&config_map(tool, ""))["data"] == json!({"key": "v"})));
    assert_eq!(templates(), before);
    assert_eq!(member.list(&object("apps/v1", "ReplicaSet", "", "")).len(), tools.len());
    world.assert_at_rest();
}

#[test]
fn a_job_that_its_ttl_removed_is_not_run_again_until_it_changes() {
    let world = World::new();
    let migration = job("migrate", "ttlSecondsAfterFinished: 0");
    deploy_and_sync(&world, std::slice::from_ref(&migration)).exits(0).says("1 applied");
    eventually("its TTL removes it", || world.members[0].get(&migration).is_null());
    world.lose_state_folder();
    world.lose_status_branch();
    world.assert_at_rest();
    deploy_and_sync(&world, &[with(migration, "spec: {backoffLimit: 2}")]).exits(0).says("1 applied");
}

#[test]
fn a_claim_that_waits_for_its_first_consumer_is_healthy() {
    let world = World::new();
    let class = object(
        "storage.k8s.io/v1",
        "StorageClass",
        &world.name,
        "provisioner: example.com/none, volumeBindingMode: WaitForFirstConsumer",
    );
    world.deploy(&[class.clone(), claim("late", &world.name)], ON_MEMBER1);
    world.sync(&["--wait"]).exits(0);
    world.deploy(&[class, claim("late", &world.name), claim("lost", "absent")], ON_MEMBER1);
    world.sync(&["--wait", "--timeout=5s"]).exits(1).says("lost is not healthy on member1");
}

#[test]
fn nothing_paused_or_suspended_is_written_or_deleted() {
    let world = World::new();
    let value = |member: usize, name| world.members[member].get(&config_map(name, ""))["data"]["key"].clone();
    world.deploy(&[config_map("edited", "one"), config_map("removed", "one")], "");
    let daemon = world.run(&[]);
    eventually("it is deployed", || world.status()["synced"] == true);
    world.flotilla(&["pause", "-C", "member1", "--reason", "incident", "--repo", "/nonexistent"]).exits(0);
    world.flotilla(&["pause", "-C", "member1", "--reason", "drill"]).exits(0);
    for name in ["edited", "removed"] {
        world.members[1].edit(&config_map(name, ""), "metadata: {annotations: {flotilla.dev/paused: 'true'}}");
    }
    daemon.waits_to_say("cluster member1 is paused");
    let commit = world.deploy(&[config_map("edited", "two")], "");
    eventually("the rest proceeds", || {
        value(2, "edited") == "two" && value(2, "removed").is_null() && world.status()["commit"] == commit
    });
    drop(daemon);
    world.assert_no_writes_during(|| {
        drop(
            world
                .sync(&[])
                .exits(1)
                .says("drill; before that, ")
                .says("incident")
                .says("paused by flotilla.dev/paused"),
        )
    });
    assert!([0, 1].into_iter().all(|member| value(member, "edited") == "one" && value(member, "removed") == "one"));
    assert!(world.flotilla(&["status"]).stdout.lines().next().unwrap().ends_with("PAUSED"));
    let _daemon = world.run(&[]);
    world.flotilla(&["resume", "--all"]).exits(0);
    for name in ["edited", "removed"] {
        world.members[1].edit(&config_map(name, ""), "metadata: {annotations: {flotilla.dev/paused: null}}");
    }
    eventually("both catch up", || {
        [0, 1].into_iter().all(|member| value(member, "edited") == "two" && value(member, "removed").is_null())
    });
    world.deploy(&[config_map("edited", "three")], "suspension: {dispatchingOnClusters: {clusterNames: [member1]}}");
    eventually("status says so", || {
        world.status()["problems"].to_string().contains("suspends dispatching") && value(1, "edited") == "three"
    });
    assert_eq!(value(0, "edited"), "two");
}

#[test]
fn a_misspelt_field_is_refused_by_the_member_and_never_dropped() {
    let world = World::new();
    let objects = [
        with(config_map("top", "v"), "dta: {}"),
        with(config_map("meta", "v"), "metadata: {lables: {a: b}}"),
        with(deployment("deep", 0, "app:1"), "spec: {template: {spec: {containerz: []}}}"),
        with(widget_crd(&format!("{}.example.com", world.name), ""), "spec: {scoop: Cluster}"),
        object(
            "apiregistration.k8s.io/v1",
            "APIService",
            "v1.misspelt.example.com",
            "spec: {group: misspelt.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, servce: {}}",
        ),
    ];
    world.deploy(&objects, ON_MEMBER1);
    let mut run = world.sync(&[]).exits(1);
    for field in ["dta", "lables", "containerz", "scoop", "servce"] {
        run = run.says(field);
    }
    assert!(objects.iter().all(|object| !world.members[0].has(object)));
}

#[test]
fn a_live_object_that_is_too_deep_to_read_holds_only_itself() {
    let world = World::alone();
    let group = "deep.example.com";
    let objects = |size: u32| {
        let widget = |name| object(&format!("{group}/v1"), "Widget", name, &format!("spec: {{size: {size}}}"));
        [loose_crd(&format!("{group}/v1"), "Widget"), widget("deep"), widget("plain")]
    };
    deploy_and_sync(&world, &objects(1)).exits(0);
    let member = &world.members[0];
    let nested = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let path = format!("/apis/{group}/v1/namespaces/{}/widgets/deep", world.name);
    assert_eq!(
        member
            .call(reqwest::Method::PATCH, &path, "application/merge-patch+json", &json!({"spec": {"nested": nested}}))
            .0,
        200
    );
    deploy_and_sync(&world, &objects(2)).exits(1).says("nested too deeply");
    assert_eq!(member.get(&objects(2)[2])["spec"]["size"], 2);
}
