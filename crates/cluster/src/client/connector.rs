//! Choosing a cluster's address and credentials, and building a `kube::Client` from them.
//!
//! Credentials come from the operator, and Git only chooses among them. Every connection reads the kubeconfig and the
//! Secrets again, which is how rotated credentials are picked up.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::cluster::{Cluster, SecretRef};
use flotilla_core::problem::closest;
use flotilla_core::time::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;
use url::Url;

use super::access::{Credentials, RequestLimits};
use super::exec_plugin;
use super::hub::HubAccess;
use super::kubeconfig::read_kubeconfig;
use super::secrets::{ONLY_CONTEXT, secret_value, single_context_kubeconfig};

/// Whose permissions a client's requests have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ActingAs {
    Flotilla,
    /// The user that each request names in its impersonation headers.
    Caller,
}

pub(super) struct Connected {
    pub client: Client,
    /// When the credentials from an exec plugin expire.
    pub expires_at: Option<Timestamp>,
    pub server: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Connector<'a> {
    credentials: &'a Credentials,
    /// For each step: reading a Secret, running an exec plugin, and opening a socket.
    deadline: Duration,
}

impl<'a> Connector<'a> {
    pub fn new(credentials: &'a Credentials, limits: RequestLimits) -> Self {
        Self { credentials, deadline: limits.timeout }
    }

    pub(super) async fn connect_to_member(self, cluster: &Cluster, acting_as: ActingAs) -> Result<Connected> {
        let config = self.member_config(cluster).await?;
        self.connect(config, cluster, acting_as).await
    }

    pub(super) async fn connect_to_host(self, cluster: &Cluster, acting_as: ActingAs) -> Result<Connected> {
        // A kubeconfig that cannot be read is an error even inside a cluster, where the host needs none.
        read_kubeconfig(self.credentials)?;
        let config = self.host_config().await?;
        self.connect(config, cluster, acting_as).await
    }

    /// Reads a Secret from the cluster that Flotilla runs in, if the operator allows its namespace.
    pub async fn read_secret(self, reference: &SecretRef) -> Result<Secret> {
        let SecretRef { namespace, name } = reference;
        ensure!(
            self.credentials.secret_namespace.as_ref() == Some(namespace),
            "secretRef names `{namespace}`, which --secret-namespace does not"
        );
        let config = self.host_config().await.context("cannot follow secretRef")?;
        let request = http::Request::get(format!("/api/v1/namespaces/{namespace}/secrets/{name}")).body(Vec::new())?;
        let client = self.build(config).await?.client;
        let body = match tokio::time::timeout(self.deadline, client.request_text(request)).await {
            Ok(Ok(body)) => body,
            Ok(Err(kube::Error::Api(status))) => bail!("cannot read Secret {namespace}/{name}: {}", status.message),
            Ok(Err(error)) => bail!("cannot read Secret {namespace}/{name}: {error}"),
            Err(_) => bail!("cannot read Secret {namespace}/{name} in time"),
        };
        // serde's message may quote a value.
        serde_json::from_slice(body.as_bytes())
            .map_err(|_| anyhow!("cannot read Secret {namespace}/{name}: the answer is not a Secret"))
    }

    /// Takes the first that applies: Cluster API's kubeconfig, the operator's context, the `secretRef`, or the hub.
    async fn member_config(self, cluster: &Cluster) -> Result<Config> {
        let kubeconfig = read_kubeconfig(self.credentials)?;
        if let Some(namespace) = &cluster.discovered_in {
            return self.cluster_api_config(namespace, &cluster.name).await;
        }
        let context = &cluster.context;
        let has_context = kubeconfig.contexts.iter().any(|known| known.name == *context);
        let is_allowed = self.credentials.contexts.is_empty() || self.credentials.contexts.contains(context);
        if has_context && is_allowed {
            return context_config(kubeconfig, context).await;
        }
        if let Some(reference) = &cluster.spec.secret_ref {
            return self.secret_config(cluster, reference).await;
        }
        if has_context {
            bail!("the context `{context}` is not among those that --allow-context lists");
        }
        if cluster.is_pull() {
            return self.hub_config(&cluster.name).await;
        }
        let suggestion = match closest(context, kubeconfig.contexts.iter().map(|known| known.name.as_str())) {
            Some(similar) => format!(" (it has `{similar}`)"),
            None => String::new(),
        };
        bail!(
            "the kubeconfig has no context `{context}`{suggestion}; add one, or name one in the annotation flotilla.dev/context"
        )
    }

    async fn host_config(self) -> Result<Config> {
        match &self.credentials.host_context {
            Some(context) => context_config(read_kubeconfig(self.credentials)?, context).await,
            None => {
                Config::incluster().map_err(|_| anyhow!("this needs Flotilla to run in a cluster, or --host-context"))
            }
        }
    }

    async fn cluster_api_config(self, namespace: &str, name: &str) -> Result<Config> {
        let cluster_api =
            self.credentials.cluster_api.as_ref().context("it comes from Cluster API; give --cluster-api-context")?;
        let kubeconfig = cluster_api.kubeconfig(namespace, name).await?;
        let kubeconfig = serde_json::from_value(kubeconfig).map_err(|_| anyhow!("its kubeconfig is not valid"))?;
        context_config(kubeconfig, ONLY_CONTEXT).await
    }

    async fn hub_config(self, cluster: &str) -> Result<Config> {
        let hub = hub_for(self.credentials)?;
        let kubeconfig = hub.kubeconfig(cluster, json!({"token": hub.own_token()?}))?;
        context_config(serde_json::from_value(kubeconfig)?, cluster).await
    }

    /// The token comes from the Secret, and the address from Git.
    async fn secret_config(self, cluster: &Cluster, reference: &SecretRef) -> Result<Config> {
        let spec = &cluster.spec;
        let secret = self.read_secret(reference).await?;
        let token = token_in(&secret, reference)?;
        let authority = ca_bundle_in(&secret);
        let endpoint: Url = spec.api_endpoint.parse().context("secretRef needs spec.apiEndpoint")?;

        // Without these checks a commit could have the token sent to a server of its author's choosing.
        let is_vouched_for =
            authority.is_some() && endpoint.scheme() == "https" && !spec.insecure_skip_tls_verification;
        ensure!(
            is_vouched_for || self.credentials.allowed.allows(&endpoint),
            "no caBundle vouches for {endpoint}; add one to the Secret, or pass --allow-endpoint"
        );
        let proxy = if spec.proxy_url.is_empty() { None } else { Some(&spec.proxy_url) };
        if let Some(proxy) = proxy {
            let is_allowed = proxy.parse::<Url>().is_ok_and(|url| self.credentials.allowed.allows(&url));
            ensure!(is_allowed, "proxyURL needs --allow-endpoint");
        }

        let server = json!({
            "server": spec.api_endpoint,
            "certificate-authority-data": authority,
            "insecure-skip-tls-verify": spec.insecure_skip_tls_verification,
            "proxy-url": proxy,
        });
        let kubeconfig = single_context_kubeconfig(&server, &json!({"token": token}));
        context_config(serde_json::from_value(kubeconfig)?, ONLY_CONTEXT).await
    }

    async fn connect(self, mut config: Config, cluster: &Cluster, acting_as: ActingAs) -> Result<Connected> {
        if acting_as == ActingAs::Caller {
            // The kubeconfig's own `as-groups` would be added to every caller's.
            config.auth_info.impersonate = None;
            config.auth_info.impersonate_uid = None;
            config.auth_info.impersonate_groups = None;
            config.auth_info.impersonate_user_extra = None;
            if let Some(reference) = &cluster.spec.impersonator_secret_ref {
                let token = token_in(&self.read_secret(reference).await?, reference)?;
                config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
            }
        }
        self.build(config).await
    }

    async fn build(self, mut config: Config) -> Result<Connected> {
        let deadline = self.deadline;
        // kube's own retries outlast any deadline.
        config.default_retry = false;
        config.connect_timeout = Some(deadline);
        let build = move || {
            let expires_at = match config.auth_info.exec.take() {
                Some(plugin) => exec_plugin::authenticate(&plugin, &mut config.auth_info, deadline)?,
                None => None,
            };
            let server = config.cluster_url.to_string();
            Ok(Connected { client: Client::try_from(config)?, expires_at, server })
        };
        tokio::task::spawn_blocking(build).await?
    }
}

/// The hub to go through for a Pull cluster that the kubeconfig has no context for.
pub fn hub_for(credentials: &Credentials) -> Result<&HubAccess> {
    credentials
        .hub
        .as_ref()
        .context("it is a Pull cluster with no context in the kubeconfig; give --hub to go through its agent")
}

async fn context_config(kubeconfig: Kubeconfig, context: &str) -> Result<Config> {
    let options = KubeConfigOptions { context: Some(context.into()), ..Default::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| anyhow!("context `{context}`: {error}"))
}

fn token_in(secret: &Secret, SecretRef { namespace, name }: &SecretRef) -> Result<String> {
    secret_value(secret, "token").with_context(|| format!("Secret {namespace}/{name} has no `token`"))
}

/// In base64, as a kubeconfig holds it.
fn ca_bundle_in(secret: &Secret) -> Option<String> {
    let bundle = &secret.data.as_ref()?.get("caBundle")?.0;
    if bundle.is_empty() { None } else { Some(BASE64_STANDARD.encode(bundle)) }
}
