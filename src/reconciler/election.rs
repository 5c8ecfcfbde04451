//! Leader election on a Lease. A leader's gate closes a third of the lease before anyone else may take it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::api::json::{annotation, number, text};
use crate::api::problem::printable;
use crate::api::time::Timestamp;
use crate::member::{Api, ApiError, Call, Gate, Moment, collection_path};

/// Annotation on the Lease: where its holder listens.
const ADDRESS: &str = "flotilla.dev/address";

pub struct Election {
    /// Its own gate is always open.
    api: Api,
    gate: Gate,
    collection: String,
    name: String,
    identity: String,
    address: Option<SocketAddr>,
    duration: Duration,
    /// The Lease as last seen, and since when this process has seen it so. Other machines' clocks never count.
    seen: (Value, Instant),
    /// Set once another has been seen to lead.
    pub stands_by: watch::Sender<bool>,
    pub leader: watch::Sender<Option<SocketAddr>>,
}

impl Election {
    pub fn new(api: Api, namespace: &str, gate: Gate, duration: Duration, address: Option<SocketAddr>) -> Result<Self> {
        gate.close();
        let host = std::env::var("HOSTNAME").unwrap_or("flotilla".into());
        Ok(Self {
            collection: collection_path("coordination.k8s.io/v1", "leases", namespace),
            name: format!("flotilla-{}", api.access.fleet),
            identity: format!("{host}_{}", &crate::programs::random_text()?[..12]),
            seen: (Value::Null, Instant::now()),
            stands_by: watch::Sender::default(),
            leader: watch::Sender::default(),
            api,
            gate,
            address,
            duration,
        })
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }

    fn holder(&self) -> &str {
        text(&self.seen.0["spec"]["holderIdentity"])
    }

    /// Ends once this process leads.
    pub async fn campaign(&mut self) {
        let mut said = String::new();
        loop {
            let news = match self.attempt().await {
                Ok(true) => return tracing::info!("leading, as {}", self.identity),
                Ok(false) => {
                    let address = annotation(&self.seen.0, ADDRESS).and_then(|address| address.parse().ok());
                    let address = address.filter(|address| Some(*address) != self.address);
                    self.leader.send_if_modified(|known| std::mem::replace(known, address) != address);
                    self.stands_by.send_replace(true);
                    format!("standing by, as {} leads", self.holder())
                }
                Err(error) => format!("cannot use the Lease {}: {error}", self.name),
            };
            if std::mem::replace(&mut said, news) != said {
                tracing::info!("{}", printable(&said));
            }
            sleep(self.duration / 10).await;
        }
    }

    /// Ends once this process no longer leads.
    pub async fn hold(&mut self) -> anyhow::Error {
        let mut cause = "the process stood still".to_owned();
        loop {
            sleep(self.duration / 10).await;
            if !self.gate.is_open() {
                return anyhow!("the Lease was not renewed in time, so this Flotilla stops: {cause}");
            }
            match self.attempt().await {
                Ok(true) => {}
                Ok(false) => {
                    self.gate.close();
                    return anyhow!("{} has taken the Lease, so this Flotilla stops", self.holder());
                }
                Err(error) => cause = error.message,
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&mut self) {
        self.gate.close();
        let releasing = async {
            let mut lease = self
                .api
                .find(&self.path())
                .await
                .ok()?
                .filter(|lease| lease["spec"]["holderIdentity"] == self.identity)?;
            lease["spec"]["holderIdentity"] = "".into();
            self.api.json(Call::with_body(Method::PUT, self.path(), &lease)).await.ok()
        };
        let _ = timeout(self.duration / 5, releasing).await;
    }

    /// Takes or renews the Lease if it may, and says whether it has.
    async fn attempt(&mut self) -> Result<bool, ApiError> {
        let (started, is_leading) = (Moment::now(), self.gate.is_open());
        let is_won =
            timeout(self.duration / 4, self.write()).await.map_err(|_| ApiError::unanswered("no answer in time"))??;
        // A gate that has closed stays so: another may have led meanwhile.
        if is_won && is_leading == self.gate.is_open() {
            self.gate.open_until(started.plus(self.duration * 2 / 3));
        }
        Ok(is_won)
    }

    async fn write(&mut self) -> Result<bool, ApiError> {
        let found = self.api.find(&self.path()).await?;
        // A Lease that someone deleted may still have a holder, so its last state stands until it runs out.
        if let Some(lease) = found.as_ref().filter(|lease| lease["spec"] != self.seen.0["spec"]) {
            self.seen = (lease.clone(), Instant::now());
        }
        let (spec, is_ours) = (&self.seen.0["spec"], self.holder() == self.identity);
        let theirs = Duration::from_secs(number(&spec["leaseDurationSeconds"]).clamp(1, 3600) as u64);
        if !is_ours && !self.holder().is_empty() && self.seen.1.elapsed() < theirs {
            return Ok(false);
        }
        let now = json!(format!("{:.6}", Timestamp::now()));
        let lease = json!({
            "metadata": {
                "name": self.name,
                "resourceVersion": found.as_ref().map(|lease| &lease["metadata"]["resourceVersion"]),
                "annotations": {ADDRESS: self.address.map(|address| address.to_string()).unwrap_or_default()},
            },
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as u64,
                "acquireTime": if is_ours { &spec["acquireTime"] } else { &now },
                "renewTime": now,
                "leaseTransitions": number(&spec["leaseTransitions"]) + i64::from(!is_ours),
            },
        });
        let (method, path) =
            if found.is_some() { (Method::PUT, self.path()) } else { (Method::POST, self.collection.clone()) };
        self.seen = (self.api.json(Call::with_body(method, path, &lease)).await?, Instant::now());
        Ok(true)
    }
}
