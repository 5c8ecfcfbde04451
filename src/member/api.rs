//! Requests to one API server: each with a deadline, within the member's rate limit, and with fresh credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::connect::{Access, Route, connect};
use super::tunnel::{self, Dock};
use crate::api::cluster::Cluster;
use crate::api::identity::GroupKind;
use crate::api::json::{items, text};
use crate::api::kinds;
use crate::api::time::{self, Timestamp};

/// A page of the largest objects that a server stores.
const REPLY_LIMIT: usize = 512 << 20;
const LONGEST_RETRY_AFTER: u64 = 60;
const THROTTLED_ATTEMPTS: usize = 3;
const PING_DEADLINE: Duration = Duration::from_secs(5);
const JSON: &str = "application/json";

#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// Zero if the server gave no answer.
    pub code: u16,
    pub message: String,
    /// The `details` of the server's Status.
    pub details: Value,
}

impl ApiError {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub fn from_status(code: u16, status: &Value) -> Self {
        let message = status["message"].as_str().map_or_else(|| format!("the server answered HTTP {code}"), abridged);
        Self { code, message, details: status["details"].clone() }
    }

    /// The innermost cause says the most: "connection refused", not "service error".
    pub fn from_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::unanswered(std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string())
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 401 | 404 | 408 | 409 | 429 | 500..)
    }

    /// Says what failed without the server's words, which may quote the object.
    pub fn without_values(&self) -> String {
        let fields = items(&self.details["causes"])
            .iter()
            .map(|cause| format!("{} ({})", text(&cause["field"]), text(&cause["reason"])));
        let fields = fields.collect::<Vec<_>>().join(", ");
        match self.code {
            0 => self.message.clone(),
            code if fields.is_empty() => {
                format!("refused with HTTP {code}; the message is withheld, as it may quote the Secret")
            }
            _ => format!("not valid: {fields}"),
        }
    }
}

/// A refusal quotes the whole value first, and gives its reason last.
fn abridged(message: &str) -> String {
    match (message.char_indices().nth(300), message.char_indices().nth_back(300)) {
        (Some((head, _)), Some((tail, _))) if tail > head + 400 => {
            format!("{} … {}", &message[..head], &message[tail..])
        }
        _ => message.into(),
    }
}

#[derive(Clone)]
pub struct Call {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), accept: JSON, content_type: JSON, body: Vec::new() }
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn dry_run(self) -> Self {
        Self { path: format!("{}{}dryRun=All", self.path, if self.path.contains('?') { '&' } else { '?' }), ..self }
    }

    pub fn with_body(method: Method, path: impl Into<String>, body: &Value) -> Self {
        Self { method, body: body.to_string().into(), ..Self::get(path) }
    }

    pub fn merge_patch(path: &str, patch: &Value) -> Self {
        let path = format!("{path}?fieldManager={}", crate::api::marks::FIELD_MANAGER);
        Self { content_type: "application/merge-patch+json", ..Self::with_body(Method::PATCH, path, patch) }
    }

    /// A forced server-side apply. The server reads the body as YAML, which changes or refuses some characters that JSON allows.
    pub fn apply(path: &str, object: &Value) -> Self {
        Self::apply_text(path, &GroupKind::of(object), &object.to_string())
    }

    pub fn apply_text(path: &str, kind: &GroupKind, text: &str) -> Self {
        let mut body = String::new();
        let is_unsafe =
            |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        for piece in text.split_inclusive(is_unsafe) {
            match piece.chars().next_back().filter(|last| is_unsafe(*last)) {
                Some(last) => {
                    body.extend([&piece[..piece.len() - last.len_utf8()], &format!("\\u{:04x}", last as u32)])
                }
                None => body.push_str(piece),
            }
        }
        // Apply refuses a built-in kind's unknown fields anyway. Strict would only have the server parse the body twice, to look for repeated keys.
        let validation = if kinds::is_namespaced(kind).is_some() { "Ignore" } else { "Strict" };
        let path =
            format!("{path}?fieldManager={}&force=true&fieldValidation={validation}", crate::api::marks::FIELD_MANAGER);
        Self {
            method: Method::PATCH,
            content_type: "application/apply-patch+yaml",
            body: body.into(),
            ..Self::get(path)
        }
    }
}

/// Percent-encodes one segment of a path, or one value of a query.
pub fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub struct Api {
    pub cluster: Arc<Cluster>,
    pub access: Arc<Access>,
    client: Mutex<Option<(kube::Client, Option<Timestamp>)>>,
    next_turn: Mutex<Instant>,
    paused: AtomicBool,
    is_dry_run: bool,
    route: Route,
    impersonates: bool,
}

impl Api {
    pub fn new(cluster: Arc<Cluster>, access: Arc<Access>) -> Self {
        Self {
            cluster,
            access,
            client: Mutex::new(None),
            next_turn: Mutex::new(Instant::now()),
            paused: AtomicBool::new(false),
            is_dry_run: false,
            route: Route::Direct,
            impersonates: false,
        }
    }

    pub fn for_context(context: &str, access: Arc<Access>) -> Self {
        Self::new(Arc::new(Cluster { name: context.into(), context: context.into(), ..Cluster::default() }), access)
    }

    /// For the cluster that Flotilla runs in.
    pub fn for_host(name: &str, access: Arc<Access>) -> Self {
        Self { route: Route::Host, ..Self::for_context(name, access) }
    }

    /// The reconciler's way to a member. It never dials a Pull cluster.
    pub fn for_reconciler(cluster: Arc<Cluster>, access: Arc<Access>) -> Self {
        let route = if cluster.is_pull() { Route::Agent(Dock::default()) } else { Route::Direct };
        Self { route, ..Self::new(cluster, access) }
    }

    pub fn dock(&self) -> Option<&Dock> {
        if let Route::Agent(dock) = &self.route { Some(dock) } else { None }
    }

    /// Another client for the same member, for requests that name the user to act as.
    pub fn impersonator(&self) -> Self {
        Self { impersonates: true, route: self.route.clone(), ..Self::new(self.cluster.clone(), self.access.clone()) }
    }

    /// Sends somebody else's request as it is, and returns whatever the server answers.
    pub async fn forward(&self, request: http::Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
        let send = async || {
            // A shell can be opened with a GET.
            let is_read = request.method() == Method::GET && !request.headers().contains_key(header::UPGRADE);
            let response = self.client_for(is_read).await?.send(request.clone().map(Body::from)).await;
            response.map_err(|error| ApiError::from_transport(&error))
        };
        let answer = match send().await {
            Ok(refusal) if refusal.status() == 401 => {
                self.reconnect().await;
                send().await
            }
            other => other,
        };
        if answer.is_err() {
            self.reconnect().await;
        }
        answer
    }

    /// Has the server check every write, and store none.
    pub fn dry_running(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Stops the writes that are waiting for their turn or about to be repeated.
    pub fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::SeqCst);
    }

    /// The last check before a request leaves.
    async fn client_for(&self, is_read: bool) -> Result<kube::Client, ApiError> {
        let client = self.client().await?;
        match () {
            _ if is_read => Ok(client),
            _ if self.access.observe_only && !matches!(self.route, Route::Host) => {
                Err(ApiError::unanswered("Flotilla only observes"))
            }
            _ if !self.access.gate.is_open() => Err(ApiError::unanswered("this Flotilla is not the leader")),
            _ => Ok(client),
        }
    }

    async fn client(&self) -> Result<kube::Client, ApiError> {
        let mut slot = self.client.lock().await;
        match &*slot {
            Some((client, expiry)) if expiry.is_none_or(|expiry| time::until(expiry) > Duration::from_secs(10)) => {
                Ok(client.clone())
            }
            _ if let Some(dock) = self.dock() => Ok(slot.insert((tunnel::client(dock.clone()), None)).0.clone()),
            _ => {
                let built = connect(&self.cluster, &self.access, &self.route, self.impersonates)
                    .await
                    .map_err(|error| ApiError::unanswered(format!("{error:#}")))?;
                Ok(slot.insert(built).0.clone())
            }
        }
    }

    /// The namespace of the member's context.
    pub async fn default_namespace(&self) -> Result<String, ApiError> {
        Ok(self.client().await?.default_namespace().into())
    }

    pub async fn namespace_or_own(&self, given: Option<&String>) -> Result<String, ApiError> {
        let own = self.default_namespace().await?;
        Ok(given.cloned().unwrap_or(own))
    }

    /// Drops pooled connections, and has the next request read the kubeconfig again.
    pub async fn reconnect(&self) {
        *self.client.lock().await = None;
    }

    async fn take_turn(&self) {
        let gap = self.access.requests_per_second.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.max(1));
        let mut next = self.next_turn.lock().await;
        let turn = Instant::now().max(*next);
        *next = turn + gap;
        drop(next);
        if turn > Instant::now() {
            sleep_until(turn).await;
        }
    }

    async fn send(&self, call: &Call) -> Result<Response<Body>, ApiError> {
        if call.method != Method::GET && self.paused.load(Ordering::SeqCst) {
            return Err(ApiError::unanswered("the cluster is paused"));
        }
        let dry = (self.is_dry_run && call.method != Method::GET).then(|| call.clone().dry_run());
        let call = dry.as_ref().unwrap_or(call);
        let request = http::Request::builder().method(&call.method).uri(&call.path);
        let request = request.header(header::ACCEPT, call.accept).header(header::CONTENT_TYPE, call.content_type);
        let request = request.header(header::USER_AGENT, concat!("flotilla/", env!("CARGO_PKG_VERSION")));
        let request = request.body(Body::from(call.body.clone())).map_err(|error| ApiError::from_transport(&error))?;
        let response = self
            .client_for(call.method == Method::GET)
            .await?
            .send(request)
            .await
            .map_err(|error| ApiError::from_transport(&error))?;
        let code = response.status().as_u16();
        if response.status().is_success() {
            return Ok(response);
        }
        if code == 429 {
            let seconds =
                response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let mut next = self.next_turn.lock().await;
            *next = (Instant::now() + Duration::from_secs(seconds.unwrap_or(1).min(LONGEST_RETRY_AFTER))).max(*next);
        }
        Err(ApiError::from_status(code, &serde_json::from_slice(&read(response).await?).unwrap_or_default()))
    }

    /// One attempt, or two if the credentials have changed. It does not wait for a turn.
    async fn attempt<T, F>(
        &self,
        call: &Call,
        deadline: Duration,
        finish: impl Fn(Response<Body>) -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let exchange = async {
            let response = match self.send(call).await {
                Err(ApiError { code: 401, .. }) => {
                    self.reconnect().await;
                    self.send(call).await
                }
                other => other,
            };
            finish(response?).await
        };
        timeout(deadline, exchange)
            .await
            .unwrap_or_else(|_| Err(ApiError::unanswered(format!("no answer within {deadline:?}"))))
    }

    /// Whether a path answers with success, promptly.
    pub async fn ping(&self, path: &str) -> Result<(), ApiError> {
        self.attempt(&Call::get(path).accepting("*/*"), PING_DEADLINE.min(self.access.request_timeout), read)
            .await
            .map(drop)
    }

    pub async fn json(&self, call: Call) -> Result<Value, ApiError> {
        parse(&self.bytes(call).await?)
    }

    pub async fn bytes(&self, call: Call) -> Result<Vec<u8>, ApiError> {
        let mut attempts = 0;
        loop {
            self.take_turn().await;
            attempts += 1;
            match self.attempt(&call, self.access.request_timeout, read).await {
                Err(ApiError { code: 429, .. }) if attempts < THROTTLED_ATTEMPTS => {}
                bytes => return bytes,
            }
        }
    }

    pub async fn text(&self, path: String) -> Result<String, ApiError> {
        self.take_turn().await;
        let bytes = self.attempt(&Call::get(path).accepting("*/*"), self.access.request_timeout, read).await?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// `None` if the object does not exist.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.json(Call::get(path)).await {
            Err(ApiError { code: 404, .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The body of a watch or a log, which the caller reads under a deadline of its own.
    pub async fn stream(&self, call: Call) -> Result<Body, ApiError> {
        self.take_turn().await;
        self.attempt(&call, self.access.request_timeout, async |response| Ok(response.into_body())).await
    }
}

pub fn parse<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(|_| ApiError::unanswered("the server's answer is not JSON"))
}

async fn read(response: Response<Body>) -> Result<Vec<u8>, ApiError> {
    let collected = Limited::new(response.into_body(), REPLY_LIMIT).collect().await;
    Ok(collected.map_err(|error| ApiError::from_transport(&*error))?.to_bytes().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::cluster::{ClusterSpec, SyncMode};
    use crate::member::Moment;

    #[tokio::test]
    async fn no_write_leaves_once_the_gate_has_run_out_or_from_an_observer() {
        // A Pull member with no agent, so that a request that does leave fails at once, in other words.
        let spec = ClusterSpec { sync_mode: Some(SyncMode::Pull), ..ClusterSpec::default() };
        let (cluster, access) = (Arc::new(Cluster { spec, ..Cluster::default() }), Access::default());
        let has_left = async |access: &Access| {
            let api = Api::for_reconciler(cluster.clone(), Arc::new(access.clone()));
            let shell = http::Request::get("/exec").header("upgrade", "websocket").body(Vec::new()).unwrap();
            let errors = [
                api.json(Call::get("/a")).await.err(),
                api.json(Call::apply("/a", &Value::Null)).await.err(),
                api.forward(shell).await.err(),
            ];
            errors.map(|error| error.unwrap().message.contains("not connected"))
        };
        access.gate.open_until(Moment::now().plus(Duration::from_secs(3600)));
        assert_eq!(has_left(&access).await, [true, true, true]);
        assert_eq!(has_left(&Access { observe_only: true, ..access.clone() }).await, [true, false, false]);
        access.gate.open_until(Moment::now());
        assert_eq!(has_left(&access).await, [true, false, false]);
    }
}
