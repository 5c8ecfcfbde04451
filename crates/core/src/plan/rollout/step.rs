//! [`Step`]: one rollout in one round. It judges the clusters that have the change, and stops the rollout if one fails.

use std::time::Duration;

use super::halt::Attempts;
use super::health::{Health, Templates};
use super::pin::Pinned;
use super::target::{Basis, RolloutTarget};
use crate::api::checkpoint::{Halt, Verification};
use crate::api::progress::{Action, Decision};
use crate::api::rollout::{OnFailure, OnUnreachable, Stage};
use crate::plan::engine::Reads;
use crate::time::after;

/// A cluster that has just come into reach gets this long, even if its deadline passed meanwhile.
const GRACE: Duration = Duration::from_secs(60);

pub struct Step<'a> {
    pub cx: &'a Reads<'a>,
    pub pinned: &'a Pinned,
    pub templates: &'a Templates<'a>,
    pub stages: &'a [Stage],
    pub decisions: &'a [Decision],
    /// Each record becomes the one that its member is to store next.
    pub targets: Vec<RolloutTarget>,
    /// For each target.
    pub health: Vec<Health>,
    /// Every cluster in reach has a stored record, and nothing is still loading. Until then no cluster takes the change.
    pub is_ready: bool,
}

impl Step<'_> {
    pub fn rolls_back(&self) -> bool {
        self.pinned.policy.spec.on_failure == OnFailure::Rollback
    }

    pub fn skips(&self, target: &RolloutTarget) -> bool {
        target.is_away() && self.pinned.policy.spec.on_unreachable == OnUnreachable::Skip
    }

    pub fn is_complete(&self) -> bool {
        let has_passed = |target: &RolloutTarget| {
            target.basis == Basis::Head && target.record.as_ref().is_some_and(|record| record.verification.is_none())
        };
        self.targets.iter().all(|target| has_passed(target) || self.skips(target))
    }

    /// Whether a cluster comes after the first stage, and no cluster that the change affects has passed yet. The first
    /// such cluster is then the real canary.
    pub fn stands_in_for_canary(&self, target: &RolloutTarget) -> bool {
        let proves_the_change = |other: &RolloutTarget| {
            let (Some(record), Basis::Head) = (&other.record, other.basis) else { return false };
            let has_passed = record.verification.as_ref().is_none_or(|trial| trial.has_passed);
            // Once the rollout is complete, a record no longer says whether the change affected its cluster.
            let was_affected = if record.good.is_some() { !record.untried } else { other.wanted == target.wanted };
            has_passed && was_affected
        };
        target.stage > 0 && !self.targets.iter().any(proves_the_change)
    }

    pub fn soak(&self, target: &RolloutTarget) -> Duration {
        let own = self.stages[target.stage].soak.0;
        let canarys = self.stages[0].soak.0;
        let is_affected = target.record.as_ref().is_some_and(|record| !record.untried);
        if canarys > own && is_affected && self.stands_in_for_canary(target) { canarys } else { own }
    }

    /// How the rollout was aborted, if it was.
    pub fn abort(&self) -> Option<String> {
        if let Some(last) = self.decisions.iter().rfind(|decision| decision.action != Action::Promote) {
            return (last.action == Action::Abort).then(|| format!("was {last}"));
        }
        let is_rejected = |target: &RolloutTarget| {
            target
                .record
                .as_ref()
                .zip(target.wanted.as_ref())
                .is_some_and(|(record, wanted)| record.rejected == wanted.digest)
        };
        self.targets.iter().any(is_rejected).then(|| "was aborted".into())
    }

    /// Judges every trial, and takes clusters back where the policy or an abort asks for it. Returns the active halt.
    pub fn judge_all(&mut self, attempts: &Attempts, is_aborted: bool) -> Option<Halt> {
        let active = |target: &RolloutTarget| {
            let halt = target.record.as_ref()?.halt.as_ref()?;
            attempts.is_active(halt, target, &self.targets).then(|| halt.clone())
        };
        let stored: Vec<_> = self.targets.iter().map(active).collect();
        let mut halt = stored.iter().flatten().next().cloned();
        if !self.pinned.is_resolved {
            return halt;
        }
        for (index, own) in stored.iter().enumerate() {
            if self.targets[index].is_reachable() {
                self.refresh_record(index, own.is_some());
                let failure = self.judge(index);
                halt = halt.or(failure);
            }
        }
        self.stop(halt.as_ref(), attempts, is_aborted);
        halt
    }

    fn refresh_record(&mut self, index: usize, is_halted: bool) {
        let cx = self.cx;
        let target = &mut self.targets[index];
        let digest = target.record.as_ref().map(|record| &record.version.digest);
        let has_new_digest =
            target.basis == Basis::Head && digest != target.wanted.as_ref().map(|wanted| &wanted.digest);
        let same_version = if self.is_ready && has_new_digest { target.wanted_to_store(cx) } else { None };
        let Some(record) = &mut target.record else { return };
        if let Some(version) = same_version {
            record.version = version;
        }
        let is_resumed = !is_halted && record.halt.take().is_some();
        if is_resumed && let Some(trial) = &mut record.verification {
            trial.since = cx.now();
        }
        // A cluster that has passed and then falls ill is on trial again, until the rollout is complete.
        if matches!(self.health[index], Health::Bad(_)) && record.good.is_some() && record.verification.is_none() {
            record.verification = Some(Verification { since: cx.now(), has_passed: true, ..Verification::default() });
        }
    }

    /// Notes how a cluster's trial goes. Returns a halt if the newest version has missed its deadline there.
    fn judge(&mut self, index: usize) -> Option<Halt> {
        let cx = self.cx;
        if !self.targets[index].is_on_trial() {
            return None;
        }
        let soak = self.soak(&self.targets[index]);
        let rolls_back = self.rolls_back();
        let deadline = self.pinned.policy.spec.deadline.0;
        let target = &mut self.targets[index];
        let record = target.record.as_mut()?;
        let trial = record.verification.as_mut()?;
        let object = match &self.health[index] {
            Health::Unknown(_) => return None,
            Health::NothingToJudge => {
                record.verification = None;
                return None;
            }
            Health::Good => {
                if trial.has_passed || cx.is_due(after(*trial.healthy_since.get_or_insert_with(|| cx.now()), soak)) {
                    record.verification = None;
                }
                return None;
            }
            Health::Bad(object) => object,
        };
        trial.has_relapsed |= trial.healthy_since.take().is_some();
        let allowed = if trial.has_relapsed { deadline + soak } else { deadline };
        let in_reach = after(target.member.connection.as_ref()?.since, GRACE.min(deadline));
        if !cx.is_due(after(trial.since, allowed).max(in_reach)) {
            return None;
        }
        if target.basis == Basis::Head {
            let stage = self.stages[target.stage].name.clone();
            return Some(Halt {
                attempt: String::new(),
                stage,
                cluster: target.member.id.to_string(),
                object: object.to_string(),
            });
        }
        // A version that a newer one has replaced halts nothing.
        if rolls_back {
            target.go_back();
        }
        None
    }

    fn stop(&mut self, halt: Option<&Halt>, attempts: &Attempts, is_aborted: bool) {
        let rolls_back = self.rolls_back();
        let stored = |target| Some(attempts.stored_on(halt?, target, &self.targets));
        let halts: Vec<_> = self.targets.iter().map(stored).collect();
        for (target, stored) in self.targets.iter_mut().zip(halts).filter(|(target, _)| target.is_reachable()) {
            let Some(record) = &mut target.record else { continue };
            record.halt = stored;
            let has_failed = rolls_back && halt.is_some_and(|halt| halt.stage == self.stages[target.stage].name);
            let has_the_change = target.basis == Basis::Head || record.verification.is_some();
            if (is_aborted || has_failed) && has_the_change {
                if is_aborted && record.good.is_some() {
                    record.rejected = record.version.digest.clone();
                }
                target.go_back();
            }
        }
    }
}
