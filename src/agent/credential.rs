//! The agent's credential: registering for one, keeping it in a Secret of the member, and renewing it at half its life.
//!
//! A new credential is used only once it is stored, so that a restart needs no registration token.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_cluster::client::{Api, ApiError, Call, HubAccess, collection_path, secret_text};
use flotilla_cluster::protocol::agent_token::AgentToken;
use flotilla_cluster::protocol::lines::LEASE;
use flotilla_cluster::setup::enrol;
use flotilla_core::api::marks::RECORD_PREFIX;
use flotilla_core::json::text;
use flotilla_core::problem::clipped;
use flotilla_core::time::{self, Timestamp};
use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::settings::Settings;

/// Of the Secret.
const FORMAT: u64 = 1;
const RETRY_AFTER: Duration = Duration::from_secs(30);
const HOW_TO_REGISTER: &str =
    "give the agent a new token from `flotilla agent token`, in FLOTILLA_HUB_TOKEN or --hub-token-file";

pub struct Credentials {
    api: Api,
    hub: HubAccess,
    namespace: Option<String>,
    held: Option<String>,
    /// The hub has refused the credential that is held.
    was_refused: bool,
}

impl Credentials {
    pub fn new(Settings { cluster, hub, access, namespace }: &Settings) -> Self {
        let api = Api::for_host(cluster, access.clone());
        Self { api, hub: hub.clone(), namespace: namespace.clone(), held: None, was_refused: false }
    }

    /// Takes note of why the hub would not connect.
    pub fn note_failure(&mut self, error: &anyhow::Error) {
        self.was_refused = error.downcast_ref::<ApiError>().is_some_and(|refusal| matches!(refusal.code, 401 | 403));
    }

    /// A refused credential is kept until another is in hand, since a commit may admit it again.
    pub async fn current(&mut self) -> Result<String> {
        if self.held.is_none() {
            self.held = self.stored_credential().await?;
        }
        if self.held.is_none() || self.was_refused {
            match self.register().await {
                Err(error) if self.held.is_none() => return Err(error),
                Err(error) => tracing::debug!("{error:#}"),
                Ok(()) => self.was_refused = false,
            }
        }
        self.held.clone().context(HOW_TO_REGISTER)
    }

    /// `None` also for one that was issued in another cluster, which a restored backup brings along.
    async fn stored_credential(&self) -> Result<Option<String>> {
        let secret = self.stored_secret().await?;
        let physical_id = self.physical_id().await?;
        let Some(credential) = secret.and_then(|secret| secret_text(&secret, "credential")) else { return Ok(None) };
        let issued_in = AgentToken::unchecked(&credential).and_then(|token| token.physical_id);
        let is_ours = self.names_this_member(&credential) && issued_in == Some(physical_id);
        Ok(is_ours.then_some(credential))
    }

    async fn physical_id(&self) -> Result<String> {
        enrol::physical_id(&self.api).await.context("cannot identify this cluster")
    }

    fn names_this_member(&self, token: &str) -> bool {
        AgentToken::unchecked(token)
            .is_some_and(|token| token.cluster == self.api.cluster.name && token.fleet == self.api.access.fleet)
    }

    async fn register(&mut self) -> Result<()> {
        let token = self.hub.own_token()?.with_context(|| format!("it is not registered; {HOW_TO_REGISTER}"))?;
        let cluster = &self.api.cluster.name;
        let fleet = &self.api.access.fleet;
        ensure!(
            self.names_this_member(&token),
            "the token is not one for the cluster `{cluster}` of the fleet `{fleet}`"
        );
        self.exchange(token).await
    }

    pub async fn keep_fresh(&mut self) -> Infallible {
        loop {
            let held = self.held.clone().unwrap_or_default();
            let due = AgentToken::unchecked(&held)
                .map_or(Timestamp::MIN, |token| token.issued + token.expires.duration_since(token.issued) / 2);
            // The pause also bounds the rate, if this machine's clock is far ahead of the hub's.
            tokio::time::sleep(time::until(due).max(Duration::from_secs(1))).await;
            if let Err(error) = self.exchange(held).await {
                tracing::warn!("cannot renew the agent's credential: {error:#}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Trades a registration token, or the last credential, for a new credential.
    async fn exchange(&mut self, token: String) -> Result<()> {
        let id = self.physical_id().await?;
        let request = self.hub.request(Method::POST, "/agent/credential", Some(token))?.timeout(LEASE);
        let reply: Value = self.hub.expect(request.json(&json!({"physicalId": id})), 200).await?.json().await?;
        let credential = text(&reply["credential"]);
        ensure!(self.names_this_member(credential), "the hub's answer holds no credential");
        self.store(credential).await.context("cannot write the agent's Secret")?;
        self.held = Some(credential.into());
        tracing::info!("the agent has a new credential");
        Ok(())
    }

    fn secret_name(&self) -> String {
        format!("{RECORD_PREFIX}agent-{}", self.api.access.fleet)
    }

    async fn secrets_path(&self) -> Result<String> {
        let namespace = self.api.namespace_or_own(self.namespace.as_ref()).await?;
        Ok(collection_path("v1", "secrets", &namespace))
    }

    /// A Secret that a newer agent wrote is an error, so that it is neither misread nor replaced.
    async fn stored_secret(&self) -> Result<Option<Value>> {
        let path = format!("{}/{}", self.secrets_path().await?, self.secret_name());
        let stored = self.api.find(&path).await.context("cannot read the agent's Secret")?;
        if let Some(secret) = &stored
            && let Some(format) = secret_text(secret, "format")
        {
            ensure!(
                format.parse().is_ok_and(|format: u64| format <= FORMAT),
                "the Secret {} is in format {}, and this agent reads up to {FORMAT}; upgrade the agent, or delete the \
                 Secret and give it a new token",
                self.secret_name(),
                clipped(&format, 20)
            );
        }
        Ok(stored)
    }

    async fn store(&self, credential: &str) -> Result<()> {
        let data = BTreeMap::from([
            ("format".into(), ByteString(FORMAT.to_string().into())),
            ("credential".into(), ByteString(credential.into())),
        ]);
        let metadata = ObjectMeta { name: Some(self.secret_name()), ..ObjectMeta::default() };
        let mut secret = Secret { metadata, data: Some(data), ..Secret::default() };
        let collection = self.secrets_path().await?;
        let call = match self.stored_secret().await? {
            Some(stored) => {
                secret.metadata.resource_version = stored["metadata"]["resourceVersion"].as_str().map(String::from);
                Call::with_body(Method::PUT, format!("{collection}/{}", self.secret_name()), &json!(secret))
            }
            None => Call::with_body(Method::POST, collection, &json!(secret)),
        };
        match self.api.json(call).await {
            Ok(_) => Ok(()),
            Err(ApiError { code: 403 | 404, message, .. }) => Err(anyhow!(message)),
            // Any other refusal may quote the credential.
            Err(error) => Err(anyhow!(error.without_values())),
        }
    }
}
