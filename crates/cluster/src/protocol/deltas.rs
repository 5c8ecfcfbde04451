//! From a change of a member's input or report to lines, and from lines back to the whole value.
//!
//! Only what has changed is sent. The receiver gets a value only at its last line, so it never acts on half of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::cluster::{Apis, Capacity};
use flotilla_core::api::identity::Identity;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::{Calls, Interpreter, Rules};
use flotilla_core::map::{self, Map};
use flotilla_core::plan::{ObservedObject, Removal, Work, WorkSet};
use flotilla_core::time::Timestamp;

use super::wire::{self, ToAgent, ToHub};
use crate::applier::{MemberInput, Outcome, Report, SyncAction, SyncEvent};

/// `sent` is the last input that went over this connection.
pub(super) fn input_lines(sent: Option<&MemberInput>, new: &MemberInput) -> Vec<ToAgent> {
    let old_work_set = sent.map(|sent| sent.work_set.clone()).unwrap_or_default();
    let mut lines = Vec::new();
    for (identity, work) in map::changes(&old_work_set.works, &new.work_set.works) {
        lines.push(ToAgent::Work(identity.into(), work.map(|work| with_only_its_own_secrets(work))));
    }
    let old_removals: Map<Identity, Removal> = old_work_set.removals.clone().into_iter().collect();
    let new_removals: Map<Identity, Removal> = new.work_set.removals.clone().into_iter().collect();
    for (identity, removal) in map::changes(&old_removals, &new_removals) {
        lines.push(ToAgent::Removal(identity.into(), removal.map(Into::into)));
    }
    if sent.is_none_or(|sent| sent.interpreter.digest != new.interpreter.digest) {
        lines.push(ToAgent::Rules(new.interpreter.rules()));
    }
    lines.push(ToAgent::Input(Box::new(wire::Input {
        generation: new.generation,
        work_set: new.work_set.as_ref().into(),
        settings: (&new.settings).into(),
        relist_generation: new.relist_generation,
    })));
    lines
}

/// A vault can hold values that are meant for other clusters.
fn with_only_its_own_secrets(work: &Work) -> wire::Work {
    let mut sent = wire::Work::from(work);
    if !work.vault.is_empty() {
        sent.vault = Arc::new(work.vault.narrowed_to(&work.manifest.object()));
    }
    sent
}

/// The agent's side of one connection.
pub struct InputAssembler {
    works: Map<Identity, Arc<Work>>,
    removals: BTreeMap<Identity, Removal>,
    interpreter: Arc<Interpreter>,
    calls: Arc<dyn Calls>,
}

impl InputAssembler {
    /// `calls` runs the scripts and webhooks that the hub sends.
    pub fn new(calls: Arc<dyn Calls>) -> Self {
        let interpreter = Arc::new(Interpreter::from_rules(Rules::default(), calls.clone()));
        Self { works: Map::new(), removals: BTreeMap::new(), interpreter, calls }
    }

    /// Returns the input, if this line completes one.
    pub fn take(&mut self, line: ToAgent) -> Option<MemberInput> {
        match line {
            ToAgent::Beat => {}
            ToAgent::Work(identity, work) => {
                map::set(&mut self.works, &identity.into(), work.map(|work| Arc::new(work.into())))
            }
            ToAgent::Removal(identity, Some(removal)) => drop(self.removals.insert(identity.into(), removal.into())),
            ToAgent::Removal(identity, None) => drop(self.removals.remove(&Identity::from(identity))),
            ToAgent::Rules(rules) => self.interpreter = Arc::new(Interpreter::from_rules(rules, self.calls.clone())),
            ToAgent::Input(input) => return Some(self.complete(*input)),
        }
        None
    }

    fn complete(&self, input: wire::Input) -> MemberInput {
        let work_set = WorkSet { works: self.works.clone(), removals: self.removals.clone(), ..input.work_set.into() };
        MemberInput {
            generation: input.generation,
            work_set: Arc::new(work_set),
            interpreter: self.interpreter.clone(),
            settings: input.settings.into(),
            relist_generation: input.relist_generation,
        }
    }
}

impl From<SyncEvent> for ToHub<'_> {
    fn from(event: SyncEvent) -> Self {
        Self::Event((&event.identity).into(), event.kind.into())
    }
}

/// `sent` is the last report that went over this connection.
pub fn report_lines<'a>(sent: &'a Report, new: &'a Report) -> Vec<ToHub<'a>> {
    let mut lines = Vec::new();
    for (identity, object) in map::changes(&sent.live.copies, &new.live.copies) {
        lines.push(ToHub::Object(identity.into(), object.map(|object| Box::new(object.as_ref().into()))));
    }
    for (identity, outcome) in map::changes(&sent.outcomes, &new.outcomes) {
        lines.push(ToHub::Outcome(identity.into(), outcome.map(|(digest, outcome)| (*digest, outcome.into()))));
    }
    for (identity, times) in map::changes(&sent.live.unschedulable, &new.live.unschedulable) {
        lines.push(ToHub::Unschedulable(identity.into(), times.cloned()));
    }
    if sent.apis != new.apis {
        lines.push(ToHub::Apis(new.apis.clone()));
    }
    if sent.capacity != new.capacity {
        lines.push(ToHub::Capacity(new.capacity.clone()));
    }
    lines.push(ToHub::Report(Box::new(new.into())));
    lines
}

/// The hub's side of one connection.
#[derive(Default)]
pub(super) struct ReportAssembler {
    objects: Map<Identity, Arc<ObservedObject>>,
    outcomes: Map<Identity, (Digest, Outcome)>,
    unschedulable: Map<Identity, Vec<Timestamp>>,
    apis: Option<Arc<Apis>>,
    capacity: Option<Arc<Capacity>>,
}

pub(super) enum FromAgent {
    Event(Identity, SyncAction),
    Report(Box<Report>),
}

impl ReportAssembler {
    /// Returns the event or the report, if this line completes one.
    pub fn take(&mut self, line: ToHub) -> Option<FromAgent> {
        match line {
            ToHub::Beat => {}
            ToHub::Event(identity, action) => return Some(FromAgent::Event(identity.into(), action.into())),
            ToHub::Object(identity, object) => {
                map::set(&mut self.objects, &identity.into(), object.map(|object| Arc::new((*object).into())));
            }
            ToHub::Outcome(identity, outcome) => {
                let outcome = outcome.map(|(digest, outcome)| (digest, outcome.into()));
                map::set(&mut self.outcomes, &identity.into(), outcome);
            }
            ToHub::Unschedulable(identity, times) => map::set(&mut self.unschedulable, &identity.into(), times),
            ToHub::Apis(apis) => self.apis = apis,
            ToHub::Capacity(capacity) => self.capacity = capacity,
            ToHub::Report(report) => return Some(FromAgent::Report(Box::new(self.complete(*report)))),
        }
        None
    }

    fn complete(&self, report: wire::Report) -> Report {
        let mut report = Report::from(report);
        report.outcomes = self.outcomes.clone();
        report.apis = self.apis.clone();
        report.capacity = self.capacity.clone();
        let state = Arc::make_mut(&mut report.live);
        state.copies = self.objects.clone();
        state.unschedulable = self.unschedulable.clone();
        report
    }
}
