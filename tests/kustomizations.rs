//! Kustomizations, built by the real `kustomize`.

use crate::support::http::Server;
use crate::support::*;

fn web(image: &str) -> Value {
    let mut web = deployment("web", 1, image);
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    web
}

fn write_overlay(repo: &Repo, namespace: &str, image: &str, colour: &str) {
    repo.write_objects("base/web.json", &[web(image)]);
    repo.write_text(
        "base/kustomization.yaml",
        "resources: [web.json]\nconfigMapGenerator: [{name: settings, envs: [.env]}]\n",
    );
    repo.write_text("base/.env", format!("COLOUR={colour}\n"));
    repo.write_text(
        "overlay/kustomization.yaml",
        format!("namespace: {namespace}\nresources: [../base]\npatches: [{{path: more.yaml}}]\n"),
    );
    repo.write_text(
        "overlay/more.yaml",
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 2}\n",
    );
}

fn offline() -> Repo {
    let repo = Repo::new();
    repo.write_objects("fleet.json", &[cluster("a"), policy("all", &[web("")], "propagateDeps: true")]);
    write_overlay(&repo, "shop", "app:1", "red");
    repo
}

#[test]
fn with_no_overrides_the_objects_are_those_of_kustomize_build() {
    let repo = offline();
    let expected = documents(&repo.tool("kustomize", &["build", "overlay"]));
    assert_eq!(expected.len(), 2);
    assert_eq!(repo.rendered("a", &[]), expected);
    repo.push("Start");
    assert_eq!(repo.rendered("a", &["--branch=main"]), expected);
}

#[test]
fn a_build_runs_no_plugin_and_reads_only_the_repository_unless_a_flag_allows_a_server() {
    let mut repo = offline();
    std::fs::write(repo.path("outside.json"), config_map("outside", "v").to_string()).unwrap();
    let server = Server::tls(|_| Some((200, String::new(), config_map("remote", "v").to_string().into())));
    let remote = format!("resources: ['{}/all.yaml']", server.url());
    let plugin =
        "metadata: {annotations: {config.kubernetes.io/function: 'exec: {path: /usr/bin/touch, args: [ran]}'}}";
    repo.write_objects("other/plugin.json", &[object("example.com/v1", "Plugin", "p", plugin)]);
    repo.trust(&server.certificate);
    for (kustomization, refusal) in [
        (
            "resources: [../../outside.json]",
            "other/kustomization.yaml:1: error: cannot use `../../outside.json`: it leads outside",
        ),
        ("configMapGenerator: [{name: a, files: ['key=/etc/hostname']}]", "it leads outside"),
        ("resources: [absent.yaml]", "does not exist"),
        ("helmCharts: [{name: a}]", "use a HelmRelease"),
        ("generators: [plugin.json]", "plugins disabled"),
        (&remote, "--allow-remote-bases"),
    ] {
        repo.write_text("other/kustomization.yaml", kustomization);
        repo.flotilla(&["validate"]).exits(1).says(refusal);
    }
    repo.flotilla(&["validate", "--allow-remote-bases"]).exits(0).says("ConfigMap default/remote");
}

#[test]
fn a_generated_config_map_outlasts_its_users_and_only_changed_inputs_are_built_again() {
    let world = World::new();
    let colours = || {
        let all = world.members[0].list(&config_map("", ""));
        let mut colours: Vec<_> =
            all.iter().filter_map(|live| live["data"]["COLOUR"].as_str().map(String::from)).collect();
        colours.sort();
        colours
    };
    let deploy = |image, colour| {
        write_overlay(&world, &world.name, image, colour);
        let commit = world.push("Deploy");
        eventually("it is active", || world.status()["commit"] == commit);
    };
    world.write("policy.json", &[policy("app", &[web("")], &format!("propagateDeps: true, {ON_MEMBER1}"))]);
    let daemon = world.run(&["--log-level=debug"]);
    deploy("app:1", "red");
    world.write_text("README.md", "Unrelated");
    deploy("app:1", "red");
    assert_eq!(daemon.log().matches("building overlay/kustomization.yaml").count(), 1);
    deploy("app:broken", "green");
    eventually("the new pods exist", || world.members[0].get(&web(""))["status"]["updatedReplicas"] == 1);
    assert_eq!(colours(), ["green", "red"]);
    deploy("app:2", "green");
    eventually("the old one goes", || colours() == ["green"]);
}

#[test]
fn a_failed_build_quotes_no_secret() {
    let repo = offline();
    repo.write_objects("other/secret.json", &[object("v1", "Secret", "plain", "stringData: {a: my cat, b: 48213377}")]);
    for source in ["secretGenerator: [{name: s, literals: [key=hunter2hunter]}]", "resources: [secret.json]"] {
        repo.write_text("other/kustomization.yaml", format!("{source}\ncommonAnnotations: {{y: z}}\n"));
        let said = repo.flotilla(&["validate"]).exits(1).says("kustomize build fails").stderr;
        assert!(!["hunter", "aHVudGVy", "my cat", "48213377"].iter().any(|value| said.contains(value)), "{said}");
    }
}

#[test]
fn a_remote_base_is_fetched_by_git_and_must_name_its_revision() {
    let mut base = Repo::new();
    base.write_objects("base/map.json", &[config_map("remote", "v")]);
    base.write_text("base/kustomization.yaml", "resources: [map.json]");
    base.push("Start");
    let (server, _) = crate::remotes::serve_over_https(&mut base);
    let mut repo = offline();
    repo.trust(&server.certificate);
    repo.set_env("GIT_SSL_CAINFO", repo.path("ca.crt"));
    let address = base.address.replace("://", &format!("://x-access-token:{}@", crate::remotes::TOKEN));
    let validate = |entry: String| {
        repo.write_text("other/kustomization.yaml", json!({"resources": [entry]}).to_string());
        repo.flotilla(&["validate", "--allow-remote-bases"])
    };
    // The test's server answers every path with 200, so `git::` must keep kustomize from taking it for a file.
    validate(format!("git::{address}//base?ref=main")).exits(0).says("ConfigMap default/remote");
    validate(format!("{address}//base")).exits(1).says("it names no revision");
    validate(format!("http://localhost:{}/all.yaml", server.port)).exits(1).says("it is not HTTPS");
}
