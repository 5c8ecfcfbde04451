//! Spacing out the requests to one API server, by the operator's limit and by the server's own `Retry-After`.

use std::time::Duration;

use http::{HeaderMap, header};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

const DEFAULT_RETRY_AFTER_SECONDS: u64 = 1;
const LONGEST_RETRY_AFTER_SECONDS: u64 = 60;

pub(super) struct RateLimiter {
    /// The least time between two requests.
    interval: Duration,
    /// When the next request may leave.
    next_slot: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(per_second: Option<u32>) -> Self {
        let interval = match per_second {
            Some(rate) => Duration::from_secs(1) / rate.max(1),
            None => Duration::ZERO,
        };
        Self { interval, next_slot: Mutex::new(Instant::now()) }
    }

    /// Returns when the caller may send one request.
    pub async fn wait(&self) {
        let mut next_slot = self.next_slot.lock().await;
        let own_slot = Instant::now().max(*next_slot);
        *next_slot = own_slot + self.interval;
        drop(next_slot);
        if own_slot > Instant::now() {
            sleep_until(own_slot).await;
        }
    }

    /// Holds back later requests for as long as the headers of a 429 response ask.
    pub async fn obey_retry_after(&self, headers: &HeaderMap) {
        let asked = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let seconds = asked.unwrap_or(DEFAULT_RETRY_AFTER_SECONDS).min(LONGEST_RETRY_AFTER_SECONDS);
        let mut next_slot = self.next_slot.lock().await;
        *next_slot = (Instant::now() + Duration::from_secs(seconds)).max(*next_slot);
    }
}
