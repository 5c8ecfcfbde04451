//! ResourceRegistry: which of the members' objects are kept for search.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::affinity::ClusterAffinity;
use super::cluster::SecretRef;
use super::is_default;
use super::names::{is_api_version, is_dns_label, is_kind};
use crate::problem::{Findings, Validate};

pub const API_VERSION: &str = "search.karmada.io/v1alpha1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RegistrySpec {
    pub target_cluster: ClusterAffinity,
    pub resource_selectors: Vec<KindSelector>,
    #[serde(skip_serializing_if = "is_default")]
    pub backend_store: BackendStore,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KindSelector {
    pub api_version: String,
    pub kind: String,
    /// Empty for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct BackendStore {
    pub open_search: Option<OpenSearch>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OpenSearch {
    pub addresses: Vec<String>,
    /// A Secret with `username` and `password`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
}

impl Validate for RegistrySpec {
    fn validate(&self, findings: &mut Findings) {
        self.target_cluster.validate("spec.targetCluster", findings);
        if self.resource_selectors.is_empty() {
            findings.error("spec", "resourceSelectors is required", "list at least one apiVersion and kind");
        }
        for (index, selector) in self.resource_selectors.iter().enumerate() {
            let path = format!("spec.resourceSelectors[{index}]");
            if !is_api_version(&selector.api_version) || !is_kind(&selector.kind) {
                findings.error(path, "not an apiVersion and a kind", "for example `apps/v1` and `Deployment`");
            } else if !selector.namespace.is_empty() && !is_dns_label(&selector.namespace) {
                findings.error(format!("{path}.namespace"), "not a namespace's name", "name one, or leave it out");
            }
        }
        let Some(OpenSearch { addresses, secret_ref }) = &self.backend_store.open_search else { return };
        let is_site = |address: &String| {
            crate::allow_list::plain_url(address).is_some_and(|url| ["http", "https"].contains(&url.scheme()))
        };
        if addresses.is_empty() || !addresses.iter().all(is_site) {
            let hint = "write https://host:port, and put the login in secretRef";
            findings.error("spec.backendStore.openSearch.addresses", "not a list of plain URLs", hint);
        }
        if let Some(secret) = secret_ref {
            secret.validate("spec.backendStore.openSearch.secretRef", findings);
        }
    }
}
