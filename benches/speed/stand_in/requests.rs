//! The part of Kubernetes' API that Flotilla uses: discovery, lists, watches and writes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, Uri, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::store::{Store, Version};

struct Kind {
    name: &'static str,
    plural: &'static str,
    is_namespaced: bool,
}

const CORE: &[Kind] = &[
    Kind { name: "ConfigMap", plural: "configmaps", is_namespaced: true },
    Kind { name: "Namespace", plural: "namespaces", is_namespaced: false },
    Kind { name: "Node", plural: "nodes", is_namespaced: false },
    Kind { name: "Pod", plural: "pods", is_namespaced: true },
    Kind { name: "ResourceQuota", plural: "resourcequotas", is_namespaced: true },
    Kind { name: "Secret", plural: "secrets", is_namespaced: true },
];
const APPS: &[Kind] = &[Kind { name: "Deployment", plural: "deployments", is_namespaced: true }];

/// A field selector is ignored: the only one in use asks for unfinished pods, and no pod here finishes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    watch: bool,
    label_selector: String,
    limit: Option<usize>,
    r#continue: String,
    resource_version: String,
    timeout_seconds: Option<u64>,
    field_manager: String,
}

struct Selection {
    store: Arc<Store>,
    plural: String,
    namespace: String,
    options: Options,
}

pub async fn answer(
    State(store): State<Arc<Store>>,
    Query(options): Query<Options>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    let is_upkeep = uri.path().contains("/flotilla-record-writer-");
    if method != Method::GET && !is_upkeep {
        store.write_requests.fetch_add(1, Ordering::Relaxed);
    }
    let steps: Vec<_> = uri.path().split('/').skip(1).collect();
    let within_group = match steps[..] {
        ["readyz"] => return "ok".into_response(),
        ["version"] => return success(json!({"major": "1", "minor": "34", "gitVersion": "v1.34.3"}).to_string()),
        ["api"] => return discovery("", CORE),
        ["apis"] => return discovery("apps", APPS),
        ["api", "v1"] => return resource_list(CORE),
        ["api", "v1", ..] => &steps[2..],
        ["apis", "apps", "v1", ..] => &steps[3..],
        _ => return refusal(StatusCode::NOT_FOUND),
    };
    let (namespace, plural, name) = match *within_group {
        [plural] => ("", plural, None),
        [plural, name] => ("", plural, Some(name)),
        ["namespaces", namespace, plural] => (namespace, plural, None),
        ["namespaces", namespace, plural, name] => (namespace, plural, Some(name)),
        _ => return refusal(StatusCode::NOT_FOUND),
    };
    let selection = Selection { store: store.clone(), plural: plural.into(), namespace: namespace.into(), options };
    let object = match (method, name) {
        (Method::GET, None) if selection.options.watch => return selection.watch(),
        (Method::GET, None) => return selection.list(),
        (Method::GET, Some(name)) => store.get(plural, namespace, name).ok_or(StatusCode::NOT_FOUND),
        (Method::DELETE, Some(name)) => store.delete(plural, namespace, name).ok_or(StatusCode::NOT_FOUND),
        (method, _) => selection.write(&method, &body),
    };
    match object {
        Ok(object) => success(object.json.clone()),
        Err(code) => refusal(code),
    }
}

fn success(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

fn refusal(code: StatusCode) -> Response {
    (code, axum::Json(json!({"kind": "Status", "code": code.as_u16(), "message": code.to_string()}))).into_response()
}

fn discovery(group: &str, kinds: &[Kind]) -> Response {
    let resource = |kind: &Kind| {
        let scope = if kind.is_namespaced { "Namespaced" } else { "Cluster" };
        json!({"resource": kind.plural, "responseKind": {"kind": kind.name}, "scope": scope})
    };
    let versions = json!([{"version": "v1", "resources": kinds.iter().map(resource).collect::<Vec<_>>()}]);
    let groups = json!([{"metadata": {"name": group}, "versions": versions}]);
    success(json!({"kind": "APIGroupDiscoveryList", "items": groups}).to_string())
}

/// The older form of discovery, for one group.
fn resource_list(kinds: &[Kind]) -> Response {
    let resource = |kind: &Kind| json!({"name": kind.plural, "kind": kind.name, "namespaced": kind.is_namespaced});
    success(json!({"resources": kinds.iter().map(resource).collect::<Vec<_>>()}).to_string())
}

impl Selection {
    fn covers(&self, version: &Version) -> bool {
        let mut terms = self.options.label_selector.split_terminator(',');
        let is_in_namespace =
            self.namespace.is_empty() || version.key.split('/').next() == Some(self.namespace.as_str());
        is_in_namespace && terms.all(|term| version.labels.contains(&format!(",{term},")))
    }

    fn list(&self) -> Response {
        let resumed = self.options.r#continue.split_once(':').and_then(|(as_of, key)| Some((as_of.parse().ok()?, key)));
        let (as_of, after) = resumed.unwrap_or_else(|| (self.store.version(), ""));
        let limit = self.options.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let page = self.store.page(&self.plural, as_of, after, limit, |version| self.covers(version));
        let next = match page.last() {
            Some(last) if page.len() == limit => format!("{as_of}:{}", last.key),
            _ => String::new(),
        };
        let metadata = json!({"resourceVersion": as_of.to_string(), "continue": next});
        let items = page.iter().map(|version| version.json.as_str()).collect::<Vec<_>>().join(",");
        success(format!(r#"{{"kind":"List","metadata":{metadata},"items":[{items}]}}"#))
    }

    fn watch(self) -> Response {
        let Ok(seen) = self.options.resource_version.parse() else { return refusal(StatusCode::BAD_REQUEST) };
        let end = tokio::time::sleep(Duration::from_secs(self.options.timeout_seconds.unwrap_or(1800)));
        let changes = self.store.changes(&self.plural);
        let batches = stream::unfold((self, changes, seen), |(selection, mut changes, mut seen)| async move {
            loop {
                let events = selection.store.events_after(&selection.plural, seen);
                seen = events.last().map_or(seen, |last| last.number);
                let lines: String = events
                    .iter()
                    .filter(|version| selection.covers(version))
                    .map(|version| format!("{{\"type\":\"{}\",\"object\":{}}}\n", version.event, version.json))
                    .collect();
                if !lines.is_empty() {
                    return Some((Ok::<_, Infallible>(lines), (selection, changes, seen)));
                }
                changes.changed().await.ok()?;
            }
        });
        success(Body::from_stream(batches.take_until(end)))
    }

    /// Each object has one writer, so an apply is a replacement.
    fn write(&self, method: &Method, body: &[u8]) -> Result<Arc<Version>, StatusCode> {
        let mut object: Value = serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST)?;
        let name = object["metadata"]["name"].as_str().ok_or(StatusCode::BAD_REQUEST)?;
        let live = self.store.get(&self.plural, &self.namespace, name);
        let live: Value = live.and_then(|live| serde_json::from_str(&live.json).ok()).unwrap_or_default();
        let live = &live["metadata"];
        let expected = &object["metadata"]["resourceVersion"];
        let is_stale = !expected.is_null() && *expected != live["resourceVersion"];
        let conflicts = method == Method::POST || is_stale;
        if !live.is_null() && conflicts {
            return Err(StatusCode::CONFLICT);
        }
        let entry = json!({
            "manager": self.options.field_manager,
            "operation": if method == Method::PATCH { "Apply" } else { "Update" },
            "apiVersion": object["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": owned_fields(&object),
        });
        let generation = live["generation"].as_u64().unwrap_or(0) + 1;
        let metadata = &mut object["metadata"];
        metadata["managedFields"] = json!([entry]);
        metadata["uid"] = live["uid"].clone();
        if !self.namespace.is_empty() {
            metadata["namespace"] = self.namespace.as_str().into();
        }
        if self.plural == "deployments" {
            metadata["generation"] = generation.into();
            object["status"] = available(generation, &object["spec"]["replicas"]);
        }
        Ok(self.store.put(&self.plural, object))
    }
}

fn available(generation: u64, replicas: &Value) -> Value {
    json!({
        "observedGeneration": generation,
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
    })
}

/// With no schemas, every list is atomic. What names an object or its version belongs to no manager.
fn owned_fields(object: &Value) -> Value {
    fn below(value: &Value) -> Value {
        let fields = value.as_object().into_iter().flatten();
        Value::Object(fields.map(|(key, value)| (format!("f:{key}"), below(value))).collect())
    }
    let mut fields = below(object);
    let mut disown = |pointer, names: &[&str]| {
        if let Some(holder) = fields.pointer_mut(pointer).and_then(Value::as_object_mut) {
            holder.retain(|name, _| !names.contains(&name.as_str()));
        }
    };
    disown("", &["f:apiVersion", "f:kind"]);
    disown("/f:metadata", &["f:name", "f:namespace", "f:uid", "f:resourceVersion"]);
    fields
}
