//! Whether this process may write just now.
//!
//! A fence closes by itself when its time runs out, and every write checks it at the last moment. So a leader that was
//! frozen past the end of its lease cannot write when it wakes up.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

/// A time on both of the machine's clocks, since neither is safe alone.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// Stands still while the machine sleeps.
    monotonic: Instant,
    /// Can be set back.
    wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { monotonic: Instant::now(), wall: SystemTime::now() }
    }

    pub fn plus(self, wait: Duration) -> Self {
        Self { monotonic: self.monotonic + wait, wall: self.wall + wait }
    }

    fn has_passed(self) -> bool {
        self.monotonic <= Instant::now() || self.wall <= SystemTime::now()
    }
}

/// A new fence stays open until it is given an end. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct WriteFence {
    closes_at: Arc<RwLock<Option<Moment>>>,
}

impl WriteFence {
    pub fn open_until(&self, end: Moment) {
        *self.closes_at.write().unwrap_or_else(PoisonError::into_inner) = Some(end);
    }

    pub fn close(&self) {
        self.open_until(Moment::now());
    }

    pub fn is_open(&self) -> bool {
        let closes_at = self.closes_at.read().unwrap_or_else(PoisonError::into_inner);
        !closes_at.is_some_and(Moment::has_passed)
    }
}
