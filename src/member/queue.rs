//! The order of a member's requests, and what each object's last attempt came to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::{Failure, Outcome, backoff};
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::api::kinds::{Tier, tier};
use crate::api::map::{self, Map};
use crate::plan::Orders;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// This many repairs of one object within the window are a fight with another controller.
const FIGHT_REPAIRS: usize = 5;
const FIGHT_WINDOW: Duration = Duration::from_secs(60);
const LONGEST_TRUCE: Duration = Duration::from_secs(600);

/// Everything is applied before anything is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Apply(Tier),
    Remove(Reverse<Tier>),
}

#[derive(Default)]
pub struct Progress {
    /// The digest of the work or removal that the rest is about.
    pub intent: Digest,
    pub failures: u32,
    pub retry_at: Option<Instant>,
    /// Our `managedFields` entry when the object was last known to be right.
    pub baseline: Option<Digest>,
    repairs: Vec<Instant>,
    fights: u32,
}

impl Progress {
    /// Counts a repair. Returns how long to hold off instead, if they have become a fight.
    pub fn repair(&mut self, now: Instant) -> Option<Duration> {
        self.repairs.retain(|time| now - *time < FIGHT_WINDOW);
        if self.repairs.is_empty() && self.failures == 0 {
            self.fights = 0;
        }
        // After a truce, one repair shows whether the other side is still there.
        if self.repairs.len() >= if self.fights > 0 { 1 } else { FIGHT_REPAIRS } {
            self.repairs.clear();
            self.fights += 1;
            return Some((LONGEST_BACKOFF * (1 << (self.fights - 1).min(8))).min(LONGEST_TRUCE));
        }
        self.repairs.push(now);
        None
    }
}

#[derive(Default)]
pub struct Queue {
    due: BTreeSet<(Phase, Identity)>,
    /// Requests under way, and whether later phases wait for each. A retry holds nothing up.
    running: BTreeMap<Identity, Option<Phase>>,
    retries: BTreeSet<(Instant, Identity)>,
    progress: HashMap<Identity, Box<Progress>>,
    /// Each with the digest of what was asked.
    pub outcomes: Map<Identity, (Digest, Outcome)>,
}

pub fn intent(orders: &Orders, identity: &Identity) -> Option<(Phase, Digest)> {
    let removal = orders.removals.get(identity);
    let removing =
        removal.map(|removal| (Phase::Remove(Reverse(tier(&identity.kind))), Digest::of_bytes(&removal.uid)));
    removing.or_else(|| Some((Phase::Apply(tier(&identity.kind)), orders.works.get(identity)?.manifest.digest)))
}

impl Queue {
    /// Queues whatever differs between two sets of orders.
    pub fn follow(&mut self, old: &Orders, new: &Orders) {
        let works = map::changes(&old.works, &new.works).map(|(identity, _)| identity);
        // When a removal ends, the work behind it is due.
        let removals =
            new.removals.keys().chain(old.removals.keys()).filter(|i| old.removals.get(i) != new.removals.get(i));
        for identity in works.chain(removals) {
            if self
                .progress
                .get(identity)
                .is_some_and(|known| intent(new, identity).is_none_or(|(_, digest)| digest != known.intent))
            {
                self.progress.remove(identity);
                self.outcomes.remove(identity);
            }
            self.hurry(new, identity);
        }
    }

    /// Has the object looked at again. A failed one still waits for its retry.
    pub fn touch(&mut self, orders: &Orders, identity: &Identity) {
        self.due.extend(intent(orders, identity).map(|(phase, _)| (phase, identity.clone())));
    }

    /// The same, after something has changed that may have been the cause of a failure.
    pub fn hurry(&mut self, orders: &Orders, identity: &Identity) {
        self.progress.get_mut(identity).into_iter().for_each(|progress| progress.retry_at = None);
        self.touch(orders, identity);
    }

    pub fn wake_retries(&mut self, orders: &Orders, now: Instant) {
        while self.retries.first().is_some_and(|(time, _)| *time <= now) {
            self.retries.pop_first().inspect(|(_, identity)| self.touch(orders, identity));
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|(time, _)| *time)
    }

    /// The next object to look at, unless an earlier phase is still running.
    pub fn peek(&self) -> Option<(Phase, Identity)> {
        self.due.first().filter(|(phase, _)| self.running.values().flatten().all(|running| running >= phase)).cloned()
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
        let is_first = self.progress.get(identity).is_none_or(|progress| progress.failures == 0);
        self.running.insert(identity.clone(), is_first.then_some(phase));
    }

    pub fn end(&mut self, identity: &Identity) {
        self.running.remove(identity);
    }

    /// Records an outcome, and when to look again: after `wait` if given, else with backoff after a failure.
    pub fn settle(&mut self, identity: &Identity, intent: Digest, mut outcome: Outcome, mut wait: Option<Duration>) {
        let progress = self.progress_of(identity, intent);
        progress.failures = if matches!(outcome, Outcome::Failed(_)) { progress.failures + 1 } else { 0 };
        if let Outcome::Failed(Failure { attempts, .. }) = &mut outcome {
            *attempts = progress.failures.max(*attempts);
            wait = wait.or(Some(backoff(progress.failures, LONGEST_BACKOFF)));
        }
        progress.retry_at = wait.map(|wait| Instant::now() + wait);
        let retry = progress.retry_at.map(|time| (time, identity.clone()));
        self.retries.extend(retry);
        map::set(&mut self.outcomes, identity, Some((intent, outcome)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_repairs_back_off_ever_longer_and_rare_ones_never_do() {
        let (mut progress, start) = (Progress::default(), Instant::now());
        assert!((0..50).all(|minute| progress.repair(start + FIGHT_WINDOW * minute).is_none()));
        let mut progress = Progress { failures: 1, ..Progress::default() };
        let truces: Vec<_> = (0..10).filter_map(|_| progress.repair(start)).map(|wait| wait.as_secs()).collect();
        assert_eq!(truces, [30, 60, 120]);
    }
}
