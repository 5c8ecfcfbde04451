//! Forwarding Kubernetes requests to a member as the caller, so that the member's RBAC decides.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::Response;
use futures::StreamExt;
use http_body_util::BodyExt;
use tokio::sync::{OnceCell, Semaphore};

use super::access::{Caller, bearer};
use super::refusal::ForKubectl;
use super::{Refusal, Server};
use crate::api::problem::{clipped, printable};
use crate::member::{Api, relay};

pub const ROOT: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/";
/// Starts every user and group, so that no login can pass for `system:masters` or a member's own user.
const PREFIX: &str = "flotilla:";
/// Requests under way, watches and shells included.
const OPEN_LIMIT: usize = 200;
const RECHECK: Duration = Duration::from_secs(5);

pub struct Proxy {
    impersonators: Mutex<HashMap<String, Arc<Impersonator>>>,
    open: Arc<Semaphore>,
}

struct Impersonator {
    made_from: Arc<Api>,
    api: Api,
    is_proven: OnceCell<()>,
}

/// Behind a gateway that drops the header, every caller would have Flotilla's own rights. A refusal names who was refused.
async fn prove_impersonation(api: &Api) -> anyhow::Result<()> {
    let (user, cluster) = (format!("{PREFIX}impersonation:check"), &api.cluster.name);
    let request = http::Request::get("/api/v1/namespaces/kube-system/secrets/flotilla-impersonation-check")
        .header("impersonate-user", &user);
    let response = api
        .forward(request.body(Vec::new())?)
        .await
        .map_err(|error| anyhow::anyhow!("cannot reach {cluster}: {error}"))?;
    let (code, said) =
        (response.status(), axum::body::to_bytes(Body::new(response.into_body()), relay::BODY_LIMIT).await?);
    anyhow::ensure!(
        String::from_utf8_lossy(&said).contains(&user),
        "{cluster} answered a check of impersonation with HTTP {code}; something before it may drop the Impersonate headers"
    );
    Ok(())
}

impl Default for Proxy {
    fn default() -> Self {
        Self { impersonators: Mutex::default(), open: Arc::new(Semaphore::new(OPEN_LIMIT)) }
    }
}

/// The cluster, and the path and query to send there.
fn destination(uri: &axum::http::Uri) -> Option<(&str, String)> {
    let (cluster, path) = uri.path().strip_prefix(ROOT)?.split_once("/proxy")?;
    // A server's address can have a path of its own, with other clusters beside it.
    let plain = path.to_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/").replace('\\', "/");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    (!plain.split('/').any(|step| step == "..")).then(|| (cluster, format!("/{}{query}", path.trim_start_matches('/'))))
}

fn acting_as(caller: &Caller, given: &HeaderMap) -> Result<HeaderMap, Refusal> {
    if given.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "the proxy acts as you, and as nobody else; leave out --as"));
    }
    let named = |name: &str| HeaderValue::try_from(format!("{PREFIX}{name}")).map_err(Refusal::invalid);
    let mut headers = relay::request_headers(given);
    headers.insert("impersonate-user", named(&caller.user)?);
    headers.append("impersonate-group", named(&format!("{:?}s", caller.role).to_lowercase())?);
    for group in &caller.groups {
        headers.append("impersonate-group", named(&format!("group:{group}"))?);
    }
    Ok(headers)
}

impl Server {
    /// A cookie does not count, or a pod's page could be opened, and act, as the dashboard.
    async fn proxy_caller(&self, headers: &HeaderMap) -> Option<Caller> {
        bearer(headers)?;
        self.identify_anyhow(headers).await
    }

    fn impersonator(&self, proxy: &Proxy, cluster: &str) -> Result<Arc<Impersonator>, Refusal> {
        let view = self.hub.view();
        let member = |name: &str| view.snapshot.as_ref()?.members.get(name).map(|(api, _)| api);
        let api = member(cluster).ok_or(Refusal::missing(format!("cluster `{cluster}`")))?;
        let mut known = proxy.impersonators.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|name, known| member(name).is_some_and(|api| Arc::ptr_eq(api, &known.made_from)));
        let made =
            || Arc::new(Impersonator { made_from: api.clone(), api: api.impersonator(), is_proven: OnceCell::new() });
        Ok(known.entry(cluster.into()).or_insert_with(made).clone())
    }

    /// Ends once the token that opened a stream no longer counts.
    async fn withdrawal(self: Arc<Self>, headers: HeaderMap) {
        while self.proxy_caller(&headers).await.is_some() {
            tokio::time::sleep(RECHECK).await;
        }
    }
}

pub async fn forward(State(server): State<Arc<Server>>, mut request: Request) -> Result<Response, ForKubectl> {
    let off = Refusal::new(StatusCode::NOT_FOUND, "the cluster proxy is off; start Flotilla with --cluster-proxy");
    let proxy = server.settings.proxy.as_ref().ok_or(off)?;
    let unknown = Refusal::new(
        StatusCode::UNAUTHORIZED,
        "send `Authorization: Bearer TOKEN`, which kubectl does only over HTTPS",
    );
    let (upgrade, (head, body)) = (hyper::upgrade::on(&mut request), request.into_parts());
    let caller = server.proxy_caller(&head.headers).await.ok_or(unknown)?;
    let (cluster, path) = destination(&head.uri).ok_or(Refusal::invalid("the path leaves the cluster"))?;
    let Impersonator { api, is_proven, .. } = &*server.impersonator(proxy, cluster)?;
    is_proven.get_or_try_init(|| prove_impersonation(api)).await?;
    let busy = Refusal::new(StatusCode::TOO_MANY_REQUESTS, format!("{OPEN_LIMIT} proxied requests are open already"));
    let turn = proxy.open.clone().try_acquire_owned().or(Err(busy))?;
    let too_large =
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("send at most {} MiB", relay::BODY_LIMIT >> 20));
    let mut outgoing =
        http::Request::new(axum::body::to_bytes(body, relay::BODY_LIMIT).await.or(Err(too_large))?.into());
    (*outgoing.method_mut(), *outgoing.headers_mut()) = (head.method.clone(), acting_as(&caller, &head.headers)?);
    *outgoing.uri_mut() = path.parse().map_err(Refusal::invalid)?;
    let mut response =
        api.forward(outgoing).await.map_err(|error| anyhow::anyhow!("cannot reach {cluster}: {error}"))?;
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_upgraded || head.method != Method::GET {
        // The query of an exec holds its command, and so perhaps a password.
        let what = printable(&clipped(path.split('?').next().unwrap_or_default(), 300));
        tracing::info!(who = caller.name, cluster, "proxied {} {what}: {}", head.method, response.status().as_u16());
    }
    let withdrawn = server.clone().withdrawal(head.headers);
    relay::tidy_response(&mut response);
    if is_upgraded {
        let joined = relay::join(upgrade, hyper::upgrade::on(&mut response));
        tokio::spawn(async move { drop((futures::future::select(Box::pin(joined), Box::pin(withdrawn)).await, turn)) });
        return Ok(response.map(|_| Body::empty()));
    }
    let until = async move { drop((withdrawn.await, turn)) };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(until))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_within_its_cluster() {
        let sent = |rest: &str| destination(&format!("{ROOT}eu/proxy{rest}").parse().unwrap()).map(|(_, path)| path);
        assert_eq!(sent("/api/v1/pods?watch=true").unwrap(), "/api/v1/pods?watch=true");
        assert_eq!((sent("").unwrap(), sent("//other/api").unwrap()), ("/".into(), "/other/api".into()));
        assert_eq!([sent("/../us"), sent("/a/%2E%2e/b"), sent("/..%2Fus")], [None, None, None]);
    }
}
