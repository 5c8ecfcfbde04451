//! What the gate does for Helm releases: delete hooks come before a removal, and new generated values need an approval.

use std::collections::BTreeSet;

use super::candidate::{Candidates, ClusterView};
use super::gated::Gated;
use super::verdicts::Gate;
use crate::api::approval::{Action, Deletion};
use crate::api::identity::Identity;
use crate::api::release_record::{HelmName, RemovalStep};
use crate::desired::{Installed, MemberReleases, Setback, unreadable};
use crate::plan::decide::departures::serves;
use crate::plan::engine::Topic;
use crate::plan::output::PlannedDeletion;
use crate::plan::sequence::hooks::HookTable;
use crate::plan::sequence::record::RecordStep;
use crate::plan::work::RemovalMode;
use crate::problem::{Code, Location, Problem, clipped};

/// The releases that go to the cluster.
fn wanted<'a>(view: ClusterView<'a>, hooks: &'a HookTable) -> Vec<(&'a str, &'a RecordStep)> {
    let rows = hooks.tagged(view.cx, Topic::Cluster(&view.member.id));
    rows.filter_map(|(release, hooks)| Some((&**release, &hooks.0.get(&view.member.id)?.record))).collect()
}

/// Puts off the removals of each release whose pre-delete hooks may have yet to run.
pub fn await_delete_hooks(view: ClusterView, hooks: &HookTable, candidates: &Candidates, gated: &mut Gated) {
    let of_releases = gated.removals.keys().map(|identity| candidates[identity].copy.stamp.release.as_str());
    let releases: BTreeSet<_> = of_releases.filter(|release| !release.is_empty()).collect();
    if releases.is_empty() || !view.cx.fleet().is_online {
        return;
    }
    let wanted = wanted(view, hooks);
    for release in releases.into_iter().filter(|release| wanted.iter().all(|(own, _)| own != release)) {
        let Some(awaited) = awaited_by_removal(view, release, &wanted, candidates, gated) else { continue };
        for candidate in candidates.values().filter(|candidate| candidate.copy.stamp.release == release) {
            gated.postpone(candidate.identity(), || awaited.clone());
        }
    }
}

/// `None` if the copies of a release that does not go to the cluster any more can be removed now.
fn awaited_by_removal(
    view: ClusterView,
    release: &str,
    wanted: &[(&str, &RecordStep)],
    candidates: &Candidates,
    gated: &mut Gated,
) -> Option<String> {
    let states = match view.cx.member_releases(&view.member.id) {
        Some(MemberReleases::Read(states)) => states,
        other => {
            if let Some(MemberReleases::Unreadable(cause)) = other {
                view.cx.report(unreadable(&Location::default(), &view.member.id, cause));
            }
            return Some("its release's record".into());
        }
    };
    // The HelmRelease has been renamed, and its next revision may have these objects too.
    if let Some((_, step)) = wanted.iter().find(|(_, step)| step.former_release.as_deref() == Some(release)) {
        return (!step.is_stored).then(|| "its release's next revision".into());
    }
    let mut records = states.iter().filter_map(|(name, state)| Some((name, state.installed.as_deref()?)));
    let (name, installed) = records.find(|(_, installed)| installed.release == release)?;
    await_pre_delete_hooks(view, (name, installed), candidates, gated)
}

fn await_pre_delete_hooks(
    view: ClusterView,
    (name, installed): (&HelmName, &Installed),
    candidates: &Candidates,
    gated: &mut Gated,
) -> Option<String> {
    if installed.delete_hooks.is_none() || installed.removal == RemovalStep::Deleting || view.cx.fleet().observes_only {
        return None;
    }
    let mut deletes_any = false;
    for (identity, copy) in view.live.copies.iter().filter(|(_, copy)| copy.stamp.release == installed.release) {
        // A hook may destroy what the release holds, so none runs while any part of it could yet stay.
        let is_held = gated.held.iter().any(|(held, _)| held == identity);
        let is_needed = candidates.get(identity).is_none_or(|candidate| candidate.awaited.is_some());
        if is_held || is_needed && serves(&identity.kind) && !copy.terminating {
            return Some(format!("{identity} to be free to go, and then its release's delete hooks"));
        }
        let removal = gated.removals.get(identity);
        // A hook's last run is deleted even where all else is preserved.
        deletes_any |=
            copy.stamp.change.is_empty() && removal.is_some_and(|removal| removal.mode != RemovalMode::Orphan);
    }
    let is_preserved = candidates.values().filter(|one| one.copy.stamp.release == installed.release).all(|one| {
        let is_orphaned = gated.removals.get(one.identity()).is_some_and(|removal| removal.mode == RemovalMode::Orphan);
        is_orphaned || one.copy.prune_disabled || !one.copy.stamp.change.is_empty()
    });
    if is_preserved {
        return None;
    }
    if deletes_any {
        gated.pre_delete_hooks.insert(name.clone());
    }
    Some("its release's pre-delete hooks".into())
}

impl Gate<'_> {
    /// An approval stays open until its revision is stored, so that it outlasts a restart or a failed attempt.
    pub fn pass_regenerations(&mut self, hooks: &HookTable) {
        let ClusterView { cx, member, .. } = self.view;
        let Some(releases @ MemberReleases::Read(states)) = cx.member_releases(&member.id) else {
            return self.ledger.keep_open(|deletion| deletion.action == Action::Regenerate);
        };
        let is_held = states.values().any(|state| matches!(state.setback, Some(Setback::Regenerates { .. })));
        if !is_held && !self.ledger.has_new() {
            return;
        }
        if cx.charts().is_rendering() {
            self.ledger.keep_open(|deletion| deletion.action == Action::Regenerate);
        }
        for (release, step) in wanted(self.view, hooks).into_iter().filter(|(_, step)| !step.is_stored) {
            let (namespace, name) = release.split_once('/').unwrap_or_default();
            let identity = Identity::new("flotilla.dev/v1alpha1", "HelmRelease", namespace, name);
            let deletion = Deletion::new(&member.id, Action::Regenerate, &identity, step.inputs.short());
            if self.ledger.is_newly_approved(&deletion.key()) {
                self.gated.regenerations.insert(step.name.clone());
                self.ledger.keep_open(|approved| approved.is_same(&deletion));
            } else if let Some(Setback::Regenerates { inputs, fields }) =
                releases.state(&step.name).and_then(|state| state.setback.as_ref())
                && *inputs == step.inputs
            {
                self.hold_regeneration(deletion, fields, &step.at);
            }
        }
    }

    fn hold_regeneration(&mut self, mut deletion: Deletion, fields: &[String], at: &Location) {
        deletion.reason = format!("its generated values cannot be kept in {}", clipped(&fields.join(", "), 500));
        let Deletion { cluster, namespace, name, reason, .. } = &deletion;
        let identity = deletion.identity();
        let cause = format!("{identity} stays as it is on {cluster}, as {reason}");
        let hint = format!(
            "give the chart the present values, or take new ones with `flotilla approve helmrelease/{name} -n {namespace}`"
        );
        self.view.cx.report(Problem::error(Code::WriteHeld, at, cause, hint).about(&identity).on(cluster));
        self.gated.deletions.push(PlannedDeletion {
            deletion,
            is_approvable: true,
            replacement: None,
            evicted_at: None,
        });
    }
}
