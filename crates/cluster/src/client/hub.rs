//! Requests to a running Flotilla, the hub, from the command line or from an agent. A token goes only where it is safe.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_system::http::{client_builder, read_limited, trusting_only};
use flotilla_system::secret::Secret;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use url::Url;

use super::error::ApiError;
use super::paths::encode;

const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
/// For the body of a refusal.
const REFUSAL_LIMIT: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct HubAccess {
    pub url: Url,
    /// The authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    pub token: Option<Secret>,
}

impl HubAccess {
    pub fn own_token(&self) -> Result<Option<String>> {
        self.token.as_ref().map(Secret::read).transpose()
    }

    /// A kubeconfig whose one context, named after the cluster, leads through the hub's cluster proxy.
    pub fn kubeconfig(&self, cluster: &str, user: Value) -> Result<Value> {
        self.ensure_safe_for_tokens()?;
        let server = format!("{}apis/cluster.karmada.io/v1alpha1/clusters/{}/proxy", self.url, encode(cluster));
        let authority = self.ca_file.as_ref().map(std::path::absolute).transpose()?;
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": cluster, "user": user}],
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": cluster}}],
        }))
    }

    /// A request that follows no redirect, and has a deadline only for connecting.
    pub fn request(&self, method: Method, path: &str, token: Option<String>) -> Result<RequestBuilder> {
        if token.is_some() {
            self.ensure_safe_for_tokens()?;
        }
        // An agent's request becomes its tunnel by an `Upgrade`, which HTTP/2 lacks.
        let mut builder = client_builder().http1_only().connect_timeout(CONNECT_DEADLINE);
        if let Some(ca_file) = &self.ca_file {
            let bundle = std::fs::read(ca_file).with_context(|| format!("cannot read {}", ca_file.display()))?;
            builder = trusting_only(builder, &bundle)?;
        }
        let mut request = builder.build()?.request(method, self.url.join(path)?);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        Ok(request)
    }

    /// Sends a request. Any status but `expected` is an error that holds an [`ApiError`] with the hub's reason.
    pub async fn expect(&self, request: RequestBuilder, expected: u16) -> Result<Response> {
        let response = request
            .send()
            .await
            .map_err(|error| anyhow!("cannot reach Flotilla at {}: {}", self.url, ApiError::from_transport(&error)))?;
        let status = response.status();
        if status == expected {
            return Ok(response);
        }
        let body = read_limited(response, REFUSAL_LIMIT).await.unwrap_or_default();
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = match refusal["error"].as_str() {
            Some(reason) => reason.to_owned(),
            None => format!("it answered HTTP {status}"),
        };
        Err(ApiError::with_code(status.as_u16(), reason)).context(format!("{} refuses", self.url))
    }

    fn ensure_safe_for_tokens(&self) -> Result<()> {
        ensure!(may_carry_secrets(&self.url), "a token goes only over HTTPS, and --hub is {}", self.url);
        Ok(())
    }
}
