//! Staged rollouts.
//!
//! Each member stores which version of a rollout it is to run, and gets the works for exactly that. A plan only asks for
//! the next record, so no crash can skip or repeat a stage.

mod advance;
mod decisions;
mod earlier;
mod group;
mod halt;
mod health;

pub use advance::advance;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::claim::{Entry, Index};
use super::fleet::{Fleet, Member};
use super::memo::PlanCache;
use super::{Inputs, Plan};
use crate::api::checkpoint::{PinnedRevision, RolloutRecord, Version};
use crate::api::identity::Identity;
use crate::api::progress::RolloutStatus;
use crate::desired::RolloutPolicy;
use crate::problem::{Code, Problem};
use group::Group;

#[derive(Clone)]
pub struct RolloutPlan {
    pub policy: Arc<RolloutPolicy>,
    pub templates: BTreeSet<Identity>,
    /// What each cluster runs in the end.
    pub versions: BTreeMap<String, String>,
    /// `None` offline.
    pub status: Option<RolloutStatus>,
}

pub struct Rollout<'a> {
    name: String,
    policy: &'a RolloutPolicy,
    /// The policies whose windows apply.
    overlaps: Vec<&'a RolloutPolicy>,
    group: Group<'a>,
    /// By stage, then name.
    places: Vec<Place<'a>>,
    /// Every version that there is to compare is known, or never will be.
    is_resolved: bool,
}

/// One cluster in one rollout.
struct Place<'a> {
    member: &'a Member<'a>,
    stage: usize,
    /// What Git wants. `None` while a chart has not rendered.
    target: Option<Version>,
    /// As it is stored, until [`advance`] makes it what should be stored next.
    record: Option<RolloutRecord>,
    is_stored: bool,
    basis: Basis,
}

/// What a cluster's works are rendered from.
#[derive(PartialEq)]
enum Basis {
    Head,
    Earlier,
    /// It gets none, and keeps what it has.
    Unknown,
}

/// Decides which revision each cluster's copies come from, and adds entries for what only earlier ones have.
pub fn hold_back<'a>(
    inputs: &Inputs<'a>,
    fleet: &'a Fleet<'a>,
    entries: &mut Vec<Entry<'a>>,
    memo: &mut PlanCache,
    plan: &mut Plan,
) -> Vec<Rollout<'a>> {
    let desired = inputs.desired;
    if desired.rollouts.is_empty() {
        return Vec::new();
    }
    let mut overlaps = group::assign(&desired.rollouts, entries);
    let (overrides, mut rollouts) = (Index::new(&desired.overrides, |spec| &spec.resource_selectors), Vec::new());
    for policy in &desired.rollouts {
        let name = policy.name();
        let group = Group::new(&name, desired, &overrides, entries);
        let mut places: Vec<_> =
            fleet.members.iter().map(|member| Place::new(inputs, policy, &group, member, memo)).collect();
        places.sort_by_key(|place| place.stage);
        let versions =
            places.iter().filter_map(|place| Some((place.member.name().into(), place.target.as_ref()?.digest.clone())));
        let templates = group.members.iter().map(|(template, _)| template.identity.clone()).collect();
        plan.rollouts.insert(
            name.clone(),
            RolloutPlan { policy: policy.clone(), templates, versions: versions.collect(), status: None },
        );
        let is_resolved = !inputs.observed.awaiting && !desired.is_rendering();

        let mut overlaps = overlaps.get_mut(&name).cloned().unwrap_or_default();
        overlaps.insert(name.clone(), policy);
        rollouts.push(Rollout { name, policy, overlaps: overlaps.into_values().collect(), group, places, is_resolved });
    }
    for entry in entries.iter_mut() {
        if let Some(name) = entry.rollout.clone() {
            entry.note(|| format!("Its changes go through the rollout {name}."));
        }
    }
    if inputs.options.online {
        for rollout in rollouts.iter_mut().filter(|rollout| rollout.is_resolved) {
            rollout.enrol(inputs);
        }
        earlier::hold(inputs, &mut rollouts, entries, memo, plan);
    }
    for rollout in &mut rollouts {
        let retired: Vec<_> =
            entries.iter().filter(|entry| entry.is_retired && entry.rollout.as_ref() == Some(&rollout.name)).collect();
        let selecting =
            desired.rollouts.iter().filter(|policy| retired.iter().any(|entry| group::selects(policy, entry.template)));
        rollout.overlaps.extend(selecting.map(Arc::as_ref));
        if rollout.is_resolved && retired.is_empty() && !overlaps.values().any(|all| all.contains_key(&rollout.name)) {
            let cause = format!("{} selects no template that is deployed", rollout.policy.identity);
            plan.problems.push(
                Problem::warning(
                    Code::RolloutEmpty,
                    &rollout.policy.origin.at,
                    cause,
                    "check its resourceSelectors and its namespace",
                )
                .about(&rollout.policy.identity)
                .in_rollout(&rollout.name),
            );
        }
    }
    if inputs.options.online { rollouts } else { Vec::new() }
}

impl<'a> Place<'a> {
    fn new(
        inputs: &Inputs,
        policy: &RolloutPolicy,
        group: &Group<'a>,
        member: &'a Member<'a>,
        memo: &mut PlanCache,
    ) -> Self {
        let is_rendered = !group.lacks_any(&group.releases(), member.name());
        let target = is_rendered.then(|| group.version(&inputs.options.commit, member.cluster, memo));
        let live = member.live.filter(|live| live.has_notes && member.twin.is_none());
        let record = live.and_then(|live| live.notes.rollouts.get(&policy.name())).cloned();
        let is_current =
            record.as_ref().zip(target.as_ref()).is_some_and(|(record, target)| record.version.digest == target.digest);
        let (stage, basis) =
            (policy.spec.stage_of(member.cluster), if is_current { Basis::Head } else { Basis::Unknown });
        Self { member, stage, target, is_stored: record.is_some(), record, basis }
    }

    /// While the rollout is not complete here, the last version that is known to be good.
    fn proven_edition(&self) -> Option<&PinnedRevision> {
        let record = self.record.as_ref()?;
        match &record.good {
            Some(good) => Some(&good.revision),
            None if self.basis != Basis::Head => Some(&record.version.revision),
            None => None,
        }
    }

    /// It can be judged and given a version just now.
    fn is_reachable(&self) -> bool {
        !self.is_away() && self.member.live.is_some_and(|live| live.answering && live.listed)
    }

    /// It is out of reach for longer than a moment.
    fn is_away(&self) -> bool {
        self.member.status.is_down() || self.member.status.paused.is_some() || self.member.twin.is_some()
    }
}

impl Rollout<'_> {
    /// Whether the status store places one of the templates on a cluster whose inventory has not been read.
    fn has_unread_copies(&self, inputs: &Inputs) -> bool {
        let is_unread = |name: &String| inputs.observed.live.get(name).is_some_and(|live| !live.has_notes);
        let identities: BTreeSet<_> = self.group.members.iter().map(|(template, _)| &template.identity).collect();
        let mut bindings = inputs.observed.bindings.iter().filter(|(key, _)| identities.contains(&key.identity));
        bindings.any(|(_, binding)| binding.destinations().any(is_unread))
    }

    /// Gives a first record to each cluster that has none, for a new policy or a new cluster.
    fn enrol(&mut self, inputs: &Inputs) {
        let previous =
            inputs.options.previous_commit.clone().map(|commit| PinnedRevision { commit, ..PinnedRevision::default() });
        let stored = || self.places.iter().filter_map(|place| Some((place, &place.record.as_ref()?.version.revision)));
        let previous = previous.filter(|previous| stored().all(|(_, edition)| edition == previous));
        let proven = self.places.iter().rev().find_map(Place::proven_edition).cloned();
        // With no record in sight, a cluster that is out of reach may be holding a rollout that has gone wrong.
        let may_be_first = stored().next().is_some() || !self.has_unread_copies(inputs);
        for place in self.places.iter_mut().filter(|place| !place.is_stored && place.is_reachable()) {
            let is_bare = place
                .member
                .live
                .is_some_and(|live| self.group.members.iter().all(|(template, _)| live.lacks(&template.identity)));
            let at = |revision| Version { revision, ..Version::default() };
            let version = match is_bare {
                true => match proven.clone().or(previous.clone()) {
                    Some(edition) => Some(at(edition)),
                    None if may_be_first => place.target.clone(),
                    None => None,
                },
                false => Some(at(previous.clone().unwrap_or_default())),
            };
            place.record = version.map(|version| RolloutRecord { version, ..RolloutRecord::default() });
        }
    }
}

pub fn may_stage(desired: &crate::desired::Desired, template: &crate::desired::Template) -> bool {
    desired.rollouts.iter().any(|policy| group::selects(policy, template))
}
