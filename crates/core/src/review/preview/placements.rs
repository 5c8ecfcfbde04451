//! How each template's clusters and replica counts change, and the risks in that.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::changes::Change;
use super::revision::Revision;
use super::risks::{Risk, RiskKind};
use crate::api::identity::Identity;
use crate::problem::count;
use crate::review::lists::{listed, shown_shares};

/// Replicas by cluster.
type Shares = BTreeMap<String, u32>;

/// A template whose counts change.
#[derive(Serialize)]
pub(super) struct Workload {
    pub template: String,
    pub before: Shares,
    pub after: Shares,
}

pub(super) fn compare(base: Revision, head: Revision, changes: &[Change], risks: &mut Vec<Risk>) -> Vec<Workload> {
    let templates = base.desired.templates.iter().chain(&head.desired.templates);
    let identities: BTreeSet<_> = templates.map(|template| &template.identity).collect();
    let changed: BTreeSet<_> = changes.iter().map(|change| &change.identity).collect();
    let mut workloads = Vec::new();
    for identity in identities {
        let mut raise = |kind, message: &str| risks.push(Risk { kind, message: format!("{identity}{message}") });
        if let (None, Some(why)) = (scheduling_failure(base, identity), scheduling_failure(head, identity)) {
            raise(RiskKind::NoLongerFits, &format!(": {why}"));
            continue;
        }
        let is_declared = head.declares(identity);
        // A template that is bound but not declared belongs to a chart that does not render, and stays as it is.
        if !is_declared && head.binds(identity) {
            continue;
        }
        let before = shares(base, identity);
        let after = shares_after(head, identity, &before);
        // Only the members know of copies that the base does not place.
        if !is_declared && !changed.contains(identity) {
            raise(RiskKind::Deletion, " wherever an earlier commit has left a copy");
        } else if gains_policy(base, head, identity) && after.len() < head.plan.clusters.len() {
            raise(RiskKind::Deletion, " on any other cluster where an earlier policy has left a copy");
        }
        if is_declared && after.is_empty() && !before.is_empty() {
            let clusters = listed(&Vec::from_iter(before.keys()));
            raise(RiskKind::LostPolicy, &format!(" stays on {clusters}, and gets no more changes"));
            continue;
        }
        // Replicas that only come or only go are scaling, not a move.
        let moved = gained(&before, &after).min(gained(&after, &before));
        if moved > 0 {
            let route = format!("from ({}) to ({})", shown_shares(&before), shown_shares(&after));
            raise(RiskKind::ReplicasMove, &format!(": {}, {route}", count(moved, "replica")));
        }
        if before != after && before.values().chain(after.values()).any(|share| *share > 0) {
            workloads.push(Workload { template: identity.to_string(), before, after });
        }
    }
    workloads
}

fn shares(revision: Revision, identity: &Identity) -> Shares {
    let targets = revision.plan.bindings_of(identity).flat_map(|binding| &binding.spec.clusters);
    targets.map(|target| (target.name.clone(), target.wanted_replicas())).collect()
}

/// Where Flotilla does not write the count, as with an autoscaler, the count stays as it was before.
fn shares_after(head: Revision, identity: &Identity, before: &Shares) -> Shares {
    let mut after = shares(head, identity);
    for (cluster, share) in &mut after {
        let work = head.work(cluster, identity);
        let is_retained =
            work.is_some_and(|work| work.manifest.ignored.iter().any(|pointer| pointer == "/spec/replicas"));
        if is_retained && let Some(retained) = before.get(cluster) {
            *share = *retained;
        }
    }
    after
}

fn scheduling_failure(revision: Revision, identity: &Identity) -> Option<String> {
    revision.plan.bindings_of(identity).find_map(|binding| binding.scheduling_failure()).map(str::to_owned)
}

fn gains_policy(base: Revision, head: Revision, identity: &Identity) -> bool {
    base.declares(identity)
        && !base.binds(identity)
        && head.plan.bindings_of(identity).any(|binding| !binding.spec.policy.is_empty())
}

/// The replicas that clusters gain from `from` to `to`, whatever other clusters lose.
fn gained(from: &Shares, to: &Shares) -> u64 {
    to.iter().map(|(name, share)| u64::from(share.saturating_sub(*from.get(name).unwrap_or(&0)))).sum()
}
