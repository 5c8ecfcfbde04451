//! Where charts and their dependencies come from. The real `helm dependency build` says what is right.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flotilla_core::digest::Digest;

use crate::support::http::{Request, Server, base64};
use crate::support::*;

/// A chart whose ConfigMap has its name or alias, and tells its version and colour.
fn write_subchart(repo: &Repo, folder: &str, name: &str, version: &str) {
    repo.write_text(&format!("{folder}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: {version}\n"));
    repo.write_text(&format!("{folder}/values.yaml"), format!("colour: grey\nshared: {{from: '{version}'}}\n"));
    let made = config_map("{{ .Chart.Name }}", "{{ .Chart.Version }} {{ .Values.colour }}");
    repo.write_text(&format!("{folder}/templates/all.yaml"), made.to_string());
}

/// A chart repository.
struct Publisher {
    author: Repo,
    server: Server,
    index_requests: Arc<AtomicUsize>,
}

impl Publisher {
    fn new() -> Self {
        let author = Repo::new();
        let packages = author.path("packages");
        let index_requests = Arc::new(AtomicUsize::new(0));
        let count = index_requests.clone();
        let server = Server::tls(move |request| {
            if request.path == "/index.yaml" {
                count.fetch_add(1, Ordering::SeqCst);
            }
            Some(match std::fs::read(packages.join(&request.path[1..])) {
                Ok(file) => (200, String::new(), file),
                Err(_) => (404, String::new(), Vec::new()),
            })
        });
        Self { author, server, index_requests }
    }

    /// Takes each chart's name and version.
    fn publish(&self, charts: &[(&str, &str)]) {
        let mut arguments = vec!["package".to_owned(), "--destination=../packages".into()];
        for (name, version) in charts {
            let folder = format!("{name}-{version}");
            write_subchart(&self.author, &folder, name, version);
            arguments.push(folder);
        }
        self.author.tool("helm", &arguments.iter().map(String::as_str).collect::<Vec<_>>());
        self.author.tool("helm", &["repo", "index", "../packages"]);
    }

    /// A repository with a release of `app`, whose `helm` knows this publisher as `team`.
    fn consumer(&self) -> Repo {
        let mut repo = with_release("chart: {path: app}");
        repo.trust(&self.server.certificate);
        repo.tool("helm", &["repo", "add", "team", &self.server.url()]);
        repo
    }
}

fn with_release(spec: &str) -> Repo {
    let repo = Repo::new();
    let shop = release("shop", spec);
    repo.write_objects("fleet.json", &[cluster("a"), policy("all", std::slice::from_ref(&shop), ""), shop]);
    repo
}

fn write_parent(repo: &Repo, dependencies: &[String]) {
    let list = dependencies.join("}, {");
    repo.write_text(
        "app/Chart.yaml",
        format!("apiVersion: v2\nname: app\nversion: 1.0.0\ndependencies: [{{{list}}}]\n"),
    );
}

/// Each ConfigMap's name and value.
fn summary(objects: &[Value]) -> Vec<String> {
    let config_maps = objects.iter().filter(|object| object["kind"] == "ConfigMap");
    let line = |object: &Value| format!("{}: {}", object["metadata"]["name"], object["data"]["key"]).replace('"', "");
    config_maps.map(line).collect()
}

/// Helm works on a copy, so that the clone's `charts/` stays as it is.
#[track_caller]
fn assert_as_helm(repo: &Repo, expected: &[&str]) {
    repo.tool("rm", &["-rf", "../copy"]);
    repo.tool("cp", &["-r", ".", "../copy"]);
    repo.tool("helm", &["dependency", "build", "../copy/app"]);
    assert_eq!(summary(&documents(&repo.tool("helm", &["template", "shop", "../copy/app"]))), expected, "by helm");
    assert_eq!(summary(&repo.rendered("a", &[])), expected);
}

/// Writes the lock file, and leaves no archive.
fn lock(repo: &Repo) {
    repo.tool("helm", &["dependency", "update", "app"]);
    std::fs::remove_dir_all(repo.path("clone/app/charts")).unwrap();
}

#[test]
fn each_alias_of_a_chart_gets_its_own_locked_version_whatever_charts_holds() {
    let publisher = Publisher::new();
    publisher.publish(&[("db", "1.0.0"), ("db", "1.1.0"), ("db", "2.0.0")]);
    let repo = publisher.consumer();
    let db = |rest: &str| format!("name: db, repository: '{}', {rest}", publisher.server.url());
    let mut dependencies = [
        db("alias: old, version: 1.x"),
        db("alias: new, version: ^2, import-values: [{child: shared, parent: imported}]"),
        db("alias: twin, version: 1.x"),
        db("alias: unwanted, version: 2.0.0, condition: unwanted.enabled"),
    ];
    write_parent(&repo, &dependencies);
    repo.write_text("app/values.yaml", "twin: {colour: red}\nunwanted: {enabled: false}\n");
    repo.write_text("app/templates/all.yaml", config_map("app", "{{ .Values.imported.from }}").to_string());
    lock(&repo);
    publisher.publish(&[("db", "1.2.0"), ("db", "2.1.0")]);
    let expected = ["app: 2.0.0", "new: 2.0.0 grey", "old: 1.1.0 grey", "twin: 1.1.0 red"];
    assert_as_helm(&repo, &expected);

    // One of the two versions is committed, and so is an outdated one that fits the range too.
    for file in ["db-2.0.0.tgz", "db-1.0.0.tgz"] {
        let archive = std::fs::read(publisher.author.path("packages").join(file)).unwrap();
        repo.write_text(&format!("app/charts/{file}"), archive);
    }
    assert_as_helm(&repo, &expected);

    dependencies[0] = db("alias: old, version: 3.x");
    write_parent(&repo, &dependencies);
    repo.flotilla(&["validate"]).exits(1).says("chart app: the dependency `old`").says("run `helm dependency update`");
}

#[test]
fn a_range_that_two_subcharts_fit_takes_the_locked_one() {
    let publisher = Publisher::new();
    publisher.publish(&[("db", "1.0.0"), ("db", "1.1.0")]);
    let repo = publisher.consumer();
    let db = |rest: &str| format!("name: db, repository: '{}', {rest}", publisher.server.url());
    write_parent(&repo, &[db("alias: old, version: 1.0.0"), db("version: 1.x")]);
    lock(&repo);
    // Helm alone gives `db` either version, at random.
    assert_eq!(summary(&repo.rendered("a", &[])), ["db: 1.1.0 grey", "old: 1.0.0 grey"]);
}

#[test]
fn an_old_style_chart_may_name_its_repository_by_a_local_name() {
    let publisher = Publisher::new();
    publisher.publish(&[("db", "1.0.0")]);
    let repo = publisher.consumer();
    repo.write_text("app/Chart.yaml", "apiVersion: v1\nname: app\nversion: 1.0.0\n");
    let dependencies =
        "[{name: db, version: 1.x, repository: '@team'}, {name: ui, version: 1.x, repository: 'file://../ui'}]";
    repo.write_text("app/requirements.yaml", format!("dependencies: {dependencies}\n"));
    write_subchart(&repo, "ui", "ui", "1.5.0");
    repo.flotilla(&["validate"]).exits(1).says("`@team` is not an address");
    lock(&repo);
    publisher.publish(&[("db", "1.1.0")]);
    assert_as_helm(&repo, &["db: 1.0.0 grey", "ui: 1.5.0 grey"]);
}

#[test]
fn what_helm_would_render_as_another_subchart_is_refused() {
    let repo = with_release("chart: {path: app}");
    write_subchart(&repo, "db", "db", "1.0.0");
    write_parent(&repo, &["name: db, alias: main, repository: 'file://../db'".into()]);
    repo.flotilla(&["validate"]).exits(1).says("the dependency `main`").says("needs a `version`");

    write_parent(&repo, &["name: db, alias: main, version: 1.x, repository: 'file://../db'".into()]);
    repo.tool("helm", &["dependency", "update", "app"]);
    assert_as_helm(&repo, &["main: 1.0.0 grey"]);
    write_subchart(&repo, "db", "db", "1.1.0");
    repo.flotilla(&["validate"]).exits(1).says("`db` has version 1.1.0").says("run `helm dependency update`");
}

#[test]
fn an_unpacked_subchart_keeps_its_own_archives() {
    let repo = with_release("chart: {path: app}");
    write_parent(&repo, &["name: db, version: 1.0.0".into()]);
    write_subchart(&repo, "app/charts/db", "db", "1.0.0");
    write_subchart(&repo, "common", "common", "2.20.0");
    repo.tool("helm", &["package", "common", "--destination=app/charts/db/charts"]);
    let list =
        |version| format!("dependencies: [{{name: common, version: {version}, repository: 'oci://127.0.0.1:1'}}]");
    repo.write_text("app/charts/db/Chart.yaml", format!("apiVersion: v2\nname: db\nversion: 1.0.0\n{}", list("2.x")));
    repo.write_text("app/charts/db/Chart.lock", list("2.19.0"));
    assert_as_helm(&repo, &["common: 2.20.0 grey", "db: 1.0.0 grey"]);
}

#[test]
fn file_dependencies_may_be_two_versions_of_one_chart_or_one_chart_twice() {
    let repo = with_release("chart: {path: app}");
    write_subchart(&repo, "db-one", "db", "1.0.0");
    write_subchart(&repo, "db-two", "db", "2.0.0");
    write_subchart(&repo, "app/charts/ui", "ui", "1.0.0");
    write_parent(
        &repo,
        &[
            "name: db, alias: old, version: 1.x, repository: 'file://../db-one'".into(),
            "name: db, alias: twin, version: 1.0.0, repository: 'file://../db-one'".into(),
            "name: db, version: 2.x, repository: 'file://../db-two'".into(),
            "name: ui, alias: front, version: ~1.0".into(),
        ],
    );
    assert_as_helm(&repo, &["db: 2.0.0 grey", "front: 1.0.0 grey", "old: 1.0.0 grey", "twin: 1.0.0 grey"]);

    repo.tool("helm", &["dependency", "update", "app"]);
    write_subchart(&repo, "db-two", "db", "2.1.0");
    repo.remove("app/Chart.lock");
    assert_as_helm(&repo, &["db: 2.1.0 grey", "front: 1.0.0 grey", "old: 1.0.0 grey", "twin: 1.0.0 grey"]);

    write_subchart(&repo, "app/charts/ui", "ui", "2.0.0");
    repo.attempt("helm", &["dependency", "build", "app"], "").exits(1);
    repo.flotilla(&["validate"]).exits(1).says("the dependency `front`").says("`~1.0`, but the chart has 2.0.0");
}

#[test]
fn a_null_removes_a_subcharts_default_and_reaches_no_template() {
    let repo = with_release("chart: {path: app}");
    write_parent(&repo, &["name: db, version: 1.0.0".into()]);
    write_subchart(&repo, "app/charts/db", "db", "1.0.0");
    repo.write_text("app/values.yaml", "db: {limits: {cpu: null}}\n");
    repo.write_text("app/charts/db/values.yaml", "limits: {cpu: 1, memory: 2, storage: null}\n");
    let made = config_map("db", "{{ keys .Values.limits | sortAlpha | join ` ` }}");
    repo.write_text("app/charts/db/templates/all.yaml", made.to_string());
    assert_eq!(summary(&repo.rendered("a", &[])), ["db: memory"]);
}

#[test]
fn the_charts_of_one_repository_share_one_download_of_its_index() {
    let publisher = Publisher::new();
    // More than are fetched at once.
    let names: Vec<_> = ('a'..='j').map(String::from).collect();
    publisher.publish(&names.iter().map(|name| (name.as_str(), "1.0.0")).collect::<Vec<_>>());
    let mut repo = Repo::new();
    repo.trust(&publisher.server.certificate);
    let url = publisher.server.url();
    let release_of =
        |name: &String| release(name, &format!("chart: {{repository: '{url}', name: {name}, version: 1.0.0}}"));
    let releases: Vec<_> = names.iter().map(release_of).collect();
    repo.write_objects("fleet.json", &[vec![cluster("a"), policy("all", &releases, "")], releases].concat());
    assert_eq!(summary(&repo.rendered("a", &[])).len(), names.len());
    assert_eq!(publisher.index_requests.load(Ordering::SeqCst), 1);
}

/// Serves `archive` as `team/db:1.0.0` to whoever has the access token, which costs the refresh token or the password.
fn registry(archive: Vec<u8>) -> Server {
    let digest = |bytes: &[u8]| format!("sha256:{}", Digest::of_bytes(bytes));
    let config = json!({"apiVersion": "v2", "name": "db", "version": "1.0.0"}).to_string().into_bytes();
    let describe = |kind: &str, bytes: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(bytes), "size": bytes.len()});
    let layers = [describe("chart.content.v1.tar+gzip", &archive)];
    let manifest = json!({"schemaVersion": 2, "config": describe("config.v1+json", &config), "layers": layers});
    let manifest = manifest.to_string().into_bytes();
    Server::tls(move |request: Request| {
        if request.path.starts_with("/token") {
            let is_known = String::from_utf8_lossy(&request.body).contains("refresh_token=refresh-secret")
                || request.header("authorization") == format!("Basic {}", base64("dev:password"));
            let code = if is_known { 200 } else { 401 };
            return Some((code, String::new(), json!({"access_token": "access-secret"}).to_string().into()));
        }
        if request.header("authorization") != "Bearer access-secret" {
            let realm = format!("https://{}/token", request.header("host"));
            return Some((401, format!("www-authenticate: Bearer realm=\"{realm}\",service=\"test\"\r\n"), Vec::new()));
        }
        let body =
            [&config, &archive].into_iter().find(|blob| request.path.ends_with(&digest(blob))).unwrap_or(&manifest);
        let kind = "application/vnd.oci.image.manifest.v1+json";
        Some((200, format!("content-type: {kind}\r\ndocker-content-digest: {}\r\n", digest(body)), body.clone()))
    })
}

#[test]
fn a_registry_gets_its_login_in_each_form_that_docker_stores() {
    let publisher = Publisher::new();
    publisher.publish(&[("db", "1.0.0")]);
    let server = registry(std::fs::read(publisher.author.path("packages/db-1.0.0.tgz")).unwrap());
    let host = format!("localhost:{}", server.port);
    let validate = |entry: Value| {
        let mut repo = with_release(&format!("chart: {{repository: 'oci://{host}/team', name: db, version: 1.0.0}}"));
        repo.trust(&server.certificate);
        let logins = json!({"auths": {format!("https://{host}/v1/"): entry}});
        std::fs::write(repo.path("logins.json"), logins.to_string()).unwrap();
        repo.flotilla(&["validate", "--chart-credentials=../logins.json"])
    };
    validate(json!({"auth": base64("dev:password")})).exits(0);
    validate(json!({"identitytoken": "refresh-secret"})).exits(0);
    validate(json!({"auth": base64("00000000:"), "identitytoken": "refresh-secret"})).exits(0);
    validate(json!({"registrytoken": "access-secret"})).exits(0);
    let refused = validate(json!({"identitytoken": "expired-secret"})).exits(1).says("401");
    assert!(!refused.stderr.contains("expired-secret"), "{}", refused.stderr);
}

#[test]
fn a_chart_whose_values_do_not_parse_is_named_and_its_app_shows_as_failed() {
    let world = World::new();
    write_subchart(&world, "charts/db", "db", "1.0.0");
    world.deploy(&[release("shop", "chart: {path: charts/db}")], ON_MEMBER1);
    let daemon = world.run(&[]);
    let site = daemon.site();
    let app = format!("release/{}/shop", world.name);
    let app_is = |state: &str| {
        eventually(&format!("the app is {state}"), || {
            let apps = site.get("apps");
            apps["items"].as_array().unwrap().iter().any(|row| row["id"] == app && row["state"] == state)
        });
    };
    app_is("Healthy");

    world.write_text("charts/db/values.yaml", "colour: [unclosed\n");
    world.push("Break");
    app_is("Failed");
    let problems = site.get(&format!("problems?app={app}"));
    let cause = problems["items"][0]["cause"].as_str().unwrap();
    assert!(cause.contains("chart charts/db: ") && cause.contains("values.yaml"), "{problems}");
    let listed = site.get(&format!("bindings/{}", problems["items"][0]["binding"].as_str().unwrap()));
    assert_eq!([&listed["resource"]["kind"], &listed["state"]], ["HelmRelease", "Failed"]);
    assert!(world.members[0].has(&config_map("db", "")));

    write_subchart(&world, "charts/db", "db", "1.0.1");
    world.push("Repair");
    app_is("Healthy");
}
