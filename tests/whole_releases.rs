//! What the real `helm` renders reaches each cluster whole, also where the cluster's APIs are not ready for it.

use crate::support::*;

/// Writes a chart of one template, and returns a release of it.
fn chart(repo: &Repo, name: &str, template: &str) -> Value {
    repo.write_text(&format!("charts/{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
    repo.write_text(&format!("charts/{name}/templates/all.yaml"), template);
    release(name, &format!("chart: {{path: charts/{name}}}"))
}

fn deploy_to_one_cluster(repo: &Repo, releases: &[Value]) {
    repo.write_objects("fleet.json", &[releases, &[cluster("a"), policy("all", releases, "")]].concat());
}

fn named<'a>(objects: &'a [Value], name: &str) -> &'a Value {
    objects.iter().find(|object| object["metadata"]["name"] == name).unwrap()
}

#[test]
fn a_chart_renders_while_its_own_api_service_is_down_but_not_while_anothers_is() {
    let asking = config_map("seen", "{{ .Capabilities.APIVersions.Has `metrics.example.com/v1` }}");
    let spec = "spec: {group: metrics.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100}";
    let api_service = object("apiregistration.k8s.io/v1", "APIService", "v1.metrics.example.com", spec);
    let repo = Repo::new();
    let status = "status: {kubernetesVersion: v1.34.0, unknownApiGroups: [metrics.example.com]}";
    repo.write_objects(".observed.json", &[with(cluster("a"), status)]);

    deploy_to_one_cluster(&repo, &[chart(&repo, "metrics", &format!("{asking}\n---\n{api_service}"))]);
    assert_eq!(named(&repo.rendered("a", &["--observed=.observed.json"]), "seen")["data"]["key"], "true");

    chart(&repo, "metrics", &asking.to_string());
    repo.flotilla(&["validate", "--observed=.observed.json"])
        .exits(1)
        .says("it is not known whether the cluster serves");
}

#[test]
fn a_chart_that_needs_a_crd_renders_once_it_depends_on_the_chart_that_has_it() {
    let check = "{{ if not (.Capabilities.APIVersions.Has `example.com/v1/Widget`) }}{{ fail `no widgets` }}{{ end }}";
    let repo = Repo::new();
    let operator = chart(&repo, "operator", &widget_crd("example.com", "").to_string());
    let app = chart(&repo, "app", &format!("{check}\n{}", config_map("settings", "v")));
    deploy_to_one_cluster(&repo, &[app.clone(), operator.clone()]);
    repo.flotilla(&["validate"]).exits(1).says("no widgets");

    let app = with(app, "metadata: {annotations: {flotilla.dev/depends-on: HelmRelease/operator}}");
    deploy_to_one_cluster(&repo, &[app, operator]);
    assert_eq!(named(&repo.rendered("a", &[]), "settings")["data"]["key"], "v");
}

#[test]
fn a_release_is_installed_whole_with_a_service_account_that_is_also_a_hook() {
    let world = World::new();
    let as_hook = |object: Value, weight: i32| {
        let marks = format!("helm.sh/hook: pre-install, helm.sh/hook-weight: '{weight}'");
        with(object, &format!("metadata: {{annotations: {{{marks}, helm.sh/hook-delete-policy: hook-succeeded}}}}"))
    };
    let account = object("v1", "ServiceAccount", "runner", "");
    let role = object("rbac.authorization.k8s.io/v1", "Role", &world.name, "rules: []");
    let objects = [
        with(account.clone(), "metadata: {namespace: '{{ .Release.Namespace }}', finalizers: [example.com/wait]}"),
        as_hook(account.clone(), -1),
        as_hook(job("migrate", ""), 0),
        with(role.clone(), "metadata: {namespace: kube-system}"),
    ];
    let template = objects.map(|object| object.to_string()).join("\n---\n");
    world.deploy(&[chart(&world, "shop", &template)], ON_MEMBER1);
    world.sync(&["--wait"]).exits(0);

    let writes = world.proxies[0].writes();
    let first = |path: &str| writes.iter().position(|write| write.contains(path)).unwrap();
    assert!(first("/serviceaccounts/runner") < first("/jobs/migrate"), "{writes:?}");
    let member = &world.members[0];
    assert_eq!(member.get(&account)["metadata"]["finalizers"], json!(["example.com/wait"]));
    assert!(Member { namespace: "kube-system".into(), ..member.clone() }.has(&role));
    member.edit(&account, "metadata: {finalizers: []}");
}

#[test]
fn a_hook_that_says_something_else_than_the_ordinary_object_of_its_name_is_refused() {
    let hook = with(config_map("settings", "for the hook"), "metadata: {annotations: {helm.sh/hook: pre-install}}");
    let repo = Repo::new();
    deploy_to_one_cluster(&repo, &[chart(&repo, "shop", &format!("{hook}\n---\n{}", config_map("settings", "v")))]);
    repo.flotilla(&["validate"]).exits(1).says("twice, differently");
}
