//! Asking a member whether it is ready, and what it serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::time::sleep;

use super::api::{Api, ApiError};
use super::discovery::Discovery;
use super::task::Event;
use super::{Directions, backoff};
use crate::plan::readiness::{FailureKind, ProbeFailure};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);

/// `doubt` asks for a probe at once, after some other request got no answer.
pub async fn probe_for_ever(
    api: Arc<Api>,
    directions: watch::Receiver<Directions>,
    doubt: Arc<Notify>,
    events: mpsc::Sender<Event>,
) {
    let mut failures = 0;
    loop {
        let failure = probe(&api).await;
        failures = if failure.is_some() { failures + 1 } else { 0 };
        if failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Unreachable) {
            api.reconnect().await;
        }
        let _ = events.send(Event::Probed(failure)).await;
        let interval = directions.borrow().terms.probe_interval;
        sleep(backoff(failures, interval)).await;
        if failures == 0 {
            let _ = tokio::time::timeout(interval, doubt.notified()).await;
        }
    }
}

async fn probe(api: &Api) -> Option<ProbeFailure> {
    let answer = match api.ping("/readyz").await {
        Err(ApiError { code: 404, .. }) => api.ping("/healthz").await,
        other => other,
    };
    match answer {
        // A server that throttles, or hides this path from us, is alive.
        Ok(_) | Err(ApiError { code: 403 | 429, .. }) => None,
        Err(ApiError { code: 401, .. }) => {
            Some(ProbeFailure { kind: FailureKind::NotReady, message: "it refuses the credentials".into() })
        }
        Err(ApiError { code: 0, message, .. }) => Some(ProbeFailure { kind: FailureKind::Unreachable, message }),
        Err(error) => Some(ProbeFailure { kind: FailureKind::NotReady, message: error.message }),
    }
}

/// `hurry` asks for discovery soon, while some work waits for its API.
pub async fn discover_for_ever(api: Arc<Api>, hurry: Arc<Notify>, events: mpsc::Sender<Event>) {
    let (mut known, mut failures) = (Arc::new(Discovery::default()), 0);
    loop {
        let found = Discovery::run(&api, &known).await.map(Arc::new);
        failures = if found.is_ok() { 0 } else { failures + 1 };
        known = found.clone().unwrap_or(known);
        let _ = events.send(Event::Discovered(found)).await;
        sleep(backoff(failures, Duration::from_secs(8))).await;
        if failures == 0 {
            let _ = tokio::time::timeout(DISCOVERY_INTERVAL, hurry.notified()).await;
        }
    }
}
