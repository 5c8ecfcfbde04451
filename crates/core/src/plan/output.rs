//! [`Plan`]: what each member must do, and where each template runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::gate::brake::BrakeReason;
use super::observed::{Observed, ObservedCluster};
use super::release_order::ReleaseOrder;
use super::render::overrides::FieldChange;
use super::schedule::attempt::Attempt;
use super::work::{Work, WorkSet};
use crate::api::approval::Deletion;
use crate::api::binding::Binding;
use crate::api::checkpoint::PinnedRevision;
use crate::api::identity::{BindingKey, Identity};
use crate::api::progress::RolloutStatus;
use crate::api::release_record::HelmName;
use crate::api::selector::Specificity;
use crate::desired::{Policy, RolloutPolicy, Template};
use crate::digest::Digest;
use crate::jsonpath::JsonPath;
use crate::map::Map;
use crate::problem::Problem;
use crate::time::Timestamp;

#[derive(Clone, Default)]
pub struct Plan {
    pub clusters: BTreeMap<String, ClusterPlan>,
    pub bindings: Map<BindingKey, Arc<Bound>>,
    pub problems: Vec<Problem>,
    /// Some template waits for a member's first report, a chart, a script or a webhook.
    pub pending: bool,
    /// When a timer runs out, and planning again may give another result.
    pub wake_at: Option<Timestamp>,
    pub traces: BTreeMap<BindingKey, Trace>,
    pub rollouts: BTreeMap<String, RolloutPlan>,
    /// The earlier revisions that some cluster is held at, for [`Observed::earlier_revisions`].
    pub earlier_revisions: BTreeSet<PinnedRevision>,
    /// The commits that clusters run or may return to, and that must therefore not be lost.
    pub needed_commits: BTreeSet<String>,
}

pub struct Bound {
    pub binding: Arc<Binding>,
    pub template: Arc<Template>,
    /// Destinations that run a version without it, or a stand-in.
    pub absent: BTreeSet<String>,
    /// The fields of its status that its policy hands to the next cluster in a failover.
    pub preserved_state: Vec<JsonPath>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterPlan {
    pub observed: ObservedCluster,
    pub work_set: WorkSet,
    pub held: Vec<(Identity, BrakeReason)>,
    pub deletions: Vec<PlannedDeletion>,
    /// Its inventory names another source.
    pub is_foreign: bool,
    /// Copies that go with nobody's help, each with what it waits for.
    pub leaving: BTreeMap<Identity, String>,
    /// Steps that have begun and will end by themselves, such as a running hook.
    pub underway: usize,
    pub imports: Imports,
    pub release_orders: BTreeMap<HelmName, ReleaseOrder>,
    /// The records of its releases are being read or written, which takes no longer than a render.
    pub awaits_records: bool,
    /// The version of the chart that each release has here, by the release's `namespace/name`.
    pub chart_versions: BTreeMap<String, String>,
}

impl ClusterPlan {
    pub fn held_deletions(&self) -> impl Iterator<Item = &PlannedDeletion> + Clone {
        self.deletions.iter().filter(|planned| !planned.deletion.reason.is_empty())
    }
}

/// A deletion, recreation, scale-down or takeover that a plan wants, whether or not it can go ahead.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedDeletion {
    pub deletion: Deletion,
    /// It waits for an approval, and enough is known of it to give one.
    pub is_approvable: bool,
    /// For a recreation or a scale-down, the digest of what would be written.
    pub replacement: Option<Digest>,
    pub evicted_at: Option<Timestamp>,
}

/// The endpoints that one cluster takes from others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Imports {
    /// By the Service that receives them.
    pub routes: BTreeMap<Identity, Route>,
    /// Whatever has no route is known to be unwanted.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// The providers' Service, in the same namespace.
    pub source: String,
    /// Starts the copies' names.
    pub prefix: &'static str,
    pub providers: BTreeSet<String>,
    /// Providers whose endpoints are to go.
    pub failed: BTreeSet<String>,
}

#[derive(Clone)]
pub struct RolloutPlan {
    pub policy: Arc<RolloutPolicy>,
    pub templates: imbl::OrdSet<Identity>,
    /// What each cluster runs in the end.
    pub versions: BTreeMap<String, String>,
    /// `None` offline.
    pub status: Option<RolloutStatus>,
}

/// How one template's result came about.
#[derive(Clone)]
pub struct Trace {
    pub template: Arc<Template>,
    /// `None` for a kind without replicas.
    pub replicas: Option<u32>,
    /// Every policy that matches, the winner first.
    pub contenders: Vec<(Arc<Policy>, Specificity)>,
    pub attempts: Vec<Attempt>,
    pub notes: Vec<String>,
    pub changes: BTreeMap<String, Vec<FieldChange>>,
    pub problems: Vec<Problem>,
}

impl Plan {
    /// What the next plan would start from, if no member said anything new.
    pub fn observed(&self) -> Observed {
        Observed {
            clusters: self.clusters.iter().map(|(name, cluster)| (name.clone(), cluster.observed.clone())).collect(),
            bindings: self.bindings.iter().map(|(key, bound)| (key.clone(), bound.binding.clone())).collect(),
            ..Observed::default()
        }
    }

    /// What an approval could release just now.
    pub fn approvable(&self) -> impl Iterator<Item = &Deletion> {
        let deletions = self.clusters.values().flat_map(|planned| &planned.deletions);
        deletions.filter(|planned| planned.is_approvable).map(|planned| &planned.deletion)
    }

    /// For each release, the clusters that have each version of its chart.
    pub fn clusters_by_chart_version(&self) -> BTreeMap<String, BTreeMap<String, Vec<String>>> {
        let mut releases: BTreeMap<String, BTreeMap<String, Vec<String>>> = BTreeMap::new();
        for (cluster, planned) in &self.clusters {
            for (release, version) in &planned.chart_versions {
                releases.entry(release.clone()).or_default().entry(version.clone()).or_default().push(cluster.clone());
            }
        }
        releases
    }

    /// The binding of each variant.
    pub fn bindings_of<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = &'a Binding> {
        self.variants(identity).map(|(_, bound)| &*bound.binding)
    }

    pub fn variants<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = (&'a BindingKey, &'a Arc<Bound>)> {
        let first = BindingKey::first_of(identity);
        self.bindings.range(first..).take_while(move |(key, _)| key.identity == *identity)
    }

    pub fn work(&self, cluster: &str, identity: &Identity) -> Option<&Work> {
        self.clusters.get(cluster)?.work_set.works.get(identity).map(Arc::as_ref)
    }

    /// The first thing that differs between two plans, for checking an incremental plan against a fresh one.
    pub fn difference_from(&self, other: &Self) -> Option<String> {
        let bindings = |plan: &Self| {
            let each = plan.bindings.iter();
            Vec::from_iter(each.map(|(key, bound)| (key.clone(), bound.binding.clone(), bound.absent.clone())))
        };
        let rollouts = |plan: &Self| {
            let each = plan.rollouts.clone().into_iter();
            Vec::from_iter(each.map(|(name, rollout)| (name, rollout.templates, rollout.versions, rollout.status)))
        };
        let notes = |plan: &Self| {
            let each = plan.traces.clone().into_iter();
            Vec::from_iter(each.map(|(key, trace)| (key, trace.notes, trace.problems, trace.attempts.len())))
        };
        let rest =
            |plan: &Self| [(plan.pending, plan.wake_at, plan.earlier_revisions.clone(), plan.needed_commits.clone())];
        first_difference(&self.problems, &other.problems)
            .or_else(|| first_difference(bindings(self), bindings(other)))
            .or_else(|| first_difference(&self.clusters, &other.clusters))
            .or_else(|| first_difference(rollouts(self), rollouts(other)))
            .or_else(|| first_difference(notes(self), notes(other)))
            .or_else(|| first_difference(rest(self), rest(other)))
    }
}

fn first_difference<T: PartialEq + std::fmt::Debug>(
    ours: impl IntoIterator<Item = T>,
    theirs: impl IntoIterator<Item = T>,
) -> Option<String> {
    let mut ours = ours.into_iter();
    let mut theirs = theirs.into_iter();
    loop {
        match (ours.next(), theirs.next()) {
            (None, None) => return None,
            (own, other) if own != other => return Some(format!("{own:#?}\nagainst\n{other:#?}")),
            _ => {}
        }
    }
}
