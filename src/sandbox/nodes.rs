//! Simulated nodes: they offer capacity, and report the pods bound to them as running.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use flotilla_cluster::client::{Api, Call, WatchEvent, follow};
use flotilla_core::json::{items, text};
use flotilla_core::time;
use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// A pod with this in an image's name runs and never becomes ready, or fails if it is a Job's.
const BROKEN_IMAGE: &str = "broken";

pub async fn register(api: &Api, count: u32) -> Result<()> {
    for name in (1..=count).map(|index| format!("{}-node{index}", api.cluster.name)) {
        let ready = json!({"type": "Ready", "status": "True", "reason": "Simulated", "lastHeartbeatTime": time::now()});
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {
                "capacity": {"cpu": "4", "memory": "16Gi", "pods": "110"},
                "conditions": [ready],
            },
        });
        // A member that is resumed has its nodes already.
        match api.json(Call::with_body(Method::POST, "/api/v1/nodes", &node)).await {
            Err(error) if error.code != 409 => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

/// Whether the controller manager has lifted the taint that new nodes get.
pub async fn are_schedulable(api: &Api) -> bool {
    let is_tainted = |node: &Value| {
        items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
    };
    api.json(Call::get("/api/v1/nodes")).await.is_ok_and(|nodes| !items(&nodes["items"]).iter().any(is_tainted))
}

/// Does a kubelet's part for every pod that is bound to a node. Never returns.
pub async fn run_pods(api: Arc<Api>) {
    let (sender, mut changes) = mpsc::channel(256);
    let bound_pods = "/api/v1/pods?fieldSelector=spec.nodeName%21%3D&";
    let _watch = follow(api.clone(), bound_pods.into(), |pod| next_call(&pod), sender, |change| change);
    let calls = stream::poll_fn(|context| changes.poll_recv(context)).flat_map(|change| match change {
        WatchEvent::Listed(calls, _) => stream::iter(calls),
        WatchEvent::Put(call) => stream::iter(vec![call]),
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

/// The request that a kubelet would send next for this pod, if any.
fn next_call(pod: &Value) -> Option<Call> {
    let metadata = &pod["metadata"];
    let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let is_terminating = !metadata["deletionTimestamp"].is_null();
    if is_terminating {
        // With no grace period left, the server removes the pod as soon as its finalizers allow.
        if metadata["deletionGracePeriodSeconds"] == 0 {
            return None;
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        return Some(Call::with_body(Method::DELETE, path, &options));
    }
    if pod["status"]["phase"] != "Pending" {
        return None;
    }
    let patch = json!({"metadata": {"uid": metadata["uid"]}, "status": started_status(&pod["spec"])});
    Some(Call::merge_patch(&format!("{path}/status"), &patch))
}

/// A pod that is always restarted keeps running. Any other ends at once, as a Job's does.
fn started_status(spec: &Value) -> Value {
    let now = time::now();
    let containers = items(&spec["containers"]);
    let is_broken = containers.iter().any(|container| text(&container["image"]).contains(BROKEN_IMAGE));
    let keeps_running = spec["restartPolicy"] == "Always";
    let is_ready = keeps_running && !is_broken;
    let phase = if keeps_running {
        "Running"
    } else if is_broken {
        "Failed"
    } else {
        "Succeeded"
    };
    let state = if keeps_running {
        json!({"running": {"startedAt": now}})
    } else {
        json!({"terminated": {"exitCode": u8::from(is_broken), "finishedAt": now}})
    };
    let container_status = |container: &Value| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": is_ready,
            "restartCount": 0,
            "state": state,
        })
    };
    let condition =
        |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    json!({
        "phase": phase,
        "startTime": now,
        "podIP": next_address(),
        "conditions": [
            condition("PodScheduled", true),
            condition("ContainersReady", is_ready),
            condition("Ready", is_ready),
        ],
        "containerStatuses": containers.iter().map(container_status).collect::<Vec<_>>(),
    })
}
