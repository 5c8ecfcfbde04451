//! A `flotilla run` that follows a repository's remote.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::process::{Process, signal};
use crate::repository::Repository;
use crate::runtime::RUNTIME;
use crate::waiting::{POLL_INTERVAL, pause, until};
use crate::{settings, usage};

pub struct Daemon {
    process: Process,
    client: reqwest::Client,
    url: OnceCell<String>,
    pub started: Instant,
}

impl Daemon {
    pub fn start(repository: &Repository, kubeconfig: &Path, helm: Option<&Path>) -> Result<Self> {
        let mut command = Self::command(repository, repository.path("remote.git").as_os_str(), kubeconfig);
        if let Some(folder) = helm.and_then(Path::parent) {
            // With a home of its own, it would download Helm again.
            let inherited = std::env::var_os("PATH").unwrap_or_default();
            command.env("PATH", std::env::join_paths(std::env::split_paths(&inherited).chain([folder.into()]))?);
            command.env("FLOTILLA_HELM", folder.join("helm"));
        }
        Self::spawn(repository, &mut command)
    }

    pub fn command(repository: &Repository, remote: &OsStr, kubeconfig: &Path) -> Command {
        let mut command = repository.command(&settings::get().binary);
        command.arg("run").arg(remote).arg("--kubeconfig").arg(kubeconfig);
        command.args(["--listen=127.0.0.1:0", "--request-rate=10000"]);
        command
    }

    pub fn spawn(repository: &Repository, command: &mut Command) -> Result<Self> {
        let client = flotilla_system::http::client_builder().no_proxy().timeout(settings::get().timeout).build()?;
        let started = Instant::now();
        Ok(Self {
            process: Process::start(command, &repository.path("flotilla"))?,
            client,
            url: OnceCell::new(),
            started,
        })
    }

    /// Fails if Flotilla has ended.
    pub fn check(&mut self) -> Result<()> {
        ensure!(!self.process.has_ended()?, "Flotilla has stopped: {}", self.process.log_tail());
        Ok(())
    }

    /// Fails early if Flotilla ends, and a timeout quotes its log.
    pub fn until(&mut self, what: &str, gap: Duration, mut holds: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let waited = until(what, gap, || {
            self.check()?;
            holds(self)
        });
        waited.map_err(|error| anyhow::anyhow!("{error:#}; the log ends with: {}", self.process.log_tail()))
    }

    pub fn wait_for_status(&mut self, repository: &Repository) -> Result<()> {
        self.until("the status branch says synced", POLL_INTERVAL, |_| repository.is_published_as_synced())
    }

    fn url(&self) -> Result<&str> {
        if let Some(url) = self.url.get() {
            return Ok(url);
        }
        let log = self.process.log();
        let rest = log.split_once("dashboard is at ").and_then(|(_, rest)| rest.split_once(char::is_whitespace));
        let (url, _) = rest.context("Flotilla has not logged its address")?;
        Ok(self.url.get_or_init(|| url.trim_end_matches('/').into()))
    }

    pub fn get(&self, path: &str) -> Result<String> {
        let request = self.client.get(format!("{}{path}", self.url()?));
        RUNTIME.block_on(async { Ok(request.send().await?.error_for_status()?.text().await?) })
    }

    /// Sends the webhook that a forge would.
    pub fn announce_push(&self, secret: &str) -> Result<()> {
        let request = self.client.post(format!("{}/webhooks/git", self.url()?)).header("x-gitlab-token", secret);
        RUNTIME.block_on(async { request.send().await?.error_for_status() })?;
        Ok(())
    }

    /// Returns the time since Flotilla started.
    pub fn wait_until_ready(&mut self) -> Result<Duration> {
        self.until("/readyz answers and the fleet is synced", Duration::from_millis(20), |daemon| {
            Ok(daemon.get("/readyz").is_ok() && daemon.get("/metrics")?.lines().any(|line| line == "flotilla_synced 1"))
        })?;
        Ok(self.started.elapsed())
    }

    /// Stops Flotilla as a service manager would.
    pub fn stop(&mut self) -> Result<()> {
        self.check()?;
        signal(self.process.id(), libc::SIGTERM);
        self.process.finish()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn cpu(&self) -> Result<Duration> {
        usage::cpu(self.process.id())
    }

    pub fn peak_memory(&self) -> Result<u64> {
        usage::peak_memory(self.process.id())
    }

    pub fn resident_memory(&self) -> Result<u64> {
        usage::resident_memory(self.process.id())
    }

    pub fn open_files(&self) -> Result<u64> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.process.id()))?.count() as u64)
    }

    /// The share of one core that Flotilla takes during `action`.
    pub fn load_during(&mut self, action: impl FnOnce() -> Result<()>) -> Result<f64> {
        let start = Instant::now();
        let before = self.cpu()?;
        action()?;
        self.check()?;
        Ok((self.cpu()? - before).div_duration_f64(start.elapsed()))
    }

    pub fn load_at_rest(&mut self, length: Duration) -> Result<f64> {
        self.load_during(|| pause(length))
    }
}
