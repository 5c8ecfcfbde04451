//! Making the hub's Kubernetes requests on the member: for search, the dashboard, shared services and the proxy.
//!
//! Takes a stream with one HTTP/1.1 request, and answers with whatever the API server says, or with a 502 Status.

use std::sync::Arc;

use axum::body::Body;
use flotilla_cluster::client::tunnel::Pipe;
use flotilla_cluster::client::{Api, ApiError, relay};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::sync::mpsc;

use super::settings::Settings;

#[derive(Clone)]
pub struct Forwarder {
    own: Arc<Api>,
    impersonator: Arc<Api>,
}

/// The two sides of a request that switched protocols, as `exec` and `port-forward` do.
struct Upgrades {
    hub: OnUpgrade,
    api_server: OnUpgrade,
}

impl Forwarder {
    pub fn new(settings: &Settings) -> Self {
        let own = Api::for_host(&settings.cluster, settings.access.clone());
        Self { impersonator: Arc::new(own.impersonator()), own: Arc::new(own) }
    }

    pub async fn serve(self, pipe: Pipe) {
        let (upgraded, mut upgrades) = mpsc::channel(1);
        let answer = hyper::service::service_fn(move |request| {
            let forwarded = self.clone().forward(request, upgraded.clone());
            async { forwarded.await.or_else(bad_gateway) }
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(pipe), answer)
            .with_upgrades()
            .await;
        if let Ok(Upgrades { hub, api_server }) = upgrades.try_recv() {
            relay::join(hub, api_server).await;
        }
    }

    async fn forward(
        self,
        mut request: Request<Incoming>,
        upgraded: mpsc::Sender<Upgrades>,
    ) -> Result<Response<Body>, ApiError> {
        let hub = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let api = if head.headers.contains_key("impersonate-user") { self.impersonator } else { self.own };
        let body = axum::body::to_bytes(Body::new(body), relay::BODY_LIMIT).await;
        head.headers = relay::request_headers_from_hub(&head.headers);
        let outgoing = Request::from_parts(head, body.map_err(|error| ApiError::from_transport(&error))?.into());
        let mut response = api.forward(outgoing).await?;
        relay::tidy_response(&mut response);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let _ = upgraded.try_send(Upgrades { hub, api_server: hyper::upgrade::on(&mut response) });
        }
        Ok(response.map(Body::new))
    }
}

fn bad_gateway(error: ApiError) -> http::Result<Response<Body>> {
    let message = format!("the agent cannot reach its API server: {error}");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 502, "message": message});
    Response::builder().status(502).header("content-type", "application/json").body(status.to_string().into())
}
