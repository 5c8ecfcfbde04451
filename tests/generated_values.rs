//! What charts draw at random: kept through upgrades, restarts and takeovers, and never shown.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::helm::{FROM_CHART, hook_template, web_template};
use crate::support::*;

/// With no `lookup`, so that Helm would replace everything at each upgrade.
const SECRETS: &str = r#"
{{- $password := randAlphaNum (.Values.length | default 16 | int) }}
{{- $ca := genCA "shop-ca" 3650 }}
{{- $certificate := genSignedCert "shop" nil (list (.Values.tlsHost | default "shop.example.com")) 3650 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  password: {{ $password | b64enc }}
  url: {{ printf "postgres://app:%s@%s" $password (.Values.host | default "db") | b64enc }}
  htpasswd: {{ htpasswd "app" $password | b64enc }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
{{- range .Values.users }}
  user-{{ . }}: {{ randAlpha 12 | b64enc }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data:
  bundle: {{ $ca.Cert | b64enc }}
  sum: {{ sha256sum $password }}
"#;
const CHECKSUM: &str = r#"checksum/secret: {{ include (print $.Template.BasePath "/secrets.yaml") . | sha256sum }}"#;
const ADOPTING: &str = "conflictResolution: Overwrite, placement: {clusterAffinity: {clusterNames: [member1]}}";

fn write_chart(repo: &Repo, version: &str, annotations: &str) {
    let hook = hook_template("migrate", "pre-install,pre-upgrade", "");
    repo.write_chart(
        version,
        &[("secrets.yaml", SECRETS), ("web.yaml", &web_template(annotations)), ("hook.yaml", &hook)],
    );
}

fn deploy(world: &World, values: &str, placement: &str) {
    world.deploy(&[release("shop", &format!("{FROM_CHART}, values: {{{values}}}"))], placement);
}

fn login() -> Value {
    object("v1", "Secret", "login", "")
}

/// Everything that is generated, and the pods' template.
fn generated(member: &Member) -> [Value; 3] {
    let pods = member.get(&deployment("web", 0, ""))["spec"]["template"].clone();
    [member.get(&login())["data"].clone(), member.get(&config_map("trust", ""))["data"].clone(), pods]
}

/// Whether a TLS client that trusts the bundle accepts the Secret's certificate for `host`.
fn is_trusted(world: &World, host: &str) -> bool {
    let member = &world.members[0];
    let bundle = member.get(&config_map("trust", ""))["data"]["bundle"].clone();
    std::fs::write(world.path("ca.pem"), BASE64_STANDARD.decode(bundle.as_str().unwrap()).unwrap()).unwrap();
    std::fs::write(world.path("leaf.pem"), member.secret_text("login", "tls.crt")).unwrap();
    let words = ["verify", "-CAfile", "../ca.pem", "-verify_hostname", host, "../leaf.pem"];
    world.attempt("openssl", &words, "").code == Some(0)
}

#[test]
fn each_member_gets_its_own_values_and_keeps_them_wherever_they_occur() {
    let world = World::new();
    let member = &world.members[0];
    write_chart(&world, "1.0.0", CHECKSUM);
    deploy(&world, "users: [ann, bob]", "");
    let run = world.sync(&["--wait"]).exits(0);
    let password = member.secret_text("login", "password");
    assert_ne!(password, world.members[1].secret_text("login", "password"));
    assert!(is_trusted(&world, "shop.example.com"));
    let shown = [run.stdout, run.stderr, world.remote_git(&["log", "--patch", "flotilla/status"])].concat();
    assert!(!shown.contains(&password) && !shown.contains(&BASE64_STANDARD.encode(&password)));

    let installed = generated(member);
    member.delete(&login());
    world.lose_state_folder();
    world.sync(&[]).exits(0);
    assert_eq!(generated(member), installed, "a repair gives the same bytes");

    write_chart(&world, "2.0.0", CHECKSUM);
    std::fs::rename(world.path("clone/chart/templates/hook.yaml"), world.path("clone/chart/templates/a.yaml")).unwrap();
    deploy(&world, "users: [ann, bob]", "");
    world.sync(&["--wait"]).exits(0);
    assert_eq!(generated(member), installed, "an upgrade that changes none of them");

    deploy(&world, "users: [abe, ann, bob], host: other, tlsHost: new.example.com", "");
    let planned = world.flotilla(&["plan", "--base=HEAD~1"]).exits(0).stdout;
    assert!(planned.contains("changes tls.crt, tls.key, url; adds user-abe"), "{planned}");
    assert!(planned.contains("its generated values, which are shown as masks"), "{planned}");
    world.sync(&["--wait"]).exits(0);
    let upgraded = generated(member);
    assert_eq!(member.secret_text("login", "url"), format!("postgres://app:{password}@other"));
    for key in ["password", "htpasswd", "user-ann", "user-bob"] {
        assert_eq!(upgraded[0][key], installed[0][key], "{key}");
    }
    assert_eq!(upgraded[1], installed[1], "the authority stays");
    assert_ne!(upgraded[2], installed[2], "the pods restart");
    assert!(is_trusted(&world, "new.example.com"));
    world.assert_at_rest();
}

#[test]
fn a_password_that_cannot_be_kept_waits_for_an_approval() {
    let world = World::new();
    let member = &world.members[0];
    write_chart(&world, "1.0.0", "a: b");
    deploy(&world, "", ON_MEMBER1);
    world.sync(&[]).exits(0);

    deploy(&world, "length: 32", ON_MEMBER1);
    world.assert_no_writes_during(|| {
        world.sync(&["--allow-prune"]).exits(1).says("cannot be kept in").says("the key password of Secret");
    });
    world.flotilla(&["approve", "helmrelease/shop", "--by=test"]).exits(0);
    world.sync(&[]).exits(0);
    let password = member.secret_text("login", "password");
    assert_eq!((password.len(), member.secret_text("login", "url")), (32, format!("postgres://app:{password}@db")));
}

#[test]
fn keys_come_in_order_and_what_is_drawn_for_a_restart_is_drawn_at_each_upgrade() {
    let world = World::new();
    let annotations = r#"rollme: {{ randAlphaNum 5 | quote }}
time: {{ now | date "2006" | quote }}
order: {{ range keys .Values.settings }}{{ . }}{{ end }}-{{ .Values.settings | values | join "" }}"#;
    let job = hook_template("run-{{ randAlpha 5 | lower }}", "pre-install,pre-upgrade", "");
    world.write_chart("1.0.0", &[("web.yaml", &web_template(annotations)), ("job.yaml", &job)]);
    let on_pods = || generated(&world.members[0])[2]["metadata"]["annotations"].clone();
    deploy(&world, "settings: {e: 5, d: 4, c: 3, b: 2, a: 1}", ON_MEMBER1);
    world.sync(&["--wait"]).exits(0);
    let first = on_pods();
    assert_eq!(first["order"], "abcde-12345");
    assert!(first["time"].as_str().unwrap() >= "2025", "{first}");
    world.lose_state_folder();
    world.assert_at_rest();

    deploy(&world, "settings: {e: 9, d: 4, c: 3, b: 2, a: 1}", ON_MEMBER1);
    world.sync(&["--wait"]).exits(0);
    assert_eq!(on_pods()["order"], "abcde-12349");
    assert_ne!(on_pods()["rollme"], first["rollme"]);
    let mut sent = world.workloads_sent(0, 0);
    sent.dedup();
    assert!(sent.len() == 4 && sent[0] != sent[2], "{sent:?}");
}

#[test]
fn only_templates_are_rewritten_and_a_draw_is_found_in_any_text_for_tpl() {
    let repo = Repo::new();
    let template = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: all}
data:
  file: {{ .Files.Get "files/templates/alert.tmpl" | quote }}
  kubernetes: {{ semverCompare ">1.20-0" .Capabilities.KubeVersion.Version | quote }}
  literal: {{ tpl "{{ randAlpha 16 }}" . }}
  braces: {{ tpl .Values.braces . | quote }}
  long: {{ tpl .Values.long . | trimAll "é" }}
"#;
    repo.write_chart("1.0.0", &[("crds/all.yaml", template)]);
    repo.write_text("chart/files/templates/alert.tmpl", "{{ now }}");
    let mut shop = release("shop", FROM_CHART);
    let long = format!("{}{{{{ uuidv4 }}}}", "é".repeat(60_000));
    shop["spec"]["values"] = json!({"braces": r#"{{ printf "{%s}" (randAlpha 16) }}"#, "long": long});
    repo.write_objects("fleet.json", &[cluster("a"), policy("all", std::slice::from_ref(&shop), ""), shop]);
    let data = &repo.rendered("a", &[])[0]["data"];
    assert_eq!((&data["file"], &data["kubernetes"]), (&json!("{{ now }}"), &json!("true")));
    for key in ["literal", "braces", "long"] {
        assert!(data[key].as_str().unwrap().trim_start_matches('{').starts_with("flotilla-random-"), "{key}: {data}");
    }
}

#[test]
fn what_another_tool_has_rendered_and_applied_keeps_its_password() {
    let world = World::new();
    let member = world.prepared_member();
    write_chart(&world, "1.0.0", "a: b");
    for object in documents(&world.tool("helm", &["template", "shop", "./chart", "--no-hooks"])) {
        member.apply("kubectl", &object);
    }
    let password = member.secret_text("login", "password");
    deploy(&world, "", ADOPTING);
    world.sync(&[]).exits(0);
    assert_eq!(member.secret_text("login", "password"), password);
}

/// Syncs, and then checks that nothing has changed and that an upgrade keeps the passwords.
#[track_caller]
fn assert_taken_over(world: &World) {
    let member = &world.members[0];
    let before = generated(member);
    let jobs_sent = || world.workloads_sent(0, 0).iter().filter(|name| *name == "migrate").count();
    let runs = jobs_sent();
    world.sync(&["--wait"]).exits(0);
    assert_eq!((generated(member), jobs_sent()), (before.clone(), runs));
    world.assert_at_rest();

    deploy(world, "users: [ann], host: other", ADOPTING);
    world.sync(&["--wait"]).exits(0);
    let after = generated(member);
    for key in ["password", "user-ann", "tls.crt", "tls.key"] {
        assert_eq!(after[0][key], before[0][key], "{key}");
    }
    assert_eq!((&after[1], jobs_sent()), (&before[1], runs + 1));
    assert!(member.secret_text("login", "url").ends_with("@other"));

    // The authority's key was never stored, so both are made anew.
    deploy(world, "users: [ann], tlsHost: new.example.com", ADOPTING);
    world.sync(&["--wait"]).exits(0);
    assert!(is_trusted(world, "new.example.com"));
    assert_eq!(generated(member)[0]["password"], before[0]["password"]);
}

#[test]
fn what_helm_has_installed_is_taken_over_untouched_and_helm_cannot_uninstall_it() {
    let world = World::new();
    write_chart(&world, "1.0.0", CHECKSUM);
    world.helm("member1", "install shop ./chart --create-namespace --set=users={ann}").exits(0);
    deploy(&world, "users: [ann]", ON_MEMBER1);
    world.sync(&[]).exits(1).says("helm has installed a release of its name there");
    world.helm("member1", "status shop").exits(0);

    deploy(&world, "users: [ann]", ADOPTING);
    assert_taken_over(&world);
    world.helm("member1", "uninstall shop").exits(1).says("not found");
    assert!(world.members[0].has(&login()));
}

#[test]
fn a_takeover_from_helm_with_other_values_is_an_upgrade_that_keeps_the_password() {
    let world = World::new();
    let member = &world.members[0];
    write_chart(&world, "1.0.0", "revision: '{{ .Release.Revision }}'");
    world.helm("member1", "install shop ./chart --create-namespace").exits(0);
    let password = member.secret_text("login", "password");
    world.remove("chart/templates/web.yaml");
    deploy(&world, "host: other", ADOPTING);
    world.sync(&[]).exits(1).says("helm has installed Deployment web");

    write_chart(&world, "1.0.0", "revision: '{{ .Release.Revision }}'");
    deploy(&world, "host: other", ADOPTING);
    world.sync(&["--wait"]).exits(0);
    assert_eq!(member.secret_text("login", "url"), format!("postgres://app:{password}@other"));
    assert_eq!(generated(member)[2]["metadata"]["annotations"]["revision"], "2");
    assert_eq!(world.workloads_sent(0, 2)[..2], ["migrate", "web"]);
}

#[test]
fn a_record_that_is_deleted_is_made_again_from_the_objects() {
    let world = World::new();
    write_chart(&world, "1.0.0", CHECKSUM);
    deploy(&world, "users: [ann]", ADOPTING);
    world.sync(&["--wait"]).exits(0);
    world.members[0].delete_release_records();
    assert_taken_over(&world);
}

#[test]
fn what_the_first_release_has_deployed_is_taken_over_untouched() {
    // What it made of this chart with these values: the digest in its inventory, and the checksum on the pods.
    const CHANGE: &str = "acd54fbe3e775918";
    const POD_CHECKSUM: &str = "d1bcf817e4041cd9a629e59dda6907421941cb2e9da4ee1728ad5b166da9a551";
    let world = World::new();
    let member = &world.members[0];
    write_chart(&world, "1.0.0", CHECKSUM);
    deploy(&world, "users: [ann]", ADOPTING);
    world.sync(&["--wait"]).exits(0);

    member.delete_release_records();
    let pods = format!("spec: {{template: {{metadata: {{annotations: {{checksum/secret: '{POD_CHECKSUM}'}}}}}}}}");
    member.edit(&deployment("web", 0, ""), &pods);
    let system = Member { namespace: "kube-system".into(), ..member.clone() };
    let record = config_map(&format!("flotilla-record-inventory-{}", world.name), "");
    let mut inventory: Value =
        serde_json::from_str(system.get(&record)["data"]["inventory.json"].as_str().unwrap()).unwrap();
    let run = &mut inventory["notes"]["releases"][format!("{}/shop", world.name)];
    assert_eq!(run["revision"], 1);
    *run = json!({"change": CHANGE, "isUpgrade": false, "isComplete": true});
    system.edit(&record, &format!("data: {{inventory.json: {}}}", json!(inventory.to_string())));
    assert_taken_over(&world);
}

#[test]
fn a_restart_runs_helm_no_time_at_all() {
    let mut world = World::new();
    let runs = |run: crate::support::process::Run| run.exits(0).stderr.matches("running helm for").count();
    world.repo.set_env("FLOTILLA_LOG_LEVEL", "debug");
    write_chart(&world, "1.0.0", CHECKSUM);
    deploy(&world, "", "");
    assert_eq!(runs(world.sync(&[])), 2 + 3, "two for the preview, and one for each member");
    assert_eq!(runs(world.sync(&[])), 0);

    world.write_chart("2.0.0", &[("web.yaml", &web_template("a: b"))]);
    deploy(&world, "", "");
    assert_eq!(runs(world.sync(&["--allow-prune"])), 1, "a chart that neither looks up nor draws");
}
