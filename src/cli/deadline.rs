//! Holds blocking work on the repository to `--timeout`.

use std::time::Duration;

use anyhow::{Result, bail};

/// Runs `work` on another thread. Work that is late is left running, until the process ends.
pub async fn blocking_within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::time::timeout(timeout, tokio::task::spawn_blocking(work)).await {
        Ok(joined) => joined?,
        Err(_) => bail!("the repository was not read and checked within {timeout:?}; raise --timeout"),
    }
}
