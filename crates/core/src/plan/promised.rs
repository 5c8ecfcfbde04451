//! The APIs that a release can count on before a cluster serves them: those of the CRDs that it depends on.
//!
//! A chart may refuse a cluster that lacks another chart's CRD. Its objects wait for that CRD anyway, so it is rendered
//! as the cluster will be by then.

use std::collections::HashSet;
use std::sync::Arc;

use crate::api::cluster::Scale;
use crate::api::identity::GroupKind;
use crate::api::object::{Head, Object};
use crate::desired::{Desired, Release, Template};
use crate::json::text;

/// What a release names in `flotilla.dev/depends-on`, and what the releases among those name in turn.
#[derive(Default)]
pub struct Foundations<'a> {
    pub releases: Vec<&'a Arc<Release>>,
    pub crds: Vec<&'a Arc<Template>>,
}

impl<'a> Foundations<'a> {
    pub fn of(written: &'a Desired, release: &'a Release) -> Self {
        let crd = GroupKind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        let mut found = Self::default();
        let mut seen = HashSet::new();
        let mut pending = vec![release];
        while let Some(dependant) = pending.pop() {
            for wanted in dependant.template.prerequisites() {
                for identity in wanted.identities(&crd) {
                    found.crds.extend(written.templates_of(&identity));
                }
                for identity in wanted.identities(&release.template.identity.kind) {
                    for other in written.releases_of(&identity) {
                        if seen.insert(Arc::as_ptr(other)) {
                            found.releases.push(other);
                            pending.push(other);
                        }
                    }
                }
            }
        }
        found
    }
}

/// Each API as `group/version` and as `group/version/Kind`. Empty for an object that is not a CRD.
pub fn apis_defined_by(object: &Object) -> Vec<String> {
    let mut apis = Vec::new();
    if object.kind() != "CustomResourceDefinition" {
        return apis;
    }
    for (api_version, _) in Scale::defined_by(object) {
        apis.push(format!("{api_version}/{}", text(&object["spec"]["names"]["kind"])));
        apis.push(api_version);
    }
    apis
}
