//! The HTTP clients for Git, and a way for blocking code to wait for them.
//!
//! Both the clients and their runtime last as long as the process, so connections stay open between polls. The runtime
//! has a thread of its own, because a caller may be on a thread of another runtime, where `block_on` would panic.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, Proxy};
use tokio::runtime::{Builder, Handle, Runtime};
use url::Url;

use super::{proxy, tls};
use crate::source::transport::deadline::{Deadline, SILENCE_LIMIT};

/// Some hosts serve Git's protocol only to a client whose name starts with `git/`.
const USER_AGENT: &str = concat!("git/2.0 (flotilla ", env!("CARGO_PKG_VERSION"), ")");

/// The client that reaches `url`, through its proxy if it has one.
pub fn client_for(url: &Url) -> Result<Client> {
    static BY_PROXY: Mutex<BTreeMap<Option<Url>, Client>> = Mutex::new(BTreeMap::new());
    let proxy = proxy::proxy_for(url)?;
    let mut clients = BY_PROXY.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(&proxy) {
        return Ok(client.clone());
    }
    let client = new_client(proxy.as_ref())?;
    clients.insert(proxy, client.clone());
    Ok(client)
}

fn new_client(proxy: Option<&Url>) -> Result<Client> {
    // With HTTP/1, giving up on a request closes its connection. With HTTP/2, the next poll would use the dead one.
    let builder = flotilla_system::http::client_builder()
        .http1_only()
        .user_agent(USER_AGENT)
        .connect_timeout(SILENCE_LIMIT)
        .tls_backend_preconfigured(tls::client_config()?);
    let builder = match proxy {
        Some(proxy) => builder.proxy(Proxy::all(proxy.clone()).map_err(reqwest::Error::without_url)?),
        None => builder.no_proxy(),
    };
    Ok(builder.build()?)
}

pub fn runtime() -> Result<Handle> {
    static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut slot = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    let runtime = match slot.take() {
        Some(runtime) => runtime,
        None => Builder::new_multi_thread().worker_threads(1).thread_name("git-http").enable_all().build()?,
    };
    Ok(slot.insert(runtime).handle().clone())
}

/// Blocks until `work` is done, or until the server has been silent for too long.
pub fn wait<T: Send + 'static>(deadline: Deadline, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    wait_at_most(deadline.next_wait()?, work)?.ok_or_else(|| deadline.timed_out())
}

/// `None` if `work` was dropped at the limit.
pub fn wait_at_most<T: Send + 'static>(
    limit: Duration,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<Option<T>> {
    let (sender, receiver) = mpsc::channel();
    runtime()?.spawn(async move {
        let _ = sender.send(tokio::time::timeout(limit, work).await.ok());
    });
    receiver.recv().context("the HTTP client has stopped")
}

/// The causes of a failed request, with a hint where one helps.
pub fn explain(error: reqwest::Error) -> anyhow::Error {
    let causes = format!("{:#}", anyhow::Error::new(error.without_url()));
    // rustls's error is wrapped in layers that cannot be downcast.
    let hint = if causes.contains("invalid peer certificate") { "; for a private CA, give --git-ca-file" } else { "" };
    anyhow::anyhow!("{causes}{hint}")
}
