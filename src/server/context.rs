//! What handlers are given: the server's state, the caller and the input.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use schemars::JsonSchema;
use tokio::sync::{Mutex, Semaphore};
use url::Url;

use super::caller::Caller;
use super::index::Index;
use super::limiter::Limiter;
use super::listener::Listener;
use super::refusal::Refusal;
use super::sessions::Sessions;
use super::settings::ServerSettings;
use crate::reconciler::SharedState;

pub struct Server {
    pub shared: Arc<SharedState>,
    pub settings: ServerSettings,
    /// The root, as people reach it.
    pub url: Url,
    pub address: SocketAddr,
    pub sessions: Sessions,
    pub limiter: Limiter,
    /// A drill plans the whole fleet, so one runs at a time.
    pub drills: Arc<Semaphore>,
    /// A search reads the whole cache, so few run at once.
    pub searches: Arc<Semaphore>,
    index: Mutex<Option<Arc<Index>>>,
}

impl Server {
    pub fn new(listener: &Listener, settings: ServerSettings, shared: Arc<SharedState>) -> Self {
        Self {
            shared,
            url: settings.public_url.clone().unwrap_or(listener.url.clone()),
            settings,
            address: listener.address,
            sessions: Sessions::default(),
            limiter: Limiter::default(),
            drills: Arc::new(Semaphore::new(1)),
            searches: Arc::new(Semaphore::new(2)),
            index: Mutex::default(),
        }
    }

    /// Built once for each version of the view, and only if somebody asks.
    pub async fn index(&self) -> Result<Arc<Index>, Refusal> {
        let mut cached = self.index.lock().await;
        let view = self.shared.view();
        if let Some(index) = cached.as_ref()
            && index.view.version == view.version
        {
            return Ok(index.clone());
        }
        let index = tokio::task::spawn_blocking(move || Index::new(view)).await.context("the index failed")?;
        Ok(cached.insert(Arc::new(index)).clone())
    }
}

/// What a handler gets. `input` is from the path and the query, or from the body of a POST.
pub struct Call<T> {
    pub server: Arc<Server>,
    pub caller: Caller,
    pub input: T,
}

#[derive(serde::Deserialize, JsonSchema)]
pub struct Nothing {}
