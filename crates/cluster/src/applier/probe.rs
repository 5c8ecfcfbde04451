//! Asking a member, over and over, whether it is ready and which APIs it serves. Each answer is sent as an event.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::plan::readiness::{FailureKind, ProbeFailure};
use flotilla_system::retry::backoff;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep, timeout};

use super::messages::MemberInput;
use super::task::event::Event;
use crate::client::discovery::Discovery;
use crate::client::{Api, ApiError};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
const LONGEST_DISCOVERY_BACKOFF: Duration = Duration::from_secs(8);

/// `probe_now` cuts the interval short, after some other request got no answer.
pub async fn probe_for_ever(
    api: Arc<Api>,
    inputs: watch::Receiver<MemberInput>,
    probe_now: Arc<Notify>,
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
        let interval = inputs.borrow().settings.probe_interval;
        // Also after a success, so that `probe_now` cannot cause a busy loop.
        sleep(backoff(failures, interval)).await;
        if failures == 0 {
            let _ = timeout(interval, probe_now.notified()).await;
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

/// `discover_now` cuts the interval short, as while some work waits for its API.
pub async fn discover_for_ever(api: Arc<Api>, discover_now: Arc<Notify>, events: mpsc::Sender<Event>) {
    let mut known = Arc::new(Discovery::default());
    let mut failures = 0;
    loop {
        let result = Discovery::run(&api, &known).await.map(Arc::new);
        if let Ok(found) = &result {
            known = found.clone();
            failures = 0;
        } else {
            failures += 1;
        }
        let _ = events.send(Event::Discovered(result)).await;
        sleep(backoff(failures, LONGEST_DISCOVERY_BACKOFF)).await;
        if failures == 0 {
            let _ = timeout(DISCOVERY_INTERVAL, discover_now.notified()).await;
        }
    }
}
