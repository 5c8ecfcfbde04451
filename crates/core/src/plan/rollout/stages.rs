//! Opening a rollout's stages in order, and letting their clusters take the change.

use std::sync::Arc;

use super::health::{Health, OUT_OF_REACH, RECORDED_OBJECTS};
use super::step::Step;
use super::target::{Basis, RolloutTarget};
use crate::api::checkpoint::{RolloutRecord, Verification};
use crate::api::progress::{self, ClusterProgress, RolloutState, StageStatus, promotions};
use crate::api::window;
use crate::time::after;

/// How far one cluster is.
struct Progress {
    step: progress::Step,
    waiting_for: String,
}

impl Progress {
    fn new(step: progress::Step, waiting_for: impl Into<String>) -> Self {
        Self { step, waiting_for: waiting_for.into() }
    }
}

impl Step<'_> {
    /// Returns each stage's status, and the rollout's state if it is neither stopped nor complete.
    pub fn open_stages(&mut self, is_stopped: bool) -> (Vec<StageStatus>, RolloutState) {
        let mut blocker = self.first_blocker(is_stopped);
        let mut state = if self.is_ready { RolloutState::Waiting } else { RolloutState::Progressing };
        let mut statuses = Vec::new();
        for (number, stage) in self.stages.iter().enumerate() {
            let indexes: Vec<_> =
                (0..self.targets.len()).filter(|index| self.targets[*index].stage == number).collect();
            if indexes.is_empty() {
                continue;
            }
            let needs_promotion = self.needs_promotion(number);
            if needs_promotion && blocker.is_none() {
                state = RolloutState::AwaitingPromotion;
            }
            let gate = blocker.clone().or(needs_promotion.then(|| "promotion".into()));
            let is_updating =
                |index: &&usize| self.progress_of(**index).is_some_and(|p| p.step == progress::Step::Updating);
            let busy = indexes.iter().filter(is_updating).count();
            let mut turns = stage.max_concurrent.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(busy));

            let mut clusters = Vec::new();
            for index in indexes {
                let progress =
                    self.progress_of(index).unwrap_or_else(|| self.admit(index, gate.as_deref(), &mut turns));
                let target = &self.targets[index];
                let is_stalled = target.basis == Basis::Head && matches!(self.health[index], Health::Unknown(_));
                if matches!(progress.step, progress::Step::Updating | progress::Step::Soaking) && !is_stalled {
                    state = RolloutState::Progressing;
                }
                clusters.push(cluster_progress(target, progress));
            }
            let is_over =
                |cluster: &ClusterProgress| matches!(cluster.state, progress::Step::Done | progress::Step::Skipped);
            if needs_promotion || !clusters.iter().all(is_over) {
                blocker.get_or_insert(format!("stage {}", stage.name));
            }
            statuses.push(StageStatus { name: stage.name.clone(), needs_promotion, clusters });
        }
        (statuses, state)
    }

    /// What keeps even the first stage from opening.
    fn first_blocker(&self, is_stopped: bool) -> Option<String> {
        if is_stopped {
            return Some("a new change, or promotion".into());
        }
        if let Some(target) = self.targets.iter().find(|target| !target.is_stored && !target.is_away()) {
            return Some(format!("the inventory of {}", target.member.id));
        }
        (!self.is_ready).then(|| "charts and earlier revisions to load".into())
    }

    fn needs_promotion(&self, number: usize) -> bool {
        let stage = &self.stages[number];
        let mut behind = self.targets.iter().filter(|target| target.basis != Basis::Head);
        stage.manual
            && !promotions(self.decisions).any(|decision| decision.stage == stage.name)
            && behind.clone().any(|target| target.stage == number)
            && behind.any(|target| target.stage >= number && target.is_stored)
    }

    /// `None` for a cluster that has yet to take the change.
    fn progress_of(&self, index: usize) -> Option<Progress> {
        use progress::Step::{Done, Skipped, Soaking, Updating, Waiting};

        let target = &self.targets[index];
        let health = &self.health[index];
        let record = if target.basis == Basis::Head { target.record.as_ref() } else { None };
        let trouble = || match health {
            Health::Bad(object) => format!("{object} to be healthy"),
            Health::Unknown(awaited) => awaited.clone(),
            _ => "its objects to be healthy".into(),
        };
        Some(match record {
            Some(RolloutRecord { good: None, verification: None, .. }) => Progress::new(Done, ""),
            _ if self.skips(target) => Progress::new(Skipped, trouble()),
            None => return None,
            Some(RolloutRecord { verification: Some(Verification { healthy_since: Some(since), .. }), .. })
                if *health == Health::Good =>
            {
                Progress::new(Soaking, format!("its soak to end at {}", after(*since, self.soak(target))))
            }
            Some(RolloutRecord { verification: Some(_), .. }) => Progress::new(Updating, trouble()),
            // It has passed, and must still be well for the change to spread.
            Some(_) if matches!(health, Health::Good | Health::NothingToJudge) => Progress::new(Done, ""),
            Some(_) => Progress::new(Waiting, trouble()),
        })
    }

    /// Lets a cluster take the change, unless something stands in its way.
    fn admit(&mut self, index: usize, gate: Option<&str>, turns: &mut usize) -> Progress {
        let wait = |awaited: &str| Progress::new(progress::Step::Waiting, awaited);
        let target = &self.targets[index];
        if let Some(gate) = gate {
            return wait(gate);
        }
        if !target.is_reachable() || target.record.is_none() {
            return wait(OUT_OF_REACH);
        }
        if target.wanted.is_none() {
            return wait("its chart to render");
        }
        if let Some(awaited) = self.closed_window(target) {
            return wait(&awaited);
        }
        if *turns == 0 {
            return wait("its turn in the stage");
        }
        let is_affected = self.templates.change_affects(target);
        if is_affected
            && self.stands_in_for_canary(target)
            && let Some(canary) = self.canary_on_trial(index)
        {
            return wait(&format!("{}, the first cluster to run the change", canary.member.id));
        }
        *turns -= 1;
        self.start_trial(index, is_affected);
        Progress::new(progress::Step::Updating, "its objects to be healthy")
    }

    /// What the cluster waits for, if a window of any policy that applies keeps it from changing now.
    fn closed_window(&self, target: &RolloutTarget) -> Option<String> {
        let with_windows = self.pinned.overlaps.values().filter(|policy| !policy.spec.windows.is_empty());
        let mut closures = with_windows
            .filter_map(|policy| window::closure(&policy.spec.windows, &target.member.cluster, self.cx.now()));
        let closure = closures.next()?;
        self.cx.is_due(closure.until);
        Some(closure.awaited)
    }

    /// Another cluster that the change affects, and that has taken it or is just about to.
    fn canary_on_trial(&self, except: usize) -> Option<&RolloutTarget> {
        let is_trying = |target: &&RolloutTarget| {
            let (Some(record), Some(wanted)) = (&target.record, &target.wanted) else { return false };
            let has_change = target.basis == Basis::Head || record.version.digest == wanted.digest;
            has_change && record.verification.is_some() && !record.untried && !self.skips(target)
        };
        self.targets.iter().enumerate().filter(|(index, _)| *index != except).map(|(_, target)| target).find(is_trying)
    }

    fn start_trial(&mut self, index: usize, is_affected: bool) {
        let cx = self.cx;
        let target = &mut self.targets[index];
        let (Some(wanted), Some(record)) = (target.wanted_to_store(cx), &mut target.record) else { return };
        let earlier = std::mem::replace(&mut record.version, wanted);
        // Only a version that has passed can be returned to, or can vouch that a failure is an old one.
        if record.verification.is_none() {
            record.excused = Arc::new(self.templates.excuses(&target.member.id));
            if record.good.replace(earlier).is_some() {
                record.added = Arc::default();
            }
        }
        record.verification = Some(Verification { since: cx.now(), ..Verification::default() });
        record.rejected.clear();
        // An old agent would drop the field, and so never seem to have stored the record.
        record.untried = !is_affected && !target.member.has_old_agent();
        let new = self.templates.lacking_on(&target.member).filter(|key| self.pinned.group.has(key));
        let room = RECORDED_OBJECTS.saturating_sub(record.added.len());
        Arc::make_mut(&mut record.added).extend(new.take(room).map(|key| key.identity.canonical()));
    }
}

fn cluster_progress(target: &RolloutTarget, Progress { step, waiting_for }: Progress) -> ClusterProgress {
    let is_held = target.basis != Basis::Head && step != progress::Step::Updating;
    let held_at = match &target.record {
        Some(record) if is_held => record.version.revision.commit.clone(),
        _ => String::new(),
    };
    ClusterProgress { name: target.member.id.to_string(), state: step, held_at, waiting_for }
}
