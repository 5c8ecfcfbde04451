//! A problem's object as it is stored and printed, with the same fields as a held deletion.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::api::identity::{GroupKind, Identity};

/// The group is empty for a core kind, and the namespace for an object that has none.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProblemObject {
    group: Arc<str>,
    kind: Arc<str>,
    namespace: Arc<str>,
    name: Arc<str>,
}

pub fn serialize<S: Serializer>(object: &Option<Arc<Identity>>, serializer: S) -> Result<S::Ok, S::Error> {
    let stored = object.as_deref().cloned().map(|Identity { kind, namespace, name }| ProblemObject {
        group: kind.group,
        kind: kind.kind,
        namespace,
        name,
    });
    stored.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<Identity>>, D::Error> {
    let stored = Option::<ProblemObject>::deserialize(deserializer)?;
    Ok(stored.map(|ProblemObject { group, kind, namespace, name }| {
        Arc::new(Identity { kind: GroupKind { group, kind }, namespace, name })
    }))
}
