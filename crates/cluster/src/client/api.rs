//! The client of one API server.
//!
//! [`Api`] takes a [`Call`] and returns the body of a successful answer, or an [`ApiError`]. Each call waits for the
//! member's rate limit, has a deadline, and is repeated once with fresh credentials after a 401. A write leaves only if
//! the write guard allows it at that moment.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::cluster::Cluster;
use flotilla_core::time::Timestamp;
use futures::{FutureExt, TryFutureExt};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::access::Access;
use super::call::Call;
use super::connection::{Connection, Route};
use super::connector::{ActingAs, Connector};
use super::error::ApiError;
use super::rate_limit::RateLimiter;
use super::server_clock::ServerClock;
use super::tunnel::TunnelSlot;
use super::write_fence::WriteFence;
use super::write_guard::WriteGuard;

/// Room for a page of the largest objects that a server stores.
const REPLY_LIMIT: usize = 512 << 20;
/// How often a call is sent before a 429 becomes the caller's error.
const THROTTLED_ATTEMPTS: usize = 3;
const PING_DEADLINE: Duration = Duration::from_secs(5);

pub struct Api {
    pub cluster: Arc<Cluster>,
    pub access: Arc<Access>,
    /// Open while this process is the member's writer, and always open for a client that need not be.
    pub lease: WriteFence,
    connection: Connection,
    rate_limiter: RateLimiter,
    write_guard: WriteGuard,
    clock: ServerClock,
    is_dry_run: bool,
}

impl Api {
    /// Connects at the first request, and not before.
    pub fn new(cluster: Arc<Cluster>, access: Arc<Access>) -> Self {
        Self::over(Route::Direct, ActingAs::Flotilla, cluster, access)
    }

    /// For a context of the kubeconfig that no Cluster declares.
    pub fn for_context(context: &str, access: Arc<Access>) -> Self {
        Self::new(undeclared_cluster(context), access)
    }

    /// For the cluster that Flotilla runs in.
    pub fn for_host(name: &str, access: Arc<Access>) -> Self {
        Self::over(Route::Host, ActingAs::Flotilla, undeclared_cluster(name), access)
    }

    /// The reconciler's client, which never dials a Pull member. A Push member takes no write until the lease is held.
    pub fn for_reconciler(cluster: Arc<Cluster>, access: Arc<Access>) -> Self {
        if cluster.is_pull() {
            return Self::over(Route::Agent(TunnelSlot::default()), ActingAs::Flotilla, cluster, access);
        }
        let api = Self::new(cluster, access);
        api.lease.close();
        api
    }

    /// Another client for the same member, for requests that name the user to act as.
    pub fn impersonator(&self) -> Self {
        Self::over(self.connection.route().clone(), ActingAs::Caller, self.cluster.clone(), self.access.clone())
    }

    fn over(route: Route, acting_as: ActingAs, cluster: Arc<Cluster>, access: Arc<Access>) -> Self {
        let mut rules = access.writes.clone();
        if matches!(route, Route::Host) {
            // Only members are observed. The host still gets the Lease and the status objects.
            rules.observe_only = false;
        }
        let lease = WriteFence::default();
        Self {
            connection: Connection::new(route, acting_as),
            rate_limiter: RateLimiter::new(access.limits.per_second),
            write_guard: WriteGuard::new(rules, lease.clone()),
            clock: ServerClock::default(),
            is_dry_run: false,
            cluster,
            access,
            lease,
        }
    }

    /// Has the server check every write, and store none.
    pub fn dry_running(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Where the agent's tunnel goes, if this client reaches its member through an agent.
    pub fn tunnel_slot(&self) -> Option<&TunnelSlot> {
        match self.connection.route() {
            Route::Agent(slot) => Some(slot),
            Route::Direct | Route::Host => None,
        }
    }

    /// A pause also stops the writes that wait for the rate limit or are about to be repeated.
    pub fn set_paused(&self, is_paused: bool) {
        self.write_guard.set_paused(is_paused);
    }

    /// Whether the kubeconfig has come to name another server, so that only a new client may go on.
    pub fn has_moved(&self) -> bool {
        self.connection.has_moved()
    }

    /// Drops pooled connections, and has the next request read the kubeconfig again.
    pub async fn reconnect(&self) {
        self.connection.reset().await;
    }

    /// Converts a time of this machine to the API server's clock, as the last [`ping`](Self::ping) saw it.
    pub fn on_servers_clock(&self, time: Timestamp) -> Timestamp {
        self.clock.convert(time)
    }

    /// The namespace of the member's context.
    pub async fn default_namespace(&self) -> Result<String, ApiError> {
        Ok(self.client().await?.default_namespace().into())
    }

    /// `given`, or else the default namespace. Missing credentials are an error in both cases.
    pub async fn namespace_or_own(&self, given: Option<&String>) -> Result<String, ApiError> {
        let own = self.default_namespace().await?;
        Ok(given.cloned().unwrap_or(own))
    }

    pub async fn json(&self, call: Call) -> Result<Value, ApiError> {
        self.typed(call).await
    }

    /// The answer as a type of k8s-openapi, or as any other.
    pub async fn typed<T: DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        parse(&self.bytes(call).await?)
    }

    /// `None` if the object does not exist.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.json(Call::get(path)).await {
            Ok(object) => Ok(Some(object)),
            Err(ApiError { code: 404, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn bytes(&self, call: Call) -> Result<Vec<u8>, ApiError> {
        let mut attempts = 0;
        loop {
            self.rate_limiter.wait().await;
            attempts += 1;
            match within(self.access.limits.timeout, self.fetch(&call)).await {
                Err(ApiError { code: 429, .. }) if attempts < THROTTLED_ATTEMPTS => {}
                result => return result,
            }
        }
    }

    /// For an answer that is not JSON, such as a log.
    pub async fn text(&self, path: String) -> Result<String, ApiError> {
        self.rate_limiter.wait().await;
        let call = Call::get(path).accepting("*/*");
        let bytes = within(self.access.limits.timeout, self.fetch(&call)).await?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// The body of a watch or a log, which the caller reads under a deadline of its own.
    pub async fn stream(&self, call: Call) -> Result<Body, ApiError> {
        self.rate_limiter.wait().await;
        let response = within(self.access.limits.timeout, self.send(&call)).await?;
        Ok(response.into_body())
    }

    /// Checks that a path answers with success, promptly. A ping does not wait for the rate limit.
    pub async fn ping(&self, path: &str) -> Result<(), ApiError> {
        let call = Call::get(path).accepting("*/*");
        let exchange = async {
            let response = self.send(&call).await?;
            self.clock.observe(response.headers());
            read_body(response).await
        };
        within(PING_DEADLINE.min(self.access.limits.timeout), exchange).await?;
        Ok(())
    }

    /// Sends somebody else's request as it is, with no deadline, and returns whatever the server answers.
    pub async fn forward(&self, request: Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
        let mut result = self.forward_once(&request).await;
        if result.as_ref().is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED) {
            self.reconnect().await;
            result = self.forward_once(&request).await;
        }
        if result.is_err() {
            self.reconnect().await;
        }
        result
    }

    async fn forward_once(&self, request: &Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
        let client = self.client().await?;
        // A shell can be opened with a GET.
        let may_write = request.method() != Method::GET || request.headers().contains_key(header::UPGRADE);
        if may_write {
            self.write_guard.check_process()?;
        }
        client.send(request.clone().map(Body::from)).await.map_err(|error| ApiError::from_transport(&error))
    }

    async fn fetch(&self, call: &Call) -> Result<Vec<u8>, ApiError> {
        read_body(self.send(call).await?).await
    }

    /// Sends a second time after a 401, since the credentials may have been rotated.
    async fn send(&self, call: &Call) -> Result<Response<Body>, ApiError> {
        match self.send_once(call).await {
            Err(ApiError { code: 401, .. }) => {
                self.reconnect().await;
                self.send_once(call).await
            }
            result => result,
        }
    }

    /// Any status but success is an error.
    async fn send_once(&self, call: &Call) -> Result<Response<Body>, ApiError> {
        if call.is_write() && !call.is_upkeep() {
            self.write_guard.check_member()?;
        }
        let outgoing = if self.is_dry_run && call.is_write() { call.clone().dry_run() } else { call.clone() };
        let request = outgoing.into_request()?;
        let client = self.client().await?;
        // Connecting can take long, so this check comes after it.
        if call.is_write() {
            self.write_guard.check_process()?;
        }
        let answer = client.send(request).map_err(|error| ApiError::from_transport(&error));
        let response = within(call.answer_deadline().unwrap_or(self.access.limits.timeout), answer).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            self.rate_limiter.obey_retry_after(response.headers()).await;
        }
        let refusal: Value = serde_json::from_slice(&read_body(response).await?).unwrap_or_default();
        Err(ApiError::from_status(status.as_u16(), &refusal))
    }

    async fn client(&self) -> Result<kube::Client, ApiError> {
        let connector = Connector::new(&self.access.credentials, self.access.limits);
        self.connection.client(&self.cluster, connector).await
    }
}

fn undeclared_cluster(context: &str) -> Arc<Cluster> {
    Arc::new(Cluster { name: context.into(), context: context.into(), ..Cluster::default() })
}

fn within<T>(
    deadline: Duration,
    exchange: impl Future<Output = Result<T, ApiError>>,
) -> impl Future<Output = Result<T, ApiError>> {
    // An `async fn` would store the large `exchange` twice, in each request that is under way.
    timeout(deadline, exchange).map(move |finished| match finished {
        Ok(result) => result,
        Err(_) => Err(ApiError::unanswered(format!("no answer within {deadline:?}"))),
    })
}

async fn read_body(response: Response<Body>) -> Result<Vec<u8>, ApiError> {
    match Limited::new(response.into_body(), REPLY_LIMIT).collect().await {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) => Err(ApiError::from_transport(&*error)),
    }
}

/// The error leaves out serde's message, which may quote a Secret.
pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(|_| ApiError::unanswered("the server's answer is not JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::write_fence::Moment;
    use flotilla_core::api::cluster::{ClusterSpec, SyncMode};

    #[tokio::test]
    async fn no_write_leaves_once_the_fence_has_run_out_or_from_an_observer() {
        // A Pull member with no agent, so that a request that does leave fails at once, with another message.
        let spec = ClusterSpec { sync_mode: Some(SyncMode::Pull), ..ClusterSpec::default() };
        let cluster = Arc::new(Cluster { spec, ..Cluster::default() });
        let access = Access::with(Default::default());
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
        access.writes.fence.open_until(Moment::now().plus(Duration::from_secs(3600)));
        assert_eq!(has_left(&access).await, [true, true, true]);
        let mut observer = access.clone();
        observer.writes.observe_only = true;
        assert_eq!(has_left(&observer).await, [true, false, false]);
        access.writes.fence.open_until(Moment::now());
        assert_eq!(has_left(&access).await, [true, false, false]);
    }
}
