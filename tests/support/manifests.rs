//! Short ways to write objects. `World::write` fills in the namespace.

use serde_json::{Value, json};

pub const EVENLY: &str = "placement: {replicaScheduling: {replicaSchedulingType: Divided}}";
pub const BY_ROOM: &str = "placement: {replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}}";
pub const ON_MEMBER1: &str = "placement: {clusterAffinity: {clusterNames: [member1]}}";

/// Parses the inside of a YAML flow mapping, such as `a: 1, b: {c: 2}`. Every `spec`, `rest` and `changes` has this form.
pub fn fields(text: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{text}}}")).unwrap()
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), rest)
}

/// Merges maps, and replaces everything else.
pub fn with(mut object: Value, changes: &str) -> Value {
    fn merge(into: &mut Value, from: Value) {
        match from {
            Value::Object(map) if into.is_object() => {
                for (key, value) in map {
                    merge(&mut into[key], value);
                }
            }
            other => *into = other,
        }
    }
    merge(&mut object, fields(changes));
    object
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, &format!("data: {{key: '{value}'}}"))
}

pub fn config_maps(prefix: &str, count: usize) -> Vec<Value> {
    (0..count).map(|index| config_map(&format!("{prefix}-{index}"), "v")).collect()
}

pub fn deployment(name: &str, replicas: u32, image: &str) -> Value {
    let template =
        format!("metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: app, image: '{image}'}}]}}");
    object(
        "apps/v1",
        "Deployment",
        name,
        &format!(
            "spec: {{replicas: {replicas}, selector: {{matchLabels: {{app: {name}}}}}, template: {{{template}}}}}"
        ),
    )
}

pub fn requesting(mut workload: Value, cpu: &str) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    workload
}

pub fn image_of(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]["image"]
}

pub fn job(name: &str, spec: &str) -> Value {
    object(
        "batch/v1",
        "Job",
        name,
        &format!(
            "spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: app, image: app}}]}}}}, {spec}}}"
        ),
    )
}

pub fn claim(name: &str, class: &str) -> Value {
    let spec =
        format!("storageClassName: {class}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}");
    object("v1", "PersistentVolumeClaim", name, &format!("spec: {{{spec}}}"))
}

/// Defines Widget in `group`, with any fields.
pub fn widget_crd(group: &str, subresources: &str) -> Value {
    let schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let version = |name, is_stored| {
        format!("{{name: {name}, served: true, storage: {is_stored}, {schema}, subresources: {{{subresources}}}}}")
    };
    let spec = format!(
        "group: {group}, scope: Namespaced, names: {{plural: widgets, kind: Widget}}, versions: [{}, {}]",
        version("v1", true),
        version("v2", false)
    );
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("widgets.{group}"),
        &format!("spec: {{{spec}}}"),
    )
}

/// A policy that selects the kinds of `objects`.
pub fn policy(name: &str, objects: &[Value], spec: &str) -> Value {
    let mut selectors: Vec<_> =
        objects.iter().map(|object| json!({"apiVersion": object["apiVersion"], "kind": object["kind"]})).collect();
    selectors.dedup();
    object(
        "policy.karmada.io/v1alpha1",
        "ClusterPropagationPolicy",
        name,
        &format!("spec: {{resourceSelectors: {}, {spec}}}", json!(selectors)),
    )
}

/// A policy that selects `object` alone, and has its name.
pub fn named_policy(object: &Value, spec: &str) -> Value {
    let name = object["metadata"]["name"].as_str().unwrap();
    let mut placing = policy(name, std::slice::from_ref(object), spec);
    placing["spec"]["resourceSelectors"][0]["name"] = name.into();
    placing
}

pub fn fleet(spec: &str) -> Value {
    object("flotilla.dev/v1alpha1", "Fleet", "fleet", &format!("spec: {{{spec}}}"))
}

pub fn cluster(name: &str) -> Value {
    object("cluster.karmada.io/v1alpha1", "Cluster", name, "spec: {syncMode: Push}")
}

pub fn is_namespaced(kind: &str) -> bool {
    let cluster_scoped = [
        "Namespace",
        "Node",
        "CustomResourceDefinition",
        "APIService",
        "StorageClass",
        "Fleet",
        "ResourceRegistry",
        "ConstraintTemplate",
        "RequiredLabel",
    ];
    let cluster_scoped_prefixes = ["Cluster", "Validating", "Mutating", "ResourceInterpreter"];
    !cluster_scoped.contains(&kind) && !cluster_scoped_prefixes.iter().any(|prefix| kind.starts_with(prefix))
}

/// A fail-closed webhook for one namespace.
pub fn admission_hook(namespace: &str, kind: &str, resource: &str, client_config: &str) -> Value {
    let rules = format!(
        "rules: [{{apiGroups: ['*'], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [{resource}]}}]"
    );
    let scope = format!("namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {}}}}}", namespace);
    let hook = format!(
        "name: hook.example.com, clientConfig: {{{client_config}}}, {rules}, {scope}, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Fail"
    );
    object("admissionregistration.k8s.io/v1", kind, namespace, &format!("webhooks: [{{{hook}}}]"))
}

/// An admission webhook's reply.
pub fn review(request: &Value, response: Value) -> Option<Value> {
    Some(with(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        &format!("response: {{uid: {}}}", request["request"]["uid"]),
    ))
}

pub fn in_order(mut objects: Vec<Value>) -> Vec<Value> {
    objects.sort_by_key(|object| (object["kind"].to_string(), object["metadata"]["name"].to_string()));
    objects
}

/// The objects that a program printed as YAML.
pub fn documents(text: &str) -> Vec<Value> {
    in_order(serde_saphyr::from_multiple::<Value>(text).unwrap().into_iter().filter(Value::is_object).collect())
}

pub fn release(name: &str, spec: &str) -> Value {
    object("flotilla.dev/v1alpha1", "HelmRelease", name, &format!("spec: {{{spec}}}"))
}

/// A rollout policy that selects the kinds of `objects`.
pub fn rollout_policy(name: &str, objects: &[Value], spec: &str) -> Value {
    with(policy(name, objects, spec), "apiVersion: flotilla.dev/v1alpha1, kind: RolloutPolicy")
}

/// Defines a namespaced kind with any fields, in one version.
pub fn loose_crd(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = kind.to_lowercase() + "s";
    let mut crd = with(
        widget_crd(group, ""),
        &format!("metadata: {{name: {plural}.{group}}}, spec: {{names: {{plural: {plural}, kind: {kind}}}}}"),
    );
    crd["spec"]["versions"] = json!([with(crd["spec"]["versions"][0].clone(), &format!("name: {version}"))]);
    crd
}

pub fn service(name: &str) -> Value {
    object(
        "v1",
        "Service",
        name,
        &format!("spec: {{selector: {{app: {name}}}, ports: [{{name: web, port: 80, targetPort: 8080}}]}}"),
    )
}
