//! Finds an object by its kind, as Helm's `lookup` does.

use flotilla_core::api::names::{is_api_version, is_path_segment};
use flotilla_core::desired::Lookup;
use flotilla_core::json::{items, text};
use serde_json::Value;

use crate::client::{Api, ApiError, collection_path, encode};

/// The object, or with no name the list. Null if there is none, or if the member does not serve the kind.
pub async fn lookup(api: &Api, wanted: &Lookup) -> Result<Value, ApiError> {
    let Some(path) = path_of(api, wanted).await? else { return Ok(Value::Null) };
    let mut found = api.find(&path).await?.unwrap_or_default();
    if wanted.name.is_empty()
        && let Some(Value::Array(list)) = found.get_mut("items")
    {
        // The server leaves these out of a list's items, and Helm puts them in.
        for item in list.iter_mut().filter_map(Value::as_object_mut) {
            item.insert("apiVersion".into(), wanted.api_version.as_str().into());
            item.insert("kind".into(), wanted.kind.as_str().into());
        }
    }
    Ok(found)
}

/// `None` if there can be no such object. A cluster-scoped kind has no use for the namespace.
pub async fn path_of(api: &Api, wanted: &Lookup) -> Result<Option<String>, ApiError> {
    let Lookup { api_version, kind, namespace, name } = wanted;
    let is_step = |text: &String| text.is_empty() || is_path_segment(text);
    if !is_api_version(api_version) || !is_step(namespace) || !is_step(name) {
        return Ok(None);
    }
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let served = api.find(&format!("/{root}/{api_version}")).await?.unwrap_or_default();
    let is_meant = |resource: &&Value| resource["kind"] == *kind && !text(&resource["name"]).contains('/');
    let Some(resource) = items(&served["resources"]).iter().find(is_meant) else { return Ok(None) };
    let namespace = if resource["namespaced"] == true { namespace.as_str() } else { "" };
    let collection = collection_path(api_version, &encode(text(&resource["name"])), namespace);
    Ok(Some(if name.is_empty() { collection } else { format!("{collection}/{}", encode(name)) }))
}
