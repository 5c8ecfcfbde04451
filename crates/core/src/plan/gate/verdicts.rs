//! Whether each removal goes ahead or waits for a person, and the record of it that people approve from.

use super::approvals::{Approved, Ledger};
use super::brake::BrakeReason;
use super::candidate::{Candidate, Candidates, ClusterView};
use super::gated::Gated;
use super::protection::{is_suspended, protection};
use crate::api::approval::{Action, Deletion};
use crate::api::identity::Identity;
use crate::api::kinds::{self, Tier};
use crate::plan::observed::ObservedObject;
use crate::plan::output::PlannedDeletion;
use crate::plan::work::{Removal, RemovalMode};

pub struct Gate<'a> {
    pub view: ClusterView<'a>,
    pub ledger: Ledger<'a>,
    pub gated: Gated,
}

impl Gate<'_> {
    pub fn pass_removals(&mut self, candidates: &Candidates) {
        let unwanted: Vec<_> = candidates.values().filter(|candidate| !candidate.copy.terminating).collect();
        let too_many = self.judge_count(&unwanted);
        for candidate in unwanted {
            let identity = candidate.identity();
            let copy = candidate.copy;
            let evicted_at = candidate.evicted_at();
            let approved = self.ledger.approval(Action::Delete, identity, copy);
            let mut held = None;
            if approved == Approved::No {
                held = self.reason_to_hold(candidate, too_many.as_ref());
            }
            if self.view.cx.fleet().is_unconfirmed {
                self.gated.would_delete |= held.is_none() && candidate.awaited.is_none() && evicted_at.is_none();
                held = Some(BrakeReason::Unconfirmed);
            } else if self.view.member.has_old_agent() {
                held = Some(BrakeReason::OldAgent);
            }
            let deletion = self.planned_deletion(Action::Delete, identity, copy, held.as_ref());
            self.gated.deletions.push(PlannedDeletion { evicted_at, ..deletion });

            // A person who approves giving up on a replacement is not made to wait for it.
            let is_given_up = matches!(candidate.hold, Some(BrakeReason::NotReplaced(_)));
            if let Some(reason) = held {
                self.gated.held.push((identity.clone(), reason));
            } else if approved == Approved::NotStored {
                self.gated.leaving.insert(identity.clone(), "its approval to be stored".into());
            } else if let (Some(awaited), false) = (&candidate.awaited, is_given_up) {
                self.gated.leaving.insert(identity.clone(), awaited.clone());
            } else {
                let mode = match evicted_at {
                    _ if copy.prune_disabled => RemovalMode::Orphan,
                    Some(_) => RemovalMode::DeletePaced,
                    None => RemovalMode::Delete,
                };
                self.gated.removals.insert(identity.clone(), Removal { uid: copy.uid.clone(), mode });
            }
        }
    }

    /// Also has the member remember its size while the brake holds.
    fn judge_count(&mut self, unwanted: &[&Candidate]) -> Option<BrakeReason> {
        let live = self.view.live;
        // Those that wait are counted too, or a large change would slip through a few at a time.
        let counted = unwanted.iter().filter(|one| one.copy.is_destroyed_by_removal() && one.evicted_at().is_none());
        let mut count = counted.count();
        let mut too_many = None;
        // Counting the member's objects walks them all, which a few deletions do not need.
        let is_few = live.braked_total == 0 && self.view.cx.brake().judge(count, 0).is_none();
        if count > 0 && !is_few {
            let mut total = live.copies.values().filter(|copy| !copy.terminating).count();
            if live.braked_total > 0 {
                // Approving some of a large change must not bring the rest under the limit.
                count += self.ledger.deleted();
                total = (total + self.ledger.deleted()).min(live.braked_total);
            }
            too_many = self.view.cx.brake().judge(count, total);
        }
        self.gated.braked_total = match too_many {
            Some(BrakeReason::TooMany { total, .. }) => Some(total),
            _ => live.unknown_kinds.is_empty().then_some(0),
        };
        too_many
    }

    fn reason_to_hold(&self, candidate: &Candidate, too_many: Option<&BrakeReason>) -> Option<BrakeReason> {
        let ClusterView { cx, member, live, .. } = self.view;
        let identity = candidate.identity();
        if let Some(source) = member.other_source() {
            return Some(BrakeReason::OtherSource(source.to_string()));
        }
        if !cx.has_templates() {
            return Some(BrakeReason::EmptyRevision);
        }
        if !candidate.copy.is_destroyed_by_removal() {
            return None;
        }
        if let Some(reason) = protection(cx, &member.id, identity, candidate.copy) {
            return Some(reason);
        }
        if is_suspended(cx, &member.id, live, identity) {
            return Some(BrakeReason::Suspended);
        }
        // Evictions have their own pace, and must not wait for a person in an outage.
        let is_braked = candidate.evicted_at().is_none();
        candidate.hold.clone().or(if is_braked { too_many.cloned() } else { None })
    }

    /// Also asks the member for a survey, where an approval needs one.
    pub fn planned_deletion(
        &mut self,
        action: Action,
        identity: &Identity,
        copy: &ObservedObject,
        held: Option<&BrakeReason>,
    ) -> PlannedDeletion {
        let ClusterView { cx, member, live, .. } = self.view;
        let mut deletion = Deletion::new(&member.id, action, identity, copy.instance_for(action));
        let survey = live.surveys.get(&copy.uid);
        deletion.collateral = survey.map(|survey| survey.collateral.clone()).unwrap_or_default();
        deletion.reason = held.map(ToString::to_string).unwrap_or_default();
        let mut is_approvable = held.is_some_and(BrakeReason::is_approvable);
        // An approval says what else would go, so the member looks first.
        if is_approvable && copy.is_destroyed_by_removal() && (survey.is_some() || may_have_collateral(identity)) {
            self.gated.surveys.insert(identity.clone());
            is_approvable = survey.is_some() || !cx.fleet().is_online;
        }
        PlannedDeletion { deletion, is_approvable, replacement: None, evicted_at: None }
    }

    /// The takeover goes with all the deletions that it brings, since afterwards they would look like any others.
    pub fn pass_takeover(&mut self) {
        let ClusterView { cx, member, .. } = self.view;
        let Some(source) = member.other_source() else { return };
        let identity = Identity::new(crate::api::cluster::API_VERSION, "Cluster", "", &member.id);
        let mut deletion = Deletion::new(&member.id, Action::TakeOver, &identity, source.to_string());
        let is_approved = self.ledger.is_newly_approved(&deletion.key());
        self.gated.claim_source = is_approved && self.gated.held.is_empty();
        if !is_approved {
            deletion.reason = BrakeReason::OtherSource(source.to_string()).to_string();
        }
        let is_approvable = !is_approved && !cx.fleet().is_unconfirmed;
        self.gated.deletions.push(PlannedDeletion { deletion, is_approvable, replacement: None, evicted_at: None });
    }
}

/// Any other kind can own a claim too, but rarely does. The member finds that out as it is about to delete.
fn may_have_collateral(identity: &Identity) -> bool {
    kinds::tier(&identity.kind) == Tier::Containers
        || kinds::is_namespaced(&identity.kind).is_none()
        || identity.kind.pair() == ("apps", "StatefulSet")
}
