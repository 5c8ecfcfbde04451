//! Which clusters may run a template. The order is fixed, so a cluster's reason never changes by itself.

use super::Request;
use crate::api::affinity::Mismatch;
use crate::api::cluster::Cluster;
use crate::api::placement::AffinityTerm;
use crate::api::taint::Taint;
use crate::plan::Inputs;
use crate::plan::fleet::Member;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("{0}")]
    Affinity(Mismatch),
    #[error("has the untolerated taint {0}")]
    Taint(Taint),
    #[error("does not serve {0}")]
    MissingApi(String),
    #[error("has no {0} to spread by")]
    NoSpreadGroup(String),
    #[error("the template was evicted from it")]
    Evicted,
    #[error("the chart renders without it there")]
    NotInChart,
    #[error("is paused")]
    Paused,
    #[error("does not run {0}, which is in its affinity group")]
    ApartFrom(String),
    #[error("runs {0}, which is in its anti-affinity group")]
    Beside(String),
}

impl Reason {
    /// A name for programs.
    pub fn filter(&self) -> &'static str {
        match self {
            Self::Affinity(_) => "ClusterAffinity",
            Self::Taint(_) => "TaintToleration",
            Self::MissingApi(_) => "APIEnablement",
            Self::NoSpreadGroup(_) => "SpreadConstraint",
            Self::Evicted => "ClusterEviction",
            Self::NotInChart => "Chart",
            Self::Paused => "Paused",
            Self::ApartFrom(_) => "WorkloadAffinity",
            Self::Beside(_) => "WorkloadAntiAffinity",
        }
    }
}

type Filter = fn(&Inputs, &Request, &Member) -> Option<Reason>;

const FILTERS: [Filter; 4] = [taints, api, spread_group, barred];

/// The cluster's overflow tier, if it passes the affinity and every filter.
pub fn check(inputs: &Inputs, request: &Request, member: &Member) -> Result<usize, Reason> {
    let overflows = request.facts.workload.is_some();
    let tier = if overflows {
        tier_of(request.term, member.cluster)
    } else {
        request.term.affinity.check(member.cluster).map(|()| 0)
    };
    let tier = tier.map_err(Reason::Affinity)?;
    FILTERS.iter().find_map(|filter| filter(inputs, request, member)).map_or(Ok(tier), Err)
}

pub fn tier_of(term: &AffinityTerm, cluster: &Cluster) -> Result<usize, Mismatch> {
    let overflow =
        |mismatch| term.overflow.iter().position(|tier| tier.affinity.matches(cluster)).map(|i| i + 1).ok_or(mismatch);
    term.affinity.check(cluster).map(|()| 0).or_else(overflow)
}

/// Taints and missing APIs only turn newcomers away. Leaving a cluster is failover's decision.
fn is_newcomer(request: &Request, member: &Member) -> bool {
    !request.run.previous.contains_key(member.name())
}

fn taints(inputs: &Inputs, request: &Request, member: &Member) -> Option<Reason> {
    let tolerations = &request.placement.cluster_tolerations;
    // A toleration that has run out would let a template back in only to evict it again.
    let expired =
        || member.evictions(tolerations, &inputs.desired.fleet.failover).find(|(time, _)| *time <= inputs.now);
    let taint = member.taints.iter().find(|taint| taint.repels(tolerations)).or_else(|| Some(expired()?.1));
    taint.filter(|_| is_newcomer(request, member)).cloned().map(Reason::Taint)
}

fn api(_: &Inputs, request: &Request, member: &Member) -> Option<Reason> {
    let (api_version, kind) = (request.template.api_version(), &request.template.identity.kind.kind);
    let is_missing = is_newcomer(request, member)
        && !request.promised_api.is_some_and(|clusters| clusters.contains(member.name()))
        && member.status.apis.serves(api_version, kind) == Some(false);
    is_missing.then(|| Reason::MissingApi(format!("{api_version} {kind}")))
}

fn spread_group(_: &Inputs, request: &Request, member: &Member) -> Option<Reason> {
    let lacking =
        request.placement.spread_constraints.iter().find(|constraint| constraint.group_of(member.cluster).is_none());
    lacking.map(|constraint| Reason::NoSpreadGroup(constraint.noun()))
}

fn barred(_: &Inputs, request: &Request, member: &Member) -> Option<Reason> {
    request.barred.get(member.name()).cloned()
}
