//! Lua scripts, run in a child process: a slow string pattern cannot be interrupted from inside the interpreter.
//!
//! The parent writes a script and a request as one line of JSON, and the child answers with one line. The child can
//! open no file or socket, and dies when a script uses too much processor time.

use std::io::{BufRead, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use flotilla_core::interpret::{Request, lua};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::programs::{Permissions, confine_this_thread};

/// The hidden command that runs [`serve`].
pub const WORKER_COMMAND: &str = "lua-worker";
/// Processor time, so that a busy machine does not fail a good script.
const CPU_SECONDS: libc::time_t = 1;
const WALL_DEADLINE: Duration = Duration::from_secs(20);

/// What a script answered, or why it failed. The same request would give the same result again.
type ScriptResult = Result<Value, String>;

/// Runs one script, for one request at a time.
pub(super) struct LuaWorker {
    script: String,
    /// `None` before the first call, and after a call that the child did not answer.
    idle_child: Mutex<Option<Child>>,
}

impl LuaWorker {
    pub fn new(script: &str) -> Self {
        Self { script: script.into(), idle_child: Mutex::new(None) }
    }

    /// The outer error is the machine's fault and not the script's.
    pub async fn call(&self, request: &Request) -> Result<ScriptResult, String> {
        let mut idle_child = self.idle_child.lock().await;
        let mut child = match idle_child.take() {
            Some(child) => child,
            None => start_child().map_err(|error| format!("cannot start Lua: {error}"))?,
        };
        let Ok(reply) = timeout(WALL_DEADLINE, self.exchange(&mut child, request)).await else {
            return Err("the Lua process did not answer".into());
        };
        if let Some(result) = reply {
            *idle_child = Some(child);
            return Ok(result);
        }
        match timeout(WALL_DEADLINE, child.wait()).await {
            Ok(Ok(status)) if status.signal() == Some(libc::SIGPROF) => {
                Ok(Err(format!("it ran longer than the limit of {CPU_SECONDS} s")))
            }
            _ => Err("the Lua process ended unexpectedly".into()),
        }
    }

    /// `None` if the child ends before it has answered.
    async fn exchange(&self, child: &mut Child, request: &Request) -> Option<ScriptResult> {
        let line = serde_json::to_string(&(&self.script, request)).ok()? + "\n";
        child.stdin.as_mut()?.write_all(line.as_bytes()).await.ok()?;
        let mut reply = String::new();
        BufReader::new(child.stdout.as_mut()?).read_line(&mut reply).await.ok()?;
        serde_json::from_str(&reply).ok()
    }
}

fn start_child() -> std::io::Result<Child> {
    // Unlike the program's path, this link survives an upgrade that replaces the file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg(WORKER_COMMAND).env_clear().env("TZ", "UTC").kill_on_drop(true).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}

/// The child's side: a result for each line of input, until the parent closes the pipe.
pub fn serve() -> anyhow::Result<()> {
    // A script that broke out of the interpreter would find only its two pipes.
    confine_this_thread(&Permissions::default())?;
    for line in std::io::stdin().lock().lines() {
        let (script, request): (String, Request) = serde_json::from_str(&line?)?;
        die_after_cpu_seconds(CPU_SECONDS);
        let result = lua::run(&script, &request);
        die_after_cpu_seconds(0);
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&result)?)?;
    }
    Ok(())
}

/// Zero disarms the timer.
fn die_after_cpu_seconds(seconds: libc::time_t) {
    let time = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(seconds) };
    // SAFETY: the timer outlives the call, and the old value may be null.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}
