//! A running `ssh` as a stream. When it fails, what it printed on standard error is the cause.
//!
//! The program ends with the stream, at the deadline, or when Flotilla dies.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flotilla_system::programs::die_with_parent;
use tempfile::TempPath;

use super::command::SshCommand;
use crate::source::transport::deadline::Deadline;
use crate::source::transport::failure::to_io_error;

/// How long ssh has to end by itself, once its input is closed.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// How much of the end of standard error is kept. The server can print without limit there.
const MESSAGE_LIMIT: usize = 4096;
/// What libgit2 sends before it hangs up, even after a failure.
const GOODBYE: &[u8] = b"0000";

pub struct Connection {
    /// `None` once it is stopped.
    child: Option<Child>,
    // Sockets, since a pipe takes no timeout.
    input: UnixStream,
    output: UnixStream,
    /// Delivers standard error once that is closed.
    messages: mpsc::Receiver<String>,
    key_copies: Vec<TempPath>,
    deadline: Deadline,
}

impl Connection {
    pub fn open(SshCommand { mut command, key_copies }: SshCommand, deadline: Deadline) -> Result<Self> {
        let (input, childs_input) = UnixStream::pair()?;
        let (output, childs_output) = UnixStream::pair()?;
        let (errors, childs_errors) = io::pipe()?;
        let (sender, messages) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(read_tail(errors)))?;
        command.stdin(OwnedFd::from(childs_input)).stdout(OwnedFd::from(childs_output)).stderr(childs_errors);
        // The group lets `stop` reach a ProxyCommand too.
        let child = die_with_parent(&mut command).process_group(0).spawn().context("cannot start ssh")?;
        Ok(Self { child: Some(child), input, output, messages, key_copies, deadline })
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.output.set_read_timeout(Some(self.deadline.next_wait()?))?;
        let received = retry_if_interrupted(|| self.output.read(buffer));
        // The login is over, and a copy that is gone cannot be left behind by `kill -9`.
        self.key_copies.clear();
        match received {
            Ok(0) => match self.stop() {
                Some(message) => Err(explain(&message)),
                None => Ok(0),
            },
            Ok(count) => Ok(count),
            Err(error) => Err(self.fail(error)),
        }
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        self.input.set_write_timeout(Some(self.deadline.next_wait()?))?;
        retry_if_interrupted(|| self.input.write(bytes)).map_err(|error| self.fail(error))
    }

    fn fail(&mut self, error: io::Error) -> anyhow::Error {
        if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            let timed_out = self.deadline.timed_out();
            self.kill();
            return timed_out;
        }
        match self.stop() {
            Some(message) => explain(&message),
            None => anyhow!("the connection was closed: {error}"),
        }
    }

    /// Lets ssh end, kills it if it does not, and returns what it printed on standard error.
    fn stop(&mut self) -> Option<String> {
        let _ = self.input.shutdown(Shutdown::Both);
        let _ = self.output.shutdown(Shutdown::Both);
        let on_exit = self.messages.recv_timeout(EXIT_WAIT);
        self.kill();
        let message = on_exit.or_else(|_| self.messages.recv_timeout(EXIT_WAIT)).ok()?;
        if message.trim().is_empty() { None } else { Some(message) }
    }

    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // SAFETY: the child is not reaped yet, so its id still names the group that it leads.
            unsafe { libc::kill(-(child.id() as i32), libc::SIGKILL) };
            let _ = child.wait();
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer).map_err(to_io_error)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.send(bytes) {
            // libgit2 keeps only its last error, and this one would replace the real cause.
            Err(_) if bytes == GOODBYE => Ok(bytes.len()),
            sent => sent.map_err(to_io_error),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Any signal interrupts a call on a socket that has a timeout.
fn retry_if_interrupted(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn read_tail(mut stream: impl Read) -> String {
    let mut tail = Vec::new();
    let mut buffer = [0; MESSAGE_LIMIT];
    while let Ok(count @ 1..) = retry_if_interrupted(|| stream.read(&mut buffer)) {
        tail.extend_from_slice(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(MESSAGE_LIMIT));
    }
    String::from_utf8_lossy(&tail).into_owned()
}

/// Adds what to do about the usual failures. ssh's exit status is the same for all of them.
fn explain(message: &str) -> anyhow::Error {
    let message = message.trim();
    if message.contains("Host key verification failed") {
        // ssh's own words fill a screen if the key has changed.
        anyhow!("invalid or unknown remote ssh hostkey; verify the server's key and put it in ~/.ssh/known_hosts")
    } else if message.contains("Permission denied (") || message.contains("Too many authentication failures") {
        anyhow!("no SSH key was accepted; give --ssh-key, or add a key to the agent. ssh said: {message}")
    } else if message.contains("No user exists for uid") {
        anyhow!("{message}; ssh needs the user to be in /etc/passwd")
    } else {
        anyhow!("{message}")
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// A shell script stands in for ssh.
    fn open(script: &str, deadline: Deadline) -> Connection {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Connection::open(SshCommand { command, key_copies: Vec::new() }, deadline).unwrap()
    }

    #[test]
    fn the_end_of_standard_error_is_the_cause() {
        let mut connection = open(r"seq 100000 >&2; printf 'no such\0repository\n' >&2", Deadline::start());
        let cause = connection.read(&mut [0]).unwrap_err().to_string();
        assert!(cause.ends_with("100000 no such repository") && cause.len() <= MESSAGE_LIMIT, "{cause}");
        connection.write_all(GOODBYE).unwrap();
    }

    #[test]
    fn a_program_that_neither_answers_nor_listens_is_killed() {
        let stalled = || open("sleep 600", Deadline::after(Duration::from_millis(50), Duration::from_secs(60)));
        let mut connection = stalled();
        assert!(connection.read(&mut [0]).unwrap_err().to_string().starts_with("timed out"));
        assert!(connection.child.is_none());
        assert!(stalled().write_all(&vec![0; 16 << 20]).unwrap_err().to_string().starts_with("timed out"));
    }
}
