//! The way to a running Flotilla, for the command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use url::Url;

use crate::api::allow_list::may_carry_secrets;
use crate::programs::Secret;

#[derive(Clone, Debug)]
pub struct HubAccess {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
    pub token: Option<Secret>,
}

impl HubAccess {
    /// A kubeconfig whose one context leads through the hub's cluster proxy.
    pub fn kubeconfig(&self, cluster: &str, user: Value) -> Result<Value> {
        ensure!(may_carry_secrets(&self.url), "a token goes only over HTTPS, and --hub is {}", self.url);
        let server = format!("{}apis/cluster.karmada.io/v1alpha1/clusters/{}/proxy", self.url, super::encode(cluster));
        let authority = self.ca_file.as_ref().map(std::path::absolute).transpose()?;
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": cluster, "user": user}],
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": cluster}}],
        }))
    }

    /// With no redirects, and no deadline but for connecting.
    pub fn request(&self, method: http::Method, path: &str, token: Option<String>) -> Result<reqwest::RequestBuilder> {
        ensure!(
            token.is_none() || may_carry_secrets(&self.url),
            "a token goes only over HTTPS, and --hub is {}",
            self.url
        );
        let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).http1_only();
        if let Some(path) = &self.ca_file {
            let bundle = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&bundle)?);
        }
        let request = client.connect_timeout(Duration::from_secs(15)).build()?.request(method, self.url.join(path)?);
        Ok(token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth))
    }

    pub fn own_token(&self) -> Result<Option<String>> {
        self.token.as_ref().map(Secret::read).transpose()
    }

    /// The response if it has this status, and else the hub's reason.
    pub async fn expect(&self, request: reqwest::RequestBuilder, status: u16) -> Result<reqwest::Response> {
        let unreachable = |error: reqwest::Error| {
            anyhow::anyhow!("cannot reach Flotilla at {}: {}", self.url, super::ApiError::from_transport(&error))
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let found = response.status();
        if found == status {
            return Ok(response);
        }
        let reply: Value = response
            .chunk()
            .await
            .ok()
            .flatten()
            .and_then(|body| serde_json::from_slice(&body).ok())
            .unwrap_or_default();
        let message = reply["error"].as_str().map_or_else(|| format!("it answered HTTP {found}"), Into::into);
        Err(super::ApiError { code: found.as_u16(), message, ..Default::default() })
            .context(format!("{} refuses", self.url))
    }
}
