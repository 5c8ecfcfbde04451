//! One of the two sides that a preview compares.

use crate::api::identity::Identity;
use crate::desired::Desired;
use crate::plan::{Plan, Work};

#[derive(Clone, Copy)]
pub(super) struct Revision<'a> {
    pub desired: &'a Desired,
    pub plan: &'a Plan,
}

impl<'a> Revision<'a> {
    pub fn declares(self, identity: &Identity) -> bool {
        !self.desired.templates_of(identity).is_empty()
    }

    pub fn binds(self, identity: &Identity) -> bool {
        self.plan.bindings_of(identity).next().is_some()
    }

    pub fn work(self, cluster: &str, identity: &Identity) -> Option<&'a Work> {
        self.plan.clusters.get(cluster)?.work_set.works.get(identity).map(AsRef::as_ref)
    }
}
