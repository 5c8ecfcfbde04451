//! Checking the kubeconfig that Cluster API stores for a cluster. Whoever can write that Secret is not the operator,
//! so the kubeconfig may neither run a program nor read a file on this machine.

use anyhow::{Context, Result, bail};
use flotilla_core::json::{entries, items};
use flotilla_core::yaml;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::client::secrets::{secret_value, single_context_kubeconfig};

/// All that a `cluster` or a `user` entry may hold.
const HARMLESS_KEYS: [&str; 8] = [
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "extensions",
    "disable-compression",
    "token",
    "client-certificate-data",
    "client-key-data",
];

/// A kubeconfig with nothing but the current context of the one in the Secret.
pub(super) fn harmless_kubeconfig(secret: &Secret) -> Result<Value> {
    let file = secret_value(secret, "value")
        .and_then(|text| yaml::read_embedded(&text).ok())
        .context("its `value` is not a kubeconfig")?;
    let context = find(&file["contexts"], &file["current-context"], "context").context("it has no current context")?;
    let incomplete = "its current context has no cluster or no user";
    let cluster = find(&file["clusters"], &context["cluster"], "cluster").context(incomplete)?;
    let user = find(&file["users"], &context["user"], "user").context(incomplete)?;
    for (key, _) in entries(cluster).chain(entries(user)) {
        if !HARMLESS_KEYS.contains(&key.as_str()) {
            bail!(
                "its kubeconfig uses `{key}`, which only the operator's own may; declare this cluster in Git instead"
            );
        }
    }
    Ok(single_context_kubeconfig(cluster, user))
}

/// The `field` of the entry with this name, in one of a kubeconfig's lists.
fn find<'a>(list: &'a Value, name: &Value, field: &str) -> Option<&'a Value> {
    let entry = items(list).iter().find(|entry| entry["name"] == *name)?;
    Some(&entry[field])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_provisioned_kubeconfig_can_neither_run_a_program_nor_read_a_file() {
        let with = |cluster: Value, user: Value| {
            let file = json!({"current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]});
            let data = [("value".to_owned(), ByteString(file.to_string().into()))];
            harmless_kubeconfig(&Secret { data: Some(data.into()), ..Secret::default() }).is_ok()
        };
        assert!(with(json!({"server": "https://a"}), json!({"token": "t"})));
        for key in ["exec", "tokenFile", "client-key", "auth-provider"] {
            assert!(!with(json!({"server": "https://a"}), json!({key: "x"})), "{key}");
        }
        assert!(!with(json!({"certificate-authority": "/x"}), json!({})));
    }
}
