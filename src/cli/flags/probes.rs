//! Health probes and metrics, for `run` and `agent`.

use std::net::SocketAddr;

use anyhow::Result;
use flotilla_core::time::Period;
use flotilla_system::tasks::{self, Background};

use crate::cli::parsers;
use crate::server::{self, Listener};

#[derive(clap::Args)]
pub struct ProbeFlags {
    /// A further address that serves only /healthz, /readyz and /metrics, with no login
    #[arg(long, env = "FLOTILLA_PROBE_LISTEN", value_parser = parsers::listen_address, value_name = "ADDRESS")]
    probe_listen: Option<SocketAddr>,
    /// Fail /healthz while one fetch, plan or publication has run for longer than this
    #[arg(long, env = "FLOTILLA_STUCK_AFTER", default_value_t = tasks::DEFAULT_STUCK_AFTER, value_parser = parsers::positive_duration, value_name = "DURATION")]
    stuck_after: Period,
}

impl ProbeFlags {
    /// Serves until the result is dropped. Without `--probe-listen`, only `--stuck-after` takes effect.
    pub async fn serve(
        &self,
        is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
        metrics: impl Fn() -> Result<String> + Clone + Send + Sync + 'static,
    ) -> Result<Option<Background>> {
        tasks::set_stuck_after(self.stuck_after.0);
        let Some(address) = self.probe_listen else { return Ok(None) };
        let listener = Listener::bind(Some(address), None).await?;
        Ok(Some(server::serve_probes(listener, is_ready, metrics)))
    }
}
