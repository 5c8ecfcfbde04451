//! Starting a confined program at a cost that does not follow the size of the fleet.
//!
//! A child can be confined only between `fork` and `exec`, and a fork copies the page tables of the whole process:
//! 20 ms for each 500 MiB, and as much again to drop them. So Flotilla starts itself, which needs no fork. That small
//! process confines itself, and becomes the program.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};

use super::confine::{Permissions, confine_child, warn_if_unconfined};
use super::run::die_with_parent;

/// The first argument of the small process. Pairs of words follow: the permissions, `parent ID`, and last
/// `run PROGRAM`.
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
    command.arg("network").arg(permissions.has_network.to_string());
    if let Some(port) = permissions.port {
        command.arg("port").arg(port.to_string());
    }
    command.arg("parent").arg(std::process::id().to_string());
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
pub fn launch(mut words: impl Iterator<Item = OsString>) -> ExitCode {
    let Some(request) = Request::read(&mut words) else {
        eprintln!("`{LAUNCH_COMMAND}` is for Flotilla's own use");
        return ExitCode::from(FAILURE_CODE);
    };
    let error = request.become_program(words);
    eprintln!("{FAILURE_PREFIX}{}: {error:#}", request.program.file_name().unwrap_or_default().display());
    ExitCode::from(FAILURE_CODE)
}

#[derive(Default)]
struct Request {
    permissions: Permissions,
    parent: u32,
    program: PathBuf,
}

impl Request {
    /// Leaves the program's arguments in `words`.
    fn read(words: &mut impl Iterator<Item = OsString>) -> Option<Self> {
        let mut request = Self::default();
        loop {
            let name = words.next()?;
            let value = words.next()?;
            match name.to_str()? {
                "read" => request.permissions.readable.push(value.into()),
                "write" => request.permissions.writable.push(value.into()),
                "network" => request.permissions.has_network = value == "true",
                "port" => request.permissions.port = Some(value.to_str()?.parse().ok()?),
                "parent" => request.parent = value.to_str()?.parse().ok()?,
                "run" => return Some(Self { program: value.into(), ..request }),
                _ => return None,
            }
        }
    }

    fn become_program(&self, arguments: impl Iterator<Item = OsString>) -> anyhow::Error {
        let mut command = match direct_command(&self.program, &self.permissions) {
            Ok(command) => command,
            Err(error) => return error,
        };
        // The kernel sends no signal for a parent that ended before it was asked to.
        let parent = self.parent;
        let check_parent =
            move || if parent_id() == parent { Ok(()) } else { Err(io::Error::other("Flotilla has ended")) };
        // SAFETY: `exec` does not fork, so the closure runs as any other code does.
        unsafe { command.pre_exec(check_parent) };
        command.args(arguments).exec().into()
    }
}
