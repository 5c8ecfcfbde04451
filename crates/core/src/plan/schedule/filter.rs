//! Which clusters may run a template. The order is fixed, so a cluster's reason never changes by itself.

use super::attempt::Reason;
use super::request::Request;
use crate::api::affinity::Mismatch;
use crate::api::cluster::Cluster;
use crate::api::placement::AffinityTerm;
use crate::plan::engine::Reads;
use crate::plan::fleet::Member;

type Filter = fn(&Reads, &Request, &Member) -> Option<Reason>;

const FILTERS: [Filter; 4] = [taints, api, spread_group, barred];

/// The cluster's overflow tier, if it passes the affinity and every filter.
pub fn check(cx: &Reads, request: &Request, member: &Member) -> Result<usize, Reason> {
    let overflows = request.workload.is_some();
    let tier = if overflows {
        tier_of(request.term, &member.cluster)
    } else {
        request.term.affinity.check(&member.cluster).map(|()| 0)
    };
    let tier = tier.map_err(Reason::Affinity)?;
    FILTERS.iter().find_map(|filter| filter(cx, request, member)).map_or(Ok(tier), Err)
}

pub fn tier_of(term: &AffinityTerm, cluster: &Cluster) -> Result<usize, Mismatch> {
    let overflow =
        |mismatch| term.overflow.iter().position(|tier| tier.affinity.matches(cluster)).map(|i| i + 1).ok_or(mismatch);
    term.affinity.check(cluster).map(|()| 0).or_else(overflow)
}

/// Taints and missing APIs only turn newcomers away. Leaving a cluster is failover's decision.
fn is_newcomer(request: &Request, member: &Member) -> bool {
    !request.run.previous.contains_key(&*member.id)
}

fn taints(cx: &Reads, request: &Request, member: &Member) -> Option<Reason> {
    if !is_newcomer(request, member) {
        return None;
    }
    let tolerations = &request.placement.cluster_tolerations;
    // A toleration that has run out would let a template back in only to evict it again.
    let expired = || member.evictions(tolerations, &cx.settings().failover).find(|(time, _)| cx.has_passed(*time));
    let taint = member.taints.iter().find(|taint| taint.repels(tolerations)).or_else(|| Some(expired()?.1));
    taint.cloned().map(Reason::Taint)
}

fn api(cx: &Reads, request: &Request, member: &Member) -> Option<Reason> {
    let api_version = request.template.api_version();
    let kind = &request.template.identity.kind.kind;
    let is_missing = is_newcomer(request, member)
        && !request.promised_api.contains(&*member.id)
        && cx.apis(&member.id).is_some_and(|apis| apis.serves(api_version, kind) == Some(false));
    is_missing.then(|| Reason::MissingApi(format!("{api_version} {kind}")))
}

fn spread_group(_: &Reads, request: &Request, member: &Member) -> Option<Reason> {
    let lacking =
        request.placement.spread_constraints.iter().find(|constraint| constraint.group_of(&member.cluster).is_none());
    lacking.map(|constraint| Reason::NoSpreadGroup(constraint.noun()))
}

fn barred(_: &Reads, request: &Request, member: &Member) -> Option<Reason> {
    request.barred.get(&*member.id).cloned()
}
