//! A Push member that obeys its newest input, all at once, when a test tells it to.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_cluster::applier::writer::{Role, WriterState};
use flotilla_cluster::applier::{MemberInput, Outcome, Report};
use flotilla_core::api::binding::Health;
use flotilla_core::api::cluster::Apis;
use flotilla_core::plan::readiness::Probes;
use flotilla_core::plan::{MemberState, ObservedObject};
use flotilla_core::time::Timestamp;
use serde_json::json;

#[derive(Default)]
pub struct FakeMember {
    /// `None` while no task runs for the member.
    pub input: Option<MemberInput>,
    /// The value of each ConfigMap on the cluster, by name.
    pub values: BTreeMap<String, String>,
    pub removed: u64,
    applied: u64,
    state: MemberState,
}

impl FakeMember {
    pub fn has_works(&self) -> bool {
        self.input.as_ref().is_some_and(|input| !input.work_set.works.is_empty())
    }

    /// `None` if no task runs.
    pub fn obey(&mut self, name: &str) -> Option<Report> {
        let input = self.input.clone()?;
        let is_held = matches!(input.settings.role, Role::Hold(_));
        let mut report = Report {
            generation: input.generation,
            idle: true,
            observed: true,
            writer: WriterState { is_read: true, is_held, ..WriterState::default() },
            ..listing_report()
        };
        if is_held {
            self.write(&input, &mut report);
        }
        report.applied = self.applied;
        report.removed = self.removed;
        report.live = Arc::new(MemberState {
            answering: true,
            listed: true,
            has_notes: true,
            physical_id: format!("id-of-{name}"),
            ..self.state.clone()
        });
        Some(report)
    }

    fn write(&mut self, input: &MemberInput, report: &mut Report) {
        if let Some(checkpoint) = &input.work_set.notes {
            self.state.notes = checkpoint.clone();
        }
        for identity in input.work_set.removals.keys() {
            if self.state.copies.remove(identity).is_some() {
                self.values.remove(&*identity.name);
                self.removed += 1;
            }
        }
        for (identity, work) in &input.work_set.works {
            let digest = work.manifest.digest;
            if let Some(reason) = &work.hold {
                report.outcomes.insert(identity.clone(), (digest, Outcome::Held(reason.to_string())));
                continue;
            }
            if self.state.copies.get(identity).is_none_or(|object| object.digest != Some(digest)) {
                let manifest = work.manifest.object();
                let object = ObservedObject {
                    uid: format!("uid-of-{}", identity.name),
                    health: Health::Healthy,
                    ..ObservedObject::marked_on(&manifest)
                };
                self.state.copies.insert(identity.clone(), Arc::new(object));
                self.values.insert(identity.name.to_string(), manifest["data"]["value"].as_str().unwrap().into());
                self.applied += 1;
            }
            report.outcomes.insert(identity.clone(), (digest, Outcome::Done(String::new())));
        }
    }
}

/// From a member that answers, and has yet to list its objects.
pub fn listing_report() -> Report {
    let config_maps = json!({"name": "configmaps", "kind": "ConfigMap", "namespaced": true});
    let apis: Apis =
        serde_json::from_value(json!({"apiEnablements": [{"groupVersion": "v1", "resources": [config_maps]}]}))
            .unwrap();
    Report {
        probes: Some(Probes { failure: None, since: Timestamp::UNIX_EPOCH, first_run: true }),
        apis: Some(Arc::new(apis)),
        live: Arc::new(MemberState { answering: true, ..MemberState::default() }),
        ..Report::default()
    }
}
