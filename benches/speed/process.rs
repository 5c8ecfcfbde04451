//! Children that never outlive the benchmark.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::waiting::until;

/// Dropping a process is `kill -9`.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// The standard output goes to `name.out`, and the standard error to `name.log`.
    pub fn start(command: &mut Command, name: &Path) -> Result<Self> {
        let log = name.with_extension("log");
        command.stdin(Stdio::null()).stdout(File::create(name.with_extension("out"))?).stderr(File::create(&log)?);
        let child = die_with_parent(command).process_group(0).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start {}", command.get_program().display()))?, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(3)..].join(" ").chars().take(500).collect()
    }

    /// Returns an error if the program has failed.
    pub fn has_ended(&mut self) -> Result<bool> {
        match self.child.try_wait()? {
            Some(status) if !status.success() => bail!("a program failed ({status}): {}", self.log_tail()),
            status => Ok(status.is_some()),
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        until("a program ends", Duration::from_millis(20), || self.has_ended())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn die_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: prctl is async-signal-safe and touches no memory.
    unsafe {
        command.pre_exec(|| {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    }
}

/// Sets the hard limit too, so the child cannot raise it.
pub fn limit_open_files(command: &mut Command, most: u64) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: setrlimit is a plain system call, and only reads `limit`.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_NOFILE, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    }
}

/// `child` must not have been reaped, or its id could be another's.
pub fn signal(child: u32, signal: i32) {
    // SAFETY: kill touches no memory.
    unsafe { libc::kill(child as i32, signal) };
}

/// Hundreds of members need thousands of sockets, here and in Flotilla, which inherits the limit.
pub fn allow_many_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer outlives both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
