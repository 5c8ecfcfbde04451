//! RolloutPolicy and ClusterRolloutPolicy.

use schemars::JsonSchema;
use serde::Deserialize;

use super::affinity::ClusterAffinity;
use super::cluster::Cluster;
use super::names::is_dns_label;
use super::selector::ResourceSelector;
use super::window::Window;
use crate::problem::{Findings, Validate};
use crate::time::Period;

/// The stage of the clusters that no other has.
const LAST_STAGE: &str = "others";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// With none, it selects every template that no other rollout policy does.
    pub resource_selectors: Vec<ResourceSelector>,
    pub stages: Vec<Stage>,
    /// How long a cluster may take to be healthy.
    pub deadline: Period,
    pub on_failure: OnFailure,
    pub on_unreachable: OnUnreachable,
    pub windows: Vec<Window>,
}

impl Default for RolloutSpec {
    fn default() -> Self {
        Self {
            resource_selectors: Vec::new(),
            stages: Vec::new(),
            deadline: Period::seconds(600),
            on_failure: OnFailure::default(),
            on_unreachable: OnUnreachable::default(),
            windows: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Stage {
    pub name: String,
    #[serde(default)]
    pub cluster_affinity: ClusterAffinity,
    pub max_concurrent: Option<u32>,
    /// How long its clusters must stay healthy.
    #[serde(default)]
    pub soak: Period,
    /// It opens only when someone promotes the change.
    #[serde(default)]
    pub manual: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum OnUnreachable {
    #[default]
    Block,
    Skip,
}

impl RolloutSpec {
    /// The stated stages, and the last one.
    pub(crate) fn all_stages(&self) -> Vec<Stage> {
        let mut stages = self.stages.clone();
        stages.push(Stage { name: LAST_STAGE.into(), ..Stage::default() });
        stages
    }

    /// An index into [`Self::all_stages`].
    pub(crate) fn stage_of(&self, cluster: &Cluster) -> usize {
        self.stages.iter().position(|stage| stage.cluster_affinity.matches(cluster)).unwrap_or(self.stages.len())
    }
}

impl Validate for RolloutSpec {
    fn validate(&self, findings: &mut Findings) {
        for (index, selector) in self.resource_selectors.iter().enumerate() {
            selector.validate(&format!("spec.resourceSelectors[{index}]"), findings);
        }
        if self.stages.is_empty() && self.windows.is_empty() {
            findings.error("spec", "the policy holds nothing back", "give it `stages` or `windows`");
        }
        if self.deadline.0.is_zero() {
            findings.error("spec.deadline", "must be above zero", "leave it out for 10m");
        }
        for (index, stage) in self.stages.iter().enumerate() {
            let path = format!("spec.stages[{index}]");
            let earlier = &self.stages[..index];
            stage.cluster_affinity.validate(&format!("{path}.clusterAffinity"), findings);
            if !is_dns_label(&stage.name) {
                findings.error(format!("{path}.name"), "not a stage's name", "use lower case, digits and `-`");
            } else if stage.name == LAST_STAGE || earlier.iter().any(|other| other.name == stage.name) {
                let hint = format!("rename it; `{LAST_STAGE}` is the stage of the clusters that are in no other");
                findings.error(format!("{path}.name"), format!("`{}` is taken", stage.name), hint);
            }
            if stage.max_concurrent == Some(0) {
                findings.error(format!("{path}.maxConcurrent"), "must be at least 1", "leave it out for no limit");
            }
            if let Some(all) = earlier.iter().find(|other| other.cluster_affinity == ClusterAffinity::default()) {
                findings.error(
                    path,
                    format!("stage `{}` has taken every cluster", all.name),
                    "give that one a clusterAffinity",
                );
            }
        }
        for (index, window) in self.windows.iter().enumerate() {
            window.validate(&format!("spec.windows[{index}]"), findings);
        }
    }
}
