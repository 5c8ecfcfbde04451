//! The Cluster kind: what Git says of a member. What is observed of a member is its [`ClusterStatus`].

pub use super::cluster_status::{
    ApiEnablement, ApiResource, Apis, Capacity, ClusterStatus, Condition, FreeNodes, GradeCount, NodeClass,
    NodeSummary, Quota, ResourceSummary, Scale,
};

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::check_label_value;
use super::quantity::{Quantity, Resources};
use super::taint::{Taint, check_taints};
use crate::allow_list::plain_url;
use crate::problem::{Findings, Location, Validate};
use crate::time::Timestamp;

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
    /// For a cluster that Git does not declare, the namespace of its Cluster API object.
    pub discovered_in: Option<String>,
}

impl Cluster {
    /// Whether a connection that was made for this Cluster is as good for `other`.
    pub fn is_reached_like(&self, other: &Self) -> bool {
        let has_same_address = self.context == other.context
            && self.discovered_in == other.discovered_in
            && self.spec.api_endpoint == other.spec.api_endpoint
            && self.spec.proxy_url == other.spec.proxy_url
            && self.spec.insecure_skip_tls_verification == other.spec.insecure_skip_tls_verification;
        let has_same_credentials = self.spec.secret_ref == other.spec.secret_ref
            && self.spec.impersonator_secret_ref == other.spec.impersonator_secret_ref;
        let admits_same_agents = match (self.is_pull(), other.is_pull()) {
            (false, false) => true,
            (true, true) => self.spec.id == other.spec.id && self.agents_since() == other.agents_since(),
            _ => false,
        };
        has_same_address && has_same_credentials && admits_same_agents
    }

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
        if let Some(lowest) = models.first_mut() {
            for range in &mut lowest.ranges {
                range.min = Quantity(0);
            }
        }
        if let Some(highest) = models.last_mut() {
            for range in &mut highest.ranges {
                range.max = Quantity::MAX;
            }
        }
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
        for (lower, upper) in models.iter().zip(models.iter().skip(1)) {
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
        if let Some(secret) = &self.secret_ref {
            secret.validate("spec.secretRef", findings);
        }
        if let Some(secret) = &self.impersonator_secret_ref {
            secret.validate("spec.impersonatorSecretRef", findings);
        }
        if !self.proxy_header.is_empty() {
            let hint = "put proxy credentials in the kubeconfig's proxy-url";
            findings.warning("spec.proxyHeader", "this field has no effect", hint);
        }
        let needs_secret = [
            ("apiEndpoint", !self.api_endpoint.is_empty()),
            ("proxyURL", !self.proxy_url.is_empty()),
            ("insecureSkipTLSVerification", self.insecure_skip_tls_verification),
        ];
        for (field, is_set) in needs_secret {
            if is_set && self.secret_ref.is_none() {
                let hint = "without secretRef, the kubeconfig context says how to connect";
                findings.warning(format!("spec.{field}"), "this field has no effect", hint);
            }
        }
    }
}

impl Validate for ClusterSpec {
    fn validate(&self, findings: &mut Findings) {
        let has_secret = self.secret_ref.is_some() || self.impersonator_secret_ref.is_some();
        match self.sync_mode {
            Some(SyncMode::Pull) if has_secret => {
                let cause = "a Pull cluster's agent has its own credentials";
                findings.error("spec.syncMode", cause, "remove the secretRefs");
            }
            Some(_) => {}
            None => findings.error("spec", "syncMode is required", "add `syncMode: Push`"),
        }
        if self.id.len() > 128_000 {
            findings.error("spec.id", "longer than 128000 characters", "remove it");
        }
        check_label_value("spec.provider", &self.provider, findings);
        check_label_value("spec.region", &self.region, findings);
        for zone in self.zones() {
            check_label_value("spec.zones", zone, findings);
        }
        if !self.zone.is_empty() && !self.zones.is_empty() {
            findings.error("spec.zone", "zone and zones are both set", "keep only `zones`");
        }
        check_taints("spec.taints", &self.taints, findings);
        self.validate_connection(findings);
        self.validate_models(findings);
    }
}
