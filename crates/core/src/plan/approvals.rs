//! One member's approvals. The member stores each before it is acted on, and remembers that it is spent.

use std::collections::{BTreeMap, BTreeSet};

use super::Inputs;
use super::observed::{MemberState, ObservedObject};
use super::prune::Fate;
use crate::api::approval::{Action, Approval, Collateral, Extent};
use crate::api::checkpoint::ApprovalRecord;
use crate::api::identity::Identity;
use crate::time::Timestamp;

/// An approval that has been checked against the revision in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Members remember it by this.
    pub id: String,
    pub approval: Approval,
    /// The members that note it as spent, even if it has come to cover nothing. A trailer names none, and so means all.
    clusters: Option<BTreeSet<String>>,
}

impl Grant {
    pub fn of_list(approval: Approval) -> Self {
        let clusters = approval.deletions.iter().map(|deletion| deletion.cluster.clone()).collect();
        Self { id: approval.digest().short(), approval, clusters: Some(clusters) }
    }

    pub fn of_trailer(commit: &str, approval: Approval) -> Self {
        Self { id: commit.chars().take(16).collect(), approval, clusters: None }
    }

    /// Whether it concerns this member, which has not stored it yet.
    pub fn is_open_on(&self, cluster: &str, live: &MemberState) -> bool {
        let is_concerned = self.clusters.as_ref().is_none_or(|clusters| clusters.contains(cluster));
        is_concerned && !live.has_old_agent && !live.notes.approvals.spent.contains(&self.id)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Approved {
    No,
    /// The member has yet to store it.
    NotStored,
    Yes,
}

pub struct Ledger<'a> {
    live: &'a MemberState,
    /// An approval counts only once the member has stored it. Not so in a preview.
    must_store: bool,
    /// The grants that the member has not seen, and what they allow there.
    new_ids: Vec<&'a String>,
    new: BTreeMap<String, Extent>,
    /// The copy that each stored or new key is about, if it is still there.
    subjects: BTreeMap<String, (Action, &'a Identity)>,
}

impl<'a> Ledger<'a> {
    pub fn new(inputs: &'a Inputs, cluster: &str, live: &'a MemberState, fates: &BTreeMap<Identity, Fate>) -> Self {
        let stored = &live.notes.approvals;
        let mut new = BTreeMap::new();
        let mut new_ids = Vec::new();
        for Grant { id, approval, .. } in inputs.options.grants.iter().filter(|grant| grant.is_open_on(cluster, live)) {
            new_ids.push(id);
            for deletion in approval.deletions.iter().filter(|deletion| deletion.cluster == cluster) {
                if !is_evicted_after(fates.get(&deletion.identity()), approval.at) {
                    new.insert(deletion.key(), deletion.collateral.extent());
                }
            }
        }
        let mut subjects = BTreeMap::new();
        if !new.is_empty() || !stored.granted.is_empty() {
            for (identity, copy) in live.copies.iter().filter(|(_, copy)| !copy.terminating) {
                for action in [Action::Delete, Action::Recreate, Action::ScaleDown] {
                    let key = action.key(identity, &copy.instance_for(action));
                    if new.contains_key(&key) || stored.granted.contains_key(&key) {
                        subjects.insert(key, (action, identity));
                    }
                }
            }
        }
        Self { live, must_store: inputs.options.online && !inputs.options.observe_only, new_ids, new, subjects }
    }

    pub fn is_in_use(&self) -> bool {
        !self.new_ids.is_empty() || !self.live.notes.approvals.granted.is_empty()
    }

    pub fn is_newly_approved(&self, key: &str) -> bool {
        self.new.contains_key(key)
    }

    pub fn approval(&self, action: Action, identity: &Identity, copy: &ObservedObject) -> Approved {
        if self.subjects.is_empty() {
            return Approved::No;
        }
        let survey = self.live.surveys.get(&copy.uid);
        self.approval_of(&action.key(identity, &copy.instance_for(action)), survey.map(|survey| &survey.collateral))
    }

    /// Collateral that is not known yet is checked by the member, as it deletes.
    pub fn approval_of(&self, key: &str, collateral: Option<&Collateral>) -> Approved {
        let covers = |extent: &Extent| collateral.is_none_or(|collateral| extent.covers(collateral));
        if self.live.notes.approvals.granted.get(key).is_some_and(covers) {
            Approved::Yes
        } else if !self.new.get(key).is_some_and(covers) {
            Approved::No
        } else if self.must_store {
            Approved::NotStored
        } else {
            Approved::Yes
        }
    }

    /// How many objects have gone by approval since the brake began to hold.
    pub fn deleted(&self) -> usize {
        let stored = &self.live.notes.approvals;
        stored.deleted + stored.granted.keys().filter(|key| !self.subjects.contains_key(*key)).count()
    }

    /// What the member is to store next. An approval ends when its object has gone, or is wanted again.
    pub fn next(&self, is_braking: bool, is_still_due: impl Fn(Action, &Identity) -> bool) -> ApprovalRecord {
        let mut next = self.live.notes.approvals.clone();
        // An object of a kind that cannot be listed has not gone.
        let is_sure = self.live.unknown_kinds.is_empty();
        if is_sure {
            next.deleted = if is_braking { self.deleted() } else { 0 };
        }
        let found = self.new.iter().filter(|(key, _)| self.subjects.contains_key(*key));
        next.granted.extend(found.map(|(key, extent)| (key.clone(), *extent)));
        next.granted.retain(|key, _| match self.subjects.get(key) {
            Some((action, identity)) => is_still_due(*action, identity),
            None => !is_sure,
        });
        for id in &self.new_ids {
            next.spend(id);
        }
        next
    }
}

/// An approval cannot have meant an eviction that came after it.
fn is_evicted_after(fate: Option<&Fate>, approved_at: Timestamp) -> bool {
    matches!(fate, Some(Fate::Evicted(time)) if *time > approved_at)
}
