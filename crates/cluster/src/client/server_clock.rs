//! An API server's clock, as its `Date` headers show it. Processes on several machines can agree on this one clock.

use std::sync::atomic::{AtomicI64, Ordering};

use flotilla_core::time::Timestamp;
use http::{HeaderMap, header};
use jiff::SignedDuration;

/// The header has whole seconds and takes time to arrive, so a difference this small counts as none.
const NOISE_SECONDS: i64 = 2;

#[derive(Default)]
pub(super) struct ServerClock {
    /// How far the server's clock is ahead of this machine's.
    lead_seconds: AtomicI64,
}

impl ServerClock {
    /// Takes the headers of a response that has just arrived.
    pub fn observe(&self, headers: &HeaderMap) {
        let Some(date) = headers.get(header::DATE).and_then(|date| date.to_str().ok()) else { return };
        let Ok(date) = jiff::fmt::rfc2822::parse(date) else { return };
        let measured = date.timestamp().as_second() - Timestamp::now().as_second();
        let lead = if measured.abs() > NOISE_SECONDS { measured } else { 0 };
        self.lead_seconds.store(lead, Ordering::Relaxed);
    }

    /// What the server's clock shows when this machine's shows `local`.
    pub fn convert(&self, local: Timestamp) -> Timestamp {
        let lead = SignedDuration::from_secs(self.lead_seconds.load(Ordering::Relaxed));
        local.checked_add(lead).unwrap_or(local)
    }
}
