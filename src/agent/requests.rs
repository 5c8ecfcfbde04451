//! Making the hub's Kubernetes requests on the member: for search, the dashboard, shared services and the cluster proxy.

use std::sync::Arc;

use axum::body::Body;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::sync::mpsc;

use super::Settings;
use crate::member::tunnel::Pipe;
use crate::member::{Api, ApiError, relay};

#[derive(Clone)]
pub struct Forwarder {
    own: Arc<Api>,
    impersonator: Arc<Api>,
}

type Upgrades = (hyper::upgrade::OnUpgrade, hyper::upgrade::OnUpgrade);

impl Forwarder {
    pub fn new(settings: &Settings) -> Self {
        let own = Api::for_host(&settings.cluster, settings.access.clone());
        Self { impersonator: Arc::new(own.impersonator()), own: Arc::new(own) }
    }

    pub async fn serve(self, pipe: Pipe) {
        let (upgraded, mut upgrades) = mpsc::channel(1);
        let answer = hyper::service::service_fn(move |request| {
            let forwarded = self.clone().forward(request, upgraded.clone());
            async { forwarded.await.or_else(refusal) }
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(pipe), answer)
            .with_upgrades()
            .await;
        if let Ok((near, far)) = upgrades.try_recv() {
            relay::join(near, far).await;
        }
    }

    async fn forward(
        self,
        mut request: Request<Incoming>,
        upgraded: mpsc::Sender<Upgrades>,
    ) -> Result<Response<Body>, ApiError> {
        let (near, (mut head, body)) = (hyper::upgrade::on(&mut request), request.into_parts());
        let api = if head.headers.contains_key("impersonate-user") { self.impersonator } else { self.own };
        let body = axum::body::to_bytes(Body::new(body), relay::BODY_LIMIT).await;
        head.headers = relay::request_headers_from_hub(&head.headers);
        let outgoing = Request::from_parts(head, body.map_err(|error| ApiError::from_transport(&error))?.into());
        let mut response = api.forward(outgoing).await?;
        relay::tidy_response(&mut response);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let _ = upgraded.try_send((near, hyper::upgrade::on(&mut response)));
        }
        Ok(response.map(Body::new))
    }
}

fn refusal(error: ApiError) -> http::Result<Response<Body>> {
    let message = format!("the agent cannot reach its API server: {error}");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 502, "message": message});
    Response::builder().status(502).header("content-type", "application/json").body(status.to_string().into())
}
