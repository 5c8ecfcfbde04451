//! Runs a program to its end, within limits.
//!
//! Takes a command and its input, blocks, and returns what the program printed. A program that runs too long or prints
//! too much is killed, with every process that it started.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// Credential helpers print a few kilobytes.
const HELPER_OUTPUT_LIMIT: u64 = 1 << 20;
const STDERR_LIMIT: u64 = 64 << 10;
/// A process that the program left running can hold standard error open, so the wait for its end is limited.
const STDERR_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Duration,
    /// Bytes of standard output.
    pub output: u64,
}

/// Standard output of a program that succeeds in time. Standard error is dropped, since it may hold credentials.
pub fn output(command: &mut Command, input: &[u8], deadline: Duration) -> Result<Vec<u8>> {
    let Output { status, stdout, .. } = finish(command, input, Limits { deadline, output: HELPER_OUTPUT_LIMIT })?;
    ensure!(status.success(), "{} failed ({status}); run it by hand to see why", command.get_program().display());
    Ok(stdout)
}

/// Fails only if the program cannot start or passes a limit. Standard error is returned only if the program fails.
pub fn finish(command: &mut Command, input: &[u8], limits: Limits) -> Result<Output> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned();
    finish_as(&name, command, input, limits)
}

/// As [`finish`], with `name` for the program in errors.
pub(super) fn finish_as(name: &str, command: &mut Command, input: &[u8], limits: Limits) -> Result<Output> {
    let end = Instant::now() + limits.deadline;
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
    let mut stdin = child.stdin.take().context("no pipes")?;
    let input = input.to_vec();
    // A program that needs no input may have closed the pipe already.
    std::thread::spawn(move || drop(stdin.write_all(&input)));
    let stdout = read_in_background(child.stdout.take().context("no pipes")?, limits.output + 1);
    let stderr = read_in_background(child.stderr.take().context("no pipes")?, STDERR_LIMIT);

    if let Ok(stdout) = stdout.recv_timeout(limits.deadline) {
        if stdout.len() as u64 > limits.output {
            kill_group(&mut child)?;
            bail!("{name} printed more than {} MiB", limits.output >> 20);
        }
        if let Some(status) = wait_until(&mut child, end)? {
            let stderr =
                if status.success() { Vec::new() } else { stderr.recv_timeout(STDERR_DEADLINE).unwrap_or_default() };
            return Ok(Output { status, stdout, stderr });
        }
    }
    kill_group(&mut child)?;
    bail!("{name} did not finish within {:?}", limits.deadline)
}

/// `None` if the child still runs at `end`.
fn wait_until(child: &mut Child, end: Instant) -> Result<Option<ExitStatus>> {
    while Instant::now() < end {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(None)
}

/// `child` must lead a process group, and must not have been waited for.
fn kill_group(child: &mut Child) -> Result<()> {
    // SAFETY: the child is not reaped yet, so its id still names the group that it leads.
    unsafe { libc::kill(-(child.id() as i32), libc::SIGKILL) };
    child.wait()?;
    Ok(())
}

/// Delivers the first `limit` bytes of a stream, and drops the rest so that the writer never waits.
fn read_in_background(mut stream: impl Read + Send + 'static, limit: u64) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        if (&mut stream).take(limit).read_to_end(&mut bytes).is_ok() {
            let _ = sender.send(bytes);
        }
        std::io::copy(&mut stream, &mut std::io::sink())
    });
    receiver
}

/// Has the kernel kill the child when the thread that starts it ends, so that even `kill -9` leaves no orphan.
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is async-signal-safe and touches no memory.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_never_ends_is_stopped() {
        let error = output(Command::new("sleep").arg("600"), b"", Duration::from_millis(50)).unwrap_err();
        assert!(error.to_string().contains("did not finish"), "{error}");
        let error = output(&mut Command::new("yes"), b"", Duration::from_secs(60)).unwrap_err();
        assert_eq!(error.to_string(), "yes printed more than 1 MiB");
        assert_eq!(output(&mut Command::new("cat"), b"text", Duration::from_secs(60)).unwrap(), b"text");
    }
}
