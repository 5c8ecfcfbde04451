//! What joining a fleet asks of a cluster: its identity, and perhaps a service account for Flotilla.
//!
//! Objects that exist in the cluster are never changed, and neither is a context that belongs to somebody else.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::json::items;
use flotilla_core::yaml;
use flotilla_system::programs::write_private;
use http::Method;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

pub use crate::client::discovery::physical_id;
use crate::client::{Api, ApiError, Call, Credentials, collection_path, read_kubeconfig};

const NAMESPACE: &str = "kube-system";
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
const TOKEN_ATTEMPTS: usize = 150;
const TOKEN_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Makes the fleet's service account, unless it exists, and puts it in a kubeconfig under the member's context.
///
/// Returns the account as `namespace/name`.
pub async fn service_account(api: &Api, kubeconfig: &Path) -> Result<String> {
    let context = &api.cluster.context;
    let account = format!("flotilla-{}", api.access.fleet);
    let entry_name = format!("{account}@{context}");
    let mut file = read_or_empty(kubeconfig)?;
    let server = self_contained_server(&api.access.credentials, context)?;

    // The caller's own context must not be turned into the service account's.
    if let Some(existing) = items(&file["contexts"]).iter().find(|entry| entry["name"] == *context)
        && existing["context"]["user"] != entry_name
    {
        bail!("{} has another context named `{context}`; give a file of its own", kubeconfig.display());
    }

    create_account(api, &account).await?;
    let token = wait_for_token(api, &account).await?;
    put_entry(&mut file["clusters"], json!({"name": entry_name, "cluster": server}));
    put_entry(&mut file["users"], json!({"name": entry_name, "user": {"token": token}}));
    put_entry(&mut file["contexts"], json!({"name": context, "context": {"cluster": entry_name, "user": entry_name}}));
    // A symbolic link is followed, and not replaced.
    let target = kubeconfig.canonicalize().or_else(|_| std::path::absolute(kubeconfig))?;
    write_private(&target, yaml::write(&file))?;
    Ok(format!("{NAMESPACE}/{account}"))
}

/// Reads the file as plain JSON, so that fields unknown to kube survive the rewrite.
fn read_or_empty(path: &Path) -> Result<Value> {
    let content = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    match yaml::read_embedded(&content) {
        Ok(Value::Null) => Ok(json!({"apiVersion": "v1", "kind": "Config"})),
        Ok(file) if file["kind"] == "Config" || file["contexts"].is_array() => Ok(file),
        _ => bail!("{} is not a kubeconfig", path.display()),
    }
}

/// Adds an entry to one of a kubeconfig's lists, and removes any other of the same name.
fn put_entry(list: &mut Value, entry: Value) {
    let mut entries = items(list).to_vec();
    entries.retain(|other| other["name"] != entry["name"]);
    entries.push(entry);
    *list = entries.into();
}

/// The `cluster` entry of the caller's own context, with the certificate authority inline and not in a file.
fn self_contained_server(credentials: &Credentials, context_name: &str) -> Result<Value> {
    let kubeconfig = read_kubeconfig(credentials)?;
    let missing = "the context has no cluster";
    let context = kubeconfig.contexts.into_iter().find(|entry| entry.name == context_name);
    let context = context.and_then(|entry| entry.context).context(missing)?;
    let server = kubeconfig.clusters.into_iter().find(|entry| entry.name == context.cluster);
    let mut server = server.and_then(|entry| entry.cluster).context(missing)?;
    if let Some(path) = server.certificate_authority.take()
        && server.certificate_authority_data.is_none()
    {
        let authority = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        server.certificate_authority_data = Some(BASE64_STANDARD.encode(authority));
    }
    Ok(json!(server))
}

/// Creates the ServiceAccount, its binding to `cluster-admin`, and the Secret that the cluster puts its token in.
async fn create_account(api: &Api, name: &str) -> Result<()> {
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };

    let account = ServiceAccount { metadata: metadata.clone(), ..ServiceAccount::default() };
    create_if_absent(api, NAMESPACE, name, &account).await?;

    let binding = ClusterRoleBinding {
        metadata: metadata.clone(),
        role_ref: RoleRef {
            api_group: Some(ClusterRoleBinding::GROUP.into()),
            kind: "ClusterRole".into(),
            name: "cluster-admin".into(),
        },
        subjects: Some(vec![Subject {
            api_group: None,
            kind: ServiceAccount::KIND.into(),
            name: name.into(),
            namespace: Some(NAMESPACE.into()),
        }]),
    };
    create_if_absent(api, "", name, &binding).await?;

    let annotations = [("kubernetes.io/service-account.name".to_owned(), name.to_owned())];
    let secret = Secret {
        metadata: ObjectMeta { annotations: Some(annotations.into()), ..metadata },
        type_: Some(TOKEN_TYPE.into()),
        ..Secret::default()
    };
    create_if_absent(api, NAMESPACE, name, &secret).await
}

/// An object that exists is left alone, since an administrator may have narrowed it.
async fn create_if_absent<K: Resource + Serialize>(api: &Api, namespace: &str, name: &str, object: &K) -> Result<()> {
    let collection = collection_path(K::API_VERSION, K::URL_PATH_SEGMENT, namespace);
    let call = Call::with_body(Method::POST, collection, &json!(object));
    match api.json(call).await {
        Ok(_) | Err(ApiError { code: 409, .. }) => Ok(()),
        Err(error) => bail!("cannot create the {} {name}: {error}", K::KIND),
    }
}

async fn wait_for_token(api: &Api, name: &str) -> Result<String> {
    let path = format!("{}/{name}", collection_path("v1", "secrets", NAMESPACE));
    for _ in 0..TOKEN_ATTEMPTS {
        let secret: Secret = api.typed(Call::get(&path)).await?;
        ensure!(secret.type_.as_deref() == Some(TOKEN_TYPE), "the Secret {NAMESPACE}/{name} is another's");
        if let Some(token) = secret.data.unwrap_or_default().remove("token") {
            return String::from_utf8(token.0).map_err(|_| anyhow!("the token is not text"));
        }
        tokio::time::sleep(TOKEN_POLL_INTERVAL).await;
    }
    bail!("the cluster put no token in the Secret {NAMESPACE}/{name}")
}
