//! What has changed so far in one round, and the kinds of unit that a table can have rows for.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use super::key::{Hashed, Input, Subject, hash_of};
use crate::api::identity::Identity;
use crate::api::ids::{ClusterId, ReleaseId, RolloutId};

/// One object, with all its variants.
pub type ObjectId = Arc<Identity>;

/// A propagation or override policy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PolicyId(pub Arc<Identity>);

#[derive(Default)]
pub struct Changes {
    pub keys: HashSet<Hashed>,
    /// The subjects of those keys.
    pub objects: BTreeSet<ObjectId>,
    pub releases: BTreeSet<ReleaseId>,
    pub rollouts: BTreeSet<RolloutId>,
    pub clusters: BTreeSet<ClusterId>,
    pub policies: BTreeSet<PolicyId>,
}

impl Changes {
    pub fn mark(&mut self, input: Input) {
        self.mark_key(hash_of(input), input.subject());
    }

    pub fn has(&self, input: Input) -> bool {
        self.keys.contains(&hash_of(input))
    }

    pub(super) fn mark_key(&mut self, key: Hashed, subject: Option<Subject>) {
        if !self.keys.insert(key) {
            return;
        }
        // Looking first spares an allocation, since most subjects are known already.
        match subject {
            Some(Subject::Object(identity)) if !self.objects.contains(identity) => {
                self.objects.insert(Arc::new(identity.clone()));
            }
            Some(Subject::Release(name)) if !self.releases.contains(name) => {
                self.releases.insert(name.into());
            }
            Some(Subject::Rollout(name)) if !self.rollouts.contains(name) => {
                self.rollouts.insert(name.into());
            }
            Some(Subject::Cluster(name)) if !self.clusters.contains(name) => {
                self.clusters.insert(name.into());
            }
            Some(Subject::Policy(identity)) => {
                self.policies.insert(PolicyId(Arc::new(identity.clone())));
            }
            _ => {}
        }
    }
}

/// The key of a table's rows.
pub trait Unit: Clone + Ord + Hash + Borrow<Self::Name> {
    /// The borrowed form, for looking a row up.
    type Name: Ord + Hash + ?Sized;

    fn subject(name: &Self::Name) -> Option<Subject<'_>>;

    /// The units that have changed in this round's inputs or earlier stages.
    fn touched(changes: &Changes) -> BTreeSet<Self>;
}

impl Unit for ObjectId {
    type Name = Identity;

    fn subject(identity: &Identity) -> Option<Subject<'_>> {
        Some(Subject::Object(identity))
    }

    fn touched(changes: &Changes) -> BTreeSet<Self> {
        changes.objects.clone()
    }
}

impl Unit for ReleaseId {
    type Name = str;

    fn subject(name: &str) -> Option<Subject<'_>> {
        Some(Subject::Release(name))
    }

    fn touched(changes: &Changes) -> BTreeSet<Self> {
        changes.releases.clone()
    }
}

impl Unit for RolloutId {
    type Name = str;

    fn subject(name: &str) -> Option<Subject<'_>> {
        Some(Subject::Rollout(name))
    }

    fn touched(changes: &Changes) -> BTreeSet<Self> {
        changes.rollouts.clone()
    }
}

impl Unit for ClusterId {
    type Name = str;

    fn subject(name: &str) -> Option<Subject<'_>> {
        Some(Subject::Cluster(name))
    }

    fn touched(changes: &Changes) -> BTreeSet<Self> {
        changes.clusters.clone()
    }
}

impl Unit for PolicyId {
    type Name = Self;

    fn subject(policy: &Self) -> Option<Subject<'_>> {
        Some(Subject::Policy(&policy.0))
    }

    fn touched(changes: &Changes) -> BTreeSet<Self> {
        changes.policies.clone()
    }
}

/// The one row of a table about the whole fleet. Its job runs in every round.
impl Unit for () {
    type Name = Self;

    fn subject((): &Self) -> Option<Subject<'_>> {
        None
    }

    fn touched(_: &Changes) -> BTreeSet<Self> {
        BTreeSet::from([()])
    }
}
