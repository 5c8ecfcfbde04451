//! Leader election between replicas, on a Lease in the cluster that Flotilla runs in.
//!
//! Opens the write fence while this process leads. The fence closes a third of the lease before anyone else may take
//! over, and only this machine's clock counts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use flotilla_cluster::client::{Api, ApiError, Call, Moment, WriteFence, collection_path};
use flotilla_core::problem::printable;
use http::Method;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// Annotation on the Lease: where its holder listens.
const ADDRESS: &str = "flotilla.dev/address";
/// Another holder's lease counts for at most this many seconds, whatever the Lease says.
const LONGEST_LEASE: i32 = 3600;

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    ThisProcess,
    Another,
}

pub struct Election {
    /// This client's own fence is always open, since it writes the Lease before this process leads.
    api: Api,
    fence: WriteFence,
    collection: String,
    name: String,
    identity: String,
    address: Option<SocketAddr>,
    duration: Duration,
    /// The Lease as last seen.
    seen: Lease,
    /// Since when this process has seen the Lease's spec unchanged.
    seen_since: Instant,
    /// Set once another replica has been seen to lead.
    pub stands_by: watch::Sender<bool>,
    pub leader: watch::Sender<Option<SocketAddr>>,
}

impl Election {
    pub fn new(
        api: Api,
        namespace: &str,
        fence: WriteFence,
        duration: Duration,
        address: Option<SocketAddr>,
    ) -> Result<Self> {
        fence.close();
        let host = std::env::var("HOSTNAME").unwrap_or("flotilla".into());
        Ok(Self {
            collection: collection_path("coordination.k8s.io/v1", "leases", namespace),
            name: format!("flotilla-{}", api.access.fleet),
            identity: format!("{host}_{}", &flotilla_system::secret::random_text()?[..12]),
            seen: Lease::default(),
            seen_since: Instant::now(),
            stands_by: watch::Sender::default(),
            leader: watch::Sender::default(),
            api,
            fence,
            address,
            duration,
        })
    }

    /// Ends once this process leads.
    pub async fn campaign(&mut self) {
        let mut last_message = String::new();
        loop {
            let message = match self.attempt().await {
                Ok(Holder::ThisProcess) => {
                    tracing::info!("leading, as {}", self.identity);
                    return;
                }
                Ok(Holder::Another) => {
                    let address = self.leader_address();
                    if *self.leader.borrow() != address {
                        self.leader.send_replace(address);
                    }
                    self.stands_by.send_replace(true);
                    format!("standing by, as {} leads", self.holder_identity().unwrap_or_default())
                }
                Err(error) => format!("cannot use the Lease {}: {error}", self.name),
            };
            if message != last_message {
                tracing::info!("{}", printable(&message));
                last_message = message;
            }
            sleep(self.duration / 10).await;
        }
    }

    /// Ends once this process no longer leads.
    pub async fn hold(&mut self) -> anyhow::Error {
        let mut cause = "the process stood still".to_owned();
        loop {
            sleep(self.duration / 10).await;
            if !self.fence.is_open() {
                return anyhow!("the Lease was not renewed in time, so this Flotilla stops: {cause}");
            }
            match self.attempt().await {
                Ok(Holder::ThisProcess) => {}
                Ok(Holder::Another) => {
                    self.fence.close();
                    let holder = self.holder_identity().unwrap_or_default();
                    return anyhow!("{holder} has taken the Lease, so this Flotilla stops");
                }
                Err(error) => cause = error.message,
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&mut self) {
        self.fence.close();
        let _ = timeout(self.duration / 5, self.clear_holder()).await;
    }

    async fn clear_holder(&self) -> Result<(), ApiError> {
        // Edited as JSON, since `Lease` would drop the fields of a newer Kubernetes.
        if let Some(mut lease) = self.api.find(&self.path()).await?
            && lease["spec"]["holderIdentity"] == self.identity
        {
            lease["spec"]["holderIdentity"] = "".into();
            self.api.json(Call::with_body(Method::PUT, self.path(), &lease)).await?;
        }
        Ok(())
    }

    /// Takes or renews the Lease if this process may, and keeps the fence open accordingly.
    async fn attempt(&mut self) -> Result<Holder, ApiError> {
        let started = Moment::now();
        let was_open = self.fence.is_open();
        let Ok(result) = timeout(self.duration / 4, self.take_or_renew()).await else {
            return Err(ApiError::unanswered("no answer in time"));
        };
        let holder = result?;
        // A fence that has closed during the request stays so: another replica may have led meanwhile.
        if holder == Holder::ThisProcess && was_open == self.fence.is_open() {
            self.fence.open_until(started.plus(self.duration * 2 / 3));
        }
        Ok(holder)
    }

    async fn take_or_renew(&mut self) -> Result<Holder, ApiError> {
        let found = self.api.find(&self.path()).await?.map(parse_lease).transpose()?;
        // A Lease that someone deleted may still have a holder, so its last state stands until it runs out.
        if let Some(lease) = found.as_ref().filter(|lease| lease.spec != self.seen.spec) {
            self.see(lease.clone());
        }
        if self.is_held_by_another() {
            return Ok(Holder::Another);
        }
        let call = match found {
            Some(found) => {
                let lease = self.own_lease(found.metadata.resource_version);
                Call::with_body(Method::PUT, self.path(), &json!(lease))
            }
            None => Call::with_body(Method::POST, self.collection.clone(), &json!(self.own_lease(None))),
        };
        let written = parse_lease(self.api.json(call).await?)?;
        self.see(written);
        Ok(Holder::ThisProcess)
    }

    fn see(&mut self, lease: Lease) {
        self.seen = lease;
        self.seen_since = Instant::now();
    }

    fn is_held_by_another(&self) -> bool {
        let seconds = self.seen.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        let duration = Duration::from_secs(seconds.clamp(1, LONGEST_LEASE).unsigned_abs().into());
        self.holder_identity().is_some_and(|holder| holder != self.identity) && self.seen_since.elapsed() < duration
    }

    fn own_lease(&self, resource_version: Option<String>) -> Lease {
        let now = MicroTime(k8s_openapi::jiff::Timestamp::now());
        let last = self.seen.spec.clone().unwrap_or_default();
        let is_renewal = self.holder_identity() == Some(self.identity.as_str());
        let address = self.address.map(|address| address.to_string()).unwrap_or_default();
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            resource_version,
            annotations: Some(BTreeMap::from([(ADDRESS.to_owned(), address)])),
            ..ObjectMeta::default()
        };
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
            acquire_time: if is_renewal { last.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(last.lease_transitions.unwrap_or(0).saturating_add(i32::from(!is_renewal))),
            ..LeaseSpec::default()
        };
        Lease { metadata, spec: Some(spec) }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }

    fn holder_identity(&self) -> Option<&str> {
        self.seen.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    /// `None` if the Lease has this replica's own address, as after a restart: passing requests there would loop.
    fn leader_address(&self) -> Option<SocketAddr> {
        let address: SocketAddr = self.seen.metadata.annotations.as_ref()?.get(ADDRESS)?.parse().ok()?;
        (Some(address) != self.address).then_some(address)
    }
}

fn parse_lease(object: Value) -> Result<Lease, ApiError> {
    serde_json::from_value(object).map_err(|error| ApiError::unanswered(format!("the answer is not a Lease: {error}")))
}
