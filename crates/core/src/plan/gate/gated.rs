//! [`Gated`]: what the gate lets happen on one cluster, and what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::brake::BrakeReason;
use crate::api::checkpoint::ApprovalRecord;
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;
use crate::api::release_record::HelmName;
use crate::plan::engine::{Row, Table, Topic};
use crate::plan::output::PlannedDeletion;
use crate::plan::work::Removal;

pub type Gates = Table<ClusterId, Arc<Gated>>;

/// Topics: each object whose work it changes.
#[derive(Default, PartialEq)]
pub struct Gated {
    pub removals: BTreeMap<Identity, Removal>,
    pub held: Vec<(Identity, BrakeReason)>,
    /// Each with what it waits for.
    pub leaving: BTreeMap<Identity, String>,
    pub deletions: Vec<PlannedDeletion>,
    /// The works that may delete their object and create it again.
    pub recreations: BTreeSet<Identity>,
    /// The works that would lose claims, and wait for an approval.
    pub held_scale_downs: BTreeSet<Identity>,
    /// The releases whose removal is due, and starts with these hooks.
    pub pre_delete_hooks: BTreeSet<HelmName>,
    /// The releases that may get new generated values.
    pub regenerations: BTreeSet<HelmName>,
    /// Only the lack of a confirmation has kept something from being deleted.
    pub would_delete: bool,

    // For the member to store, or to look into.
    pub surveys: BTreeSet<Identity>,
    pub claim_source: bool,
    pub braked_total: Option<usize>,
    pub approvals: Option<ApprovalRecord>,
    pub suspended: Option<BTreeSet<String>>,
}

impl Gated {
    /// Puts off a removal that was to happen now.
    pub(super) fn postpone(&mut self, identity: &Identity, awaited: impl FnOnce() -> String) {
        if self.removals.remove(identity).is_some() {
            self.leaving.insert(identity.clone(), awaited());
        }
    }
}

impl Row for Gated {
    fn topics(&self) -> Vec<Topic<'_>> {
        self.recreations.iter().chain(&self.held_scale_downs).map(Topic::Object).collect()
    }
}
