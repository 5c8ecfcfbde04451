//! Members that misbehave, and the ways of reaching them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::clusters::SANDBOX;
use crate::support::http::{Request, Server, base64};
use crate::support::*;

fn value(member: &Member) -> Value {
    member.get(&config_map("settings", ""))["data"]["key"].clone()
}

#[test]
fn a_member_that_is_down_or_hangs_is_named_and_the_others_are_synced() {
    for fault in [Fault::Drop, Fault::Hang, Fault::HangMidReply] {
        let world = World::new();
        world.proxies[1].inject(move |_| Some(fault));
        world.deploy(&[config_map("settings", "one")], "");
        world.sync(&[]).exits(1).says("cluster member2 cannot be reached");
        assert_eq!(world.members.each_ref().map(value), [json!("one"), Value::Null, json!("one")]);
    }
}

#[test]
fn a_member_that_hangs_on_writes_holds_a_bounded_number_and_delays_no_other() {
    let world = World::new();
    world.proxies[1].inject(|request| (request.method == "PATCH").then_some(Fault::Hang));
    world.deploy(&config_maps("many", 30), "");
    let daemon = world.run(&["--concurrency=3", "--request-timeout=1h"]);
    for version in ["one", "two"] {
        world.deploy(&[config_maps("many", 30), vec![config_map("settings", version)]].concat(), "");
        eventually("the others get it", || value(&world.members[0]) == version && value(&world.members[2]) == version);
    }
    assert_eq!(world.proxies[1].writes().iter().filter(|write| write.starts_with("PATCH")).count(), 3);
    drop(daemon);
    world.sync(&["--timeout=5s"]).exits(1).says("cluster member2 has 31 changes not done");
}

#[test]
fn throttling_is_waited_out_and_a_denied_kind_holds_no_other() {
    let world = World::new();
    let mut refusals = 0..4;
    world.proxies[0]
        .inject(move |request| (request.method == "PATCH" && refusals.next().is_some()).then_some(Fault::Status(429)));
    world.proxies[1].inject(|request| request.path.contains("/secrets").then_some(Fault::Status(403)));
    let secret = object("v1", "Secret", "s", "");
    world.deploy(&[config_map("settings", "one"), secret.clone()], "");
    world.sync(&["--rate-limit=50"]).exits(1).says("cluster member2: cannot watch Secret");
    assert!(world.members.iter().all(|member| value(member) == "one"));
    assert_eq!(world.members.each_ref().map(|member| member.has(&secret)), [true, false, true]);
}

#[test]
fn a_dead_api_service_causes_no_prune_and_holds_nothing_up() {
    let world = World::alone();
    let member = world.prepared_member();
    world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    member.create("admin", &object("v1", "Service", "metrics", "spec: {type: ExternalName, externalName: localhost}"));
    let spec = format!(
        "group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true, service: {{namespace: {}, name: metrics, port: 1}}",
        world.name
    );
    let service = member.create(
        "admin",
        &object("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.k8s.io", &format!("spec: {{{spec}}}")),
    );
    world.deploy(&[config_map("settings", "two")], ON_MEMBER1);
    eventually("the group is reported as unknown", || {
        world.sync(&[]).exits(0).says("0 pruned");
        world.status()["clusters"][0]["status"]["unknownApiGroups"] == json!(["metrics.k8s.io"])
    });
    member.delete(&service);
    assert_eq!(value(member), "two");
}

#[test]
fn rotated_tokens_and_exec_credentials_are_picked_up_with_no_restart() {
    let world = World::new();
    let settings = config_map("settings", "one");
    let token_file = world.path("token");
    world.deploy(std::slice::from_ref(&settings), ON_MEMBER1);
    let script = format!(
        r#"printf '{{"kind": "ExecCredential", "status": {{"token": "%s"}}}}' "$(cat {})""#,
        token_file.display()
    );
    let plugin =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}});
    let _daemon = world.run(&[]);
    let from_file = json!({"tokenFile": token_file});
    for (token, user) in
        [("a", json!({"token": "a"})), ("b", from_file.clone()), ("c", from_file), ("d", plugin.clone()), ("e", plugin)]
    {
        std::fs::write(&token_file, token).unwrap();
        world.write_kubeconfig(|_, entry| *entry = user);
        world.proxies[0].inject(move |request| {
            (request.header("authorization") != format!("Bearer {token}")).then_some(Fault::Status(401))
        });
        world.proxies[0].cut_connections();
        world.deploy(&[config_map("settings", token)], ON_MEMBER1);
        eventually("writes work", || value(&world.members[0]) == token);
        world.members[0].delete(&settings);
        eventually("watches work", || value(&world.members[0]) == token);
    }
}

#[test]
fn a_deletion_that_a_silent_or_expired_watch_missed_is_repaired() {
    let world = World::new();
    let settings = config_map("settings", "one");
    let member = &world.members[0];
    let proxy = &world.proxies[0];
    world.deploy(std::slice::from_ref(&settings), ON_MEMBER1);
    let daemon = world.run(&["--request-timeout=2s"]);
    daemon.waits_to_say("Synced");
    for fault in [Fault::HangMidReply, Fault::Expired] {
        proxy.inject(move |request| {
            (request.is_watch() && request.path.starts_with("/api/v1/configmaps")).then_some(fault)
        });
        proxy.silence_connections();
        member.delete(&settings);
        eventually("the object is back", || member.has(&settings));
    }
}

#[test]
fn lists_are_paged() {
    let world = World::new();
    world.deploy(&config_maps("many", 520), ON_MEMBER1);
    world.sync(&[]).exits(0).says("520 applied");
    world.assert_at_rest();
    assert!(
        world.proxies[0]
            .requests()
            .iter()
            .any(|request| request.path.starts_with("/api/v1/configmaps") && request.path.contains("continue=ey"))
    );
}

/// An HTTP CONNECT or SOCKS5 proxy that leads to one loopback port, whatever is asked.
fn tunnel(scheme: &'static str, port: u16, uses: Arc<AtomicUsize>) -> Server {
    Server::plain(move |mut client| {
        uses.fetch_add(1, Ordering::SeqCst);
        async move {
            if scheme == "http" {
                assert_eq!(Request::read(&mut client).await.unwrap().path, format!("127.0.0.1:{port}"));
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            } else {
                for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                    assert!(client.read(&mut [0; 300]).await.unwrap() > 0);
                    client.write_all(reply).await.unwrap();
                }
            }
            let _ = tokio::io::copy_bidirectional(
                &mut client,
                &mut tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap(),
            )
            .await;
        }
    })
}

#[test]
fn http_and_socks_proxies_carry_the_connection() {
    let world = World::new();
    let member = &world.members[0];
    let authority = SANDBOX.lock().unwrap().ca_file();
    for scheme in ["http", "socks5"] {
        let uses = Arc::new(AtomicUsize::new(0));
        let proxy = tunnel(scheme, member.url.rsplit(':').next().unwrap().parse().unwrap(), uses.clone());
        world.write_kubeconfig(|cluster, user| {
            *cluster = json!({"server": member.url, "certificate-authority": authority, "proxy-url": format!("{scheme}://127.0.0.1:{}", proxy.port)});
            *user = json!({"token": member.token});
        });
        world.deploy(&[config_map("settings", scheme)], ON_MEMBER1);
        world.sync(&[]).exits(0);
        assert!(value(member) == scheme && uses.load(Ordering::SeqCst) > 0);
    }
}

#[test]
fn git_chooses_only_among_the_credentials_that_the_operator_allows() {
    let world = World::new();
    let host = world.prepared_member();
    let target = &world.members[1];
    let authority = base64(&std::fs::read_to_string(SANDBOX.lock().unwrap().ca_file()).unwrap());
    host.create(
        "admin",
        &object(
            "v1",
            "Secret",
            "edge",
            &format!("data: {{token: '{}', caBundle: '{authority}'}}", base64(&target.token)),
        ),
    );
    let edge = |extra| {
        with(
            cluster("edge"),
            &format!(
                "spec: {{apiEndpoint: '{}', secretRef: {{namespace: {}, name: edge}}, {extra}}}",
                target.url, world.name
            ),
        )
    };
    let with_secrets = ["--host-context=member1", "--secret-namespace", &world.name];
    world.deploy(&[config_map("settings", "one")], "");
    world
        .sync(&["--allow-context=member1,member3"])
        .exits(1)
        .says("`member2` is not among those that --allow-context lists");
    world.write("clusters.json", &[edge("insecureSkipTLSVerification: true")]);
    world.push("Skip verification");
    world.sync(&with_secrets).exits(1).says("no caBundle vouches for");
    world.write("clusters.json", &[edge("")]);
    world.push("Use the Secret");
    world.sync(&with_secrets[..1]).exits(1).says("which --secret-namespace does not");
    assert!(value(target).is_null());
    world.sync(&with_secrets).exits(0);
    assert_eq!(value(target), "one");
}
