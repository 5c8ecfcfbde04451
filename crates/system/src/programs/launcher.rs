//! Starting a confined program at a cost that does not follow the size of the fleet.
//!
//! A child can be confined only between `fork` and `exec`, and a fork copies the page tables of the whole process:
//! 20 ms for each 500 MiB, and as much again to drop them. So Flotilla starts itself, which needs no fork. That small
//! process confines itself, and becomes the program.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Output};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, bail};

use super::confine::{Permissions, confine_child, warn_if_unconfined};
use super::run::die_with_parent;

/// The first argument of the small process. Pairs of words follow: the permissions, and last `run PROGRAM`.
pub const LAUNCH_COMMAND: &str = "launch-confined";
/// As `env` has it, for a failure of its own.
const FAILURE_CODE: u8 = 125;
const FAILURE_PREFIX: &str = "cannot start ";

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// For an executable that calls [`launch`] when its first argument is [`LAUNCH_COMMAND`]. Any other has to fork.
pub fn enable() {
    IS_ENABLED.store(cfg!(target_os = "linux"), Ordering::Relaxed);
}

/// A command for `program` that is confined, and ends with the thread that starts it.
pub(super) fn confined_command(program: &Path, permissions: &Permissions) -> Result<Command> {
    warn_if_unconfined();
    if !IS_ENABLED.load(Ordering::Relaxed) {
        return direct_command(program, permissions);
    }
    // This stays the running build, even if an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg(LAUNCH_COMMAND);
    for path in &permissions.readable {
        command.arg("read").arg(path);
    }
    for path in &permissions.writable {
        command.arg("write").arg(path);
    }
    if permissions.has_network {
        command.args(["use", "network"]);
    }
    command.arg("run").arg(program);
    Ok(command)
}

fn direct_command(program: &Path, permissions: &Permissions) -> Result<Command> {
    let mut command = Command::new(program);
    confine_child(die_with_parent(&mut command), permissions)?;
    Ok(command)
}

/// Turns the small process's own failure into an error, since the program has not run.
pub(super) fn check_launched(output: Output) -> Result<Output> {
    if output.status.code() == Some(FAILURE_CODE.into()) && output.stderr.starts_with(FAILURE_PREFIX.as_bytes()) {
        bail!("{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(output)
}

/// Takes the words after [`LAUNCH_COMMAND`]. Returns only if the program cannot be started.
pub fn launch(words: impl Iterator<Item = OsString>) -> ExitCode {
    eprintln!("{FAILURE_PREFIX}{:#}", become_program(words));
    ExitCode::from(FAILURE_CODE)
}

fn become_program(mut words: impl Iterator<Item = OsString>) -> anyhow::Error {
    let mut permissions = Permissions::default();
    while let (Some(verb), Some(object)) = (words.next(), words.next()) {
        match verb.to_str() {
            Some("read") => permissions.readable.push(object.into()),
            Some("write") => permissions.writable.push(object.into()),
            Some("use") => permissions.has_network = true,
            Some("run") => {
                let program = Path::new(&object);
                let error = match direct_command(program, &permissions) {
                    Ok(mut command) => command.args(words).exec().into(),
                    Err(error) => error,
                };
                return error.context(program.file_name().unwrap_or_default().display().to_string());
            }
            _ => break,
        }
    }
    anyhow!("anything: `{LAUNCH_COMMAND}` is for Flotilla's own use")
}
