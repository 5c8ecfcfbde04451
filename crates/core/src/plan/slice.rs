//! Planning a few templates again, and leaving the rest of a plan as it is.
//!
//! It is the same planner on a smaller repository. Its result counts only if nothing moves and nothing goes, since
//! only then is it sure to be what planning the whole fleet would give.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::claim::{Entry, State};
use super::memo::PlanCache;
use super::observed::{MemberState, Observed};
use super::render::Facts;
use super::{Bound, Inputs, Plan, plan_with, rollout, services};
use crate::api::binding::BindingSpec;
use crate::api::identity::Identity;
use crate::api::kinds;
use crate::api::selector::ResourceSelector;
use crate::desired::{Configured, Desired, Template};
use crate::interpret::flux;
use crate::map;

/// All that one template has to do with others.
#[derive(PartialEq)]
pub struct Ties {
    /// What it asks of capacity, and what it refers to.
    facts: Option<Arc<Facts>>,
    /// Those that it takes along, or that take it along.
    companions: Vec<Identity>,
}

pub fn ties(inputs: &Inputs, entries: &[Entry], plan: &mut Plan) -> Vec<Option<Ties>> {
    let mut dependencies = entries.iter().filter_map(|entry| entry.facts.as_ref()?.dependencies.as_ref()).flatten();
    // One that is found by its labels can be any template.
    plan.is_entangled |=
        plan.pending || inputs.observed.awaiting || dependencies.any(|dependency| dependency.name.is_empty());
    let awaited: HashSet<_> =
        entries.iter().flat_map(|entry| entry.template.prerequisites()).map(|wanted| wanted.name).collect();
    let shares_services = !inputs.desired.shared_services.is_empty()
        || entries.iter().any(|entry| entry.template.derived_from().is_some());
    let is_loose = |entry: &Entry| {
        let (identity, spec) = (&entry.key.identity, &entry.binding.spec);
        let is_in_group = entry
            .policy
            .map(|policy| &policy.spec.placement.workload_affinity)
            .is_some_and(|stated| stated.affinity.is_some() || stated.anti_affinity.is_some());
        let is_in_motion =
            spec.moving.is_some() || !spec.graceful_eviction_tasks.is_empty() || !entry.untouched.is_empty();
        let is_in_order = awaited.contains(&*identity.name) || entry.template.prerequisites().next().is_some();
        let bears_on_others = kinds::defines_api(&identity.kind)
            || flux::is_flux(&identity.kind)
            || &*identity.kind.kind == "PriorityClass"
            || shares_services && services::is_about_services(identity);
        let has_own_steps = entry.template.part.is_some() || entry.rollout.is_some() || entry.trace.is_some();
        matches!(entry.state, State::Bound | State::Unclaimed)
            && entry.problems.is_empty()
            && !(is_in_group || is_in_motion || is_in_order || bears_on_others || has_own_steps)
    };
    let mut ties: Vec<_> = entries
        .iter()
        .map(|entry| is_loose(entry).then(|| Ties { facts: entry.facts.clone(), companions: Vec::new() }))
        .collect();
    for (index, entry) in entries.iter().enumerate() {
        for (one, other) in entry.pulled_by.iter().flat_map(|puller| [(index, *puller), (*puller, index)]) {
            if let Some(ties) = &mut ties[one] {
                ties.companions.push(entries[other].key.identity.clone());
            }
        }
        if index > 0 && entries[index - 1].key.identity == entry.key.identity {
            (ties[index - 1], ties[index]) = (None, None);
        }
    }
    ties
}

/// Brings `plan` up to date, if nothing has changed since it but the templates, bindings and copies of `changed`.
/// Returns all that it planned, or `None` if the whole fleet must be planned.
pub fn replan(
    inputs: &Inputs,
    plan: &mut Plan,
    changed: BTreeSet<Identity>,
    memo: &mut PlanCache,
) -> Option<BTreeSet<Identity>> {
    (!plan.pending && plan.wake_at.is_none_or(|time| time > inputs.now)).then_some(())?;
    if changed.is_empty() {
        return Some(changed);
    }
    let chosen = with_companions(plan, changed).filter(|_| !plan.is_entangled)?;
    let (desired, observed) = (desired_of(inputs.desired, &chosen)?, observed_of(inputs.observed, &chosen));
    let part = plan_with(&Inputs { desired: &desired, observed: &observed, ..*inputs }, memo);
    let is_quiet = !part.pending
        && !part.is_entangled
        && part.wake_at.is_none()
        && part.problems.iter().all(|problem| plan.problems.binary_search(problem).is_ok())
        && part.bindings.len() == chosen.len()
        && part.bindings.iter().all(|(key, new)| plan.bindings.get(key).is_some_and(|old| stays_put(old, new)))
        && observed
            .live
            .iter()
            .all(|(name, live)| live.copies.keys().all(|identity| part.work(name, identity).is_some()));
    is_quiet.then_some(())?;
    for (name, planned) in &mut plan.clusters {
        for identity in &chosen {
            map::set(&mut planned.work_set.works, identity, part.work(name, identity).cloned());
        }
    }
    plan.bindings.extend(part.bindings);
    Some(chosen)
}

fn stays_put(old: &Bound, new: &Bound) -> bool {
    let (before, after) = (&old.binding, &new.binding);
    new.ties == old.ties
        && BindingSpec { template_digest: after.spec.template_digest.clone(), ..before.spec.clone() } == after.spec
}

fn with_companions(plan: &Plan, mut chosen: BTreeSet<Identity>) -> Option<BTreeSet<Identity>> {
    let mut open = Vec::from_iter(chosen.iter().cloned());
    while let Some(identity) = open.pop() {
        let companions = &plan.variants(&identity).next()?.1.ties.as_ref()?.companions;
        open.extend(companions.iter().filter(|other| chosen.insert((*other).clone())).cloned());
    }
    Some(chosen)
}

fn desired_of(whole: &Desired, chosen: &BTreeSet<Identity>) -> Option<Desired> {
    let templates: Vec<_> = chosen.iter().flat_map(|identity| whole.templates_of(identity)).cloned().collect();
    (templates.len() == chosen.len() && !templates.iter().any(|template| rollout::may_stage(whole, template)))
        .then_some(())?;
    let policies = relevant(&whole.policies, &templates, |spec| &spec.resource_selectors);
    let mut overrides = relevant(&whole.overrides, &templates, |spec| &spec.resource_selectors);
    // A policy can wait for an override that selects nothing here.
    if policies.iter().any(|policy| !policy.spec.dependent_overrides.is_empty()) {
        overrides.clone_from(&whole.overrides);
    }
    Some(Desired {
        templates,
        policies,
        overrides,
        clusters: whole.clusters.clone(),
        fleet: whole.fleet.clone(),
        fleet_digest: whole.fleet_digest,
        taint_policies: whole.taint_policies.clone(),
        rebalancers: whole.rebalancers.clone(),
        ..Desired::default()
    })
}

/// Those of `all` that might select one of the templates. The cluster-scoped ones come first, and the rest by namespace.
fn relevant<T>(
    all: &[Arc<Configured<T>>],
    templates: &[Arc<Template>],
    selectors: fn(&T) -> &[ResourceSelector],
) -> Vec<Arc<Configured<T>>> {
    let namespaces: BTreeSet<&str> =
        templates.iter().map(|template| &*template.identity.namespace).chain([""]).collect();
    let names: HashSet<&str> = templates.iter().map(|template| &*template.identity.name).chain([""]).collect();
    let near = namespaces.into_iter().flat_map(|namespace| {
        let rest = &all[all.partition_point(|policy| *policy.identity.namespace < *namespace)..];
        &rest[..rest.partition_point(|policy| *policy.identity.namespace == *namespace)]
    });
    let may_select = |selectors: &[ResourceSelector]| {
        selectors.is_empty() || selectors.iter().any(|selector| names.contains(&*selector.name))
    };
    near.filter(|policy| may_select(selectors(&policy.spec))).cloned().collect()
}

fn observed_of(whole: &Observed, chosen: &BTreeSet<Identity>) -> Observed {
    let narrowed = |live: &MemberState| {
        let copies = chosen.iter().filter_map(|identity| Some((identity.clone(), live.copies.get(identity)?.clone())));
        Arc::new(MemberState { copies: copies.collect(), ..live.clone() })
    };
    let variants = |identity: &Identity| {
        let first = crate::api::identity::BindingKey { identity: identity.clone(), path: "".into() };
        let own = whole.bindings.range(first..).take_while(|(key, _)| key.identity == *identity);
        own.map(|(key, binding)| (key.clone(), binding.clone())).collect::<Vec<_>>()
    };
    Observed {
        clusters: whole.clusters.clone(),
        bindings: chosen.iter().flat_map(variants).collect(),
        live: whole.live.iter().map(|(name, live)| (name.clone(), narrowed(live))).collect(),
        ..Observed::default()
    }
}

impl Plan {
    /// What differs between two plans, for checking [`replan`] against the whole.
    pub fn difference_from(&self, other: &Self, observed: &Observed) -> Option<String> {
        let mut unlike = self.clusters.iter().zip(other.clusters.values()).filter(|((name, a), b)| {
            // Notes that are not stored yet hold the time of their plan, such as when a trial began.
            let is_storing = a.work_set.notes.as_ref().is_some_and(|notes| *notes != observed.live[*name].notes);
            let notes = if is_storing { &a.work_set.notes } else { &b.work_set.notes }.clone();
            let theirs = super::WorkSet { notes, ..b.work_set.clone() };
            (&a.work_set, &a.held, &a.leaving, &a.imports) != (&theirs, &b.held, &b.leaving, &b.imports)
        });
        let mut bindings = self
            .bindings
            .iter()
            .filter(|(key, own)| other.bindings.get(*key).is_none_or(|theirs| theirs.binding.spec != own.binding.spec));
        let problems =
            || (self.problems != other.problems).then(|| format!("{:?} and {:?}", self.problems, other.problems));
        unlike
            .next()
            .map(|((name, _), _)| format!("the orders of {name}"))
            .or_else(|| Some(bindings.next()?.0.to_string()))
            .or_else(problems)
    }
}
