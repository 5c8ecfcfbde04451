//! Pull members: the real agent, a real hub, and real API servers.

use reqwest::Method;

use crate::serving::{OPERATOR, VIEWER, give_tokens};
use crate::support::agent::pull_cluster;
use crate::support::*;

const HEALTHY: &str = "Synced and healthy";

fn readiness(world: &World) -> Value {
    world.status()["clusters"][2]["status"]["conditions"][0]["status"].clone()
}

#[test]
fn pull_gives_the_same_objects_as_push_and_switching_writes_nothing() {
    let mut world = World::new();
    let address = world.pull_member3();
    let secret = object(
        "v1",
        "Secret",
        "login",
        &format!("metadata: {{namespace: {}}}, stringData: {{key: planted}}", world.name),
    );
    crate::secrets::encrypt(&world, "secret.yaml", &serde_yaml::to_string(&secret).unwrap(), "^stringData$");
    world.repo.set_env("SOPS_AGE_KEY", crate::secrets::KEY);
    let objects = [deployment("web", 2, "app:1"), config_map("note", "v"), secret];
    world.write("app.json", &objects[..2]);
    world.write("policy.json", &[policy("app", &objects, "placement: {}")]);
    let commit = world.push("Deploy");
    world.sync(&[]).exits(1).says("member3 is in Pull mode, and its agent cannot connect here");
    let hub = world.run(&[&world.without_member3()]);
    let agent = world.start_agent(&format!("http://{address}"));
    hub.site().reaches(&commit, HEALTHY);
    for like in &objects {
        let content_on = |member: &Member| {
            let live = member.get(like);
            json!([live["spec"], live["data"], live["metadata"]["labels"], live["metadata"]["annotations"]])
        };
        let pushed = content_on(&world.members[0]);
        let pulled = content_on(&world.members[2]);
        assert_eq!(pushed, pulled);
    }
    eventually("its capacity is published", || world.status()["clusters"][2]["status"]["nodeSummary"]["readyNum"] == 2);
    assert!(!agent.log().contains("planted") && world.status()["clusters"][2]["spec"]["syncMode"] == "Pull");

    world.write_objects("clusters.json", &MEMBERS.map(cluster));
    drop(hub);
    world.assert_no_writes_during(|| {
        let commit = world.push("Push instead");
        let hub = world.run(&[]);
        hub.site().reaches(&commit, HEALTHY);
        agent.waits_to_say("writes nothing more");
    });
    world.assert_no_writes_during(|| {
        world.members[2].edit(&objects[1], "data: {key: edited}");
        // An observer that starts after the edit still finds it unrepaired.
        world.run(&["--observe-only"]).waits_to_say("/note on member3 would be updated");
    });
}

#[test]
fn a_cut_off_agent_repairs_and_deletes_nothing_and_a_silent_one_makes_its_cluster_unknown() {
    let mut world = World::new();
    let url = format!("http://{}", world.pull_member3());
    let kept = config_map("kept", "v");
    let dropped = config_map("dropped", "v");
    world.write("fleet.json", &[fleet("failover: {failureThreshold: 2s}")]);
    let commit = world.deploy(&[kept.clone(), dropped.clone()], "placement: {}");
    let hub = world.run(&[]);
    let agent = world.start_agent(&url);
    let member = &world.members[2];
    hub.site().reaches(&commit, HEALTHY);

    world.proxies[2].inject(|request| (request.method == "DELETE").then_some(Fault::Status(500)));
    let commit = world.deploy(std::slice::from_ref(&kept), "placement: {}");
    eventually("it has been told to delete", || {
        world.proxies[2].writes().iter().any(|write| write.starts_with("DELETE"))
    });
    drop(hub);
    agent.waits_to_say("has no hub: the connection ended");
    let repairs_an_edit = || {
        member.edit(&kept, "data: {key: edited}");
        eventually("the drift is repaired", || member.get(&kept)["data"]["key"] == "v");
    };
    // The first repair follows any deletion that was on its way when the hub went.
    repairs_an_edit();
    world.proxies[2].heal();
    repairs_an_edit();
    // The failed deletion's retry timer must not fire, so time has to pass.
    pause(5000);
    assert!(member.has(&dropped));
    let hub = world.run(&[]);
    hub.site().reaches(&commit, HEALTHY);
    assert!(!member.has(&dropped));

    agent.signal(libc::SIGSTOP);
    eventually("its lease lapses", || readiness(&world) == "Unknown");
    drop(agent);
    let _agent = world.agent("member3", "member3", &url, "the stored credential is enough");
    eventually("it is back", || readiness(&world) == "True");
}

#[test]
fn a_credential_is_for_one_cluster_and_is_rotated_and_revoked() {
    let mut world = World::new();
    let url = format!("http://{}", world.pull_member3());
    world.write_objects("clusters.json", &[cluster("member1"), pull_cluster("member2"), pull_cluster("member3")]);
    let theirs = config_map("theirs", "v");
    world.write(
        "theirs.json",
        &[named_policy(&theirs, "placement: {clusterAffinity: {clusterNames: [member2]}}"), theirs.clone()],
    );
    let note = config_map("note", "v");
    world.write("note.json", &[named_policy(&note, "placement: {}"), note.clone()]);
    world.push("Deploy");
    let hub = world.run(&["--agent-credential-lifetime=8s"]);
    let token = world.agent_token("member3");
    let member = &world.members[2];
    let agent = world.agent("member3", "member3", &url, &token);
    eventually("it gets its own works", || member.has(&note));
    let credential = || {
        let path = format!("/api/v1/namespaces/kube-system/secrets/flotilla-record-agent-{}", world.name);
        let encoded = member.call(Method::GET, &path, "", &Value::Null).1["data"]["credential"].take();
        world.attempt("base64", &["-d"], encoded.as_str().unwrap()).stdout
    };
    let refusal = |bearer: &str, path: &str, method| {
        hub.site().with_token(bearer).send(method, path, r#"{"physicalId": "elsewhere"}"#).text
    };
    let connect = |bearer: &str| refusal(bearer, "/agent/connection", Method::GET);
    let register = |bearer: &str| refusal(bearer, "/agent/credential", Method::POST);
    let first = credential();
    eventually("the credential is rotated, and the old one runs out", || {
        credential() != first && connect(&first).contains("expired")
    });
    assert!(
        connect(&credential()).contains("flotilla-agent/1") && connect(&token).contains("only a registration token")
    );
    assert!(
        register(&credential()).contains("issued in another cluster")
            && register(&token).contains("is connected as `member3`")
    );
    assert!(
        register(&world.agent_token("member1")).contains("syncMode: Pull")
            && register(&world.agent_token("absent")).contains("no Cluster")
    );
    world
        .agent("member2", "member3", &url, &world.agent_token("member2"))
        .waits_to_say("the fleet has under another name");
    // The name of another cluster, under this one's signature.
    let other = world.agent_token("member2");
    let forged = format!("{}.{}", other.rsplit_once('.').unwrap().0, credential().rsplit_once('.').unwrap().1);
    assert!(connect(&forged).contains("did not sign it"));
    world.agent("member2", "member1", &url, &token).waits_to_say("not one for the cluster `member2`");
    eventually("only member3 is reported", || readiness(&world) == "True");
    assert!(
        !member.has(&theirs)
            && !world.members[1].has(&note)
            && world.status()["clusters"][1]["status"]["nodeSummary"].is_null()
    );

    world.flotilla(&["agent", "revoke", "member3"]).exits(0);
    world.write("note.json", &[named_policy(&note, "placement: {}"), config_map("note", "after")]);
    world.push("Revoke");
    agent.waits_to_say("it is revoked");
    assert!(member.get(&note)["data"]["key"] == "v" && register(&token).contains("revoked"));
    std::fs::write(world.path("member3-member3.token"), world.agent_token("member3")).unwrap();
    eventually("a new token admits it again", || member.get(&note)["data"]["key"] == "after");
    assert!(![hub.log(), agent.log()].concat().contains("flotilla1."));
}

#[test]
fn get_describe_search_and_the_proxy_go_over_the_agents_connection() {
    let mut world = World::new();
    let url = format!("https://{}", world.pull_member3());
    world.connect_directly();
    give_tokens(&mut world.repo);
    world.repo.give_certificate();
    world.write("search.json", &[crate::searching::registry(&world, &["ConfigMap"], "targetCluster: {}")]);
    world.deploy(&[config_map("note", "v")], "placement: {}");
    let without_member3 = world.without_member3();
    let hub = world.run(&[&without_member3, "--cluster-proxy"]);
    let _agent = world.start_agent(&url);
    hub.waits_to_say(HEALTHY);
    let binding =
        "roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: 'flotilla:operators'}]";
    world.members[2].create("someone", &object("rbac.authorization.k8s.io/v1", "RoleBinding", "operators", binding));
    let as_user = |token: &str, words: &str| {
        std::fs::write(world.path("own-token"), token).unwrap();
        let words = format!("{words} {without_member3} --hub={url} --hub-token-file=../own-token");
        world.flotilla(&words.split(' ').collect::<Vec<_>>())
    };
    let note = format!("cm note -n {} -C member3", world.name);
    eventually("the operator may read", || as_user(OPERATOR, &format!("get {note}")).stdout.contains("member3"));
    assert!(as_user(OPERATOR, &format!("describe {note}")).exits(0).stdout.contains("key:"));
    as_user(VIEWER, &format!("get {note}")).exits(1).says("forbidden");
    eventually("search has it", || as_user(VIEWER, "search note cluster:member3").stdout.contains("member3"));
    let words = format!("{} -n {} get cm -w", world.through_proxy(&url, "member3", OPERATOR), world.name);
    let watch = world.start("kubectl", &words.split(' ').collect::<Vec<_>>(), "watch.log");
    watch.waits_to_say("note");
    world.members[2].create("someone", &config_map("later", "v"));
    watch.waits_to_say("later");
}
