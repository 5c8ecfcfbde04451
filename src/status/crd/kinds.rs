//! Stored format: the three flotilla.dev kinds, and their CustomResourceDefinitions.
//!
//! The names of the fields and of [`Kind`]'s variants must not change. The doc comments of the types that derive
//! `JsonSchema` become descriptions in the CRDs.

use std::collections::BTreeMap;

use flotilla_core::api::approval::Approval;
use flotilla_core::api::binding::{BindingSpec, BindingStatus, ResourceRef};
use flotilla_core::api::cluster::{ClusterStatus, Condition};
use flotilla_core::api::progress::Decisions;
use flotilla_core::json::{entries, items};
use flotilla_core::published::Summary;
use flotilla_core::published::objects::PublishedSpec;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const API_VERSION: &str = "flotilla.dev/v1alpha1";
/// Every status object has this label, with its fleet's name.
pub const FLEET_LABEL: &str = "flotilla.dev/status-of";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    TemplateBinding,
    MemberCluster,
    FleetSync,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SyncSpec {
    /// Promotions and aborts, which `flotilla rollout` writes.
    pub decisions: Decisions,
    /// What `flotilla approve` writes.
    pub approvals: Vec<Approval>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncStatus {
    #[serde(flatten)]
    pub summary: Summary,
    pub state: String,
    pub conditions: Vec<Condition>,
    /// When any of the fleet's status objects last changed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_change_time: String,
}

#[derive(Serialize, JsonSchema)]
pub struct MemberSpec {
    pub cluster: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MemberStatus {
    /// What Git says of it.
    pub declared: Declared,
    #[serde(flatten)]
    pub observed: ClusterStatus,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Declared {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: PublishedSpec,
}

#[derive(Serialize, JsonSchema)]
pub struct TemplateSpec {
    pub resource: ResourceRef,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TemplateStatus {
    /// Where it runs. It is the `spec` of Karmada's ResourceBinding.
    pub placement: BindingSpec,
    /// The same in a few words.
    pub summary: String,
    #[serde(flatten)]
    pub status: BindingStatus,
}

impl Kind {
    /// In the order of writing, so that a FleetSync is Ready only once the other objects are written.
    pub const ALL: [Self; 3] = [Self::TemplateBinding, Self::MemberCluster, Self::FleetSync];

    pub fn plural(self) -> String {
        format!("{self:?}s").to_lowercase()
    }

    fn short_name(self) -> &'static str {
        match self {
            Self::FleetSync => "fsync",
            Self::MemberCluster => "mcl",
            Self::TemplateBinding => "tb",
        }
    }

    fn properties(self) -> Value {
        match self {
            Self::FleetSync => json!({"spec": schema::<SyncSpec>(), "status": schema::<SyncStatus>()}),
            Self::MemberCluster => json!({"spec": schema::<MemberSpec>(), "status": schema::<MemberStatus>()}),
            Self::TemplateBinding => json!({"spec": schema::<TemplateSpec>(), "status": schema::<TemplateStatus>()}),
        }
    }

    fn printer_columns(self) -> Value {
        let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
        let condition =
            |name: &str, kind: &str| column(name, &format!(".status.conditions[?(@.type==\"{kind}\")].status"));
        let ready = condition("Ready", "Ready");
        let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        match self {
            Self::FleetSync => {
                json!([ready, column("State", ".status.state"), column("Commit", ".status.commit"), age])
            }
            Self::MemberCluster => {
                let mode = column("Mode", ".status.declared.spec.syncMode");
                json!([ready, mode, column("Version", ".status.kubernetesVersion"), age])
            }
            Self::TemplateBinding => {
                json!([ready, condition("Applied", "FullyApplied"), column("Placement", ".status.summary"), age])
            }
        }
    }

    fn definition(self) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{}.flotilla.dev", self.plural()),
                "annotations": {"helm.sh/resource-policy": "keep"},
            },
            "spec": {
                "group": "flotilla.dev",
                "scope": "Namespaced",
                "names": {
                    "kind": format!("{self:?}"),
                    "plural": self.plural(),
                    "shortNames": [self.short_name()],
                    "categories": ["flotilla"],
                },
                "versions": [{
                    "name": "v1alpha1",
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": self.printer_columns(),
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": self.properties()}},
                }],
            },
        })
    }
}

/// As a stream of YAML documents.
pub fn definitions() -> String {
    Kind::ALL.iter().map(|kind| format!("---\n{}", flotilla_core::yaml::write(&kind.definition()))).collect()
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(settings.into_generator().into_root_schema_for::<T>().as_value())
}

/// Kubernetes wants one type for each field. Enums stay open, so that a release can add to them.
fn structural(schema: &Value) -> Value {
    let mut choices = items(&schema["oneOf"]).iter().chain(items(&schema["anyOf"]));
    let mut result = if let Some(name) = type_name(schema) {
        json!({"type": name})
    } else if let Some(choice) = choices.find(|choice| choice["type"] != "null") {
        structural(choice)
    } else {
        json!({"x-kubernetes-preserve-unknown-fields": true})
    };
    for (key, value) in entries(schema) {
        result[key] = match key.as_str() {
            "properties" => entries(value).map(|(name, field)| (name.clone(), structural(field))).collect(),
            "items" => structural(value),
            "additionalProperties" if *value != false => structural(value),
            "description" => value.clone(),
            _ => continue,
        };
    }
    result
}

/// `type` is one name or a list of names. This is the first that is not `null`.
fn type_name(schema: &Value) -> Option<&str> {
    let names = match &schema["type"] {
        Value::Array(names) => names.as_slice(),
        name => std::slice::from_ref(name),
    };
    names.iter().filter_map(Value::as_str).find(|name| *name != "null")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generated_definitions_are_current() {
        crate::assert_generated("deploy/helm/flotilla/files/crds.yaml", &super::definitions());
    }
}
