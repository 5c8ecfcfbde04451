//! Taints and tolerations, for clusters and for nodes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::names::{check_label_key, check_label_value};
use crate::problem::Findings;
use crate::time::Timestamp;

pub(crate) const NOT_READY: &str = "cluster.karmada.io/not-ready";
pub const UNSCHEDULABLE: &str = "cluster.karmada.io/unschedulable";
pub(crate) const UNREACHABLE: &str = "cluster.karmada.io/unreachable";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    pub effect: Effect,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub time_added: Option<Timestamp>,
}

impl Taint {
    pub fn new(key: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: String::new(), effect, time_added: None }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// Whether Flotilla sets this taint from a cluster's readiness.
    pub(crate) fn is_about_readiness(&self) -> bool {
        self.key == NOT_READY || self.key == UNREACHABLE
    }

    /// Whether the taint keeps away a workload that has these tolerations.
    pub(crate) fn repels(&self, tolerations: &[Toleration]) -> bool {
        self.effect != Effect::PreferNoSchedule && !tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.name())
    }
}

pub(super) fn check_taints(path: &str, taints: &[Taint], findings: &mut Findings) {
    for (index, taint) in taints.iter().enumerate() {
        let path = format!("{path}[{index}]");
        check_label_key(&path, &taint.key, findings);
        check_label_value(&path, &taint.value, findings);
        if taints[..index].iter().any(|earlier| earlier.is_same(taint)) {
            findings.error(path, format!("taint {taint} repeats a key and effect"), "remove one of the two");
        }
    }
}

/// Operator and effect are text, since Kubernetes gives the empty string a meaning for both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    #[serde(skip_serializing_if = "is_default")]
    pub operator: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    #[serde(skip_serializing_if = "is_default")]
    pub effect: String,
    #[serde(skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let effect_matches = self.effect.is_empty() || self.effect == taint.effect.name();
        let key_matches = self.key.is_empty() || self.key == taint.key;
        let value_matches = self.operator == "Exists" || self.value == taint.value;
        effect_matches && key_matches && value_matches
    }

    pub fn validate(&self, path: &str, findings: &mut Findings) {
        if !self.key.is_empty() {
            check_label_key(path, &self.key, findings);
        }
        match self.operator.as_str() {
            "Exists" if self.value.is_empty() => {}
            "Exists" => findings.error(path, "operator Exists takes no value", "remove `value`, or use Equal"),
            "" | "Equal" if self.key.is_empty() => findings.error(
                path,
                "a toleration with no key needs operator Exists",
                "add `key` or `operator: Exists`",
            ),
            "" | "Equal" => check_label_value(path, &self.value, findings),
            other => findings.error(path, format!("`{other}` is not a toleration operator"), "use Equal or Exists"),
        }
        if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&self.effect.as_str()) {
            let cause = format!("`{}` is not an effect", self.effect);
            findings.error(path, cause, "use NoSchedule, PreferNoSchedule or NoExecute");
        }
        if self.toleration_seconds.is_some() && self.effect != "NoExecute" {
            findings.error(path, "tolerationSeconds needs effect NoExecute", "add `effect: NoExecute`");
        }
    }
}
