//! OverridePolicy and ClusterOverridePolicy.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::affinity::ClusterAffinity;
use super::names::{check_label_key, check_labels};
use super::selector::ResourceSelector;
use super::variables::Variables;
use crate::json::{Operator, is_pointer};
use crate::problem::{Findings, Validate};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OverrideSpec {
    pub resource_selectors: Vec<ResourceSelector>,
    override_rules: Vec<Rule>,
    target_cluster: Option<ClusterAffinity>,
    overriders: Overriders,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    target_cluster: Option<ClusterAffinity>,
    overriders: Overriders,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Overriders {
    pub image_overrider: Vec<ImageOverrider>,
    pub command_overrider: Vec<ListOverrider>,
    pub args_overrider: Vec<ListOverrider>,
    pub labels_overrider: Vec<MapOverrider>,
    pub annotations_overrider: Vec<MapOverrider>,
    pub field_overrider: Vec<FieldOverrider>,
    pub plaintext: Vec<Plaintext>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ImageComponent {
    Registry,
    Repository,
    Tag,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageOverrider {
    pub predicate: Option<ImagePredicate>,
    pub component: ImageComponent,
    pub operator: Operator,
    #[serde(default)]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImagePredicate {
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ListOperator {
    Add,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ListOverrider {
    pub container_name: String,
    pub operator: ListOperator,
    #[serde(default)]
    pub value: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapOverrider {
    pub operator: Operator,
    #[serde(default)]
    pub value: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FieldOverrider {
    pub field_path: String,
    #[serde(default)]
    pub json: Vec<EmbeddedPatch>,
    #[serde(default)]
    pub yaml: Vec<EmbeddedPatch>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct EmbeddedPatch {
    pub sub_path: String,
    pub operator: Operator,
    pub value: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plaintext {
    pub path: String,
    pub operator: Operator,
    #[serde(default)]
    pub value: Value,
}

/// One rule, whichever form the policy uses. `index` is `None` for the older top-level form.
#[derive(Clone, Copy)]
pub struct RuleRef<'a> {
    pub index: Option<usize>,
    pub target: Option<&'a ClusterAffinity>,
    pub overriders: &'a Overriders,
}

impl RuleRef<'_> {
    pub fn path(&self) -> String {
        self.index.map_or("spec".into(), |index| format!("spec.overrideRules[{index}]"))
    }
}

impl OverrideSpec {
    pub fn rules(&self) -> impl Iterator<Item = RuleRef<'_>> {
        let mut rules = Vec::new();
        for (index, rule) in self.override_rules.iter().enumerate() {
            rules.push(RuleRef {
                index: Some(index),
                target: rule.target_cluster.as_ref(),
                overriders: &rule.overriders,
            });
        }
        if rules.is_empty() {
            rules.push(RuleRef { index: None, target: self.target_cluster.as_ref(), overriders: &self.overriders });
        }
        rules.into_iter()
    }
}

impl Validate for OverrideSpec {
    fn validate(&self, findings: &mut Findings) {
        for (index, selector) in self.resource_selectors.iter().enumerate() {
            selector.validate(&format!("spec.resourceSelectors[{index}]"), findings);
        }
        let has_legacy = self.target_cluster.is_some() || self.overriders != Overriders::default();
        if has_legacy && !self.override_rules.is_empty() {
            let cause = "overrideRules cannot stand beside top-level targetCluster or overriders";
            findings.error("spec.overrideRules", cause, "move those into a rule");
        }
        for rule in self.rules() {
            if let Some(target) = rule.target {
                target.validate(&format!("{}.targetCluster", rule.path()), findings);
            }
            rule.overriders.validate(&format!("{}.overriders", rule.path()), findings);
        }
    }
}

const POINTER_HINT: &str = "start with `/`, and write `~1` for a `/` and `~0` for a `~` inside a key";

impl Overriders {
    /// A copy with cluster variables expanded in every value. Paths and keys stay as they are.
    pub fn expanded(&self, variables: &Variables) -> Result<Self, String> {
        let mut expanded = self.clone();
        for overrider in expanded.command_overrider.iter_mut().chain(&mut expanded.args_overrider) {
            for word in &mut overrider.value {
                variables.expand_text(word)?;
            }
        }
        for overrider in expanded.labels_overrider.iter_mut().chain(&mut expanded.annotations_overrider) {
            for value in overrider.value.values_mut() {
                variables.expand_text(value)?;
            }
        }
        for overrider in &mut expanded.image_overrider {
            variables.expand_text(&mut overrider.value)?;
        }
        for overrider in &mut expanded.field_overrider {
            for patch in overrider.json.iter_mut().chain(&mut overrider.yaml) {
                if let Some(value) = &mut patch.value {
                    variables.expand(value)?;
                }
            }
        }
        for patch in &mut expanded.plaintext {
            if is_values_path(&patch.path) {
                variables.expand_values(&mut patch.value)?;
            } else {
                variables.expand(&mut patch.value)?;
            }
        }
        Ok(expanded)
    }

    fn validate(&self, root: &str, findings: &mut Findings) {
        for (index, image) in self.image_overrider.iter().enumerate() {
            if image.predicate.as_ref().is_some_and(|predicate| !predicate.path.starts_with('/')) {
                findings.error(format!("{root}.imageOverrider[{index}].predicate"), "not a JSON Pointer", POINTER_HINT);
            }
        }
        for (index, labels) in self.labels_overrider.iter().enumerate() {
            // What a variable expands to is checked for each cluster.
            let plain = labels
                .value
                .iter()
                .map(|(key, value)| (key.clone(), if value.contains("{{") { String::new() } else { value.clone() }));
            check_labels(&format!("{root}.labelsOverrider[{index}].value"), &plain.collect(), findings);
        }
        for (index, annotations) in self.annotations_overrider.iter().enumerate() {
            for key in annotations.value.keys() {
                check_label_key(&format!("{root}.annotationsOverrider[{index}].value"), &key.to_lowercase(), findings);
            }
        }
        for (index, field) in self.field_overrider.iter().enumerate() {
            field.validate(&format!("{root}.fieldOverrider[{index}]"), findings);
        }
    }
}

impl FieldOverrider {
    fn validate(&self, path: &str, findings: &mut Findings) {
        if !is_pointer(&self.field_path) {
            findings.error(format!("{path}.fieldPath"), "not a JSON Pointer", POINTER_HINT);
        }
        if self.json.is_empty() == self.yaml.is_empty() {
            findings.error(path, "exactly one of json and yaml must be given", "use the format of the embedded text");
        }
        for (format, patches) in [("json", &self.json), ("yaml", &self.yaml)] {
            for (index, patch) in patches.iter().enumerate() {
                let path = format!("{path}.{format}[{index}]");
                if !is_pointer(&patch.sub_path) {
                    findings.error(format!("{path}.subPath"), "not a JSON Pointer", POINTER_HINT);
                }
                match (patch.operator, &patch.value) {
                    (Operator::Remove, Some(_)) => findings.error(path, "remove takes no value", "delete `value`"),
                    (Operator::Add | Operator::Replace, None) => {
                        findings.error(path, "value is required", "add `value`")
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Whether a patch of a HelmRelease at this pointer sets its chart's values.
pub fn is_values_path(pointer: &str) -> bool {
    pointer == "/spec/values" || pointer.starts_with("/spec/values/")
}

/// Whether a patch of a HelmRelease at this pointer changes where its values come from.
pub fn is_values_source_path(pointer: &str) -> bool {
    pointer.starts_with("/spec/valuesFiles") || pointer.starts_with("/spec/valuesFrom")
}
