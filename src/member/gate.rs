//! Whether this process may write just now. Every write asks at the last moment, so a frozen leader wakes up unable to.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

/// A time on both clocks: one stands still while the machine sleeps, and the other can be set back.
#[derive(Clone, Copy, Debug)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn plus(self, wait: Duration) -> Self {
        Self(self.0 + wait, self.1 + wait)
    }

    fn has_passed(self) -> bool {
        self.0 <= Instant::now() || self.1 <= SystemTime::now()
    }
}

/// Open for good, until it is given an end.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<RwLock<Option<Moment>>>);

impl Gate {
    pub fn open_until(&self, end: Moment) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(end);
    }

    pub fn close(&self) {
        self.open_until(Moment::now());
    }

    pub fn is_open(&self) -> bool {
        !self.0.read().unwrap_or_else(PoisonError::into_inner).is_some_and(Moment::has_passed)
    }
}
