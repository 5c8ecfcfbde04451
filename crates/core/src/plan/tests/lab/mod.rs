//! The planner wired as the reconciler wires it, with fake charts and members.
//!
//! Whatever a commit or a report leaves alone stays the same `Arc`, so rounds are as incremental as the real ones. Each
//! round's plan is compared with a fresh one.

pub mod charts;
pub mod member;
pub mod objects;
mod records;

use charts::FakeCharts;
use files::FileCache;
use member::FakeMember;

use super::*;
use crate::api::approval::Approval;
use crate::api::binding::MemberStatus;
use crate::api::checkpoint::PinnedRevision;
use crate::api::progress::{Decision, RolloutState, RolloutStatus};
use crate::desired::{Assembly, Expansion, Pinned};
use crate::json::text;
use crate::map::{self, Map};
use crate::problem::Problem;

const TICK_SECONDS: i64 = 10;

#[derive(Default)]
pub struct Lab {
    /// The working tree.
    pub files: BTreeMap<String, String>,
    /// By commit, before releases are expanded.
    pub history: BTreeMap<String, Arc<Desired>>,
    pub members: BTreeMap<String, FakeMember>,
    pub observed: Observed,
    pub options: Options,
    pub second: i64,
    /// Since a test last reset it.
    pub cost: Cost,
    /// Shown if a plan differs from a fresh one.
    pub story: Vec<String>,
    pub skips_fresh_plans: bool,
    cache: FileCache,
    assembly: Assembly,
    commits: usize,
    has_new_commit: bool,
    written: Arc<Desired>,
    charts: FakeCharts,
    expansion: Expansion,
    /// `None` while the expansion is current.
    refresh: Option<Refresh>,
    planner: Planner,
}

#[derive(Debug, Default, PartialEq)]
pub struct Cost {
    pub jobs: usize,
    /// The names of the objects that were planned.
    pub objects: BTreeSet<String>,
}

/// What a test does.
impl Lab {
    pub fn new(names: &[&str]) -> Self {
        let mut lab = Self::default();
        lab.options.online = true;
        lab.options.source = "ours".into();
        for name in names {
            lab.write(&format!("clusters/{name}"), &[cluster(name, "")]);
            lab.members.insert(name.to_string(), FakeMember::new());
        }
        lab
    }

    /// With no documents, removes the file.
    pub fn write(&mut self, path: &str, documents: &[Value]) {
        let path = format!("{path}.json");
        if documents.is_empty() {
            self.files.remove(&path);
        } else {
            self.files.insert(path, stream(documents));
        }
    }

    /// Commits are named `c0`, `c1` and so on.
    pub fn commit(&mut self) -> Result<(), Vec<Problem>> {
        let contents = self.cache.read(self.files.clone());
        self.assembly = self.assembly.next(&contents, || self.observed.scopes())?;
        self.written = self.assembly.desired.clone();
        let id = format!("c{}", self.commits);
        self.commits += 1;
        self.has_new_commit = true;
        let last = std::mem::replace(&mut self.options.commit, id.as_str().into());
        self.options.previous_commit = (!last.is_empty()).then_some(last);
        self.history.insert(id, self.written.clone());
        self.refresh.get_or_insert(Refresh::Changed);
        self.confirm();
        Ok(())
    }

    #[track_caller]
    pub fn push(&mut self, path: &str, documents: &[Value]) {
        self.write(path, documents);
        self.commit().unwrap();
    }

    pub fn member(&mut self, name: &str) -> &mut FakeMember {
        self.members.get_mut(name).unwrap()
    }

    pub fn charts(&mut self) -> &mut FakeCharts {
        self.refresh = Some(Refresh::All);
        &mut self.charts
    }

    /// Only Git, the status store and the members remember anything.
    pub fn restart(&mut self) {
        let Observed { clusters, bindings, decisions, .. } = std::mem::take(&mut self.observed);
        self.observed = Observed { clusters, bindings, decisions, ..Observed::default() };
        self.options.previous_commit = None;
        self.planner = Planner::default();
        self.expansion = Expansion::default();
        self.refresh = Some(Refresh::All);
    }

    /// Restarts at a commit that the remote does not confirm.
    pub fn restart_unconfirmed(&mut self, commit: &str) {
        self.restart();
        self.written = self.history[commit].clone();
        self.options.commit = commit.into();
        self.options.unconfirmed = true;
    }

    pub fn confirm(&mut self) {
        self.options.unconfirmed = false;
        self.observed.last_commits.clear();
        self.observed.own_digests.clear();
    }

    /// Approves what the last plan holds of the objects whose names are chosen.
    pub fn approve(&mut self, mut is_chosen: impl FnMut(&str) -> bool) {
        let deletions = self.plan().approvable().filter(|deletion| is_chosen(&deletion.name)).cloned().collect();
        let approval = Approval::new(&self.options.commit, "test", self.now(), deletions);
        self.options.grants.push(Grant::of_list(approval));
    }

    /// Records what `choose` decides about a rollout, if it can decide anything.
    pub fn decide(
        &mut self,
        rollout: &str,
        choose: fn(&RolloutStatus, &str, Timestamp) -> Result<Decision, &'static str>,
    ) {
        let status = self.plan().rollouts[rollout].status.as_ref();
        let decision = status.and_then(|status| choose(status, "test", self.now()).ok());
        self.observed.decisions.entry(rollout.into()).or_default().extend(decision);
    }

    pub fn run(&mut self, ticks: usize) {
        for _ in 0..ticks {
            self.second += TICK_SECONDS;
            self.round();
            for name in Vec::from_iter(self.plan().clusters.keys().cloned()) {
                self.let_act(&name);
            }
        }
    }

    /// Runs, and returns all that the cluster has done since this was last asked.
    pub fn log_after(&mut self, ticks: usize, cluster: &str) -> String {
        self.run(ticks);
        std::mem::take(&mut self.member(cluster).log).join(", ")
    }
}

/// What a test looks at.
impl Lab {
    pub fn now(&self) -> Timestamp {
        at_second(self.second)
    }

    pub fn plan(&self) -> &Plan {
        self.planner.plan()
    }

    /// As `a=v2 b=v1`.
    pub fn images(&self, name: &str) -> String {
        let mut images = Vec::new();
        for (cluster, member) in &self.members {
            if let Some(object) = member.find(name) {
                let image = text(&object["spec"]["template"]["spec"]["containers"][0]["image"]);
                images.push(format!("{cluster}={image}"));
            }
        }
        images.join(" ")
    }

    /// As `Deployment default/web=2, Service default/front`.
    pub fn contents(&self, cluster: &str) -> String {
        let describe = |(identity, object): (&Identity, &Value)| match object["spec"]["replicas"].as_u64() {
            Some(count) => format!("{identity}={count}"),
            None => identity.to_string(),
        };
        let mut objects: Vec<_> = self.members[cluster].objects.iter().map(describe).collect();
        objects.sort();
        objects.join(", ")
    }

    /// Why each deletion is held, by the object's name.
    pub fn held(&self, cluster: &str) -> BTreeMap<&str, BrakeReason> {
        self.plan().clusters[cluster].held.iter().map(|(identity, reason)| (&*identity.name, reason.clone())).collect()
    }

    pub fn state(&self, rollout: &str) -> RolloutState {
        self.plan().rollouts[rollout].status.as_ref().unwrap().state
    }
}

/// What the reconciler does.
impl Lab {
    /// Takes the members' reports, and plans. Releases' records are quick, and so are kept within the round.
    pub fn round(&mut self) {
        self.plan_once();
        while self.keep_records() {
            self.plan_once();
        }
    }

    /// Returns whether any record has changed.
    fn keep_records(&mut self) -> bool {
        let mut has_changed = false;
        for (cluster, planned) in &self.planner.plan().clusters {
            let member = self.members.get_mut(cluster).unwrap();
            for (name, order) in &planned.release_orders {
                let preview = |revision: &NewRevision| self.charts.preview(revision.preview);
                has_changed |= member.records.obey(name, order, preview, &mut member.log);
            }
        }
        has_changed
    }

    fn plan_once(&mut self) {
        self.take_reports();
        self.supply(self.plan().earlier_revisions.clone());
        if let Some(refresh) = self.refresh.take() {
            expand_again(&mut self.expansion, &self.written, &self.observed, &self.charts, true, refresh);
        }
        let desired = &self.expansion.desired.clone();
        let interpreter = &Interpreter::new(desired, self.observed.apis(), Arc::new(NoCalls));
        if std::mem::take(&mut self.has_new_commit) && !desired.rollouts.is_empty() {
            let inputs =
                Inputs { desired, observed: &self.observed, interpreter, options: &self.options, now: self.now() };
            let needed = self.planner.needed_revisions(&inputs);
            self.supply(needed);
        }
        let inputs = Inputs { desired, observed: &self.observed, interpreter, options: &self.options, now: self.now() };
        let planned = self.planner.update(&inputs);
        self.cost.jobs += planned.jobs;
        self.cost.objects.extend(planned.objects.iter().map(|identity| identity.name.to_string()));
        if !self.skips_fresh_plans
            && let Some(difference) = self.planner.plan().difference_from(&plan(&inputs))
        {
            panic!("the incremental plan differs from a fresh one: {difference}\nafter {}", self.story.join("; "));
        }
        self.feed_back();
    }

    /// Has one member do what the last plan says.
    pub fn let_act(&mut self, name: &str) {
        let now = self.now();
        let member = self.members.get_mut(name).unwrap();
        if member.is_down || member.is_unheard {
            return;
        }
        member.run_controllers();
        if member.status.paused.is_none() {
            member.obey(&self.planner.plan().clusters[name].work_set, now);
        }
        if !self.options.unconfirmed {
            member.last_commit = self.options.commit.to_string();
        }
    }

    fn take_reports(&mut self) {
        let now = self.now();
        let clusters = &self.written.clusters;
        self.observed.live.retain(|name, _| clusters.iter().any(|cluster| cluster.name == *name));
        let mut is_awaiting = false;
        for name in clusters.iter().map(|cluster| &cluster.name) {
            let member = self.members.get_mut(name).unwrap();
            let live = self.observed.live.entry(name.clone()).or_default();
            if member.is_unheard {
                is_awaiting = true;
                continue;
            }
            member.probe(&self.written.fleet.failover, now);
            if **live != member.state {
                *live = Arc::new(member.state.clone());
            }
            if !member.is_down {
                let report = member.records.report();
                let last = self.observed.releases.insert(name.clone(), report.clone());
                if last.is_none_or(|last| !last.has_same_renders(&report)) {
                    self.refresh = Some(Refresh::All);
                }
            }
            let status = &mut self.observed.clusters.entry(name.clone()).or_default().status;
            if status.kubernetes_version != member.status.kubernetes_version || status.apis != member.status.apis {
                self.refresh = Some(Refresh::All);
            }
            if **status != member.status {
                *status = Arc::new(member.status.clone());
            }
            if self.options.unconfirmed && !member.last_commit.is_empty() {
                self.observed.last_commits.insert(name.clone(), member.last_commit.clone());
            }
        }
        if std::mem::replace(&mut self.observed.awaiting, is_awaiting) != is_awaiting {
            self.refresh = Some(Refresh::All);
        }
    }

    fn supply(&mut self, wanted: BTreeSet<PinnedRevision>) {
        let is_stale = self.refresh == Some(Refresh::All);
        self.observed.earlier_revisions.retain(|revision, _| !is_stale && wanted.contains(revision));
        for revision in wanted {
            if !self.observed.earlier_revisions.contains_key(&revision) {
                let earlier = self.earlier(&revision);
                self.observed.earlier_revisions.insert(revision, earlier);
            }
        }
    }

    fn earlier(&self, revision: &PinnedRevision) -> Option<Arc<Desired>> {
        let charts = Pinned(&self.charts, &revision.charts);
        Some(expand_like(&self.expansion, self.history.get(&revision.commit)?, &self.observed, &charts, true))
    }

    /// Makes this plan's taints and bindings, with the members' statuses, the next plan's inputs.
    fn feed_back(&mut self) {
        let plan = self.planner.plan();
        let mut bindings = Map::new();
        for (key, bound) in &plan.bindings {
            let mut binding = Binding::clone(&bound.binding);
            binding.status.aggregated_status.clear();
            for cluster in bound.binding.destinations() {
                let Some(copy) = self.observed.copy(cluster, &key.identity) else { continue };
                binding.status.aggregated_status.push(MemberStatus {
                    cluster_name: cluster.clone(),
                    applied: plan.work(cluster, &key.identity).map(|work| work.manifest.digest) == copy.digest,
                    health: copy.health,
                    status: copy.status.clone(),
                    ..MemberStatus::default()
                });
            }
            bindings.insert(key.clone(), Arc::new(binding));
        }
        let earlier = self.observed.bindings.clone();
        for (key, binding) in map::changes(&earlier, &bindings) {
            map::set(&mut self.observed.bindings, key, binding.cloned());
        }
        self.observed.clusters = plan.observed().clusters;
        if self.options.unconfirmed {
            let works = plan.clusters.values().flat_map(|planned| planned.work_set.works.values());
            self.observed.own_digests.extend(works.map(|work| work.manifest.digest));
        }
    }
}
