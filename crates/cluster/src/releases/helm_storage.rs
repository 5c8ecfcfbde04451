//! The Secrets in which the `helm` program keeps a release, for taking that release over.
//!
//! Helm finds them by the label `owner: helm`. With another owner they are kept, and `helm uninstall` sees no release.

use flotilla_core::api::release_record::HelmName;
use flotilla_core::desired::Lookup;
use flotilla_core::interpret::has_finished;
use flotilla_core::json::{annotation, items, label, text};
use http::Method;
use serde_json::{Value, json};

use super::lookup::path_of;
use crate::client::{Api, ApiError, Call, collection_path, encode};

const NEW_OWNER: &str = "flotilla";

/// Those that have been taken over too, since a takeover can be interrupted.
pub async fn list(api: &Api, name: &HelmName) -> Result<Vec<Value>, ApiError> {
    let selector = encode(&format!("name={},owner in (helm,{NEW_OWNER})", name.name));
    let path = format!("{}?labelSelector={selector}", collection_path("v1", "secrets", &name.namespace));
    let list = api.json(Call::get(path)).await?;
    Ok(items(&list["items"]).iter().filter(|secret| secret["type"] == "helm.sh/release.v1").cloned().collect())
}

fn path(secret: &Value) -> String {
    let metadata = &secret["metadata"];
    format!("{}/{}", collection_path("v1", "secrets", text(&metadata["namespace"])), encode(text(&metadata["name"])))
}

pub async fn take_over(api: &Api, secrets: &[Value]) -> Result<(), ApiError> {
    for secret in secrets.iter().filter(|secret| label(secret, "owner") != Some(NEW_OWNER)) {
        let version = &secret["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"labels": {"owner": NEW_OWNER}, "resourceVersion": version}});
        api.json(Call::merge_patch(&path(secret), &patch)).await?;
    }
    Ok(())
}

/// Helm would delete these before it ran them again. If they stayed, their old results would pass for new ones.
pub async fn delete_finished_hooks(api: &Api, hooks: &[Lookup]) -> Result<(), ApiError> {
    for hook in hooks {
        let Some(path) = path_of(api, hook).await? else { continue };
        let Some(live) = api.find(&path).await? else { continue };
        if annotation(&live, "helm.sh/hook").is_some() && has_finished(&live["status"]) {
            delete(api, &path, &live).await?;
        }
    }
    Ok(())
}

/// For a release that has left the member.
pub async fn forget(api: &Api, name: &HelmName) -> Result<(), ApiError> {
    for secret in list(api, name).await?.iter().filter(|secret| label(secret, "owner") == Some(NEW_OWNER)) {
        delete(api, &path(secret), secret).await?;
    }
    Ok(())
}

pub(super) async fn delete(api: &Api, path: &str, live: &Value) -> Result<(), ApiError> {
    let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": live["metadata"]["uid"]}});
    match api.json(Call::with_body(Method::DELETE, path, &options)).await {
        Ok(_) | Err(ApiError { code: 404, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
