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
