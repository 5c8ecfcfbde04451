//! Nodes and pods that Flotilla observes and does not manage, of about the size that real ones have.

use serde_json::{Value, json};

pub const NAMESPACE: &str = "other-people";
const PODS_PER_WORKLOAD: usize = 30;
const LONG_AGO: &str = "2025-01-01T00:00:00Z";

fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

pub fn pod_name(serial: usize) -> String {
    format!("pod-{serial:07}")
}

pub fn node(index: usize) -> Value {
    let name = node_name(index);
    let room = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": format!("type-{}", index % 4),
        "topology.kubernetes.io/zone": format!("zone-{}", index % 3),
    });
    let image =
        |index| json!({"names": [format!("registry.example.com/base@sha256:{index:064}")], "sizeBytes": 1 << 27});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO}],
            "images": (0..20).map(image).collect::<Vec<_>>(),
        },
    })
}

/// Pods are spread over the nodes in turn. Like most real ones, each belongs to a ReplicaSet.
pub fn pod(serial: usize, nodes: usize) -> Value {
    let workload = format!("service-{}", serial / PODS_PER_WORKLOAD);
    let image = format!("registry.example.com/{workload}:1.0");
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": format!("{workload}-5d8f7c9b6"),
        "uid": format!("{:036}", serial / PODS_PER_WORKLOAD),
        "controller": true,
    });
    let variable =
        |index| json!({"name": format!("SETTING_{index}"), "value": format!("the value of setting {index}")});
    let container = json!({
        "name": "service",
        "image": image,
        "env": (0..10).map(variable).collect::<Vec<_>>(),
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10},
        "resources": {"requests": {"cpu": format!("{}m", 100 + serial % 7 * 25), "memory": "256Mi"}},
    });
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO});
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition);
    let container_status = json!({
        "name": "service",
        "image": image,
        "imageID": format!("{image}@sha256:{serial:064}"),
        "containerID": format!("containerd://{serial:064}"),
        "ready": true,
        "restartCount": 0,
        "state": {"running": {"startedAt": LONG_AGO}},
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(serial),
            "namespace": NAMESPACE,
            "labels": {"app": workload, "pod-template-hash": "5d8f7c9b6"},
            "ownerReferences": [owner],
        },
        "spec": {"nodeName": node_name(serial % nodes), "containers": [container]},
        "status": {"phase": "Running", "conditions": conditions, "containerStatuses": [container_status]},
    })
}
