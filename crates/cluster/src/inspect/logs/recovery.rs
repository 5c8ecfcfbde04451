//! How long a followed log waits, and when it gives up. No I/O happens here.
//!
//! A quiet log looks the same as a dead connection, and the connections made just after an outage are the likeliest to
//! be dead. So an outage makes every wait short, and each wait that runs out doubles the next.

use std::time::Duration;

use flotilla_system::retry::backoff;
use tokio::time::Instant;

use crate::client::ApiError;

const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// How often a log that has never opened is tried again.
const FIRST_RETRIES: u32 = 3;
const SHORTEST_SILENCE: Duration = Duration::from_secs(2);
/// The longest silence, in request timeouts.
const SILENT_TIMEOUTS: u32 = 4;
const SHORTEST_DEADLINE: Duration = Duration::from_secs(5);
/// A server that is starting refuses requests until it has loaded its roles, and a kubelet until it knows its pods.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(60);
/// An error that names a port or a time is new at each attempt.
const WARNING_LIMIT: usize = 5;

pub(super) struct Recovery {
    request_timeout: Duration,
    /// A stream that is quiet for this long is opened again.
    pub silence: Duration,
    /// How long a request waits for its answer.
    pub deadline: Duration,
    has_opened: bool,
    /// Attempts since the last stream that lasted.
    failures: u32,
    /// Set while every answer is a refusal.
    refused_since: Option<Instant>,
    /// The errors of the present outage that have been reported.
    warnings: Vec<String>,
}

impl Recovery {
    pub fn new(request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            silence: request_timeout.saturating_mul(SILENT_TIMEOUTS),
            deadline: request_timeout,
            has_opened: false,
            failures: 0,
            refused_since: None,
            warnings: Vec::new(),
        }
    }

    /// Returns whether this ends an outage that was reported.
    pub fn on_opened(&mut self) -> bool {
        self.has_opened = true;
        self.refused_since = None;
        !std::mem::take(&mut self.warnings).is_empty()
    }

    /// The server or the network has ended a stream.
    pub fn on_ended(&mut self, lasted: Duration) {
        if lasted > LONGEST_BACKOFF {
            self.failures = 0;
        }
        self.deadline = SHORTEST_DEADLINE.min(self.request_timeout);
        self.on_outage();
    }

    /// A stream has been quiet for `silence`.
    pub fn on_quiet(&mut self) {
        self.failures = 0;
        self.silence = self.silence.saturating_mul(2).min(self.longest_silence());
    }

    pub fn on_outage(&mut self) {
        self.silence = SHORTEST_SILENCE.min(self.longest_silence());
    }

    /// A request has failed after `took`. A server that is only slow gets longer for the next.
    pub fn on_failed_request(&mut self, took: Duration) {
        if took >= self.deadline {
            self.deadline = self.deadline.saturating_mul(2).min(self.request_timeout);
        }
        self.on_outage();
    }

    /// Whether to ask for the log again after this error.
    pub fn should_retry(&mut self, error: &ApiError, now: Instant) -> bool {
        let has_retries_left = self.has_opened || self.failures < FIRST_RETRIES;
        has_retries_left && !self.is_refused_for_good(error, now)
    }

    pub fn is_refused_for_good(&mut self, error: &ApiError, now: Instant) -> bool {
        if error.is_transient() && error.code != 404 {
            self.refused_since = None;
            return false;
        }
        !self.has_opened || now - *self.refused_since.get_or_insert(now) >= REFUSAL_PATIENCE
    }

    /// True once for each different error of an outage.
    pub fn should_warn(&mut self, error: &ApiError) -> bool {
        if self.warnings.len() >= WARNING_LIMIT || self.warnings.contains(&error.message) {
            return false;
        }
        self.warnings.push(error.message.clone());
        true
    }

    pub fn next_backoff(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        backoff(self.failures, LONGEST_BACKOFF)
    }

    fn longest_silence(&self) -> Duration {
        self.request_timeout.saturating_mul(SILENT_TIMEOUTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_cut() -> Recovery {
        let mut recovery = Recovery::new(Duration::from_secs(30));
        recovery.on_opened();
        recovery.on_ended(Duration::from_secs(600));
        recovery
    }

    #[test]
    fn waits_are_short_after_an_outage_and_double_back_to_their_usual_length() {
        let mut recovery = after_a_cut();
        for deadline in [5, 10, 20, 30, 30] {
            recovery.on_failed_request(Duration::from_millis(1));
            assert_eq!(recovery.deadline.as_secs(), deadline);
            recovery.on_failed_request(recovery.deadline);
        }
        for silence in [2, 4, 8, 16, 32, 64, 120, 120] {
            assert_eq!(recovery.silence.as_secs(), silence);
            recovery.on_quiet();
        }
    }

    #[test]
    fn a_refusal_ends_a_log_that_never_opened_at_once_and_another_after_a_minute_of_them() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        for code in [400, 403, 404] {
            let refusal = ApiError::with_code(code, "no");
            assert!(!Recovery::new(Duration::from_secs(30)).should_retry(&refusal, start));
            let mut recovery = after_a_cut();
            assert!(recovery.should_retry(&refusal, at(0)));
            assert!(recovery.should_retry(&ApiError::unanswered("down again"), at(3000)));
            let retries = [4000, 4059, 4060].map(|second| recovery.should_retry(&refusal, at(second)));
            assert_eq!(retries, [true, true, false]);
        }
    }

    #[test]
    fn each_error_of_an_outage_is_reported_once_and_so_is_its_end() {
        let mut recovery = after_a_cut();
        for _ in 0..2 {
            let warns = ["cut", "refused", "cut"].map(|message| recovery.should_warn(&ApiError::unanswered(message)));
            assert_eq!(warns, [true, true, false]);
            assert_eq!([recovery.on_opened(), recovery.on_opened()], [true, false]);
        }
        let warnings = (0..99).filter(|port| recovery.should_warn(&ApiError::unanswered(format!("port {port}"))));
        assert_eq!(warnings.count(), WARNING_LIMIT);
    }
}
