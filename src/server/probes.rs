//! A second port, for the kubelet and Prometheus. It needs no login, and answers for this process even on a standby.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use flotilla_system::tasks::Background;

use super::listener::Listener;
use super::refusal::Refusal;

pub(super) async fn liveness() -> Result<&'static str, Refusal> {
    match flotilla_system::tasks::health() {
        Ok(()) => Ok("ok\n"),
        Err(cause) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause)),
    }
}

pub fn serve_probes(
    listener: Listener,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    metrics: impl Fn() -> anyhow::Result<String> + Clone + Send + Sync + 'static,
) -> Background {
    let readiness = async move || {
        if is_ready() {
            Ok("ok\n")
        } else {
            Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "not ready yet; see the log"))
        }
    };
    let metrics = async move || Ok::<_, Refusal>(([("content-type", prometheus::TEXT_FORMAT)], metrics()?));
    let router =
        Router::new().route("/healthz", get(liveness)).route("/readyz", get(readiness)).route("/metrics", get(metrics));
    Background::spawn(listener.serve(router))
}
