//! [`Desired`]: everything that one valid revision asks for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::chart::ClusterRender;
use super::config::{Configured, OverridePolicy, Policy, RolloutPolicy};
use super::lists::are_same;
use super::template::{Release, RenderedRelease, Template};
use crate::api::cluster::Cluster;
use crate::api::fleet::FleetSpec;
use crate::api::identity::{GroupKind, Identity};
use crate::api::interpreter::{CustomizationSpec, Webhooks};
use crate::api::propagation::RebalancerSpec;
use crate::api::registry::RegistrySpec;
use crate::api::services::SharedServiceSpec;
use crate::api::taint_policy::TaintPolicySpec;
use crate::digest::Digest;
use crate::problem::Problem;

/// Whether each kind that members serve is namespaced.
pub type Scopes = HashMap<GroupKind, bool>;

/// Every list is in order of identity.
#[derive(Clone, Default)]
pub struct Desired {
    pub templates: Vec<Arc<Template>>,
    pub releases: Vec<Arc<Release>>,
    /// Empty until the releases are expanded, which also adds their objects to `templates`.
    pub rendered_releases: Vec<Arc<RenderedRelease>>,
    pub clusters: Vec<Arc<Cluster>>,
    pub fleet: FleetSpec,
    pub fleet_digest: Digest,
    pub policies: Vec<Arc<Policy>>,
    pub overrides: Vec<Arc<OverridePolicy>>,
    pub rollouts: Vec<Arc<RolloutPolicy>>,
    pub taint_policies: Vec<Arc<Configured<TaintPolicySpec>>>,
    pub rebalancers: Vec<Arc<Configured<RebalancerSpec>>>,
    pub customizations: Vec<Arc<Configured<CustomizationSpec>>>,
    pub webhooks: Vec<Arc<Configured<Webhooks>>>,
    pub registries: Vec<Arc<Configured<RegistrySpec>>>,
    pub shared_services: Vec<Arc<Configured<SharedServiceSpec>>>,
    /// What members had said of the kinds whose scope the repository does not settle.
    pub assumed_scopes: BTreeMap<GroupKind, Option<bool>>,
    /// Warnings and notices.
    pub problems: Vec<Problem>,
}

impl Desired {
    /// Whether assembling with these scopes would give the same.
    pub fn agrees_with(&self, scopes: &Scopes) -> bool {
        self.assumed_scopes.iter().all(|(kind, assumed)| scopes.get(kind) == assumed.as_ref())
    }

    /// Whether some chart has yet to be fetched or rendered.
    pub fn is_rendering(&self) -> bool {
        let mut renders = self.rendered_releases.iter().flat_map(|rendered| rendered.clusters.values());
        renders.any(|render| matches!(render, ClusterRender::Pending))
    }

    /// The version of the `helm` that has rendered the releases. `None` if it has rendered none.
    pub fn helm_version(&self) -> Option<&str> {
        let mut renders = self.rendered_releases.iter().flat_map(|rendered| rendered.clusters.values());
        renders.find_map(|render| render.done()?.helm_version.as_deref())
    }

    /// Whether some chart's objects are not known for some cluster.
    pub fn has_unrendered(&self) -> bool {
        let mut renders = self.rendered_releases.iter().flat_map(|rendered| rendered.clusters.values());
        renders.any(|render| render.done().is_none())
    }

    /// All variants of one identity.
    pub fn templates_of(&self, identity: &Identity) -> &[Arc<Template>] {
        let start = self.templates.partition_point(|template| template.identity < *identity);
        let length = self.templates[start..].iter().take_while(|template| template.identity == *identity).count();
        &self.templates[start..start + length]
    }

    /// All variants of one release.
    pub(crate) fn releases_of(&self, identity: &Identity) -> &[Arc<Release>] {
        let rest = &self.releases[self.releases.partition_point(|release| release.template.identity < *identity)..];
        &rest[..rest.partition_point(|release| release.template.identity == *identity)]
    }

    pub(crate) fn crds(&self) -> &[Arc<Template>] {
        let crd = ("apiextensions.k8s.io", "CustomResourceDefinition");
        let start = self.templates.partition_point(|template| template.identity.kind.pair() < crd);
        let end = self.templates.partition_point(|template| template.identity.kind.pair() <= crd);
        &self.templates[start..end]
    }

    /// Whether the scripts, webhooks and CRDs, from which an interpreter is made, are the very same.
    pub fn is_interpreted_like(&self, other: &Self) -> bool {
        are_same(&self.customizations, &other.customizations)
            && are_same(&self.webhooks, &other.webhooks)
            && are_same(self.crds(), other.crds())
    }

    /// The templates, then the HelmReleases themselves.
    pub(super) fn templates_and_releases(&self) -> impl Iterator<Item = &Arc<Template>> {
        self.templates.iter().chain(self.releases.iter().map(|release| &release.template))
    }
}
