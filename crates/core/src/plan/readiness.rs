//! From probe results to the Ready condition. Only sustained failure or success counts.

use std::time::Duration;

use crate::api::cluster::Condition;
use crate::api::fleet::FailoverSettings;
use crate::time::{Timestamp, after};

/// An unbroken run of probes with the same outcome.
#[derive(Clone, Debug, PartialEq)]
pub struct Probes {
    pub failure: Option<ProbeFailure>,
    pub since: Timestamp,
    /// No probe of this process has had another outcome.
    pub first_run: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeFailure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The server answered, and said so.
    NotReady,
    Unreachable,
    /// Its agent is silent, so nothing is known of it.
    LeaseLapsed,
}

/// Often enough that a threshold spans several probes.
pub fn probe_interval(settings: &FailoverSettings) -> Duration {
    let shortest = settings.failure_threshold.0.min(settings.recovery_threshold().0);
    (shortest / 4).clamp(Duration::from_millis(250), Duration::from_secs(10))
}

/// The condition at `now`, and when it would flip if the run goes on.
pub fn condition(
    previous: Option<&Condition>,
    probes: &Probes,
    settings: &FailoverSettings,
    now: Timestamp,
) -> (Option<Condition>, Option<Timestamp>) {
    let (new, threshold) = match &probes.failure {
        // Without this, a series of short `sync` runs would never see a recovery.
        None if probes.first_run || previous.is_none() => (Condition::new("Ready", true, "ClusterReady", ""), None),
        None => (Condition::new("Ready", true, "ClusterReady", ""), Some(settings.recovery_threshold())),
        Some(failure) => {
            let failed = |reason| Condition::new("Ready", false, reason, &failure.message);
            let condition = match failure.kind {
                FailureKind::NotReady => failed("ClusterNotReady"),
                FailureKind::Unreachable => failed("ClusterNotReachable"),
                FailureKind::LeaseLapsed => Condition { status: "Unknown".into(), ..failed("ClusterStatusUnknown") },
            };
            (condition, Some(settings.failure_threshold))
        }
    };
    let due = threshold.map_or(now, |threshold| after(probes.since, threshold.0));
    match previous {
        Some(previous) if previous.status == new.status => (Some(previous.clone()), None),
        // One outage keeps one start, whatever its cause turns into.
        Some(previous) if !previous.holds() && !new.holds() => {
            (Some(Condition { last_transition_time: previous.last_transition_time, ..new }), None)
        }
        _ if due > now => (previous.cloned(), Some(due)),
        _ => (Some(Condition { last_transition_time: Some(now), ..new }), None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::at_second;

    /// The seconds at which Ready changes, over ten minutes in which `fails` says when probes fail.
    fn flips(fails: impl Fn(i64) -> bool) -> Vec<i64> {
        let (mut ready, mut flips) = (None::<Condition>, Vec::new());
        let mut probes = Probes { failure: None, since: at_second(0), first_run: true };
        for second in 0..600 {
            if fails(second) != probes.failure.is_some() {
                let failure =
                    fails(second).then(|| ProbeFailure { kind: FailureKind::Unreachable, message: "refused".into() });
                probes = Probes { failure, since: at_second(second), first_run: false };
            }
            let (next, _) = condition(ready.as_ref(), &probes, &FailoverSettings::default(), at_second(second));
            flips.extend((ready.is_some() && next != ready).then_some(second));
            ready = next;
        }
        flips
    }

    #[test]
    fn five_bad_seconds_each_minute_change_nothing() {
        assert_eq!(flips(|second| second % 60 >= 55), [0; 0]);
    }

    #[test]
    fn failure_and_recovery_each_wait_for_their_threshold() {
        assert_eq!(flips(|second| (100..200).contains(&second)), [130, 230]);
    }
}
