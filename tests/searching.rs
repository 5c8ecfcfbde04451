//! The search cache, and its copy in a real OpenSearch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;

use crate::support::http::Server;
use crate::support::opensearch::OpenSearch;
use crate::support::*;

const CACHE: &str = "/apis/search.karmada.io/v1alpha1/search/cache";

pub fn registry(world: &World, kinds: &[&str], rest: &str) -> Value {
    let selectors: Vec<_> =
        kinds.iter().map(|kind| json!({"apiVersion": "v1", "kind": kind, "namespace": world.name})).collect();
    object(
        "search.karmada.io/v1alpha1",
        "ResourceRegistry",
        "all",
        &format!("spec: {{resourceSelectors: {}, {rest}}}", json!(selectors)),
    )
}

fn found(site: &Site, query: &str) -> Vec<String> {
    let answer = site.get(&format!("search?q={query}"));
    let shown = |one: &Value| {
        format!("{}{}", one["cluster"].as_str().unwrap(), if one["stale"] == true { " stale" } else { "" })
    };
    answer["items"].as_array().unwrap().iter().map(shown).collect()
}

#[test]
fn the_cache_follows_members_answers_alone_and_marks_a_lost_one() {
    let world = World::new();
    let secret =
        object("v1", "Secret", "login", "stringData: {password: hunter2}, metadata: {annotations: {copy: hunter2}}");
    world.write(
        "search.json",
        &[registry(&world, &["Pod", "Secret", "Event", "Absent"], "targetCluster: {exclude: [member3]}")],
    );
    world.deploy(&[deployment("web", 1, "nginx:1"), deployment("db", 1, "postgres:1"), secret], "placement: {}");
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    let site = daemon.site();
    eventually("the pods are found", || found(&site, "kind:Pod+image:nginx+status:Running").len() == 2);
    eventually("events are found", || !found(&site, "kind:Event+\"scaled up\"+web").is_empty());

    let reads = || {
        world
            .proxies
            .iter()
            .flat_map(|proxy| proxy.requests())
            .filter(|r| r.path.contains(&world.name) && !r.is_watch() && !r.is_upkeep())
            .count()
    };
    let before = reads();
    assert_eq!(found(&site, "kind:Pod+postgres+cluster:*2"), ["member2"]);
    let printed = world
        .flotilla(&["search", "kind:Pod image:nginx", "-C", "member1"])
        .exits(0)
        .says("no member serves v1 Absent")
        .stdout;
    assert!(printed.lines().count() == 2 && printed.contains("member1  Running  nginx:1"), "{printed}");
    let cached = |path: &str| serde_json::from_str::<Value>(&site.fetch(&format!("{CACHE}/{path}")).text).unwrap();
    let one = cached(&format!("api/v1/namespaces/{}/secrets/login", world.name));
    assert_eq!(one["items"][1]["metadata"]["annotations"]["resource.karmada.io/cached-from-cluster"], "member2");
    let everything = format!("{one}{}", world.flotilla(&["search", "-o", "json"]).exits(0).stdout);
    assert!(
        one["kind"] == "SecretList"
            && !everything.contains("hunter2")
            && !everything.contains(&http::base64("hunter2"))
    );
    let count = |path| cached(path)["items"].as_array().map(Vec::len);
    let paths = [
        "api/v1/pods",
        "api/v1/pods?labelSelector=app+in+(db)",
        "api/v1/pods/absent",
        "apis/apps/v1/deployments",
        "api/v1/pods?watch=true",
    ];
    assert_eq!(paths.map(count), [Some(4), Some(2), Some(0), Some(0), None]);
    assert_eq!(reads(), before);

    world.proxies[1].partition();
    eventually("the lost member's results are stale", || {
        found(&site, "kind:Pod+nginx").iter().any(|one| one == "member2 stale")
    });
    assert!(
        world.flotilla(&["search", "kind:Pod"]).exits(1).says("warning: member2").stdout.contains("member2 (stale)")
    );
    world.deploy(&[deployment("db", 1, "postgres:1")], "placement: {}");
    eventually("a deletion is followed", || found(&site, "kind:Pod+nginx") == ["member2 stale"]);
    world.proxies[1].heal();
    eventually("the member is read again", || found(&site, "kind:Pod+nginx").is_empty());
    world.remove("search.json");
    world.push("Stop caching");
    eventually("the cache is dropped", || found(&site, "").is_empty());
    world.flotilla(&["search", "web"]).exits(1).says("add a ResourceRegistry");
}

/// Adds TLS and a login, which this build of OpenSearch lacks. While `drop_index` is set, the next bulk finds its index deleted.
fn gateway(url: String, index: String, drop_index: Arc<AtomicBool>) -> Server {
    Server::tls(move |request| {
        if request.header("authorization") != format!("Basic {}", http::base64("indexer:open sesame")) {
            return Some((401, String::new(), Vec::new()));
        }
        let client = http::client_builder().build().unwrap();
        let forward = client.request(request.method.parse().unwrap(), format!("{url}{}", request.path));
        RUNTIME.block_on(async {
            if request.path.contains("/_bulk") && drop_index.swap(false, Ordering::SeqCst) {
                client.delete(format!("{url}/{index}")).send().await.unwrap();
            }
            let Ok(answer) = forward.header("content-type", "application/json").body(request.body).send().await else {
                return Some((502, String::new(), Vec::new()));
            };
            Some((answer.status().as_u16(), String::new(), answer.bytes().await.unwrap_or_default().into()))
        })
    })
}

#[test]
#[ignore = "heavy: needs OpenSearch; run with --ignored"]
fn opensearch_follows_the_cache_and_catches_up_after_either_was_down() {
    let mut world = World::new();
    let mut search = OpenSearch::start();
    let index = format!("flotilla-{}", world.name);
    let drop_index = Arc::new(AtomicBool::new(false));
    let gateway = gateway(search.site.url.clone(), index.clone(), drop_index.clone());
    world.repo.trust(&gateway.certificate);
    let url = gateway.url();
    let login = object("v1", "Secret", "indexer", "stringData: {username: indexer, password: wrong}");
    world.prepared_member().create("admin", &login);
    let store = format!("addresses: ['{url}'], secretRef: {{namespace: {}, name: indexer}}", world.name);
    let backend = format!("targetCluster: {{clusterNames: [member1]}}, backendStore: {{openSearch: {{{store}}}}}");
    world.write("search.json", &[registry(&world, &["ConfigMap", "Secret"], &backend)]);
    let secret = object("v1", "Secret", "login", "stringData: {password: hunter2}");
    let deploy = |names: &[&str], value: &str| {
        let notes = names.iter().map(|name| config_map(name, value));
        world.deploy(&notes.chain(config_maps("filler", 30)).chain([secret.clone()]).collect::<Vec<_>>(), ON_MEMBER1)
    };
    let comes_to = |search: &OpenSearch, word: &str, names: &[&str]| {
        eventually(&format!("the index has {names:?} for {word}"), || {
            let mut found: Vec<_> =
                search.documents(&index, word).iter().map(|one| one["name"].to_string().replace('"', "")).collect();
            found.sort();
            found == names
        })
    };
    deploy(&["a", "b", "c"], "apple");
    world.run(&["--listen=127.0.0.1:0"]).waits_to_say("needs --allow-endpoint");
    let flags =
        ["--listen=127.0.0.1:0", "--allow-endpoint", &url, "--host-context=member1", "--secret-namespace", &world.name];
    let daemon = world.run(&flags);
    daemon.waits_to_say("HTTP 401");
    world.members[0].edit(&login, "stringData: {password: open sesame}");
    comes_to(&search, "text:apple", &["a", "b", "c"]);
    comes_to(&search, "kind:Secret", &["indexer", "login"]);
    assert!(!json!(search.documents(&index, "*")).to_string().contains(&http::base64("hunter2")));
    deploy(&["a", "b"], "apple");
    comes_to(&search, "text:apple", &["a", "b"]);

    search.stop();
    daemon.site().reaches(&deploy(&["b", "d"], "pear"), "Synced and healthy");
    daemon.waits_to_say("OpenSearch is behind");
    assert_eq!(found(&daemon.site(), "pear").len(), 2);
    search.resume();
    comes_to(&search, "text:pear", &["b", "d"]);
    comes_to(&search, "text:apple", &[]);

    assert_eq!(search.site.send(Method::DELETE, &format!("/{index}"), "").code, 200);
    deploy(&["b", "d", "e"], "pear");
    comes_to(&search, "text:pear", &["b", "d", "e"]);
    // One bulk only writes, and the other only deletes.
    for names in [&["b", "d", "e", "f"][..], &["b", "d", "e"]] {
        drop_index.store(true, Ordering::SeqCst);
        deploy(names, "pear");
        comes_to(&search, "text:pear", names);
        assert!(!drop_index.load(Ordering::SeqCst));
    }
    assert!(!daemon.log().contains("sesame"));
    drop(daemon);
    deploy(&["e"], "pear");
    world.sync(&[]).exits(0);
    world.write("search.json", &[registry(&world, &["ConfigMap"], &backend)]);
    world.push("Leave Secrets out");
    let _daemon = world.run(&flags);
    comes_to(&search, "text:pear", &["e"]);
    comes_to(&search, "kind:Secret", &[]);
}
