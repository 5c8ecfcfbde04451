//! PropagationPolicy, ClusterPropagationPolicy and WorkloadRebalancer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::check_label_key;
use super::placement::Placement;
use super::selector::ResourceSelector;
use crate::jsonpath::JsonPath;
use crate::problem::{Findings, Validate};

pub(crate) const DEFAULT_SCHEDULER: &str = "default-scheduler";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PropagationSpec {
    pub resource_selectors: Vec<ResourceSelector>,
    pub priority: i32,
    pub preemption: Preemption,
    pub propagate_deps: bool,
    pub association: bool,
    pub placement: Placement,
    pub dependent_overrides: Vec<String>,
    pub scheduler_name: String,
    pub conflict_resolution: ConflictResolution,
    pub activation_preference: Option<ActivationPreference>,
    pub suspension: Suspension,
    pub preserve_resources_on_deletion: bool,
    pub schedule_priority: Option<SchedulePriority>,
    pub failover: Failover,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Preemption {
    #[default]
    Never,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum ConflictResolution {
    #[default]
    Abort,
    Overwrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ActivationPreference {
    Lazy,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Suspension {
    pub dispatching: bool,
    pub dispatching_on_clusters: SuspendedClusters,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SuspendedClusters {
    pub cluster_names: Vec<String>,
}

impl Suspension {
    pub fn covers(&self, cluster: &str) -> bool {
        self.dispatching || self.dispatching_on_clusters.cluster_names.iter().any(|name| name == cluster)
    }

    pub fn covers_any(&self) -> bool {
        self.dispatching || !self.dispatching_on_clusters.cluster_names.is_empty()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SchedulePriority {
    pub priority_class_source: String,
    pub priority_class_name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PurgeMode {
    #[default]
    Gracefully,
    Directly,
    Never,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Failover {
    pub application: Option<ApplicationFailover>,
    pub cluster: Option<ClusterFailover>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ApplicationFailover {
    pub decision_conditions: DecisionConditions,
    pub purge_mode: PurgeMode,
    pub grace_period_seconds: Option<u32>,
    pub state_preservation: StatePreservation,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DecisionConditions {
    pub toleration_seconds: u32,
}

impl Default for DecisionConditions {
    fn default() -> Self {
        Self { toleration_seconds: 300 }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterFailover {
    pub purge_mode: PurgeMode,
    pub state_preservation: StatePreservation,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StatePreservation {
    pub rules: Vec<PreservationRule>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PreservationRule {
    pub alias_label_name: String,
    pub json_path: String,
}

impl StatePreservation {
    fn validate(&self, path: &str, mode: PurgeMode, findings: &mut Findings) {
        let path = format!("{path}.statePreservation");
        for (index, rule) in self.rules.iter().enumerate() {
            let path = format!("{path}.rules[{index}]");
            check_label_key(&path, &rule.alias_label_name, findings);
            if JsonPath::parse(&rule.json_path).is_none() {
                let hint = r#"pick one value of the status, as in {.job.id} or {.list[?(@.type=="X")].id}"#;
                findings.error(path, format!("jsonPath `{}` is not supported", rule.json_path), hint);
            }
        }
        if !self.rules.is_empty() && mode != PurgeMode::Directly {
            let hint = "set `purgeMode: Directly`, so that two copies never share the state";
            findings.warning(path, "state is not preserved in this purge mode", hint);
        }
    }
}

impl PropagationSpec {
    pub(crate) fn propagates_dependencies(&self) -> bool {
        let is_import =
            |s: &ResourceSelector| s.kind == "ServiceImport" && s.api_version == "multicluster.x-k8s.io/v1alpha1";
        self.propagate_deps || self.resource_selectors.iter().any(is_import)
    }

    pub(crate) fn is_lazy(&self) -> bool {
        self.activation_preference.is_some()
    }

    fn validate_failover(&self, findings: &mut Findings) {
        if let Some(application) = &self.failover.application {
            let path = "spec.failover.application";
            if !self.propagates_dependencies() {
                findings.error(path, "application failover needs propagateDeps", "add `propagateDeps: true`");
            }
            match application.grace_period_seconds {
                Some(0) => findings.error(path, "gracePeriodSeconds must be above 0", "or use `purgeMode: Directly`"),
                Some(_) if application.purge_mode != PurgeMode::Gracefully => {
                    findings.error(path, "gracePeriodSeconds needs `purgeMode: Gracefully`", "remove it")
                }
                _ => {}
            }
            application.state_preservation.validate(path, application.purge_mode, findings);
        }
        if let Some(cluster) = &self.failover.cluster {
            let path = "spec.failover.cluster";
            if cluster.purge_mode == PurgeMode::Never {
                findings.error(path, "cluster failover has no purge mode Never", "use Gracefully or Directly");
            }
            cluster.state_preservation.validate(path, cluster.purge_mode, findings);
        }
    }
}

impl Validate for PropagationSpec {
    fn validate(&self, findings: &mut Findings) {
        if self.resource_selectors.is_empty() {
            findings.error(
                "spec.resourceSelectors",
                "the policy selects nothing",
                "list at least one apiVersion and kind",
            );
        }
        for (index, selector) in self.resource_selectors.iter().enumerate() {
            let path = format!("spec.resourceSelectors[{index}]");
            selector.validate_allowing_any_kind(&path, findings);
            if self.preemption == Preemption::Always && selector.name.is_empty() {
                let hint = "add a name, or remove `preemption`: the best match always wins";
                findings.error(path, "`preemption: Always` needs a name in every selector", hint);
            }
        }
        if self.association {
            findings.warning("spec.association", "this field has no effect", "use `propagateDeps: true`");
        }
        if self.suspension.dispatching && !self.suspension.dispatching_on_clusters.cluster_names.is_empty() {
            findings.error(
                "spec.suspension",
                "dispatching and dispatchingOnClusters are both set",
                "keep one of the two",
            );
        }
        if self.schedule_priority.as_ref().is_some_and(|priority| priority.priority_class_source != "KubePriorityClass")
        {
            findings.error("spec.schedulePriority.priorityClassSource", "unknown source", "use KubePriorityClass");
        }
        self.placement.validate(findings);
        self.validate_failover(findings);
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RebalancerSpec {
    pub workloads: Vec<WorkloadRef>,
    pub ttl_seconds_after_finished: Option<u32>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkloadRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub namespace: String,
}

impl Validate for RebalancerSpec {
    fn validate(&self, findings: &mut Findings) {
        if self.workloads.is_empty() {
            findings.error("spec.workloads", "no workload is listed", "list at least one");
        }
        if self.ttl_seconds_after_finished.is_some() {
            let hint = "Flotilla never edits your branch: delete the file when you like";
            findings.warning("spec.ttlSecondsAfterFinished", "this field has no effect", hint);
        }
    }
}
