//! The programs that a test runs: a [`Run`] has ended, and a [`Daemon`] goes on in the background.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;

use super::site::Site;
use super::waiting::eventually;

/// The id of the user `nobody`.
const NOBODY: u32 = 65534;

pub fn is_root() -> bool {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// The user and group for a server that refuses to run as root, or `None` if the test's own will do.
pub fn unprivileged_id() -> Option<u32> {
    is_root().then_some(NOBODY)
}

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Checks the standard error.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

/// Dropping a daemon is `kill -9`. A failed test prints the daemon's log.
pub struct Daemon {
    child: Child,
    log_file: PathBuf,
    /// Where this run begins in the file, which earlier runs have written to as well.
    log_start: usize,
}

impl Daemon {
    /// Appends both outputs of `command` to `log_file`.
    pub fn start(command: &mut Command, log_file: PathBuf) -> Self {
        let log = fs::File::options().create(true).append(true).open(&log_file).unwrap();
        let log_start = log.metadata().unwrap().len() as usize;
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { child, log_file, log_start }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_file).unwrap()[self.log_start..]).into()
    }

    #[track_caller]
    pub fn waits_to_say(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), || self.log().contains(words));
    }

    /// The file of the token that a Flotilla with no login makes.
    pub fn token_file(&self) -> Option<PathBuf> {
        let log = self.log();
        let (_, rest) = log.split_once("the operator's token is in ")?;
        Some(rest.split(['"', '\r', '\n']).next()?.into())
    }

    /// A client for this Flotilla's HTTP API, with the operator's token if Flotilla made one.
    pub fn site(&self) -> Site {
        const BEFORE_URL: &str = "dashboard is at ";
        self.waits_to_say(BEFORE_URL);
        let site = Site::new(self.log().split(BEFORE_URL).nth(1).unwrap().split_whitespace().next().unwrap());
        match self.token_file().and_then(|file| fs::read_to_string(file).ok()) {
            Some(token) => site.with_token(token.trim()),
            None => site,
        }
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child is ours and not reaped yet.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    pub fn stop(self, signal: i32) -> Option<i32> {
        self.signal(signal);
        self.ends()
    }

    /// Waits for the exit code, which is `None` after a fatal signal.
    pub fn ends(mut self) -> Option<i32> {
        eventually("it stops", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read(&self.log_file).unwrap_or_default();
            let state = match self.child.try_wait() {
                Ok(Some(status)) => format!("ended, {status}"),
                _ => "running".into(),
            };
            eprintln!("--- {} ({state}):\n{}", self.log_file.display(), String::from_utf8_lossy(&log));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
