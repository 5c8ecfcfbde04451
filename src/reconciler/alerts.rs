//! Deciding what is worth a notification.
//!
//! Takes each reported status, and returns alerts. An error is alerted once while it lasts, however its wording
//! changes.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::api::notification::Event;
use flotilla_core::api::progress::RolloutState;
use flotilla_core::problem::{Problem, clipped, count};
use flotilla_core::published::Summary;
use tokio::time::{Duration, Instant};

use super::round::Round;
use crate::status::HELD_PRUNES;

const DETAIL_LIMIT: usize = 10;
/// As long as Kubernetes gives a Deployment to make progress.
const UNHEALTHY_GRACE: Duration = Duration::from_secs(600);

pub struct Alert {
    pub event: Event,
    pub title: String,
    pub details: Vec<String>,
}

impl Alert {
    fn new(event: Event, title: String, lines: Vec<String>) -> Self {
        let mut details: Vec<_> = lines.iter().take(DETAIL_LIMIT).map(|line| clipped(line, 300)).collect();
        if lines.len() > DETAIL_LIMIT {
            details.push(format!("and {} more", lines.len() - DETAIL_LIMIT));
        }
        Self { event, title, details }
    }
}

/// What an error is about. This stays the same while the error lasts, though the wording may change.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    event: Event,
    key: String,
}

struct Error {
    subject: Subject,
    line: String,
}

pub struct Alerts {
    alerted: BTreeSet<Subject>,
    owes_recovery: bool,
    unhealthy_since: BTreeMap<String, Instant>,
}

/// What a round says, as far as alerts care.
pub struct Situation<'a> {
    pub summary: &'a Summary,
    /// Templates, each with the clusters where it is not healthy.
    pub unhealthy: BTreeMap<String, Vec<String>>,
    pub is_settled: bool,
    pub is_waiting: bool,
}

impl<'a> From<&'a Round> for Situation<'a> {
    fn from(round: &'a Round) -> Self {
        let mut unhealthy: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, cluster) in round.status.unhealthy() {
            unhealthy.entry(key.to_string()).or_default().push(cluster.into());
        }
        Self { summary: &round.status.summary, unhealthy, is_settled: round.is_settled, is_waiting: round.is_waiting }
    }
}

impl Situation<'_> {
    /// For when there is no error: everything is deployed and healthy, or waits only for a person.
    fn is_well(&self) -> bool {
        let has_open_rollout = self.summary.rollouts.values().any(|rollout| rollout.state != RolloutState::Complete);
        let is_at_gate = has_open_rollout && !self.is_waiting;
        let has_got_far_enough = self.summary.synced || is_at_gate;
        self.is_settled && self.unhealthy.is_empty() && has_got_far_enough
    }
}

fn subject(problem: &Problem, summary: &Summary) -> Subject {
    let mut parts = problem.cause.split(": ");
    let about = parts.next().unwrap_or_default();
    let words: Vec<_> = about.split(' ').collect();
    if about.starts_with(HELD_PRUNES) {
        let cluster = words.iter().skip_while(|word| **word != "on").nth(1);
        return Subject { event: Event::HeldPrune, key: cluster.copied().unwrap_or_default().into() };
    }
    match words[..] {
        // A later commit can halt the same rollout again.
        ["rollout", ..] => Subject { event: Event::RolloutHalted, key: format!("{about} {:?}", summary.commit) },
        // A cluster can have several errors at once.
        ["cluster", _] => {
            Subject { event: Event::Failure, key: format!("{about} {}", parts.next().unwrap_or_default()) }
        }
        _ => Subject { event: Event::Failure, key: about.into() },
    }
}

fn errors(summary: &Summary) -> Vec<Error> {
    let error = |problem: &Problem| Error {
        subject: subject(problem, summary),
        line: format!("{}: {}", problem.at, problem.cause).trim_start_matches(": ").to_owned(),
    };
    summary.problems.iter().filter(|problem| problem.is_error()).map(error).collect()
}

impl Alerts {
    /// What the stored status shows was alerted before this process started.
    pub fn after(stored: &Summary) -> Self {
        let alerted: BTreeSet<_> = errors(stored).into_iter().map(|error| error.subject).collect();
        Self { owes_recovery: !alerted.is_empty(), alerted, unhealthy_since: BTreeMap::new() }
    }

    /// When the next template will have been unhealthy for too long.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        self.unhealthy_since.values().map(|since| *since + UNHEALTHY_GRACE).filter(|due| *due > now).min()
    }

    pub fn of_status(&mut self, situation: Situation, now: Instant) -> Vec<Alert> {
        let mut errors = errors(situation.summary);
        errors.extend(self.unhealthy_for_too_long(&situation.unhealthy, now));
        let mut new_lines: BTreeMap<Event, Vec<String>> = BTreeMap::new();
        for error in errors.iter().filter(|error| !self.alerted.contains(&error.subject)) {
            new_lines.entry(error.subject.event).or_default().push(error.line.clone());
        }
        if situation.is_settled {
            self.alerted.clear();
        } else {
            // While writes are under way, an error may be missing only because it has not been met again yet.
            self.alerted.retain(|subject| subject.event != Event::RolloutHalted);
        }
        if errors.is_empty() {
            if !self.owes_recovery || !situation.is_well() {
                return Vec::new();
            }
            self.owes_recovery = false;
            return vec![Alert::new(Event::Recovery, "all is well again".into(), Vec::new())];
        }
        self.alerted.extend(errors.into_iter().map(|error| error.subject));
        self.owes_recovery = true;
        new_lines.into_iter().map(|(event, lines)| of_errors(event, lines)).collect()
    }

    fn unhealthy_for_too_long(&mut self, unhealthy: &BTreeMap<String, Vec<String>>, now: Instant) -> Vec<Error> {
        self.unhealthy_since.retain(|template, _| unhealthy.contains_key(template));
        let mut errors = Vec::new();
        for (template, clusters) in unhealthy {
            let since = *self.unhealthy_since.entry(template.clone()).or_insert(now);
            if since + UNHEALTHY_GRACE <= now {
                let line = format!("{template} has not been healthy for 10 minutes, on {}", clusters.join(", "));
                errors.push(Error { subject: Subject { event: Event::Failure, key: template.clone() }, line });
            }
        }
        errors
    }
}

fn of_errors(event: Event, lines: Vec<String>) -> Alert {
    let title = match event {
        Event::HeldPrune => "deletions wait for approval".into(),
        Event::RolloutHalted => "a rollout has stopped".into(),
        _ => count(lines.len(), "new error"),
    };
    Alert::new(event, title, lines)
}

pub fn of_evictions(round: &Round) -> Vec<Alert> {
    let mut alerts = Vec::new();
    for (cluster, evictions) in &round.evictions {
        let title = format!("{} moved off {cluster}", count(evictions.len(), "template"));
        let lines = evictions
            .iter()
            .map(|eviction| format!("{} now runs on {}", eviction.template, eviction.destinations.join(", ")));
        alerts.push(Alert::new(Event::Failover, title, lines.collect()));
    }
    alerts
}

#[cfg(test)]
mod tests {
    use super::*;

    use Event::*;

    struct Listener {
        alerts: Alerts,
        started: Instant,
    }

    impl Listener {
        /// A cause that starts with `!` is an unhealthy template, and `~` is a rollout that goes on.
        fn hears(&mut self, minute: u64, causes: &[&str]) -> Vec<Event> {
            let errors = causes.iter().filter(|cause| !cause.starts_with(['!', '~']));
            let problems: Vec<_> = errors.map(|cause| Problem::error(&Default::default(), *cause, "")).collect();
            let is_waiting = causes.contains(&"~");
            let summary = &Summary { synced: problems.is_empty() && !is_waiting, problems, ..Summary::default() };
            let unhealthy =
                causes.iter().filter_map(|cause| Some((cause.strip_prefix('!')?.into(), vec!["a".into()]))).collect();
            let situation = Situation { summary, unhealthy, is_settled: true, is_waiting };
            self.alerts
                .of_status(situation, self.started + Duration::from_secs(60 * minute))
                .iter()
                .map(|alert| alert.event)
                .collect()
        }
    }

    fn listener(stored: &[&str]) -> Listener {
        let problems = stored.iter().map(|cause| Problem::error(&Default::default(), *cause, "")).collect();
        Listener { alerts: Alerts::after(&Summary { problems, ..Summary::default() }), started: Instant::now() }
    }

    #[test]
    fn an_error_is_told_once_however_its_words_change_and_again_after_a_recovery() {
        let mut one = listener(&["cluster a is not ready: refused"]);
        assert_eq!(one.hears(0, &["cluster a is not ready: no answer"]), []);
        assert_eq!([one.hears(0, &[]), one.hears(0, &[])], [vec![Recovery], vec![]]);
        assert_eq!(one.hears(0, &["cluster a is not ready: refused"]), [Failure]);
        assert_eq!(one.hears(0, &[&format!("{HELD_PRUNES} 2 deletions on a (x, y): many")]), [HeldPrune]);
        assert_eq!(one.hears(0, &[&format!("{HELD_PRUNES} 1 deletion on a (x): many")]), []);
        assert_eq!(one.hears(0, &["cluster a: cannot list jobs: 403"]), [Failure]);
        assert_eq!(one.hears(0, &["cluster a: cannot list jobs: 500", "cluster a: cannot list pods: 403"]), [Failure]);
    }

    #[test]
    fn a_rollout_that_halts_again_after_a_retry_is_told_again() {
        let mut one = listener(&[]);
        let halted = "rollout r is halted: in stage s";
        assert_eq!(
            [one.hears(0, &[halted]), one.hears(1, &["~"]), one.hears(2, &[halted])],
            [vec![RolloutHalted], vec![], vec![RolloutHalted]]
        );
    }

    #[test]
    fn a_workload_that_stays_unhealthy_is_a_failure_and_no_recovery() {
        let mut one = listener(&["file: wrong"]);
        assert_eq!([one.hears(0, &["!web"]), one.hears(9, &["!web"])], [[], []]);
        assert_eq!(one.alerts.next_due(one.started), Some(one.started + UNHEALTHY_GRACE));
        assert_eq!(
            [one.hears(10, &["!web"]), one.hears(11, &["!web"]), one.hears(12, &[])],
            [vec![Failure], vec![], vec![Recovery]]
        );
    }
}
