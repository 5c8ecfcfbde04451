//! Building a member's client. Credentials come from the operator, and Git only chooses among them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, ExecConfig, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::cluster_api::ClusterApi;
use super::tunnel::Dock;
use super::{Gate, HubAccess};
use crate::api::allow_list::AllowList;
use crate::api::cluster::{Cluster, SecretRef};
use crate::api::json::text;
use crate::api::problem::closest;
use crate::api::time::Timestamp;
use crate::programs;

/// The operator's terms for reaching members.
#[derive(Clone, Debug)]
pub struct Access {
    pub fleet: String,
    pub kubeconfig: Option<PathBuf>,
    /// The contexts that a Cluster may use. Empty allows any.
    pub contexts: Vec<String>,
    pub secret_namespace: Option<String>,
    /// The context of the cluster that holds those Secrets, the Lease and the status objects, when Flotilla does not run inside it.
    pub host_context: Option<String>,
    pub allowed: AllowList,
    pub cluster_api: Option<Arc<ClusterApi>>,
    /// How the command line reaches a Pull cluster that it has no context for.
    pub hub: Option<HubAccess>,
    pub gate: Gate,
    pub observe_only: bool,
    pub request_timeout: Duration,
    pub concurrency: usize,
    pub requests_per_second: Option<u32>,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            fleet: "default".into(),
            kubeconfig: None,
            contexts: Vec::new(),
            secret_namespace: None,
            host_context: None,
            allowed: AllowList::default(),
            cluster_api: None,
            hub: None,
            gate: Gate::default(),
            observe_only: false,
            request_timeout: Duration::from_secs(30),
            concurrency: 8,
            requests_per_second: None,
        }
    }
}

#[derive(Clone)]
pub enum Route {
    Direct,
    Host,
    Agent(Dock),
}

/// Reads the kubeconfig anew each time, which is how rotated credentials are picked up. Also says when they expire.
pub async fn connect(
    cluster: &Cluster,
    access: &Access,
    route: &Route,
    impersonates: bool,
) -> Result<(Client, Option<Timestamp>)> {
    let kubeconfig = read_kubeconfig(access)?;
    let has_context = kubeconfig.contexts.iter().any(|context| context.name == cluster.context);
    let is_allowed = access.contexts.is_empty() || access.contexts.contains(&cluster.context);
    let mut config = match &cluster.spec.secret_ref {
        _ if matches!(route, Route::Host) => host(access).await?,
        _ if let Some(namespace) = &cluster.discovered_in => {
            let source =
                access.cluster_api.as_ref().context("it comes from Cluster API; give --cluster-api-context")?;
            let made = serde_json::from_value(source.kubeconfig(namespace, &cluster.name).await?);
            from_context(made.ok().context("its kubeconfig is not valid")?, "member").await?
        }
        _ if has_context && is_allowed => from_context(kubeconfig, &cluster.context).await?,
        Some(secret) => from_secret(cluster, secret, access).await?,
        None if has_context => bail!("the context `{}` is not among those that --allow-context lists", cluster.context),
        None if cluster.is_pull() => {
            let hub = hub_for(access)?;
            let made = hub.kubeconfig(&cluster.name, json!({"token": hub.own_token()?}))?;
            from_context(serde_json::from_value(made)?, &cluster.name).await?
        }
        None => {
            let near = closest(&cluster.context, kubeconfig.contexts.iter().map(|context| context.name.as_str()));
            let near = near.map(|near| format!(" (it has `{near}`)")).unwrap_or_default();
            bail!(
                "the kubeconfig has no context `{}`{near}; add one, or name one in the annotation flotilla.dev/context",
                cluster.context
            )
        }
    };
    if impersonates {
        // The kubeconfig's own `as-groups` would be added to every caller's.
        let auth = &mut config.auth_info;
        (auth.impersonate, auth.impersonate_uid, auth.impersonate_groups, auth.impersonate_user_extra) =
            Default::default();
        if let Some(secret) = &cluster.spec.impersonator_secret_ref {
            let token = token_in(&read_secret(secret, access).await?, secret)?;
            config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
        }
    }
    build(config, access).await
}

pub fn hub_for(access: &Access) -> Result<&HubAccess> {
    access
        .hub
        .as_ref()
        .context("it is a Pull cluster with no context in the kubeconfig; give --hub to go through its agent")
}

async fn host(access: &Access) -> Result<Config> {
    match &access.host_context {
        Some(context) => from_context(read_kubeconfig(access)?, context).await,
        None => Config::incluster().map_err(|_| anyhow!("this needs Flotilla to run in a cluster, or --host-context")),
    }
}

pub fn context_names(access: &Access) -> Result<Vec<String>> {
    Ok(read_kubeconfig(access)?.contexts.into_iter().map(|context| context.name).collect())
}

pub(super) fn read_kubeconfig(access: &Access) -> Result<Kubeconfig> {
    let listed = std::env::var_os("KUBECONFIG")
        .filter(|list| !list.is_empty())
        .map(|list| std::env::split_paths(&list).collect());
    let defaults: Vec<PathBuf> =
        listed.unwrap_or_else(|| std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect());
    let paths = access
        .kubeconfig
        .clone()
        .map_or_else(|| defaults.into_iter().filter(|path| path.is_file()).collect(), |path| vec![path]);
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
        ensure!(path.is_file(), "the kubeconfig {} does not exist", path.display());
        // The parser's message quotes the file, and so its keys.
        let invalid = || format!("cannot read the kubeconfig {}; check it with `kubectl config view`", path.display());
        parsed(path).and_then(|own| merged.merge(own).ok()).with_context(invalid)
    })
}

/// Every member reads the same file, so it is parsed once for each content.
fn parsed(path: &Path) -> Option<Kubeconfig> {
    static KNOWN: Mutex<BTreeMap<PathBuf, (Vec<u8>, Kubeconfig)>> = Mutex::new(BTreeMap::new());
    let (content, mut known) = (std::fs::read(path).ok()?, KNOWN.lock().unwrap_or_else(PoisonError::into_inner));
    if known.get(path).is_none_or(|(earlier, _)| *earlier != content) {
        known.insert(path.into(), (content, Kubeconfig::read_from(path).ok()?));
    }
    Some(known[path].1.clone())
}

async fn from_context(kubeconfig: Kubeconfig, context: &str) -> Result<Config> {
    let options = KubeConfigOptions { context: Some(context.into()), ..Default::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| anyhow!("context `{context}`: {error}"))
}

/// From the cluster that Flotilla runs in, if the operator allows its namespace.
pub async fn read_secret(SecretRef { namespace, name }: &SecretRef, access: &Access) -> Result<Value> {
    ensure!(
        access.secret_namespace.as_ref() == Some(namespace),
        "secretRef names `{namespace}`, which --secret-namespace does not"
    );
    let host = host(access).await.context("cannot follow secretRef")?;
    let request = http::Request::get(format!("/api/v1/namespaces/{namespace}/secrets/{name}")).body(Vec::new())?;
    let client = build(host, access).await?.0;
    let found = tokio::time::timeout(access.request_timeout, client.request_text(request)).await;
    let found = found.ok().with_context(|| format!("cannot read Secret {namespace}/{name} in time"))?;
    let found = found.map_err(|error| match error {
        kube::Error::Api(status) => anyhow!("cannot read Secret {namespace}/{name}: {}", status.message),
        other => anyhow!("cannot read Secret {namespace}/{name}: {other}"),
    })?;
    Ok(serde_json::from_str(&found)?)
}

/// One value of a Secret, if it is text and not empty.
pub fn secret_text(secret: &Value, key: &str) -> Option<String> {
    let value = String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key])).ok()?).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn token_in(found: &Value, SecretRef { namespace, name }: &SecretRef) -> Result<String> {
    secret_text(found, "token").with_context(|| format!("Secret {namespace}/{name} has no `token`"))
}

async fn from_secret(cluster: &Cluster, secret: &SecretRef, access: &Access) -> Result<Config> {
    let found = read_secret(secret, access).await?;
    let token = token_in(&found, secret)?;
    let (spec, authority) = (&cluster.spec, found["data"]["caBundle"].as_str().filter(|bundle| !bundle.is_empty()));
    let endpoint: url::Url = spec.api_endpoint.parse().context("secretRef needs spec.apiEndpoint")?;
    // Otherwise a commit could have the token sent to a server of its author's choosing.
    let is_vouched_for = authority.is_some() && endpoint.scheme() == "https" && !spec.insecure_skip_tls_verification;
    ensure!(
        is_vouched_for || access.allowed.allows(&endpoint),
        "no caBundle vouches for {endpoint}; add one to the Secret, or pass --allow-endpoint"
    );
    let proxy = Some(&spec.proxy_url).filter(|proxy| !proxy.is_empty());
    ensure!(
        proxy.is_none_or(|proxy| proxy.parse().is_ok_and(|url| access.allowed.allows(&url))),
        "proxyURL needs --allow-endpoint"
    );
    let made = json!({
        "clusters": [{"name": "member", "cluster": {
            "server": spec.api_endpoint,
            "certificate-authority-data": authority,
            "insecure-skip-tls-verify": spec.insecure_skip_tls_verification,
            "proxy-url": proxy,
        }}],
        "users": [{"name": "member", "user": {"token": token}}],
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
    });
    from_context(serde_json::from_value(made)?, "member").await
}

async fn build(mut config: Config, access: &Access) -> Result<(Client, Option<Timestamp>)> {
    let deadline = access.request_timeout;
    // kube's own retries outlast any deadline.
    (config.default_retry, config.connect_timeout) = (false, Some(deadline));
    let build = move || {
        let plugin = config.auth_info.exec.take();
        let expiry = plugin.map(|plugin| run_plugin(&plugin, &mut config.auth_info, deadline)).transpose()?.flatten();
        Ok((Client::try_from(config)?, expiry))
    };
    tokio::task::spawn_blocking(build).await?
}

/// Runs an exec credential plugin here, because kube would run it with no deadline and quote its output in errors.
fn run_plugin(plugin: &ExecConfig, auth: &mut AuthInfo, deadline: Duration) -> Result<Option<Timestamp>> {
    let mut command = Command::new(plugin.command.as_ref().context("the exec plugin has no command")?);
    let variables = plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    let output = programs::output(&mut command, b"", deadline)?;
    let answer: Value =
        serde_json::from_slice(&output).map_err(|_| anyhow!("the exec plugin did not print an ExecCredential"))?;
    let field = |name: &str| answer["status"][name].as_str().filter(|value| !value.is_empty());
    auth.token = field("token").map(|token| token.to_owned().into());
    if let Some((certificate, key)) = field("clientCertificateData").zip(field("clientKeyData")) {
        auth.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        auth.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(field("expirationTimestamp").and_then(|time| time.parse().ok()))
}
