//! Running the real kubectl against one member.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use flotilla_cluster::client::{Api, HubAccess, context_names, hub_for};
use flotilla_core::digest::Digest;
use flotilla_system::programs::{find_or_download, write_private};
use flotilla_system::secret::Secret;
use serde_json::json;

use super::flags::common::StateDirFlag;

/// The API version that kubectl and its credential plugins speak.
pub const CREDENTIAL_API: &str = "client.authentication.k8s.io/v1";

pub struct Kubectl {
    program: PathBuf,
    state: StateDirFlag,
}

impl Kubectl {
    pub async fn find(state: &StateDirFlag) -> Result<Self> {
        let program = find_or_download("kubectl").await.context("this command needs kubectl")?;
        Ok(Self { program, state: state.clone() })
    }

    /// A Pull cluster that has no context in the kubeconfig is reached through the hub.
    pub fn command_for(&self, api: &Api) -> Result<Command> {
        let cluster = &api.cluster;
        let credentials = &api.access.credentials;
        let mut command = Command::new(&self.program);
        if cluster.is_pull() && !context_names(credentials)?.contains(&cluster.context) {
            let kubeconfig = self.write_hub_kubeconfig(hub_for(credentials)?, &cluster.name)?;
            command.arg(format!("--context={}", cluster.name)).env("KUBECONFIG", kubeconfig);
        } else {
            command.arg(format!("--context={}", cluster.context));
            if let Some(kubeconfig) = &credentials.kubeconfig {
                command.env("KUBECONFIG", kubeconfig);
            }
        }
        Ok(command)
    }

    /// The file holds no token. kubectl gets one by running `flotilla hub-credential`.
    fn write_hub_kubeconfig(&self, hub: &HubAccess, cluster: &str) -> Result<PathBuf> {
        let mut arguments = vec!["hub-credential".into(), format!("--hub={}", hub.url)];
        if let Some(Secret::File(path)) = &hub.token {
            arguments.push(format!("--hub-token-file={}", std::path::absolute(path)?.display()));
        }
        let plugin = json!({
            "apiVersion": CREDENTIAL_API,
            "command": std::env::current_exe()?,
            "args": arguments,
            "interactiveMode": "Never",
        });
        let content = hub.kubeconfig(cluster, json!({"exec": plugin}))?;
        let file = self.state.folder()?.join("kubeconfigs").join(Digest::of(&content).short());
        write_private(&file, content.to_string())?;
        Ok(file)
    }
}
