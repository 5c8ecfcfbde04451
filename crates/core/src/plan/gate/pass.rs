//! Stage: takes every intent for one cluster, and returns which deletions go ahead there.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::approvals::Ledger;
use super::candidate::{Candidates, ClusterView, candidates};
use super::gated::{Gated, Gates};
use super::protection::suspension_key;
use super::verdicts::Gate;
use super::{needs, order, releases};
use crate::api::approval::Action;
use crate::api::identity::Identity;
use crate::plan::decide::decided::{Decisions, Intent, topic};
use crate::plan::engine::Round;
use crate::plan::follow::links::LinkTable;
use crate::plan::sequence::hooks::HookTable;
use crate::plan::work::{Removal, RemovalMode, WaitReason};

pub fn run(round: &mut Round, gates: &mut Gates, decisions: &Decisions, links: &LinkTable, hooks: &HookTable) {
    gates.run(round, |cx, cluster| {
        let member = cx.member(cluster)?;
        let view = ClusterView { cx, member, live: cx.member_state(cluster)?, decisions };
        let mut gated = if cx.fleet().may_prune(member) { pass(view, links, hooks) } else { Gated::default() };
        // A hook is wanted all the while, so its last run neither counts toward the brake nor waits for anything.
        for (decided, intent, copy) in view.intents() {
            if let Intent::Replace(_) = intent {
                let removal = Removal { uid: copy.uid.clone(), mode: RemovalMode::Delete };
                gated.removals.insert(Identity::clone(&decided.identity), removal);
            }
        }
        Some(Arc::new(gated))
    });
}

fn pass(view: ClusterView, links: &LinkTable, hooks: &HookTable) -> Gated {
    let mut candidates = candidates(view);
    needs::check(view, links, hooks, &mut candidates);

    let mut gate = Gate { view, ledger: Ledger::new(view, &candidates), gated: Gated::default() };
    gate.pass_removals(&candidates);
    gate.pass_updates();
    gate.pass_regenerations(hooks);
    gate.pass_takeover();

    let Gate { ledger, mut gated, .. } = gate;
    order::arrange(view, links, &candidates, &mut gated);
    releases::await_delete_hooks(view, hooks, &candidates, &mut gated);
    if !view.member.has_old_agent() {
        let is_braking = gated.braked_total != Some(0);
        let is_due = |action, identity: &Identity| is_still_due(view, &candidates, &gated, action, identity);
        gated.approvals = Some(ledger.next(is_braking, is_due));
        gated.suspended = Some(suspended_copies(view));
    }
    gated
}

/// Whether what an approval is for may still happen.
fn is_still_due(
    view: ClusterView,
    candidates: &Candidates,
    gated: &Gated,
    action: Action,
    identity: &Identity,
) -> bool {
    let variants = view.decided(identity).map_or(&[][..], |decided| decided.variants());
    let mut placed = variants.iter().map(|variant| &variant.to.placed);
    let cluster = &view.member.id;
    match action {
        // A rollout keeps a template that has left Git on the clusters whose turn has not come.
        Action::Delete => candidates.contains_key(identity) || placed.all(|placed| placed.staged().is_retired()),
        Action::ScaleDown => {
            let mut planned = gated.deletions.iter().map(|planned| &planned.deletion);
            planned.any(|deletion| deletion.action == action && deletion.identity() == *identity)
        }
        Action::Recreate | Action::TakeOver | Action::Regenerate => {
            let running = view.live.copies.get(identity).and_then(|copy| copy.digest);
            view.work(identity).is_some_and(|work| running != Some(work.manifest.digest))
                || placed.any(|placed| placed.staged().pin(cluster).is_some())
        }
    }
}

/// The copies whose last work was suspended.
fn suspended_copies(view: ClusterView) -> BTreeSet<String> {
    let stored = &view.live.notes.suspended;
    // An object of a kind that cannot be listed may be one of them.
    let mut suspended = if view.member.has_unknown_kinds() { stored.clone() } else { BTreeSet::new() };
    let mut without_work = Vec::new();
    for (decided, intent, _) in view.intents() {
        match intent.work() {
            Some(work) if work.hold == Some(WaitReason::Suspended) => {
                suspended.insert(suspension_key(&decided.identity));
            }
            Some(_) => {}
            None => without_work.push(decided),
        }
    }
    if !stored.is_empty() {
        without_work.extend(view.tagged(topic::kept_on(&view.member.id)));
        let keys = without_work.into_iter().map(|decided| suspension_key(&decided.identity));
        suspended.extend(keys.filter(|key| stored.contains(key)));
    }
    suspended
}
