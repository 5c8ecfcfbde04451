//! The Cluster kind: what Git says of a member, and what is observed of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::allow_list::plain_url;
use super::identity::group_of;
use super::is_default;
use super::json::{items, text};
use super::names::check_label_value;
use super::problem::{Findings, Location, Validate};
use super::quantity::{Quantity, Resources};
use super::taint::{Taint, check_taints};
use super::time::Timestamp;

pub const API_VERSION: &str = "cluster.karmada.io/v1alpha1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The kubeconfig context to use.
    pub context: String,
    pub spec: ClusterSpec,
    pub at: Location,
    /// For one that Git does not declare, the namespace of its Cluster API object.
    pub discovered_in: Option<String>,
}

impl Cluster {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn is_pull(&self) -> bool {
        self.spec.sync_mode == Some(SyncMode::Pull)
    }

    pub fn agents_since(&self) -> Option<Timestamp> {
        self.annotations.get(super::marks::AGENTS_SINCE)?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, Serialize)]
pub enum SyncMode {
    Push,
    Pull,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

impl SecretRef {
    pub fn validate(&self, path: &str, findings: &mut Findings) {
        if !super::names::is_dns_label(&self.namespace) || !super::names::is_dns_subdomain(&self.name) {
            findings.error(path, "not a Secret's namespace and name", "give both, in lower case");
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterSpec {
    pub id: String,
    pub sync_mode: Option<SyncMode>,
    pub api_endpoint: String,
    pub secret_ref: Option<SecretRef>,
    pub impersonator_secret_ref: Option<SecretRef>,
    #[serde(rename = "insecureSkipTLSVerification")]
    pub insecure_skip_tls_verification: bool,
    #[serde(rename = "proxyURL")]
    pub proxy_url: String,
    pub proxy_header: BTreeMap<String, String>,
    pub provider: String,
    pub region: String,
    pub zone: String,
    pub zones: Vec<String>,
    pub taints: Vec<Taint>,
    pub resource_models: Vec<ResourceModel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourceModel {
    #[serde(default)]
    pub grade: u32,
    pub ranges: Vec<ModelRange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelRange {
    pub name: String,
    #[serde(default)]
    pub min: Quantity,
    #[serde(default)]
    pub max: Quantity,
}

impl ClusterSpec {
    pub fn zones(&self) -> &[String] {
        if self.zone.is_empty() { &self.zones } else { std::slice::from_ref(&self.zone) }
    }

    /// The stated models by grade, opened at both ends.
    fn normalised_models(&self) -> Vec<ResourceModel> {
        let mut models = self.resource_models.clone();
        models.sort_by_key(|model| model.grade);
        models.first_mut().into_iter().flat_map(|m| &mut m.ranges).for_each(|range| range.min = Quantity(0));
        models.last_mut().into_iter().flat_map(|m| &mut m.ranges).for_each(|range| range.max = Quantity::MAX);
        models
    }

    /// Each grade with the least that a node of that grade has free, ascending. Karmada's nine if none are stated.
    pub fn grades(&self) -> Vec<(u32, Resources)> {
        if self.resource_models.is_empty() {
            let minima = [(0, 0), (1, 4), (2, 16), (4, 32), (8, 64), (16, 128), (32, 256), (64, 512), (128, 1024)];
            let resources = |(cpu, gi): (i64, i64)| {
                Resources::from([("cpu".into(), Quantity::units(cpu)), ("memory".into(), Quantity::units(gi << 30))])
            };
            return (0..).zip(minima.map(resources)).collect();
        }
        let minima = |model: ResourceModel| model.ranges.into_iter().map(|range| (range.name, range.min)).collect();
        self.normalised_models().into_iter().map(|model| (model.grade, minima(model))).collect()
    }

    fn validate_models(&self, findings: &mut Findings) {
        let models = self.normalised_models();
        let mut fail = |cause: String| {
            findings.error("spec.resourceModels", cause, "grades must list the same resources, in adjoining ranges")
        };
        for model in &models {
            for range in model.ranges.iter().filter(|range| range.max <= range.min) {
                fail(format!("grade {}: max of {} is not above its min", model.grade, range.name));
            }
        }
        for pair in models.windows(2) {
            let (lower, upper) = (&pair[0], &pair[1]);
            if lower.grade == upper.grade {
                fail(format!("grade {} is listed twice", upper.grade));
            } else if !lower.ranges.iter().map(|r| &r.name).eq(upper.ranges.iter().map(|r| &r.name)) {
                fail(format!("grades {} and {} list different resources", lower.grade, upper.grade));
            } else if lower.ranges.iter().zip(&upper.ranges).any(|(lower, upper)| lower.max != upper.min) {
                fail(format!("grade {} does not start where grade {} ends", upper.grade, lower.grade));
            }
        }
    }

    fn validate_connection(&self, findings: &mut Findings) {
        // Neither URL is quoted: it may hold a password.
        if !self.api_endpoint.is_empty() && plain_url(&self.api_endpoint).is_none() {
            let hint = "write https://host:port, with no user, query or fragment";
            findings.error("spec.apiEndpoint", "not a plain URL", hint);
        }
        let is_proxy = |url: url::Url| ["http", "https", "socks5"].contains(&url.scheme());
        if !self.proxy_url.is_empty() && !plain_url(&self.proxy_url).is_some_and(is_proxy) {
            let hint = "write http://, https:// or socks5:// and a host, with no credentials";
            findings.error("spec.proxyURL", "not a proxy URL", hint);
        }
        for (field, secret) in
            [("secretRef", &self.secret_ref), ("impersonatorSecretRef", &self.impersonator_secret_ref)]
        {
            secret.iter().for_each(|secret| secret.validate(&format!("spec.{field}"), findings));
        }
        let unused =
            [("proxyHeader", !self.proxy_header.is_empty(), "put proxy credentials in the kubeconfig's proxy-url")];
        let needs_secret = [
            ("apiEndpoint", !self.api_endpoint.is_empty()),
            ("proxyURL", !self.proxy_url.is_empty()),
            ("insecureSkipTLSVerification", self.insecure_skip_tls_verification),
        ];
        let hint = "without secretRef, the kubeconfig context says how to connect";
        let without_secret = needs_secret.map(|(field, set)| (field, set && self.secret_ref.is_none(), hint));
        for (field, _, hint) in unused.into_iter().chain(without_secret).filter(|(_, set, _)| *set) {
            findings.warning(format!("spec.{field}"), "this field has no effect", hint);
        }
    }
}

impl Validate for ClusterSpec {
    fn validate(&self, findings: &mut Findings) {
        match self.sync_mode {
            Some(SyncMode::Push) => {}
            Some(SyncMode::Pull) if self.secret_ref.is_some() || self.impersonator_secret_ref.is_some() => findings
                .error("spec.syncMode", "a Pull cluster's agent has its own credentials", "remove the secretRefs"),
            Some(SyncMode::Pull) => {}
            None => findings.error("spec", "syncMode is required", "add `syncMode: Push`"),
        }
        if self.id.len() > 128_000 {
            findings.error("spec.id", "longer than 128000 characters", "remove it");
        }
        check_label_value("spec.provider", &self.provider, findings);
        check_label_value("spec.region", &self.region, findings);
        self.zones().iter().for_each(|zone| check_label_value("spec.zones", zone, findings));
        if !self.zone.is_empty() && !self.zones.is_empty() {
            findings.error("spec.zone", "zone and zones are both set", "keep only `zones`");
        }
        check_taints("spec.taints", &self.taints, findings);
        self.validate_connection(findings);
        self.validate_models(findings);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: None,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub kubernetes_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Who paused the cluster, and why.
    #[serde(skip_serializing_if = "is_default")]
    pub paused: Option<String>,
    #[serde(flatten)]
    pub capacity: Capacity,
    #[serde(flatten)]
    pub apis: Apis,
}

impl ClusterStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Known not to be ready. A cluster that was never observed is neither ready nor down.
    pub fn is_down(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| !ready.holds())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Apis {
    #[serde(skip_serializing_if = "is_default")]
    pub api_enablements: Vec<ApiEnablement>,
    /// Groups whose discovery failed: neither present nor absent.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_api_groups: Vec<String>,
}

impl Apis {
    /// `None` if it is not known.
    pub fn serves(&self, api_version: &str, kind: &str) -> Option<bool> {
        let mut versions = self.api_enablements.iter().filter(|api| api.group_version == api_version);
        let listed = versions.any(|api| api.resources.iter().any(|resource| resource.kind == kind));
        let unknown =
            self.api_enablements.is_empty() || self.unknown_api_groups.iter().any(|g| g == group_of(api_version));
        (listed || !unknown).then_some(listed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiEnablement {
    pub group_version: String,
    pub resources: Vec<ApiResource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApiResource {
    pub name: String,
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespaced: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub scale: Option<Scale>,
}

/// A CRD's `scale` subresource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scale {
    pub spec_replicas_path: String,
    pub status_replicas_path: String,
}

impl Scale {
    /// The subresource of each served version of a CRD, by apiVersion.
    pub fn defined_by(crd: &Value) -> impl Iterator<Item = (String, Option<Self>)> {
        let served = items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
        served.map(|version| {
            let api_version = format!("{}/{}", text(&crd["spec"]["group"]), text(&version["name"]));
            (api_version, Self::deserialize(&version["subresources"]["scale"]).ok())
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    #[serde(skip_serializing_if = "is_default")]
    pub node_summary: Option<NodeSummary>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_summary: Option<ResourceSummary>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_classes: Option<Vec<NodeClass>>,
    /// Label keys that set single nodes apart, which classes leave out. Selectors on them are assumed to match.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted_node_labels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub quotas: Vec<Quota>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSummary {
    pub total_num: u32,
    pub ready_num: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSummary {
    pub allocatable: Resources,
    pub allocated: Resources,
    pub allocating: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub allocatable_modelings: Vec<GradeCount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GradeCount {
    pub grade: u32,
    pub count: u32,
}

/// Nodes with the same labels and taints. A cordon shows as the taint that Kubernetes gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeClass {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// Summed over the class.
    pub allocatable: Resources,
    pub nodes: Vec<FreeNodes>,
}

/// `count` nodes that each have `free` unrequested.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FreeNodes {
    pub count: u32,
    pub free: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Quota {
    pub namespace: String,
    pub name: String,
    /// The quota counts only pods whose priority class matches these.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_classes: Vec<super::selector::Expression>,
    pub hard: Resources,
    pub free: Resources,
}
