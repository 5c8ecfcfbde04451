//! The Pull side: one member's task, run inside that member and directed over a connection that it makes to the hub.
//!
//! The agent connects again for as long as it runs. Without a hub it keeps the last works applied, and deletes nothing.

mod credential;
mod requests;
mod settings;
mod worker;

pub use settings::Settings;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_cluster::client::tunnel::{self, PROTOCOL, Pipe, Purpose};
use flotilla_cluster::client::{Api, ApiError, HubAccess};
use flotilla_cluster::protocol::lines::LEASE;
use flotilla_core::problem::printable;
use flotilla_system::retry::backoff;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use credential::Credentials;
use requests::Forwarder;
use worker::Worker;

/// Short, since a new leader's first placements wait only a few seconds for a member.
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

struct Agent {
    hub: HubAccess,
    credentials: Credentials,
    worker: Worker,
    forwarder: Forwarder,
    has_connected: watch::Sender<bool>,
}

pub async fn run(settings: Settings, has_connected: watch::Sender<bool>) -> Infallible {
    let api = Arc::new(Api::for_host(&settings.cluster, settings.access.clone()));
    let mut agent = Agent {
        credentials: Credentials::new(&settings),
        worker: Worker::new(api),
        forwarder: Forwarder::new(&settings),
        hub: settings.hub,
        has_connected,
    };
    let mut failures = 0;
    let mut last_cause = String::new();
    loop {
        let started = Instant::now();
        let Err(error) = agent.serve_connection().await;
        agent.worker.stop_deleting();
        let is_dismissed = error.downcast_ref::<ApiError>().is_some_and(|refusal| refusal.code == 410);
        if is_dismissed {
            agent.worker.stop_writing();
        }
        let cause = printable(&format!("{error:#}"));
        let was_connected = started.elapsed() > LEASE;
        if was_connected || cause != last_cause {
            tracing::warn!(cluster = settings.cluster, "the agent has no hub: {cause}");
        }
        last_cause = cause;
        failures = if was_connected { 1 } else { failures + 1 };
        sleep(backoff(failures, LONGEST_BACKOFF)).await;
    }
}

impl Agent {
    /// Connects to the hub, and returns why the connection failed or ended.
    async fn serve_connection(&mut self) -> Result<Infallible> {
        let connection = self.connect().await?;
        // Dropping the set ends the connection, and whatever came over it.
        let mut tasks = JoinSet::new();
        let (stream_sender, streams) = mpsc::channel(16);
        let (control_sender, mut control_streams) = mpsc::channel(1);
        tasks.spawn(tunnel::accept(connection, stream_sender));
        tasks.spawn(route_streams(streams, control_sender, self.forwarder.clone()));
        let control = timeout(LEASE, control_streams.recv()).await.ok().flatten().context("it gives no directions")?;
        tracing::info!("the agent is connected to {}", self.hub.url);
        self.has_connected.send_replace(true);
        tokio::select! {
            ended = self.worker.follow(control) => ended,
            never = self.credentials.keep_fresh() => match never {},
        }
    }

    async fn connect(&mut self) -> Result<reqwest::Upgraded> {
        let credential = self.credentials.current().await?;
        let request = self.hub.request(http::Method::GET, "/agent/connection", Some(credential))?;
        let upgrade = self.hub.expect(request.header("connection", "upgrade").header("upgrade", PROTOCOL), 101);
        match timeout(LEASE, upgrade).await.ok().context("it does not answer")? {
            Ok(response) => Ok(response.upgrade().await?),
            Err(error) => {
                self.credentials.note_failure(&error);
                Err(error)
            }
        }
    }
}

/// Passes on the stream that carries input and reports, and serves each of the others as one request.
async fn route_streams(
    mut streams: mpsc::Receiver<(Purpose, Pipe)>,
    control: mpsc::Sender<Pipe>,
    forwarder: Forwarder,
) {
    let mut requests = JoinSet::new();
    while let Some((purpose, pipe)) = streams.recv().await {
        // Frees the requests that have ended.
        while requests.try_join_next().is_some() {}
        match purpose {
            Purpose::Input => drop(control.try_send(pipe)),
            Purpose::Request => drop(requests.spawn(forwarder.clone().serve(pipe))),
        }
    }
}
