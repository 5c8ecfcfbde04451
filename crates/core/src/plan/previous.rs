//! A template's last binding: from the status store, or rebuilt from the members' copies.

use std::sync::Arc;

use super::Inputs;
use super::claim::Entry;
use super::fleet::Fleet;
use super::render::Facts;
use crate::api::binding::{Binding, Target};
use crate::api::identity::BindingKey;
use crate::interpret::Workload;

/// Copies the last result into the entry's binding. Returns whether there was one.
pub fn restore(inputs: &Inputs, fleet: &Fleet, entry: &mut Entry, is_only_variant: bool) -> bool {
    let first_variant = BindingKey { identity: entry.key.identity.clone(), path: "".into() };
    let mut variants =
        inputs.observed.bindings.range(first_variant..).take_while(|(key, _)| key.identity == entry.key.identity);
    // A folder that is renamed takes its only variant along.
    let stored = inputs
        .observed
        .bindings
        .get(&entry.key)
        .or_else(|| variants.next().filter(|_| is_only_variant).map(|(_, b)| b));
    let mut previous = stored.map(|binding| Binding::clone(binding));
    let placed = previous.as_ref().filter(|stored| !stored.spec.clusters.is_empty());
    // Until every member has reported, the copies seen so far would pass for the whole placement.
    if !inputs.observed.awaiting
        && placed.is_none_or(|stored| is_overtaken(stored, entry))
        && let Some((rebuilt, is_division)) = rebuild(fleet, entry, is_only_variant)
        && (placed.is_none() || is_division && !is_overtaken(&rebuilt, entry))
    {
        previous = Some(rebuilt);
    }
    let Some(mut previous) = previous else { return false };
    let spec = &mut previous.spec;
    spec.clusters.retain(|target| fleet.get(&target.name).is_some());
    spec.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    spec.clusters.dedup_by(|a, b| a.name == b.name);
    spec.required_on.retain(|name| fleet.get(name).is_some());
    for evictions in [&mut spec.graceful_eviction_tasks, &mut spec.past_evictions] {
        evictions.retain(|eviction| fleet.get(&eviction.from_cluster).is_some());
    }
    spec.held_at.clear();
    let fresh = std::mem::take(&mut entry.binding.spec);
    (spec.resource, spec.path, spec.policy, spec.release) = (fresh.resource, fresh.path, fresh.policy, fresh.release);
    entry.binding = previous;
    !entry.binding.spec.clusters.is_empty()
}

/// Gives a template from an earlier revision the count that it was last scaled to.
pub fn keep_count(entry: &mut Entry) {
    let (spec, Some(facts)) = (&entry.binding.spec, &entry.facts) else { return };
    let is_duplicated = spec.clusters.iter().all(|target| target.replicas == spec.replicas);
    let total = spec.clusters.iter().fold(0, |total: u32, target| total.saturating_add(target.replicas));
    let replicas = if is_duplicated { spec.replicas } else { total };
    let workload = facts.workload.clone().map(|workload| Workload { replicas, ..workload });
    entry.facts = Some(Arc::new(Facts { workload, dependencies: facts.dependencies.clone() }));
}

/// Whether the members may know better than the store: it may have missed a division, or the eviction from a failed cluster.
pub fn may_be_outdated(fleet: &Fleet, entry: &Entry) -> bool {
    let is_down = |name: &String| fleet.get(name).is_some_and(|member| member.status.is_down());
    is_overtaken(&entry.binding, entry) || entry.stateful && entry.binding.destinations().any(is_down)
}

/// A division for another total. If the members hold one for the right total, the store missed its last write.
fn is_overtaken(binding: &Binding, entry: &Entry) -> bool {
    let wanted = entry.replicas().map(u64::from);
    entry.divided && Some(binding.spec.clusters.iter().map(|target| u64::from(target.replicas)).sum()) != wanted
}

/// Also says whether the copies are shares of a division, and not duplicates.
fn rebuild(fleet: &Fleet, entry: &Entry, is_only_variant: bool) -> Option<(Binding, bool)> {
    let (mut binding, mut is_division) = (Binding::default(), true);
    let whole = entry.replicas().unwrap_or(0);
    for member in &fleet.members {
        let Some(copy) = member.live.and_then(|live| live.copies.get(&entry.key.identity)) else { continue };
        let stamp = &copy.stamp;
        if copy.terminating || stamp.dependency || !is_only_variant && *stamp.path != *entry.key.path {
            continue;
        }
        // Copies that disagree were caught in mid-change, so the placement counts as unknown.
        let agrees = binding.spec.clusters.is_empty() || binding.spec.placement_digest == stamp.placement;
        binding.spec.placement_digest = if agrees { stamp.placement.clone() } else { String::new() };
        binding.spec.template_digest = stamp.template.clone();
        binding.spec.rebalancers = stamp.rebalancers.clone();
        binding.status.affinity_name = stamp.affinity.clone();
        is_division &= stamp.replicas.is_some();
        let replicas = stamp.replicas.unwrap_or(whole);
        binding.spec.clusters.push(Target { name: member.name().into(), replicas, ..Default::default() });
    }
    binding.spec.replicas = whole;
    (!binding.spec.clusters.is_empty()).then_some((binding, is_division))
}
