//! Forwarding Kubernetes requests to a member as the caller, so that the member's RBAC decides.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use flotilla_cluster::client::relay;
use flotilla_core::problem::{clipped, printable};
use futures::StreamExt;
use http_body_util::BodyExt;
use percent_encoding::percent_decode;

use super::caller::Caller;
use super::context::Server;
use super::headers::bearer;
use super::impersonation::acting_as;
use super::refusal::{ForKubectl, Refusal};

pub const ROOT: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/";
const RECHECK: Duration = Duration::from_secs(5);
/// No client encodes a path this many times over.
const DECODING_LIMIT: usize = 4;

/// The cluster, and the path and query to send there.
pub fn destination(uri: &axum::http::Uri) -> Option<(&str, String)> {
    let (cluster, rest) = uri.path().strip_prefix(ROOT)?.split_once('/')?;
    let path = if rest == "proxy" { "" } else { rest.strip_prefix("proxy/")? };
    // A server's address can have a path of its own, with other clusters beside it.
    if may_climb(path) {
        return None;
    }
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some((cluster, format!("/{}{query}", path.trim_start_matches('/'))))
}

/// Whether some gateway could find a `..` step in the path. Each one on the way may decode it once, and some take `\`
/// for `/` or drop what follows a `;`.
fn may_climb(path: &str) -> bool {
    let mut path = path.as_bytes().to_vec();
    for _ in 0..DECODING_LIMIT {
        let decoded: Vec<u8> = percent_decode(&path).collect();
        if decoded == path {
            return path.split(|byte| b"/\\".contains(byte)).any(|step| step == b".." || step.starts_with(b"..;"));
        }
        path = decoded;
    }
    true
}

impl Server {
    /// A cookie does not count, or a pod's page could be opened, and act, as the dashboard.
    async fn proxy_caller(&self, headers: &HeaderMap) -> Option<Caller> {
        bearer(headers)?;
        self.identify_with_id_token(headers).await
    }

    /// Ends once the token that opened a stream no longer counts.
    async fn withdrawal(self: Arc<Self>, headers: HeaderMap) {
        while self.proxy_caller(&headers).await.is_some() {
            tokio::time::sleep(RECHECK).await;
        }
    }
}

pub(super) async fn forward(State(server): State<Arc<Server>>, mut request: Request) -> Result<Response, ForKubectl> {
    let off = Refusal::new(StatusCode::NOT_FOUND, "the cluster proxy is off; start Flotilla with --cluster-proxy");
    let proxy = server.settings.proxy.as_ref().ok_or(off)?;
    let unknown = Refusal::new(
        StatusCode::UNAUTHORIZED,
        "send `Authorization: Bearer TOKEN`, which kubectl does only over HTTPS",
    );
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let caller = server.proxy_caller(&head.headers).await.ok_or(unknown)?;
    let (cluster, path) = destination(&head.uri).ok_or(Refusal::invalid("the path leaves the cluster"))?;
    let impersonator = proxy.impersonator(&server.shared.view(), cluster)?;
    let api = impersonator.proven_api().await?;
    let permit = proxy.permit()?;
    let too_large =
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("send at most {} MiB", relay::BODY_LIMIT >> 20));
    let mut outgoing =
        http::Request::new(axum::body::to_bytes(body, relay::BODY_LIMIT).await.or(Err(too_large))?.into());
    *outgoing.method_mut() = head.method.clone();
    *outgoing.headers_mut() = acting_as(&caller, &head.headers)?;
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
        tokio::spawn(async move {
            futures::future::select(Box::pin(joined), Box::pin(withdrawn)).await;
            drop(permit);
        });
        return Ok(response.map(|_| Body::empty()));
    }
    let until = async move {
        withdrawn.await;
        drop(permit);
    };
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
        assert_eq!([sent("/%252e%252e/us"), sent("/..;a/us"), sent("-other/api")], [None, None, None]);
    }
}
