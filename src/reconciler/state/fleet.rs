//! The active revision and the members that follow it.
//!
//! This file records revisions and events, and has the first half of a tick, [`Fleet::observe`], which a standby runs
//! too. The second half, for the one writer, is in `round.rs`.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_cluster::applier::{MemberInput, MemberSettings};
use flotilla_cluster::client::Api;
use flotilla_cluster::client::cluster_api::{Listing, admit};
use flotilla_cluster::services::MemberImports;
use flotilla_core::api::approval::Deletion;
use flotilla_core::api::cluster::Cluster;
use flotilla_core::api::ids::RevisionId;
use flotilla_core::api::release::ChartVersion;
use flotilla_core::desired::lists::are_same;
use flotilla_core::desired::{Assembly, Desired, Expansion};
use flotilla_core::interpret::Interpreter;
use flotilla_core::plan::{MemberState, Observed, Options, membership, readiness};
use flotilla_core::problem::Problem;
use flotilla_core::published::Summary;
use flotilla_core::time::Timestamp;

use super::approvals::{Approvals, Baseline};
use super::earlier_revisions::EarlierRevisions;
use super::effect::Effect;
use super::environment::{Environment, Now};
use super::event::{FleetEvent, SharingReport};
use super::leadership::{self, Leadership};
use super::link::{Link, Links};
use super::planning::Planning;
use crate::reconciler::loaded::Loaded;
use crate::status::RecordedDecisions;

/// What [`Fleet::observe`] hands to the round.
pub struct Observation {
    pub discovery_problems: Vec<Problem>,
    /// When the first Ready condition flips if the probes go on as they are.
    pub ready_flips_at: Option<Timestamp>,
}

pub struct Fleet {
    pub environment: Arc<Environment>,
    pub loaded: Loaded,
    /// What the next revision is assembled from.
    pub assembly: Assembly,
    /// The desired state as the repository has it.
    pub written: Arc<Desired>,
    /// `written` with the releases' objects and the derived Services.
    pub desired: Arc<Desired>,
    /// What the next `desired` is made from.
    pub expansion: Expansion,
    /// `written` has changed since `desired` was made.
    pub has_new_written: bool,
    /// The Fleet, the clusters or their APIs have changed, which bears on every release and on `interpreter`.
    pub is_desired_stale: bool,
    /// A chart has been rendered, or a member's own render has come, since `desired` was made.
    pub has_new_chart: bool,
    pub interpreter: Arc<Interpreter>,
    pub options: Options,
    pub observed: Observed,
    pub planning: Planning,
    pub links: Links,
    pub leadership: Leadership,
    pub earlier_revisions: EarlierRevisions,
    pub approvals: Approvals,
    /// What each member was last told to do about shared Services.
    pub sharing_parts: BTreeMap<String, MemberImports>,
    pub sharing_report: SharingReport,
    /// What each release resolved to in the last complete plan.
    pub chart_versions: BTreeMap<String, ChartVersion>,
    /// What the status listed as held in the last complete plan.
    pub held: Vec<Deletion>,
}

impl Fleet {
    /// [`Self::activate`] must follow, for the same revision.
    pub fn new(
        environment: Arc<Environment>,
        loaded: Loaded,
        leadership: Leadership,
        observed: Observed,
        stored: &Summary,
    ) -> Self {
        let interpreter = Interpreter::new(&Desired::default(), std::iter::empty(), environment.scripts.clone());
        Self {
            environment,
            loaded,
            assembly: Assembly::default(),
            written: Arc::default(),
            desired: Arc::default(),
            expansion: Expansion::default(),
            has_new_written: false,
            is_desired_stale: true,
            has_new_chart: false,
            interpreter: Arc::new(interpreter),
            options: Options::default(),
            planning: Planning::new(&observed),
            observed,
            links: Links::new(),
            leadership,
            earlier_revisions: EarlierRevisions::default(),
            approvals: Approvals::default(),
            sharing_parts: BTreeMap::new(),
            sharing_report: SharingReport { is_settled: true, failures: Vec::new() },
            chart_versions: stored.releases.clone(),
            held: stored.held.clone(),
        }
    }

    pub fn record(&mut self, event: FleetEvent, effects: &mut Vec<Effect>) {
        match event {
            FleetEvent::Reported { cluster, report } => {
                if let Some(link) = self.links.get_mut(&cluster) {
                    link.receive(report);
                }
            }
            FleetEvent::MemberMoved { cluster } => {
                if let Some(link) = self.links.get_mut(&cluster) {
                    link.has_moved = true;
                }
            }
            FleetEvent::Approved(approval) => self.approvals.receive(approval),
            FleetEvent::TraceRequested(templates) => self.options.explain = templates,
            FleetEvent::RelistRequested => {
                for (name, link) in self.links.iter_mut().filter(|(_, link)| link.report.applied > 0) {
                    effects.push(Effect::SendInput { cluster: name.clone(), input: link.request_relist() });
                }
            }
            FleetEvent::ChartRendered => self.has_new_chart = true,
            FleetEvent::ReleasesReported { cluster, releases } => {
                if let Some(known) = self.observed.releases.get_mut(&cluster) {
                    self.has_new_chart |= !known.has_same_renders(&releases);
                    *known = releases;
                }
            }
            FleetEvent::ScriptAnswered => self.planning.mark_all_statuses_stale(),
            FleetEvent::EarlierRevisionsLoaded(reply) => self.earlier_revisions.receive(reply),
            FleetEvent::ApprovalsChecked(grants) => self.approvals.receive_checked(grants),
            FleetEvent::SharingReported(report) => self.sharing_report = report,
        }
    }

    pub fn set_decisions(&mut self, decided: RecordedDecisions) {
        self.observed.decisions = decided.rollouts;
        for approval in decided.approvals {
            self.approvals.receive(approval);
        }
    }

    /// Every member has been heard from, or waited for long enough.
    pub fn is_informed(&self) -> bool {
        !self.observed.awaiting
    }

    pub fn has_read_a_writer_record(&self) -> bool {
        leadership::has_read_a_record(&self.links)
    }

    /// Whether every member that can store the approvals received so far has done so.
    pub fn has_stored_approvals(&self) -> bool {
        let has_yet_to_store = |(name, link): (&String, &Link)| {
            let can_store = link.report.live.listed && link.report.paused.is_none() && !self.options.observe_only;
            let is_ours = self.planning.plan().clusters.get(name).is_some_and(|planned| !planned.is_foreign);
            can_store && is_ours && self.approvals.grants.iter().any(|grant| grant.is_open_on(name, &link.report.live))
        };
        self.approvals.is_idle() && !self.links.iter().any(has_yet_to_store)
    }

    pub fn settings_for(&self, cluster: &Cluster) -> MemberSettings {
        MemberSettings {
            probe_interval: readiness::probe_interval(&self.written.fleet.failover),
            grades: cluster.spec.grades(),
            observe_only: self.environment.observes_only(),
            cluster: cluster.name.clone(),
            former_name: String::new(),
            id: cluster.spec.id.clone(),
            role: self.leadership.role(),
        }
    }
}

/// Making a revision the active one.
impl Fleet {
    pub fn activate(&mut self, loaded: Loaded, assembly: Assembly, effects: &mut Vec<Effect>) {
        let options = self.options_for(&loaded);
        let commit = options.commit.to_string();
        self.approvals.set_active_commit(commit.clone());
        if self.environment.prune.trust_trailer && !loaded.unconfirmed {
            self.approvals.receive_trailers(&loaded, || Baseline {
                bindings: self.observed.bindings.clone(),
                chart_versions: self.chart_versions.clone(),
                held: self.held.clone(),
            });
        }
        if !loaded.unconfirmed {
            effects.push(Effect::ClaimCommit { claim: self.leadership.claim.clone(), commit: commit.clone() });
            self.observed.own_digests.clear();
        }
        // A commit that is read again may have been decrypted this time, which bears on rollouts that hold it too.
        self.is_desired_stale |= options.commit == self.options.commit;
        self.options = options;
        self.loaded = loaded;
        self.set_written(assembly);
        self.earlier_revisions.remember(commit, self.written.clone());
    }

    fn options_for(&self, loaded: &Loaded) -> Options {
        let commit = RevisionId::from(loaded.id());
        let last = &self.options;
        let is_first_revision = last.commit.is_empty();
        let previous_commit = if is_first_revision {
            loaded.previous.as_deref().map(RevisionId::from)
        } else if last.unconfirmed {
            None
        } else if last.commit == commit {
            last.previous_commit.clone()
        } else {
            Some(last.commit.clone())
        };
        Options {
            commit,
            previous_commit,
            fleet: self.environment.access.fleet.clone(),
            online: true,
            observe_only: self.environment.observes_only(),
            source: loaded.source.as_str().into(),
            brake: self.environment.prune.brake.clone(),
            unconfirmed: loaded.unconfirmed,
            explain: last.explain.clone(),
            ..Options::default()
        }
    }

    fn set_written(&mut self, assembly: Assembly) {
        let mut written = assembly.desired.clone();
        // An observer shows where a rollout would end, since no stage of it would ever pass.
        if self.environment.observes_only() && !written.rollouts.is_empty() {
            Arc::make_mut(&mut written).rollouts.clear();
        }
        self.is_desired_stale |=
            written.fleet_digest != self.written.fleet_digest || !are_same(&written.clusters, &self.written.clusters);
        self.has_new_written = true;
        self.written = written;
        self.assembly = assembly;
    }

    /// For when the discovered clusters or the kinds' scopes have changed. A failure leaves `written` as it is.
    fn assemble_again(&mut self) {
        if let Ok(assembly) = self.loaded.assemble_after(&self.assembly, &self.observed) {
            self.set_written(assembly);
        }
    }
}

/// Finding out how the fleet is. None of this writes to a member.
impl Fleet {
    pub fn observe(&mut self, listing: &Listing, now: Now, effects: &mut Vec<Effect>) -> Observation {
        let discovery_problems = self.admit_discovered(listing);
        self.start_and_stop_members(now, effects);
        let have_apis_changed = self.take_reports(now);
        let is_awaiting = self.links.values().any(|link| link.awaited_until(now).is_some());
        self.is_desired_stale |= have_apis_changed || is_awaiting != self.observed.awaiting;
        self.observed.awaiting = is_awaiting;
        if have_apis_changed && !self.written.agrees_with(&self.observed.scopes()) {
            self.assemble_again();
        }
        let ready_flips_at = self.links.values().filter_map(|link| link.ready_flips_at).min();
        Observation { discovery_problems, ready_flips_at }
    }

    /// Takes in what Cluster API lists, and returns what is wrong there.
    fn admit_discovered(&mut self, listing: &Listing) -> Vec<Problem> {
        if !self.environment.discovers_clusters() {
            return Vec::new();
        }
        let (joined, problems) = admit(listing, &self.observed.joined);
        if joined != self.observed.joined {
            for cluster in missing_from(&self.observed.joined, &joined) {
                tracing::info!(cluster, "joins, as Cluster API says");
            }
            for cluster in missing_from(&joined, &self.observed.joined) {
                tracing::info!(cluster, "leaves, as Cluster API says");
            }
            self.observed.joined = joined;
            self.assemble_again();
        }
        problems
    }

    fn start_and_stop_members(&mut self, now: Now, effects: &mut Vec<Effect>) {
        let mut old_links = std::mem::take(&mut self.links);
        for cluster in &self.written.clusters {
            let link = match old_links.remove(&cluster.name) {
                Some(link) if link.serves(cluster) => link,
                replaced => {
                    if replaced.is_some() {
                        effects.push(Effect::StopMember { cluster: cluster.name.clone() });
                        self.has_new_chart |= self.observed.releases.remove(&cluster.name).is_some();
                    }
                    self.planning.mark_all_statuses_stale();
                    self.start_member(cluster, now, effects)
                }
            };
            self.links.insert(cluster.name.clone(), link);
        }
        for cluster in old_links.into_keys() {
            self.observed.releases.remove(&cluster);
            effects.push(Effect::StopMember { cluster });
        }
    }

    fn start_member(&self, cluster: &Arc<Cluster>, now: Now, effects: &mut Vec<Effect>) -> Link {
        let api = Arc::new(Api::for_reconciler(cluster.clone(), self.environment.access.clone()));
        let input = MemberInput {
            generation: 1,
            work_set: Arc::default(),
            interpreter: self.interpreter.clone(),
            settings: self.settings_for(cluster),
            relist_generation: 0,
        };
        effects.push(Effect::StartMember { api: api.clone(), input: input.clone() });
        Link::new(api, input, self.environment.takes_agents, now)
    }

    /// Brings `observed` up to date. Returns whether some member's APIs or version have changed.
    fn take_reports(&mut self, now: Now) -> bool {
        let mut have_apis_changed = false;
        self.observed.live.clear();
        for declared in &self.written.clusters {
            let name = &declared.name;
            let Some(link) = self.links.get_mut(name) else { continue };
            let last_id = self.observed.clusters.get(name).map_or("", |cluster| &cluster.status.id);
            let impostor = |live: &MemberState| membership::impostor(declared, live, last_id, &self.written.clusters);
            let has_new_report = link.take_report(&mut self.planning, self.is_desired_stale, impostor, now);
            self.observed.live.insert(name.clone(), link.report.live.clone());
            let may_have_new_status = has_new_report || link.ready_flips_at.is_some() || self.is_desired_stale;
            if !may_have_new_status {
                continue;
            }
            let cluster = self.observed.clusters.entry(name.clone()).or_default();
            let status = link.next_status(&cluster.status, &self.written.fleet.failover, now);
            if status == *cluster.status {
                continue;
            }
            if cluster.status.is_down() && !status.is_down() {
                tracing::info!(cluster = name.as_str(), "ready again");
            }
            have_apis_changed |=
                status.apis != cluster.status.apis || status.kubernetes_version != cluster.status.kubernetes_version;
            cluster.status = Arc::new(status);
        }
        have_apis_changed
    }
}

/// The names of those `candidates` that `known` lacks.
fn missing_from<'a>(known: &[Arc<Cluster>], candidates: &'a [Arc<Cluster>]) -> Vec<&'a str> {
    let names = candidates.iter().map(|cluster| cluster.name.as_str());
    names.filter(|name| known.iter().all(|cluster| cluster.name != *name)).collect()
}
