//! Between the types of `wire` and the planner's and applier's own, in both directions.
//!
//! A rename on either side stops this file from compiling, and so cannot change what is sent.

use std::borrow::Cow;
use std::sync::Arc;

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::map::Map;
use flotilla_core::plan::readiness::{FailureKind, ProbeFailure, Probes};
use flotilla_core::plan::{
    Guard, MemberState, ObservedObject, Recreate, Removal, RemovalMode, Survey, WaitReason, Work, WorkSet,
};
use flotilla_core::problem::Location;
use flotilla_core::vault::Locked;

use super::wire;
use crate::applier::writer::{Role, WriterState};
use crate::applier::{Failure, MemberSettings, Outcome, Report, SyncAction};

impl From<&GroupKind> for wire::GroupKind {
    fn from(kind: &GroupKind) -> Self {
        Self { group: kind.group.clone(), kind: kind.kind.clone() }
    }
}

impl From<wire::GroupKind> for GroupKind {
    fn from(kind: wire::GroupKind) -> Self {
        Self { group: kind.group, kind: kind.kind }
    }
}

impl From<&Identity> for wire::Identity {
    fn from(identity: &Identity) -> Self {
        Self { kind: (&identity.kind).into(), namespace: identity.namespace.clone(), name: identity.name.clone() }
    }
}

impl From<wire::Identity> for Identity {
    fn from(identity: wire::Identity) -> Self {
        Self { kind: identity.kind.into(), namespace: identity.namespace, name: identity.name }
    }
}

// From the hub to the agent.

impl From<&WorkSet> for wire::WorkSet {
    fn from(work_set: &WorkSet) -> Self {
        Self {
            source: work_set.source.clone(),
            claim_source: work_set.claim_source,
            braked_total: work_set.braked_total,
            checkpoint: work_set.notes.clone(),
            surveys: work_set.surveys.iter().map(Into::into).collect(),
        }
    }
}

/// With no works and no removals, which come in lines of their own.
impl From<wire::WorkSet> for WorkSet {
    fn from(work_set: wire::WorkSet) -> Self {
        Self {
            source: work_set.source,
            claim_source: work_set.claim_source,
            braked_total: work_set.braked_total,
            notes: work_set.checkpoint,
            surveys: work_set.surveys.into_iter().map(Into::into).collect(),
            works: Map::new(),
            removals: Default::default(),
        }
    }
}

impl From<&MemberSettings> for wire::Settings {
    fn from(settings: &MemberSettings) -> Self {
        Self {
            probe_interval: settings.probe_interval,
            grades: settings.grades.clone(),
            observe_only: settings.observe_only,
            cluster: settings.cluster.clone(),
            former_name: settings.former_name.clone(),
            id: settings.id.clone(),
        }
    }
}

impl From<wire::Settings> for MemberSettings {
    fn from(settings: wire::Settings) -> Self {
        Self {
            probe_interval: settings.probe_interval,
            grades: settings.grades,
            observe_only: settings.observe_only,
            cluster: settings.cluster,
            former_name: settings.former_name,
            id: settings.id,
            // An agent obeys one hub at a time, and so needs no writer record.
            role: Role::Exempt,
        }
    }
}

impl From<&Work> for wire::Work {
    fn from(work: &Work) -> Self {
        Self {
            manifest: work.manifest.clone(),
            at: (&work.at).into(),
            wait_reason: work.hold.as_ref().map(Into::into),
            recreate: work.recreate.into(),
            vault: work.vault.clone(),
        }
    }
}

impl From<wire::Work> for Work {
    fn from(work: wire::Work) -> Self {
        Self {
            manifest: work.manifest,
            at: work.at.into(),
            hold: work.wait_reason.map(Into::into),
            recreate: work.recreate.into(),
            vault: work.vault,
        }
    }
}

impl From<&Location> for wire::Location {
    fn from(at: &Location) -> Self {
        Self { file: at.file.clone(), line: at.line }
    }
}

impl From<wire::Location> for Location {
    fn from(at: wire::Location) -> Self {
        Self { file: at.file, line: at.line }
    }
}

impl From<&WaitReason> for wire::WaitReason {
    fn from(reason: &WaitReason) -> Self {
        match reason {
            WaitReason::Suspended => Self::Suspended,
            WaitReason::AwaitingRemoval(cluster) => Self::AwaitingRemoval(cluster.clone()),
            WaitReason::Locked(locked) => Self::Locked(locked.into()),
            WaitReason::Waiting(what) => Self::Waiting(what.clone()),
            WaitReason::Spent => Self::Spent,
        }
    }
}

impl From<wire::WaitReason> for WaitReason {
    fn from(reason: wire::WaitReason) -> Self {
        match reason {
            wire::WaitReason::Suspended => Self::Suspended,
            wire::WaitReason::AwaitingRemoval(cluster) => Self::AwaitingRemoval(cluster),
            wire::WaitReason::Locked(locked) => Self::Locked(locked.into()),
            wire::WaitReason::Waiting(what) => Self::Waiting(what),
            wire::WaitReason::Spent => Self::Spent,
        }
    }
}

impl From<&Locked> for wire::Locked {
    fn from(locked: &Locked) -> Self {
        match locked {
            Locked::NoKey => Self::NoKey,
            Locked::Failed(cause) => Self::Failed(cause.clone()),
            Locked::Stray => Self::Stray,
        }
    }
}

impl From<wire::Locked> for Locked {
    fn from(locked: wire::Locked) -> Self {
        match locked {
            wire::Locked::NoKey => Self::NoKey,
            wire::Locked::Failed(cause) => Self::Failed(cause),
            wire::Locked::Stray => Self::Stray,
        }
    }
}

impl From<Recreate> for wire::Recreate {
    fn from(recreate: Recreate) -> Self {
        match recreate {
            Recreate::Never => Self::Never,
            Recreate::NeedsApproval => Self::NeedsApproval,
            Recreate::Allowed => Self::Allowed,
        }
    }
}

impl From<wire::Recreate> for Recreate {
    fn from(recreate: wire::Recreate) -> Self {
        match recreate {
            wire::Recreate::Never => Self::Never,
            wire::Recreate::NeedsApproval => Self::NeedsApproval,
            wire::Recreate::Allowed => Self::Allowed,
        }
    }
}

impl From<&Removal> for wire::Removal {
    fn from(removal: &Removal) -> Self {
        Self { uid: removal.uid.clone(), mode: removal.mode.into() }
    }
}

impl From<wire::Removal> for Removal {
    fn from(removal: wire::Removal) -> Self {
        Self { uid: removal.uid, mode: removal.mode.into() }
    }
}

impl From<RemovalMode> for wire::RemovalMode {
    fn from(mode: RemovalMode) -> Self {
        match mode {
            RemovalMode::Delete => Self::Delete,
            RemovalMode::DeletePaced => Self::DeletePaced,
            RemovalMode::Orphan => Self::Orphan,
        }
    }
}

impl From<wire::RemovalMode> for RemovalMode {
    fn from(mode: wire::RemovalMode) -> Self {
        match mode {
            wire::RemovalMode::Delete => Self::Delete,
            wire::RemovalMode::DeletePaced => Self::DeletePaced,
            wire::RemovalMode::Orphan => Self::Orphan,
        }
    }
}

// From the agent to the hub.

impl From<SyncAction> for wire::SyncAction {
    fn from(action: SyncAction) -> Self {
        match action {
            SyncAction::Created => Self::Created,
            SyncAction::Updated => Self::Updated,
            SyncAction::Removed => Self::Removed,
            SyncAction::Failed => Self::Failed,
            SyncAction::Repairing(manager) => Self::Repairing(manager),
        }
    }
}

impl From<wire::SyncAction> for SyncAction {
    fn from(action: wire::SyncAction) -> Self {
        match action {
            wire::SyncAction::Created => Self::Created,
            wire::SyncAction::Updated => Self::Updated,
            wire::SyncAction::Removed => Self::Removed,
            wire::SyncAction::Failed => Self::Failed,
            wire::SyncAction::Repairing(manager) => Self::Repairing(manager),
        }
    }
}

impl<'a> From<&'a ObservedObject> for wire::ObservedObject<'a> {
    fn from(object: &'a ObservedObject) -> Self {
        Self {
            uid: Cow::Borrowed(&object.uid),
            created: object.created,
            digest: object.digest,
            stamp: Cow::Borrowed(&object.stamp),
            terminating: object.terminating,
            paused: object.paused,
            prune_disabled: object.prune_disabled,
            guard: object.guard.map(Into::into),
            claimed_ordinals: object.claimed_ordinals.clone(),
            health: object.health,
            status: Cow::Borrowed(&object.status),
            trouble: object.trouble.clone(),
        }
    }
}

impl From<wire::ObservedObject<'_>> for ObservedObject {
    fn from(object: wire::ObservedObject<'_>) -> Self {
        Self {
            uid: object.uid.into_owned(),
            created: object.created,
            digest: object.digest,
            stamp: object.stamp.into_owned().into(),
            terminating: object.terminating,
            paused: object.paused,
            prune_disabled: object.prune_disabled,
            guard: object.guard.map(Into::into),
            claimed_ordinals: object.claimed_ordinals,
            health: object.health,
            status: object.status.into_owned(),
            trouble: object.trouble,
        }
    }
}

impl From<Guard> for wire::Guard {
    fn from(guard: Guard) -> Self {
        match guard {
            Guard::Label => Self::Label,
            Guard::Claims => Self::Claims,
        }
    }
}

impl From<wire::Guard> for Guard {
    fn from(guard: wire::Guard) -> Self {
        match guard {
            wire::Guard::Label => Self::Label,
            wire::Guard::Claims => Self::Claims,
        }
    }
}

impl From<&Outcome> for wire::Outcome {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Done(note) => Self::Done(note.clone()),
            Outcome::Held(reason) => Self::Held(reason.clone()),
            Outcome::Foreseen(note) => Self::Foreseen(note.clone()),
            Outcome::Failed(failure) => Self::Failed(failure.as_ref().into()),
        }
    }
}

impl From<wire::Outcome> for Outcome {
    fn from(outcome: wire::Outcome) -> Self {
        match outcome {
            wire::Outcome::Done(note) => Self::Done(note),
            wire::Outcome::Held(reason) => Self::Held(reason),
            wire::Outcome::Foreseen(note) => Self::Foreseen(note),
            wire::Outcome::Failed(failure) => Self::failed(failure.into()),
        }
    }
}

impl From<&Failure> for wire::Failure {
    fn from(failure: &Failure) -> Self {
        Self {
            code: failure.code,
            cause: failure.cause.clone(),
            hint: failure.hint.clone(),
            transient: failure.transient,
            attempts: failure.attempts,
        }
    }
}

impl From<wire::Failure> for Failure {
    fn from(failure: wire::Failure) -> Self {
        Self {
            code: failure.code,
            cause: failure.cause,
            hint: failure.hint,
            transient: failure.transient,
            attempts: failure.attempts,
        }
    }
}

impl From<&Report> for wire::Report {
    fn from(report: &Report) -> Self {
        Self {
            queued: report.queued,
            generation: report.generation,
            idle: report.idle,
            observed: report.observed,
            probes: report.probes.as_ref().map(Into::into),
            version: report.version.clone(),
            paused: report.paused.clone(),
            state: report.live.as_ref().into(),
            troubles: report.troubles.iter().map(Into::into).collect(),
            capacity_trouble: report.capacity_trouble.clone(),
            applied: report.applied,
            removed: report.removed,
            checks_deletions: report.checks_deletions,
        }
    }
}

/// With no APIs, capacity or outcomes, which come in lines of their own.
impl From<wire::Report> for Report {
    fn from(report: wire::Report) -> Self {
        Self {
            queued: report.queued,
            generation: report.generation,
            idle: report.idle,
            observed: report.observed,
            probes: report.probes.map(Into::into),
            version: report.version,
            paused: report.paused,
            live: Arc::new(MemberState { has_old_agent: !report.checks_deletions, ..report.state.into() }),
            troubles: report.troubles.into_iter().map(Into::into).collect(),
            capacity_trouble: report.capacity_trouble,
            applied: report.applied,
            removed: report.removed,
            checks_deletions: report.checks_deletions,
            apis: None,
            capacity: None,
            outcomes: Map::new(),
            writer: WriterState::default(),
        }
    }
}

impl From<&Probes> for wire::Probes {
    fn from(probes: &Probes) -> Self {
        Self { failure: probes.failure.as_ref().map(Into::into), since: probes.since, first_run: probes.first_run }
    }
}

impl From<wire::Probes> for Probes {
    fn from(probes: wire::Probes) -> Self {
        Self { failure: probes.failure.map(Into::into), since: probes.since, first_run: probes.first_run }
    }
}

impl From<&ProbeFailure> for wire::ProbeFailure {
    fn from(failure: &ProbeFailure) -> Self {
        Self { kind: failure.kind.into(), message: failure.message.clone() }
    }
}

impl From<wire::ProbeFailure> for ProbeFailure {
    fn from(failure: wire::ProbeFailure) -> Self {
        Self { kind: failure.kind.into(), message: failure.message }
    }
}

impl From<FailureKind> for wire::ProbeFailureKind {
    fn from(kind: FailureKind) -> Self {
        match kind {
            FailureKind::NotReady => Self::NotReady,
            FailureKind::Unreachable => Self::Unreachable,
            FailureKind::LeaseLapsed => Self::LeaseLapsed,
        }
    }
}

impl From<wire::ProbeFailureKind> for FailureKind {
    fn from(kind: wire::ProbeFailureKind) -> Self {
        match kind {
            wire::ProbeFailureKind::NotReady => Self::NotReady,
            wire::ProbeFailureKind::Unreachable => Self::Unreachable,
            wire::ProbeFailureKind::LeaseLapsed => Self::LeaseLapsed,
        }
    }
}

impl From<&MemberState> for wire::MemberState {
    fn from(state: &MemberState) -> Self {
        Self {
            answering: state.answering,
            since: state.since,
            listed: state.listed,
            physical_id: state.physical_id.clone(),
            source: state.source.clone(),
            cluster: state.cluster.clone(),
            braked_total: state.braked_total,
            checkpoint: state.notes.clone(),
            has_checkpoint: state.has_notes,
            unknown_kinds: state.unknown_kinds.iter().map(Into::into).collect(),
            surveys: state.surveys.iter().map(|(uid, survey)| (uid.clone(), survey.into())).collect(),
        }
    }
}

/// With no objects and no unschedulable pods, which come in lines of their own.
impl From<wire::MemberState> for MemberState {
    fn from(state: wire::MemberState) -> Self {
        Self {
            answering: state.answering,
            since: state.since,
            listed: state.listed,
            physical_id: state.physical_id,
            source: state.source,
            cluster: state.cluster,
            braked_total: state.braked_total,
            notes: state.checkpoint,
            has_notes: state.has_checkpoint,
            unknown_kinds: state.unknown_kinds.into_iter().map(Into::into).collect(),
            surveys: state.surveys.into_iter().map(|(uid, survey)| (uid, survey.into())).collect(),
            copies: Map::new(),
            unschedulable: Map::new(),
            // Until the report around this state says otherwise.
            has_old_agent: true,
        }
    }
}

impl From<&Survey> for wire::Survey {
    fn from(survey: &Survey) -> Self {
        Self { collateral: survey.collateral.clone(), refused_update: survey.refused_update }
    }
}

impl From<wire::Survey> for Survey {
    fn from(survey: wire::Survey) -> Self {
        Self { collateral: survey.collateral, refused_update: survey.refused_update }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};
    use wire::{ToAgent, ToHub};

    fn recorded(direction: &str) -> Vec<Value> {
        let all: Value = serde_json::from_str(include_str!("wire.json")).unwrap();
        all[direction].as_array().unwrap().clone()
    }

    fn same_identity(identity: wire::Identity) -> wire::Identity {
        (&Identity::from(identity)).into()
    }

    /// Reads a line into the planner's types, and writes it again from those.
    fn rewritten_for_agent(line: &Value) -> Value {
        json!(match serde_json::from_value(line.clone()).unwrap() {
            ToAgent::Work(identity, Some(work)) => {
                ToAgent::Work(same_identity(identity), Some((&Work::from(work)).into()))
            }
            ToAgent::Removal(identity, Some(removal)) => {
                ToAgent::Removal(same_identity(identity), Some((&Removal::from(removal)).into()))
            }
            ToAgent::Input(mut input) => {
                input.work_set = (&WorkSet::from(input.work_set)).into();
                input.settings = (&MemberSettings::from(input.settings)).into();
                ToAgent::Input(input)
            }
            other => other,
        })
    }

    fn rewritten_for_hub(line: &Value) -> Value {
        match serde_json::from_value::<ToHub>(line.clone()).unwrap() {
            ToHub::Event(identity, action) => json!(ToHub::Event(identity, SyncAction::from(action).into())),
            ToHub::Object(identity, Some(object)) => {
                let object = ObservedObject::from(*object);
                json!(ToHub::Object(identity, Some(Box::new((&object).into()))))
            }
            ToHub::Outcome(identity, Some((digest, outcome))) => {
                json!(ToHub::Outcome(identity, Some((digest, (&Outcome::from(outcome)).into()))))
            }
            ToHub::Report(report) => json!(ToHub::Report(Box::new((&Report::from(*report)).into()))),
            other => json!(other),
        }
    }

    /// Hubs and agents of different releases meet, so the file is never edited, only added to.
    #[test]
    fn the_lines_of_protocol_1_are_read_and_written_as_ever() {
        for line in recorded("toAgent") {
            assert_eq!(rewritten_for_agent(&line), line);
        }
        for line in recorded("toHub") {
            assert_eq!(rewritten_for_hub(&line), line);
        }
    }

    /// Writing a line again would not show two meanings that were swapped both ways.
    #[test]
    fn the_words_that_allow_a_deletion_keep_their_meaning() {
        let mode = |word: &str| RemovalMode::from(serde_json::from_value::<wire::RemovalMode>(json!(word)).unwrap());
        assert_eq!(mode("Delete"), RemovalMode::Delete);
        assert_eq!(mode("Release"), RemovalMode::Orphan);
        let recreate = |word: &str| Recreate::from(serde_json::from_value::<wire::Recreate>(json!(word)).unwrap());
        assert_eq!(recreate("Never"), Recreate::Never);
        assert_eq!(recreate("Allowed"), Recreate::Allowed);
    }

    #[test]
    fn an_agent_is_old_unless_it_says_that_it_checks_deletions() {
        let is_old = |report| Report::from(serde_json::from_value::<wire::Report>(report).unwrap()).live.has_old_agent;
        assert!(is_old(json!({"live": {"has_old_agent": false}})));
        assert!(!is_old(json!({"checks_deletions": true})));
    }
}
