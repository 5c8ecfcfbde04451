//! The HTTP API: who may call it, and what it answers.

use std::io::Write;
use std::process::{Command, Stdio};

use reqwest::Method;

use crate::support::gitea::Gitea;
use crate::support::http::base64;
use crate::support::*;

pub const VIEWER: &str = "token-of-a-viewer";
pub const OPERATOR: &str = "token-of-an-operator";
const HEALTHY: &str = "Synced and healthy";

pub fn give_tokens(repo: &mut Repo) {
    std::fs::write(
        repo.path("tokens"),
        format!("# Who may call\nviewer watcher {VIEWER}\noperator on-call {OPERATOR}\n"),
    )
    .unwrap();
    repo.set_env("FLOTILLA_TOKENS_FILE", repo.path("tokens"));
}

#[test]
fn every_route_refuses_strangers_and_the_wrong_role() {
    let mut repo = Repo::new();
    give_tokens(&mut repo);
    let daemon = repo.run(&["--listen=127.0.0.1:0", "--request-rate=1000"]);
    let site = daemon.site();
    let mut open = Vec::new();
    let mut for_operators = Vec::new();
    for (path, operations) in site.get("openapi.json")["paths"].as_object().unwrap() {
        let (method, operation) = operations.as_object().unwrap().iter().next().unwrap();
        let code =
            |site: Site| site.send(method.to_uppercase().parse().unwrap(), &path.replace(['{', '}'], ""), "").code;
        let Some(role) = operation["security"][0]["token"][0].as_str() else {
            open.push(path.clone());
            continue;
        };
        assert_eq!(
            [code(site.clone()), code(site.with_token("not-a-token-at-all")), code(site.with("cookie", "a=b"))],
            [401; 3],
            "{path}"
        );
        assert_eq!(code(site.with_token(VIEWER)) == 403, role == "operator", "{path}");
        assert!(![401, 403, 405].contains(&code(site.with_token(OPERATOR))), "{path}");
        if role == "operator" {
            for_operators.push(path.rsplit('/').next().unwrap().to_owned());
        }
    }
    assert_eq!(open, ["/api/v1/session", "/healthz", "/readyz", "/webhooks/git"]);
    assert_eq!(for_operators, ["log", "approve", "abort", "promote", "sync"]);
    assert_eq!(
        [site.fetch("/healthz").code, site.fetch("/readyz").code, site.send(Method::POST, "/webhooks/git", "").code],
        [200, 503, 404]
    );
    assert!(
        daemon.log().contains("Asked for a sync who=\"on-call\"") && !daemon.log().contains(OPERATOR),
        "{}",
        daemon.log()
    );

    assert_eq!(site.send(Method::POST, "/auth/token", r#"{"token": "wrong"}"#).code, 401);
    let log_in = || {
        let cookie =
            site.send(Method::POST, "/auth/token", &json!({"token": VIEWER}).to_string()).headers["set-cookie"].clone();
        assert!(cookie.to_str().unwrap().contains("HttpOnly"));
        site.with("cookie", cookie.to_str().unwrap().split(';').next().unwrap())
    };
    let first = log_in();
    let second = log_in();
    assert_eq!((&first.get("session")["caller"]["name"], first.post("sync", json!({}))), (&json!("watcher"), 403));
    first.send(Method::POST, "/auth/logout", "");
    assert_eq!([&first, &second].map(|session| session.fetch("/api/v1/fleet").code), [401, 200]);
    std::fs::write(repo.path("tokens"), "").unwrap();
    assert_eq!(second.fetch("/api/v1/fleet").code, 401, "a session ends with its token");
}

#[test]
fn other_sites_large_bodies_and_floods_are_refused_even_on_loopback() {
    let repo = Repo::new();
    for flags in [["--listen=0.0.0.0:0"], ["--public-url=https://flotilla.example.com"]] {
        repo.flotilla(&[&["run", &repo.address][..], &flags].concat()).exits(2).says("needs a login");
    }
    std::fs::write(repo.path("tokens"), "operator me short\n").unwrap();
    repo.flotilla(&["run", &repo.address, "--tokens-file=../tokens"]).exits(1).says("tokens:1 is shorter than 16");

    let daemon = repo.run(&["--listen=127.0.0.1:0", "--request-rate=5"]);
    let site = daemon.site();
    let sync = |site: Site| site.post("sync", json!({}));
    assert_eq!(sync(site.with("origin", &site.url)), 200);
    assert_eq!(
        [("host", "rebound.example.com"), ("origin", "http://127.0.0.1:1"), ("origin", "null")]
            .map(|(name, value)| sync(site.with(name, value))),
        [403; 3]
    );
    assert_eq!(site.post("sync", json!({"padding": "x".repeat(70_000)})), 413);
    assert_eq!(
        ["/api/v1/apps?limit=0", "/api/v1/apps?state=Fine", "/absent.js"].map(|path| site.fetch(path).code),
        [400, 400, 404]
    );
    assert!(
        site.fetch("/").headers["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self';")
    );
    eventually("a flood is refused", || (0..30).any(|_| site.fetch("/api/v1/fleet").code == 429));
}

#[test]
fn tls_is_served_with_the_given_certificate() {
    let mut repo = Repo::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(repo.path("tls.pem"), made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    repo.set_env("FLOTILLA_VIEWER_TOKEN", VIEWER);
    let daemon = repo.run(&["--listen=127.0.0.1:0", "--tls-cert=../tls.pem", "--tls-key=../tls.pem"]);
    let authority = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    let site = Site { client: http::client_builder().tls_certs_only([authority]).build().unwrap(), ..daemon.site() };
    let cookie =
        site.send(Method::POST, "/auth/token", &json!({"token": VIEWER}).to_string()).headers["set-cookie"].clone();
    assert!(site.url.starts_with("https://") && cookie.to_str().unwrap().ends_with("; Secure"));
}

#[test]
fn the_api_pages_explains_compares_and_never_returns_a_secrets_values() {
    const PLANTED: &str = "planted-value-7";
    let mut world = World::new();
    let web = deployment("web", 6, "app:1");
    world.repo.set_env("SOPS_AGE_KEY", crate::secrets::KEY);
    let mut sealed = with(deployment("sealed", 1, "app:1"), &format!("metadata: {{namespace: {}}}", world.name));
    sealed["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "KEY", "value": PLANTED}]);
    crate::secrets::encrypt(&world, "more/sealed.json", &sealed.to_string(), "^value$");
    let secret = object("v1", "Secret", "login", &format!("stringData: {{key: {PLANTED}}}"));
    let commit = world.deploy(&[&[web.clone(), secret.clone()], &config_maps("note", 3)[..]].concat(), EVENLY);
    let daemon = world.run(&["--listen=127.0.0.1:0", "--request-rate=1000"]);
    let site = daemon.site();
    site.reaches(&commit, HEALTHY);
    assert_eq!((site.fetch("/readyz").code, &site.get("fleet")["commit"]["author"]), (200, &json!("Test")));
    assert!(site.fetch("/api/v1/events").text.contains("event: change"));
    let pages = [0, 4].map(|offset| site.get(&format!("bindings?limit=4&offset={offset}")));
    assert_eq!(
        pages.map(|page| (page["items"].as_array().unwrap().len(), page["next"].as_u64())),
        [(4, Some(4)), (2, None)]
    );
    assert_eq!(
        site.get("apps/folder")["clusters"]["member2"],
        json!({"state": "Healthy", "sync": "Synced", "health": "Healthy", "ready": 2, "replicas": 2})
    );
    assert_eq!(site.get("apps?q=sealed")["items"][0]["id"], "folder/more");
    assert_eq!(site.get("clusters/member1")["nodes"], json!([3, 3]));
    assert_eq!(site.get("drill?fail=cluster=member1")["survived"], false, "failover is off");

    let route = site.binding("web");
    assert_eq!(
        site.get(&format!("{route}/explanation"))["placement"],
        json!({"member1": 2, "member2": 2, "member3": 2})
    );
    let tree = site.get(&format!("{route}/clusters/member1/tree"));
    assert_eq!(tree["root"]["children"][0]["children"].as_array().unwrap().len(), 2, "{tree}");
    assert!(tree["events"].to_string().contains("ScalingReplicaSet"), "{tree}");
    assert_eq!(site.get(&format!("{route}/clusters/member1"))["difference"], json!([]));
    assert_eq!(site.fetch(&format!("/api/v1/{route}/clusters/member1/pods/somebody-elses/log")).code, 404);
    let pause = "metadata: {annotations: {flotilla.dev/paused: 'true'}}";
    world.members[0].edit(&web, &format!("{pause}, spec: {{replicas: 3}}"));
    assert_eq!(
        site.get(&format!("{route}/clusters/member1"))["difference"],
        json!(["  spec.replicas", "-   3", "+   2"])
    );

    world.members[0].edit(&secret, &format!("{pause}, stringData: {{key: {PLANTED}-edited}}"));
    for proxy in &world.proxies {
        proxy.inject(|request| request.path.contains("/log?").then_some(Fault::Text("key=planted-value-7")));
    }
    let mut answers = ["fleet", "problems", "history", "bindings", "apps"].map(|route| site.get(route)).to_vec();
    for route in ["login", "sealed"].map(|words| site.binding(words)) {
        answers.extend([site.get(&route), site.get(&format!("{route}/explanation"))]);
        for cluster in site.get(&route)["clusters"].as_object().unwrap().keys() {
            let copy = format!("{route}/clusters/{cluster}");
            let tree = site.get(&format!("{route}/clusters/{cluster}/tree"));
            let pod = tree["root"]["children"][0]["children"][0]["name"].as_str();
            answers.extend(pod.map(|pod| site.get(&format!("{copy}/pods/{pod}/log"))));
            answers.extend([site.get(&copy), tree]);
        }
    }
    let all = json!(answers).to_string();
    assert!(all.contains("key=(hidden)") && all.contains("(changed; the value is hidden)"), "{all}");
    assert!(!all.contains(PLANTED) && !all.contains(&base64(PLANTED)), "{all}");
}

#[test]
fn an_approval_releases_what_was_seen_and_history_outlasts_a_restart() {
    let world = World::new();
    let settings = config_map("settings", "v");
    let first = world.deploy(&[claim("data", "none"), settings.clone()], ON_MEMBER1);
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    let site = daemon.site();
    site.reaches(&first, "Synced, not healthy");
    world.members[0].edit(&settings, "data: {key: edited}");
    eventually("the repair is on record", || site.get("history?kind=Drift").to_string().contains("kubectl-edit"));
    let second = world.deploy(std::slice::from_ref(&settings), ON_MEMBER1);
    site.reaches(&second, "Needs attention");
    let approve = |approval: &Value| site.post("prunes/approve", json!({"approval": approval}));
    assert_eq!(approve(&json!(first)), 409);
    assert!(world.members[0].has(&claim("data", "none")));
    assert_eq!(approve(&site.get("prunes")["items"][0]["approval"]), 200);
    site.reaches(&second, HEALTHY);
    assert!(!world.members[0].has(&claim("data", "none")));

    world.write_text("app.json", "{");
    world.push("Break");
    daemon.waits_to_say("does not load");
    daemon.stop(libc::SIGTERM);
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    daemon.site().reaches(&second, "Needs attention");
    let history = daemon.site().get("history");
    let entries = history["items"].as_array().unwrap();
    let words: Vec<_> =
        entries.iter().map(|entry| entry["outcome"].as_str().or(entry["kind"].as_str()).unwrap()).collect();
    assert_eq!(words, ["Refused", "Action", "Deployed", "Drift", "Applied"]);
    assert_eq!(
        entries[2]["changes"],
        json!([{"action": "removed", "template": format!("PersistentVolumeClaim {}/data", world.name), "clusters": ["member1"]}])
    );
}

#[test]
fn an_approval_does_not_reach_a_cluster_that_was_away() {
    let world = World::new();
    let data = claim("data", "none");
    let settings = config_map("settings", "v");
    let first = world.deploy(&[data.clone(), settings.clone()], EVENLY);
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    let site = daemon.site();
    site.reaches(&first, "Synced, not healthy");
    world.proxies[2].partition();
    world.deploy(&[settings], EVENLY);
    let mut seen = Value::Null;
    eventually("two deletions are held", || {
        seen = site.get("prunes");
        seen["total"] == 2 && seen["items"][1]["cluster"] == "member2"
    });
    let approve = || site.post("prunes/approve", json!({"approval": seen["items"][0]["approval"]}));
    assert_eq!(approve(), 200);
    eventually("both are deleted", || !world.members[0].has(&data) && !world.members[1].has(&data));
    world.proxies[2].heal();
    eventually("the third is held", || site.get("prunes")["items"][0]["cluster"] == "member3");
    assert_eq!(approve(), 409);
    assert!(world.members[2].has(&data));
}

/// Its fetches are an hour apart, and its remote is a URL, so only a webhook brings a commit in.
fn run_on_webhooks(world: &mut World) -> (process::Daemon, Site) {
    world.repo.set_env("FLOTILLA_WEBHOOK_SECRET", "It's a Secret to Everybody");
    let commit = world.deploy(&[config_map("settings", "first")], ON_MEMBER1);
    let daemon = world.spawn(&["run", &world.address, "--interval=1h", "--listen=127.0.0.1:0"]);
    let site = daemon.site();
    site.reaches(&commit, HEALTHY);
    (daemon, site)
}

#[test]
fn only_a_webhook_with_the_secret_starts_a_fetch() {
    let mut world = World::new();
    let _server = crate::remotes::serve_over_https(&mut world.repo);
    world.repo.set_env("FLOTILLA_GIT_TOKEN", crate::remotes::TOKEN);
    let (_daemon, site) = run_on_webhooks(&mut world);
    // The test vector of GitHub's documentation.
    let github = ("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17");
    for (name, proof) in [github, ("x-gitlab-token", "It's a Secret to Everybody")] {
        let commit = world.deploy(&[config_map("settings", name)], ON_MEMBER1);
        let send = |site: Site| site.send(Method::POST, "/webhooks/git", "Hello, World!").code;
        assert_eq!(
            [send(site.clone()), send(site.with(name, "")), send(site.with(name, &proof.replace(['7', 'S'], "0")))],
            [401; 3]
        );
        assert_ne!(site.get("fleet")["revision"], commit);
        assert_eq!(send(site.with(name, proof)), 202);
        site.reaches(&commit, HEALTHY);
    }
}

#[test]
#[ignore = "heavy: needs gitea; run with --ignored"]
fn a_real_giteas_webhook_starts_a_deployment() {
    let mut world = World::new();
    let gitea = Gitea::start();
    gitea.host(&mut world.repo, "fleet");
    world.repo.trust(&gitea.certificate);
    let (_daemon, site) = run_on_webhooks(&mut world);
    let config = json!({"url": format!("{}/webhooks/git", site.url), "content_type": "json", "secret": "It's a Secret to Everybody"});
    let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
    assert_eq!(gitea.call(Method::POST, "repos/dev/fleet/hooks", hook).0, 201);
    site.reaches(&world.deploy(&[config_map("settings", "second")], ON_MEMBER1), HEALTHY);
    assert_eq!(world.members[0].get(&config_map("settings", ""))["data"]["key"], "second");
}

#[test]
#[ignore = "heavy: needs promtool; run with --ignored"]
fn promtool_accepts_the_metrics_and_the_rules_and_both_use_only_metrics_that_exist() {
    let world = World::new();
    let commit = world.deploy(&[deployment("storefront", 3, "app:1")], EVENLY);
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    daemon.site().reaches(&commit, HEALTHY);
    let metrics = daemon.site().fetch("/metrics").text;
    for line in [
        "flotilla_commit_to_applied_seconds_count 1\n",
        "flotilla_applies_total{cluster=\"member2\",result=\"success\"} 1\n",
        "flotilla_cluster_cpu_cores{cluster=\"member1\",state=\"allocatable\"} 12\n",
    ] {
        assert!(metrics.contains(line) && !metrics.contains("storefront"), "{line} in {metrics}");
    }
    let mut check = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("this test needs `promtool` on PATH");
    check.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(check.wait().unwrap().success());

    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring");
    let rules = std::fs::read_to_string(format!("{folder}/alerts.yaml")).unwrap();
    let panels = std::fs::read_to_string(format!("{folder}/grafana.json")).unwrap();
    let queries = serde_json::from_str::<Value>(&panels).unwrap()["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap().clone())
        .collect::<Vec<_>>();
    let as_rules = queries.iter().enumerate().map(|(index, query)| json!({"record": format!("panel{index}"), "expr": query["expr"].as_str().unwrap().replace("$__rate_interval", "5m")}));
    std::fs::write(
        world.path("panels.json"),
        json!({"groups": [{"name": "panels", "rules": Vec::from_iter(as_rules)}]}).to_string(),
    )
    .unwrap();
    world.tool("promtool", &["check", "rules", &format!("{folder}/alerts.yaml"), "../panels.json"]);
    for name in (rules + &panels)
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("flotilla_"))
    {
        assert!(metrics.contains(&format!("\n{name}")), "{name}");
    }
}
