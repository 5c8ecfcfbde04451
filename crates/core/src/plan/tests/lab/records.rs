//! A member's records of releases. Its orders are carried out at once, and a render of its own has `OWN` in the place of
//! each `DRAWN`.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::release_record::{HelmName, OwnObjects, ReleaseRecord, RemovalStep, Revision, RevisionEvent};
use crate::desired::{Installed, MemberReleases, ReleaseState, Render, Setback};
use crate::plan::{NewRevision, ReleaseOrder};

#[derive(Default)]
pub struct FakeRecords {
    records: BTreeMap<HelmName, ReleaseRecord>,
    states: Arc<BTreeMap<HelmName, ReleaseState>>,
    /// Delete hooks keep running.
    pub is_slow: bool,
    /// No upgrade can keep its passwords.
    pub loses_passwords: bool,
}

impl FakeRecords {
    pub fn report(&self) -> MemberReleases {
        MemberReleases::Read(self.states.clone())
    }

    pub fn revisions(&self) -> Vec<u32> {
        self.records.values().map(|record| record.revisions[0].number).collect()
    }

    /// Returns whether anything has changed. Adds the delete hooks that run to `log`.
    pub(super) fn obey(
        &mut self,
        name: &HelmName,
        order: &ReleaseOrder,
        preview: impl Fn(&NewRevision) -> Arc<Render>,
        log: &mut Vec<String>,
    ) -> bool {
        let mut record = self.records.remove(name).unwrap_or_default();
        let mut setback = None;
        let mut is_gone = false;
        match order {
            ReleaseOrder::Revise(order) if self.loses_passwords && !order.may_regenerate => {
                setback = Some(Setback::Regenerates { inputs: order.inputs, fields: vec!["a key".into()] });
            }
            ReleaseOrder::Revise(order) => revise(&mut record, order, &preview(order)),
            ReleaseOrder::Amend { release, digest, .. } => {
                record.release.clone_from(release);
                record.delete_hooks.digest = *digest;
            }
            ReleaseOrder::RunPreDeleteHooks | ReleaseOrder::Finish if self.is_slow => {
                self.records.insert(name.clone(), record);
                return false;
            }
            ReleaseOrder::RunPreDeleteHooks => {
                log.push("pre-delete".into());
                record.removal.step = RemovalStep::Deleting;
            }
            ReleaseOrder::Finish => {
                log.push("post-delete".into());
                is_gone = true;
            }
            ReleaseOrder::Forget => is_gone = true,
        }
        let states = Arc::make_mut(&mut self.states);
        if is_gone {
            return states.remove(name).is_some();
        }
        self.records.insert(name.clone(), record.clone());
        let state = states.entry(name.clone()).or_default();
        if setback.is_some() {
            return std::mem::replace(&mut state.setback, setback.clone()) != setback;
        }
        *state = ReleaseState { installed: Some(Arc::new(Installed::new(record, String::new()))), setback };
        true
    }
}

fn revise(record: &mut ReleaseRecord, order: &NewRevision, preview: &Render) {
    let is_known = record.revisions.iter().any(|earlier| earlier.inputs == order.inputs);
    let event = match (order.is_held_back && is_known, order.is_upgrade()) {
        (true, _) => RevisionEvent::Rollback,
        (false, true) => RevisionEvent::Upgrade,
        (false, false) => RevisionEvent::Install,
    };
    let texts = preview.objects.iter().map(|manifest| manifest.object.to_string().replace("DRAWN", "OWN"));
    let changed = texts.map(|text| serde_json::from_str(&text).unwrap()).collect();
    let own = preview.member_use.as_ref().map(|_| OwnObjects { changed, is_whole: true, ..OwnObjects::default() });
    let number = record.revisions.first().map_or(1, |last| last.number + 1);
    record.revisions.insert(0, Revision { number, inputs: order.inputs, event, own, ..Revision::default() });
    record.release.clone_from(&order.release);
    record.removal.step = RemovalStep::NotBegun;
}
