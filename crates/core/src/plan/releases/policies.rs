//! Which policies bear on a release, or on the objects that it renders.

use std::sync::Arc;

use crate::api::cluster::Cluster;
use crate::api::object::Head;
use crate::api::overrides::OverrideSpec;
use crate::api::selector::ResourceSelector;
use crate::desired::{Configured, OverridePolicy, Policy, Release, Render};
use crate::plan::catalog::policy_index::{PolicyIndex, Selects};
use crate::plan::schedule;

pub fn is_for_releases(selector: &ResourceSelector) -> bool {
    selector.kind == "HelmRelease" || selector.is_for_any_kind()
}

/// The policies that name the kind HelmRelease, or every kind.
pub fn for_releases<T: Selects>(all: &[Arc<Configured<T>>]) -> PolicyIndex<T> {
    let names_the_kind = |spec: &T| spec.selectors().iter().any(is_for_releases);
    let mut index = PolicyIndex::default();
    index.update(&Vec::from_iter(all.iter().filter(|policy| names_the_kind(&policy.spec)).cloned()));
    index
}

/// The policies that name the kind. One with no selectors is meant for the chart's objects.
pub fn overrides_of<'a>(index: &'a PolicyIndex<OverrideSpec>, release: &Release) -> Vec<&'a OverridePolicy> {
    let candidates = index.candidates(&release.template).into_iter().map(Arc::as_ref);
    candidates.filter(|policy| !policy.spec.resource_selectors.is_empty()).collect()
}

pub fn may_choose(policy: &Policy, cluster: &Cluster) -> bool {
    policy.spec.placement.terms().iter().any(|term| schedule::tier_of(term, cluster).is_ok())
}

pub fn names_any(policy: &Policy, render: &Render) -> bool {
    policy.spec.resource_selectors.iter().filter(|selector| !selector.name.is_empty()).any(|selector| {
        let mut objects = render.objects.iter().map(|manifest| &manifest.object);
        objects.any(|object| object.name() == selector.name && object.kind() == selector.kind)
    })
}

pub fn may_select_from(policy: &OverridePolicy, render: &Render) -> bool {
    let selectors = &policy.spec.resource_selectors;
    let fits = |selector: &ResourceSelector| {
        let mut objects = render.objects.iter().map(|manifest| &manifest.object);
        objects.any(|object| object.kind() == selector.kind && ["", object.name()].contains(&selector.name.as_str()))
    };
    selectors.is_empty() || selectors.iter().any(fits)
}
