//! What Helm takes for its cluster during one run: a server on loopback that knows a version, some APIs, and the calls.
//!
//! Its address ends in a random token, which keeps other users of the machine from reading the member through it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_system::tasks::Background;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::session::Session;
use crate::load::helm::job::Capabilities;

const CALLS_API: &str = "calls.flotilla.dev/v1";
const DISCOVERY_TYPE: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone)]
struct Shared {
    session: Arc<Mutex<Session>>,
    capabilities: Arc<Capabilities>,
}

/// It stops when it is dropped.
pub struct CallServer {
    pub port: u16,
    token: String,
    pub session: Arc<Mutex<Session>>,
    _task: Background,
}

impl CallServer {
    /// Needs a Tokio runtime.
    pub fn start(session: Session, capabilities: Capabilities) -> Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").context("cannot listen on loopback for helm")?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let token = uuid::Uuid::new_v4().simple().to_string();
        let session = Arc::new(Mutex::new(session));
        let routes = Router::new()
            .route("/version", get(version))
            .route("/api", get(|State(shared): State<Shared>| async move { discovery(&shared.capabilities, true) }))
            .route("/apis", get(|State(shared): State<Shared>| async move { discovery(&shared.capabilities, false) }))
            .route(&format!("/apis/{CALLS_API}"), get(calls_api))
            .route(&format!("/apis/{CALLS_API}/calls/{{call}}"), get(call))
            .fallback(stray)
            .with_state(Shared { session: session.clone(), capabilities: Arc::new(capabilities) });
        let routes = Router::new().nest(&format!("/{token}"), routes);
        let task = Background::spawn(async move { drop(axum::serve(listener, routes).await) });
        Ok(Self { port, token, session, _task: task })
    }

    pub fn kubeconfig(&self) -> Value {
        let server = format!("http://127.0.0.1:{}/{}", self.port, self.token);
        json!({
            "clusters": [{"name": "flotilla", "cluster": {"server": server}}],
            "contexts": [{"name": "flotilla", "context": {"cluster": "flotilla"}}],
            "current-context": "flotilla",
        })
    }
}

async fn version(State(shared): State<Shared>) -> Json<Value> {
    let version = shared.capabilities.kubernetes_version.as_deref().unwrap_or_default();
    let mut numbers = version.trim_start_matches('v').split('.');
    Json(json!({"gitVersion": version, "major": numbers.next(), "minor": numbers.next()}))
}

/// The core group, or all others. Helm reads only groups, versions and kinds.
fn discovery(capabilities: &Capabilities, is_core: bool) -> Response {
    let mut groups: BTreeMap<&str, BTreeMap<&str, Vec<Value>>> = BTreeMap::new();
    for api in &capabilities.api_versions {
        let (api_version, kind) = match api.rsplit_once('/') {
            Some((api_version, kind)) if kind.starts_with(char::is_uppercase) => (api_version, Some(kind)),
            _ => (api.as_str(), None),
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resources = groups.entry(group).or_default().entry(version).or_default();
        resources.extend(kind.map(|kind| {
            let response_kind = json!({"group": group, "version": version, "kind": kind});
            json!({"resource": kind.to_lowercase(), "responseKind": response_kind, "scope": "Cluster", "verbs": ["get"]})
        }));
    }
    let mut listed = Vec::new();
    for (group, versions) in groups.into_iter().filter(|(group, _)| group.is_empty() == is_core) {
        let versions =
            versions.into_iter().map(|(version, resources)| json!({"version": version, "resources": resources}));
        listed.push(json!({"metadata": {"name": group}, "versions": Vec::from_iter(versions)}));
    }
    let list = json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": listed});
    ([(header::CONTENT_TYPE, DISCOVERY_TYPE)], list.to_string()).into_response()
}

async fn calls_api() -> Json<Value> {
    let resource = json!({"name": "calls", "kind": "Call", "namespaced": false, "verbs": ["get"]});
    Json(json!({"kind": "APIResourceList", "groupVersion": CALLS_API, "resources": [resource]}))
}

async fn call(State(shared): State<Shared>, Path(encoded): Path<String>) -> Response {
    let decoded = BASE64_STANDARD.decode(encoded.replace('_', "/")).unwrap_or_default();
    let call: Vec<Value> = serde_json::from_slice(&decoded).unwrap_or_default();
    let mut session = shared.session.lock().await;
    let mut answer = json!({"apiVersion": CALLS_API, "kind": "Call"});
    match session.answer(&call).await {
        Ok(Some(value)) => answer["value"] = value,
        Ok(None) => {}
        Err(cause) => {
            session.failure.get_or_insert(cause);
            return StatusCode::BAD_REQUEST.into_response();
        }
    }
    Json(answer).into_response()
}

/// Only a `lookup` that was not rewritten asks for anything else. Saying that it finds nothing could be wrong.
async fn stray(State(shared): State<Shared>) -> StatusCode {
    let cause = "it calls lookup in a text that it puts together for `tpl`";
    shared.session.lock().await.failure.get_or_insert(cause.into());
    StatusCode::BAD_REQUEST
}
