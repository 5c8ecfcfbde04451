//! Values that differ between clusters: from files, from ConfigMaps and Secrets, and from encrypted overrides.

use crate::secrets::{KEY, encrypt};
use crate::support::helm::FROM_CHART;
use crate::support::*;

const ECHO: &str =
    "apiVersion: v1\nkind: Secret\nmetadata: {name: echo}\nstringData:\n  values: {{ toJson .Values | quote }}\n";

fn overriding(cluster: &str, patches: &str) -> Value {
    let selectors = "resourceSelectors: [{apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease}]";
    let rule = format!("{{targetCluster: {{clusterNames: [{cluster}]}}, overriders: {{plaintext: [{patches}]}}}}");
    object(
        "policy.karmada.io/v1alpha1",
        "ClusterOverridePolicy",
        cluster,
        &format!("spec: {{{selectors}, overrideRules: [{rule}]}}"),
    )
}

fn values_on(member: &Member) -> Value {
    serde_json::from_str(&member.secret_text("echo", "values")).unwrap()
}

#[test]
fn values_files_take_variables_and_overrides_and_may_be_optional() {
    let repo = Repo::new();
    repo.write_chart("1.0.0", &[("echo.yaml", ECHO)]);
    repo.write_text("values/all.yaml", "size: 1\nlegend: '{{ $labels.job }} {{cluster}} on {{cluster.name}}'\n");
    repo.write_text("values/a.yaml", "size: 2\n");
    repo.write_text("extra.yaml", "size: 3\n");
    let write = |own_file: &str| {
        let files = format!("valuesFiles: [values/all.yaml, {own_file}], values: {{alert: '{{{{ $value }}}}'}}");
        let shop = release("shop", &format!("{FROM_CHART}, {files}"));
        let shop = with(shop, "metadata: {annotations: {flotilla.dev/variables: 'true'}}");
        let extra = overriding("c", "{path: /spec/valuesFiles/-, operator: add, value: extra.yaml}");
        let placing = policy("all", std::slice::from_ref(&shop), "");
        repo.write_objects("fleet.json", &[cluster("a"), cluster("b"), cluster("c"), shop, placing, extra]);
    };
    write("{path: 'values/{{cluster.name}}.yaml', optional: true}");
    for (name, size) in [("a", 2), ("b", 1), ("c", 3)] {
        let values: Value =
            serde_json::from_str(repo.rendered(name, &[])[0]["stringData"]["values"].as_str().unwrap()).unwrap();
        let legend = format!("{{{{ $labels.job }}}} {{{{cluster}}}} on {name}");
        assert_eq!(values, json!({"size": size, "legend": legend, "alert": "{{ $value }}"}));
    }
    assert!(!repo.flotilla(&["validate"]).exits(0).stderr.contains("skipped"));

    write("'values/{{cluster.name}}.yaml'");
    repo.flotilla(&["validate"]).exits(1).says("for b, the values file `values/b.yaml` does not exist");
    write("{path: 'values/{{cluster.name}}.yaml', optional: true}");
    repo.write_text("values/a.yaml", "size: [\n");
    repo.flotilla(&["validate"]).exits(1).says("values/a.yaml");
}

#[test]
fn values_come_from_the_repository_the_member_and_an_encrypted_override() {
    let mut world = World::new();
    world.repo.set_env("SOPS_AGE_KEY", KEY);
    world.write_chart("1.0.0", &[("echo.yaml", ECHO)]);
    for (index, member) in world.members.iter().enumerate() {
        member.create("someone", &world.namespace());
        member.create("someone", &object("v1", "Secret", "local", &format!("stringData: {{token: token-of-{index}}}")));
    }
    let sources = "valuesFrom: [{kind: ConfigMap, name: common}, {kind: ConfigMap, name: tuning, optional: true}, \
                   {kind: Secret, name: local, valuesKey: token, targetPath: auth.token}]";
    let shop = release("shop", &format!("{FROM_CHART}, {sources}, values: {{b: inline, auth: {{token: loses}}}}"));
    let common = |text: &str| object("v1", "ConfigMap", "common", &format!("data: {{values.yaml: '{text}'}}"));
    let encrypted = overriding("member2", "{path: /spec/values/key, operator: add, value: planted-in-override}");
    encrypt(&world, "override.yaml", &serde_yaml::to_string(&encrypted).unwrap(), "^value$");
    world.deploy(&[shop.clone(), common("{a: 1, b: 2}")], "");
    let previewed = world.flotilla(&["render"]).exits(0).says("is shown without its values from Secret");
    let run = world.sync(&[]).exits(0);
    assert_eq!(values_on(&world.members[0]), json!({"a": 1, "b": "inline", "auth": {"token": "token-of-0"}}));
    assert_eq!(values_on(&world.members[1])["key"], "planted-in-override");
    assert_eq!(world.status()["chartVersions"][format!("{}/shop", world.name)], json!({"1.0.0": MEMBERS}));
    let history = world.remote_git(&["log", "--patch", "flotilla/status"]);
    let shown = [previewed.stdout, run.stdout, run.stderr, history].concat();
    assert!(!shown.contains("token-of") && !shown.contains("planted"), "{shown}");
    world.assert_at_rest();

    let local = object("v1", "Secret", "local", "");
    world.members[0].edit(&local, "stringData: {token: rotated}");
    world.members[1].create("someone", &object("v1", "ConfigMap", "tuning", "data: {values.yaml: 'c: 3'}"));
    world.members[2].delete(&local);
    world.deploy(&[shop, common("{a: 9}")], "");
    world.sync(&[]).exits(1).says("for member3, there is no Secret");
    let [first, second, third] = world.members.each_ref().map(values_on);
    assert_eq!(first, json!({"a": 9, "b": "inline", "auth": {"token": "rotated"}}));
    assert_eq!((&second["c"], &third["a"]), (&json!(3), &json!(1)));
}

#[test]
fn a_chart_that_cannot_do_without_a_lookup_gets_it_and_shows_no_secret() {
    let world = World::new();
    let member = world.prepared_member();
    member.create("someone", &object("v1", "Secret", "given", "stringData: {token: planted-on-member}"));
    let template = r#"{{- $token := (lookup "v1" "Secret" .Release.Namespace "given").data.token | b64dec }}
{{- if .Values.fails }}{{ fail (print "bad " $token) }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data: {key: {{ upper $token }}}
"#;
    world.write_chart("1.0.0", &[("copy.yaml", template)]);
    world.deploy(&[release("shop", FROM_CHART)], ON_MEMBER1);
    world.flotilla(&["validate"]).exits(1).says("offline, it does not find Secret");
    world.sync(&[]).exits(0);
    assert_eq!(member.get(&config_map("copy", ""))["data"]["key"], "PLANTED-ON-MEMBER");
    world.assert_at_rest();

    world.deploy(&[release("shop", &format!("{FROM_CHART}, values: {{fails: true}}"))], ON_MEMBER1);
    let run = world.sync(&[]).exits(1).says("bad flotilla-hidden-token");
    assert!(!run.stderr.contains("planted") && !world.status().to_string().contains("planted"));
}

#[test]
fn a_chart_finds_what_the_same_commit_brings() {
    let world = World::new();
    let template = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data: {key: {{ dig "data" "key" "missing" (lookup "v1" "ConfigMap" .Release.Namespace "site") }}}
"#;
    world.write_chart("1.0.0", &[("copy.yaml", template)]);
    for value in ["first", "second"] {
        world.deploy(
            &[release("shop", &format!("{FROM_CHART}, values: {{a: {value}}}")), config_map("site", value)],
            "",
        );
        world.sync(&[]).exits(0);
        assert!(world.members.iter().all(|member| member.get(&config_map("copy", ""))["data"]["key"] == value));
    }
}

#[test]
fn a_chart_whose_preview_has_no_object_is_deployed_and_its_failures_are_reported() {
    let world = World::new();
    let member = world.prepared_member();
    let gate = config_map("gate", "");
    member.create("someone", &gate);
    let template = r#"{{ if or .Values.enabled (lookup "v1" "ConfigMap" .Release.Namespace "gate") }}
apiVersion: v1
kind: ConfigMap
metadata: {name: out}
data: {key: {{ tpl "{{ randAlpha 10 }}" . }}}
{{ end }}
"#;
    world.write_chart("1.0.0", &[("out.yaml", template)]);
    world.deploy(&[release("shop", FROM_CHART)], ON_MEMBER1);
    world.sync(&[]).exits(0);
    let installed = member.get(&config_map("out", ""))["data"].clone();
    member.delete(&gate);
    world.assert_at_rest();

    let sources = "valuesFrom: [{kind: ConfigMap, name: tuning}]";
    world.deploy(&[release("shop", &format!("{FROM_CHART}, {sources}"))], ON_MEMBER1);
    world.sync(&[]).exits(1).says("for member1, there is no ConfigMap");
    member.create("someone", &object("v1", "ConfigMap", "tuning", "data: {values.yaml: 'enabled: true'}"));
    world.sync(&[]).exits(0);
    assert_eq!(member.get(&config_map("out", ""))["data"], installed);
}
