//! The clusters as planning sees them: what Git says, joined with how each is doing.
//!
//! Nearly every job reads the fleet, so it holds only what rarely changes. A member's capacity, APIs and objects are
//! read apart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::inputs::Inputs;
use super::observed::{MemberState, ObservedCluster};
use crate::api::cluster::{Cluster, Condition};
use crate::api::fleet::FailoverSettings;
use crate::api::identity::GroupKind;
use crate::api::ids::{ClusterId, SourceId};
use crate::api::selector::SelectorOperator;
use crate::api::taint::{Effect, NOT_READY, Taint, Toleration, UNREACHABLE};
use crate::api::taint_policy::ConditionMatch;
use crate::digest::Digest;
use crate::problem::{Code, Location, Problem};
use crate::time::{Timestamp, after};

#[derive(Default, PartialEq)]
pub struct Fleet {
    /// In order of name.
    pub members: Vec<Arc<Member>>,
    /// So many look dead that the fault is probably on our side.
    pub is_majority_unreachable: bool,
    /// Some member has not been heard from yet, and is still within its first few seconds.
    pub is_awaiting: bool,
    pub problems: Vec<Problem>,
    /// Of all that decides every manifest: the Fleet file, the interpreter and the fleet's name.
    pub settings_digest: Digest,

    // As in `Options`.
    pub name: String,
    pub source: SourceId,
    pub is_online: bool,
    pub observes_only: bool,
    pub is_unconfirmed: bool,
    pub is_unpaced: bool,
}

#[derive(PartialEq)]
pub struct Member {
    pub id: ClusterId,
    pub cluster: Arc<Cluster>,
    pub taints: Vec<Taint>,
    pub ready: Option<Condition>,
    pub is_paused: bool,
    /// `None` offline.
    pub connection: Option<Connection>,
    /// Another Cluster leads to the same API server, so this one is not written to.
    pub is_duplicate: bool,
}

/// The part of a [`MemberState`] that says how far its objects can be trusted.
#[derive(PartialEq)]
pub struct Connection {
    pub is_answering: bool,
    pub since: Timestamp,
    pub is_listed: bool,
    pub has_notes: bool,
    pub unknown_kinds: BTreeSet<GroupKind>,
    pub has_old_agent: bool,
    /// The source that its inventory names, unless that is ours.
    pub other_source: Option<SourceId>,
}

impl Connection {
    fn of(live: &MemberState, own_source: &str) -> Self {
        let source = live.source.as_deref().filter(|source| !source.is_empty() && *source != own_source);
        Self {
            is_answering: live.answering,
            since: live.since,
            is_listed: live.listed,
            has_notes: live.has_notes,
            unknown_kinds: live.unknown_kinds.clone(),
            has_old_agent: live.has_old_agent,
            other_source: source.map(SourceId::from),
        }
    }
}

impl Member {
    /// Known not to be ready. A cluster that was never observed is neither ready nor down.
    pub fn is_down(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| !ready.holds())
    }

    pub fn is_answering(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.is_answering)
    }

    /// Connected, and failing its probes.
    pub fn is_silent(&self) -> bool {
        self.connection.is_some() && !self.is_answering()
    }

    pub fn is_listed(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.is_listed)
    }

    pub fn cannot_list(&self, kind: &GroupKind) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.unknown_kinds.contains(kind))
    }

    pub fn has_unknown_kinds(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.unknown_kinds.is_empty())
    }

    /// Whether what it has reported of a kind is all that it has.
    pub fn can_tell_of(&self, kind: &GroupKind) -> bool {
        self.is_answering() && self.is_listed() && !self.cannot_list(kind)
    }

    pub fn has_old_agent(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.has_old_agent)
    }

    pub fn other_source(&self) -> Option<&SourceId> {
        self.connection.as_ref()?.other_source.as_ref()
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

impl Fleet {
    pub fn new(inputs: &Inputs) -> Self {
        let Inputs { desired, observed, options, .. } = *inputs;
        let mut problems = Vec::new();
        let duplicates = find_duplicates(inputs, &mut problems);
        let never_seen = ObservedCluster::default();
        let mut members = Vec::new();
        for cluster in &desired.clusters {
            let seen = observed.clusters.get(&cluster.name).unwrap_or(&never_seen);
            members.push(Arc::new(Member {
                id: cluster.name.as_str().into(),
                cluster: cluster.clone(),
                taints: taints(inputs, cluster, seen),
                ready: seen.status.condition("Ready").cloned(),
                is_paused: seen.status.paused.is_some(),
                connection: observed.live.get(&cluster.name).map(|live| Connection::of(live, &options.source)),
                is_duplicate: duplicates.contains(cluster.name.as_str()),
            }));
        }

        let silent = members.iter().filter(|member| member.is_down() || member.is_silent()).count();
        let is_majority_unreachable = silent * 2 > members.len();
        if is_majority_unreachable && desired.fleet.failover.enabled && members.iter().any(|member| member.is_down()) {
            let cause = format!("{silent} of {} clusters look dead at once, so nothing is evicted", members.len());
            let hint = "check Flotilla's own network; if they are really lost, give each a NoExecute taint in Git";
            problems.push(Problem::warning(Code::MajorityUnreachable, &Location::default(), cause, hint));
        }
        Self {
            members,
            is_majority_unreachable,
            is_awaiting: observed.awaiting,
            problems,
            settings_digest: Digest::of(&(inputs.interpreter.digest, desired.fleet_digest, &options.fleet)),
            name: options.fleet.clone(),
            source: options.source.clone(),
            is_online: options.online,
            observes_only: options.observe_only,
            is_unconfirmed: options.unconfirmed,
            is_unpaced: options.unpaced,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        let index = self.members.binary_search_by(|member| (*member.id).cmp(name)).ok()?;
        Some(&self.members[index])
    }

    pub fn is_down(&self, name: &str) -> bool {
        self.get(name).is_some_and(Member::is_down)
    }

    /// Whether copies that the plan does not want may be removed from a member now. One that is not Ready yet may be
    /// wanted again as soon as it is.
    pub fn may_prune(&self, member: &Member) -> bool {
        !self.is_awaiting && !member.is_duplicate && member.is_answering() && member.is_listed() && !member.is_down()
    }
}

/// Two names for one cluster would each delete what the other applies. Returns the names that are not written to.
fn find_duplicates<'a>(inputs: &Inputs<'a>, problems: &mut Vec<Problem>) -> BTreeSet<&'a str> {
    let mut duplicates = BTreeSet::new();
    let mut first_with_id: BTreeMap<&str, &Cluster> = BTreeMap::new();
    for later in inputs.desired.clusters.iter().map(Arc::as_ref) {
        let id = inputs.observed.live.get(&later.name).map_or("", |live| &live.physical_id);
        if id.is_empty() {
            continue;
        }
        let earlier = *first_with_id.entry(id).or_insert(later);
        if earlier.name == later.name {
            continue;
        }
        // Neither an agent's word nor a discovery may stop writes to a cluster that Git declares and the hub reaches.
        let doubt = |cluster: &Cluster| (cluster.is_pull(), cluster.discovered_in.is_some());
        let mut blocked = Vec::new();
        for (own, other) in [(earlier, later), (later, earlier)] {
            if doubt(own) >= doubt(other) {
                blocked.push(own.name.as_str());
            }
        }
        let outcome = if let [only] = blocked[..] { format!("{only} is not") } else { "neither is".into() };
        let cause = format!("{} and {} are the same cluster, so {outcome} written to", earlier.name, later.name);
        let hint = if earlier.discovered_in.is_some() == later.discovered_in.is_some() {
            "remove one, or correct its kubeconfig context"
        } else {
            "give the Cluster in Git the name that Cluster API has, and it takes that one's place"
        };
        problems.push(Problem::error(Code::DuplicateCluster, &later.at, cause, hint).on(&later.name));
        duplicates.extend(blocked);
    }
    duplicates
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
