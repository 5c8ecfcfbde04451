//! The programs that Flotilla is compared with. They are the pinned builds, since one on `PATH` may be a slow wrapper.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::process::die_with_parent;

/// The sandbox prefers `PATH`, so a copy of this program that has none does the looking.
pub const LOCATOR: &str = "--locate";

pub fn print_location(program: &str) -> Result<ExitCode> {
    print!("{}", flotilla_system::programs::locate(program)?.display());
    Ok(ExitCode::SUCCESS)
}

pub fn pinned(program: &str) -> Result<PathBuf> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = die_with_parent(command.args([LOCATOR, program]).env_remove("PATH")).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.into())
}
