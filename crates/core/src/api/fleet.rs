//! The Fleet kind: settings for a whole repository.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::identity::group_of;
use super::notification::Receiver;
use super::propagation::PurgeMode;
use super::selector::ResourceSelector;
use crate::json::is_pointer;
use crate::problem::{Findings, Validate};
use crate::time::Period;

const RECEIVER_LIMIT: usize = 50;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FleetSpec {
    pub failover: FailoverSettings,
    pub descheduler: DeschedulerSettings,
    pub moves: MoveSettings,
    pub ignored_fields: Vec<IgnoredFields>,
    #[serde(rename = "skippedAPIs")]
    pub skipped_apis: Vec<String>,
    // With none stated, `kube-.*` is skipped in files.
    #[schemars(with = "Vec<NamePattern>")]
    pub skipped_namespaces: Option<Vec<NamePattern>>,
    pub notifications: Vec<Receiver>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FailoverSettings {
    pub enabled: bool,
    pub failure_threshold: Period,
    recovery_threshold: Option<Period>,
    pub eviction_timeout: Period,
    pub evictions_per_minute: u32,
    pub purge_mode: PurgeMode,
    pub failback: bool,
    failback_after: Option<Period>,
}

impl Default for FailoverSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            failure_threshold: Period::seconds(30),
            recovery_threshold: None,
            eviction_timeout: Period::seconds(300),
            evictions_per_minute: 30,
            purge_mode: PurgeMode::Gracefully,
            failback: false,
            failback_after: None,
        }
    }
}

impl FailoverSettings {
    pub(crate) fn recovery_threshold(&self) -> Period {
        self.recovery_threshold.unwrap_or(self.failure_threshold)
    }

    pub(crate) fn failback_after(&self) -> Period {
        self.failback_after.unwrap_or(self.eviction_timeout)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DeschedulerSettings {
    pub enabled: bool,
    pub unschedulable_for: Period,
}

impl Default for DeschedulerSettings {
    fn default() -> Self {
        Self { enabled: true, unschedulable_for: Period::seconds(300) }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MoveSettings {
    pub make_before_break: bool,
    pub stuck_after: Period,
}

impl Default for MoveSettings {
    fn default() -> Self {
        Self { make_before_break: true, stuck_after: Period::seconds(600) }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct IgnoredFields {
    pub resource_selectors: Vec<ResourceSelector>,
    pub paths: Vec<String>,
}

/// A regular expression that must match a whole name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct NamePattern(#[schemars(with = "String")] Regex);

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        Regex::new(&format!("^(?:{pattern})$"))
            .map(Self)
            .map_err(|_| format!("`{pattern}` is not a regular expression"))
    }
}

/// Who wants an API or a namespace kept from members.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Skip {
    /// Flotilla, for what gets into a repository by exporting a cluster.
    BuiltIn,
    /// The Fleet.
    Stated,
}

impl FleetSpec {
    pub(crate) fn skips_namespace(&self, namespace: &str) -> Option<Skip> {
        if namespace.is_empty() {
            return None;
        }
        if self.skipped_namespaces.iter().flatten().any(|pattern| pattern.0.is_match(namespace)) {
            return Some(Skip::Stated);
        }
        let is_karmadas =
            matches!(namespace, "karmada-system" | "karmada-cluster") || namespace.starts_with("karmada-es-");
        let is_kubernetes_own = self.skipped_namespaces.is_none() && namespace.starts_with("kube-");
        (is_karmadas || is_kubernetes_own).then_some(Skip::BuiltIn)
    }

    /// Entries are `group`, `group/version`, `group/version/KindA,KindB` or `v1/Kind`.
    pub(crate) fn skips_api(&self, api_version: &str, kind: &str) -> Option<Skip> {
        let covers = |entry: &str| {
            let kinds = entry.strip_prefix(api_version).and_then(|rest| rest.strip_prefix('/'));
            entry == api_version
                || entry == group_of(api_version)
                || kinds.is_some_and(|kinds| kinds.split(',').any(|listed| listed == kind))
        };
        if self.skipped_apis.iter().any(|entry| covers(entry)) {
            return Some(Skip::Stated);
        }
        ["events.k8s.io", "v1/Event", "coordination.k8s.io/v1"].into_iter().any(covers).then_some(Skip::BuiltIn)
    }

    fn validate_receivers(&self, findings: &mut Findings) {
        for (index, receiver) in self.notifications.iter().enumerate() {
            let path = format!("spec.notifications[{index}]");
            receiver.validate(&path, findings);
            let earlier = &self.notifications[..index.min(RECEIVER_LIMIT)];
            if index == RECEIVER_LIMIT || earlier.iter().any(|other| other.name == receiver.name) {
                let cause = format!("there can be {RECEIVER_LIMIT} receivers, each with its own name");
                findings.error(path, cause, "rename or remove it");
            }
        }
    }
}

impl Validate for FleetSpec {
    fn validate(&self, findings: &mut Findings) {
        self.validate_receivers(findings);
        if self.failover.evictions_per_minute == 0 {
            let hint = "to evict nothing, disable failover";
            findings.error("spec.failover.evictionsPerMinute", "must be at least 1", hint);
        }
        if self.failover.purge_mode == PurgeMode::Never {
            let cause = "cluster failover has no purge mode Never";
            findings.error("spec.failover.purgeMode", cause, "use Gracefully or Directly");
        }
        for (index, entry) in self.skipped_apis.iter().enumerate() {
            let has_bad_part = entry.split(['/', ',']).any(|part| part.is_empty() || part.contains(' '));
            if entry.split('/').count() > 3 || has_bad_part {
                let hint = "write group, group/version, group/version/KindA,KindB or v1/Kind";
                findings.error(format!("spec.skippedAPIs[{index}]"), format!("`{entry}` names no API"), hint);
            }
        }
        for (index, ignored) in self.ignored_fields.iter().enumerate() {
            ignored.validate(&format!("spec.ignoredFields[{index}]"), findings);
        }
    }
}

impl IgnoredFields {
    fn validate(&self, path: &str, findings: &mut Findings) {
        if self.resource_selectors.is_empty() {
            findings.error(path, "the entry selects nothing", "list at least one apiVersion and kind");
        }
        for (index, selector) in self.resource_selectors.iter().enumerate() {
            selector.validate(&format!("{path}.resourceSelectors[{index}]"), findings);
        }
        for (index, pointer) in self.paths.iter().enumerate() {
            if !is_pointer(pointer) || is_reserved(pointer) {
                let hint = "write a JSON Pointer to one field, such as /spec/replicas";
                findings.error(format!("{path}.paths[{index}]"), format!("`{pointer}` cannot be ignored"), hint);
            }
        }
    }
}

/// Whether a pointer covers an object's identity or Flotilla's marks, which Flotilla must always write.
fn is_reserved(pointer: &str) -> bool {
    let identity = ["", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"];
    let covers_marks =
        ["/metadata/labels", "/metadata/annotations"].contains(&pointer) || pointer.contains("/flotilla.dev~1");
    identity.contains(&pointer) || covers_marks
}
