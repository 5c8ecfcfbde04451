//! Finding what has changed in the inputs since the last round.
//!
//! Callers say nothing of what they changed. Lists are compared by their items' addresses and maps by the nodes that
//! they share, so this costs little more than the change itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::changes::Changes;
use super::key::Input;
use super::lookups::Lookups;
use crate::api::cluster::ClusterStatus;
use crate::desired::Desired;
use crate::map;
use crate::plan::fleet::Fleet;
use crate::plan::inputs::{Inputs, Options};
use crate::plan::observed::{MemberState, Observed};
use crate::time::Timestamp;

/// The inputs of the last round.
#[derive(Default)]
pub struct Seen {
    desired: Arc<Desired>,
    observed: Observed,
    options: Options,
    now: Timestamp,
    pub fleet: Fleet,
    pub lookups: Lookups,
}

impl Seen {
    /// Remembers `inputs`, and marks how they differ. Templates and policy buckets are left to the catalog.
    pub fn update(&mut self, inputs: &Inputs, changes: &mut Changes) {
        if !Arc::ptr_eq(&self.desired, inputs.desired) {
            self.lookups.update(&self.desired, inputs.desired, changes);
            self.desired = inputs.desired.clone();
        }
        self.update_fleet(inputs, changes);

        compare_observed(&self.observed, inputs.observed, changes);
        self.observed = inputs.observed.clone();
        compare_options(&self.options, inputs.options, changes);
        self.options = inputs.options.clone();

        if inputs.now != self.now {
            changes.mark(Input::Clock);
        }
        if inputs.now < self.now {
            changes.mark(Input::Rewind);
        }
        self.now = inputs.now;
    }

    fn update_fleet(&mut self, inputs: &Inputs, changes: &mut Changes) {
        let fleet = Fleet::new(inputs);
        if fleet == self.fleet {
            return;
        }
        changes.mark(Input::Fleet);
        for member in self.fleet.members.iter().chain(&fleet.members) {
            changes.mark(Input::Member(&member.id));
        }
        self.fleet = fleet;
    }
}

fn all_keys<'a, V>(old: &'a BTreeMap<String, V>, new: &'a BTreeMap<String, V>) -> BTreeSet<&'a String> {
    old.keys().chain(new.keys()).collect()
}

fn compare_observed(old: &Observed, new: &Observed, changes: &mut Changes) {
    let no_status = Arc::new(ClusterStatus::default());
    for name in all_keys(&old.clusters, &new.clusters) {
        let before = old.clusters.get(name).map_or(&no_status, |cluster| &cluster.status);
        let after = new.clusters.get(name).map_or(&no_status, |cluster| &cluster.status);
        if Arc::ptr_eq(before, after) {
            continue;
        }
        if before.capacity != after.capacity {
            changes.mark(Input::Capacity(name));
        }
        if before.apis != after.apis {
            changes.mark(Input::Apis(name));
        }
    }
    let no_report = Arc::new(MemberState::default());
    for name in all_keys(&old.live, &new.live) {
        let before = old.live.get(name).unwrap_or(&no_report);
        let after = new.live.get(name).unwrap_or(&no_report);
        if !Arc::ptr_eq(before, after) {
            changes.mark(Input::Member(name));
            compare_member(before, after, changes);
        }
    }
    compare_releases(old, new, changes);
    for (key, _) in map::changes(&old.bindings, &new.bindings) {
        changes.mark(Input::Bindings(&key.identity));
    }
    for name in all_keys(&old.decisions, &new.decisions) {
        if old.decisions.get(name) != new.decisions.get(name) {
            changes.mark(Input::Decisions(name));
        }
    }
    if old.last_commits != new.last_commits || old.own_digests != new.own_digests {
        changes.mark(Input::Evidence);
    }
}

fn compare_releases(old: &Observed, new: &Observed, changes: &mut Changes) {
    for cluster in all_keys(&old.releases, &new.releases) {
        let both = old.releases.get(cluster).zip(new.releases.get(cluster));
        let Some(names) = both.and_then(|(before, after)| before.differing_from(after)) else {
            changes.mark(Input::Member(cluster));
            changes.mark(Input::RecordsRead);
            continue;
        };
        for name in names {
            changes.mark(Input::Member(cluster));
            changes.mark(Input::ReleaseRecords(name));
        }
    }
}

fn compare_member(old: &MemberState, new: &MemberState, changes: &mut Changes) {
    for (identity, _) in map::changes(&old.copies, &new.copies) {
        changes.mark(Input::Copies(identity));
    }
    for (identity, _) in map::changes(&old.unschedulable, &new.unschedulable) {
        changes.mark(Input::Copies(identity));
    }
    if old.notes.rollouts != new.notes.rollouts {
        for name in all_keys(&old.notes.rollouts, &new.notes.rollouts) {
            if old.notes.rollouts.get(name) != new.notes.rollouts.get(name) {
                changes.mark(Input::RolloutRecords(name));
            }
        }
    }
    if old.notes.releases != new.notes.releases {
        for name in all_keys(&old.notes.releases, &new.notes.releases) {
            if old.notes.releases.get(name) != new.notes.releases.get(name) {
                changes.mark(Input::HookRuns(name));
            }
        }
    }
    if old.surveys != new.surveys {
        changes.mark(Input::Surveys);
    }
}

/// The other options are part of the fleet.
fn compare_options(old: &Options, new: &Options, changes: &mut Changes) {
    if old.commit != new.commit || old.previous_commit != new.previous_commit {
        changes.mark(Input::Commit);
    }
    if old.brake != new.brake || old.grants != new.grants {
        changes.mark(Input::BrakeAndGrants);
    }
    for identity in old.explain.symmetric_difference(&new.explain) {
        changes.mark(Input::Explain(identity));
    }
}
