//! Long-running children that never outlive this process.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use anyhow::{Context, Result, bail};
use flotilla_system::programs::die_with_parent;

struct LaunchRequest {
    command: Command,
    reply: mpsc::Sender<std::io::Result<Child>>,
}

/// The kernel ties a child to the thread that started it, so one thread starts them all and stays.
pub struct Launcher(mpsc::Sender<LaunchRequest>);

impl Launcher {
    pub fn new() -> Self {
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for LaunchRequest { mut command, reply } in requests {
                let _ = reply.send(command.spawn());
            }
        });
        Self(sender)
    }

    /// `flags` are split at spaces, so paths in them are relative to `folder`.
    pub fn launch(&self, program: &Path, flags: &str, folder: &Path, log: PathBuf) -> Result<Process> {
        let output = File::create(&log)?;
        let mut command = Command::new(program);
        command.args(flags.split_whitespace()).current_dir(folder).env_clear();
        // In a group of its own, so that Ctrl-C reaches only Flotilla, which stops first and cleanly.
        die_with_parent(&mut command).process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let (reply, started) = mpsc::channel();
        self.0.send(LaunchRequest { command, reply }).ok().context("the launcher has ended")?;
        let child = started.recv()?.with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Process { child, log })
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// If the process has ended, fails with the last line of its log.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        bail!(
            "a sandbox program ended ({status}); {} ends with: {}",
            self.log.display(),
            log.lines().last().unwrap_or_default()
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
