//! One round: take the members' reports, plan, send orders, gather status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use super::archive::Archive;
use super::hub::Approvable;
use super::link::Link;
use super::planning::Planning;
use super::revisions::Loaded;
use super::{Settings, Snapshot};
use crate::api::cluster::Cluster;
use crate::api::identity::Identity;
use crate::api::map;
use crate::api::problem::{Problem, count};
use crate::api::progress::{Decisions, RolloutState, RolloutStatus, Step};
use crate::api::time::{self, Timestamp};
use crate::interpret::{Executor, Interpreter};
use crate::load::helm::Workshop;
use crate::load::{Amendment, Desired};
use crate::member::cluster_api::admit;
use crate::member::{Api, Deed, Directions, Member, Terms};
use crate::plan::{self, Inputs, Observed, Options, Plan, readiness};
use crate::services::{Part, Sharing};
use crate::status::{FORMAT_VERSION, Gathered, Status, Summary};

/// More than the members can do between two rounds.
const DEED_QUEUE: usize = 50_000;

/// The revision in force and the members that follow it.
pub struct Fleet {
    pub loaded: Loaded,
    /// As the repository has it.
    written: Arc<Desired>,
    /// With the releases' objects.
    desired: Arc<Desired>,
    /// The releases must be expanded again.
    is_stale: bool,
    workshop: Workshop,
    rendered: watch::Receiver<()>,
    archive: Archive,
    options: Options,
    interpreter: Arc<Interpreter>,
    links: BTreeMap<String, Link>,
    observed: Observed,
    planning: Planning,
    answered: watch::Receiver<()>,
    settings: Arc<Settings>,
    executor: Executor,
    reported: Arc<Notify>,
    deeds: (mpsc::Sender<Deed>, mpsc::Receiver<Deed>),
    sharing: Sharing,
}

pub enum Change {
    Whole(Box<Desired>),
    Edit(Amendment),
}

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
    pub applied: u64,
    pub removed: u64,
}

impl Fleet {
    pub fn new(
        loaded: Loaded,
        observed: Observed,
        settings: Arc<Settings>,
        executor: Executor,
        workshop: Workshop,
        reported: Arc<Notify>,
    ) -> Self {
        let interpreter = Arc::new(Interpreter::new(&Desired::default(), [].into_iter(), Arc::new(executor.clone())));
        let (links, options, mut planning) = (BTreeMap::new(), Options::default(), Planning::new());
        planning.gathered.bindings = observed.bindings.clone();
        Self {
            loaded,
            written: Arc::default(),
            desired: Arc::default(),
            is_stale: true,
            rendered: workshop.progress(),
            sharing: Sharing::start(reported.clone()),
            archive: Archive::start(settings.clone(), reported.clone()),
            workshop,
            options,
            interpreter,
            links,
            observed,
            planning,
            answered: executor.progress(),
            settings,
            executor,
            reported,
            deeds: mpsc::channel(DEED_QUEUE),
        }
    }

    pub fn observed(&self) -> &Observed {
        &self.observed
    }

    pub fn amendment_for(&self, loaded: &Loaded) -> Option<Amendment> {
        Amendment::between(&self.written, &self.loaded.contents, &loaded.contents)
    }

    pub fn put_in_force(&mut self, loaded: Loaded, change: Change) {
        // A restart must not renew an approval, or it would cover evictions that came after it.
        let given_at = loaded
            .revision
            .commit
            .as_ref()
            .filter(|_| loaded.was_in_force)
            .map_or_else(time::now, |commit| commit.time);
        let by_trailer = (loaded.has_approval && self.settings.trust_trailer).then_some(given_at);
        let (commit, old) = (loaded.id(), std::mem::take(&mut self.options));
        let Options { commit: last, previous_commit, explain, .. } = old;
        let previous_commit = match last.as_str() {
            "" => loaded.previous.clone(),
            _ if last == commit => previous_commit,
            _ => Some(last),
        };
        self.options = Options {
            commit,
            previous_commit,
            fleet: self.settings.access.fleet.clone(),
            online: true,
            source: loaded.source.clone(),
            brake: self.settings.brake.clone(),
            approved_at: self.settings.allow_prune.then(time::now).or(by_trailer),
            unconfirmed: loaded.unconfirmed,
            explain,
            ..Options::default()
        };
        // Rollouts and approvals are about one commit.
        let has_approval = old.approved_at.or(self.options.approved_at).is_some() || !old.approved.is_empty();
        let is_rolling = self
            .planning
            .plan
            .rollouts
            .values()
            .filter_map(|rollout| rollout.status.as_ref())
            .any(|status| status.state != RolloutState::Complete);
        self.planning.touch_all_if(has_approval || is_rolling || old.unconfirmed || old.source != self.options.source);
        self.loaded = loaded;
        match change {
            Change::Whole(desired) => self.set_written(*desired),
            Change::Edit(amendment) => self.amend(&amendment),
        }
        self.archive.remember(self.options.commit.clone(), self.written.clone());
    }

    fn amend(&mut self, amendment: &Amendment) {
        let (edited, is_expanded) = (
            amendment.templates.iter().map(|template| template.identity.clone()),
            !Arc::ptr_eq(&self.written, &self.desired),
        );
        self.is_stale |= edited
            .clone()
            .any(|identity| plan::is_about_services(&identity) && (is_expanded || &*identity.kind.kind != "Service"));
        self.planning.touch(edited);
        self.written = Arc::new(amendment.applied_to(&self.written));
        self.desired = if is_expanded { Arc::new(amendment.applied_to(&self.desired)) } else { self.written.clone() };
    }

    pub fn set_decisions(&mut self, decisions: Decisions) {
        self.planning.touch_all_if(decisions != self.observed.decisions);
        self.observed.decisions = decisions;
    }

    /// An approval counts only for the revision that it was given for.
    pub fn take_requests(&mut self, (traced, approvals): (BTreeSet<Identity>, Vec<Approvable>)) {
        self.planning.touch_all_if(traced != self.options.explain || !approvals.is_empty());
        self.options.explain = traced;
        let current = approvals.into_iter().filter(|approval| approval.revision == self.options.commit);
        self.options.approved.extend(current.flat_map(|approval| approval.deletions));
    }

    /// Watches lag, so only a new list is sure to show the pods that have just started.
    pub fn ask_for_census(&self) {
        self.links.values().filter(|link| link.report.applied > 0).for_each(Link::ask_for_census);
    }

    fn expand_releases(&mut self) {
        let has_news = self.rendered.borrow_and_update().has_changed();
        let is_stale = std::mem::take(&mut self.is_stale) || has_news;
        let at_hand = |observed: &Observed| {
            observed.editions.iter().map(|(edition, desired)| (edition.clone(), desired.is_some())).collect::<Vec<_>>()
        };
        let before = at_hand(&self.observed);
        self.archive.supply(&mut self.observed, &self.workshop, is_stale);
        self.planning.touch_all_if(
            is_stale || before != at_hand(&self.observed) || self.answered.borrow_and_update().has_changed(),
        );
        if !is_stale {
            return;
        }
        self.desired = plan::expand(&self.written, &self.observed, &self.workshop, true);
        if !self.desired.is_rendering()
            && !self.observed.editions.values().flatten().any(|earlier| earlier.is_rendering())
        {
            self.workshop.forget_unused();
        }
        self.interpreter =
            Arc::new(Interpreter::new(&self.desired, self.observed.apis(), Arc::new(self.executor.clone())));
    }

    fn terms_for(&self, cluster: &Cluster) -> Terms {
        let probe_interval = readiness::probe_interval(&self.written.fleet.failover);
        Terms { probe_interval, grades: cluster.spec.grades(), observe_only: self.settings.access.observe_only }
    }

    /// An observer shows where a rollout would end, since no stage of it would ever pass.
    fn set_written(&mut self, mut desired: Desired) {
        desired.rollouts.retain(|_| !self.settings.access.observe_only);
        (self.written, self.is_stale) = (Arc::new(desired), true);
    }

    fn out_of_reach(&self) -> Vec<Problem> {
        let problem = |cluster: &Arc<Cluster>| {
            let cause = format!("cluster {} is in Pull mode, and its agent cannot connect here", cluster.name);
            Problem::error(&cluster.at, cause, "use `flotilla run` with --agent-key-file; the other clusters carry on")
        };
        self.desired.clusters.iter().filter(|cluster| self.links[&cluster.name].is_out_of_reach).map(problem).collect()
    }

    /// Starts and stops members' tasks to match the Clusters. Stopping one deletes nothing on it.
    fn match_members(&mut self) {
        let mut old = std::mem::take(&mut self.links);
        for cluster in &self.written.clusters {
            let serving = old.remove(&cluster.name).filter(|link| link.member.serves(cluster));
            self.planning.touch_all_if(serving.is_none());
            let link = serving.unwrap_or_else(|| {
                let first = Directions {
                    generation: 1,
                    orders: Arc::default(),
                    interpreter: self.interpreter.clone(),
                    terms: self.terms_for(cluster),
                    census: 0,
                };
                let api = Arc::new(Api::for_reconciler(cluster.clone(), self.settings.access.clone()));
                let member =
                    Member::start(api, self.executor.clone(), first, self.reported.clone(), self.deeds.0.clone());
                Link::new(member, self.settings.takes_agents)
            });
            self.links.insert(cluster.name.clone(), link);
        }
    }

    /// Returns when a Ready condition may flip.
    fn observe(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (mut flips, mut apis_changed) = (Vec::new(), false);
        self.observed.live.clear();
        for (name, link) in &mut self.links {
            let is_news = link.take_report(&mut self.planning);
            self.observed.live.insert(name.clone(), link.report.live.clone());
            if !is_news && link.flips_at.is_none() && !self.is_stale {
                continue;
            }
            let cluster = self.observed.clusters.entry(name.clone()).or_default();
            let (status, flips_at) = link.status(&cluster.status, &self.written.fleet.failover, now);
            if status != *cluster.status {
                log_readiness(name, &cluster.status, &status);
                apis_changed |= status.apis != cluster.status.apis
                    || status.kubernetes_version != cluster.status.kubernetes_version;
                cluster.status = Arc::new(status);
                self.planning.touch_all_if(true);
            }
            link.flips_at = flips_at;
            flips.extend(flips_at);
        }
        let awaiting = self.links.values().any(|link| link.awaited_until().is_some());
        self.is_stale |= apis_changed || awaiting != self.observed.awaiting;
        self.observed.awaiting = awaiting;
        if apis_changed && !self.written.agrees_with(&self.observed.scopes()) {
            self.assemble_again();
        }
        flips.into_iter().min()
    }

    fn assemble_again(&mut self) {
        if let Ok(desired) = self.loaded.assemble(&self.observed) {
            self.set_written(desired);
        }
    }

    /// Takes in what Cluster API lists, and returns what is wrong there.
    fn admit_discovered(&mut self) -> Vec<Problem> {
        let Some(source) = &self.settings.access.cluster_api else { return Vec::new() };
        let (joined, problems) = admit(&source.listings().borrow(), &self.observed.joined);
        if joined != self.observed.joined {
            for (these, those, verb) in
                [(&joined, &self.observed.joined, "joins"), (&self.observed.joined, &joined, "leaves")]
            {
                let others = these.iter().filter(|one| those.iter().all(|other| other.name != one.name));
                others.for_each(|cluster| tracing::info!(cluster = cluster.name, "{verb}, as Cluster API says"));
            }
            self.observed.joined = joined;
            self.assemble_again();
        }
        problems
    }

    /// Returns what keeps endpoints from being copied.
    fn share_services(&self, plan: &Plan) -> Vec<Problem> {
        let part = |(name, link): (&String, &Link)| {
            let (api, imports) = (link.member.api.clone(), plan.clusters[name].imports.clone());
            let (is_answering, is_paused) =
                (link.report.live.answering, link.report.paused.is_some() || !link.report.live.has_notes);
            let is_paused = is_paused || self.settings.access.observe_only;
            (name.clone(), Part { api, imports, is_answering, is_paused })
        };
        self.sharing.direct(self.links.iter().map(part).collect());
        let problem = |(cluster, cause)| {
            Problem::error(&Default::default(), format!("cluster {cluster}: {cause}"), "it will be tried again")
        };
        self.sharing.troubles().into_iter().map(problem).collect()
    }

    pub fn round(&mut self) -> Round {
        let now = time::now();
        let undiscovered = self.admit_discovered();
        self.match_members();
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
        let waits = links().flat_map(|link| [link.awaited_until(), link.patient_until()]).flatten();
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
            again_at: timers.chain(waits).chain([self.planning.whole_due]).chain((!is_stable).then(Instant::now)).min(),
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

fn log_readiness(
    cluster: &str,
    before: &crate::api::cluster::ClusterStatus,
    after: &crate::api::cluster::ClusterStatus,
) {
    if before.is_down() && !after.is_down() {
        tracing::info!(cluster, "ready again");
    }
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
