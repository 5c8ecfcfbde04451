//! From what Git wants and what is observed to what each member must do. No clock, randomness or I/O.

mod approvals;
mod bind;
mod brake;
mod claim;
mod dependencies;
mod failover;
mod fleet;
mod gate;
mod hooks;
pub mod membership;
mod memo;
mod moves;
mod observed;
mod order;
mod overrides;
mod parts;
mod previous;
mod prune;
pub mod readiness;
mod releases;
mod render;
mod rollout;
pub mod schedule;
mod services;
pub mod shrink;
mod slice;
#[cfg(test)]
mod tests;

pub use approvals::Grant;
pub use brake::{Brake, BrakeReason};
pub use gate::{PlannedDeletion, suspension_key};
pub use memo::PlanCache;
pub use observed::{Guard, MemberState, Observed, ObservedCluster, ObservedObject, Survey};
pub use overrides::FieldChange;
pub use parts::has_unrendered;
pub use releases::{Refresh, expand, expand_again};
pub use render::Manifest;
pub use rollout::RolloutPlan;
pub use services::{Imports, Route};
pub use slice::replan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::approval::Deletion;
use crate::api::binding::{Binding, Health};
use crate::api::checkpoint::{Checkpoint, PinnedRevision};
use crate::api::identity::{BindingKey, Identity};
use crate::api::selector::Specificity;
use crate::desired::{Desired, Policy, Template};
use crate::interpret::{Interpreter, has_finished};
use crate::jsonpath::JsonPath;
use crate::map::{self, Map};
use crate::problem::{Location, Problem};
use crate::time::Timestamp;
use crate::vault::{Locked, Vault};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub interpreter: &'a Interpreter,
    pub options: &'a Options,
    pub now: Timestamp,
}

/// What the operator decides, and a commit cannot.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub fleet: String,
    /// Members are connected. Offline, a previous binding is believed without their word for it.
    pub online: bool,
    /// Members are connected, and store nothing.
    pub observe_only: bool,
    /// The remote, branch and path, as inventories name them.
    pub source: String,
    /// The id of the revision in force, and of the one before it.
    pub commit: String,
    pub previous_commit: Option<String>,
    pub brake: Brake,
    pub grants: Vec<Grant>,
    /// This revision was in force before a restart, and the remote has not said that it still is.
    pub unconfirmed: bool,
    /// The templates to record a [`Trace`] for.
    pub explain: BTreeSet<Identity>,
    /// Evict everything that is due at once, to see where a failover ends.
    pub unpaced: bool,
}

#[derive(Clone, Default)]
pub struct Plan {
    pub clusters: BTreeMap<String, ClusterPlan>,
    pub bindings: Map<BindingKey, Arc<Bound>>,
    pub problems: Vec<Problem>,
    /// Some template waits for a member's first report, a script or a webhook.
    pub pending: bool,
    /// When a timer runs out, and planning again may give another result.
    pub wake_at: Option<Timestamp>,
    pub traces: BTreeMap<BindingKey, Trace>,
    pub rollouts: BTreeMap<String, RolloutPlan>,
    /// The earlier revisions that some cluster is held at, for [`Observed::editions`].
    pub editions: BTreeSet<PinnedRevision>,
    /// The commits that clusters run or may return to, and that must therefore not be lost.
    pub needed_commits: BTreeSet<String>,
    /// Clusters for which some templates are not known. Any copy there may be one of them.
    unsure: BTreeSet<String>,
    /// A change to any template or copy may bear on others, as while something waits to be deleted.
    is_entangled: bool,
    /// The revision is unconfirmed, and the members show signs of another.
    is_superseded: bool,
}

pub struct Bound {
    pub binding: Arc<Binding>,
    pub template: Arc<Template>,
    /// Destinations that run a version without it.
    pub absent: BTreeSet<String>,
    /// The fields of its status that its policy hands to the next cluster in a failover.
    pub preserved_state: Vec<JsonPath>,
    /// `None` if it can only be planned with the whole fleet.
    ties: Option<slice::Ties>,
}

#[derive(Clone, Default)]
pub struct ClusterPlan {
    pub observed: ObservedCluster,
    pub work_set: WorkSet,
    pub held: Vec<(Identity, BrakeReason)>,
    pub deletions: Vec<PlannedDeletion>,
    /// Its inventory names another source.
    pub is_foreign: bool,
    /// Copies that go once their replacements are in place.
    pub leaving: Vec<Identity>,
    /// Steps that have begun and will end by themselves, such as a running hook.
    pub underway: usize,
    pub imports: Imports,
}

impl ClusterPlan {
    pub fn held_deletions(&self) -> impl Iterator<Item = &PlannedDeletion> + Clone {
        self.deletions.iter().filter(|planned| !planned.deletion.reason.is_empty())
    }
}

/// Everything that one member is to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkSet {
    pub works: Map<Identity, Work>,
    /// A removal goes before a work of the same identity.
    pub removals: BTreeMap<Identity, Removal>,
    pub source: String,
    /// Write `source` over another one in the inventory.
    pub claim_source: bool,
    /// A new value for [`MemberState::braked_total`].
    pub braked_total: Option<usize>,
    /// A new value for [`MemberState::notes`].
    pub notes: Option<Checkpoint>,
    /// The objects to report a [`Survey`] of.
    pub surveys: BTreeSet<Identity>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub manifest: Arc<Manifest>,
    pub at: Location,
    /// Part of the end state, but not to be written now.
    pub hold: Option<WaitReason>,
    pub recreate: Recreate,
    /// What the manifest's masks stand for.
    pub vault: Arc<Vault>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WaitReason {
    #[error("its policy suspends dispatching")]
    Suspended,
    #[error("waiting until the evicted copy on {0} is gone")]
    AwaitingRemoval(String),
    #[error("{0}")]
    Locked(Locked),
    /// Its turn comes with nobody's help.
    #[error("waiting for {0}")]
    Waiting(String),
    #[error("a hook with nothing left to do for this change")]
    Spent,
}

/// What to do when an immutable field changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recreate {
    Never,
    NeedsApproval,
    Allowed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub uid: String,
    pub manner: RemovalMode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalMode {
    Delete,
    /// Delete at the slower pace of failover.
    DeletePaced,
    /// Leave the object, and take our marks off it.
    Release,
}

/// How one template's result came about.
#[derive(Clone)]
pub struct Trace {
    pub template: Arc<Template>,
    /// `None` for a kind without replicas.
    pub replicas: Option<u32>,
    /// Every policy that matches, the winner first.
    pub contenders: Vec<(Arc<Policy>, Specificity)>,
    pub attempts: Vec<schedule::Attempt>,
    pub notes: Vec<String>,
    pub changes: BTreeMap<String, Vec<FieldChange>>,
    pub problems: Vec<Problem>,
}

pub fn plan(inputs: &Inputs, memo: &mut PlanCache) -> Plan {
    memo.begin(inputs);
    plan_with(inputs, memo)
}

fn plan_with(inputs: &Inputs, memo: &mut PlanCache) -> Plan {
    let mut plan = Plan { unsure: parts::unrendered_clusters(inputs), ..Plan::default() };
    let fleet = fleet::Fleet::new(inputs, &mut plan);
    let mut entries = claim::claim(inputs, &mut plan);
    let rollouts = rollout::hold_back(inputs, &fleet, &mut entries, memo, &mut plan);
    bind::bind_all(inputs, &fleet, &mut entries, memo, &mut plan);
    dependencies::distribute(inputs, &fleet, &mut entries, memo);
    render::render_all(inputs, &fleet, &mut entries, memo, &mut plan);
    prune::plan_removals(inputs, &fleet, &entries, &mut plan);
    // After pruning, so that a cluster that is wanted again is rescheduled before its copy can go.
    failover::end_finished_evictions(inputs, &mut entries, &mut plan);
    moves::end_finished(inputs, &mut entries, &mut plan);
    hooks::sequence(inputs, &entries, &mut plan);
    order::await_prerequisites(inputs, &entries, &mut plan);
    rollout::advance(inputs, rollouts, &mut entries, &mut plan);
    services::route(inputs, &fleet, &entries, &mut plan);
    gate::close(inputs, &fleet, &mut plan);
    plan.number_notes(inputs.observed);
    let ties = slice::ties(inputs, &entries, &mut plan);
    for (entry, ties) in entries.into_iter().zip(ties) {
        entry.finish(inputs, ties, &mut plan);
    }
    parts::finish(inputs, &mut plan);
    plan.share_equal_works();
    plan.problems.sort();
    plan.problems.dedup();
    plan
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

    /// The binding of each variant.
    pub fn bindings_of<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = &'a Binding> {
        self.variants(identity).map(|(_, bound)| &*bound.binding)
    }

    pub fn variants<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = (&'a BindingKey, &'a Arc<Bound>)> {
        let first = BindingKey { identity: identity.clone(), path: "".into() };
        self.bindings.range(first..).take_while(move |(key, _)| key.identity == *identity)
    }

    /// Many clusters often get the very same.
    fn share_equal_works(&mut self) {
        let mut last = Map::new();
        for planned in self.clusters.values_mut() {
            map::share_if_equal(&mut last, &mut planned.work_set.works);
        }
    }

    fn number_notes(&mut self, observed: &Observed) {
        for (name, cluster) in &mut self.clusters {
            if let Some(notes) = &mut cluster.work_set.notes
                && *notes != observed.live[name].notes
            {
                notes.serial = notes.serial.wrapping_add(1);
            }
        }
    }

    /// Whether the member runs this plan's work and it is healthy. A hook, and with `must_finish` any Job, must have ended.
    fn is_up(&self, observed: &Observed, cluster: &str, identity: &Identity, must_finish: bool) -> bool {
        // A Namespace that existed already has no copy to look at.
        let is_exempt = |work: &Work| work.hold == Some(WaitReason::Spent) || identity.kind.is_namespace();
        self.work(cluster, identity).is_some_and(is_exempt)
            || self.current_copy(observed, cluster, identity).is_some_and(|copy| {
                let is_running = identity.kind.is_job() && !copy.uid.is_empty() && !has_finished(&copy.status);
                copy.health == Health::Healthy && !(is_running && (must_finish || !copy.stamp.change.is_empty()))
            })
    }

    /// Whether `time` has come. If not, asks to be woken then.
    fn is_due(&mut self, now: Timestamp, time: Timestamp) -> bool {
        if time > now {
            self.wake(time);
        }
        time <= now
    }

    fn wake(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn work(&self, cluster: &str, identity: &Identity) -> Option<&Work> {
        self.clusters.get(cluster)?.work_set.works.get(identity)
    }

    /// The member's copy, if it is the one that this plan wants there.
    fn current_copy<'a>(
        &self,
        observed: &'a Observed,
        cluster: &str,
        identity: &Identity,
    ) -> Option<&'a ObservedObject> {
        let wanted = self.work(cluster, identity)?.manifest.digest;
        let answering = observed.live.get(cluster).is_some_and(|live| live.answering);
        observed.copy(cluster, identity).filter(|copy| answering && copy.digest == Some(wanted) && !copy.terminating)
    }
}
