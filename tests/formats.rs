//! What the release stored is still understood, and what a later one stores is refused and left alone.
//! `fixtures/format-1/README.md` says what the fixtures hold.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Method;

use crate::remotes::{TOKEN, serve_over_https};
use crate::status_objects::hosted;
use crate::support::http::{Server, base64};
use crate::support::opensearch::OpenSearch;
use crate::support::*;

/// Also the namespace of its objects.
const FLEET: &str = "format-1";
const ADDRESS: &str = "https://git.invalid/fleet.git";
const FIRST_COMMIT: &str = "5ac9fc610217fa512c6074cdb337e6de2d48c42d";
const LAST_COMMIT: &str = "cb6dbed8881936fc664dcb1516c43b890866cecc";
const DECISION: &str = "promoted to second by release-desk";
const LISTEN: &str = "--listen=127.0.0.1:0";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(name)
}

/// The JSON values in a file, of which there may be several.
fn recorded(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(fixture(name)).unwrap();
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}

/// Serves the recorded remote under its recorded address. It is down while the flag is set.
fn restore_remote(repo: &mut Repo) -> (Server, Arc<AtomicBool>) {
    let stream = fs::read_to_string(fixture("remote.fast-export")).unwrap();
    repo.attempt("git", &["--git-dir=../remote.git", "fast-import", "--quiet"], &stream).exits(0);
    let served = serve_over_https(repo);
    repo.git(&["config", "--global", &format!("url.{}.insteadOf", repo.address), ADDRESS]);
    repo.address = ADDRESS.into();
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    repo.set_env("FLOTILLA_FLEET", FLEET);
    repo.set_env("SOPS_AGE_KEY", crate::secrets::KEY);
    served
}

fn restore_state_folder(repo: &mut Repo) {
    repo.tool("cp", &["-R", fixture("state").to_str().unwrap(), "../state"]);
    repo.tool("tar", &["--no-same-owner", "-xzf", fixture("clones.tar.gz").to_str().unwrap(), "-C", "../state"]);
    repo.set_env("FLOTILLA_STATE_DIR", repo.path("state"));
}

fn in_kube_system(member: &Member) -> Member {
    Member { namespace: "kube-system".into(), ..member.clone() }
}

/// Sends the release's own requests again, so that the server records the same field ownership.
fn restore_member(member: &Member, name: &str) {
    for mut request in recorded(&format!("members/{name}/applied.jsonl")) {
        let metadata = request["body"]["metadata"].as_object_mut().unwrap();
        metadata.remove("resourceVersion");
        metadata.remove("uid");
        let path = format!("{}?fieldManager=flotilla", request["path"].as_str().unwrap());
        // A custom resource has to wait for its CRD.
        eventually(&path, || {
            member.call(Method::PATCH, &path, "application/apply-patch+yaml", &request["body"]).0 < 300
        });
    }
    in_kube_system(member).create("flotilla", &recorded(&format!("members/{name}/inventory.json"))[0]);
}

/// Writes to Flotilla's own records are left out.
fn writes_to_objects(world: &World) -> Vec<String> {
    world.writes().into_iter().filter(|write| !write.contains("/kube-system/")).collect()
}

/// The recorded status, in whichever form `repo` is set to read it.
#[track_caller]
fn assert_is_the_recorded_status(repo: &Repo) {
    let status = repo.status();
    assert_eq!(status["commit"], LAST_COMMIT, "{status}");
    assert_eq!(status["releases"]["format-1/shop"]["version"], "1.0.0");
    assert_eq!(status["clusters"][0]["status"]["nodeSummary"]["readyNum"], 3);
    assert_eq!(status["bindings"].as_array().unwrap().len(), 13);
    let waiting = &status["rollouts"]["format-1/web"]["stages"][1]["clusters"][0];
    assert_eq!(waiting["name"], "member2");
    assert_eq!(waiting["heldAt"], FIRST_COMMIT);
    let mut bindings = status["bindings"].as_array().unwrap().iter();
    let divided = bindings.find(|binding| binding["spec"]["replicas"] == 6).unwrap();
    let shares: Vec<_> = divided["spec"]["clusters"].as_array().unwrap().iter().map(|one| &one["replicas"]).collect();
    assert_eq!(shares, [3, 2, 1]);
    assert_eq!(divided["status"]["resourceStatus"]["readyReplicas"], 6);
    let rollout = repo.flotilla(&["rollout", "status", "web", "--repo", ADDRESS]).exits(0).stdout;
    assert!(rollout.contains(DECISION), "{rollout}");
}

#[test]
fn the_releases_status_branch_and_decisions_are_read() {
    let mut repo = Repo::new();
    let _server = restore_remote(&mut repo);
    assert_is_the_recorded_status(&repo);
}

/// Alone, since its CRD changes the members' APIs.
#[test]
fn a_sync_carries_on_from_the_releases_objects_inventory_decision_and_pause() {
    let mut world = World::alone();
    let _server = restore_remote(&mut world.repo);
    for (member, name) in world.members.iter_mut().zip(MEMBERS) {
        member.namespace = FLEET.into();
        restore_member(member, name);
    }
    in_kube_system(&world.members[2]).apply("flotilla", &recorded("members/member3/pause.json")[0]);
    let web = deployment("web", 1, "");
    let divided = deployment("divided", 1, "");
    eventually("the canary is healthy", || world.members[0].get(&web)["status"]["availableReplicas"] == 1);
    world.members[2].delete(&divided);
    let recorded_tip = world.status_tip();

    // No digest has changed, neither the hook nor the Job runs again, and the promotion opens its one stage.
    world.sync(&[]).says("member3 is paused").says("Moving racks");
    let mut expected = vec!["member2 PATCH /apis/apps/v1/namespaces/format-1/deployments/web"];
    assert_eq!(writes_to_objects(&world), expected);
    assert_eq!(world.members.each_ref().map(|member| image_of(&member.get(&web)).clone()), ["web:2", "web:2", "web:1"]);
    assert_ne!(world.status_tip(), recorded_tip);
    assert_eq!(world.remote_git(&["merge-base", &recorded_tip, "flotilla/status"]), recorded_tip);

    world.flotilla(&["resume", "-C", "member3", "--repo", ADDRESS]).exits(0);
    world.sync(&[]).says("member3 waits for promotion");
    expected.push("member3 PATCH /apis/apps/v1/namespaces/format-1/deployments/divided");
    assert_eq!(writes_to_objects(&world), expected);

    // Only the inventory still says that the fleet has ever had a Service.
    world.git(&["fetch", "../remote.git", "main"]);
    world.git(&["reset", "--hard", "FETCH_HEAD"]);
    world.remove("clusters.json");
    let plain = fs::read_to_string(world.path("clone/plain.yaml")).unwrap();
    let others: Vec<_> = plain.split("---\n").filter(|document| !document.contains("kind: Service")).collect();
    world.write_text("plain.yaml", others.join("---\n"));
    world.push("Drop the Service");
    world.sync(&[]);
    expected.insert(0, "member1 DELETE /api/v1/namespaces/format-1/services/divided");
    assert_eq!(writes_to_objects(&world), expected);
}

#[test]
fn the_releases_state_folder_serves_during_an_outage() {
    let mut repo = Repo::new();
    let (_server, is_down) = restore_remote(&mut repo);
    restore_state_folder(&mut repo);
    is_down.store(true, Ordering::SeqCst);
    let unpublished = repo.status();
    assert_eq!(unpublished["commit"], LAST_COMMIT);
    assert!(unpublished["problems"].to_string().contains("Moving racks"), "{unpublished}");

    let daemon = repo.run(&[LISTEN]);
    let site = daemon.site();
    eventually("the pinned commit is loaded from the cached clone", || site.get("fleet")["revision"] == LAST_COMMIT);
    let commits = site.get("history?kind=Commit")["items"].take();
    assert_eq!(commits[0]["title"], "Release web 2");
    assert_eq!(commits[1]["commit"], FIRST_COMMIT);
    assert_eq!(commits[1]["outcome"], "Deployed");
    assert_eq!(
        commits[1]["changes"][1],
        json!({"action": "created", "template": "ClusterRole format-1", "clusters": ["member1"]})
    );
    assert_eq!(site.get("history?kind=Drift")["items"][0]["title"], "Repaired ConfigMap format-1/greetings on member1");
    assert_eq!(site.get("history?kind=Action")["items"][0]["who"], "a local user");
}

#[test]
fn a_later_history_is_refused_and_not_overwritten() {
    let mut repo = Repo::new();
    let _server = restore_remote(&mut repo);
    restore_state_folder(&mut repo);
    let file = repo.path("state/history").read_dir().unwrap().next().unwrap().unwrap().path();
    let later = r#"{"format": 2, "events": ["something new"]}"#;
    fs::write(&file, later).unwrap();
    let daemon = repo.run(&[LISTEN]);
    let site = daemon.site();
    assert_eq!(site.post("sync", json!({})), 200);
    assert_eq!(site.get("history?kind=Action")["total"], 1);
    let log = daemon.log();
    assert_eq!(daemon.stop(libc::SIGTERM), Some(0));
    assert_eq!(fs::read_to_string(file).unwrap(), later);
    assert!(log.contains("is in format 2, and this Flotilla reads up to 1"), "{log}");
}

#[test]
fn the_releases_status_objects_are_read() {
    let mut world = hosted();
    let _server = restore_remote(&mut world.repo);
    world.lose_status_branch();
    for stored in recorded("status-objects.jsonl") {
        world.members[0].create("flotilla", &stored);
        let path = format!(
            "/apis/flotilla.dev/v1alpha1/namespaces/{}/{}s/{}/status?fieldValidation=Strict",
            world.name,
            stored["kind"].as_str().unwrap().to_lowercase(),
            stored["metadata"]["name"].as_str().unwrap()
        );
        let status = json!({"status": stored["status"]});
        let (code, answer) = world.members[0].call(Method::PATCH, &path, "application/merge-patch+json", &status);
        assert_eq!(code, 200, "the CRD has lost a field: {answer}");
    }
    assert_is_the_recorded_status(&world);
}

#[test]
fn later_status_objects_are_refused_and_not_overwritten() {
    let world = hosted();
    let host = &world.members[0];
    let sync = object("flotilla.dev/v1alpha1", "FleetSync", &world.name, "");
    let first = world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    // With so long an interval it does not list the objects again by itself.
    let daemon = world.spawn(&["run", &world.address, "--interval=1h", LISTEN]);
    eventually("status is published", || host.get(&sync)["status"]["synced"] == true);
    host.patch("flotilla", &sync, "/status", "status: {formatVersion: 2}");
    let second = world.deploy(&[config_map("settings", "two")], ON_MEMBER1);
    eventually("it refuses, or writes", || {
        daemon.log().contains("in format 2") || host.get(&sync)["status"]["commit"] == second
    });
    drop(daemon);
    let assert_untouched = || {
        let status = host.get(&sync)["status"].take();
        assert_eq!([&status["formatVersion"], &status["commit"]], [&json!(2), &json!(first)]);
    };
    assert_untouched();
    for command in ["status", "sync"] {
        world.flotilla(&[command, &world.address]).exits(1).says("in format 2, and this Flotilla reads up to 1");
    }
    assert_untouched();
}

/// The release's credential, moved to this cluster and this year. The release's signature shows that this signs alike.
fn renewed(credential: &str, cluster_id: &Value) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, agent::KEY.as_bytes());
    let signed = |body: &str| format!("{body}.{}", BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, body.as_bytes())));
    let (body, _) = credential.rsplit_once('.').unwrap();
    assert_eq!(signed(body), credential);
    let (prefix, encoded) = body.split_once('.').unwrap();
    let mut claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap();
    let now = jiff::Timestamp::now();
    claims["physicalId"] = cluster_id.clone();
    claims["issued"] = json!(now);
    claims["expires"] = json!(now + jiff::SignedDuration::from_hours(720));
    signed(&format!("{prefix}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())))
}

#[test]
fn an_agent_connects_with_the_releases_credential_and_no_token() {
    let mut world = World::new();
    let hub = format!("http://{}", world.pull_member3());
    world.repo.set_env("FLOTILLA_FLEET", "format-1-pull");
    let member = in_kube_system(&world.members[2]);
    let mut secret = recorded("agent-credential.json").remove(0);
    let credential = BASE64_STANDARD.decode(secret["data"]["credential"].as_str().unwrap()).unwrap();
    let cluster_id = member.get(&object("v1", "Namespace", "kube-system", ""))["metadata"]["uid"].take();
    secret["data"]["credential"] = base64(&renewed(str::from_utf8(&credential).unwrap(), &cluster_id)).into();
    member.create("flotilla", &secret);

    let note = config_map("note", "pulled");
    world.deploy(std::slice::from_ref(&note), "placement: {}");
    let _hub = world.run(&[&world.without_member3()]);
    let _agent = world.agent("member3", "member3", &hub, "");
    eventually("the agent deploys", || world.members[2].has(&note));
    assert_eq!(member.get(&secret)["data"], secret["data"]);
}

#[test]
fn a_later_agent_credential_is_refused_and_not_overwritten() {
    let mut world = World::new();
    let hub = format!("http://{}", world.pull_member3());
    let member = in_kube_system(&world.members[2]);
    let name = format!("flotilla-record-agent-{}", world.name);
    let later = object("v1", "Secret", &name, "stringData: {format: '2', certificate: something-new}");
    let stored = member.create("flotilla", &later);
    world.push("Declare the clusters");
    let _hub = world.run(&[&world.without_member3()]);
    let agent = world.start_agent(&hub);
    eventually("it refuses, or connects", || {
        ["in format 2", "is connected"].iter().any(|words| agent.log().contains(words))
    });
    assert_eq!(member.get(&later), stored);
    agent.waits_to_say("upgrade the agent");
}

#[test]
#[ignore = "heavy: needs OpenSearch; run with --ignored"]
fn a_later_search_index_is_refused_and_not_written() {
    let world = World::new();
    let search = OpenSearch::start();
    let index = format!("/flotilla-{}", world.name);
    let later = json!({"mappings": {"_meta": {"flotillaFormat": 2}}});
    assert_eq!(search.site.send(Method::PUT, &index, &later.to_string()).code, 200);
    let before = search.site.fetch(&index).text;
    let backend = format!("targetCluster: {{}}, backendStore: {{openSearch: {{addresses: ['{}']}}}}", search.site.url);
    world.write("search.json", &[crate::searching::registry(&world, &["ConfigMap"], &backend)]);
    world.deploy(&[config_map("note", "v")], ON_MEMBER1);
    let daemon = world.run(&[LISTEN, "--allow-endpoint", &search.site.url]);
    daemon.waits_to_say("OpenSearch is behind");
    assert!(daemon.log().contains("is in format 2, and this Flotilla writes 1; upgrade it"));
    assert_eq!(search.site.fetch(&index).text, before);
}
