//! Every route, with its role. The OpenAPI document is made from the same calls, so it cannot drift from them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, RawPathParams, RawQuery, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use axum::{Extension, Json, Router};
use flotilla_core::json::{entries, items};
use futures::{Stream, StreamExt};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::caller::{Caller, Role};
use super::context::{Call, Server};
use super::login::{self, Access};
use super::refusal::Refusal;
use super::{actions, agents, assets, copies, guard, oidc_login, proxy, reading, search, webhook};

const BODY_LIMIT: usize = 64 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
const EVENT_GAP: Duration = Duration::from_millis(500);
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A stream ends after this, so that its caller's credentials are checked again.
const STREAM_LIFETIME: Duration = Duration::from_secs(300);

struct Routes {
    router: Router<Arc<Server>>,
    paths: Value,
    schemas: SchemaGenerator,
}

pub fn router(server: Arc<Server>) -> Router {
    let (router, document) = build();
    let document = Arc::new(document);
    let for_viewers = |handler: MethodRouter<_>| {
        handler.route_layer(from_fn(|request, next| authorise(Some(Role::Viewer), request, next)))
    };
    router
        .route("/api/v1/openapi.json", get(async move || Json(document)))
        .route("/agent/credential", post(agents::credential))
        .route("/agent/connection", get(agents::connection))
        .route("/auth/token", post(login::log_in))
        .route("/auth/link", post(login::log_in_by_link))
        .route("/auth/logout", post(login::log_out))
        .route("/auth/login", get(oidc_login::begin))
        .route("/auth/callback", get(oidc_login::finish))
        .route(&format!("{}{{cluster}}/proxy", proxy::ROOT), any(proxy::forward))
        .route(&format!("{}{{cluster}}/proxy/", proxy::ROOT), any(proxy::forward))
        .route(&format!("{}{{cluster}}/proxy/{{*path}}", proxy::ROOT), any(proxy::forward))
        .route("/apis/search.karmada.io/v1alpha1/resourceregistries", for_viewers(get(search::registries)))
        .route("/apis/search.karmada.io/v1alpha1/search/cache/{*path}", for_viewers(get(search::cache)))
        .fallback(assets::serve)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .layer(from_fn_with_state(server.clone(), guard::guard))
        .with_state(server)
}

fn build() -> (Router<Arc<Server>>, Value) {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut routes = Routes { router: Router::new(), paths: json!({}), schemas: settings.into_generator() };
    let viewer = Role::Viewer;
    let copy = "bindings/{id}/clusters/{cluster}";
    routes.read("fleet", viewer, "The commit in force, and whether the fleet matches it", reading::fleet);
    routes.read("problems", viewer, "What is wrong, the gravest first", reading::problems);
    routes.read("clusters", viewer, "The clusters", reading::clusters);
    routes.read("clusters/{cluster}", viewer, "One cluster", reading::cluster);
    routes.read("apps", viewer, "The apps with their state on each cluster, the worst first", reading::apps);
    routes.read("apps/{*app}", viewer, "One app", reading::app);
    routes.read("bindings", viewer, "The templates and where they run, the worst first", reading::bindings);
    routes.read("bindings/{id}", viewer, "One template, with its ResourceBinding", reading::binding);
    routes.read("bindings/{id}/explanation", viewer, "Why a template is where it is", reading::explanation);
    routes.read(copy, viewer, "A cluster's final manifest, and how the live object differs", copies::manifest);
    routes.read(&format!("{copy}/tree"), viewer, "The live object's ReplicaSets, Jobs, Pods and events", copies::tree);
    routes.read(&format!("{copy}/pods/{{pod}}/log"), Role::Operator, "The last lines of one of its pods", copies::log);
    routes.read("history", viewer, "Commits, failovers, drift repairs and actions, the newest first", reading::history);
    routes.read("rollouts", viewer, "The rollouts, by stage", reading::rollouts);
    routes.read("prunes", viewer, "The deletions that the prune brake holds", reading::prunes);
    routes.read("drill", viewer, "What losing a cluster, zone, region or provider would do", reading::drill);
    routes.read("search", viewer, "The cached objects that match, those named so first", search::search);
    routes.act("sync", "Fetch the repository now", actions::sync);
    routes.act("rollouts/promote", "Open the next manual stage, or lift a halt", actions::promote);
    routes.act("rollouts/abort", "Return a rollout's clusters to their last good version", actions::abort);
    routes.act("prunes/approve", "Release the deletions that are held at one revision", actions::approve);
    let session = json!({"responses": {"200": routes.body::<Access>()}});
    routes.add("get", "/api/v1/session", None, "Who is calling, and how to log in", session, get(login::session));
    let text = |code: &str, kind: &str| json!({"responses": {code: {"description": "Success", "content": {kind: {}}}}});
    let about_events = "A `change` event with the fleet's version, whenever that rises and every 10 s";
    routes.add("get", "/api/v1/events", Some(viewer), about_events, text("200", "text/event-stream"), get(events));
    routes.add("get", "/metrics", Some(viewer), "Prometheus metrics", text("200", "text/plain"), get(metrics));
    routes.add(
        "get",
        "/healthz",
        None,
        "Whether no task is stuck",
        text("200", "text/plain"),
        get(super::probes::liveness),
    );
    routes.add("get", "/readyz", None, "Whether a revision is in force", text("200", "text/plain"), get(readiness));
    routes.add(
        "post",
        "/webhooks/git",
        None,
        "A forge's signed notice of a push",
        text("202", "text/plain"),
        post(webhook::receive),
    );
    let document = json!({
        "openapi": "3.1.0",
        "info": {"title": "Flotilla", "version": "1"},
        "paths": routes.paths,
        "components": {"schemas": routes.schemas.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    });
    (routes.router, document)
}

impl Routes {
    fn body<T: JsonSchema>(&mut self) -> Value {
        json!({"description": "JSON", "content": {"application/json": {"schema": self.schemas.subschema_for::<T>()}}})
    }

    fn add(
        &mut self,
        method: &str,
        path: &str,
        role: Option<Role>,
        summary: &str,
        mut operation: Value,
        handler: MethodRouter<Arc<Server>>,
    ) {
        operation["summary"] = summary.into();
        operation["responses"]["default"] = self.body::<Refusal>();
        operation["security"] = json!(Vec::from_iter(role.map(|role| json!({"token": [role]}))));
        self.paths[path.replace('*', "")][method] = operation;
        let checked = handler.route_layer(from_fn(move |request, next| authorise(role, request, next)));
        self.router = std::mem::take(&mut self.router).route(path, checked);
    }

    fn read<I, O, F>(&mut self, path: &str, role: Role, summary: &str, handler: fn(Call<I>) -> F)
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O, Refusal>> + Send + 'static,
    {
        let input = SchemaSettings::draft2020_12()
            .with(|settings| settings.inline_subschemas = true)
            .into_generator()
            .into_root_schema_for::<I>()
            .to_value();
        let parameter = |(name, schema): (&String, &Value)| {
            let place = if path.replace('*', "").contains(&format!("{{{name}}}")) { "path" } else { "query" };
            json!({"name": name, "in": place, "required": items(&input["required"]).iter().any(|required| required == name), "schema": schema})
        };
        let operation = json!({"parameters": entries(&input["properties"]).map(parameter).collect::<Vec<_>>(), "responses": {"200": self.body::<O>()}});
        let answer = move |State(server), Extension(caller), steps: RawPathParams, RawQuery(query)| async move {
            let steps = serde_urlencoded::to_string(steps.iter().collect::<Vec<_>>()).map_err(Refusal::invalid)?;
            let input = serde_urlencoded::from_str(&format!("{steps}&{}", query.unwrap_or_default()))
                .map_err(Refusal::invalid)?;
            handler(Call { server, caller, input }).await.map(Json)
        };
        self.add("get", &format!("/api/v1/{path}"), Some(role), summary, operation, get(answer));
    }

    fn act<I, F>(&mut self, path: &str, summary: &str, handler: fn(Call<I>) -> F)
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<actions::Done, Refusal>> + Send + 'static,
    {
        let operation = json!({"requestBody": self.body::<I>(), "responses": {"200": self.body::<actions::Done>()}});
        let answer = move |State(server), Extension(caller), request: Request| async move {
            let body = tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(request.into_body(), BODY_LIMIT))
                .await
                .ok()
                .and_then(Result::ok);
            let body = body.ok_or(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("send at most {} KiB, within {BODY_DEADLINE:?}", BODY_LIMIT >> 10),
            ))?;
            let input =
                serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }).map_err(Refusal::invalid)?;
            handler(Call { server, caller, input }).await.map(Json)
        };
        self.add("post", &format!("/api/v1/{path}"), Some(Role::Operator), summary, operation, post(answer));
    }
}

async fn authorise(role: Option<Role>, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let Some(role) = role else { return Ok(next.run(request).await) };
    let Some(caller) = request.extensions().get::<Option<Caller>>().cloned().flatten() else {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "log in, or send `Authorization: Bearer TOKEN`"));
    };
    if caller.role < role {
        let message = match caller.subject {
            Some(_) => "this needs the operator role",
            None => "this needs the operator role; use the token whose file Flotilla's log names at its start",
        };
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

async fn events(State(server): State<Arc<Server>>) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let stream = futures::stream::unfold((server.shared.views(), None), async |(mut views, sent): (_, Option<u64>)| {
        if let Some(sent) = sent {
            tokio::time::sleep(EVENT_GAP).await;
            let _ = tokio::time::timeout(HEARTBEAT, views.wait_for(|view| view.version != sent)).await;
        }
        let version = views.borrow().version;
        let event = Event::default()
            .event("change")
            .retry(Duration::from_secs(1))
            .data(json!({"version": version}).to_string());
        Some((Ok(event), (views, Some(version))))
    });
    Sse::new(stream.take_until(tokio::time::sleep(STREAM_LIFETIME)))
}

async fn metrics(State(server): State<Arc<Server>>) -> Result<Response, Refusal> {
    Ok(([("content-type", prometheus::TEXT_FORMAT)], server.shared.metrics.text(&server.shared.view())?)
        .into_response())
}

async fn readiness(State(server): State<Arc<Server>>) -> Result<&'static str, Refusal> {
    if !server.shared.view().is_informed {
        let message = "no revision is in force yet, or members have yet to report";
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    Ok("ok\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generated_openapi_document_is_current() {
        crate::assert_generated("docs/openapi.json", &format!("{:#}\n", super::build().1));
    }
}
