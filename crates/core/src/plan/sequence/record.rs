//! Whether a member has stored the revision of a release that it is to get. Nothing of the release is written before.

use super::hook_run::{ReleaseObject, ReleaseOn};
use crate::api::identity::Identity;
use crate::api::kinds::{self, Tier};
use crate::api::prerequisite::Prerequisite;
use crate::api::release_record::HelmName;
use crate::desired::{Installed, MemberReleases, Release, Render, Setback, unreadable};
use crate::digest::Digest;
use crate::plan::release_order::{NewRevision, ReleaseOrder};
use crate::problem::{Code, Location, Problem};

#[derive(Default, PartialEq)]
pub struct RecordStep {
    pub name: HelmName,
    /// Of the revision that it is to get.
    pub inputs: Digest,
    pub is_stored: bool,
    /// Of the revision that the member has, if it has any.
    pub chart_version: Option<String>,
    pub order: Option<ReleaseOrder>,
    pub at: Location,
    /// What a new revision waits for, so that the chart finds it: the release's `flotilla.dev/depends-on`.
    pub prerequisites: Vec<Prerequisite>,
    pub lookups: Vec<Identity>,
    /// The HelmRelease that the record names, if that is another.
    pub former_release: Option<String>,
}

/// Also returns the record, if it stands for `render`.
pub fn check<'a>(
    on: ReleaseOn<'a>,
    release: &Release,
    render: &Render,
    is_held_back: bool,
) -> (RecordStep, Option<&'a Installed>) {
    let mut step =
        RecordStep { name: render.name.clone(), inputs: render.inputs, at: on.at.clone(), ..RecordStep::default() };
    let state = match on.cx.member_releases_for(&on.member.id, &render.name) {
        Some(releases @ MemberReleases::Read(_)) => releases.state(&render.name),
        Some(MemberReleases::Unreadable(cause)) => {
            on.cx.report(unreadable(on.at, &on.member.id, cause).about(&release.template.identity));
            return (step, None);
        }
        Some(MemberReleases::Reading) | None => return (step, None),
    };
    let installed = state.and_then(|state| state.installed.as_deref());
    let stored = installed.filter(|installed| installed.stands_for(render));
    step.is_stored = stored.is_some();
    step.former_release = installed.map(|installed| installed.release.clone()).filter(|own| own != on.release);
    if let Some(stored) = stored {
        step.chart_version = Some(render.chart.version.clone());
        step.order = amendment(on, stored);
    } else {
        step.chart_version = installed.map(|installed| installed.chart_version.clone());
        step.order = new_revision(on, render, installed.is_some(), is_held_back).map(ReleaseOrder::Revise);
        step.prerequisites = release.template.prerequisites().collect();
        step.lookups = render.member_use.iter().flat_map(|used| used.lookups.clone()).collect();
    }
    if let (Some(_), Some(Setback::Failed { cause, hint })) =
        (&step.order, state.and_then(|state| state.setback.as_ref()))
    {
        let identity = &release.template.identity;
        let cause = format!("{identity} stays as it is on {}: {cause}", on.member.id);
        on.cx.report(Problem::error(Code::ChartFailed, on.at, cause, hint).about(identity).on(&on.member.id));
    }
    (step, stored)
}

/// `None` while the release could not be written anyway.
fn new_revision(on: ReleaseOn, render: &Render, has_record: bool, is_held_back: bool) -> Option<NewRevision> {
    let ReleaseOn { cx, member, others, .. } = on;
    let last_run = cx.hook_run(&member.id, on.release).cloned();
    let is_telling = |object: &&ReleaseObject| kinds::tier(&object.identity.kind) != Tier::Containers;
    let mut copies = others.iter().filter(is_telling).filter_map(|object| cx.copy(&member.id, object.identity));
    // Only the record shows that another HelmRelease's objects are of this release, under its earlier name.
    let has_copies = copies.any(|copy| has_record || ["", on.release].contains(&copy.stamp.release.as_str()));
    let may_have_copies = !has_copies && others.iter().any(|object| member.cannot_list(&object.identity.kind));
    let is_all_held = on.objects().all(|object| object.work.hold.is_some());
    if !member.is_listed() || is_all_held || may_have_copies && last_run.is_none() && render.follows_overrides() {
        return None;
    }
    Some(NewRevision {
        release: on.release.into(),
        preview: render.key,
        inputs: render.inputs,
        has_copies,
        last_run,
        is_held_back,
        may_adopt: on.objects().any(|object| object.work.manifest.overwrite),
        may_regenerate: false,
    })
}

/// The delete hooks must be stored while Git still has them.
fn amendment(on: ReleaseOn, stored: &Installed) -> Option<ReleaseOrder> {
    let hooks = on.hooks.iter().filter(|(_, hook)| hook.runs_at_deletion());
    let delete_hooks: Vec<_> = hooks.map(|(object, _)| object.work.clone()).collect();
    let digests: Vec<_> = delete_hooks.iter().map(|work| work.manifest.digest).collect();
    let digest = (!digests.is_empty()).then(|| Digest::of(&digests));
    if on.lacks_a_manifest || stored.release == on.release && stored.delete_hooks == digest {
        return None;
    }
    Some(ReleaseOrder::Amend { release: on.release.into(), delete_hooks, digest })
}
