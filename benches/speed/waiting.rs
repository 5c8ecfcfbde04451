//! Waits that end with an error at the timeout or on a signal, so that everything is dropped and cleaned up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::runtime::RUNTIME;
use crate::{settings, table};

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn end_waits_on_signals() -> Result<()> {
    let _inside = RUNTIME.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        RUNTIME.spawn(async move {
            if signals.recv().await.is_some() {
                INTERRUPTED.store(true, Ordering::Relaxed);
            }
        });
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub fn until(what: &str, gap: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    let timeout = settings::get().timeout;
    while !holds()? {
        ensure!(start.elapsed() < timeout, "timed out after {}, waiting until {what}", table::time(timeout));
        pause(gap)?;
    }
    Ok(())
}

pub fn pause(length: Duration) -> Result<()> {
    let end = Instant::now() + length;
    loop {
        ensure!(!is_interrupted(), "interrupted");
        let Some(left) = end.checked_duration_since(Instant::now()) else { return Ok(()) };
        std::thread::sleep(left.min(POLL_INTERVAL));
    }
}

/// Two to four seconds, at random so as to fall in step with none of Flotilla's timers.
pub fn pause_between_changes() -> Result<()> {
    pause(Duration::from_millis(fastrand::u64(2000..4000)).mul_f64(settings::get().scale.clamp(0.1, 1.0)))
}

/// Acts at a steady rate for a while. An action that runs late is followed by the next at once.
pub fn at_intervals(gap: Duration, length: Duration, mut act: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    let mut next = start;
    while start.elapsed() < length {
        act()?;
        next += gap;
        pause(next.saturating_duration_since(Instant::now()))?;
    }
    Ok(())
}
