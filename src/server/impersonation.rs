//! The cluster proxy's clients, which act on a member as the caller and not as Flotilla.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{anyhow, ensure};
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use flotilla_cluster::client::{Api, relay};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::caller::Caller;
use super::refusal::Refusal;
use crate::reconciler::View;

/// Starts every user and group, so that no login can pass for `system:masters` or a member's own user.
const PREFIX: &str = "flotilla:";
/// Requests under way, watches and shells included.
const OPEN_LIMIT: usize = 200;

pub struct Proxy {
    impersonators: Mutex<HashMap<String, Arc<Impersonator>>>,
    open: Arc<Semaphore>,
}

impl Default for Proxy {
    fn default() -> Self {
        Self { impersonators: Mutex::default(), open: Arc::new(Semaphore::new(OPEN_LIMIT)) }
    }
}

impl Proxy {
    /// A member's impersonator lasts as long as the reconciler's own client for that member.
    pub(super) fn impersonator(&self, view: &View, cluster: &str) -> Result<Arc<Impersonator>, Refusal> {
        let member = |name: &str| view.snapshot.as_ref()?.members.get(name).map(|(api, _)| api);
        let api = member(cluster).ok_or(Refusal::missing(format!("cluster `{cluster}`")))?;
        let mut known = self.impersonators.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|name, known| member(name).is_some_and(|api| Arc::ptr_eq(api, &known.made_from)));
        let made =
            || Arc::new(Impersonator { made_from: api.clone(), api: api.impersonator(), is_proven: OnceCell::new() });
        Ok(known.entry(cluster.into()).or_insert_with(made).clone())
    }

    /// To be held for as long as a request is open.
    pub(super) fn permit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.open.clone().try_acquire_owned().map_err(|_| {
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, format!("{OPEN_LIMIT} proxied requests are open already"))
        })
    }
}

pub(super) struct Impersonator {
    made_from: Arc<Api>,
    api: Api,
    is_proven: OnceCell<()>,
}

impl Impersonator {
    /// The client, once the member is known to honour the Impersonate headers.
    pub(super) async fn proven_api(&self) -> anyhow::Result<&Api> {
        self.is_proven.get_or_try_init(|| prove_impersonation(&self.api)).await?;
        Ok(&self.api)
    }
}

/// Behind a gateway that drops the header, every caller would have Flotilla's own rights. So this asks for something
/// that will be refused, since a refusal names the user that the server saw.
async fn prove_impersonation(api: &Api) -> anyhow::Result<()> {
    let user = format!("{PREFIX}impersonation:check");
    let cluster = &api.cluster.name;
    let request = http::Request::get("/api/v1/namespaces/kube-system/secrets/flotilla-impersonation-check")
        .header("impersonate-user", &user)
        .body(Vec::new())?;
    let response = api.forward(request).await.map_err(|error| anyhow!("cannot reach {cluster}: {error}"))?;
    let code = response.status();
    let body = axum::body::to_bytes(Body::new(response.into_body()), relay::BODY_LIMIT).await?;
    ensure!(
        String::from_utf8_lossy(&body).contains(&user),
        "{cluster} answered a check of impersonation with HTTP {code}; something before it may drop the Impersonate headers"
    );
    Ok(())
}

/// The headers to send to the member.
pub(super) fn acting_as(caller: &Caller, given: &HeaderMap) -> Result<HeaderMap, Refusal> {
    if given.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "the proxy acts as you, and as nobody else; leave out --as"));
    }
    let named = |name: &str| HeaderValue::try_from(format!("{PREFIX}{name}")).map_err(Refusal::invalid);
    let mut headers = relay::request_headers(given);
    headers.insert("impersonate-user", named(&caller.user)?);
    headers.append("impersonate-group", named(&format!("{:?}s", caller.role).to_lowercase())?);
    for group in &caller.groups {
        headers.append("impersonate-group", named(&format!("group:{group}"))?);
    }
    Ok(headers)
}
