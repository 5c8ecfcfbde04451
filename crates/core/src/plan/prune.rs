//! Which live copies go. Only a copy that a member reported, and that the plan positively does not want, can.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Entry, State, variants};
use super::fleet::{Fleet, Member};
use super::observed::{MemberState, ObservedObject};
use super::{ClusterPlan, Inputs, Plan, RemovalMode, WaitReason, WorkSet, gate, order};
use crate::api::binding::Health;
use crate::api::identity::{GroupKind, Identity, group_of};
use crate::api::kinds::{self, Tier};
use crate::api::propagation::PurgeMode;
use crate::api::services::{BACKEND_PREFIX, IMPORT_PREFIX};
use crate::time::Timestamp;

/// Of the suffix that Kustomize gives what it generates.
const GENERATED_HASH_LENGTH: usize = 10;

/// From the most cautious to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Stays,
    /// It goes once its replacement is in place, or its dependants have gone.
    Waits,
    Goes,
    Evicted(Timestamp),
}

pub fn plan_removals(inputs: &Inputs, fleet: &Fleet, entries: &[Entry], plan: &mut Plan) {
    for member in fleet.members.iter().filter(|member| !inputs.observed.awaiting && member.twin.is_none()) {
        // A cluster that is not Ready yet may be wanted again as soon as it is.
        if let Some(live) = member.live.filter(|live| live.answering && live.listed && !member.status.is_down()) {
            let works = plan.clusters[member.name()].work_set.works.iter();
            let locked = works.filter(|(_, work)| matches!(work.hold, Some(WaitReason::Locked(_))));
            let locked = locked.map(|(identity, _)| (&identity.kind, &*identity.namespace)).collect();
            let fates = Judge { inputs, fleet, entries, plan, cluster: member.name(), live, locked }.fates();
            // The fate of one that stays can rest on another's copy, unless no policy wants it at all.
            let is_settled = |identity: &Identity| {
                variants(entries, identity).iter().any(|entry| matches!(entry.state, State::Unclaimed | State::Skipped))
            };
            plan.is_entangled |= fates.iter().any(|(identity, fate)| {
                *fate != Fate::Stays || live.copies[identity].stamp.dependency || !is_settled(identity)
            });
            gate::pass(inputs, member, live, &fates, entries, plan);
            if let Some(planned) = plan.clusters.get_mut(member.name()) {
                order::remove_in_reverse(live, planned);
                spare_contents(member, live, planned);
            }
        }
    }
}

struct Judge<'a> {
    inputs: &'a Inputs<'a>,
    fleet: &'a Fleet<'a>,
    entries: &'a [Entry<'a>],
    plan: &'a Plan,
    cluster: &'a str,
    live: &'a MemberState,

    /// The kinds and namespaces of the works that cannot be decrypted.
    locked: BTreeSet<(&'a GroupKind, &'a str)>,
}

impl Judge<'_> {
    /// The fate of each copy that has no work.
    fn fates(&self) -> BTreeMap<Identity, Fate> {
        // Both are sorted, so one pass pairs them.
        let mut wanted = self.plan.clusters[self.cluster].work_set.works.keys().peekable();
        let spare = self.live.copies.iter().filter(|(identity, _)| {
            while wanted.next_if(|work| work < identity).is_some() {}
            wanted.peek() != Some(identity)
        });
        let spare: Vec<_> = spare.collect();
        let unsure = if spare.is_empty() { BTreeMap::new() } else { self.unsure_namespaces() };
        let fate = |identity: &Identity, copy: &ObservedObject| match self.fate(identity, copy) {
            Fate::Stays => Fate::Stays,
            fate => unsure
                .get(&*identity.namespace)
                .filter(|_| copy.stamp.dependency && !self.variants(identity).is_empty())
                .copied()
                .unwrap_or(fate),
        };
        let own: BTreeMap<_, _> =
            spare.into_iter().map(|(identity, copy)| (identity.clone(), fate(identity, copy))).collect();
        // A workload that serves on until it is replaced is not updated, and may still use what has left Git.
        let is_evicted = |entry: &&Entry| {
            entry.binding.spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == self.cluster)
        };
        let lingering = own.iter().filter(|(identity, fate)| {
            kinds::pod_spec_pointer(&identity.kind).is_some()
                && (**fate == Fate::Waits || **fate == Fate::Stays && self.variants(identity).iter().any(is_evicted))
        });
        let lingering: BTreeSet<_> = lingering.map(|(identity, _)| &identity.namespace).collect();
        let with_dependants = |(identity, fate): (&Identity, &Fate)| {
            let may_be_in_use = *fate == Fate::Goes
                && self.live.copies[identity].stamp.dependency
                && lingering.contains(&identity.namespace);
            let fate = if may_be_in_use && self.variants(identity).is_empty() { &Fate::Waits } else { fate };
            let dependants = self.variants(identity).into_iter().flat_map(|entry| &entry.dependants);
            let fates: Vec<_> = dependants.filter_map(|index| own.get(&self.entries[*index].key.identity)).collect();
            let stronger =
                [Fate::Stays, Fate::Waits].into_iter().find(|strong| fate == strong || fates.contains(&strong));
            (identity.clone(), stronger.unwrap_or(*fate))
        };
        own.iter().map(with_dependants).collect()
    }

    fn variants(&self, identity: &Identity) -> Vec<&Entry<'_>> {
        variants(self.entries, identity).iter().filter(|entry| !entry.is_absent_from(self.cluster)).collect()
    }

    fn fate(&self, identity: &Identity, copy: &ObservedObject) -> Fate {
        // If members and the repository disagree on a kind's scope, one object goes by two identities.
        let other_scope = Identity {
            namespace: if identity.namespace.is_empty() { "default" } else { "" }.into(),
            ..identity.clone()
        };
        if copy.paused || self.plan.work(self.cluster, &other_scope).is_some() {
            return Fate::Stays;
        }
        let variants = self.variants(identity);
        let is_own_variant = |entry: &&&Entry| *entry.key.path == *copy.stamp.path;
        let relevant = variants.iter().find(is_own_variant).map_or(&variants[..], std::slice::from_ref);
        let is_claimed_here = |entry: &&Entry| {
            entry.untouched.contains(self.cluster) || entry.binding.destinations().any(|n| n == self.cluster)
        };
        if variants.iter().any(is_claimed_here) || variants.is_empty() && self.may_be_succeeded(identity) {
            return Fate::Stays;
        } else if variants.is_empty() && (self.is_still_mounted(identity) || self.is_still_a_backend(identity)) {
            return Fate::Waits;
        }
        relevant.iter().map(|entry| self.fate_under(entry, copy)).min().unwrap_or(Fate::Goes)
    }

    /// Whether something that cannot be written just now may be meant to take its place.
    fn may_be_succeeded(&self, identity: &Identity) -> bool {
        self.plan.unsure.contains(self.cluster) || self.locked.contains(&(&identity.kind, &identity.namespace))
    }

    fn fate_under(&self, entry: &Entry, copy: &ObservedObject) -> Fate {
        let gone = entry.evicted.get(self.cluster).map_or(Fate::Goes, |time| Fate::Evicted(*time));
        let task = entry.binding.spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == self.cluster);
        match (entry.state, task) {
            (State::Skipped | State::Frozen, _) => Fate::Stays,
            _ if entry.template.part.is_some() && entry.policy.is_none() && !entry.follows => Fate::Stays,
            _ if copy.stamp.dependency => gone,
            (State::Unclaimed, _) => Fate::Stays,
            (_, Some(task)) if task.purge_mode == PurgeMode::Directly => gone,
            (_, Some(_)) => Fate::Stays,
            _ if !entry.binding.status.conditions.iter().all(|c| c.kind != "Scheduled" || c.holds()) => Fate::Stays,
            _ if entry.binding.spec.moving.as_ref().is_some_and(|moving| moving.from.contains_key(self.cluster)) => {
                Fate::Waits
            }
            _ if self.is_replaced(entry) => gone,
            _ => Fate::Waits,
        }
    }

    /// Whether it is a generated ConfigMap or Secret, and the workloads that use its successor have yet to roll out.
    fn is_still_mounted(&self, identity: &Identity) -> bool {
        let stem = |name: &str| {
            name.rsplit_once('-')
                .filter(|(_, hash)| hash.len() == GENERATED_HASH_LENGTH)
                .map(|(stem, _)| format!("{stem}-"))
        };
        let Some(start) = stem(&identity.name).filter(|_| matches!(identity.kind.pair(), ("", "ConfigMap" | "Secret")))
        else {
            return false;
        };
        let first = Identity { name: start.as_str().into(), ..identity.clone() };
        let alike = self.entries[self.entries.partition_point(|entry| entry.key.identity < first)..].iter().take_while(
            |entry| {
                let other = &entry.key.identity;
                (&other.kind, &other.namespace) == (&first.kind, &first.namespace) && other.name.starts_with(&start)
            },
        );
        let successors = alike.filter(|entry| stem(&entry.key.identity.name).as_ref() == Some(&start));
        let mut users = successors.flat_map(|entry| &entry.dependants).map(|index| &self.entries[*index].key.identity);
        users.any(|user| {
            let current = self.plan.current_copy(self.inputs.observed, self.cluster, user);
            self.live.copies.contains_key(user) && current.is_none_or(|copy| copy.health != Health::Healthy)
        })
    }

    /// Whether it is a derived Service, and an Ingress beside it is behind Git or has lost its backend.
    fn is_still_a_backend(&self, identity: &Identity) -> bool {
        let is_derived = identity.kind.pair() == ("", "Service")
            && [BACKEND_PREFIX, IMPORT_PREFIX].iter().any(|prefix| identity.name.starts_with(prefix));
        let may_use_it = |entry: &Entry| {
            let user = &entry.key.identity;
            user.namespace == identity.namespace
                && &*user.kind.kind == "Ingress"
                && self.live.copies.contains_key(user)
                && (entry.template.derived_services().contains(identity)
                    || self.plan.current_copy(self.inputs.observed, self.cluster, user).is_none())
        };
        is_derived && self.live.copies[identity].stamp.dependency && self.entries.iter().any(may_use_it)
    }

    /// Namespaces where a live object may refer to other things than its template does, with the fate of dependencies there.
    fn unsure_namespaces(&self) -> BTreeMap<&str, Fate> {
        let mut unsure = BTreeMap::new();
        for entry in self.entries {
            let identity = &entry.key.identity;
            let is_custom = kinds::is_namespaced(&identity.kind).is_none();
            if !is_custom && kinds::pod_spec_pointer(&identity.kind).is_none() && &*identity.kind.kind != "Ingress" {
                continue;
            }
            let fate = match (self.live.copies.get(identity), self.plan.work(self.cluster, identity)) {
                _ if self.live.unknown_kinds.contains(&identity.kind) => Fate::Stays,
                (Some(copy), Some(work)) if copy.digest != Some(work.manifest.digest) => {
                    if work.hold.is_some() || copy.paused { Fate::Stays } else { Fate::Waits }
                }
                (Some(_), None) if entry.state == State::Frozen || entry.untouched.contains(self.cluster) => {
                    Fate::Stays
                }
                (Some(_), None) if is_custom && entry.facts.is_none() => Fate::Stays,
                _ => continue,
            };
            unsure.entry(&*identity.namespace).and_modify(|known: &mut Fate| *known = fate.min(*known)).or_insert(fate);
        }
        unsure
    }

    /// A move rests on the receivers' own word that they have the template.
    fn is_replaced(&self, entry: &Entry) -> bool {
        let has_it = |name: &str| self.plan.current_copy(self.inputs.observed, name, &entry.key.identity).is_some();
        let is_down = |name: &str| self.fleet.get(name).is_some_and(|member| member.status.is_down());
        let targets = &entry.binding.spec.clusters;
        targets.iter().any(|target| has_it(&target.name))
            && (!entry.divided || targets.iter().all(|target| has_it(&target.name) || is_down(&target.name)))
    }
}

/// Tells whether an object is in this Namespace, or of this CRD, and would be destroyed with it.
fn contents_of<'a>(container: &'a Identity, member: &'a Member) -> impl Fn(&Identity) -> bool + 'a {
    let (plural, group) = container.name.split_once('.').unwrap_or_default();
    let served = member.status.apis.api_enablements.iter().filter(|api| group_of(&api.group_version) == group);
    let kind =
        served.flat_map(|api| &api.resources).find(|resource| resource.name == plural).map(|resource| &resource.kind);
    move |other| match container.kind.is_crd() {
        true => &*other.kind.group == group && kind.is_none_or(|kind| **kind == *other.kind.kind),
        false => other.namespace == container.name,
    }
}

/// Keeps the deletion of a Namespace or CRD from taking along anything that stays.
fn spare_contents(member: &Member, live: &MemberState, planned: &mut ClusterPlan) {
    let ClusterPlan { work_set: WorkSet { works, removals, .. }, held, leaving, .. } = planned;
    let undecided: BTreeSet<_> = held.iter().map(|(identity, _)| identity).chain(&*leaving).cloned().collect();
    let unwanted = removals.keys().chain(&undecided);
    let containers: Vec<_> =
        unwanted.filter(|identity| kinds::tier(&identity.kind) == Tier::Containers).cloned().collect();
    for container in &containers {
        let is_inside = contents_of(container, member);
        let present =
            live.copies.iter().filter(|(other, copy)| is_inside(other) && !copy.terminating && !copy.uid.is_empty());
        let is_going = |other: &Identity| removals.contains_key(other) || undecided.contains(other);
        let is_in_use = works.keys().any(&is_inside)
            || present.clone().any(|(other, copy)| copy.prune_disabled || !is_going(other));
        let must_wait = !is_in_use && (!live.unknown_kinds.is_empty() || undecided.iter().any(&is_inside));
        if let Some(removal) = removals.get_mut(container).filter(|_| is_in_use) {
            removal.manner = RemovalMode::Release;
        }
        // What is let go first could no longer speak for its container.
        let waiting = present
            .filter(|(_, copy)| copy.prune_disabled)
            .map(|(other, _)| other)
            .chain(must_wait.then_some(container));
        leaving.extend(waiting.filter(|identity| removals.remove(*identity).is_some()).cloned());
    }
}
