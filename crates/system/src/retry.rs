//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// The longest wait after a first failure.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// Enough doublings to reach an hour.
const DOUBLING_LIMIT: u32 = 16;

/// The wait after this many failures in a row: at most 250 ms after the first, doubling up to `longest`.
///
/// Each wait is random between half of that and all of it, so that members and agents that failed together do not all
/// come back together.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    // The jitter adds up to as much again, so the limits are halved.
    let mut waits = ExponentialBuilder::new()
        .with_min_delay(FIRST_WAIT.min(longest) / 2)
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
        .build();
    let earlier_waits = failures.clamp(1, DOUBLING_LIMIT) - 1;
    waits.nth(earlier_waits as usize).unwrap_or(longest).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_differ_from_each_other() {
        let longest = Duration::from_secs(8);
        for (failures, most) in [(0, 0.25), (1, 0.25), (2, 0.5), (5, 4.0), (6, 8.0), (u32::MAX, 8.0)] {
            let waits: Vec<_> = (0..20).map(|_| backoff(failures, longest).as_secs_f64()).collect();
            assert!(waits.iter().all(|wait| (most * 0.499..=most * 1.001).contains(wait)), "{failures}: {waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]), "{failures}: {waits:?}");
        }
    }
}
