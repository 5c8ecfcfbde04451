//! The Pull side: one member's task, run inside that member and directed over a connection that it makes to the hub.

mod credential;
mod requests;
mod worker;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::api::problem::printable;
use crate::member::tunnel::{self, PROTOCOL, Purpose};
use crate::member::wire::LEASE;
use crate::member::{Access, Api, ApiError, HubAccess, backoff};
use credential::Credentials;
use requests::Forwarder;
use worker::Worker;

/// Short, since a new leader's first placements wait only a few seconds for a member.
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

pub struct Settings {
    pub cluster: String,
    pub hub: HubAccess,
    pub access: Arc<Access>,
    /// Where its credential is kept. With none, the namespace that it runs in.
    pub namespace: Option<String>,
}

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
    let (mut failures, mut last_cause) = (0, String::new());
    loop {
        let started = Instant::now();
        let Err(error) = agent.converse().await;
        agent.worker.stop_deleting();
        if error.downcast_ref::<ApiError>().is_some_and(|refusal| refusal.code == 410) {
            agent.worker.stand_down();
        }
        let (cause, was_connected) = (printable(&format!("{error:#}")), started.elapsed() > LEASE);
        if was_connected || cause != last_cause {
            tracing::warn!(cluster = settings.cluster, "the agent has no hub: {cause}");
        }
        (failures, last_cause) = (if was_connected { 1 } else { failures + 1 }, cause);
        sleep(backoff(failures, LONGEST_BACKOFF)).await;
    }
}

impl Agent {
    async fn converse(&mut self) -> Result<Infallible> {
        let request =
            self.hub.request(http::Method::GET, "/agent/connection", Some(self.credentials.current().await?))?;
        let upgrade = self.hub.expect(request.header("connection", "upgrade").header("upgrade", PROTOCOL), 101);
        let answer = timeout(LEASE, upgrade).await.ok().context("it does not answer")?;
        let connection = answer.inspect_err(|error| self.credentials.doubt(error))?.upgrade().await?;
        // Dropping the set ends the connection, and whatever came over it.
        let ((opened, mut streams), mut tasks) = (mpsc::channel(16), JoinSet::new());
        tasks.spawn(tunnel::accept(connection, opened));
        let (found, mut directions) = mpsc::channel(1);
        let forwarder = self.forwarder.clone();
        tasks.spawn(async move {
            let mut requests = JoinSet::new();
            while let Some((purpose, pipe)) = streams.recv().await {
                while requests.try_join_next().is_some() {}
                match purpose {
                    Purpose::Directions => drop(found.try_send(pipe)),
                    Purpose::Request => drop(requests.spawn(forwarder.clone().serve(pipe))),
                }
            }
        });
        let pipe = timeout(LEASE, directions.recv()).await.ok().flatten().ok_or(anyhow!("it gives no directions"))?;
        tracing::info!("the agent is connected to {}", self.hub.url);
        self.has_connected.send_replace(true);
        tokio::select! {
            ended = self.worker.follow(pipe) => ended,
            never = self.credentials.keep_fresh() => match never {},
        }
    }
}
