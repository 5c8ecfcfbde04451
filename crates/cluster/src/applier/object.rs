//! Questions about one Kubernetes object that need nothing but the object.

use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::marks;
use flotilla_core::json::{annotation, label};
use serde_json::Value;

/// Whether someone has asked Flotilla not to write to this live object.
pub fn is_paused(object: &Value) -> bool {
    annotation(object, marks::PAUSED).or(label(object, marks::PAUSED)).is_some_and(|value| value != "false")
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_claim(kind: &GroupKind) -> bool {
    kind.pair() == ("", "PersistentVolumeClaim")
}
