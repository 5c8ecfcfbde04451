//! Writes that destroy something: recreating an object, and scaling down a StatefulSet that then deletes claims.

use super::approvals::Approved;
use super::brake::BrakeReason;
use super::protection::protection;
use super::verdicts::Gate;
use crate::api::approval::{Action, Deletion};
use crate::api::identity::Identity;
use crate::plan::observed::ObservedObject;
use crate::plan::output::PlannedDeletion;
use crate::plan::shrink;
use crate::plan::work::{Recreate, WaitReason, Work};

impl Gate<'_> {
    pub fn pass_updates(&mut self) {
        let intents = self.view.intents();
        let updates: Vec<_> =
            intents.filter_map(|(decided, intent, copy)| Some((decided, intent.work()?, copy))).collect();
        for (decided, work, copy) in &updates {
            self.pass_recreation(&decided.identity, work, copy);
        }
        for (decided, work, copy) in &updates {
            self.pass_scale_down(&decided.identity, work, copy);
        }
    }

    fn pass_recreation(&mut self, identity: &Identity, work: &Work, copy: &ObservedObject) {
        if work.recreate == Recreate::Never || copy.digest == Some(work.manifest.digest) {
            return;
        }
        let view = self.view;
        // Until it is back, a StatefulSet's pods are gone too.
        let is_stateful = identity.kind.pair() == ("apps", "StatefulSet");
        let reason =
            protection(view.cx, &view.member.id, identity, copy).or(is_stateful.then_some(BrakeReason::Protected));
        let approved = self.ledger.approval(Action::Recreate, identity, copy);
        if (reason.is_none() || approved == Approved::Yes) && !view.member.has_old_agent() {
            self.gated.recreations.insert(identity.clone());
        }
        // Most changes need no recreation, and only the member's refusal tells.
        let is_refused = view.live.surveys.get(&copy.uid).is_some_and(|survey| survey.refused_update.is_some());
        let held = if approved == Approved::No && is_refused { reason } else { None };
        let planned = self.planned_deletion(Action::Recreate, identity, copy, held.as_ref());
        self.gated.deletions.push(PlannedDeletion { replacement: Some(work.manifest.digest), ..planned });
    }

    /// The member checks each write as well, also where the gate has not seen it.
    fn pass_scale_down(&mut self, identity: &Identity, work: &Work, copy: &ObservedObject) {
        if work.hold == Some(WaitReason::Suspended) {
            return;
        }
        let collateral = shrink::lost_by(identity, copy, work);
        if collateral.is_empty() {
            return;
        }
        let instance = copy.instance_for(Action::ScaleDown);
        let mut deletion = Deletion::new(&self.view.member.id, Action::ScaleDown, identity, instance);
        let approved = self.ledger.approval_of(&deletion.key(), Some(&collateral));
        deletion.collateral = collateral;
        let is_approvable = approved == Approved::No;
        if is_approvable {
            deletion.reason = BrakeReason::Claims.to_string();
        }
        let replacement = Some(work.manifest.digest);
        self.gated.deletions.push(PlannedDeletion { deletion, is_approvable, replacement, evicted_at: None });
        if approved != Approved::Yes {
            self.gated.held_scale_downs.insert(identity.clone());
        }
    }
}
