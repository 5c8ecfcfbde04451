//! Choosing clusters by their names, labels and locations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::selector::{Expression, LabelSelector, SelectorOperator};
use crate::problem::Findings;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FieldSelector {
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterAffinity {
    pub label_selector: Option<LabelSelector>,
    pub field_selector: Option<FieldSelector>,
    pub cluster_names: Vec<String>,
    pub exclude: Vec<String>,
}

/// The part of an affinity that a cluster fails.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Mismatch {
    #[error("listed in exclude")]
    Excluded,
    #[error("labels do not match labelSelector")]
    Labels,
    #[error("{0} does not match fieldSelector")]
    Field(String),
    #[error("not in clusterNames")]
    NotNamed,
}

impl ClusterAffinity {
    pub fn matches(&self, cluster: &Cluster) -> bool {
        self.check(cluster).is_ok()
    }

    /// Names the first part of the affinity that the cluster fails.
    pub fn check(&self, cluster: &Cluster) -> Result<(), Mismatch> {
        if self.exclude.contains(&cluster.name) {
            return Err(Mismatch::Excluded);
        }
        if self.label_selector.as_ref().is_some_and(|selector| !selector.matches(|key| cluster.label(key))) {
            return Err(Mismatch::Labels);
        }
        for expression in self.field_selector.iter().flat_map(|selector| &selector.match_expressions) {
            let values = match expression.key.as_str() {
                "provider" => std::slice::from_ref(&cluster.spec.provider),
                "region" => std::slice::from_ref(&cluster.spec.region),
                _ => cluster.spec.zones(),
            };
            let listed = values.iter().any(|value| !value.is_empty() && expression.values.contains(value));
            if listed != (expression.operator == SelectorOperator::In) {
                return Err(Mismatch::Field(expression.key.clone()));
            }
        }
        if !self.cluster_names.is_empty() && !self.cluster_names.contains(&cluster.name) {
            return Err(Mismatch::NotNamed);
        }
        Ok(())
    }

    pub fn validate(&self, path: &str, findings: &mut Findings) {
        if let Some(selector) = &self.label_selector {
            selector.validate(&format!("{path}.labelSelector"), findings);
        }
        for (index, expression) in self.field_selector.iter().flat_map(|s| &s.match_expressions).enumerate() {
            let path = format!("{path}.fieldSelector.matchExpressions[{index}]");
            if !["provider", "region", "zone"].contains(&expression.key.as_str()) {
                let cause = format!("clusters have no field `{}`", expression.key);
                findings.error(&path, cause, "use provider, region or zone, or a labelSelector");
            }
            if !matches!(expression.operator, SelectorOperator::In | SelectorOperator::NotIn) {
                findings.error(path, "a fieldSelector cannot use this operator", "use In or NotIn");
            }
        }
    }
}
