//! The HTTP API and the dashboard.

mod access;
mod actions;
mod agents;
mod assets;
mod copies;
mod guard;
mod index;
mod listener;
mod oidc;
mod probes;
mod proxy;
mod reading;
mod refusal;
mod routes;
mod search;
mod standby;
mod webhook;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, Semaphore};
use url::Url;

pub use access::Tokens;
pub use agents::AgentTerms;
pub use listener::Listener;
pub use oidc::{Grant, Provider};
pub use probes::serve_probes;
pub use proxy::Proxy;

use crate::member::Background;
use crate::programs::Secret;
use crate::reconciler::Hub;
use index::Index;
use refusal::Refusal;

pub const DEFAULT_REQUEST_RATE: u32 = 50;

#[derive(Default)]
pub struct ServerSettings {
    /// Where people reach it, if not at the address that it listens on.
    pub public_url: Option<Url>,
    pub hosts: Vec<String>,
    pub tokens: Tokens,
    pub oidc: Option<Provider>,
    pub webhook_secret: Option<Secret>,
    pub proxy: Option<Proxy>,
    pub agents: Option<AgentTerms>,
    /// For each caller, in a second.
    pub request_rate: u32,
}

impl ServerSettings {
    pub fn has_login(&self) -> bool {
        self.oidc.is_some() || self.tokens.are_set()
    }
}

struct Server {
    hub: Arc<Hub>,
    settings: ServerSettings,
    /// The root, as people reach it.
    url: Url,
    address: SocketAddr,
    sessions: access::Sessions,
    limiter: guard::Limiter,
    index: Mutex<Option<Arc<Index>>>,
    /// A drill plans the whole fleet, so one runs at a time.
    drills: Arc<Semaphore>,
    searches: Arc<Semaphore>,
}

/// Serves until the task is dropped.
pub fn serve(listener: Listener, settings: ServerSettings, hub: Arc<Hub>) -> Background {
    let url = settings.public_url.clone().unwrap_or(listener.url.clone());
    let (sessions, limiter, index) = Default::default();
    let server = Server {
        hub,
        settings,
        url,
        address: listener.address,
        sessions,
        limiter,
        index,
        drills: Arc::new(Semaphore::new(1)),
        searches: Arc::new(Semaphore::new(2)),
    };
    Background::spawn(listener.serve(routes::router(Arc::new(server))))
}

impl Server {
    /// Built once for each version of the view, and only if somebody asks.
    async fn index(&self) -> Result<Arc<Index>, Refusal> {
        let mut cached = self.index.lock().await;
        let view = self.hub.view();
        if let Some(index) = cached.as_ref().filter(|index| index.view.version == view.version) {
            return Ok(index.clone());
        }
        let index = tokio::task::spawn_blocking(move || Index::new(view)).await.context("the index failed")?;
        Ok(cached.insert(Arc::new(index)).clone())
    }
}
