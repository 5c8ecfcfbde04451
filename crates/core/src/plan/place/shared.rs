//! What placing one template needs to know of the others: capacity, affinity groups, CRDs and the pace of evictions.
//!
//! A template sees every other's last binding, and the new bindings of those before it in the queue.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::placed::Placed;
use super::recall::{
    CapacityDigests, EVICTS, PACE_WINDOW, QueuePosition, RESERVES, Recollections, affinity_groups, defines,
};
use crate::api::binding::Binding;
use crate::api::ids::ClusterId;
use crate::api::kinds;
use crate::interpret::Workload;
use crate::plan::catalog::claim::Claimed;
use crate::plan::engine::{Reads, Rows, Topic, Variants};
use crate::plan::fleet::Member;
use crate::plan::schedule::attempt::Limit;
use crate::plan::schedule::capacity::Room;
use crate::plan::schedule::request::Run;
use crate::plan::schedule::{Estimate, Reason, tier_of};
use crate::time::{Timestamp, after};

/// Running totals, which spare each template in a round from adding up all the others. They change no result.
#[derive(Default)]
pub struct Totals {
    accounts: HashMap<ClusterId, Account>,
    /// The evictions that began in earlier plans, within the pace's window.
    recent_evictions: Option<Vec<Timestamp>>,
    pub capacity_digests: CapacityDigests,
}

struct Account {
    room: Room,
    /// The last turn whose added replicas have been taken from `room`.
    counted: Option<QueuePosition>,
}

pub struct Shared<'a> {
    pub cx: &'a Reads<'a>,
    pub turn: &'a QueuePosition,
    pub recollections: &'a Recollections,
    pub placements: &'a Rows<QueuePosition, Variants<Placed>>,
    pub totals: &'a mut Totals,
    /// The variants of this same object that have been placed.
    pub siblings: &'a [Arc<Placed>],
}

impl<'a> Shared<'a> {
    fn placed_before(&self, topic: Topic) -> impl Iterator<Item = &'a Placed> + use<'a> {
        let turn = self.turn;
        let rows = self.placements.tagged(self.cx, topic).take_while(move |(other, _)| *other < turn);
        rows.flat_map(|(_, variants)| variants.iter().map(|placed| &**placed))
    }

    pub fn room_on(&mut self, member: &Member, workload: Option<&Workload>) -> Estimate {
        let unknown = Estimate { replicas: 0, limit: Limit::Unknown };
        let (Some(capacity), Some(workload)) = (self.cx.capacity(&member.id), workload) else { return unknown };
        let reserving = self.recollections.tagged(self.cx, RESERVES);
        if !self.totals.accounts.contains_key(&member.id) {
            let Some(mut room) = Room::of(&member.cluster, capacity) else { return unknown };
            for recalled in reserving.flat_map(|(_, variants)| variants.iter()) {
                let Some(target) = recalled.binding.target(&member.id) else { continue };
                if let (Some(reserved), Some(workload)) = (&target.reserved, &recalled.workload) {
                    room.take(&workload.requirements, reserved.replicas.min(target.replicas).into());
                }
            }
            self.totals.accounts.insert(member.id.clone(), Account { room, counted: None });
        }
        let Some(account) = self.totals.accounts.get_mut(&member.id) else { return unknown };
        let since = self.placements.tagged_after(self.cx, RESERVES, account.counted.clone());
        for (turn, variants) in since.take_while(|(other, _)| *other < self.turn) {
            take_added(&mut account.room, &member.id, variants);
            account.counted = Some(turn.clone());
        }
        if self.siblings.is_empty() {
            return account.room.estimate(&workload.requirements);
        }
        let mut room = account.room.clone();
        take_added(&mut room, &member.id, self.siblings);
        room.estimate(&workload.requirements)
    }

    /// The clusters that get the CRD of a template's kind in this plan.
    pub fn promised_api(&self, claimed: &Claimed) -> BTreeSet<String> {
        let kind = &claimed.key.identity.kind;
        let mut clusters = BTreeSet::new();
        if kinds::is_namespaced(kind).is_some() {
            return clusters;
        }
        let topic = defines(claimed.template.api_version(), &kind.kind);
        let names = |binding: &Binding| Vec::from_iter(binding.spec.clusters.iter().map(|target| target.name.clone()));
        for crd in self.recollections.tagged(self.cx, topic).flat_map(|(_, variants)| variants.iter()) {
            clusters.extend(names(&crd.binding));
            // It goes wherever its release's workloads do, which is not known yet.
            if crd.follows_release {
                clusters.extend(self.cx.fleet().members.iter().map(|member| member.id.to_string()));
            }
        }
        for crd in self.placed_before(topic) {
            clusters.extend(names(&crd.binding));
        }
        clusters
    }

    /// The clusters that a template's affinity groups close to it. Those that it is on already stay open.
    pub fn barred_by_neighbours(&self, claimed: &Claimed, run: &Run) -> BTreeMap<String, Reason> {
        let mut barred = BTreeMap::new();
        for group in affinity_groups(claimed) {
            let mut neighbours = BTreeMap::new();
            for other in self.recollections.tagged(self.cx, group.topic).flat_map(|(_, variants)| variants.iter()) {
                let claimed = other.interpreted.claimed();
                neighbours.insert(&claimed.key, (claimed, &other.binding));
            }
            for other in self.placed_before(group.topic).chain(self.siblings.iter().map(|placed| &**placed)) {
                neighbours.insert(&other.claimed().key, (other.claimed(), &other.binding));
            }
            neighbours.remove(&claimed.key);
            for (key, (other, binding)) in neighbours {
                let clusters = self.allowed_targets(other, binding);
                let is_in_group = affinity_groups(other).iter().any(|its| its.topic == group.topic);
                if !is_in_group || clusters.is_subset(&run.evicting) {
                    continue;
                }
                for name in self.cx.fleet().members.iter().map(|member| &*member.id) {
                    if !run.previous.contains_key(name) && clusters.contains(name) != group.is_together {
                        let reason = if group.is_together { Reason::ApartFrom } else { Reason::Beside };
                        barred.entry(name.to_owned()).or_insert_with(|| reason(key.to_string()));
                    }
                }
            }
        }
        barred
    }

    /// A cluster that its policy no longer allows is one that it is about to leave, and binds no neighbour.
    fn allowed_targets(&self, claimed: &Claimed, binding: &Binding) -> BTreeSet<String> {
        let terms = claimed.policy.as_ref().map(|policy| policy.spec.placement.terms()).unwrap_or_default();
        let members = binding.spec.clusters.iter().filter_map(|target| self.cx.fleet().get(&target.name));
        let allowed = members.filter(|member| terms.iter().any(|term| tier_of(term, &member.cluster).is_ok()));
        allowed.map(|member| member.id.to_string()).collect()
    }

    /// Whether the pace allows one more eviction, after the `own` that this variant has begun. If not, asks to be woken
    /// when it may.
    pub fn may_evict(&mut self, own: usize) -> bool {
        let cx = self.cx;
        let before = self.placed_before(EVICTS).chain(self.siblings.iter().map(|placed| &**placed));
        let in_this_plan = own + before.map(|placed| placed.evictions).sum::<usize>();
        let recalled = self.recollections.tagged(cx, EVICTS).flat_map(|(_, variants)| variants.iter());
        let recent = self
            .totals
            .recent_evictions
            .get_or_insert_with(|| recalled.flat_map(|recalled| recalled.recent_evictions.iter().copied()).collect());
        if recent.len() + in_this_plan < cx.settings().failover.evictions_per_minute as usize {
            return true;
        }
        let oldest = recent.iter().min().copied().unwrap_or_else(|| cx.now());
        cx.is_due(after(oldest, PACE_WINDOW));
        false
    }
}

fn take_added(room: &mut Room, cluster: &ClusterId, variants: &[Arc<Placed>]) {
    for placed in variants {
        let added = placed.added.iter().find(|(name, _)| name == cluster);
        if let (Some((_, replicas)), Some(workload)) = (added, &placed.workload) {
            room.take(&workload.requirements, (*replicas).into());
        }
    }
}
