//! Stage: takes a rollout's pins and how its objects are doing, and returns its status and each member's next record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decisions;
use super::halt::Attempts;
use super::health::Templates;
use super::pin::{Pinned, Pins};
use super::step::Step;
use super::target::Basis;
use super::template_state::TemplateStates;
use crate::api::checkpoint::{Halt, RolloutRecord};
use crate::api::ids::RolloutId;
use crate::api::progress::{RolloutState, RolloutStatus};
use crate::digest::Digest;
use crate::plan::by_cluster::ByCluster;
use crate::plan::engine::{Reads, Round, Row, Table, Topic};
use crate::problem::{Code, Problem};

/// Offline, it has no rows.
pub type Advances = Table<RolloutId, Arc<Advanced>>;

/// Topics: each cluster among `to_store`.
#[derive(PartialEq)]
pub struct Advanced {
    pub status: RolloutStatus,
    /// For each cluster that does not have its next record already. `None` where there is none to give it yet.
    pub to_store: ByCluster<Option<RolloutRecord>>,
    /// The commits that clusters run or may return to.
    pub commits: BTreeSet<String>,
}

impl Row for Advanced {
    fn topics(&self) -> Vec<Topic<'_>> {
        self.to_store.iter().map(|(cluster, _)| Topic::Cluster(cluster)).collect()
    }
}

/// The digest of what each cluster runs in the end.
pub fn versions(pinned: &Pinned) -> BTreeMap<String, String> {
    let each = pinned.targets.iter();
    each.filter_map(|target| Some((target.member.id.to_string(), target.wanted.as_ref()?.digest.clone()))).collect()
}

pub fn run(round: &mut Round, advances: &mut Advances, pins: &Pins, template_states: &TemplateStates) {
    advances.run(round, |cx, name| {
        let pinned = pins.get(cx, name)?;
        cx.fleet().is_online.then(|| Arc::new(advance(cx, name, pinned, &Templates::new(cx, template_states, name))))
    });
}

fn advance(cx: &Reads, name: &str, pinned: &Pinned, templates: &Templates) -> Advanced {
    // Decisions store this digest, so its input is format.
    let change = Digest::of(&versions(pinned)).short();
    let decided = cx.decisions(name);
    let active = decisions::active(decided, &change, &pinned.targets);
    let stages = pinned.policy.spec.all_stages();
    let mut step = Step {
        cx,
        pinned,
        templates,
        stages: &stages,
        decisions: &active,
        targets: pinned.targets.clone(),
        health: pinned.targets.iter().map(|target| templates.health(target)).collect(),
        is_ready: pinned.is_resolved && pinned.targets.iter().all(|target| target.is_stored || target.is_away()),
    };
    let stranded_stages = report_stranded(&step, name);

    let abort = step.abort();
    let halt = step.judge_all(&Attempts::new(cx, &change, &active), abort.is_some());
    let is_complete = step.is_complete();
    let mut stopped = None;
    if is_complete {
        finish(&mut step, name, abort);
    } else {
        stopped = report_stop(&step, name, abort, halt, &stranded_stages);
    }
    let (stages, state) = step.open_stages(stopped.is_some());
    let (state, reason) = stopped.unwrap_or((if is_complete { RolloutState::Complete } else { state }, String::new()));
    let mut targets = step.targets;
    let status = RolloutStatus { change, state, reason, stages, decisions: active };
    if pinned.is_resolved {
        decisions::spend(decided, &status, &mut targets);
    }

    let records = targets.iter().filter_map(|target| target.record.as_ref());
    let versions = records.flat_map(|record| record.good.iter().chain([&record.version]));
    let commits = versions.map(|version| version.revision.commit.clone()).filter(|commit| !commit.is_empty()).collect();
    let changed =
        targets.into_iter().zip(&pinned.targets).filter(|(next, last)| !last.is_stored || next.record != last.record);
    let to_store = changed.map(|(next, _)| (next.member.id.clone(), next.record)).collect();
    Advanced { status, to_store, commits }
}

/// Returns the names of the stages with an object that cannot be rolled back.
fn report_stranded<'a>(step: &Step<'a>, name: &str) -> BTreeSet<&'a str> {
    let mut stages = BTreeSet::new();
    if !step.pinned.is_resolved {
        return stages;
    }
    for target in &step.pinned.targets {
        let Some(identity) = step.templates.stranded(target) else { continue };
        stages.insert(step.stages[target.stage].name.as_str());
        if target.basis == Basis::Earlier {
            let cluster = &target.member.id;
            let cause = format!("rollout {name}: {identity} joined it after the version that {cluster} runs");
            let hint = "until the cluster's turn comes, it is neither changed nor rolled back, and nothing is pruned in its namespace there";
            let problem = Problem::warning(Code::RolloutCannotRollBack, &step.pinned.policy.origin.at, cause, hint);
            step.cx.report(problem.about(identity).on(cluster).in_rollout(name));
        }
    }
    stages
}

/// Has each cluster forget the trial of a rollout that is complete.
fn finish(step: &mut Step, name: &str, abort: Option<String>) {
    if let Some(abort) = abort {
        let cause = format!("rollout {name} {abort}, but every cluster had passed by then");
        let problem =
            Problem::warning(Code::AbortTooLate, &step.pinned.policy.origin.at, cause, "to undo it, revert its commit");
        step.cx.report(problem.in_rollout(name));
    }
    if !step.is_ready {
        return;
    }
    for target in step.targets.iter_mut().filter(|target| target.is_reachable()) {
        if let Some(RolloutRecord { version, spent, .. }) = target.record.take() {
            target.record = Some(RolloutRecord { version, spent, ..RolloutRecord::default() });
        }
    }
}

/// The state and its reason, if the rollout is aborted or halted.
fn report_stop(
    step: &Step,
    name: &str,
    abort: Option<String>,
    halt: Option<Halt>,
    stranded_stages: &BTreeSet<&str>,
) -> Option<(RolloutState, String)> {
    let policy = &step.pinned.policy;
    let (state, reason, culprit) = match (abort, halt) {
        (Some(abort), _) => (RolloutState::Aborted, abort, None),
        (None, Some(Halt { stage, cluster, object, .. })) => {
            let is_back = step.rolls_back() && !stranded_stages.contains(stage.as_str());
            let state = if is_back { RolloutState::RolledBack } else { RolloutState::Halted };
            let deadline = policy.spec.deadline;
            let reason = format!(
                "is {}: in stage {stage}, {object} was not healthy on {cluster} within {deadline}",
                state.words()
            );
            (state, reason, step.templates.named(&object).map(|identity| (identity, cluster)))
        }
        (None, None) => return None,
    };
    let hint = format!("push a fix, or try again with `flotilla rollout promote {name}`");
    let mut problem = Problem::error(Code::RolloutStopped, &policy.origin.at, format!("rollout {name} {reason}"), hint);
    if let Some((identity, cluster)) = culprit {
        problem = problem.about(identity).on(&cluster);
    }
    step.cx.report(problem.in_rollout(name));
    Some((state, reason))
}
