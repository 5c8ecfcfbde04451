//! One round: take the members' reports, plan, send orders, gather status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Fleet;
use crate::api::cluster::Cluster;
use crate::api::map;
use crate::api::problem::{Problem, count};
use crate::api::progress::{RolloutState, RolloutStatus, Step};
use crate::api::time;
use crate::member::Deed;
use crate::plan::{Inputs, Observed, Plan};
use crate::reconciler::Snapshot;
use crate::reconciler::link::{LONG_QUEUE, Link};
use crate::status::{FORMAT_VERSION, Gathered, Status, Summary};

const BUSY_PAUSE: Duration = Duration::from_secs(2);
/// Less than a write takes, so that a rest ends before the queue does.
const REST_PER_QUEUED: Duration = Duration::from_millis(2);

type Evictions = BTreeMap<String, Vec<(String, Vec<String>)>>;

pub struct Round {
    pub status: Status,
    /// Every member has been heard from, or waited for long enough.
    pub is_informed: bool,
    /// Nothing more will happen without a commit, a timer, a retry or a change on a member.
    pub is_settled: bool,
    pub may_yet_recover: bool,
    /// Some change only waits for its turn, as behind a hook.
    pub is_waiting: bool,
    /// For each cluster, the templates whose eviction from it began, with the clusters that they have now.
    pub evictions: Evictions,
    pub deeds: Vec<Deed>,
    /// How long planning took, if the whole fleet was planned.
    pub planning: Option<Duration>,
    pub snapshot: Arc<Snapshot>,
    /// The tip cannot be fetched or does not load, which is not the fault of the commit in force.
    pub has_source_trouble: bool,
    /// What to say if there is no more time to wait.
    pub outstanding: Vec<Problem>,
    pub again_at: Option<Instant>,
    /// How long busy members' reports may pile up, so that a template is not planned again for each of them.
    pub rest: Duration,
    pub applied: u64,
    pub removed: u64,
}

impl Fleet {
    fn out_of_reach(&self) -> Vec<Problem> {
        let problem = |cluster: &Arc<Cluster>| {
            let cause = format!("cluster {} is in Pull mode, and its agent cannot connect here", cluster.name);
            Problem::error(&cluster.at, cause, "use `flotilla run` with --agent-key-file; the other clusters carry on")
        };
        self.desired.clusters.iter().filter(|cluster| self.links[&cluster.name].is_out_of_reach).map(problem).collect()
    }

    pub fn round(&mut self) -> Round {
        let now = time::now();
        let undiscovered = self.admit_discovered();
        self.match_members();
        // Taken first, so that a wait that ends during this round still leads to another.
        let waits = |links: &BTreeMap<String, Link>| {
            links.values().flat_map(|link| [link.awaited_until(), link.patient_until()]).flatten().min()
        };
        let earlier_wait = waits(&self.links);
        let flips_at = self.observe(now);
        self.expand_releases();
        if let Some(search) = &self.settings.search {
            search.follow(&self.desired, |name| self.links.get(name).map(|link| (&link.member.api, &*link.report)));
        }
        let inputs = Inputs {
            desired: &self.desired,
            observed: &self.observed,
            interpreter: &self.interpreter,
            options: &self.options,
            now,
        };
        self.planning.plan(&inputs);
        let plan = self.planning.plan.clone();
        let mut members = BTreeMap::new();
        for cluster in &self.desired.clusters {
            let link = &self.links[&cluster.name];
            link.direct(&plan.clusters[&cluster.name].orders, &self.interpreter, self.terms_for(cluster));
            members.insert(cluster.name.clone(), (cluster.clone(), link.report.clone()));
        }
        let are_bindings_stable = self.planning.gather(&members, &self.interpreter);
        let evictions = new_evictions(&self.observed, &self.planning.gathered);
        let recent = [Some(&self.options.commit), self.options.previous_commit.as_ref()];
        let wants_editions = self.archive.follow(&plan, &self.observed, &self.loaded.revision.branch, recent);
        let is_stable = are_bindings_stable && !wants_editions && plan.wake_at.is_none_or(|time| time > now);
        let clusters = plan.clusters.iter().map(|(name, planned)| (name.clone(), planned.observed.clone())).collect();
        self.planning.touch_all_if(wants_editions || clusters != self.observed.clusters);
        let gathered = &self.planning.gathered;
        (self.observed.bindings, self.observed.clusters) = (gathered.bindings.clone(), clusters);
        let mut problems = [
            &self.desired.problems[..],
            &plan.problems,
            &gathered.problems,
            &undiscovered,
            &self.out_of_reach(),
            &self.share_services(&plan),
        ]
        .concat();
        problems.sort();
        let is_informed = !self.observed.awaiting;
        let is_worked_out = is_informed && !plan.pending && !gathered.pending;
        let deeds = std::iter::from_fn(|| self.deeds.1.try_recv().ok()).collect();
        let links = || self.links.values();
        let is_complete =
            gathered.unfinished.values().all(|count| *count == 0) && links().all(|link| link.was_ever_listed());
        let rollouts: BTreeMap<_, _> =
            plan.rollouts.iter().filter_map(|(name, rollout)| Some((name.clone(), rollout.status.clone()?))).collect();
        let is_rolled_out = rollouts.values().all(|rollout| rollout.state == RolloutState::Complete);
        let is_rolling = rollouts.values().any(|rollout| rollout.state == RolloutState::Progressing);
        let outstanding = [self.outstanding(gathered), rollouts.iter().filter_map(rollout_notice).collect()].concat();
        let synced = is_worked_out && is_complete && is_rolled_out && !problems.iter().any(Problem::is_error);
        let answering = links().filter(|link| link.report.live.answering);
        let longest_queue = answering.map(|link| link.report.queued).max().unwrap_or(0);
        let pause = if longest_queue > LONG_QUEUE && plan.wake_at.is_none() && !wants_editions {
            BUSY_PAUSE
        } else {
            Duration::ZERO
        };
        let commit = self.loaded.revision.commit.as_ref();
        let summary = Summary {
            format_version: FORMAT_VERSION,
            fleet: self.options.fleet.clone(),
            commit: commit.map(|commit| commit.id.to_string()),
            subject: commit.map(|commit| commit.summary.clone()).unwrap_or_default(),
            refused_commit: None,
            observe_only: self.settings.access.observe_only,
            branch: commit.map(|_| self.loaded.revision.branch.clone()),
            synced,
            healthy: is_worked_out && is_complete && gathered.unhealthy.is_empty() && gathered.moving.is_empty(),
            problems,
            rollouts,
            releases: self
                .desired
                .renditions
                .iter()
                .filter_map(|r| Some((r.release.name(), r.chart.clone()?)))
                .collect(),
        };
        let clusters = members
            .into_iter()
            .map(|(name, (cluster, _))| (name.clone(), (cluster, self.observed.clusters[&name].clone())));
        let timers = [plan.wake_at, flips_at].into_iter().flatten().map(|time| Instant::now() + time::until(time));
        let waits = earlier_wait.into_iter().chain(waits(&self.links));
        Round {
            status: Status {
                summary,
                clusters: clusters.collect(),
                bindings: self.observed.bindings.clone(),
                changed_at: None,
            },
            is_informed,
            evictions,
            planning: self.planning.took,
            deeds,
            has_source_trouble: false,
            is_settled: is_worked_out
                && is_stable
                && self.archive.is_idle()
                && self.sharing.is_settled()
                && links().all(Link::is_settled),
            is_waiting: gathered.waiting > 0 || is_rolling,
            may_yet_recover: links().any(Link::may_yet_recover),
            outstanding,
            again_at: timers
                .chain(waits)
                .chain([self.planning.whole_due])
                .chain((!is_stable).then(|| Instant::now() + pause))
                .min(),
            rest: if is_informed { pause.min(REST_PER_QUEUED * longest_queue as u32) } else { Duration::ZERO },
            applied: links().map(|link| link.report.applied).sum(),
            removed: links().map(|link| link.report.removed).sum(),
            snapshot: Arc::new(self.snapshot(plan)),
        }
    }

    fn snapshot(&self, plan: Plan) -> Snapshot {
        let members =
            self.links.iter().map(|(name, link)| (name.clone(), (link.member.api.clone(), link.report.clone())));
        let (revision, id) = (self.loaded.revision.clone(), self.options.commit.clone());
        Snapshot {
            revision,
            id,
            fetched_at: self.loaded.fetched_at,
            desired: self.desired.clone(),
            plan,
            members: members.collect(),
        }
    }

    fn outstanding(&self, gathered: &Gathered) -> Vec<Problem> {
        let mut problems = Vec::new();
        for cluster in
            self.desired.clusters.iter().filter(|cluster| !self.observed.clusters[&cluster.name].status.is_down())
        {
            let (name, link) = (&cluster.name, &self.links[&cluster.name]);
            let is_explained =
                link.report.live.answering && link.is_settled() && gathered.problems.iter().any(Problem::is_error);
            let cause = match (
                link.report.probes.as_ref().and_then(|probes| probes.failure.as_ref()),
                gathered.unfinished[name],
            ) {
                (Some(failure), _) => format!("cannot be reached: {}", failure.message),
                _ if is_explained || link.is_out_of_reach => continue,
                _ if !link.report.live.listed => "has not answered in time".into(),
                (None, 0) => continue,
                (None, unfinished) => format!("has {} not done", count(unfinished, "change")),
            };
            problems.push(Problem::error(
                &cluster.at,
                format!("cluster {name} {cause}"),
                "the other clusters are not affected",
            ));
        }
        problems
    }
}

/// A stopped rollout has an error of its own.
fn rollout_notice((name, rollout): (&String, &RolloutStatus)) -> Option<Problem> {
    (rollout.state != RolloutState::Complete && !rollout.state.is_stopped()).then_some(())?;
    let first = rollout.clusters().find(|cluster| !matches!(cluster.state, Step::Done | Step::Skipped))?;
    let verb = if rollout.state == RolloutState::AwaitingPromotion { "promote" } else { "status" };
    let cause = format!("rollout {name}: {} waits for {}", first.name, first.waiting_for);
    Some(Problem::notice(&Default::default(), cause, format!("run `flotilla rollout {verb} {name}`")))
}

fn new_evictions(before: &Observed, after: &Gathered) -> Evictions {
    let mut evictions = Evictions::new();
    for (key, binding) in map::changes(&before.bindings, &after.bindings).filter_map(|(key, new)| Some((key, new?))) {
        let is_new = |task: &&_| {
            before.bindings.get(key).is_none_or(|earlier| !earlier.spec.graceful_eviction_tasks.contains(task))
        };
        for task in binding.spec.graceful_eviction_tasks.iter().filter(is_new) {
            let to = binding
                .spec
                .clusters
                .iter()
                .map(|target| format!("{}: {}", target.name, target.replicas))
                .collect::<Vec<_>>();
            tracing::info!(cluster = task.from_cluster, "evicting {key} ({:?}); now {}", task.reason, to.join(", "));
            let homes = binding.spec.clusters.iter().map(|target| target.name.clone()).collect();
            evictions.entry(task.from_cluster.clone()).or_default().push((key.to_string(), homes));
        }
    }
    evictions
}
