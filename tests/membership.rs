//! The commands that edit the working tree: `join`, `unjoin`, `cordon`, `taint` and `promote`.

use std::fs::read_to_string;
use std::os::unix::fs::PermissionsExt;

use crate::support::clusters::SANDBOX;
use crate::support::*;

const CLUSTERS: &str = "\
# Our clusters.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: member1}
spec:
    syncMode: Push   # always
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: member2}
spec: {syncMode: Push}
";

fn run(repo: &Repo, line: &str) -> process::Run {
    repo.flotilla(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn taints_come_and_go_and_leave_the_file_as_it_was() {
    let repo = Repo::new();
    let web = [with(deployment("web", 2, "app:1"), "metadata: {namespace: shop}")];
    repo.write_text("clusters.yaml", CLUSTERS);
    repo.write_objects("app.json", &[web[0].clone(), policy("app", &web, EVENLY)]);
    let file = || read_to_string(repo.path("clone/clusters.yaml")).unwrap();

    run(&repo, "cordon member1").exits(0).says("Changed clusters.yaml");
    assert!(
        file().contains("# always\n    taints:\n      - {key: cluster.karmada.io/unschedulable, effect: NoSchedule}\n")
    );
    assert!(repo.rendered("member1", &[]).iter().all(|object| object["kind"] != "Deployment"));
    run(&repo, "cordon member1").exits(0).says("already");
    run(&repo, "taint member1 gpu=a:NoExecute gpu:PreferNoSchedule").exits(0);
    let tainted = file();
    run(&repo, "taint member1 more:NoSchedule gpu=b:NoExecute").exits(1).says("--overwrite");
    run(&repo, "taint member1 typo-").exits(1).says("no such taint");
    run(&repo, "taint member9 more:NoSchedule").exits(2).says("it has: member1, member2");
    assert_eq!(file(), tainted);
    run(&repo, "taint member1 gpu=b:NoExecute --overwrite").exits(0);
    assert!(file().contains("value: b") && !file().contains("value: a"));
    run(&repo, "taint member1 gpu-").exits(0);
    run(&repo, "uncordon member1").exits(0);
    assert_eq!(file(), CLUSTERS);

    run(&repo, "unjoin member2").exits(0).says("stays there");
    assert_eq!(file(), CLUSTERS.split("---").next().unwrap());
}

#[test]
fn a_cluster_joins_once_with_a_credential_that_stays_out_of_git() {
    let mut world = World::new();
    world.remove("clusters.json");
    // Straight to the servers, since the proxies would put an administrator's token in place of the new one.
    world.repo.set_env("KUBECONFIG", SANDBOX.lock().unwrap().kubeconfig());
    run(&world, "join eu --context member1 --service-account-to sub/../token").exits(1);
    run(&world, "join eu --context member1 --service-account-to token").exits(1).says("inside the repository");
    let joined =
        run(&world, "join eu --context member1 --region west --labels env=prod --service-account-to ../own").exits(0);
    run(&world, "join member2 --service-account-to ../own").exits(0);
    run(&world, "join twin --context member1").exits(1).says("in the fleet already, as `eu`");
    run(&world, "join eu --context member3").exits(1).says("already");
    world.write_text("fleet/broken.yaml", "{");
    run(&world, "join member3").exits(1).says("does not load");
    world.remove("fleet/broken.yaml");
    run(&world, "join member3 --file ../outside.yaml").exits(1).says("no `..`");
    assert!(!run(&world, "validate").exits(0).stderr.contains("spec.id"));
    run(&world, "join absent").exits(1).says("no context `absent`");

    let own = &documents(&read_to_string(world.path("own")).unwrap())[0];
    let token = own["users"][0]["user"]["token"].as_str().unwrap();
    assert_eq!(world.path("own").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let settings = config_map("settings", "v");
    world.deploy(
        std::slice::from_ref(&settings),
        "placement: {clusterAffinity: {labelSelector: {matchLabels: {env: prod}}}}",
    );
    assert_eq!(world.git(&["ls-files", "fleet"]), "fleet/eu.yaml\nfleet/member2.yaml");
    assert!(!world.git(&["log", "-p"]).contains(token) && !joined.stderr.contains(token));
    world.sync(&["--kubeconfig", "../own"]).exits(0);
    assert_eq!(world.members.each_ref().map(|member| member.has(&settings)), [true, false, false]);

    run(&world, "unjoin eu").exits(0);
    assert!(!world.path("clone/fleet/eu.yaml").exists());
    world.push("Leave");
    world.sync(&["--kubeconfig", "../own"]);
    assert!(world.members[0].has(&settings));
}

#[test]
fn a_promoted_workload_is_adopted_and_no_pod_restarts() {
    const PLANTED: &str = "cGxhbnRlZA==";
    let world = World::new();
    let pod = object("v1", "Pod", "", "");
    let member = world.prepared_member();
    let mut web = deployment("web", 2, "app:1");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "key"}}]);
    let service = object("v1", "Service", "web", "spec: {selector: {app: web}, ports: [{port: 80}]}");
    for object in [
        &config_map("settings", "v"),
        &object("v1", "Secret", "key", &format!("data: {{a: {PLANTED}}}")),
        &web,
        &service,
    ] {
        member.create("kubectl-create", object);
    }
    eventually("it runs", || member.get(&web)["status"]["readyReplicas"] == 2);
    let state = || {
        let pods: Vec<_> = member.list(&pod).iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
        json!([pods, member.get(&web)["spec"], member.get(&service)["spec"]])
    };
    let before = state();
    let promote = |what: &str| run(&world, &format!("promote {what} -C member1 -n {}", world.name));

    let rule = "overrideRules: [{overriders: {imageOverrider: [{component: Tag, operator: replace, value: '2'}]}}]";
    let selected = format!("spec: {{resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}], {rule}}}");
    world.write("override.json", &[object("policy.karmada.io/v1alpha1", "ClusterOverridePolicy", "tag", &selected)]);
    promote("deploy/web --file changed.yaml").exits(1).says("/spec/template/spec/containers/0/image changed");
    world.remove("override.json");
    world.remove("changed.yaml");
    promote("deploy/web").exits(0).says("/key is a Secret");
    promote("svc web").exits(0);
    promote("deploy/web").exits(1).says("in the repository already");
    promote("secret/key").exits(1).says("SOPS");
    promote(&format!("pod/{}", member.list(&pod)[0]["metadata"]["name"].as_str().unwrap()))
        .exits(1)
        .says("controlled by ReplicaSet");
    let written = read_to_string(world.path(&format!("clone/{}/web-deployment.yaml", world.name))).unwrap();
    let mut clean = web.clone();
    clean["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "IfNotPresent".into();
    let placed = |object: Value| with(object, &format!("metadata: {{namespace: {}}}", world.name));
    let templates: Vec<_> =
        documents(&written).into_iter().filter(|object| object["kind"] != "PropagationPolicy").collect();
    assert_eq!(templates, [placed(config_map("settings", "v")), placed(clean)]);
    assert!(!written.contains(PLANTED));

    world.push("Promote");
    world.sync(&["--wait"]).exits(0);
    assert_eq!(member.get(&web)["metadata"]["labels"]["flotilla.dev/fleet"], world.name);
    assert_eq!(state(), before);
    world.assert_at_rest();
}
