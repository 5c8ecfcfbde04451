//! The digest of a placement, which bindings and the stamps on members' objects store.
//!
//! A workload is scheduled again when this digest changes, so the JSON that is hashed here is format. The types below
//! fix that JSON for the planner's own types. The rest are serialised in Karmada's schema, in the order of their
//! fields: a field that is added to one of those must be skipped when it has its default.

use serde::Serialize;

use super::affinity::ClusterAffinity;
use super::placement::{AffinityTerm, Placement, StaticWeight, Strategy};
use crate::digest::Digest;

#[derive(Serialize)]
struct StoredTerm<'a> {
    name: &'a str,
    affinity: &'a ClusterAffinity,
    overflow: Vec<StoredTerm<'a>>,
}

impl<'a> From<&'a AffinityTerm> for StoredTerm<'a> {
    fn from(term: &'a AffinityTerm) -> Self {
        Self { name: &term.name, affinity: &term.affinity, overflow: term.overflow.iter().map(Self::from).collect() }
    }
}

#[derive(Serialize)]
enum StoredStrategy<'a> {
    Duplicated,
    StaticWeight(&'a [StaticWeight]),
    DynamicWeight,
    Aggregated,
}

impl<'a> From<Strategy<'a>> for StoredStrategy<'a> {
    fn from(strategy: Strategy<'a>) -> Self {
        match strategy {
            Strategy::Duplicated => Self::Duplicated,
            Strategy::StaticWeight(weights) => Self::StaticWeight(weights),
            Strategy::DynamicWeight => Self::DynamicWeight,
            Strategy::Aggregated => Self::Aggregated,
        }
    }
}

/// `term` is the affinity that the workload is scheduled by. A change to another term does not move the workload.
pub(crate) fn placement_digest(placement: &Placement, term: &AffinityTerm) -> String {
    let constraints = (&placement.cluster_tolerations, placement.enforced_spread(), &placement.workload_affinity);
    Digest::of(&(StoredTerm::from(term), StoredStrategy::from(placement.strategy()), constraints)).short()
}
