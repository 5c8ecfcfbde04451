//! The three kinds, and their CustomResourceDefinitions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::binding::{BindingSpec, BindingStatus, ResourceRef};
use crate::api::cluster::{ClusterStatus, Condition};
use crate::api::json::{entries, items};
use crate::api::progress::Decisions;
use crate::status::Summary;
use crate::status::objects::PublishedSpec;

pub const API_VERSION: &str = "flotilla.dev/v1alpha1";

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
    /// In the order of writing, so that a FleetSync that is Ready vouches for the rest.
    pub const ALL: [Self; 3] = [Self::TemplateBinding, Self::MemberCluster, Self::FleetSync];

    pub fn plural(self) -> String {
        format!("{self:?}s").to_lowercase()
    }

    fn definition(self) -> Value {
        let holds = |kind: &str| format!(".status.conditions[?(@.type==\"{kind}\")].status");
        let (short_name, [spec, status], columns) = match self {
            Self::FleetSync => (
                "fsync",
                [schema::<SyncSpec>(), schema::<SyncStatus>()],
                vec![("Ready", holds("Ready")), ("State", ".status.state".into()), ("Commit", ".status.commit".into())],
            ),
            Self::MemberCluster => (
                "mcl",
                [schema::<MemberSpec>(), schema::<MemberStatus>()],
                vec![
                    ("Ready", holds("Ready")),
                    ("Mode", ".status.declared.spec.syncMode".into()),
                    ("Version", ".status.kubernetesVersion".into()),
                ],
            ),
            Self::TemplateBinding => (
                "tb",
                [schema::<TemplateSpec>(), schema::<TemplateStatus>()],
                vec![
                    ("Ready", holds("Ready")),
                    ("Applied", holds("FullyApplied")),
                    ("Placement", ".status.summary".into()),
                ],
            ),
        };
        let columns = columns.into_iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
        let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.flotilla.dev", self.plural()), "annotations": {"helm.sh/resource-policy": "keep"}},
            "spec": {
                "group": "flotilla.dev",
                "scope": "Namespaced",
                "names": {"kind": format!("{self:?}"), "plural": self.plural(), "shortNames": [short_name], "categories": ["flotilla"]},
                "versions": [{
                    "name": "v1alpha1",
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns.chain([age]).collect::<Vec<_>>(),
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
                }],
            },
        })
    }
}

/// As a stream of YAML documents.
pub fn definitions() -> String {
    Kind::ALL.iter().map(|kind| format!("---\n{}", crate::load::yaml::write(&kind.definition()))).collect()
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(settings.into_generator().into_root_schema_for::<T>().as_value())
}

/// Kubernetes wants one type for each field. Enums stay open, so that a release can add to them.
fn structural(schema: &Value) -> Value {
    let choices = items(&schema["oneOf"]).iter().chain(items(&schema["anyOf"]));
    let own_type =
        std::iter::once(&schema["type"]).chain(items(&schema["type"])).find(|it| it.is_string() && *it != "null");
    let mut made = match (own_type, choices.clone().find(|choice| choice["type"] != "null")) {
        (Some(own), _) => json!({"type": own}),
        (None, Some(choice)) => structural(choice),
        (None, None) => json!({"x-kubernetes-preserve-unknown-fields": true}),
    };
    for (key, value) in entries(schema) {
        made[key] = match key.as_str() {
            "properties" => entries(value).map(|(name, field)| (name.clone(), structural(field))).collect(),
            "items" => structural(value),
            "additionalProperties" if *value != false => structural(value),
            "description" => value.clone(),
            _ => continue,
        };
    }
    made
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generated_definitions_are_current() {
        crate::assert_generated("deploy/helm/flotilla/files/crds.yaml", &super::definitions());
    }
}
