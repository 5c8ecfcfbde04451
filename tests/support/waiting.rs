//! Waiting for a condition, with a timeout that only a failed test reaches.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until `holds` is true. `what` names the condition in the failure's message.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        pause(100);
    }
}

/// For polling, and for tests of a timer. To show that something does not happen, wait for a later event instead: on a
/// busy machine, a pause can end before Flotilla has had its chance to do wrong.
pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}
