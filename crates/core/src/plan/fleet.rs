//! The clusters as planning sees them: what Git says, joined with what is observed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::observed::{MemberState, ObservedCluster};
use super::{ClusterPlan, Inputs, Plan, WorkSet};
use crate::api::cluster::{Cluster, ClusterStatus};
use crate::api::fleet::FailoverSettings;
use crate::api::selector::SelectorOperator;
use crate::api::taint::{Effect, NOT_READY, Taint, Toleration, UNREACHABLE};
use crate::api::taint_policy::ConditionMatch;
use crate::digest::Digest;
use crate::problem::{Code, Location, Problem};
use crate::time::{Timestamp, after};

pub struct Member<'a> {
    pub cluster: &'a Cluster,
    pub taints: Vec<Taint>,
    pub status: Arc<ClusterStatus>,
    pub live: Option<&'a MemberState>,
    /// Another Cluster that leads to the same API server.
    pub twin: Option<&'a str>,
    capacity_digest: OnceLock<String>,
}

impl Member<'_> {
    pub fn name(&self) -> &str {
        &self.cluster.name
    }

    pub fn capacity_digest(&self) -> &str {
        self.capacity_digest.get_or_init(|| Digest::of(&self.status.capacity).short())
    }

    /// Each NoExecute taint that is not tolerated for ever, with the time when it evicts.
    pub fn evictions(
        &self,
        tolerations: &[Toleration],
        settings: &FailoverSettings,
    ) -> impl Iterator<Item = (Timestamp, &Taint)> {
        let evicting = self.taints.iter().filter(|taint| settings.enabled && taint.effect == Effect::NoExecute);
        evicting.filter_map(|taint| {
            let wait = match tolerations.iter().find(|toleration| toleration.tolerates(taint)) {
                Some(toleration) => Duration::from_secs(toleration.toleration_seconds?.max(0) as u64),
                None if taint.is_about_readiness() => settings.eviction_timeout.0,
                None => Duration::ZERO,
            };
            Some((after(taint.time_added?, wait), taint))
        })
    }
}

pub struct Fleet<'a> {
    /// In order of name.
    pub members: Vec<Member<'a>>,
    /// So many look dead that the fault is probably on our side.
    pub blind: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(inputs: &Inputs<'a>, plan: &mut Plan) -> Self {
        let member = |cluster: &'a Arc<Cluster>| {
            let seen = inputs.observed.clusters.get(&cluster.name).cloned().unwrap_or_default();
            let taints = taints(inputs, cluster, &seen);
            let live = inputs.observed.live.get(&cluster.name).map(Arc::as_ref);
            Member { cluster, taints, status: seen.status, live, twin: None, capacity_digest: OnceLock::new() }
        };
        let mut members: Vec<_> = inputs.desired.clusters.iter().map(member).collect();
        find_twins(&mut members, plan);
        for member in &members {
            let observed = ObservedCluster { taints: member.taints.clone(), status: member.status.clone() };
            let notes = member.live.filter(|live| live.listed && member.twin.is_none()).map(|live| live.notes.clone());
            let work_set = WorkSet { source: inputs.options.source.clone(), notes, ..Default::default() };
            plan.clusters.insert(member.name().into(), ClusterPlan { observed, work_set, ..Default::default() });
        }
        let silent =
            members.iter().filter(|m| m.status.is_down() || m.live.is_some_and(|live| !live.answering)).count();
        let blind = silent * 2 > members.len();
        if blind && inputs.desired.fleet.failover.enabled && members.iter().any(|member| member.status.is_down()) {
            let cause = format!("{silent} of {} clusters look dead at once, so nothing is evicted", members.len());
            let hint = "check Flotilla's own network; if they are really lost, give each a NoExecute taint in Git";
            plan.problems.push(Problem::warning(Code::MajorityUnreachable, &Location::default(), cause, hint));
        }
        Self { members, blind }
    }

    pub fn get(&self, name: &str) -> Option<&Member<'a>> {
        self.members.binary_search_by(|member| member.name().cmp(name)).ok().map(|index| &self.members[index])
    }
}

/// Two names for one cluster would each delete what the other applies.
fn find_twins<'a>(members: &mut [Member<'a>], plan: &mut Plan) {
    let mut first_with: BTreeMap<&str, usize> = BTreeMap::new();
    for index in 0..members.len() {
        let Some(id) = members[index].live.map(|live| &live.physical_id).filter(|id| !id.is_empty()) else { continue };
        let first = *first_with.entry(id).or_insert(index);
        if first != index {
            let (earlier, later) = (members[first].cluster, members[index].cluster);
            let mut blocked = Vec::new();
            for (position, own, other) in [(first, earlier, later), (index, later, earlier)] {
                // Neither an agent's word nor a discovery may stop writes to a cluster that Git declares and the hub reaches.
                let doubt = |cluster: &Cluster| (cluster.is_pull(), cluster.discovered_in.is_some());
                if doubt(own) >= doubt(other) {
                    members[position].twin = Some(&other.name);
                    blocked.push(own);
                }
            }
            let outcome = if let [only] = blocked[..] { format!("{} is not", only.name) } else { "neither is".into() };
            let cause = format!("{} and {} are the same cluster, so {outcome} written to", earlier.name, later.name);
            let hint = match earlier.discovered_in.is_some() != later.discovered_in.is_some() {
                true => "give the Cluster in Git the name that Cluster API has, and it takes that one's place",
                false => "remove one, or correct its kubeconfig context",
            };
            plan.problems.push(Problem::error(Code::DuplicateCluster, &later.at, cause, hint).on(&later.name));
        }
    }
}

/// Taints from Git, from ClusterTaintPolicies and from readiness. The status store alone can add none.
fn taints(inputs: &Inputs, cluster: &Cluster, seen: &ObservedCluster) -> Vec<Taint> {
    let earlier = |taint: &Taint| seen.taints.iter().find(|earlier| earlier.is_same(taint));
    let all_hold = |conditions: &[ConditionMatch]| {
        let holds = |wanted: &ConditionMatch| {
            let found = seen.status.condition(&wanted.condition_type);
            found.is_some_and(|found| {
                wanted.status_values.contains(&found.status) == (wanted.operator == SelectorOperator::In)
            })
        };
        !conditions.is_empty() && conditions.iter().all(holds)
    };
    let policies =
        || inputs.desired.taint_policies.iter().map(|p| &p.spec).filter(|p| p.target_clusters.matches(cluster));
    let mut managed: Vec<Taint> =
        policies().flat_map(|p| &p.taints).filter(|t| earlier(t).is_some()).cloned().collect();
    for policy in policies() {
        if all_hold(&policy.add_on_conditions) {
            managed.extend(policy.taints.iter().cloned());
        }
        if all_hold(&policy.remove_on_conditions) {
            managed.retain(|taint| !policy.taints.iter().any(|removed| removed.is_same(taint)));
        }
    }
    let mut taints = [cluster.spec.taints.clone(), managed].concat();
    if let Some(ready) = seen.status.condition("Ready").filter(|ready| !ready.holds()) {
        let key = if ready.status == "False" { NOT_READY } else { UNREACHABLE };
        taints.push(Taint::new(key, Effect::NoSchedule));
        if inputs.desired.fleet.failover.enabled {
            taints.push(Taint { time_added: ready.last_transition_time, ..Taint::new(key, Effect::NoExecute) });
        }
    }
    taints.sort_by(|a, b| (&a.key, a.effect).cmp(&(&b.key, b.effect)));
    taints.dedup_by(|a, b| a.is_same(b));
    for taint in taints.iter_mut().filter(|taint| taint.effect == Effect::NoExecute) {
        taint.time_added = taint.time_added.or_else(|| earlier(taint)?.time_added).or(Some(inputs.now));
    }
    taints
}
