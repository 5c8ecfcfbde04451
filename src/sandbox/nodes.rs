//! Simulated nodes: they offer capacity, and report the pods bound to them as running.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::json::{items, text};
use crate::api::time;
use crate::member::{Api, Call, Change, follow};

/// A pod with this in an image's name runs and never becomes ready, or fails if it is a Job's.
const BROKEN_IMAGE: &str = "broken";

pub async fn register(api: &Api, count: u32) -> Result<()> {
    for name in (1..=count).map(|index| format!("{}-node{index}", api.cluster.name)) {
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {
                "capacity": {"cpu": "4", "memory": "16Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated", "lastHeartbeatTime": time::now()}],
            },
        });
        match api.json(Call::with_body(Method::POST, "/api/v1/nodes", &node)).await {
            Err(error) if error.code != 409 => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

/// The controller manager has lifted the taint that new nodes get.
pub async fn are_schedulable(api: &Api) -> bool {
    let is_tainted = |node: &Value| {
        items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
    };
    api.json(Call::get("/api/v1/nodes")).await.is_ok_and(|nodes| !items(&nodes["items"]).iter().any(is_tainted))
}

pub async fn run_pods(api: Arc<Api>) {
    let (sender, mut changes) = mpsc::channel(256);
    let _watch = follow(
        api.clone(),
        "/api/v1/pods?fieldSelector=spec.nodeName%21%3D&".into(),
        |pod| next_step(&pod),
        sender,
        |change| change,
    );
    let calls = stream::poll_fn(|context| changes.poll_recv(context)).flat_map(|change| match change {
        Change::Listed(calls, _) => stream::iter(calls),
        Change::Put(call) => stream::iter(vec![call]),
        _ => stream::iter(Vec::new()),
    });
    // A call fails if its pod is gone, or if the server is, and then the next list brings it back.
    calls.filter_map(std::future::ready).for_each_concurrent(8, |call| async { drop(api.json(call).await) }).await;
}

/// From the range that is set aside for tests, and distinct over all members. Nothing answers there.
fn next_address() -> Ipv4Addr {
    static GIVEN: AtomicU32 = AtomicU32::new(1);
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + GIVEN.fetch_add(1, Ordering::Relaxed) % (1 << 17))
}

/// What a kubelet would report next.
fn next_step(pod: &Value) -> Option<Call> {
    let (metadata, containers) = (&pod["metadata"], items(&pod["spec"]["containers"]));
    let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    if !metadata["deletionTimestamp"].is_null() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        return (metadata["deletionGracePeriodSeconds"] != 0).then(|| Call::with_body(Method::DELETE, path, &options));
    }
    if pod["status"]["phase"] != "Pending" {
        return None;
    }
    let (now, is_broken) =
        (time::now(), containers.iter().any(|container| text(&container["image"]).contains(BROKEN_IMAGE)));
    let (phase, state) = match pod["spec"]["restartPolicy"] == "Always" {
        true => ("Running", json!({"running": {"startedAt": now}})),
        false => (
            if is_broken { "Failed" } else { "Succeeded" },
            json!({"terminated": {"exitCode": u8::from(is_broken), "finishedAt": now}}),
        ),
    };
    let is_ready = phase == "Running" && !is_broken;
    let container = |c: &Value| json!({"name": c["name"], "image": c["image"], "imageID": "", "ready": is_ready, "restartCount": 0, "state": state});
    let condition =
        |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let status = json!({
        "phase": phase,
        "startTime": now,
        "podIP": next_address(),
        "conditions": [condition("PodScheduled", true), condition("ContainersReady", is_ready), condition("Ready", is_ready)],
        "containerStatuses": containers.iter().map(container).collect::<Vec<_>>(),
    });
    Some(Call::merge_patch(&format!("{path}/status"), &json!({"metadata": {"uid": metadata["uid"]}, "status": status})))
}
