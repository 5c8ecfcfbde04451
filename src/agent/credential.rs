//! The agent's credential: registering for one, keeping it in a Secret of the member, and renewing it at half its life.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};

use super::Settings;
use crate::api::json::text;
use crate::api::marks::RECORD_PREFIX;
use crate::api::ticket::Ticket;
use crate::api::time::{self, Timestamp};
use crate::member::wire::LEASE;
use crate::member::{Api, ApiError, Call, HubAccess, collection_path, enrol, secret_text};

const FORMAT: &str = "1";
const RETRY_AFTER: Duration = Duration::from_secs(30);
const HOW_TO_REGISTER: &str =
    "give the agent a new token from `flotilla agent token`, in FLOTILLA_HUB_TOKEN or --hub-token-file";

pub struct Credentials {
    api: Api,
    hub: HubAccess,
    namespace: Option<String>,
    held: Option<String>,
    /// The hub has refused the one that is held.
    is_doubted: bool,
}

impl Credentials {
    pub fn new(Settings { cluster, hub, access, namespace }: &Settings) -> Self {
        let api = Api::for_host(cluster, access.clone());
        Self { api, hub: hub.clone(), namespace: namespace.clone(), held: None, is_doubted: false }
    }

    pub fn doubt(&mut self, error: &anyhow::Error) {
        self.is_doubted = error.downcast_ref::<ApiError>().is_some_and(|refusal| matches!(refusal.code, 401 | 403));
    }

    /// A refused credential is kept until another is in hand, since a commit may admit it again.
    pub async fn current(&mut self) -> Result<String> {
        if self.held.is_none() {
            let stored = self.api.find(&self.paths().await?.1).await.context("cannot read the agent's Secret")?;
            // A backup that is restored elsewhere brings another cluster's along.
            let id = enrol::physical_id(&self.api).await.context("cannot identify this cluster")?;
            let is_ours = |held: &String| {
                self.is_meant(held) && Ticket::unchecked(held).and_then(|it| it.physical_id).as_ref() == Some(&id)
            };
            self.held = stored.and_then(|secret| secret_text(&secret, "credential")).filter(is_ours);
        }
        if self.held.is_none() || self.is_doubted {
            match self.register().await {
                Err(error) if self.held.is_none() => return Err(error),
                Err(error) => tracing::debug!("{error:#}"),
                Ok(()) => self.is_doubted = false,
            }
        }
        self.held.clone().context(HOW_TO_REGISTER)
    }

    fn is_meant(&self, ticket: &str) -> bool {
        Ticket::unchecked(ticket)
            .is_some_and(|it| it.cluster == self.api.cluster.name && it.fleet == self.api.access.fleet)
    }

    async fn register(&mut self) -> Result<()> {
        let token = self.hub.own_token()?.with_context(|| format!("it is not registered; {HOW_TO_REGISTER}"))?;
        let (cluster, fleet) = (&self.api.cluster.name, &self.api.access.fleet);
        ensure!(self.is_meant(&token), "the token is not one for the cluster `{cluster}` of the fleet `{fleet}`");
        self.exchange(token).await
    }

    pub async fn keep_fresh(&mut self) -> Infallible {
        loop {
            let held = self.held.clone().unwrap_or_default();
            let due = Ticket::unchecked(&held)
                .map_or(Timestamp::MIN, |it| it.issued + it.expires.duration_since(it.issued) / 2);
            // The pause also bounds the rate, if this machine's clock is far ahead of the hub's.
            tokio::time::sleep(time::until(due).max(Duration::from_secs(1))).await;
            if let Err(error) = self.exchange(held).await {
                tracing::warn!("cannot renew the agent's credential: {error:#}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn exchange(&mut self, ticket: String) -> Result<()> {
        let id = enrol::physical_id(&self.api).await.context("cannot identify this cluster")?;
        let request = self.hub.request(Method::POST, "/agent/credential", Some(ticket))?.timeout(LEASE);
        let reply: Value = self.hub.expect(request.json(&json!({"physicalId": id})), 200).await?.json().await?;
        let credential = text(&reply["credential"]);
        ensure!(self.is_meant(credential), "the hub's answer holds no credential");
        self.store(credential).await.context("cannot write the agent's Secret")?;
        self.held = Some(credential.into());
        tracing::info!("the agent has a new credential");
        Ok(())
    }

    fn name(&self) -> String {
        format!("{RECORD_PREFIX}agent-{}", self.api.access.fleet)
    }

    /// Of the collection, and of the Secret.
    async fn paths(&self) -> Result<(String, String)> {
        let collection = collection_path("v1", "secrets", &self.api.namespace_or_own(self.namespace.as_ref()).await?);
        Ok((collection.clone(), format!("{collection}/{}", self.name())))
    }

    async fn store(&self, credential: &str) -> Result<()> {
        let data = json!({"format": BASE64_STANDARD.encode(FORMAT), "credential": BASE64_STANDARD.encode(credential)});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name()}, "data": data});
        let (collection, path) = self.paths().await?;
        let written = match self.api.json(Call::with_body(Method::PUT, path, &secret)).await {
            Err(ApiError { code: 404, .. }) => self.api.json(Call::with_body(Method::POST, collection, &secret)).await,
            other => other,
        };
        written.map(drop).map_err(|error| {
            anyhow::anyhow!(if matches!(error.code, 403 | 404) { error.message } else { error.without_values() })
        })
    }
}
