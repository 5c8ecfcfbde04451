//! The last word on what is destroyed or overwritten: the brake, protections, approvals, and whose cluster it is.
//!
//! Takes the fate of each unwanted copy, and later the finished orders. Guarantees that a held deletion goes ahead only
//! once the member has stored its approval, and that an unconfirmed revision or another source changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::approvals::{Approved, Ledger};
use super::brake::BrakeReason;
use super::claim::{Entry, variants};
use super::fleet::{Fleet, Member};
use super::observed::{Guard, MemberState, ObservedObject};
use super::prune::Fate;
use super::{ClusterPlan, Inputs, Plan, Recreate, Removal, RemovalMode, WaitReason, shrink};
use crate::api::approval::{Action, Deletion};
use crate::api::identity::{Identity, group_of};
use crate::api::kinds::{self, Tier};
use crate::api::selector::ResourceSelector;
use crate::digest::Digest;
use crate::json::map_at;
use crate::problem::{Code, Problem};
use crate::time::Timestamp;

/// A deletion, recreation, scale-down or takeover that a plan wants, whether or not it can go ahead.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedDeletion {
    pub deletion: Deletion,
    /// It waits for an approval, and enough is known of it to give one.
    pub is_approvable: bool,
    /// For a recreation or a scale-down, the digest of what would be written.
    pub replacement: Option<Digest>,
    pub evicted_at: Option<Timestamp>,
}

/// Decides one member's removals and recreations, and asks it to store the approvals that it has not seen.
pub fn pass(
    inputs: &Inputs,
    member: &Member,
    live: &MemberState,
    fates: &BTreeMap<Identity, Fate>,
    entries: &[Entry],
    plan: &mut Plan,
) {
    let Some(planned) = plan.clusters.get_mut(member.name()) else { return };
    let ledger = Ledger::new(inputs, member.name(), live, fates);
    let mut gate = Gate { inputs, member, live, ledger, planned, would_delete: false };
    gate.pass_removals(fates);
    gate.pass_recreations();
    let has_scale_down = gate.pass_scale_downs();
    gate.pass_takeover();
    let is_still_due = |action, identity: &Identity| {
        let variants = variants(entries, identity);
        match action {
            // A rollout keeps a template that has left Git on the clusters whose turn has not come.
            Action::Delete => {
                fates.get(identity).is_some_and(|fate| *fate != Fate::Stays)
                    || variants.iter().all(|entry| entry.is_retired)
            }
            Action::ScaleDown => {
                let mut planned = gate.planned.deletions.iter().map(|planned| &planned.deletion);
                planned.any(|deletion| deletion.action == action && deletion.identity() == *identity)
            }
            _ => {
                let wanted = gate.planned.work_set.works.get(identity).map(|work| work.manifest.digest);
                wanted.is_some_and(|wanted| live.copies[identity].digest != Some(wanted))
                    || variants.iter().any(|entry| entry.held.contains_key(member.name()))
            }
        }
    };
    let is_braking = gate.planned.work_set.braked_total != Some(0);
    let approvals = gate.ledger.next(is_braking, is_still_due);
    let suspended = gate.suspended_copies();
    plan.is_entangled |= gate.ledger.is_in_use() || !suspended.is_empty() || !live.surveys.is_empty();
    plan.is_entangled |= has_scale_down;
    plan.is_superseded |= gate.would_delete;
    if let Some(notes) = &mut planned.work_set.notes
        && !live.has_old_agent
    {
        notes.approvals = approvals;
        notes.suspended = suspended;
    }
}

struct Gate<'a> {
    inputs: &'a Inputs<'a>,
    member: &'a Member<'a>,
    live: &'a MemberState,
    ledger: Ledger<'a>,
    planned: &'a mut ClusterPlan,
    /// Only the lack of a confirmation has kept something from being deleted.
    would_delete: bool,
}

impl Gate<'_> {
    fn pass_removals(&mut self, fates: &BTreeMap<Identity, Fate>) {
        let live = self.live;
        let is_unwanted =
            |(identity, fate): &(&Identity, &Fate)| **fate != Fate::Stays && !live.copies[*identity].terminating;
        let unwanted: Vec<_> = fates.iter().filter(is_unwanted).collect();
        let too_many = self.judge_count(&unwanted);
        for (identity, fate) in unwanted {
            let copy = &live.copies[identity];
            let evicted_at = if let Fate::Evicted(time) = fate { Some(*time) } else { None };
            let reason = self.reason_to_hold(identity, copy, too_many.as_ref().filter(|_| evicted_at.is_none()));
            let approved = self.ledger.approval(Action::Delete, identity, copy);
            let mut held = reason.filter(|_| approved == Approved::No);
            if self.inputs.options.unconfirmed {
                self.would_delete |= held.is_none() && *fate == Fate::Goes;
                held = Some(BrakeReason::Unconfirmed);
            } else if live.has_old_agent {
                held = Some(BrakeReason::OldAgent);
            }
            self.record(Action::Delete, identity, copy, held.as_ref(), evicted_at);
            if let Some(reason) = held {
                self.planned.held.push((identity.clone(), reason));
            } else if *fate == Fate::Waits || approved == Approved::NotStored {
                self.planned.leaving.push(identity.clone());
            } else {
                let manner = match fate {
                    _ if copy.prune_disabled => RemovalMode::Release,
                    Fate::Evicted(_) => RemovalMode::DeletePaced,
                    _ => RemovalMode::Delete,
                };
                self.planned.work_set.removals.insert(identity.clone(), Removal { uid: copy.uid.clone(), manner });
            }
        }
    }

    /// Also has the member remember its size while the brake holds.
    fn judge_count(&mut self, unwanted: &[(&Identity, &Fate)]) -> Option<BrakeReason> {
        let live = self.live;
        // Those that wait are counted too, or a large change would slip through a few at a time.
        let counts = |(identity, fate): &&(&Identity, &Fate)| {
            is_destroyed(&live.copies[*identity]) && !matches!(fate, Fate::Evicted(_))
        };
        let left = unwanted.iter().filter(counts).count();
        let mut total = live.copies.values().filter(|copy| !copy.terminating).count();
        let mut count = left;
        if live.braked_total > 0 && left > 0 {
            // Approving some of a large change must not bring the rest under the limit.
            count += self.ledger.deleted();
            total = (total + self.ledger.deleted()).min(live.braked_total);
        }
        let too_many = self.inputs.options.brake.judge(count, total);
        self.planned.work_set.braked_total = match too_many {
            Some(_) => Some(total),
            None => live.unknown_kinds.is_empty().then_some(0),
        };
        too_many
    }

    fn reason_to_hold(
        &self,
        identity: &Identity,
        copy: &ObservedObject,
        too_many: Option<&BrakeReason>,
    ) -> Option<BrakeReason> {
        if let Some(source) = other_source(self.inputs, self.live) {
            return Some(BrakeReason::OtherSource(source.into()));
        }
        if self.inputs.desired.templates.is_empty() {
            return Some(BrakeReason::EmptyRevision);
        }
        if !is_destroyed(copy) {
            return None;
        }
        protection(self.inputs, self.live, identity, copy)
            .or_else(|| self.is_suspended(identity).then_some(BrakeReason::Suspended))
            .or(too_many.cloned())
    }

    /// A template that has left Git has no policy any more, so the member remembers, and any policy that fits counts.
    fn is_suspended(&self, identity: &Identity) -> bool {
        let fits = |selector: &ResourceSelector| {
            (group_of(&selector.api_version), &*selector.kind) == identity.kind.pair()
                && ["", &*identity.namespace].contains(&&*selector.namespace)
                && ["", &*identity.name].contains(&&*selector.name)
        };
        self.live.notes.suspended.contains(&suspension_key(identity))
            || self.inputs.desired.policies.iter().any(|policy| {
                policy.spec.suspension.covers(self.member.name())
                    && ["", &*identity.namespace].contains(&&*policy.identity.namespace)
                    && policy.spec.resource_selectors.iter().any(fits)
            })
    }

    /// The copies whose last work was suspended.
    fn suspended_copies(&self) -> BTreeSet<String> {
        let (works, stored) = (&self.planned.work_set.works, &self.live.notes.suspended);
        if stored.is_empty() && works.values().all(|work| work.hold != Some(WaitReason::Suspended)) {
            return BTreeSet::new();
        }
        let mut suspended = if self.live.unknown_kinds.is_empty() { BTreeSet::new() } else { stored.clone() };
        for identity in self.live.copies.keys() {
            let key = suspension_key(identity);
            let is_suspended = match works.get(identity) {
                Some(work) => work.hold == Some(WaitReason::Suspended),
                None => stored.contains(&key),
            };
            if is_suspended {
                suspended.insert(key);
            }
        }
        suspended
    }

    fn pass_recreations(&mut self) {
        let works = self.planned.work_set.works.iter().filter(|(_, work)| work.recreate != Recreate::Never);
        for identity in works.map(|(identity, _)| identity.clone()).collect::<Vec<_>>() {
            let wanted = self.planned.work_set.works[&identity].manifest.digest;
            let Some(copy) = self.live.copies.get(&identity).filter(|copy| copy.digest != Some(wanted)) else {
                continue;
            };
            // Until it is back, a StatefulSet's pods are gone too.
            let is_stateful = identity.kind.pair() == ("apps", "StatefulSet");
            let reason =
                protection(self.inputs, self.live, &identity, copy).or(is_stateful.then_some(BrakeReason::Protected));
            let approved = self.ledger.approval(Action::Recreate, &identity, copy);
            let is_allowed = (reason.is_none() || approved == Approved::Yes) && !self.live.has_old_agent;
            self.planned.work_set.works[&identity].recreate =
                if is_allowed { Recreate::Allowed } else { Recreate::NeedsApproval };
            // Most changes need no recreation, and only the member's refusal tells.
            let is_refused = self.live.surveys.get(&copy.uid).is_some_and(|survey| survey.refused_update.is_some());
            let held = reason.filter(|_| approved == Approved::No && is_refused);
            self.record(Action::Recreate, &identity, copy, held.as_ref(), None);
        }
    }

    /// Returns whether there is any that loses claims. The member checks each write as well, also where this is not run.
    fn pass_scale_downs(&mut self) -> bool {
        let before = self.planned.deletions.len();
        for (identity, copy) in &self.live.copies {
            let Some(running) = &copy.claimed_ordinals else { continue };
            let Some(work) = self.planned.work_set.works.get(identity) else { continue };
            let mut wanted = work.manifest.object();
            let is_count_left_alone = work.manifest.ignored.iter().any(|pointer| pointer == "/spec/replicas")
                || wanted["spec"]["replicas"].is_null() && copy.digest == Some(work.manifest.digest);
            if is_count_left_alone {
                map_at(&mut wanted, &["spec"])
                    .insert("replicas".into(), running.end.saturating_sub(running.start).into());
            }
            let collateral = shrink::lost_claims(identity, running, &wanted);
            if collateral.is_empty() || work.hold == Some(WaitReason::Suspended) {
                continue;
            }
            let instance = copy.instance_for(Action::ScaleDown);
            let mut deletion = Deletion::new(self.member.name(), Action::ScaleDown, identity, instance);
            let approved = self.ledger.approval_of(&deletion.key(), Some(&collateral));
            deletion.collateral = collateral;
            if approved == Approved::No {
                deletion.reason = BrakeReason::Claims.to_string();
            }
            let (replacement, is_approvable) = (Some(work.manifest.digest), approved == Approved::No);
            self.planned.deletions.push(PlannedDeletion { deletion, is_approvable, replacement, evicted_at: None });
            if approved != Approved::Yes {
                let awaited = || WaitReason::Waiting("an approval to delete claims".into());
                self.planned.work_set.works[identity].hold.get_or_insert_with(awaited);
            }
        }
        self.planned.deletions.len() > before
    }

    /// The takeover goes with all the deletions that it brings, since afterwards they would look like any others.
    fn pass_takeover(&mut self) {
        let Some(source) = other_source(self.inputs, self.live) else { return };
        let identity = Identity::new(crate::api::cluster::API_VERSION, "Cluster", "", self.member.name());
        let mut deletion = Deletion::new(self.member.name(), Action::TakeOver, &identity, source.into());
        let is_approved = self.ledger.is_newly_approved(&deletion.key());
        self.planned.work_set.claim_source = is_approved && self.planned.held.is_empty();
        if !is_approved {
            deletion.reason = BrakeReason::OtherSource(source.into()).to_string();
        }
        let is_approvable = !is_approved && !self.inputs.options.unconfirmed;
        self.planned.deletions.push(PlannedDeletion { deletion, is_approvable, replacement: None, evicted_at: None });
    }

    fn record(
        &mut self,
        action: Action,
        identity: &Identity,
        copy: &ObservedObject,
        held: Option<&BrakeReason>,
        evicted_at: Option<Timestamp>,
    ) {
        let mut deletion = Deletion::new(self.member.name(), action, identity, copy.instance_for(action));
        let survey = self.live.surveys.get(&copy.uid);
        deletion.collateral = survey.map(|survey| survey.collateral.clone()).unwrap_or_default();
        deletion.reason = held.map(ToString::to_string).unwrap_or_default();
        let mut is_approvable = held.is_some_and(BrakeReason::is_approvable);
        // An approval says what else would go, so the member looks first.
        if is_approvable && is_destroyed(copy) && (survey.is_some() || may_have_collateral(identity)) {
            self.planned.work_set.surveys.insert(identity.clone());
            is_approvable = survey.is_some() || !self.inputs.options.online;
        }
        let replacement = self.planned.work_set.works.get(identity).map(|work| work.manifest.digest);
        self.planned.deletions.push(PlannedDeletion { deletion, is_approvable, replacement, evicted_at });
    }
}

/// Whether removing the copy deletes an object. One that is let go, or only remembered, does not.
fn is_destroyed(copy: &ObservedObject) -> bool {
    !copy.prune_disabled && !copy.uid.is_empty()
}

/// Any other kind can own a claim too, but rarely does. The member finds that out as it is about to delete.
fn may_have_collateral(identity: &Identity) -> bool {
    kinds::tier(&identity.kind) == Tier::Containers
        || kinds::is_namespaced(&identity.kind).is_none()
        || identity.kind.pair() == ("apps", "StatefulSet")
}

pub fn suspension_key(identity: &Identity) -> String {
    Digest::of_bytes(identity.canonical()).short()
}

/// Why this copy is deleted only on approval, whatever the cause.
pub fn protection(
    inputs: &Inputs,
    live: &MemberState,
    identity: &Identity,
    copy: &ObservedObject,
) -> Option<BrakeReason> {
    if inputs.options.brake.protects(&identity.kind) {
        return Some(BrakeReason::Protected);
    }
    let has_collateral = live.surveys.get(&copy.uid).is_some_and(|survey| !survey.collateral.is_empty());
    match copy.guard {
        Some(Guard::Label) => Some(BrakeReason::Labelled),
        Some(Guard::Claims) => Some(BrakeReason::Claims),
        None => has_collateral.then_some(BrakeReason::Claims),
    }
}

fn other_source<'a>(inputs: &Inputs, live: &'a MemberState) -> Option<&'a str> {
    live.source.as_deref().filter(|source| !source.is_empty() && *source != inputs.options.source)
}

/// Runs last, so that it also has the word on what hooks and rollouts have ordered.
pub fn close(inputs: &Inputs, fleet: &Fleet, plan: &mut Plan) {
    for member in &fleet.members {
        if let Some(source) = member.live.and_then(|live| other_source(inputs, live)) {
            leave_to_other_source(member, source, plan);
        }
    }
    if inputs.options.unconfirmed {
        leave_to_other_revision(inputs, plan);
    }
}

fn leave_to_other_source(member: &Member, source: &str, plan: &mut Plan) {
    let Some(planned) = plan.clusters.get_mut(member.name()) else { return };
    plan.is_entangled = true;
    planned.is_foreign = true;
    planned.imports = Default::default();
    hold_works(planned, "an approval to take the cluster over", |_| true);
    planned.leaving.extend(std::mem::take(&mut planned.work_set.removals).into_keys());
    if planned.work_set.claim_source {
        planned.underway += 1;
        return;
    }
    planned.work_set.notes = None;
    planned.work_set.braked_total = None;
    let cause = format!("cluster {} was deployed from {source}, so nothing is written to it", member.name());
    let hint = "a second repository needs its own --fleet; if this one has moved, run `flotilla sync --allow-prune`";
    plan.problems.push(Problem::error(Code::OtherSource, &member.cluster.at, cause, hint).on(member.name()));
}

/// Another Flotilla may have deployed a later revision. This one repairs what is provably its own, and no more.
fn leave_to_other_revision(inputs: &Inputs, plan: &mut Plan) {
    let observed = inputs.observed;
    let is_another_revisions = |copy: &ObservedObject, wanted: Digest| {
        let is_own = copy.digest.is_some_and(|digest| digest == wanted || observed.own_digests.contains(&digest));
        !is_own && !copy.uid.is_empty()
    };
    let mut overwritten: BTreeMap<&String, BTreeSet<Identity>> = BTreeMap::new();
    for (name, live) in &observed.live {
        let Some(planned) = plan.clusters.get(name) else { continue };
        for (identity, work) in &planned.work_set.works {
            let is_due = matches!(work.hold, None | Some(WaitReason::Waiting(_)));
            if is_due && live.copies.get(identity).is_some_and(|copy| is_another_revisions(copy, work.manifest.digest))
            {
                overwritten.entry(name).or_default().insert(identity.clone());
            }
        }
    }
    plan.is_superseded |= !overwritten.is_empty();
    plan.is_entangled = true;
    let is_own = |commit: &String| *commit == inputs.options.commit;
    for (name, planned) in &mut plan.clusters {
        // An object that is missing may be one that the later revision has deleted.
        let was_left_here = match observed.last_commits.get(name) {
            Some(commit) => is_own(commit),
            None => !observed.last_commits.is_empty() && observed.last_commits.values().all(is_own),
        };
        let may_create = was_left_here && !plan.is_superseded && !observed.awaiting;
        let is_listed = observed.live.get(name).is_some_and(|live| live.listed);
        hold_works(planned, "the remote to confirm this revision", |identity| match observed.copy(name, identity) {
            Some(_) => overwritten.get(name).is_some_and(|all| all.contains(identity)),
            None => {
                let is_known = is_listed && !observed.live[name].unknown_kinds.contains(&identity.kind);
                !(may_create && is_known)
            }
        });
        for identity in planned.work_set.works.keys().cloned().collect::<Vec<_>>() {
            planned.work_set.works[&identity].recreate = Recreate::Never;
        }
        let removals = std::mem::take(&mut planned.work_set.removals);
        planned.held.extend(removals.into_keys().map(|identity| (identity, BrakeReason::Unconfirmed)));
        // Hooks and rollouts would start again from this revision's step.
        planned.work_set.notes = None;
        planned.work_set.braked_total = None;
    }
    if plan.is_superseded {
        let cause = "the members differ from the revision in force, which the remote has not confirmed, so only drift is repaired";
        plan.problems.push(Problem::error(
            Code::RevisionSuperseded,
            &Default::default(),
            cause,
            "restore the remote, or push a commit that loads",
        ));
    }
}

fn hold_works(planned: &mut ClusterPlan, awaited: &str, is_held: impl Fn(&Identity) -> bool) {
    let works = planned.work_set.works.iter().filter(|(identity, work)| work.hold.is_none() && is_held(identity));
    for identity in works.map(|(identity, _)| identity.clone()).collect::<Vec<_>>() {
        planned.work_set.works[&identity].hold = Some(WaitReason::Waiting(awaited.into()));
    }
}
