//! From what Git wants and what is observed to what each member must do. No clock, randomness or I/O.

mod bind;
mod brake;
mod claim;
mod dependencies;
mod failover;
mod fleet;
mod hooks;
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
mod slice;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use brake::{Brake, HoldReason};
pub use memo::Memo;
pub use observed::{Copy, Live, Observed, ObservedCluster};
pub use overrides::FieldChange;
pub use releases::expand;
pub use render::Manifest;
pub use rollout::RolloutPlan;
#[cfg(test)]
pub use services::Route;
pub use services::{Imports, is_about_services};
pub use slice::replan;

use serde::{Deserialize, Serialize};

use crate::api::binding::{Binding, Health};
use crate::api::identity::{BindingKey, Identity};
use crate::api::map::{self, Map};
use crate::api::masks::{Locked, Vault};
use crate::api::notes::{Edition, Notes};
use crate::api::problem::{Location, Problem};
use crate::api::selector::Specificity;
use crate::api::time::Timestamp;
use crate::interpret::{Interpreter, has_finished};
use crate::load::{Desired, Policy, Template};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub interpreter: &'a Interpreter,
    pub options: &'a Options,
    pub now: Timestamp,
}

pub type Deletion = (String, Identity, String);

/// What the operator decides, and a commit cannot.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub fleet: String,
    /// Members are connected. Offline, a previous binding is believed without their word for it.
    pub online: bool,
    /// The remote, branch and path, as inventories name them.
    pub source: String,
    /// The id of the revision in force, and of the one before it.
    pub commit: String,
    pub previous_commit: Option<String>,
    pub brake: Brake,
    /// When this revision's held deletions were approved.
    pub approved_at: Option<Timestamp>,
    /// Held deletions that were approved one by one: each a cluster, an object and its uid.
    pub approved: BTreeSet<Deletion>,
    /// Only the status store says that this revision was ever in force, so nothing may be deleted for it.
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
    pub editions: BTreeSet<Edition>,
    /// The commits that clusters run or may return to, and that must therefore not be lost.
    pub needed_commits: BTreeSet<String>,
    /// Clusters for which some templates are not known. Any copy there may be one of them.
    unsure: BTreeSet<String>,
    /// A change to any template or copy may bear on others, as while something waits to be deleted.
    is_entangled: bool,
}

pub struct Bound {
    pub binding: Arc<Binding>,
    pub template: Arc<Template>,
    /// Destinations that run a version without it.
    pub absent: BTreeSet<String>,
    /// `None` if it can only be planned with the whole fleet.
    ties: Option<slice::Ties>,
}

#[derive(Clone, Default)]
pub struct ClusterPlan {
    pub observed: ObservedCluster,
    pub orders: Orders,
    pub held: Vec<(Identity, HoldReason)>,
    /// Copies that go once their replacements are in place.
    pub leaving: Vec<Identity>,
    /// Steps that have begun and will end by themselves, such as a running hook.
    pub underway: usize,
    pub imports: Imports,
}

/// Everything that one member is to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    #[serde(skip)]
    pub works: Map<Identity, Work>,
    /// A removal goes before a work of the same identity.
    #[serde(skip)]
    pub removals: BTreeMap<Identity, Removal>,
    pub source: String,
    /// Write `source` over another one in the inventory.
    pub claim_source: bool,
    /// A new value for [`Live::braked_total`].
    pub braked_total: Option<usize>,
    /// A new value for [`Live::notes`].
    pub notes: Option<Notes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub manifest: Arc<Manifest>,
    pub at: Location,
    /// Part of the end state, but not to be written now.
    pub hold: Option<Hold>,
    pub recreate: Recreate,
    /// What the manifest's masks stand for.
    pub vault: Arc<Vault>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Hold {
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
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recreate {
    Never,
    NeedsApproval,
    Allowed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub uid: String,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Manner {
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

pub fn plan(inputs: &Inputs, memo: &mut Memo) -> Plan {
    memo.begin(inputs);
    plan_with(inputs, memo)
}

fn plan_with(inputs: &Inputs, memo: &mut Memo) -> Plan {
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
    plan.number_notes(inputs.observed);
    let ties = slice::ties(inputs, &entries, &mut plan);
    entries.into_iter().zip(ties).for_each(|(entry, ties)| entry.finish(inputs, ties, &mut plan));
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
            map::share_if_equal(&mut last, &mut planned.orders.works);
        }
    }

    fn number_notes(&mut self, observed: &Observed) {
        for (name, cluster) in &mut self.clusters {
            let changed = cluster.orders.notes.as_mut().filter(|notes| **notes != observed.live[name].notes);
            changed.into_iter().for_each(|notes| notes.serial = notes.serial.wrapping_add(1));
        }
    }

    /// Whether the member runs this plan's work and it is healthy. A hook, and with `must_finish` any Job, must have ended.
    fn is_up(&self, observed: &Observed, cluster: &str, identity: &Identity, must_finish: bool) -> bool {
        // A Namespace that existed already has no copy to look at.
        let is_exempt = |work: &Work| work.hold == Some(Hold::Spent) || identity.kind.is_namespace();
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
        self.clusters.get(cluster)?.orders.works.get(identity)
    }

    /// The member's copy, if it is the one that this plan wants there.
    fn current_copy<'a>(&self, observed: &'a Observed, cluster: &str, identity: &Identity) -> Option<&'a Copy> {
        let wanted = self.work(cluster, identity)?.manifest.digest;
        let answering = observed.live.get(cluster).is_some_and(|live| live.answering);
        observed.copy(cluster, identity).filter(|copy| answering && copy.digest == Some(wanted) && !copy.terminating)
    }
}
