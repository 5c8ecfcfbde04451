//! What the real `helm` renders reaches each cluster whole, whatever its overrides and the state of its APIs.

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

fn overriding(selector: &str, cluster: &str, overriders: &str) -> Value {
    let rule = format!("{{targetCluster: {{clusterNames: [{cluster}]}}, overriders: {{{overriders}}}}}");
    let spec = format!("spec: {{resourceSelectors: [{selector}], overrideRules: [{rule}]}}");
    object("policy.karmada.io/v1alpha1", "OverridePolicy", cluster, &spec)
}

const RELEASES: &str = "{apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease}";

#[test]
fn each_member_runs_its_share_under_the_name_that_only_its_override_gives() {
    let world = World::new();
    let web = deployment("NAME", 6, "app:1").to_string().replace("NAME", "{{ required `no name` .Values.name }}");
    let shop = chart(&world, "shop", &format!("{web}\n---\n{}", config_map("settings", "v")));
    let write_names = |names: [&str; 3]| {
        let overrides = ["member1", "member2", "member3"].into_iter().zip(names).map(|(member, name)| {
            overriding(
                RELEASES,
                member,
                &format!("plaintext: [{{path: /spec/values/name, operator: add, value: {name}}}]"),
            )
        });
        world.write("overrides.json", &Vec::from_iter(overrides));
    };
    write_names(["web", "web", "web"]);
    world.deploy(&[shop], EVENLY);
    world.sync(&["--wait"]).exits(0);
    assert_eq!(world.replicas(&deployment("web", 0, "")), [Some(2); 3]);

    write_names(["web", "site", "web"]);
    world.push("Rename it on member2");
    world.sync(&["--wait"]).exits(0);
    assert_eq!(world.replicas(&deployment("web", 0, "")), [Some(2), None, Some(2)]);
    assert_eq!(world.replicas(&deployment("site", 0, "")), [None, Some(2), None]);
    assert!(world.members[1].has(&config_map("settings", "")));
    world.assert_at_rest();
}

#[test]
fn the_plan_of_an_override_has_the_hooks_that_it_runs_and_deletes_only_what_it_replaces() {
    let repo = Repo::new();
    let migrate = with(job("migrate", ""), "metadata: {annotations: {helm.sh/hook: pre-upgrade}}");
    let web = deployment("NAME", 1, "app:1").to_string().replace("NAME", "{{ .Values.name | default `web` }}");
    let shop = [chart(&repo, "shop", &format!("{web}\n---\n{migrate}\n---\n{}", config_map("settings", "v")))];
    repo.write_objects("fleet.json", &[cluster("a"), cluster("b"), shop[0].clone(), policy("all", &shop, "")]);
    repo.push("Start");

    let retag = "imageOverrider: [{component: Tag, operator: replace, value: '2'}]";
    repo.write_objects("override.json", &[overriding("{apiVersion: apps/v1, kind: Deployment}", "b", retag)]);
    let planned = repo.flotilla(&["plan"]).exits(0).stdout;
    assert!(planned.contains("app:2") && planned.contains("migrate"), "{planned}");

    let rename = "plaintext: [{path: /spec/values/name, operator: add, value: site}]";
    repo.write_objects("override.json", &[overriding(RELEASES, "b", rename)]);
    let planned = repo.flotilla(&["plan"]).exits(0).stdout;
    assert!(planned.contains("1 to create") && planned.contains("1 to delete"), "{planned}");
    assert!(planned.contains("site") && !planned.contains("settings"), "{planned}");
}
