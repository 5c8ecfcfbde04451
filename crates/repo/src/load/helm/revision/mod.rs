//! Makes a release's next revision for one member, as `helm install`, `upgrade` or `rollback` would.
//!
//! Takes the preview and what the member has, and returns the record to store there. It reads the member, and writes
//! nothing.

mod adopt;
mod helm_install;
mod hide;
mod keep;
mod own;
mod recover;
mod sites;
mod traced;

use std::sync::Arc;

use flotilla_core::api::identity::Identity;
use flotilla_core::api::release_record::{FORMAT, KEPT_REVISIONS, ReleaseRecord, Removal, Revision, RevisionEvent};
use flotilla_core::desired::output_of_revision;
use flotilla_core::digest::Digest;
use flotilla_core::plan::NewRevision;
use flotilla_core::time::Timestamp;
use flotilla_system::programs::ToolError;

pub use helm_install::HelmInstall;

use super::calls::member_view::{MemberReader, MemberView};
use super::calls::session::Sight;
use super::preview::Preview;
use adopt::Predecessor;
use own::{OwnRender, Past};
use traced::Traced;

pub struct Situation {
    pub order: NewRevision,
    pub record: Option<ReleaseRecord>,
    /// What the `helm` program has installed under the release's name. It counts only with no record.
    pub helm: Option<HelmInstall>,
    pub member: Arc<dyn MemberReader>,
    pub now: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum RevisionError {
    #[error(transparent)]
    Render(#[from] ToolError),
    /// With the inputs that it was for, and the fields.
    #[error("the generated values of some fields cannot be kept")]
    Regenerates(Digest, Vec<String>),
    /// Only what is Flotilla's is ever pruned.
    #[error("helm has installed {0}, which the chart does not render now, and which nothing would delete")]
    LeavesBehind(Identity),
}

/// Blocks.
pub fn next_record(preview: &Preview, situation: &Situation) -> Result<ReleaseRecord, RevisionError> {
    let mut record = situation.record.clone().unwrap_or_else(|| ReleaseRecord {
        format: FORMAT,
        name: preview.render.name.clone(),
        salt: uuid::Uuid::new_v4().simple().to_string(),
        ..ReleaseRecord::default()
    });
    let maker = Maker { preview, situation, salt: &record.salt, member: MemberView::new(situation.member.clone()) };
    let revision = match record.revisions.first() {
        Some(last) => maker.after(last, &record.revisions)?,
        None => maker.first()?,
    };
    record.revisions.insert(0, revision);
    record.revisions.truncate(KEPT_REVISIONS);
    record.release.clone_from(&situation.order.release);
    record.removal = Removal::default();
    Ok(record)
}

struct Maker<'a> {
    preview: &'a Preview,
    situation: &'a Situation,
    salt: &'a str,
    member: Arc<MemberView>,
}

impl Maker<'_> {
    fn after(&self, last: &Revision, all: &[Revision]) -> Result<Revision, RevisionError> {
        let order = &self.situation.order;
        let number = last.number.saturating_add(1);
        if order.is_held_back
            && let Some(earlier) = all[1..].iter().find(|earlier| earlier.inputs == order.inputs)
        {
            return Ok(Revision { number, event: RevisionEvent::Rollback, ..earlier.clone() });
        }
        let past = Past::Recorded(Traced::of_revision(last, &self.preview.render.name.namespace));
        match (order.is_upgrade(), last.event) {
            (true, _) => self.render(number, RevisionEvent::Upgrade, &past),
            // None of its objects is ours yet, but it has been running.
            (false, RevisionEvent::Adoption | RevisionEvent::UpgradeFromHelm) => {
                self.render(number, RevisionEvent::UpgradeFromHelm, &past)
            }
            (false, _) => self.render(1, RevisionEvent::Install, &past),
        }
    }

    /// The member has no record, but it may have the release.
    fn first(&self) -> Result<Revision, RevisionError> {
        let order = &self.situation.order;
        let (number, predecessor, event) = match (&self.situation.helm, &order.last_run) {
            (Some(helm), _) if !order.has_copies => {
                (helm.revision, helm.is_deployed.then_some(Predecessor::Helm(helm)), RevisionEvent::UpgradeFromHelm)
            }
            (_, Some(run)) if run.revision > 0 => {
                let is_unchanged = run.is_for_output(output_of_revision(order.inputs, run.revision));
                (run.revision, is_unchanged.then_some(Predecessor::LostRecord), RevisionEvent::Upgrade)
            }
            // Another tool may have deployed it, or an earlier release may have left its Secrets behind.
            _ if !order.is_upgrade() && !order.has_copies => {
                return self.render(1, RevisionEvent::Install, &Past::OnMember);
            }
            // Its hooks follow the digests that the member's inventory has already.
            _ if self.preview.render.member_use.is_none() => return Ok(self.revision(1, RevisionEvent::Upgrade)),
            (_, run) => {
                let output = self.preview.first_release.output;
                let is_unchanged = run.as_ref().is_none_or(|run| run.is_complete && run.is_for_output(output));
                (1, is_unchanged.then_some(Predecessor::FirstRelease), RevisionEvent::Upgrade)
            }
        };
        if let Some(predecessor) = predecessor
            && let Some(adopted) = self.adopt(number, predecessor)?
        {
            return Ok(adopted);
        }
        if event == RevisionEvent::Upgrade && !order.is_upgrade() {
            return self.render(1, RevisionEvent::Install, &Past::OnMember);
        }
        let revision = self.render(number.saturating_add(1), event, &Past::OnMember)?;
        if let (Some(helm), RevisionEvent::UpgradeFromHelm) = (&self.situation.helm, event)
            && let Some(identity) = adopt::left_behind(helm, self.preview, &revision, &self.member)?
        {
            return Err(RevisionError::LeavesBehind(identity));
        }
        Ok(revision)
    }

    fn revision(&self, number: u32, event: RevisionEvent) -> Revision {
        let render = &self.preview.render;
        Revision {
            number,
            event,
            inputs: render.inputs,
            chart_version: render.chart.version.clone(),
            ..Revision::default()
        }
    }

    fn own_render(&self, number: u32, is_upgrade: bool) -> Result<OwnRender<'_>, ToolError> {
        OwnRender::new(self.preview, self.member.clone(), (number, is_upgrade), self.situation.now)
    }

    fn render(&self, number: u32, event: RevisionEvent, past: &Past) -> Result<Revision, RevisionError> {
        let revision = self.revision(number, event);
        if self.preview.render.member_use.is_none() {
            return Ok(revision);
        }
        let own = self.own_render(number, event != RevisionEvent::Install)?;
        let rendered = own.render(past)?;
        if !rendered.regenerated.is_empty() && !self.situation.order.may_regenerate {
            return Err(RevisionError::Regenerates(revision.inputs, rendered.regenerated));
        }
        let objects = hide::own_objects(&own, rendered.output, self.salt)?;
        Ok(Revision { own: Some(objects), draws: rendered.draws, ..revision })
    }

    /// `None` if the member would not get what it is running.
    fn adopt(&self, number: u32, predecessor: Predecessor) -> Result<Option<Revision>, RevisionError> {
        let revision = self.revision(number, RevisionEvent::Adoption);
        if self.preview.render.member_use.is_none() {
            return Ok(adopt::is_as_previewed(self.preview, predecessor).then_some(revision));
        }
        let mut own = self.own_render(number, number > 1)?;
        if matches!(predecessor, Predecessor::FirstRelease) && self.preview.job.member.is_none() {
            // It rendered so, and a chart may leave out what it finds to exist.
            own.sight = Sight::Nothing;
        }
        let mut rendered = own.render(&Past::OnMember)?;
        if !adopt::keep_live_values(&own, &mut rendered, predecessor)? {
            return Ok(None);
        }
        let objects = hide::own_objects(&own, rendered.output, self.salt)?;
        Ok(Some(Revision { own: Some(objects), draws: rendered.draws, ..revision }))
    }
}
