//! The commands that need no cluster.

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples-repo");

#[test]
fn the_examples_hold_the_classic_walk_through() {
    let rendered = Repo::new().flotilla(&["render", EXAMPLES, "-o", "json"]).exits(0).json();
    let copies = |name: &str| {
        MEMBERS.map(|cluster| {
            rendered["clusters"][cluster]
                .as_array()
                .unwrap()
                .iter()
                .find(|o| o["metadata"]["name"] == name)
                .cloned()
                .unwrap_or_default()
        })
    };
    let replicas = |name| copies(name).map(|copy| copy["spec"]["replicas"].as_u64());
    assert_eq!(replicas("nginx"), [Some(2); 3]);
    assert_eq!(replicas("nginx-divided"), [Some(1), Some(1), None]);
    assert_eq!(replicas("nginx-pinned"), [None, None, Some(2)]);
    assert_eq!(copies("nginx").map(|copy| copy["metadata"]["labels"]["track"] == "canary"), [true, false, false]);
}

#[test]
fn the_examples_hold_a_divided_chart_and_an_overlay_for_each_region() {
    let rendered = Repo::new().flotilla(&["render", EXAMPLES, "-o", "json"]).exits(0).json();
    let field = |kind: &str, start: &str, pointer: &str| {
        let is_it = |o: &&Value| o["kind"] == kind && o["metadata"]["name"].as_str().unwrap().starts_with(start);
        json!(MEMBERS.map(|name| rendered["clusters"][name].as_array().unwrap().iter().find(is_it)?.pointer(pointer)))
    };
    assert_eq!(field("Deployment", "search", "/spec/replicas"), json!([2, 1, 1]));
    assert_eq!(field("ConfigMap", "search", "/data/LANGUAGES"), json!(["en,de,fr", "en,de,fr", "en,es"]));
    assert_eq!(field("ConfigMap", "search", "/data/CLUSTER"), json!(MEMBERS));
    assert_eq!(field("Deployment", "payments", "/spec/replicas"), json!([2, 2, 1]));
    assert_eq!(field("ConfigMap", "payments", "/data/NETWORK"), json!(["sepa", "sepa", "ach"]));
}

#[test]
fn files_are_read_as_kubectl_reads_them() {
    let repo = Repo::new();
    let role = object("rbac.authorization.k8s.io/v1", "Role", "r", "");
    repo.write_objects("fleet.json", &[cluster("solo"), policy("all", &[object("v1", "Pod", "", ""), role], "")]);
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p, labels: &base {app: a}}\nspec:\n  hostNetwork: yes\n  nodeSelector: {<<: *base, disk: ssd}\n  volumes: [{secret: {defaultMode: 0644}}]\n";
    let roles = "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleList\nitems:\n- metadata: {name: r}\n";
    repo.write_text("app.yaml", format!("\u{feff}{pod}---\n{roles}").replace('\n', "\r\n"));
    let rendered = repo.flotilla(&["render", "-o", "json"]).exits(0).json()["clusters"]["solo"].clone();
    assert_eq!(rendered[0]["kind"], "Role");
    assert_eq!(
        rendered[1]["spec"],
        json!({"hostNetwork": true, "nodeSelector": {"app": "a", "disk": "ssd"}, "volumes": [{"secret": {"defaultMode": 420}}]})
    );
}

#[test]
fn validate_reports_every_problem_at_once_and_usage_errors_exit_2() {
    let repo = Repo::new();
    repo.write_text("a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  labels:\n    version: 1.0\n");
    repo.write_text(
        "b.yaml",
        "apiVersion: cluster.karmada.io/v1alpha1\nkind: Cluster\nmetadata: {name: b}\nspec:\n  syncmode: Push\n",
    );
    let expected = "a.yaml:6: error: metadata.labels.version: not text\n  hint: put the value in quotes\n\
                    b.yaml:5: error: spec.syncmode: unknown field\n  hint: did you mean `syncMode`?\n";
    assert_eq!(repo.flotilla(&["validate"]).exits(1).stderr, expected);
    repo.flotilla(&["validate", "--path=../elsewhere"]).exits(2);
    repo.flotilla(&["render", EXAMPLES, "--cluster=member9"]).exits(2).says("it has: member1, member2, member3");
    assert_eq!(repo.flotilla(&["version"]).exits(0).stdout, format!("flotilla {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn links_out_of_the_repository_and_submodules_refuse_the_revision() {
    let repo = Repo::new();
    std::fs::write(repo.path("outside.yaml"), config_map("outside", "v").to_string()).unwrap();
    std::os::unix::fs::symlink("../outside.yaml", repo.path("clone/link.yaml")).unwrap();
    let commit = repo.push("Link");
    repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},apps")]);
    repo.git(&["commit", "--message=Submodule"]);
    repo.flotilla(&["validate"]).exits(1).says("link.yaml: error: cannot follow the link: it leads outside");
    repo.flotilla(&["validate", "--branch=main"])
        .exits(1)
        .says("it leads outside")
        .says("cannot load the submodule `apps`: there is no .gitmodules");
}

#[test]
fn explain_names_the_losing_policy_each_clusters_reason_and_each_overriding_rule() {
    let repo = Repo::new();
    let web = [requesting(deployment("web", 4, "app:1"), "1")];
    let tainted = with(cluster("c"), "spec: {taints: [{key: gpu, effect: NoSchedule}]}");
    let retag = object(
        "policy.karmada.io/v1alpha1",
        "OverridePolicy",
        "o",
        "spec: {overriders: {imageOverrider: [{component: Tag, operator: replace, value: v2}]}}",
    );
    let policies = [policy("high", &web, &format!("priority: 1, {BY_ROOM}")), policy("low", &web, "")];
    repo.write_objects("all.json", &[&web[..], &policies, &[retag, cluster("a"), cluster("b"), tainted]].concat());
    let seen = |name, cpu| {
        with(cluster(name), &format!("status: {{resourceSummary: {{allocatable: {{cpu: {cpu}, pods: 99}}}}}}"))
    };
    repo.write_objects(".observed.json", &[seen("a", 6), seen("b", 2)]);
    let arguments = ["explain", "deploy/web", "--observed=.observed.json"];
    let expected = r#"Deployment default/web (all.json:1)

Policy
  won   ClusterPropagationPolicy high  all.json:2  selects it by kind, with priority 1
  lost  ClusterPropagationPolicy low   all.json:3  priority 0 is below 1

Scheduling 4 replicas, Divided by free capacity: placed
  CLUSTER  VERDICT   REPLICAS  SCORE  ROOM  WHY
  a        chosen    3         0      6     6 cpu free, and a replica needs 1
  b        chosen    1         0      2     2 cpu free, and a replica needs 1
  c        rejected  -         -      -     has the untolerated taint gpu:NoSchedule

Result
  a: 3, b: 1

Overrides on a
  /spec/template/spec/containers/0/image = "app:v2"  OverridePolicy default/o  all.json:4

Overrides on b
  /spec/template/spec/containers/0/image = "app:v2"  OverridePolicy default/o  all.json:4
"#;
    assert_eq!(repo.flotilla(&arguments).exits(0).stdout, expected);
    let explained = repo.flotilla(&[&arguments[..], &["-o", "json"]].concat()).json()["templates"][0].clone();
    assert_eq!(
        [&explained["placement"], &explained["attempts"][0]["clusters"][2]["filter"]],
        [&json!({"a": 3, "b": 1}), &json!("TaintToleration")]
    );
    repo.flotilla(&["explain", "deployment/wbe"]).exits(1).says("did you mean deployment/web?");
}

#[test]
fn init_starts_a_valid_repository_and_overwrites_nothing() {
    let repo = Repo::new();
    let contexts = ["prod", "arn:aws:eks:eu-west-1:1:cluster/Shop_EU", "admin@prod"]
        .map(|name| json!({"name": name, "context": {"cluster": "c"}}));
    std::fs::write(repo.path("kubeconfig"), json!({"contexts": contexts}).to_string()).unwrap();
    repo.flotilla(&["init", "--kubeconfig=../kubeconfig"]).exits(2).says("no current context");
    let mut init = vec!["init", "--kubeconfig=../kubeconfig"];
    for context in &contexts {
        init.extend(["--context", context["name"].as_str().unwrap()]);
    }
    repo.flotilla(&init).exits(0).says("3 Clusters");
    repo.write_objects("web.json", &[deployment("web", 1, "app")]);
    repo.flotilla(&["validate"]).exits(0).says("giving 3 objects on 3 clusters");
    let written = std::fs::read_to_string(repo.path("clone/fleet/clusters.yaml")).unwrap();
    assert!(written.contains("name: shop-eu") && written.contains("flotilla.dev/context: admin@prod"), "{written}");
    repo.flotilla(&init).exits(1).says("exists already");
}

#[test]
fn the_schemas_describe_files_as_they_are_written() {
    let repo = Repo::new();
    assert_eq!(repo.flotilla(&["schema"]).exits(0).json()["allOf"].as_array().unwrap().len(), 16);
    let schema = repo.flotilla(&["schema", "propagationpolicy"]).exits(0).json();
    let term = &schema["definitions"]["AffinityTerm"];
    assert!(term["properties"]["affinityName"].is_object() && term["additionalProperties"] == false, "{term}");
    assert_eq!(schema["definitions"]["SchedulingType"]["enum"], json!(["Duplicated", "Divided"]));
    repo.flotilla(&["schema", "Deployment"]).exits(2);
}
