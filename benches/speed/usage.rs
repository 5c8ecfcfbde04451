//! The time and memory that a process takes, as the kernel counts them.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::process::{Process, die_with_parent};
use crate::repository::Repository;
use crate::table::{median, size, time};

/// The kernel counts a parent's memory in its child's peak, so a fresh copy of this program starts the command.
pub const MEASURE_CHILD: &str = "--measure-child";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub wall: Duration,
    pub peak: u64,
}

impl std::fmt::Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} in {}", time(self.wall), size(self.peak))
    }
}

/// `arguments` are the file for the report, a program, and its arguments.
pub fn measure_child(arguments: &[String]) -> Result<ExitCode> {
    let start = Instant::now();
    let status = die_with_parent(Command::new(&arguments[1]).args(&arguments[2..])).status()?;
    let wall = start.elapsed();
    // SAFETY: zeroes are a valid rusage, and the pointer outlives the call.
    let children = unsafe {
        let mut children = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut children);
        children
    };
    std::fs::write(&arguments[0], serde_json::to_vec(&Usage { wall, peak: children.ru_maxrss as u64 * 1024 })?)?;
    anyhow::ensure!(status.success(), "{status}");
    Ok(ExitCode::SUCCESS)
}

/// Runs a command in the working tree. Also returns what it printed.
pub fn of_one_run(repository: &Repository, program: &Path, arguments: &[&str]) -> Result<(Usage, String)> {
    let report = repository.path("usage.json");
    let name = repository.path("command");
    let mut command = repository.command(std::env::current_exe()?);
    Process::start(command.arg(MEASURE_CHILD).arg(&report).arg(program).args(arguments), &name)?.finish()?;
    Ok((serde_json::from_slice(&std::fs::read(report)?)?, std::fs::read_to_string(name.with_extension("out"))?))
}

/// The median of five runs, or of as many as start within ten seconds.
pub fn of_command(repository: &Repository, program: &Path, arguments: &[&str]) -> Result<(Usage, String)> {
    let start = Instant::now();
    let mut runs = Vec::new();
    loop {
        let (usage, output) = of_one_run(repository, program, arguments)?;
        runs.push(usage);
        if runs.len() == 5 || start.elapsed() > Duration::from_secs(10) {
            let wall = median(runs.iter().map(|run| run.wall));
            let peak = median(runs.iter().map(|run| run.peak));
            return Ok((Usage { wall, peak }, output));
        }
    }
}

/// The fields of `/proc/PID/stat` that follow the program's name.
fn statistics(process: u32) -> Result<Vec<u64>> {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, fields) = text.rsplit_once(") ").context("a process has no name")?;
    Ok(fields.split(' ').map(|field| field.parse().unwrap_or(0)).collect())
}

/// User and system time so far, with that of the children that have ended.
pub fn cpu(process: u32) -> Result<Duration> {
    // SAFETY: sysconf touches no memory.
    let ticks_per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) };
    Ok(Duration::from_secs(statistics(process)?[11..15].iter().sum()) / ticks_per_second as u32)
}

pub fn peak_memory(process: u32) -> Result<u64> {
    memory(process, "VmHWM:")
}

pub fn resident_memory(process: u32) -> Result<u64> {
    memory(process, "VmRSS:")
}

fn memory(process: u32, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

/// The child of this process that has `words` in its command line.
pub fn child_with(words: &str) -> Result<u32> {
    let is_wanted = |process: &u32| {
        statistics(*process).is_ok_and(|fields| fields[1] == u64::from(std::process::id()))
            && std::fs::read_to_string(format!("/proc/{process}/cmdline")).is_ok_and(|line| line.contains(words))
    };
    let mut processes = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    processes.find(is_wanted).with_context(|| format!("no child runs with {words}"))
}
