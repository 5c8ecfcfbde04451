//! The revision in force and the members that follow it, between rounds.

mod round;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, watch};

pub use round::Round;

use super::Settings;
use super::archive::Archive;
use super::hub::Approvable;
use super::link::Link;
use super::planning::Planning;
use super::revisions::Loaded;
use crate::api::cluster::{Cluster, ClusterStatus};
use crate::api::identity::Identity;
use crate::api::problem::Problem;
use crate::api::progress::{Decisions, RolloutState};
use crate::api::time::{self, Timestamp};
use crate::interpret::{Executor, Interpreter};
use crate::load::helm::Workshop;
use crate::load::{Amendment, Desired};
use crate::member::cluster_api::admit;
use crate::member::{Api, Deed, Directions, Member, Terms};
use crate::plan::{self, Observed, Options, Plan, readiness};
use crate::services::{Part, Sharing};

/// More than the members can do between two rounds.
const DEED_QUEUE: usize = 50_000;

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

    pub fn is_starting(&self) -> bool {
        self.links.values().any(Link::is_starting)
    }

    pub fn has_urgent_report(&self) -> bool {
        self.links.values().any(Link::has_urgent_report)
    }

    pub fn amendment_for(&self, loaded: &Loaded) -> Option<Amendment> {
        let is_current = self.written.assumed_scopes.is_empty() || self.written.agrees_with(&self.observed.scopes());
        is_current.then(|| Amendment::between(&self.written, &self.loaded.contents, &loaded.contents))?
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
}

fn log_readiness(cluster: &str, before: &ClusterStatus, after: &ClusterStatus) {
    if before.is_down() && !after.is_down() {
        tracing::info!(cluster, "ready again");
    }
}
