//! A policy's `placement`: which clusters qualify, and how replicas are shared among them.
//!
//! Most of these types are hashed into a stored digest. See `placement_digest.rs` before adding a field.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::affinity::{ClusterAffinity, FieldSelector};
use super::cluster::Cluster;
use super::names::{check_label_key, is_label_key};
use super::selector::LabelSelector;
use super::taint::Toleration;
use crate::problem::Findings;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Placement {
    pub cluster_affinity: Option<ClusterAffinity>,
    pub cluster_affinities: Vec<AffinityTerm>,
    pub cluster_tolerations: Vec<Toleration>,
    pub spread_constraints: Vec<SpreadConstraint>,
    pub replica_scheduling: Option<ReplicaScheduling>,
    pub workload_affinity: WorkloadAffinity,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "InlineTerm")]
pub struct AffinityTerm {
    pub name: String,
    pub affinity: ClusterAffinity,
    pub overflow: Vec<AffinityTerm>,
}

impl AffinityTerm {
    /// `taken` has the names that this term must not repeat, and gains the term's own.
    fn validate<'a>(&'a self, path: &str, taken: &mut Vec<&'a str>, findings: &mut Findings) {
        if self.name.len() > 32 || !is_label_key(&self.name) {
            findings.error(path, "affinityName is missing or not valid", "use 1 to 32 characters, as in a label key");
        } else if taken.contains(&self.name.as_str()) {
            findings.error(path, format!("affinityName `{}` is used twice", self.name), "rename one");
        }
        taken.push(&self.name);
        self.affinity.validate(path, findings);
    }
}

/// The form in files. Serde cannot both flatten a struct and refuse unknown fields.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct InlineTerm {
    affinity_name: String,
    label_selector: Option<LabelSelector>,
    field_selector: Option<FieldSelector>,
    cluster_names: Vec<String>,
    exclude: Vec<String>,
    overflow_affinities: Vec<AffinityTerm>,
}

impl From<InlineTerm> for AffinityTerm {
    fn from(term: InlineTerm) -> Self {
        let InlineTerm { affinity_name, label_selector, field_selector, cluster_names, exclude, overflow_affinities } =
            term;
        let affinity = ClusterAffinity { label_selector, field_selector, cluster_names, exclude };
        Self { name: affinity_name, affinity, overflow: overflow_affinities }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpreadField {
    Cluster,
    Region,
    Zone,
    Provider,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub spread_by_field: Option<SpreadField>,
    pub spread_by_label: String,
    pub min_groups: u32,
    pub max_groups: u32,
}

impl SpreadConstraint {
    /// `None` when spreading by label.
    pub fn field(&self) -> Option<SpreadField> {
        match self.spread_by_field {
            None if self.spread_by_label.is_empty() => Some(SpreadField::Cluster),
            field => field,
        }
    }

    pub fn min(&self) -> usize {
        self.min_groups.max(1) as usize
    }

    pub fn max(&self) -> usize {
        if self.max_groups == 0 { usize::MAX } else { self.max_groups as usize }
    }

    /// The group that a cluster counts for, if it has one.
    pub fn group_of<'a>(&self, cluster: &'a Cluster) -> Option<&'a str> {
        let group = match self.field() {
            Some(SpreadField::Cluster) => &cluster.name,
            Some(SpreadField::Region) => &cluster.spec.region,
            Some(SpreadField::Provider) => &cluster.spec.provider,
            Some(SpreadField::Zone) => cluster.spec.zones().first()?,
            None => return cluster.label(&self.spread_by_label),
        };
        (!group.is_empty()).then_some(group)
    }

    /// What messages call one group.
    pub(crate) fn noun(&self) -> String {
        match self.field() {
            Some(field) => format!("{field:?}").to_lowercase(),
            None => format!("`{}` label value", self.spread_by_label),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SchedulingType {
    Duplicated,
    #[default]
    Divided,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DivisionPreference {
    #[default]
    Weighted,
    Aggregated,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DynamicWeight {
    AvailableReplicas,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ReplicaScheduling {
    pub replica_scheduling_type: SchedulingType,
    pub replica_division_preference: DivisionPreference,
    pub weight_preference: Option<WeightPreference>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WeightPreference {
    pub static_weight_list: Vec<StaticWeight>,
    pub dynamic_weight: Option<DynamicWeight>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct StaticWeight {
    pub target_cluster: ClusterAffinity,
    pub weight: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkloadAffinity {
    pub affinity: Option<WorkloadGroup>,
    pub anti_affinity: Option<WorkloadGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkloadGroup {
    pub group_by_label_key: String,
}

/// How replicas are shared, once the fields of `replicaScheduling` are read together.
#[derive(Clone, Copy, Debug)]
pub enum Strategy<'a> {
    Duplicated,
    StaticWeight(&'a [StaticWeight]),
    DynamicWeight,
    Aggregated,
}

impl Strategy<'_> {
    pub(crate) fn divides(self) -> bool {
        !matches!(self, Self::Duplicated)
    }

    pub(crate) fn follows_capacity(self) -> bool {
        matches!(self, Self::DynamicWeight | Self::Aggregated)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Duplicated => "Duplicated",
            Self::StaticWeight(_) => "Divided by static weight",
            Self::DynamicWeight => "Divided by free capacity",
            Self::Aggregated => "Aggregated",
        }
    }
}

impl Placement {
    pub fn strategy(&self) -> Strategy<'_> {
        let Some(scheduling) = &self.replica_scheduling else { return Strategy::Duplicated };
        if scheduling.replica_scheduling_type == SchedulingType::Duplicated {
            return Strategy::Duplicated;
        }
        if scheduling.replica_division_preference == DivisionPreference::Aggregated {
            return Strategy::Aggregated;
        }
        match &scheduling.weight_preference {
            Some(weights) if weights.dynamic_weight.is_some() => Strategy::DynamicWeight,
            Some(weights) => Strategy::StaticWeight(&weights.static_weight_list),
            None => Strategy::StaticWeight(&[]),
        }
    }

    /// The constraints that limit selection. Static weights overrule them, except for `weightPreference: {}`.
    pub(crate) fn enforced_spread(&self) -> &[SpreadConstraint] {
        let has_preference = self.replica_scheduling.as_ref().is_some_and(|s| s.weight_preference.is_some());
        match self.strategy() {
            Strategy::StaticWeight(weights) if !weights.is_empty() || !has_preference => &[],
            _ => &self.spread_constraints,
        }
    }

    /// Whether it may leave out a cluster that qualifies, by a spread constraint or for an earlier affinity.
    pub(crate) fn picks_among_clusters(&self) -> bool {
        self.cluster_affinities.len() > 1 || !self.enforced_spread().is_empty()
    }

    /// The affinities to try, in order. There is always at least one.
    pub fn terms(&self) -> Vec<AffinityTerm> {
        if self.cluster_affinities.is_empty() {
            return vec![AffinityTerm {
                affinity: self.cluster_affinity.clone().unwrap_or_default(),
                ..Default::default()
            }];
        }
        self.cluster_affinities.clone()
    }

    pub fn validate(&self, findings: &mut Findings) {
        if let Some(affinity) = &self.cluster_affinity {
            affinity.validate("spec.placement.clusterAffinity", findings);
            if !self.cluster_affinities.is_empty() {
                let cause = "clusterAffinity and clusterAffinities are both set";
                findings.error("spec.placement.clusterAffinities", cause, "keep one of the two");
            }
        }
        self.validate_terms(findings);
        for (index, toleration) in self.cluster_tolerations.iter().enumerate() {
            toleration.validate(&format!("spec.placement.clusterTolerations[{index}]"), findings);
        }
        self.validate_spread(findings);
        self.validate_weights(findings);
        let WorkloadAffinity { affinity, anti_affinity } = &self.workload_affinity;
        let path = "spec.placement.workloadAffinity";
        for group in [affinity, anti_affinity].into_iter().flatten() {
            check_label_key(path, &group.group_by_label_key, findings);
        }
        if affinity.is_some() && affinity == anti_affinity {
            findings.error(path, "affinity and antiAffinity group by the same label", "use two different keys");
        }
    }

    fn validate_terms(&self, findings: &mut Findings) {
        let mut names = Vec::new();
        for (index, term) in self.cluster_affinities.iter().enumerate() {
            let path = format!("spec.placement.clusterAffinities[{index}]");
            term.validate(&path, &mut names, findings);
            let path = format!("{path}.overflowAffinities");
            let mut tiers = vec![term.name.as_str()];
            for (index, tier) in term.overflow.iter().enumerate() {
                let path = format!("{path}[{index}]");
                tier.validate(&path, &mut tiers, findings);
                if !tier.overflow.is_empty() {
                    findings.error(path, "overflow cannot be nested", "list the tiers side by side");
                }
            }
            if !term.overflow.is_empty() && term.affinity == ClusterAffinity::default() {
                findings.error(&path, "the primary affinity already matches every cluster", "narrow it");
            }
            if !term.overflow.is_empty() && !self.strategy().follows_capacity() {
                findings.error(path, "overflow needs a division by capacity", "use dynamicWeight or Aggregated");
            }
        }
    }

    fn validate_spread(&self, findings: &mut Findings) {
        let all = &self.spread_constraints;
        let root = "spec.placement.spreadConstraints";
        for (index, constraint) in all.iter().enumerate() {
            let path = format!("{root}[{index}]");
            if !constraint.spread_by_label.is_empty() {
                check_label_key(&path, &constraint.spread_by_label, findings);
                if constraint.spread_by_field.is_some() {
                    findings.error(&path, "spreadByField and spreadByLabel are both set", "make them two constraints");
                }
            }
            if constraint.max() < constraint.min() {
                findings.error(&path, "maxGroups is below minGroups", "raise maxGroups, or leave it out for no limit");
            }
            if all[..index].iter().any(|earlier| earlier.noun() == constraint.noun()) {
                findings.error(path, format!("two constraints spread by {}", constraint.noun()), "merge them");
            }
        }
        let fields = || all.iter().filter_map(SpreadConstraint::field);
        if fields().next().is_some() && fields().all(|field| field != SpreadField::Cluster) {
            let hint = "add `- spreadByField: cluster` with its own minGroups and maxGroups";
            findings.error(root, "spreading by a field needs a constraint on clusters too", hint);
        }
        if !all.is_empty() && self.enforced_spread().is_empty() {
            let cause = "minGroups and maxGroups have no effect with static weights";
            findings.warning(root, cause, "use dynamicWeight, Aggregated or `weightPreference: {}`");
        }
    }

    fn validate_weights(&self, findings: &mut Findings) {
        let Some(weights) = self.replica_scheduling.as_ref().and_then(|s| s.weight_preference.as_ref()) else { return };
        let root = "spec.placement.replicaScheduling.weightPreference";
        for (index, rule) in weights.static_weight_list.iter().enumerate() {
            let path = format!("{root}.staticWeightList[{index}]");
            rule.target_cluster.validate(&format!("{path}.targetCluster"), findings);
            if rule.weight == 0 {
                findings.error(
                    format!("{path}.weight"),
                    "a weight must be at least 1",
                    "remove the rule to give nothing",
                );
            }
        }
        match self.strategy() {
            strategy @ (Strategy::Duplicated | Strategy::Aggregated) => {
                findings.warning(root, format!("weights have no effect when {}", strategy.name()), "remove them")
            }
            Strategy::DynamicWeight if !weights.static_weight_list.is_empty() => {
                findings.warning(root, "staticWeightList has no effect beside dynamicWeight", "remove one of the two")
            }
            _ => {}
        }
    }
}
