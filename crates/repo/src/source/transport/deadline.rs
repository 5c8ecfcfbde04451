//! How long one fetch, push or listing may take.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// How long a connection may stay silent.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// Ends a transfer that trickles on without ever going silent.
const TRANSFER_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Deadline {
    silence_limit: Duration,
    end: Instant,
}

impl Deadline {
    pub fn start() -> Self {
        Self::after(SILENCE_LIMIT, TRANSFER_LIMIT)
    }

    pub(super) fn after(silence_limit: Duration, transfer_limit: Duration) -> Self {
        Self { silence_limit, end: Instant::now() + transfer_limit }
    }

    pub fn has_passed(self) -> bool {
        self.end <= Instant::now()
    }

    /// How long the next read or write may wait. Never zero.
    pub(super) fn next_wait(self) -> Result<Duration> {
        let left = self.end.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(self.timed_out());
        }
        Ok(left.min(self.silence_limit))
    }

    /// The error for a wait that has run out.
    pub(super) fn timed_out(self) -> anyhow::Error {
        if self.has_passed() {
            anyhow!("timed out: the transfer took too long")
        } else {
            anyhow!("timed out: the server was silent for {:?}", self.silence_limit)
        }
    }
}
