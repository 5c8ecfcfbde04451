//! ClusterTaintPolicy, which taints clusters by their conditions.

use schemars::JsonSchema;
use serde::Deserialize;

use super::affinity::ClusterAffinity;
use super::selector::SelectorOperator;
use super::taint::{Taint, check_taints};
use crate::problem::{Findings, Validate};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ConditionMatch {
    pub condition_type: String,
    pub operator: SelectorOperator,
    pub status_values: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TaintPolicySpec {
    pub target_clusters: ClusterAffinity,
    pub add_on_conditions: Vec<ConditionMatch>,
    pub remove_on_conditions: Vec<ConditionMatch>,
    pub taints: Vec<Taint>,
}

impl Validate for TaintPolicySpec {
    fn validate(&self, findings: &mut Findings) {
        self.target_clusters.validate("spec.targetClusters", findings);
        check_taints("spec.taints", &self.taints, findings);
        if self.taints.is_empty() {
            findings.error("spec.taints", "the policy has no taints", "list at least one");
        }
        let lists = [("addOnConditions", &self.add_on_conditions), ("removeOnConditions", &self.remove_on_conditions)];
        for (field, conditions) in lists {
            for (index, condition) in conditions.iter().enumerate() {
                let path = format!("spec.{field}[{index}]");
                if !matches!(condition.operator, SelectorOperator::In | SelectorOperator::NotIn) {
                    findings.error(&path, "a condition cannot use this operator", "use In or NotIn");
                }
                if !["Ready", "CompleteAPIEnablements"].contains(&condition.condition_type.as_str()) {
                    let cause = format!("Flotilla never sets condition `{}`", condition.condition_type);
                    findings.warning(path, cause, "use Ready or CompleteAPIEnablements");
                }
            }
        }
    }
}
