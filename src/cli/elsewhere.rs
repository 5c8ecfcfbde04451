//! Flags that lead to what is not a member: a running Flotilla, and a Cluster API management cluster.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use url::Url;

use super::flags::Common;
use super::serving::parse_site;
use crate::member::cluster_api::ClusterApi;
use crate::member::{Access, HubAccess};
use crate::programs::{Secret, write_private};

const CREDENTIAL_API: &str = "client.authentication.k8s.io/v1";

#[derive(clap::Args, Clone)]
pub struct HubFlags {
    /// The address of a running Flotilla
    #[arg(long, global = true, env = "FLOTILLA_HUB", value_parser = parse_site, value_name = "URL")]
    hub: Option<Url>,
    /// The certificate authorities to trust for it, in place of the system's
    #[arg(long, global = true, env = "FLOTILLA_HUB_CA_FILE", value_name = "FILE")]
    hub_ca_file: Option<PathBuf>,
    /// A file with your token for it. Or set FLOTILLA_HUB_TOKEN
    #[arg(long, global = true, env = "FLOTILLA_HUB_TOKEN_FILE", value_name = "FILE")]
    hub_token_file: Option<PathBuf>,
}

fn address_file(common: &Common) -> Result<PathBuf> {
    Ok(common.state_dir()?.join("serving").join(&common.fleet))
}

/// So that `search` on this machine needs no flag.
pub fn remember_address(common: &Common, url: &Url) {
    let written = address_file(common).and_then(|file| write_private(&file, url.as_str()));
    written.unwrap_or_else(|error| tracing::debug!("{error:#}"));
}

/// Writes a kubeconfig for the real kubectl. It holds no token, and names this program as the way to one.
pub fn kubeconfig_through(hub: &HubAccess, cluster: &str, common: &Common) -> Result<PathBuf> {
    let mut arguments = vec!["hub-credential".into(), format!("--hub={}", hub.url)];
    if let Some(Secret::File(path)) = &hub.token {
        arguments.push(format!("--hub-token-file={}", std::path::absolute(path)?.display()));
    }
    let plugin = json!({"apiVersion": CREDENTIAL_API, "command": std::env::current_exe()?, "args": arguments, "interactiveMode": "Never"});
    let content = hub.kubeconfig(cluster, json!({"exec": plugin}))?;
    let file = common.state_dir()?.join("kubeconfigs").join(crate::api::digest::Digest::of(&content).short());
    write_private(&file, content.to_string()).map(|()| file)
}

pub fn print_credential(common: &Common) -> Result<()> {
    let token =
        common.hub.or_local(common)?.own_token()?.context("set FLOTILLA_HUB_TOKEN, or give --hub-token-file")?;
    super::output::print_json(
        &json!({"apiVersion": CREDENTIAL_API, "kind": "ExecCredential", "status": {"token": token}}),
    )
}

impl HubFlags {
    pub fn given(&self) -> Option<HubAccess> {
        self.hub.clone().map(|url| self.at(url))
    }

    fn at(&self, url: Url) -> HubAccess {
        HubAccess {
            url,
            ca_file: self.hub_ca_file.clone(),
            token: Secret::choose(self.hub_token_file.clone(), "FLOTILLA_HUB_TOKEN"),
        }
    }

    /// Without `--hub`, the one that last ran for this fleet on this machine.
    pub fn or_local(&self, common: &Common) -> Result<HubAccess> {
        let local = || std::fs::read_to_string(address_file(common).ok()?).ok()?.parse().ok();
        Ok(self.at(self
            .hub
            .clone()
            .or_else(local)
            .context("this needs a running Flotilla; give its address with --hub")?))
    }
}

#[derive(clap::Args, Clone)]
pub struct ClusterApiFlags {
    /// The context of a Cluster API management cluster, whose provisioned clusters are members too
    #[arg(long, global = true, env = "FLOTILLA_CLUSTER_API_CONTEXT", value_name = "CONTEXT")]
    cluster_api_context: Option<String>,
    /// The kubeconfig with that context [default: --kubeconfig]
    #[arg(
        long,
        global = true,
        env = "FLOTILLA_CLUSTER_API_KUBECONFIG",
        requires = "cluster_api_context",
        value_name = "FILE"
    )]
    cluster_api_kubeconfig: Option<PathBuf>,
    /// Only its clusters in this namespace [default: all]
    #[arg(
        long,
        global = true,
        env = "FLOTILLA_CLUSTER_API_NAMESPACE",
        requires = "cluster_api_context",
        value_name = "NAMESPACE"
    )]
    cluster_api_namespace: Option<String>,
    #[arg(skip)]
    source: std::sync::OnceLock<Arc<ClusterApi>>,
}

impl ClusterApiFlags {
    pub fn source(&self, kubeconfig: &Option<PathBuf>) -> Option<Arc<ClusterApi>> {
        let (context, namespace) = (self.cluster_api_context.as_ref()?, self.cluster_api_namespace.as_deref());
        let access =
            Access { kubeconfig: self.cluster_api_kubeconfig.clone().or(kubeconfig.clone()), ..Access::default() };
        Some(
            self.source
                .get_or_init(|| Arc::new(ClusterApi::new(context, namespace.unwrap_or_default(), access)))
                .clone(),
        )
    }
}
