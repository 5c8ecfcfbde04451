//! What a template refers to, and so takes along to its clusters.

use serde::{Deserialize, Serialize};

use crate::api::is_default;
use crate::api::selector::LabelSelector;

/// In the form that Karmada's scripts and webhooks return.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependency {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
}

impl Dependency {
    pub(super) fn is_complete(&self) -> bool {
        let names_objects = !self.name.is_empty() || self.label_selector.is_some();
        !self.api_version.is_empty() && !self.kind.is_empty() && names_objects
    }
}
