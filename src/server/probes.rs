//! A second port, for the kubelet and Prometheus. It needs no login, and answers for this process even on a standby.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

use super::{Listener, Refusal};
use crate::member::Background;

pub fn serve_probes(
    listener: Listener,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    metrics: impl Fn() -> anyhow::Result<String> + Clone + Send + Sync + 'static,
) -> Background {
    let readiness = async move || {
        is_ready().then_some("ok\n").ok_or(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "not ready yet; see the log"))
    };
    let metrics = async move || Ok::<_, Refusal>(([("content-type", prometheus::TEXT_FORMAT)], metrics()?));
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics));
    Background::spawn(listener.serve(router))
}
