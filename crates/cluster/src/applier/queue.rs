//! The order in which a member's objects are looked at, and what each object's last attempt came to.
//!
//! An object is queued at most once. A later [`Phase`] does not start while a first attempt of an earlier one runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use flotilla_core::api::identity::Identity;
use flotilla_core::api::kinds::{Tier, tier};
use flotilla_core::digest::Digest;
use flotilla_core::map::{self, Map};
use flotilla_core::plan::WorkSet;
use flotilla_system::retry::backoff;
use tokio::time::Instant;

use super::messages::Outcome;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// This many repairs of one object within the window are a conflict with another controller.
const CONFLICT_REPAIRS: usize = 5;
const CONFLICT_WINDOW: Duration = Duration::from_secs(60);
const LONGEST_CONFLICT_PAUSE: Duration = Duration::from_secs(600);

/// Everything is applied before anything is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Apply(Tier),
    Remove(Reverse<Tier>),
}

/// What the work set asks for one object.
#[derive(Clone, Copy)]
pub struct Intent {
    pub phase: Phase,
    /// Of the manifest to apply, or of the uid to remove.
    pub digest: Digest,
}

impl Intent {
    /// A removal goes before a work of the same identity.
    pub fn of(work_set: &WorkSet, identity: &Identity) -> Option<Self> {
        if let Some(removal) = work_set.removals.get(identity) {
            let phase = Phase::Remove(Reverse(tier(&identity.kind)));
            return Some(Self { phase, digest: Digest::of_bytes(&removal.uid) });
        }
        let work = work_set.works.get(identity)?;
        Some(Self { phase: Phase::Apply(tier(&identity.kind)), digest: work.manifest.digest })
    }
}

/// How one object has fared under one intent.
#[derive(Default)]
pub struct Progress {
    intent: Digest,
    failures: u32,
    pub retry_at: Option<Instant>,
    /// Digest of our `managedFields` entry when the object was last known to be right.
    pub baseline: Option<Digest>,
    repairs: Vec<Instant>,
    conflicts: u32,
}

impl Progress {
    /// Counts a repair. Returns how long to pause instead, if another controller keeps undoing the repairs.
    pub fn repair(&mut self, now: Instant) -> Option<Duration> {
        self.repairs.retain(|time| now - *time < CONFLICT_WINDOW);
        if self.repairs.is_empty() && self.failures == 0 {
            self.conflicts = 0;
        }
        // After a pause, one repair shows whether the other controller is still there.
        let allowed_repairs = if self.conflicts > 0 { 1 } else { CONFLICT_REPAIRS };
        if self.repairs.len() < allowed_repairs {
            self.repairs.push(now);
            return None;
        }
        self.repairs.clear();
        let doublings = self.conflicts.min(8);
        self.conflicts += 1;
        Some((LONGEST_BACKOFF * (1 << doublings)).min(LONGEST_CONFLICT_PAUSE))
    }
}

/// A request under way.
pub struct Running {
    /// A first attempt has its phase, for later phases to wait on. A retry holds nothing up.
    blocking_phase: Option<Phase>,
    /// The work or removal has changed since the request was sent, even if its digest has not.
    pub is_outdated: bool,
}

#[derive(Default)]
pub struct Queue {
    due: BTreeSet<(Phase, Identity)>,
    running: BTreeMap<Identity, Running>,
    retries: BTreeSet<(Instant, Identity)>,
    progress: HashMap<Identity, Box<Progress>>,
    /// Each with the digest of its intent.
    pub outcomes: Map<Identity, (Digest, Outcome)>,
}

impl Queue {
    /// Queues whatever differs between two work sets, and forgets how earlier intents fared.
    pub fn add_changes(&mut self, old: &WorkSet, new: &WorkSet) {
        let works = map::changes(&old.works, &new.works).map(|(identity, _)| identity);
        // Withdrawn removals count too: when a removal ends, the work behind it is due.
        let removals = new.removals.keys().chain(old.removals.keys());
        let removals = removals.filter(|identity| old.removals.get(identity) != new.removals.get(identity));
        for identity in works.chain(removals) {
            if let Some(progress) = self.progress.get(identity)
                && Intent::of(new, identity).is_none_or(|intent| intent.digest != progress.intent)
            {
                self.progress.remove(identity);
                self.outcomes.remove(identity);
            }
            if let Some(running) = self.running.get_mut(identity) {
                running.is_outdated = true;
            }
            self.add_without_backoff(new, identity);
        }
    }

    /// Has the object looked at again. A failed one still waits for its retry.
    pub fn add(&mut self, work_set: &WorkSet, identity: &Identity) {
        if let Some(intent) = Intent::of(work_set, identity) {
            self.due.insert((intent.phase, identity.clone()));
        }
    }

    /// For when something has changed that may have been the cause of a failure.
    pub fn add_without_backoff(&mut self, work_set: &WorkSet, identity: &Identity) {
        if let Some(progress) = self.progress.get_mut(identity) {
            progress.retry_at = None;
        }
        self.add(work_set, identity);
    }

    pub fn add_due_retries(&mut self, work_set: &WorkSet, now: Instant) {
        while self.next_retry().is_some_and(|time| time <= now) {
            if let Some((_, identity)) = self.retries.pop_first() {
                self.add(work_set, &identity);
            }
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|(time, _)| *time)
    }

    /// The next object to look at, unless an earlier phase is still running.
    pub fn peek(&self) -> Option<(Phase, Identity)> {
        let (phase, identity) = self.due.first()?;
        if self.running.values().filter_map(|running| running.blocking_phase).any(|running| running < *phase) {
            return None;
        }
        Some((*phase, identity.clone()))
    }

    pub fn pop(&mut self) {
        self.due.pop_first();
    }

    pub fn depth(&self) -> usize {
        self.due.len() + self.running.len()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn is_running(&self, identity: &Identity) -> bool {
        self.running.contains_key(identity)
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.running.is_empty()
    }

    pub fn progress_of(&mut self, identity: &Identity, intent: Digest) -> &mut Progress {
        self.progress.entry(identity.clone()).or_insert_with(|| Box::new(Progress { intent, ..Progress::default() }))
    }

    pub fn outcome(&self, identity: &Identity) -> Option<&Outcome> {
        self.outcomes.get(identity).map(|(_, outcome)| outcome)
    }

    pub fn start(&mut self, identity: &Identity, phase: Phase) {
        let is_first_attempt = self.progress.get(identity).is_none_or(|progress| progress.failures == 0);
        let running = Running { blocking_phase: is_first_attempt.then_some(phase), is_outdated: false };
        self.running.insert(identity.clone(), running);
    }

    pub fn end(&mut self, identity: &Identity) -> Option<Running> {
        self.running.remove(identity)
    }

    /// Records an outcome, and when to look again: after `wait` if given, else with backoff after a failure.
    pub fn settle(
        &mut self,
        identity: &Identity,
        intent: Digest,
        mut outcome: Outcome,
        mut wait: Option<Duration>,
        now: Instant,
    ) {
        let progress = self.progress_of(identity, intent);
        if let Outcome::Failed(failure) = &mut outcome {
            progress.failures += 1;
            failure.attempts = failure.attempts.max(progress.failures);
            wait = wait.or(Some(backoff(progress.failures, LONGEST_BACKOFF)));
        } else {
            progress.failures = 0;
        }
        progress.retry_at = wait.map(|wait| now + wait);
        if let Some(time) = progress.retry_at {
            self.retries.insert((time, identity.clone()));
        }
        map::set(&mut self.outcomes, identity, Some((intent, outcome)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_repairs_back_off_ever_longer_and_rare_ones_never_do() {
        let mut progress = Progress::default();
        let start = Instant::now();
        assert!((0..50).all(|minute| progress.repair(start + CONFLICT_WINDOW * minute).is_none()));
        let mut progress = Progress { failures: 1, ..Progress::default() };
        let pauses: Vec<_> = (0..10).filter_map(|_| progress.repair(start)).map(|wait| wait.as_secs()).collect();
        assert_eq!(pauses, [30, 60, 120]);
    }
}
