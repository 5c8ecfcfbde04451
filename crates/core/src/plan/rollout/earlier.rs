//! Keeping the clusters that are behind on the templates of their own revision.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{self, Group};
use super::{Basis, Place, Rollout};
use crate::api::checkpoint::PinnedRevision;
use crate::api::overrides::OverrideSpec;
use crate::desired::Desired;
use crate::plan::claim::{self, Entry, Held, Index, Source, State, variants};
use crate::plan::memo::PlanCache;
use crate::plan::{Inputs, Plan};
use crate::problem::{Code, Problem, short_commit};

/// An earlier revision, claimed and grouped by its own policies.
struct View<'a> {
    desired: &'a Desired,
    overrides: Index<'a, OverrideSpec>,
    entries: Vec<Entry<'a>>,
    /// The policies that have come since, if another has gone. What that one staged may be among the entries of none.
    successors: BTreeSet<String>,
}

impl<'a> View<'a> {
    fn new(inputs: &Inputs<'a>, desired: &'a Desired) -> Self {
        let mut entries = claim::claim(&Inputs { desired, ..*inputs }, &mut Plan::default());
        group::assign(&desired.rollouts, &mut entries);
        // A policy that is newer than the revision takes what its others left.
        let known: BTreeSet<_> = desired.rollouts.iter().map(|policy| policy.name()).collect();
        let current: BTreeSet<_> = inputs.desired.rollouts.iter().map(|policy| policy.name()).collect();
        let successors = if known.is_subset(&current) { BTreeSet::new() } else { &current - &known };
        if !current.is_subset(&known) {
            let own: Vec<_> = entries.iter().map(|entry| entry.rollout.clone()).collect();
            group::assign(&inputs.desired.rollouts, &mut entries);
            for (entry, own) in entries.iter_mut().zip(own) {
                entry.rollout = own.or(entry.rollout.take().filter(|name| !known.contains(name)));
            }
        }
        Self {
            desired,
            overrides: Index::new(&desired.overrides, |spec| &spec.resource_selectors),
            entries,
            successors,
        }
    }
}

/// Of `others`, the one with the entry's key, or the only variant if both sides have just one.
fn counterpart<'e, 'a>(entry: &Entry, own: &[Entry], others: &'e [Entry<'a>]) -> Option<&'e Entry<'a>> {
    let found = variants(others, &entry.key.identity);
    let is_only = found.len() == 1 && variants(own, &entry.key.identity).len() == 1;
    found.iter().find(|other| is_only || other.key == entry.key)
}

pub fn hold<'a>(
    inputs: &Inputs<'a>,
    rollouts: &mut [Rollout<'a>],
    entries: &mut Vec<Entry<'a>>,
    memo: &mut PlanCache,
    plan: &mut Plan,
) {
    let mut views = BTreeMap::new();
    for rollout in rollouts.iter_mut() {
        find_bases(inputs, rollout, &mut views, memo, plan);
    }
    let mut retired = BTreeMap::new();
    for rollout in rollouts.iter() {
        let editions: BTreeSet<_> =
            rollout.places.iter().filter(|place| place.basis == Basis::Earlier).filter_map(edition_of).collect();
        for view in editions.into_iter().map(|edition| &views[edition]) {
            for old in view.entries.iter().filter(|old| old.rollout.as_ref() == Some(&rollout.name)) {
                let key = counterpart(old, &view.entries, entries).map(|entry| &entry.key);
                match key.and_then(|key| entries.binary_search_by(|entry| entry.key.cmp(key)).ok()) {
                    // One that has left the rollout does so stage by stage.
                    Some(index) => {
                        entries[index].rollout = entries[index].rollout.take().or(Some(rollout.name.clone()))
                    }
                    None => drop(retired.insert(old.key.clone(), Entry { is_retired: true, ..old.clone() })),
                }
            }
        }
    }
    entries.extend(retired.into_values());
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    for index in 0..entries.len() {
        let entry = &entries[index];
        let Some(rollout) = rollouts.iter().find(|rollout| entry.rollout.as_ref() == Some(&rollout.name)) else {
            continue;
        };
        let held = rollout.places.iter().filter_map(|place| {
            let held = match place.basis {
                Basis::Head => entry.is_retired.then_some(Held::Absent)?,
                Basis::Unknown => Held::Unknown,
                Basis::Earlier => {
                    let view = &views[edition_of(place)?];
                    let held = held_at(view, entry, entries, place);
                    if view.successors.contains(&rollout.name) || matches!(held, Held::Unknown) {
                        plan.unsure.insert(place.member.name().into());
                    }
                    held
                }
            };
            Some((place.member.name().to_owned(), held))
        });
        entries[index].held = held.collect();
    }
}

fn edition_of<'p>(place: &'p Place) -> Option<&'p PinnedRevision> {
    Some(&place.record.as_ref().filter(|_| place.is_stored)?.version.revision)
        .filter(|edition| !edition.commit.is_empty())
}

fn find_bases<'a>(
    inputs: &Inputs<'a>,
    rollout: &mut Rollout<'a>,
    views: &mut BTreeMap<PinnedRevision, View<'a>>,
    memo: &mut PlanCache,
    plan: &mut Plan,
) {
    let mut groups = BTreeMap::new();
    for place in rollout.places.iter_mut().filter(|place| place.basis != Basis::Head) {
        let (name, edition) = (place.member.name(), edition_of(place).cloned());
        plan.editions.extend(edition.clone());
        match edition.as_ref().map(|edition| (edition, inputs.observed.editions.get(edition))) {
            Some((edition, Some(Some(desired)))) if !desired.is_rendering() => {
                let view = views.entry(edition.clone()).or_insert_with(|| View::new(inputs, desired));
                let group = groups
                    .entry(edition.clone())
                    .or_insert_with(|| Group::new(&rollout.name, desired, &view.overrides, &view.entries));
                let releases = &group.releases() | &rollout.group.releases();
                place.target.take_if(|_| rollout.group.lacks_any(&releases, name));
                if !group.lacks_any(&releases, name) {
                    // A new policy, or a new API that a chart asks for, changes the digest with no change to roll out.
                    let digest = group.version(&edition.commit, place.member.cluster, memo).digest;
                    let is_same = place.target.as_ref().is_some_and(|target| target.digest == digest);
                    place.basis = if is_same { Basis::Head } else { Basis::Earlier };
                    continue;
                }
            }
            Some((_, None | Some(Some(_)))) => (rollout.is_resolved, plan.pending) = (false, true),
            _ => {}
        }
        if place.is_stored && rollout.is_resolved {
            let which = edition
                .map_or("is not known".into(), |edition| format!("({}) cannot be had", short_commit(&edition.commit)));
            let cause = format!("rollout {}: the revision that {name} is to stay on {which}", rollout.name);
            let hint = "until its turn comes, those objects are left as they are, with no drift repair or scaling";
            plan.problems.push(
                Problem::warning(Code::RolloutRevisionUnavailable, &rollout.policy.origin.at, cause, hint)
                    .in_rollout(&rollout.name)
                    .on(name),
            );
        }
        plan.unsure.extend(place.member.live.filter(|live| live.listed).map(|_| name.to_owned()));
    }
}

fn held_at<'a>(view: &View<'a>, entry: &Entry, entries: &[Entry], place: &Place<'a>) -> Held<'a> {
    let (identity, cluster) = (&entry.key.identity, group::as_of(view.desired, place.member.cluster));
    match counterpart(entry, entries, &view.entries) {
        // It was not staged then, so its copy may be newer than this revision.
        Some(old) if old.rollout != entry.rollout && old.state != State::Unclaimed => Held::Unknown,
        Some(old) if old.rollout == entry.rollout && old.template.template_for_cluster(&cluster.name).is_some() => {
            Held::At(Source {
                template: old.template,
                overrides: view.overrides.candidates(old.template).into(),
                cluster,
            })
        }
        _ if entry.is_retired
            || place.member.live.is_some_and(|live| live.lacks(identity))
            || place.record.as_ref().is_some_and(|record| record.added.contains(&identity.canonical())) =>
        {
            Held::Absent
        }
        _ => Held::Unknown,
    }
}
