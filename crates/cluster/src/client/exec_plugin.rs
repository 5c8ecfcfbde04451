//! Running a kubeconfig's exec credential plugin. kube would run it with no deadline, and quote its output in errors.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::time::Timestamp;
use flotilla_system::programs;
use kube::config::{AuthInfo, ExecConfig};
use serde_json::{Value, json};

/// Puts the plugin's token or certificate into `auth`, and returns when they expire. Blocks until the plugin ends.
pub(super) fn authenticate(plugin: &ExecConfig, auth: &mut AuthInfo, deadline: Duration) -> Result<Option<Timestamp>> {
    let output = programs::output(&mut command_for(plugin)?, b"", deadline)?;
    let credential: Value =
        serde_json::from_slice(&output).map_err(|_| anyhow!("the exec plugin did not print an ExecCredential"))?;
    let field = |name: &str| credential["status"][name].as_str().filter(|value| !value.is_empty());
    auth.token = field("token").map(|token| token.to_owned().into());
    if let Some(certificate) = field("clientCertificateData")
        && let Some(key) = field("clientKeyData")
    {
        auth.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        auth.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(field("expirationTimestamp").and_then(|time| time.parse().ok()))
}

fn command_for(plugin: &ExecConfig) -> Result<Command> {
    let mut command = Command::new(plugin.command.as_ref().context("the exec plugin has no command")?);
    command.args(plugin.args.iter().flatten());
    for variable in plugin.env.iter().flatten() {
        if let Some(name) = variable.get("name")
            && let Some(value) = variable.get("value")
        {
            command.env(name, value);
        }
    }
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    Ok(command)
}
