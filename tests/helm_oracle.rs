//! One chart through its whole life: by Flotilla on member1, and by the real `helm` on member2.

use crate::support::helm::{FROM_CHART, hook_template, web_template};
use crate::support::*;

/// It keeps its password as most charts do, and reports what it is told of the release and the cluster.
const CONFIGURATION: &str = r#"
{{- $live := lookup "v1" "Secret" .Release.Namespace "login" }}
{{- $password := dig "data" "password" (randAlphaNum 20 | b64enc) $live | b64dec }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  password: {{ $password | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.host }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  release: "{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Chart.Version }}"
  domain: {{ dig "data" "key" "none" (lookup "v1" "ConfigMap" .Release.Namespace "site") }}
  account: {{ (lookup "v1" "Namespace" "" "kube-system").kind | default "none" }}
  listed: "{{ range (lookup "v1" "ConfigMap" .Release.Namespace "").items }}{{ if eq .metadata.name "site" }}{{ .kind }}{{ end }}{{ end }}"
  apis: "{{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "policy/v1beta1" }} {{ .Capabilities.APIVersions.Has "policy/v1" }}"
  viaTpl: {{ tpl .Values.viaTpl . }}
{{- if .Release.IsUpgrade }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: upgraded}
{{- end }}
"#;
const VIA_TPL: &str = r#"{{ dig "data" "key" "none" (lookup "v1" "ConfigMap" .Release.Namespace "site") | upper }}"#;

fn write_chart(world: &World, version: &str) {
    let only_at_upgrades = hook_template("migrate", "pre-install,pre-upgrade", "helm.sh/hook-weight: '5'");
    let hooks = [
        hook_template("second", "pre-install,pre-upgrade", "helm.sh/hook-weight: '2'"),
        hook_template(
            "z-first",
            "pre-install",
            "helm.sh/hook-weight: '-1', helm.sh/hook-delete-policy: hook-succeeded",
        ),
        format!("{{{{ if .Release.IsUpgrade }}}}\n{only_at_upgrades}{{{{ end }}}}\n"),
        hook_template("announce", "post-install,post-upgrade", ""),
        hook_template("before-rollback", "pre-rollback", ""),
        hook_template("after-rollback", "post-rollback", ""),
        hook_template("drain", "pre-delete", "helm.sh/hook-delete-policy: hook-succeeded"),
        hook_template("sweep", "post-delete", ""),
    ];
    let web = web_template("chart: {{ .Chart.Version }}-{{ .Values.host }}");
    world.write_chart(version, &[("all.yaml", CONFIGURATION), ("web.yaml", &web), ("hooks.yaml", &hooks.concat())]);
}

/// What both must agree in. Each member has a password of its own, and must have it in the same places.
fn contents(member: &Member) -> Value {
    let mut all = json!({});
    for live in member.list(&config_map("", "")) {
        all[live["metadata"]["name"].as_str().unwrap()] = live["data"].clone();
    }
    all.as_object_mut().unwrap().remove("kube-root-ca.crt");
    all["web"] = member.get(&deployment("web", 0, ""))["spec"].clone();
    if member.has(&object("v1", "Secret", "login", "")) {
        let password = member.secret_text("login", "password");
        all["login"] = json!([password.len(), member.secret_text("login", "url").replace(&password, "PASSWORD")]);
    }
    all
}

struct Oracle {
    world: World,
    /// How many workloads each side had been sent at the last comparison.
    seen: [usize; 2],
}

impl Oracle {
    /// Pushes the values, and has `helm` upgrade to them.
    fn change(&self, values: &str, helm_code: i32) {
        let world = &self.world;
        let values = with(json!({"viaTpl": VIA_TPL}), values);
        world.write_text("values.json", values.to_string());
        world.deploy(&[release("shop", &format!("{FROM_CHART}, valuesFiles: [values.json], wait: true"))], ON_MEMBER1);
        world
            .helm("member2", "upgrade --install shop ./chart --values=values.json --wait --timeout=60s")
            .exits(helm_code);
    }

    #[track_caller]
    fn assert_both_have_run(&mut self, expected: &[&str]) {
        let world = &self.world;
        for side in [1, 0] {
            let mut sent = world.workloads_sent(side, self.seen[side]);
            self.seen[side] += sent.len();
            sent.dedup();
            assert_eq!(sent, expected, "{}", ["Flotilla", "helm"][side]);
        }
        assert_eq!(contents(&world.members[0]), contents(&world.members[1]));
    }
}

#[test]
fn objects_and_hooks_agree_with_helms_from_install_to_removal() {
    let mut oracle = Oracle { world: World::new(), seen: [0, 0] };
    for member in &oracle.world.members[..2] {
        member.create("someone", &oracle.world.namespace());
        member.create("someone", &config_map("site", "example.com"));
    }
    let anchor = config_map("anchor", "v");
    let elsewhere = named_policy(&anchor, "placement: {clusterAffinity: {clusterNames: [member3]}}");
    oracle.world.write("anchor.json", &[anchor, elsewhere]);

    write_chart(&oracle.world, "1.0.0");
    oracle.change("host: one", 0);
    oracle.world.sync(&["--wait"]).exits(0);
    oracle.assert_both_have_run(&["z-first", "second", "web", "announce"]);
    let installed = contents(&oracle.world.members[0]);
    assert_eq!(
        (&installed["settings"]["release"], &installed["settings"]["viaTpl"]),
        (&json!("1 true false 1.0.0"), &json!("EXAMPLE.COM"))
    );
    let password = oracle.world.members[0].secret_text("login", "password");

    oracle.change("host: two", 0);
    oracle.world.sync(&["--wait"]).exits(0);
    oracle.assert_both_have_run(&["second", "migrate", "web", "announce"]);

    write_chart(&oracle.world, "2.0.0");
    oracle.change("host: two, hookImage: broken", 1);
    oracle.world.sync(&["--wait"]).exits(1).says("the pre-upgrade hook");
    oracle.assert_both_have_run(&["second"]);

    oracle.change("host: two", 0);
    oracle.world.sync(&["--wait"]).exits(0);
    oracle.assert_both_have_run(&["second", "migrate", "web", "announce"]);
    assert_eq!(contents(&oracle.world.members[0])["settings"]["release"], "4 false true 2.0.0");
    oracle.world.lose_state_folder();
    oracle.world.assert_at_rest();

    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [member1]}, soak: 1h}]";
    oracle.world.write("rollout.json", &[rollout_policy("shop", &[release("shop", "")], stages)]);
    oracle.world.push("Stage it");
    oracle.world.sync(&[]).exits(0);
    oracle.change("host: three", 0);
    let daemon = oracle.world.run(&[]);
    let is = |world: &World, state: &str| world.status()["rollouts"].to_string().contains(state);
    eventually("the canary is healthy", || is(&oracle.world, "Soaking"));
    oracle.assert_both_have_run(&["second", "migrate", "web", "announce"]);
    oracle.world.flotilla(&["rollout", "abort", "--by=test"]).exits(0);
    oracle.world.helm("member2", "rollback shop --wait").exits(0);
    eventually("it is rolled back", || oracle.world.members[0].has(&job("after-rollback", "")));
    oracle.assert_both_have_run(&["before-rollback", "web", "after-rollback"]);
    assert_eq!(oracle.world.members[0].secret_text("login", "password"), password);
    assert_eq!(daemon.stop(libc::SIGTERM), Some(0));

    for file in ["app.json", "policy.json", "rollout.json"] {
        oracle.world.remove(file);
    }
    oracle.world.push("Remove");
    oracle.world.sync(&["--allow-prune"]).exits(0);
    oracle.world.helm("member2", "uninstall shop --wait").exits(0);
    oracle.assert_both_have_run(&["drain", "sweep"]);
    for member in &oracle.world.members[..2] {
        assert!(!member.has(&job("drain", "")) && member.has(&job("sweep", "")));
    }
    assert_eq!(oracle.world.members[0].release_records(), [Value::Null; 0]);
    let writes = oracle.world.proxies[0].writes();
    let position =
        |end: &str, method: &str| writes.iter().rposition(|write| write.starts_with(method) && write.ends_with(end));
    assert!(
        position("/drain", "PATCH") < position("/web", "DELETE")
            && position("/web", "DELETE") < position("/sweep", "PATCH")
    );
}

#[test]
fn a_failed_delete_hook_stops_the_removal_until_its_record_is_deleted() {
    let world = World::new();
    let web = deployment("web", 0, "");
    let anchor = config_map("anchor", "v");
    let drain = hook_template("drain", "pre-delete", "")
        .replace("backoffLimit: 0", "backoffLimit: 0\n  ttlSecondsAfterFinished: 0");
    world.write_chart("1.0.0", &[("all.yaml", &(web_template("a: b") + &drain))]);
    world.deploy(
        &[release("shop", &format!("{FROM_CHART}, values: {{hookImage: broken}}")), anchor.clone()],
        ON_MEMBER1,
    );
    world.sync(&["--wait"]).exits(0);

    world.deploy(&[anchor], ON_MEMBER1);
    world
        .sync(&[])
        .exits(1)
        .says("the pre-delete hook Job")
        .says("delete the Secret kube-system/flotilla-record-release-");
    world.sync(&[]).exits(1);
    assert!(world.members[0].has(&web));
    assert_eq!(world.workloads_sent(0, 0), ["web", "drain"]);
    world.members[0].delete_release_records();
    world.sync(&[]).exits(0);
    assert!(!world.members[0].has(&web));
}

#[test]
fn a_pull_member_answers_lookups_keeps_its_password_and_runs_delete_hooks() {
    let mut world = World::new();
    let hub = format!("http://{}", world.pull_member3());
    let member = &world.members[2];
    member.create("someone", &world.namespace());
    member.create("someone", &config_map("site", "far.example.com"));
    let anchor = config_map("anchor", "v");
    let deploy = |host: &str| {
        let shop = with(release("shop", FROM_CHART), &format!("spec: {{values: {{host: {host}, viaTpl: x}}}}"));
        world.deploy(&[shop, anchor.clone()], "placement: {clusterAffinity: {clusterNames: [member3]}}")
    };
    let is_synced = |commit: &str| world.status()["commit"] == commit && world.status()["synced"] == true;
    write_chart(&world, "1.0.0");
    let commit = deploy("one");
    let _hub = world.run(&[&world.without_member3()]);
    let _agent = world.start_agent(&hub);
    eventually("it is installed", || is_synced(&commit));
    assert_eq!(contents(member)["settings"]["domain"], "far.example.com");
    let password = member.secret_text("login", "password");

    let commit = deploy("two");
    eventually("it is upgraded", || is_synced(&commit));
    assert_eq!(member.secret_text("login", "url"), format!("postgres://app:{password}@two"));
    world.deploy(std::slice::from_ref(&anchor), "placement: {clusterAffinity: {clusterNames: [member3]}}");
    eventually("it has gone", || member.has(&job("sweep", "")) && member.release_records().is_empty());
}
