//! Deciding what is worth a notification.
//!
//! Takes each reported status, and returns alerts. An error is alerted once while it lasts, however its wording
//! changes.

use std::collections::BTreeMap;

use flotilla_core::api::identity::BindingKey;
use flotilla_core::api::notification::Event;
use flotilla_core::api::progress::RolloutState;
use flotilla_core::map;
use flotilla_core::problem::{Code, Problem, clipped, count};
use flotilla_core::published::{Status, Summary};
use tokio::time::{Duration, Instant};

use super::round::Round;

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
    /// Whether a further error with this key is news. A cluster can fail to watch several kinds, for example.
    is_counted: bool,
}

struct Error {
    subject: Subject,
    line: String,
}

pub struct Alerts {
    /// How many errors of each subject have been alerted.
    alerted: BTreeMap<Subject, usize>,
    owes_recovery: bool,
    unhealthy: BTreeMap<BindingKey, Unhealthy>,
}

struct Unhealthy {
    since: Instant,
    clusters: Vec<String>,
}

/// What a round says, as far as alerts care.
pub struct Situation<'a> {
    pub summary: &'a Summary,
    /// The templates whose status has changed since the last situation, each with the clusters where it is not healthy.
    pub changed: Vec<(BindingKey, Vec<String>)>,
    pub is_settled: bool,
    pub is_waiting: bool,
}

impl<'a> Situation<'a> {
    /// `last` is the status of the last situation, if there was one.
    pub fn of(round: &'a Round, last: Option<&Status>) -> Self {
        let last_bindings = last.map(|last| last.bindings.clone()).unwrap_or_default();
        let mut changed = Vec::new();
        for (key, binding) in map::changes(&last_bindings, &round.status.bindings) {
            let clusters = binding.iter().flat_map(|binding| binding.unhealthy_on()).map(String::from);
            changed.push((key.clone(), clusters.collect()));
        }
        Self { summary: &round.status.summary, changed, is_settled: round.is_settled, is_waiting: round.is_waiting }
    }

    /// For when there is no error: everything is deployed, or waits only for a person.
    fn is_deployed(&self) -> bool {
        let has_open_rollout = self.summary.rollouts.values().any(|rollout| rollout.state != RolloutState::Complete);
        let is_at_gate = has_open_rollout && !self.is_waiting;
        self.is_settled && (self.summary.synced || is_at_gate)
    }
}

fn subject(problem: &Problem, summary: &Summary) -> Subject {
    let Problem { code, at, .. } = problem;
    let once = |event, key| Subject { event, key, is_counted: false };
    let counted = |key| Subject { event: Event::Failure, key, is_counted: true };
    match (code, &problem.object, &problem.cluster) {
        (Code::HeldPrune, _, cluster) => once(Event::HeldPrune, cluster.as_deref().unwrap_or_default().to_owned()),
        // A later commit can halt the same rollout again, and a halted one can be aborted.
        (Code::RolloutStopped, ..) => {
            let name = problem.rollout.as_deref().unwrap_or_default();
            let state = summary.rollouts.get(name).map(|rollout| rollout.state);
            once(Event::RolloutHalted, format!("{name} {state:?} {:?}", summary.commit))
        }
        (Code::RevisionRefused, ..) => once(Event::Failure, format!("{code} {:?}", summary.refused_commit)),
        (_, Some(object), Some(cluster)) => once(Event::Failure, format!("{object} on {cluster}")),
        (_, Some(object), None) => once(Event::Failure, object.to_string()),
        (_, None, Some(cluster)) => counted(format!("{code} on {cluster}")),
        (_, None, None) => counted(format!("{code} at {at}")),
    }
}

fn count_by_subject(errors: &[Error]) -> BTreeMap<Subject, usize> {
    let mut counts = BTreeMap::new();
    for Error { subject, .. } in errors {
        let count = counts.entry(subject.clone()).or_insert(0);
        if subject.is_counted || *count == 0 {
            *count += 1;
        }
    }
    counts
}

fn errors(summary: &Summary) -> Vec<Error> {
    let error = |problem: &Problem| Error { subject: subject(problem, summary), line: problem.located_cause() };
    summary.problems.iter().filter(|problem| problem.is_error()).map(error).collect()
}

impl Alerts {
    /// What the stored status shows was alerted before this process started.
    pub fn after(stored: &Summary) -> Self {
        let alerted = count_by_subject(&errors(stored));
        Self { owes_recovery: !alerted.is_empty(), alerted, unhealthy: BTreeMap::new() }
    }

    /// When the next template will have been unhealthy for too long.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        self.unhealthy.values().map(|template| template.since + UNHEALTHY_GRACE).filter(|due| *due > now).min()
    }

    pub fn of_status(&mut self, situation: Situation, now: Instant) -> Vec<Alert> {
        let mut errors = errors(situation.summary);
        self.note_health(&situation.changed, now);
        errors.extend(self.unhealthy_for_too_long(now));
        let mut new_lines: BTreeMap<Event, Vec<String>> = BTreeMap::new();
        let counts = count_by_subject(&errors);
        let is_new = |subject: &Subject| self.alerted.get(subject).is_none_or(|alerted| counts[subject] > *alerted);
        for error in errors.iter().filter(|error| is_new(&error.subject)) {
            new_lines.entry(error.subject.event).or_default().push(error.line.clone());
        }
        if situation.is_settled {
            self.alerted.clear();
        } else {
            // While writes are under way, an error may be missing only because it has not been met again yet.
            self.alerted.retain(|subject, _| subject.event != Event::RolloutHalted);
        }
        if errors.is_empty() {
            if !self.owes_recovery || !situation.is_deployed() || !self.unhealthy.is_empty() {
                return Vec::new();
            }
            self.owes_recovery = false;
            return vec![Alert::new(Event::Recovery, "all is well again".into(), Vec::new())];
        }
        for (subject, count) in counts {
            let alerted = self.alerted.entry(subject).or_default();
            *alerted = count.max(*alerted);
        }
        self.owes_recovery = true;
        new_lines.into_iter().map(|(event, lines)| of_errors(event, lines)).collect()
    }

    fn note_health(&mut self, changed: &[(BindingKey, Vec<String>)], now: Instant) {
        for (template, clusters) in changed {
            let since = self.unhealthy.remove(template).map_or(now, |earlier| earlier.since);
            if !clusters.is_empty() {
                self.unhealthy.insert(template.clone(), Unhealthy { since, clusters: clusters.clone() });
            }
        }
    }

    fn unhealthy_for_too_long(&self, now: Instant) -> Vec<Error> {
        let mut errors = Vec::new();
        for (template, Unhealthy { since, clusters }) in &self.unhealthy {
            if *since + UNHEALTHY_GRACE <= now {
                let line = format!("{template} has not been healthy for 10 minutes, on {}", clusters.join(", "));
                let subject = Subject { event: Event::Failure, key: template.to_string(), is_counted: false };
                errors.push(Error { subject, line });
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
    use flotilla_core::api::identity::Identity;

    use super::*;

    use Event::*;

    struct Listener {
        alerts: Alerts,
        started: Instant,
        refused_commit: Option<String>,
        is_web_unhealthy: bool,
        is_waiting: bool,
    }

    impl Listener {
        fn hears(&mut self, minute: u64, problems: &[Problem]) -> Vec<Event> {
            let summary = &Summary {
                synced: problems.is_empty() && !self.is_waiting,
                problems: problems.to_vec(),
                refused_commit: self.refused_commit.clone(),
                ..Summary::default()
            };
            // Two groups can have a kind of one name, and the objects are then written alike.
            let web = |api_version| BindingKey::first_of(&Identity::new(api_version, "Gateway", "shop", "web"));
            let unhealthy_on = Vec::from_iter(self.is_web_unhealthy.then(|| "a".into()));
            let changed = vec![(web("one.example/v1"), unhealthy_on), (web("two.example/v1"), Vec::new())];
            let situation = Situation { summary, changed, is_settled: true, is_waiting: self.is_waiting };
            self.alerts
                .of_status(situation, self.started + Duration::from_secs(60 * minute))
                .iter()
                .map(|alert| alert.event)
                .collect()
        }
    }

    fn listener(stored: &[Problem]) -> Listener {
        let alerts = Alerts::after(&Summary { problems: stored.to_vec(), ..Summary::default() });
        Listener { alerts, started: Instant::now(), refused_commit: None, is_web_unhealthy: false, is_waiting: false }
    }

    fn error(code: Code, cause: &str) -> Problem {
        Problem::error(code, &Default::default(), cause, "")
    }

    #[test]
    fn an_error_is_told_once_however_its_words_change_and_again_after_a_recovery() {
        let on_a = |code, cause: &str| error(code, cause).on("a");
        let mut one = listener(&[on_a(Code::ClusterNotReady, "refused")]);
        assert_eq!(one.hears(0, &[on_a(Code::ClusterNotReady, "no answer")]), []);
        assert_eq!([one.hears(0, &[]), one.hears(0, &[])], [vec![Recovery], vec![]]);
        assert_eq!(one.hears(0, &[on_a(Code::ClusterNotReady, "refused")]), [Failure]);
        assert_eq!(one.hears(0, &[on_a(Code::HeldPrune, "2 deletions")]), [HeldPrune]);
        assert_eq!(one.hears(0, &[on_a(Code::HeldPrune, "1 deletion")]), []);
        assert_eq!(one.hears(0, &[on_a(Code::WatchFailed, "jobs: 403")]), [Failure]);
        assert_eq!(one.hears(0, &[on_a(Code::WatchFailed, "jobs: 500"), on_a(Code::WatchFailed, "pods")]), [Failure]);
        assert_eq!(one.hears(0, &[on_a(Code::WatchFailed, "pods")]), []);
    }

    #[test]
    fn errors_in_the_same_words_are_told_apart_by_their_object_and_cluster() {
        let refused = |name: &str, cluster: &str| {
            error(Code::ApplyFailed, "refused").about(&Identity::new("v1", "ConfigMap", "shop", name)).on(cluster)
        };
        let mut one = listener(&[refused("x", "a")]);
        assert_eq!(one.hears(0, &[refused("x", "a")]), []);
        assert_eq!(one.hears(0, &[refused("x", "b")]), [Failure]);
        assert_eq!(one.hears(0, &[refused("y", "b")]), [Failure]);
    }

    #[test]
    fn each_refused_commit_is_told() {
        let mut one = listener(&[]);
        let refused = [error(Code::RevisionRefused, "does not load")];
        for commit in ["first", "second"] {
            one.refused_commit = Some(commit.into());
            assert_eq!([one.hears(0, &refused), one.hears(0, &refused)], [vec![Failure], vec![]]);
        }
    }

    #[test]
    fn a_rollout_that_halts_again_after_a_retry_is_told_again() {
        let mut one = listener(&[]);
        let halted = [error(Code::RolloutStopped, "halted").in_rollout("r")];
        assert_eq!(one.hears(0, &halted), [RolloutHalted]);
        one.is_waiting = true;
        assert_eq!(one.hears(1, &[]), []);
        one.is_waiting = false;
        assert_eq!(one.hears(2, &halted), [RolloutHalted]);
    }

    #[test]
    fn a_workload_that_stays_unhealthy_is_a_failure_and_no_recovery() {
        let mut one = listener(&[error(Code::InvalidYaml, "wrong")]);
        one.is_web_unhealthy = true;
        assert_eq!([one.hears(0, &[]), one.hears(9, &[])], [[], []]);
        assert_eq!(one.alerts.next_due(one.started), Some(one.started + UNHEALTHY_GRACE));
        assert_eq!([one.hears(10, &[]), one.hears(11, &[])], [vec![Failure], vec![]]);
        one.is_web_unhealthy = false;
        assert_eq!(one.hears(12, &[]), [Recovery]);
    }
}
