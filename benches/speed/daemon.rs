//! A `flotilla run` that follows a repository's remote.

use std::cell::OnceCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::process::{Process, signal};
use crate::repository::Repository;
use crate::waiting::{GLANCE, pause, until};
use crate::{RUNTIME, settings, usage};

pub struct Daemon {
    process: Process,
    client: reqwest::Client,
    url: OnceCell<String>,
    pub started: Instant,
}

impl Daemon {
    pub fn start(repository: &Repository, kubeconfig: &Path, helm: Option<&Path>) -> Result<Self> {
        let client = reqwest::Client::builder().no_proxy().timeout(settings::get().patience).build()?;
        let mut command = repository.command(&settings::get().binary);
        command.arg("run").arg(repository.path("remote.git")).arg("--kubeconfig").arg(kubeconfig);
        command.args(["--listen=127.0.0.1:0", "--request-rate=10000"]);
        if let Some(folder) = helm.and_then(Path::parent) {
            // With a home of its own, it would download Helm again.
            let inherited = std::env::var_os("PATH").unwrap_or_default();
            command.env("PATH", std::env::join_paths(std::env::split_paths(&inherited).chain([folder.into()]))?);
        }
        let started = Instant::now();
        Ok(Self {
            process: Process::start(&mut command, &repository.path("flotilla"))?,
            client,
            url: OnceCell::new(),
            started,
        })
    }

    pub fn check(&mut self) -> Result<()> {
        ensure!(!self.process.has_ended()?, "Flotilla has stopped: {}", self.process.last_words());
        Ok(())
    }

    /// Fails early if Flotilla ends, and a timeout quotes its log.
    pub fn until(&mut self, what: &str, gap: Duration, mut holds: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let waited = until(what, gap, || self.check().and_then(|()| holds(self)));
        waited.map_err(|error| anyhow::anyhow!("{error:#}; the log ends with: {}", self.process.last_words()))
    }

    pub fn wait_for_status(&mut self, repository: &Repository) -> Result<()> {
        self.until("the status branch says synced", GLANCE, |_| repository.is_published_as_synced())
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

    /// Returns the time from its start.
    pub fn wait_until_ready(&mut self) -> Result<Duration> {
        self.until("/readyz answers and the fleet is synced", Duration::from_millis(20), |daemon| {
            Ok(daemon.get("/readyz").is_ok() && daemon.get("/metrics")?.lines().any(|line| line == "flotilla_synced 1"))
        })?;
        Ok(self.started.elapsed())
    }

    /// Stops it as a service manager would.
    pub fn stop(&mut self) -> Result<()> {
        self.check()?;
        signal(self.process.id(), libc::SIGTERM);
        self.process.finish()
    }

    pub fn cpu(&self) -> Result<Duration> {
        usage::cpu(self.process.id())
    }

    pub fn peak_memory(&self) -> Result<u64> {
        usage::peak_memory(self.process.id())
    }

    /// The share of one core that it takes meanwhile.
    pub fn load_during(&mut self, action: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (start, before) = (Instant::now(), self.cpu()?);
        action()?;
        self.check()?;
        Ok((self.cpu()? - before).div_duration_f64(start.elapsed()))
    }

    pub fn load_at_rest(&mut self, length: Duration) -> Result<f64> {
        self.load_during(|| pause(length))
    }
}
