//! Every reason to hold back a write to one cluster. The checks run on each attempt, after any wait for the rate limit.

use std::sync::atomic::{AtomicBool, Ordering};

use super::access::WriteRules;
use super::error::ApiError;
use super::write_fence::WriteFence;

pub(super) struct WriteGuard {
    rules: WriteRules,
    /// Open while this process is the member's writer.
    lease: WriteFence,
    is_paused: AtomicBool,
}

impl WriteGuard {
    pub fn new(rules: WriteRules, lease: WriteFence) -> Self {
        Self { rules, lease, is_paused: AtomicBool::new(false) }
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::SeqCst);
    }

    /// Whether this member takes changes from this process. The writer record and forwarded requests are exempt.
    pub fn check_member(&self) -> Result<(), ApiError> {
        if self.is_paused.load(Ordering::SeqCst) {
            return Err(ApiError::unanswered("the cluster is paused"));
        }
        if !self.lease.is_open() {
            return Err(ApiError::unanswered("this Flotilla is not the cluster's writer just now"));
        }
        Ok(())
    }

    /// Whether this process may write at all. No write is exempt.
    pub fn check_process(&self) -> Result<(), ApiError> {
        if self.rules.observe_only {
            return Err(ApiError::unanswered("Flotilla only observes"));
        }
        if !self.rules.fence.is_open() {
            return Err(ApiError::unanswered("this Flotilla is not the leader"));
        }
        Ok(())
    }
}
