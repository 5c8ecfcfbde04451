//! Manifests for the lab's repository.

use serde_json::{Value, json};

use crate::plan::tests::{deployment, policy, yaml};

pub fn workload(name: &str, image: &str, replicas: u32) -> Value {
    let mut workload = deployment(name, replicas);
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    workload
}

pub fn mounting(mut workload: Value, config_map: &str) -> Value {
    workload["spec"]["template"]["spec"]["volumes"] = json!([{"configMap": {"name": config_map}}]);
    workload
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

/// Its claims go with it, and with each replica that it loses.
pub fn stateful_set(name: &str, replicas: u32) -> Value {
    let mut set = workload(name, "v1", replicas);
    set["kind"] = "StatefulSet".into();
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}}]);
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    set
}

pub fn job(name: &str, image: &str) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {"template": {"spec": {"containers": [{"name": "job", "image": image}]}}}})
}

/// A Job with its release's tag as its image.
pub fn hook(name: &str, events: &str) -> Value {
    annotated(job(name, "TAG"), "helm.sh/hook", events)
}

pub fn widget_crd() -> Value {
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true}]}})
}

/// With an `operator`, it has a finalizer that only the Deployment of that name clears.
pub fn widget(name: &str, operator: Option<&str>) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "namespace": "default"},
        "spec": {"operator": operator.map_or(json!(false), Value::from)}})
}

pub fn release(name: &str, tag: &str, objects: &[Value]) -> Value {
    json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "HelmRelease", "metadata": {"name": name},
        "spec": {"chart": {"repository": "https://charts.example.com", "name": "app", "version": "1.0.0"},
            "values": {"tag": tag, "objects": objects}}})
}

pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

pub fn within(namespace: &str, objects: &[Value]) -> Vec<Value> {
    let mut objects = objects.to_vec();
    for object in &mut objects {
        object["metadata"]["namespace"] = namespace.into();
    }
    objects
}

pub fn selectors(objects: &[Value]) -> Value {
    let selector = |o: &Value| json!({"apiVersion": o["apiVersion"], "kind": o["kind"], "name": o["metadata"]["name"]});
    objects.iter().map(selector).collect()
}

/// The objects, and a ClusterPropagationPolicy that selects them and is named after the first.
pub fn deployed(objects: &[Value], spec: &str) -> Vec<Value> {
    let mut policy = policy(objects[0]["metadata"]["name"].as_str().unwrap(), spec);
    policy["kind"] = "ClusterPropagationPolicy".into();
    policy["spec"]["resourceSelectors"] = selectors(objects);
    [objects, &[policy]].concat()
}

/// A RolloutPolicy that selects the objects, or with none its whole namespace.
pub fn staging(name: &str, objects: &[Value], spec: &str) -> Value {
    let mut spec = yaml(&format!("{{{spec}}}"));
    spec["resourceSelectors"] = selectors(objects);
    json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec})
}

/// An OverridePolicy that sets one field of the object on one cluster.
pub fn overriding(name: &str, object: &Value, cluster: &str, path: &str, value: Value) -> Value {
    let rule = json!({"targetCluster": {"clusterNames": [cluster]},
        "overriders": {"plaintext": [{"path": path, "operator": "add", "value": value}]}});
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy", "metadata": {"name": name},
        "spec": {"resourceSelectors": selectors(std::slice::from_ref(object)), "overrideRules": [rule]}})
}
