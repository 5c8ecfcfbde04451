//! What the environment asks of a run.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};

pub struct Settings {
    pub binary: PathBuf,
    /// Multiplies every size and length of time.
    pub scale: f64,
    /// Where repositories and logs go if they are to outlast the run.
    pub keep: Option<PathBuf>,
    /// For each wait and each request.
    pub timeout: Duration,
    pub first_sync_rounds: usize,
    /// How many changes of the `status-branch` part each wait for their own status commit.
    pub awaited_changes: usize,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub fn read() -> Result<()> {
    let path = |variable| std::env::var_os(variable).map(std::path::absolute).transpose();
    let binary = path("FLOTILLA_BIN")?.unwrap_or(env!("CARGO_BIN_EXE_flotilla").into());
    binary.metadata().with_context(|| format!("cannot find {}", binary.display()))?;
    let scale = positive("SPEED_SCALE", 1.0)?;
    let settings = Settings {
        binary,
        scale,
        keep: path("SPEED_KEEP")?,
        timeout: Duration::try_from_secs_f64(positive("SPEED_TIMEOUT", 600.0)?)?,
        first_sync_rounds: positive("SPEED_ROUNDS", 1.0)?.ceil() as usize,
        awaited_changes: positive("SPEED_AWAITED", (15.0 * scale).max(3.0))?.ceil() as usize,
    };
    SETTINGS.get_or_init(|| settings);
    Ok(())
}

fn positive(variable: &str, default: f64) -> Result<f64> {
    let Ok(text) = std::env::var(variable) else { return Ok(default) };
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.with_context(|| format!("{variable} must be a number above zero"))
}

pub fn get() -> &'static Settings {
    SETTINGS.get().expect("the settings are read first")
}

/// Never under three, the fewest members that a division needs and the fewest samples that have a median.
pub fn scaled(count: usize) -> usize {
    ((count as f64 * get().scale).round() as usize).max(3)
}

pub fn scaled_seconds(seconds: usize) -> Duration {
    Duration::from_secs(scaled(seconds) as u64)
}
