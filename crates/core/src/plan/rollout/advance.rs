//! A rollout's next step: judging the clusters that have the change, and letting more of them take it.

use std::time::Duration;

use super::halt::Attempts;
use super::health::{self, Health, OUT_OF_REACH};
use super::{Basis, Place, Rollout, decisions};
use crate::api::checkpoint::{Halt, RolloutRecord, Verification};
use crate::api::progress::{
    Action, ClusterProgress, Decision, RolloutState, RolloutStatus, StageStatus, Step, promotions,
};
use crate::api::rollout::{OnFailure, OnUnreachable, Stage};
use crate::api::window;
use crate::digest::Digest;
use crate::plan::claim::Entry;
use crate::plan::{Inputs, Plan};
use crate::problem::{Code, Problem};
use crate::time::after;

/// A cluster that has just come into reach gets this long, even if its deadline passed meanwhile.
const GRACE: Duration = Duration::from_secs(60);
/// Keeps the inventory small. Objects past it outlast a rollback.
const ADDED_LIMIT: usize = 2000;

pub fn advance(inputs: &Inputs, rollouts: Vec<Rollout>, entries: &mut [Entry], plan: &mut Plan) {
    for notes in plan.clusters.values_mut().filter_map(|planned| planned.work_set.notes.as_mut()) {
        notes.rollouts.retain(|name, _| plan.rollouts.contains_key(name));
    }
    for mut rollout in rollouts {
        let mut members: Vec<_> =
            entries.iter_mut().filter(|entry| entry.rollout.as_ref() == Some(&rollout.name)).collect();
        for entry in &mut members {
            let behind = rollout.places.iter().filter(|place| place.basis != Basis::Head);
            let homes = behind.filter(|place| entry.binding.destinations().any(|name| name == place.member.name()));
            entry.binding.spec.held_at = homes
                .filter_map(|place| {
                    Some((place.member.name().into(), place.record.as_ref()?.version.revision.commit.clone()))
                })
                .collect();
        }
        let health = rollout.places.iter().map(|place| Health::of(inputs, plan, &members, place)).collect();
        let stranded: Vec<_> =
            rollout.places.iter().filter_map(|place| Some((place, health::stranded(&members, place)?))).collect();
        for (place, identity) in stranded.iter().filter(|(place, _)| place.basis == Basis::Earlier) {
            let cause = format!(
                "rollout {}: {identity} joined it after the version that {} runs",
                rollout.name,
                place.member.name()
            );
            let hint =
                "until the cluster's turn comes, it is neither changed nor rolled back, and nothing is pruned there";
            plan.problems.push(
                Problem::warning(Code::RolloutCannotRollBack, &rollout.policy.origin.at, cause, hint)
                    .in_rollout(&rollout.name)
                    .on(place.member.name()),
            );
        }
        let stranded = stranded.iter().filter(|_| rollout.is_resolved).map(|(place, _)| place.stage).collect();
        // Decisions store this digest, so its input is format.
        let change = Digest::of(&plan.rollouts[&rollout.name].versions).short();
        let decided = inputs.observed.decisions.get(&rollout.name).map_or(&[][..], Vec::as_slice);
        let decisions = decisions::in_force(decided, &change, &rollout.places);
        let is_ready = rollout.is_resolved && rollout.places.iter().all(|place| place.is_stored || place.is_away());
        let stages = rollout.policy.spec.all_stages();
        let status = Turn {
            inputs,
            plan,
            rollout: &mut rollout,
            stages: &stages,
            health,
            stranded,
            change,
            decisions,
            is_ready,
        }
        .take();
        decisions::spend(decided, &status, &mut rollout);
        for place in rollout.places {
            let Some(record) = place.record else { continue };
            let commits = record.good.iter().chain([&record.version]).map(|version| version.revision.commit.clone());
            plan.needed_commits.extend(commits.filter(|commit| !commit.is_empty()));
            let planned = plan.clusters.get_mut(place.member.name());
            planned.and_then(|planned| planned.work_set.notes.as_mut()?.rollouts.insert(rollout.name.clone(), record));
        }
        plan.rollouts.entry(rollout.name).and_modify(|planned| planned.status = Some(status));
    }
}

struct Turn<'t, 'a> {
    inputs: &'t Inputs<'t>,
    plan: &'t mut Plan,
    rollout: &'t mut Rollout<'a>,
    stages: &'t [Stage],
    /// For each place.
    health: Vec<Health>,
    /// The stages with an object that cannot be rolled back.
    stranded: Vec<usize>,
    change: String,
    decisions: Vec<Decision>,
    /// Every cluster in reach has a stored record, and nothing is still loading. Until then no cluster takes the change.
    is_ready: bool,
}

impl Turn<'_, '_> {
    fn take(mut self) -> RolloutStatus {
        let attempts = Attempts::new(self.inputs.options, &self.change, &self.decisions);
        let places = &self.rollout.places;
        let in_force = |place: &Place| {
            let halt = place.record.as_ref()?.halt.as_ref()?;
            attempts.is_in_force(halt, place, places).then(|| halt.clone())
        };
        let halts: Vec<_> = places.iter().map(in_force).collect();
        let mut halt = halts.iter().flatten().next().cloned();
        let is_rejected = |place: &Place| {
            place
                .record
                .as_ref()
                .zip(place.target.as_ref())
                .is_some_and(|(record, target)| record.rejected == target.digest)
        };
        let abort = match self.decisions.iter().rfind(|decision| decision.action != Action::Promote) {
            Some(last) => (last.action == Action::Abort).then(|| format!("was {last}")),
            None => self.rollout.places.iter().any(is_rejected).then(|| "was aborted".into()),
        };
        if self.rollout.is_resolved {
            for (index, stored) in halts.iter().enumerate() {
                let failure = self.judge(index, stored.is_some());
                halt = halt.or(failure);
            }
            self.stop(halt.as_ref(), &attempts, abort.is_some());
        }
        let rolls_back = self.rollout.policy.spec.on_failure == OnFailure::Rollback;
        let is_finished = |place: &Place| {
            place.basis == Basis::Head && place.record.as_ref().is_some_and(|record| record.verification.is_none())
        };
        let is_complete = self.rollout.places.iter().all(|place| is_finished(place) || self.skips(place));
        let halted_on = halt.as_ref().filter(|_| abort.is_none()).map(|halt| halt.cluster.as_str().into());
        let stopped = match (abort, halt) {
            (Some(abort), _) if is_complete => {
                let cause = format!("rollout {} {abort}, but every cluster had passed by then", self.rollout.name);
                self.plan.problems.push(
                    Problem::warning(
                        Code::AbortTooLate,
                        &self.rollout.policy.origin.at,
                        cause,
                        "to undo it, revert its commit",
                    )
                    .in_rollout(&self.rollout.name),
                );
                None
            }
            _ if is_complete => None,
            (Some(abort), _) => Some((RolloutState::Aborted, abort)),
            (_, Some(Halt { stage, cluster, object, .. })) => {
                let is_back = rolls_back && !self.stranded.iter().any(|number| self.stages[*number].name == stage);
                let state = if is_back { RolloutState::RolledBack } else { RolloutState::Halted };
                let deadline = self.rollout.policy.spec.deadline;
                Some((
                    state,
                    format!(
                        "is {}: in stage {stage}, {object} was not healthy on {cluster} within {deadline}",
                        state.words()
                    ),
                ))
            }
            _ => None,
        };
        for place in self.rollout.places.iter_mut().filter(|place| is_complete && self.is_ready && place.is_reachable())
        {
            place.record = place.record.take().map(|record| RolloutRecord {
                version: record.version,
                spent: record.spent,
                ..RolloutRecord::default()
            });
        }
        if let Some((_, cause)) = &stopped {
            let name = &self.rollout.name;
            let hint = format!("push a fix, or try again with `flotilla rollout promote {name}`");
            let at = &self.rollout.policy.origin.at;
            let problem = Problem::error(Code::RolloutStopped, at, format!("rollout {name} {cause}"), hint);
            self.plan.problems.push(Problem { cluster: halted_on, ..problem.in_rollout(name) });
        }
        let (stages, state) = self.open_stages(stopped.as_ref().map(|(state, _)| *state));
        let (state, reason) =
            stopped.unwrap_or((if is_complete { RolloutState::Complete } else { state }, String::new()));
        RolloutStatus { change: self.change, state, reason, stages, decisions: self.decisions }
    }

    fn skips(&self, place: &Place) -> bool {
        place.is_away() && self.rollout.policy.spec.on_unreachable == OnUnreachable::Skip
    }

    /// Notes how a cluster's trial goes. Returns a halt if the newest version has missed its deadline there.
    fn judge(&mut self, index: usize, is_halted: bool) -> Option<Halt> {
        let (place, spec, now) = (&mut self.rollout.places[index], &self.rollout.policy.spec, self.inputs.now);
        place.is_reachable().then_some(())?;
        let (record, stage) = (place.record.as_mut()?, &self.stages[place.stage]);
        if let Some(target) = place
            .target
            .as_ref()
            .filter(|target| self.is_ready && place.basis == Basis::Head && target.digest != record.version.digest)
        {
            record.version = target.clone();
        }
        let is_resumed = !is_halted && record.halt.take().is_some();
        if is_resumed && let Some(trial) = &mut record.verification {
            trial.since = now;
        }
        if matches!(self.health[index], Health::Bad(_)) && record.good.is_some() && record.verification.is_none() {
            record.verification = Some(Verification { since: now, has_passed: true, ..Verification::default() });
        }
        let trial = record.verification.as_mut()?;
        let has_passed = match &self.health[index] {
            Health::Unknown(_) => return None,
            Health::Empty => true,
            Health::Good if trial.has_passed => true,
            Health::Good => self.plan.is_due(now, after(*trial.healthy_since.get_or_insert(now), stage.soak.0)),
            Health::Bad(object) => {
                trial.has_relapsed |= trial.healthy_since.take().is_some();
                let allowed = spec.deadline.0 + if trial.has_relapsed { stage.soak.0 } else { Duration::ZERO };
                let in_reach = after(place.member.live?.since, GRACE.min(spec.deadline.0));
                self.plan.is_due(now, after(trial.since, allowed).max(in_reach)).then_some(())?;
                if place.basis == Basis::Head {
                    return Some(Halt {
                        attempt: String::new(),
                        stage: stage.name.clone(),
                        cluster: place.member.name().into(),
                        object: object.clone(),
                    });
                } else if spec.on_failure == OnFailure::Rollback {
                    // A version that a newer one has replaced halts nothing.
                    place.go_back();
                }
                return None;
            }
        };
        record.verification.take_if(|_| has_passed);
        None
    }

    fn stop(&mut self, halt: Option<&Halt>, attempts: &Attempts, is_aborted: bool) {
        let rolls_back = self.rollout.policy.spec.on_failure == OnFailure::Rollback;
        let places = &self.rollout.places;
        let halts: Vec<_> = places.iter().map(|place| Some(attempts.stored_on(halt?, place, places))).collect();
        for (place, stored) in self.rollout.places.iter_mut().zip(halts).filter(|(place, _)| place.is_reachable()) {
            let Some(record) = &mut place.record else { continue };
            record.halt = stored;
            let has_failed = rolls_back && halt.is_some_and(|halt| halt.stage == self.stages[place.stage].name);
            if (is_aborted || has_failed) && (place.basis == Basis::Head || record.verification.is_some()) {
                if is_aborted && record.good.is_some() {
                    record.rejected = record.version.digest.clone();
                }
                place.go_back();
            }
        }
    }

    fn open_stages(&mut self, stopped: Option<RolloutState>) -> (Vec<StageStatus>, RolloutState) {
        let mut blocker = match (stopped, self.rollout.places.iter().find(|place| !place.is_stored && !place.is_away()))
        {
            (Some(_), _) => Some("a new change, or promotion".into()),
            (None, Some(place)) => Some(format!("the inventory of {}", place.member.name())),
            (None, None) => (!self.is_ready).then(|| "charts and earlier revisions to load".to_owned()),
        };
        let (mut statuses, mut state) =
            (Vec::new(), if self.is_ready { RolloutState::Waiting } else { RolloutState::Progressing });
        for (number, stage) in self.stages.iter().enumerate() {
            let places = &self.rollout.places;
            let members: Vec<_> = (0..places.len()).filter(|index| places[*index].stage == number).collect();
            let is_promoted = promotions(&self.decisions).any(|decision| decision.stage == stage.name);
            let needs_promotion = stage.manual
                && !is_promoted
                && members.iter().any(|index| places[*index].basis != Basis::Head)
                && places.iter().any(|place| place.stage >= number && place.is_stored && place.basis != Basis::Head);
            if needs_promotion && blocker.is_none() {
                state = RolloutState::AwaitingPromotion;
            }
            let gate = blocker.clone().or(needs_promotion.then(|| "promotion".into()));
            let busy = members
                .iter()
                .filter(|index| self.progress_of(**index).is_some_and(|(step, _)| step == Step::Updating))
                .count();
            let mut turns = stage.max_concurrent.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(busy));
            let mut clusters = Vec::new();
            for index in members {
                let (step, waiting_for) =
                    self.progress_of(index).unwrap_or_else(|| self.admit(index, gate.clone(), &mut turns));
                let place = &self.rollout.places[index];
                let held = place.record.as_ref().filter(|_| place.basis != Basis::Head && step != Step::Updating);
                let held_at = held.map(|record| record.version.revision.commit.clone()).unwrap_or_default();
                let is_stalled = place.basis == Basis::Head && matches!(self.health[index], Health::Unknown(_));
                if matches!(step, Step::Updating | Step::Soaking) && !is_stalled {
                    state = RolloutState::Progressing;
                }
                clusters.push(ClusterProgress { name: place.member.name().into(), state: step, held_at, waiting_for });
            }
            if needs_promotion || clusters.iter().any(|cluster| !matches!(cluster.state, Step::Done | Step::Skipped)) {
                blocker.get_or_insert(format!("stage {}", stage.name));
            }
            statuses.extend((!clusters.is_empty()).then(|| StageStatus {
                name: stage.name.clone(),
                needs_promotion,
                clusters,
            }));
        }
        (statuses, state)
    }

    /// `None` for a cluster that has yet to take the change.
    fn progress_of(&self, index: usize) -> Option<(Step, String)> {
        let (place, health) = (&self.rollout.places[index], &self.health[index]);
        let record = place.record.as_ref().filter(|_| place.basis == Basis::Head);
        let trouble = match health {
            Health::Bad(object) => format!("{object} to be healthy"),
            Health::Unknown(awaited) => awaited.clone(),
            _ => "its objects to be healthy".into(),
        };
        Some(match record {
            Some(RolloutRecord { good: None, verification: None, .. }) => (Step::Done, String::new()),
            _ if self.skips(place) => (Step::Skipped, trouble),
            None => return None,
            Some(RolloutRecord { verification: Some(Verification { healthy_since: Some(since), .. }), .. })
                if *health == Health::Good =>
            {
                (Step::Soaking, format!("its soak to end at {}", after(*since, self.stages[place.stage].soak.0)))
            }
            Some(RolloutRecord { verification: Some(_), .. }) => (Step::Updating, trouble),
            // It has passed, and must still be well for the change to spread.
            Some(_) if matches!(health, Health::Good | Health::Empty) => (Step::Done, String::new()),
            Some(_) => (Step::Waiting, trouble),
        })
    }

    /// Lets a cluster take the change, unless something stands in its way.
    fn admit(&mut self, index: usize, gate: Option<String>, turns: &mut usize) -> (Step, String) {
        let (Rollout { places, overlaps, group, .. }, now) = (&mut *self.rollout, self.inputs.now);
        let (place, wait) = (&mut places[index], |awaited: &str| (Step::Waiting, awaited.to_owned()));
        if let Some(gate) = gate {
            return wait(&gate);
        }
        let (true, Some(record), Some(live)) = (place.is_reachable(), &mut place.record, place.member.live) else {
            return wait(OUT_OF_REACH);
        };
        let Some(target) = place.target.clone() else { return wait("its chart to render") };
        if let Some(closure) =
            overlaps.iter().find_map(|policy| window::closure(&policy.spec.windows, place.member.cluster, now))
        {
            self.plan.wake(closure.until);
            return wait(&closure.awaited);
        } else if *turns == 0 {
            return wait("its turn in the stage");
        }
        *turns -= 1;
        // Only a version that has passed can vouch that a failure is an old one.
        if record.verification.is_none() {
            let copies = group.members.iter().filter_map(|(template, _)| {
                self.plan.current_copy(self.inputs.observed, place.member.name(), &template.identity)
            });
            record.excused = copies.filter_map(health::excuse).take(ADDED_LIMIT).collect();
        }
        let earlier = std::mem::replace(&mut record.version, target);
        if record.verification.replace(Verification { since: now, ..Verification::default() }).is_none()
            && record.good.replace(earlier).is_some()
        {
            record.added.clear();
        }
        record.rejected.clear();
        let new = group.members.iter().map(|(template, _)| &template.identity).filter(|identity| live.lacks(identity));
        record
            .added
            .extend(new.take(ADDED_LIMIT.saturating_sub(record.added.len())).map(|identity| identity.canonical()));
        (Step::Updating, "its objects to be healthy".into())
    }
}

impl Place<'_> {
    fn go_back(&mut self) {
        if let Some(record) = &mut self.record
            && let Some(good) = record.good.take()
        {
            (record.version, record.verification, self.basis) = (good, None, Basis::Earlier);
        }
    }
}
