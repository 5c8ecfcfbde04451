//! One member's approvals. The member stores each before it is acted on, and remembers that it is spent.

use std::collections::BTreeMap;

use super::candidate::{Candidate, Candidates, ClusterView};
use crate::api::approval::{Action, Collateral, Deletion, Extent};
use crate::api::checkpoint::ApprovalRecord;
use crate::api::identity::Identity;
use crate::plan::grant::Grant;
use crate::plan::observed::{MemberState, ObservedObject};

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
    new_grants: Vec<&'a Grant>,
    new: BTreeMap<String, Extent>,
    /// The copy that each stored or new key is about, if it is still there.
    subjects: BTreeMap<String, (Action, &'a Identity)>,
}

impl<'a> Ledger<'a> {
    pub fn new(view: ClusterView<'a>, candidates: &Candidates) -> Self {
        let ClusterView { cx, member, live, .. } = view;
        let cluster = &*member.id;
        let stored = &live.notes.approvals;
        let mut new = BTreeMap::new();
        let mut new_grants = Vec::new();
        for grant in cx.grants().iter().filter(|grant| grant.is_open_on(cluster, live)) {
            new_grants.push(grant);
            let approval = &grant.approval;
            for deletion in approval.deletions.iter().filter(|deletion| deletion.cluster == cluster) {
                // An approval cannot have meant an eviction that came after it.
                let evicted_at = candidates.get(&deletion.identity()).and_then(Candidate::evicted_at);
                if evicted_at.is_none_or(|time| time <= approval.at) {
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
        Self { live, must_store: cx.fleet().is_online && !cx.fleet().observes_only, new_grants, new, subjects }
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Keeps the grants that cover such a deletion from being spent in this round.
    pub fn keep_open(&mut self, is_awaited: impl Fn(&Deletion) -> bool) {
        self.new_grants.retain(|grant| !grant.approval.deletions.iter().any(&is_awaited));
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
        for grant in &self.new_grants {
            next.spend(&grant.id);
        }
        next
    }
}
