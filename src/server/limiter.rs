//! Limits each caller's rate of requests.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A caller may use this much of its rate at once.
const BURST: Duration = Duration::from_secs(4);
const CALLER_LIMIT: usize = 10_000;

/// For each caller, when its requests so far will have been paid for.
#[derive(Default)]
pub struct Limiter(Mutex<HashMap<String, Instant>>);

impl Limiter {
    pub fn admits(&self, caller: String, rate: u32, now: Instant) -> bool {
        let mut callers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if callers.len() >= CALLER_LIMIT {
            callers.retain(|_, paid| *paid > now);
        }
        let paid = callers.entry(caller).or_insert(now);
        let next = now.max(*paid) + Duration::from_secs(1) / rate.max(1);
        if next > now + BURST {
            return false;
        }
        *paid = next;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_a_burst_and_then_its_rate() {
        let limiter = Limiter::default();
        let start = Instant::now();
        let admitted = |caller: &str, second| {
            (0..100).filter(|_| limiter.admits(caller.into(), 10, start + Duration::from_secs(second))).count()
        };
        assert_eq!([admitted("a", 0), admitted("a", 1), admitted("b", 1), admitted("a", 60)], [40, 10, 40, 40]);
    }
}
