//! Supervision of long-lived tasks: one that dies is restarted or ends the process, and one that is stuck fails
//! `/healthz`.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flotilla_core::time::Period;
use futures::FutureExt;

/// Above the longest transfer that Git is allowed.
pub const DEFAULT_STUCK_AFTER: Period = Period::seconds(15 * 60);

/// Stops a task when it is dropped. If the task panics, the process ends.
pub struct Background(tokio::task::JoinHandle<()>);

impl Background {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(async move {
            if survive(task).await.is_none() {
                // Without the task, Flotilla would look alive and do only part of its work.
                tracing::error!("a background task has died, so Flotilla stops");
                std::process::exit(1);
            }
        }))
    }

    /// Ends when the task does.
    pub async fn finished(&mut self) {
        let _ = (&mut self.0).await;
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// `None` if the task panics. For work that its caller can start again from nothing.
pub async fn survive<T>(task: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(task).catch_unwind().await.ok()
}

struct RunningStep {
    description: &'static str,
    began: Instant,
}

struct Steps {
    /// By serial number, so the oldest is first.
    running: BTreeMap<u64, RunningStep>,
    last_number: u64,
    stuck_after: Duration,
}

fn steps() -> MutexGuard<'static, Steps> {
    static STEPS: Mutex<Steps> =
        Mutex::new(Steps { running: BTreeMap::new(), last_number: 0, stuck_after: DEFAULT_STUCK_AFTER.0 });
    STEPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A piece of work that must end. The work counts as running until this is dropped.
pub struct Step(u64);

impl Step {
    pub fn begin(description: &'static str) -> Self {
        let mut steps = steps();
        steps.last_number += 1;
        let number = steps.last_number;
        steps.running.insert(number, RunningStep { description, began: Instant::now() });
        Self(number)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        steps().running.remove(&self.0);
    }
}

pub fn set_stuck_after(limit: Duration) {
    steps().stuck_after = limit;
}

/// Fails while some step has run for too long, and names it.
pub fn health() -> Result<(), String> {
    let steps = steps();
    match steps.running.values().next() {
        Some(oldest) if oldest.began.elapsed() > steps.stuck_after => {
            Err(format!("{} has not finished within {}", oldest.description, Period(steps.stuck_after)))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test runs itself again as a child, since the process is to end.
    #[tokio::test]
    async fn a_background_task_that_dies_ends_the_process() {
        const IS_CHILD: &str = "FLOTILLA_TEST_DYING_TASK";
        if std::env::var_os(IS_CHILD).is_some() {
            Background::spawn(async { panic!("a bug") }).finished().await;
            return;
        }
        let child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "tasks::tests::a_background_task_that_dies_ends_the_process"])
            .env(IS_CHILD, "1")
            .output()
            .unwrap();
        assert_eq!(child.status.code(), Some(1));
    }
}
