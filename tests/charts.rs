//! HelmReleases, rendered by the real `helm`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::gitea::Gitea;
use crate::support::http::{Request, Server, base64, respond};
use crate::support::*;

const FROM_FOLDER: &str = "chart: {path: charts/shop}";
const PASSWORD: &str = r#"{{- $live := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  user: shop-{{ .Chart.Version }}
  password: {{ if $live }}{{ $live.data.password | b64dec }}{{ else }}{{ randAlphaNum 20 | quote }}{{ end }}
"#;

fn annotated(object: Value, annotations: &str) -> Value {
    with(object, &format!("metadata: {{annotations: {{{annotations}}}}}"))
}

fn hook(name: &str, events: &str, more: &str) -> Value {
    let mut hook = annotated(job(name, "backoffLimit: 0"), &format!("helm.sh/hook: '{events}', {more}"));
    hook["spec"]["template"]["spec"]["containers"][0]["image"] = "{{ .Values.hookImage }}".into();
    hook
}

fn write_templates(repo: &Repo, file: &str, objects: &[Value]) {
    let text: String =
        objects.iter().map(|object| format!("---\n{}", serde_yaml::to_string(object).unwrap())).collect();
    repo.write_text(
        &format!("charts/shop/templates/{file}"),
        text.replace("replicas: 0", "replicas: {{ .Values.replicas }}"),
    );
}

/// A Deployment, a ConfigMap, a kept ConfigMap and a subchart.
fn write_chart(repo: &Repo, version: &str) {
    let dependency = "dependencies: [{name: cache, version: 1.0.0, condition: cache.enabled}]";
    repo.write_text(
        "charts/shop/Chart.yaml",
        format!("apiVersion: v2\nname: shop\nversion: {version}\n{dependency}\n"),
    );
    repo.write_text(
        "charts/shop/values.yaml",
        "replicas: 1\ncurrency: EUR\nhookImage: migrate\ncache: {enabled: true}\n",
    );
    repo.write_text("charts/shop/charts/cache/Chart.yaml", "apiVersion: v2\nname: cache\nversion: 1.0.0\n");
    repo.write_text("charts/shop/charts/cache/templates/all.yaml", config_map("cache", "v").to_string());
    let kept = annotated(config_map("ledger", "v"), "helm.sh/resource-policy: keep");
    let web = deployment("web", 0, "app:{{ .Chart.Version }}");
    write_templates(repo, "all.yaml", &[web, config_map("settings", "{{ .Values.currency }}"), kept]);
}

pub fn write_full_chart(repo: &Repo, version: &str) {
    write_chart(repo, version);
    repo.write_text("charts/shop/templates/login.yaml", PASSWORD);
    let hooks = [
        hook("a-second", "pre-install,pre-upgrade", "helm.sh/hook-weight: '10'"),
        hook(
            "b-first",
            "pre-install,pre-upgrade",
            "helm.sh/hook-weight: '9', helm.sh/hook-delete-policy: hook-succeeded",
        ),
        hook("announce", "post-upgrade", ""),
        hook("selftest", "test", ""),
        hook("farewell", "pre-delete", ""),
    ];
    write_templates(repo, "hooks.yaml", &hooks);
}

/// The Jobs and Deployments that member1 was sent, in order.
fn runs(world: &World) -> Vec<String> {
    let writes = world.proxies[0].writes();
    let runs = writes.iter().filter(|write| write.starts_with("PATCH") && write.contains("/apis/"));
    runs.map(|write| write.split('?').next().unwrap().rsplit('/').next().unwrap().into()).collect()
}

/// `publish` makes a version available, and `chart` finds the newest.
fn install_upgrade_and_remove(world: &World, chart: &str, publish: impl Fn(&str)) {
    let web = deployment("web", 0, "");
    let login = object("v1", "Secret", "login", "");
    let shop = release("shop", &format!("{chart}, values: {{replicas: 6}}"));
    let anchor = config_map("anchor", "v");
    publish("1.0.0");
    world.deploy(&[shop.clone(), anchor.clone()], EVENLY);
    world.sync(&["--wait"]).exits(0);
    assert_eq!(world.status()["problems"], json!([]), "a correct chart draws no warning");
    assert_eq!(world.replicas(&web), [Some(2); 3]);
    assert_eq!(runs(world), ["b-first", "a-second", "web"]);
    assert!(!world.members[0].has(&job("b-first", "")) && world.members[0].has(&job("a-second", "")));
    assert!(world.members.iter().all(|member| member.has(&config_map("cache", ""))));
    let password = world.members[0].get(&login)["data"]["password"].clone();
    assert_eq!(password.as_str().unwrap().len(), base64(&"x".repeat(20)).len());

    world.lose_state_folder();
    world.assert_at_rest();

    publish("1.1.0");
    world.deploy(&[shop, anchor.clone()], EVENLY);
    world.sync(&["--wait"]).exits(0);
    assert_eq!(runs(world)[3..], ["b-first", "a-second", "web", "announce"]);
    assert_eq!(image_of(&world.members[2].get(&web)), "app:1.1.0");
    assert_eq!(world.members[0].get(&login)["data"], json!({"user": base64("shop-1.1.0"), "password": password}));
    let resolved = &world.status()["releases"][format!("{}/shop", world.name)];
    assert_eq!((&resolved["version"], resolved["digest"].as_str().unwrap().len()), (&json!("1.1.0"), 71));
    world.assert_at_rest();

    world.deploy(&[anchor], "");
    world.sync(&[]).exits(0);
    for member in &world.members {
        assert!(!member.has(&web) && !member.has(&login) && !member.has(&job("announce", "")));
        assert!(member.has(&config_map("ledger", "")));
    }
    assert_eq!(runs(world)[7..], ["farewell"]);
}

#[test]
fn a_chart_from_a_folder_is_installed_upgraded_and_removed() {
    let world = World::new();
    install_upgrade_and_remove(&world, FROM_FOLDER, |version| write_full_chart(&world, version));
}

fn package(author: &Repo, version: &str) -> String {
    write_full_chart(author, version);
    author.tool("helm", &["package", "charts/shop", "--destination=../packages"]);
    format!("../packages/shop-{version}.tgz")
}

fn give_login(repo: &mut Repo, url: &str, password: &str) {
    let logins = json!({"auths": {url.trim_start_matches("https://"): {"username": "dev", "password": password}}});
    std::fs::write(repo.path("logins.json"), logins.to_string()).unwrap();
    repo.set_env("FLOTILLA_CHART_CREDENTIALS", repo.path("logins.json"));
}

#[test]
fn a_chart_from_a_repository_does_the_same_and_outlasts_its_outage() {
    let mut world = World::new();
    let author = Repo::new();
    let is_down = Arc::new(AtomicBool::new(false));
    let packages = author.path("packages");
    let down = is_down.clone();
    let server = Server::tls(move |request| {
        if request.header("authorization") != format!("Basic {}", base64("dev:chart-password")) {
            return Some((401, String::new(), Vec::new()));
        }
        Some(match std::fs::read(packages.join(&request.path[1..])) {
            Ok(file) if !down.load(Ordering::SeqCst) => (200, String::new(), file),
            _ => (503, String::new(), Vec::new()),
        })
    });
    let publish = |version: &str| {
        package(&author, version);
        author.tool("helm", &["repo", "index", "../packages"]);
    };
    let chart = format!("chart: {{repository: '{}', name: shop, version: 1.x}}", server.url());
    publish("2.0.0");
    world.repo.trust(&server.certificate);
    world.write("app.json", &[release("shop", &chart)]);
    world.flotilla(&["validate"]).exits(1).says("--chart-credentials");
    give_login(&mut world.repo, &server.url(), "chart-password");
    install_upgrade_and_remove(&world, &chart, publish);

    is_down.store(true, Ordering::SeqCst);
    world.deploy(
        &[release("shop", &format!("{chart}, install: {{disableHooks: true}}"))],
        "conflictResolution: Overwrite",
    );
    let run = world.sync(&[]).exits(0).says("the version that was fetched last stays in force");
    assert!(!run.stderr.contains("chart-password") && world.members[0].has(&deployment("web", 0, "")));
    world.lose_state_folder();
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("cannot fetch shop")));
}

#[test]
#[ignore = "heavy: needs gitea; run with --ignored"]
fn a_chart_from_an_oci_registry_does_the_same() {
    let mut world = World::new();
    let mut author = Repo::new();
    let gitea = Gitea::start();
    let host = gitea.url.trim_start_matches("https://");
    world.repo.trust(&gitea.certificate);
    author.trust(&gitea.certificate);
    give_login(&mut world.repo, &gitea.url, &gitea.token);
    author.tool("helm", &["registry", "login", host, "--username=dev", "--password", &gitea.token]);
    let registry = format!("oci://{host}/dev");
    install_upgrade_and_remove(
        &world,
        &format!("chart: {{repository: '{registry}', name: shop, version: ^1}}"),
        |version| {
            author.tool("helm", &["push", &package(&author, version), &registry]);
        },
    );
}

#[test]
fn a_failed_hook_stops_its_release_until_a_change_and_no_crash_runs_a_hook_twice() {
    let world = World::new();
    let web = deployment("web", 0, "");
    world.prepared_member();
    write_full_chart(&world, "1.0.0");
    world.deploy(&[release("shop", &format!("{FROM_FOLDER}, values: {{hookImage: broken}}"))], ON_MEMBER1);
    world.sync(&[]).exits(1).says(&format!("the pre-install hook Job {}/b-first failed on member1", world.name));
    assert_eq!(runs(&world), ["b-first"]);

    world.deploy(&[release("shop", FROM_FOLDER)], &format!("{ON_MEMBER1}, preserveResourcesOnDeletion: true"));
    for count in 2..=3 {
        let _killed = world.run(&[]);
        eventually("the next hook starts", || runs(&world).len() >= count);
    }
    world.sync(&["--wait"]).exits(0);
    assert!(world.members[0].has(&web));
    assert_eq!(runs(&world)[..3], ["b-first", "b-first", "a-second"]);
    assert!(runs(&world)[3..].iter().all(|run| run == "web"));

    write_templates(&world, "all.yaml", &[deployment("renamed", 0, "app:2")]);
    world.deploy(&[release("shop", &format!("{FROM_FOLDER}, values: {{hookImage: broken}}"))], ON_MEMBER1);
    world.sync(&[]).exits(1).says("the pre-upgrade hook");
    assert!(world.members[0].get(&web)["metadata"]["labels"]["flotilla.dev/fleet"].is_string(), "what it drops stays");
    assert_eq!(runs(&world).last().unwrap(), "b-first");
}

#[test]
fn a_chart_sees_each_members_apis_and_its_crds_go_first_also_on_upgrades() {
    let world = World::new();
    let group = format!("{}.example.com", world.name);
    let seen = config_map("seen", "");
    let asks = |api: &str| format!("{{{{ .Capabilities.APIVersions.Has `{api}` }}}}");
    let answers = format!(
        "{{{{ .Capabilities.KubeVersion.Version }}}} {} {}",
        asks("networking.k8s.io/v1/Ingress"),
        asks(&format!("only.{group}/v1/Widget"))
    );
    world.members[1].create("someone", &widget_crd(&format!("only.{group}"), ""));
    write_chart(&world, "1.0.0");
    let crd = widget_crd(&group, "");
    let widget = object(&format!("{group}/v1"), "Widget", "w", "");
    world.write_objects("charts/shop/crds/widgets.json", std::slice::from_ref(&crd));
    write_templates(&world, "more.yaml", &[config_map("seen", &answers), widget.clone()]);
    world.deploy(&[release("shop", FROM_FOLDER)], "");
    world.sync(&[]).exits(0);
    let version = world.status()["clusters"][0]["status"]["kubernetesVersion"].as_str().unwrap().to_owned();
    let answers = world.members.each_ref().map(|member| member.get(&seen)["data"]["key"].clone());
    assert_eq!(answers, [false, true, false].map(|has| format!("{version} true {has}")));
    assert!(world.members.iter().all(|member| member.has(&widget)));

    world.write_objects("charts/shop/crds/widgets.json", &[with(crd.clone(), "spec: {names: {shortNames: [wg]}}")]);
    world.push("Upgrade");
    world.sync(&[]).exits(0);
    assert_eq!(world.members[0].get(&crd)["spec"]["names"]["shortNames"], json!(["wg"]));

    world.write_text("charts/shop/templates/more.yaml", "{{ fail `no way` }}");
    world.push("Break");
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("no way")));
}

/// Two clusters and a release in `shop`.
fn offline(spec: &str, placement: &str, others: &[Value]) -> Repo {
    let repo = Repo::new();
    let shop = with(release("store", &format!("{FROM_FOLDER}, {spec}")), "metadata: {namespace: shop}");
    write_chart(&repo, "1.0.0");
    let placing = policy("all", std::slice::from_ref(&shop), placement);
    repo.write_objects("fleet.json", &[&[cluster("a"), cluster("b"), shop, placing], others].concat());
    repo
}

#[test]
fn with_no_overrides_the_objects_are_those_of_helm_template() {
    let repo = offline("valuesFiles: [one.yaml, two.yaml], values: {replicas: 3, cache: {enabled: null}}", "", &[]);
    repo.write_text("one.yaml", "currency: USD\nreplicas: 2\n");
    repo.write_text("two.yaml", "currency: '0644'\n");
    repo.write_objects("charts/shop/crds/widgets.json", &[widget_crd("example.com", "")]);
    let role =
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "{{ .Release.Name }}-{{ .Release.Namespace }}", "");
    write_templates(&repo, "more.yaml", &[role, with(config_map("far", "v"), "metadata: {namespace: other}")]);
    let flags =
        "template store charts/shop -n shop --include-crds -f one.yaml -f two.yaml --set replicas=3,cache.enabled=null";
    let mut expected = documents(&repo.tool("helm", &flags.split(' ').collect::<Vec<_>>()));
    for object in expected.iter_mut().filter(|o| is_namespaced(o["kind"].as_str().unwrap())) {
        object["metadata"].as_object_mut().unwrap().entry("namespace").or_insert("shop".into());
    }
    assert_eq!(expected.len(), 7);
    assert_eq!(repo.rendered("a", &[]), expected);
}

#[test]
fn a_charts_workloads_are_divided_overridden_explained_and_drilled() {
    let rule = |kind: &str, overriders: &str| {
        let selectors = format!("resourceSelectors: [{{{kind}}}]");
        let spec = format!(
            "spec: {{{selectors}, overrideRules: [{{targetCluster: {{clusterNames: [b]}}, overriders: {{{overriders}}}}}]}}"
        );
        object("policy.karmada.io/v1alpha1", "ClusterOverridePolicy", &kind.len().to_string(), &spec)
    };
    let values = "plaintext: [{path: /spec/values/currency, operator: add, value: USD}, {path: /spec/values/replicas, operator: replace, value: 50}]";
    let database = with(deployment("database", 2, "db"), "kind: StatefulSet");
    let others = [
        rule("apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease", values),
        rule(
            "apiVersion: apps/v1, kind: Deployment",
            "imageOverrider: [{component: Tag, operator: replace, value: b}]",
        ),
        fleet("failover: {enabled: true}"),
    ];
    let repo = offline("values: {replicas: 4}", EVENLY, &others);
    write_templates(&repo, "database.yaml", std::slice::from_ref(&database));
    repo.flotilla(&["validate"]).exits(0).says("StatefulSet shop/database: it is divided");
    repo.write_objects("whole.json", &[named_policy(&database, "placement: {clusterAffinity: {clusterNames: [a]}}")]);
    let a = repo.rendered("a", &[]);
    let b = repo.rendered("b", &[]);
    let find = |objects: &[Value], name: &str| {
        objects.iter().find(|o| o["metadata"]["name"] == name).cloned().unwrap_or_default()
    };
    let summary = |on: &[Value]| {
        let web = find(on, "web");
        json!([
            web["spec"]["replicas"],
            image_of(&web),
            find(on, "settings")["data"]["key"],
            find(on, "database")["spec"]["replicas"]
        ])
    };
    assert_eq!([summary(&a), summary(&b)], [json!([2, "app:1.0.0", "EUR", 2]), json!([2, "app:b", "USD", null])]);
    let explained = repo.flotilla(&["explain", "deployment/web", "-n", "shop"]).exits(0).stdout;
    assert!(explained.contains("HelmRelease shop/store") && explained.contains("/spec/values/currency"), "{explained}");
    assert!(repo.flotilla(&["drill", "--fail=cluster=b"]).exits(0).stdout.contains("a: 4"));

    repo.push("Start");
    write_chart(&repo, "1.1.0");
    let planned = repo.flotilla(&["plan"]).exits(0).stdout;
    assert!(planned.contains("1 to update") && planned.contains("+   \"app:1.1.0\""), "{planned}");
    assert!(planned.contains("goes from shop 1.0.0 to 1.1.0\n"), "{planned}");
    assert!(planned.contains("Deployment shop/web: app:1.0.0 → 1.1.0 (on a)\n"), "{planned}");
    repo.write_text("charts/shop/templates/broken.yaml", "{{ fail `no way` }}");
    assert!(!repo.flotilla(&["plan"]).exits(1).stdout.contains("Deletes"));
}

#[test]
fn a_chart_reads_nothing_outside_the_repository_and_names_no_plain_http_server() {
    let repo = offline("", "", &[]);
    std::fs::write(repo.path("outside.txt"), "private").unwrap();
    std::os::unix::fs::symlink(repo.path("outside.txt"), repo.path("clone/charts/shop/leak.txt")).unwrap();
    repo.flotilla(&["validate"]).exits(1).says("leads outside the repository");
    offline("valuesFiles: [../outside.txt]", "", &[])
        .flotilla(&["validate"])
        .exits(1)
        .says("leads outside the repository");

    let server = Server::plain(|_| async {});
    let chart = format!("chart: {{repository: 'http://127.0.0.1:{}', name: shop, version: 1.0.0}}", server.port);
    repo.write_objects("fleet.json", &[cluster("a"), release("store", &chart)]);
    repo.flotilla(&["validate"]).exits(1).says("--allow-endpoint does not list it");
}

#[test]
fn common_habits_of_charts_are_accepted() {
    let repo = offline("install: {disableHooks: true}, upgrade: {disableHooks: true}", "", &[]);
    std::fs::rename(repo.path("clone/charts/shop/charts/cache"), repo.path("clone/charts/shop/charts/vendored"))
        .unwrap();
    let mut web = deployment("summed", 1, "app:1");
    let sum = "{{ include (print $.Template.BasePath `/login.yaml`) . | sha256sum }}";
    web["spec"]["template"]["metadata"]["annotations"] = json!({"checksum/secret": sum});
    write_templates(&repo, "more.yaml", &[web, hook("run-{{ randAlpha 5 | lower }}", "pre-install", "")]);
    let checksum = |login: &str| {
        repo.write_text("charts/shop/templates/login.yaml", login);
        let summed = repo.rendered("a", &[]).into_iter().find(|object| object["metadata"]["name"] == "summed");
        summed.unwrap()["spec"]["template"]["metadata"]["annotations"].clone()
    };
    assert_eq!(checksum(PASSWORD), checksum(PASSWORD));
    assert_ne!(checksum(PASSWORD), checksum(&PASSWORD.replace("shop-", "other-")));
}

type Requests = Arc<Mutex<Vec<Request>>>;

/// Serves an author's packages. `/moved?URL` redirects to that URL.
fn serve_packages(author: &Repo, is_tls: bool) -> (Server, Requests) {
    let packages = author.path("packages");
    let requests = Requests::default();
    let seen = requests.clone();
    let answer = move |request: Request| {
        seen.lock().unwrap().push(request.clone());
        match (request.path.strip_prefix("/moved?"), std::fs::read(packages.join(&request.path[1..]))) {
            (Some(target), _) => (302, format!("location: {target}\r\n"), Vec::new()),
            (None, Ok(file)) => (200, String::new(), file),
            (None, Err(_)) => (404, String::new(), Vec::new()),
        }
    };
    if is_tls {
        return (Server::tls(move |request| Some(answer(request))), requests);
    }
    let server = Server::plain(move |mut stream| {
        let answer = answer.clone();
        async move {
            let Some(request) = Request::read(&mut stream).await else { return };
            let (code, headers, body) = answer(request);
            respond(&mut stream, code, &headers, &body).await
        }
    });
    (server, requests)
}

/// Packages each version, and has `helm` write the index.
fn publish_versions(versions: &[&str]) -> Repo {
    let author = Repo::new();
    for version in versions {
        write_chart(&author, version);
        author.tool("helm", &["package", "charts/shop", "--destination=../packages"]);
    }
    author.tool("helm", &["repo", "index", "../packages"]);
    author
}

fn set_in_index(author: &Repo, field: &str, value: Value) {
    let path = author.path("packages/index.yaml");
    let mut index: Value = serde_yaml::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    index["entries"]["shop"][0][field] = value;
    std::fs::write(path, serde_yaml::to_string(&index).unwrap()).unwrap();
}

/// One cluster and a release from `server`, with nothing cached.
fn consumer(server: &Server, version: &str) -> Repo {
    let mut repo = Repo::new();
    repo.trust(&server.certificate);
    let shop = release("shop", &format!("chart: {{repository: '{}', name: shop, {version}}}", server.url()));
    repo.write_objects("fleet.json", &[cluster("a"), policy("all", std::slice::from_ref(&shop), ""), shop]);
    repo
}

#[test]
fn an_archive_must_have_the_digest_that_its_index_gives() {
    let author = publish_versions(&["1.0.0"]);
    let (server, _) = serve_packages(&author, true);
    consumer(&server, "version: 1.0.0").flotilla(&["validate"]).exits(0);
    set_in_index(&author, "digest", "a".repeat(64).into());
    consumer(&server, "version: 1.0.0").flotilla(&["validate"]).exits(1).says("but the index gives aaaa");
}

#[test]
fn neither_an_index_nor_a_redirect_leads_to_plain_http() {
    let author = publish_versions(&["1.0.0"]);
    let (server, _) = serve_packages(&author, true);
    let (plain, requests) = serve_packages(&author, false);
    let site = format!("http://127.0.0.1:{}", plain.port);
    for address in [format!("{site}/shop-1.0.0.tgz"), format!("moved?{site}/shop-1.0.0.tgz")] {
        set_in_index(&author, "urls", json!([address]));
        let repo = consumer(&server, "version: 1.0.0");
        repo.flotilla(&["validate"]).exits(1).says("is not HTTPS, and --allow-endpoint does not list it");
        assert!(requests.lock().unwrap().is_empty());
        repo.flotilla(&["validate", "--allow-endpoint", &site]).exits(0);
        requests.lock().unwrap().clear();
    }
}

#[test]
fn a_repositorys_login_goes_to_no_other_server() {
    let author = publish_versions(&["1.0.0"]);
    let (server, own_requests) = serve_packages(&author, true);
    let (other, other_requests) = serve_packages(&author, false);
    let site = format!("http://localhost:{}", other.port);
    for address in [format!("{site}/shop-1.0.0.tgz"), format!("moved?{site}/shop-1.0.0.tgz")] {
        set_in_index(&author, "urls", json!([address]));
        let mut repo = consumer(&server, "version: 1.0.0");
        give_login(&mut repo, &server.url(), "chart-password");
        repo.flotilla(&["validate", "--allow-endpoint", &site]).exits(0);
    }
    let logins = |requests: Requests| -> Vec<bool> {
        requests.lock().unwrap().iter().map(|request| !request.header("authorization").is_empty()).collect()
    };
    assert_eq!(logins(own_requests), [true; 3]);
    assert_eq!(logins(other_requests), [false; 2]);
}

#[test]
fn a_chart_from_a_repository_needs_a_version() {
    let author = publish_versions(&["1.0.0"]);
    let (server, _) = serve_packages(&author, true);
    consumer(&server, "").flotilla(&["validate"]).exits(1).says("spec.chart.version: no version is given");
    consumer(&server, "version: '*'").flotilla(&["validate"]).exits(0);

    let mut repo = offline("", "", &[]);
    repo.trust(&server.certificate);
    let dependency = format!("dependencies: [{{name: shop, repository: '{}'}}]", server.url());
    repo.write_text("charts/shop/Chart.yaml", format!("apiVersion: v2\nname: outer\nversion: 1.0.0\n{dependency}\n"));
    repo.flotilla(&["validate"]).exits(1).says("no version is given");
}

#[test]
fn a_range_gives_the_version_that_helm_pulls() {
    let author = publish_versions(&["1.2.0", "1.10.0", "2.0.0", "3.0.0-rc.1"]);
    let (server, _) = serve_packages(&author, true);
    for range in ["*", "1.x", "~1.2", "v1.2.0", ">=1 <2 || 9", ">0.0.0-0"] {
        let repo = consumer(&server, &format!("version: '{range}'"));
        let shown = repo.tool("helm", &["show", "chart", "shop", "--repo", &server.url(), "--version", range]);
        let version = documents(&shown)[0]["version"].as_str().unwrap().to_owned();
        let web = repo.rendered("a", &[]).into_iter().find(|object| object["kind"] == "Deployment").unwrap();
        assert_eq!(*image_of(&web), format!("app:{version}"), "{range}");
    }
    consumer(&server, "version: 4.x").flotilla(&["validate"]).exits(1).says("no version in its index is `4.x`");
}

#[test]
#[ignore = "heavy: needs gitea; run with --ignored"]
fn an_index_may_name_a_chart_in_a_registry_and_its_digest_still_counts() {
    let mut author = publish_versions(&["1.0.0"]);
    let gitea = Gitea::start();
    let host = gitea.url.trim_start_matches("https://");
    author.trust(&gitea.certificate);
    author.tool("helm", &["registry", "login", host, "--username=dev", "--password", &gitea.token]);
    author.tool("helm", &["push", "../packages/shop-1.0.0.tgz", &format!("oci://{host}/dev")]);
    set_in_index(&author, "urls", json!([format!("oci://{host}/dev/shop:1.0.0")]));
    let (server, _) = serve_packages(&author, true);
    let validate = || {
        let mut repo = consumer(&server, "version: 1.x");
        repo.trust(&format!("{}{}", server.certificate, gitea.certificate));
        repo.flotilla(&["validate"])
    };
    validate().exits(0);
    set_in_index(&author, "digest", "a".repeat(64).into());
    validate().exits(1).says("but the index gives aaaa");
}
