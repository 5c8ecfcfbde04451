//! Reading credentials out of a Kubernetes Secret, and making a kubeconfig of them.

use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

/// The name of the context in a [`single_context_kubeconfig`].
pub(super) const ONLY_CONTEXT: &str = "member";

/// One value of a Secret without the spaces around it, if that is text and not empty.
pub fn secret_value(secret: &Secret, key: &str) -> Option<String> {
    let bytes = &secret.data.as_ref()?.get(key)?.0;
    let value = str::from_utf8(bytes).ok()?.trim();
    if value.is_empty() { None } else { Some(value.to_owned()) }
}

/// [`secret_value`] for a Secret that is still JSON.
pub fn secret_text(secret: &Value, key: &str) -> Option<String> {
    secret_value(&Secret::deserialize(secret).ok()?, key)
}

pub(super) fn single_context_kubeconfig(cluster: &Value, user: &Value) -> Value {
    json!({
        "clusters": [{"name": ONLY_CONTEXT, "cluster": cluster}],
        "users": [{"name": ONLY_CONTEXT, "user": user}],
        "contexts": [{"name": ONLY_CONTEXT, "context": {"cluster": ONLY_CONTEXT, "user": ONLY_CONTEXT}}],
    })
}
