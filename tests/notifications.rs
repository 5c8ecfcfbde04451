//! Notifications, received by a webhook that stands in for Slack and its kin.

use std::sync::{Arc, Mutex};

use crate::support::http::Server;
use crate::support::*;

#[test]
fn each_event_is_told_once_through_refusals_and_restarts() {
    let mut world = World::new();
    let told = Arc::new(Mutex::new(Vec::<(String, Value)>::new()));
    let log = told.clone();
    let refusals = Mutex::new(vec![503, 429]);
    let receiver = Server::tls(move |request| {
        if let Some(code) = refusals.lock().unwrap().pop() {
            return Some((code, "retry-after: 1\r\n".into(), Vec::new()));
        }
        log.lock().unwrap().push((request.path.clone(), serde_json::from_slice(&request.body).unwrap()));
        Some((200, String::new(), Vec::new()))
    });
    let got = |path: &str, field: &str| {
        told.lock()
            .unwrap()
            .iter()
            .filter(|(to, _)| to == path)
            .map(|(_, body)| body[field].clone())
            .collect::<Vec<_>>()
    };
    let waits_for = |events: &[&str]| eventually(&format!("{events:?} are told"), || got("/all", "event") == events);
    world.repo.trust(&receiver.certificate);
    std::fs::write(world.path("urls"), format!("chat {}/secret-path\n", receiver.url())).unwrap();
    let receivers = format!(
        "{{name: all, type: Generic, url: '{0}/all'}}, {{name: stray, type: Generic, url: '{0}/unlisted', events: [Recovery]}}, \
         {{name: chat, type: Slack, events: [Failure], template: '{{{{event}}}}: {{{{details}}}}'}}",
        receiver.url()
    );
    let failover = "failover: {enabled: true, failureThreshold: 3s, evictionTimeout: 1s}";
    world.write("fleet.json", &[fleet(&format!("{failover}, notifications: [{receivers}]"))]);
    let staging = "stages: [{name: canary, clusterAffinity: {clusterNames: [member1]}}], deadline: 15s";
    world.write("rollout.json", &[rollout_policy("web", &[deployment("web", 0, "")], staging)]);
    let deploy = |image: &str, more: &[Value]| world.deploy(&[&[deployment("web", 3, image)], more].concat(), EVENLY);
    let flags =
        ["--listen=127.0.0.1:0", "--notification-urls=../urls", &format!("--allow-endpoint={}/all", receiver.url())];

    let data = claim("data", "none");
    deploy("app:1", &[data, config_map("<!channel>", "v")]);
    let daemon = world.run(&flags);
    waits_for(&["Failure"]);
    eventually("the chat is told", || !got("/secret-path", "text").is_empty());
    let text = got("/secret-path", "text")[0].as_str().unwrap().to_owned();
    assert!(
        text.starts_with("Failure: app.json:3: ConfigMap") && text.contains("&lt;!channel&gt;") && !text.contains('<'),
        "{text}"
    );
    daemon.stop(libc::SIGTERM);

    let daemon = world.run(&flags);
    daemon.waits_to_say("Needs attention");
    deploy("app:1", &[]);
    waits_for(&["Failure", "HeldPrune"]);
    world.push("Approve\n\nFlotilla-Prune: approve");
    waits_for(&["Failure", "HeldPrune", "Recovery"]);
    deploy("broken", &[]);
    waits_for(&["Failure", "HeldPrune", "Recovery", "RolloutHalted"]);
    world.proxies[2].partition();
    waits_for(&["Failure", "HeldPrune", "Recovery", "RolloutHalted", "Failure", "Failover"]);
    assert!(daemon.site().get("history?kind=Failover").to_string().contains("moved off member3"));
    assert!(got("/unlisted", "event").is_empty() && daemon.log().contains("stray is not sent: --allow-endpoint"));
    assert!(!daemon.log().contains("secret-path"));
}
