//! Choosing clusters and counts for one template under one affinity: filter, score, spread, divide.

mod apportion;
mod capacity;
mod divide;
mod filter;
mod neighbours;
mod spread;

pub use apportion::apportion;
pub use capacity::{Estimate, Ledger};
pub use filter::{Reason, tier_of};
pub use neighbours::Neighbours;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use super::Inputs;
use super::bind::Run;
use super::fleet::Fleet;
use super::render::Facts;
use crate::api::cluster::Cluster;
use crate::api::placement::{AffinityTerm, Placement};
use crate::desired::Template;
use crate::problem::count;

/// Replicas by cluster. All are zero for a template that has no replicas.
pub type Shares = BTreeMap<String, u32>;

pub fn total(shares: &Shares) -> u64 {
    shares.values().map(|replicas| u64::from(*replicas)).sum()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Move as little as the policy allows.
    #[default]
    Steady,
    /// Divide anew.
    Fresh,
    /// Place only what is missing, and take from no cluster.
    TopUp,
}

pub struct Request<'a> {
    pub template: &'a Template,
    pub facts: &'a Arc<Facts>,
    pub placement: &'a Placement,
    pub term: &'a AffinityTerm,
    pub run: &'a Run,
    pub barred: &'a BTreeMap<String, Reason>,
    /// The clusters that get the template's CRD in this plan.
    pub promised_api: Option<&'a BTreeSet<String>>,
    /// The previous result came from this same placement.
    pub placement_unchanged: bool,
    pub explain: bool,
}

impl Request<'_> {
    fn replicas(&self) -> u32 {
        self.facts.workload.as_ref().map_or(0, |workload| workload.replicas)
    }

    fn divides(&self) -> bool {
        self.facts.workload.is_some() && self.placement.strategy().divides()
    }
}

/// A cluster that passed the filters.
#[derive(Clone)]
struct Candidate<'a> {
    cluster: &'a Cluster,
    tier: usize,
    score: u64,
    /// Replicas of this template that it has.
    held: u64,
    /// More that it has room for.
    free: u64,
    estimate: Option<Estimate>,
}

impl Candidate<'_> {
    fn total(&self) -> u64 {
        self.free + self.held
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Rejected(Reason),
    Fits { score: u64, estimate: Option<Estimate> },
}

#[derive(Clone)]
pub struct Attempt {
    pub affinity: String,
    /// Empty unless the request asked to explain.
    pub verdicts: BTreeMap<String, Verdict>,
    pub result: Result<Shares, Failure>,
    /// The previous result still satisfied the policy.
    pub kept: bool,
    pub guessed_capacity: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("the repository has no Cluster")]
    NoClusters,
    #[error("no cluster fits ({0})")]
    NoClusterFit(String),
    #[error("it needs at least {}, and the clusters that fit offer {found}", count(.needed, .noun))]
    TooFewGroups { noun: String, needed: usize, found: usize },
    #[error("no choice of clusters meets all the spread constraints together")]
    SpreadConflict,
    #[error("there is room for {room} of the {} to place, {} short ({limits})", count(.needed, "replica"), .needed - .room)]
    NoRoom { needed: u64, room: u64, limits: String },
}

impl Failure {
    /// The reason of Karmada's `Scheduled` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoClusters | Self::NoClusterFit(_) => "NoClusterFit",
            Self::TooFewGroups { .. } | Self::SpreadConflict => "SchedulerError",
            Self::NoRoom { .. } => "Unschedulable",
        }
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::NoClusters | Self::NoClusterFit(_) => {
                "`flotilla explain` gives each cluster's reason; add a cluster, or widen the policy"
            }
            Self::TooFewGroups { .. } | Self::SpreadConflict => {
                "add clusters, or loosen spreadConstraints in the policy"
            }
            Self::NoRoom { .. } => "lower replicas or requests, add capacity, or widen the policy",
        }
    }

    fn no_room(needed: u64, room: u64, candidates: &[Candidate]) -> Self {
        let limits =
            candidates.iter().filter_map(|c| Some((c.cluster.name.as_str(), c.estimate.as_ref()?.limit.to_string())));
        Self::NoRoom { needed, room, limits: summarise(limits) }
    }
}

/// Groups clusters by what is said of them, naming a few of each.
fn summarise<'a>(verdicts: impl Iterator<Item = (&'a str, String)>) -> String {
    let mut groups: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for (cluster, verdict) in verdicts {
        groups.entry(verdict).or_default().insert(cluster);
    }
    let describe = |(verdict, clusters): (String, BTreeSet<&str>)| {
        let mut names = clusters.iter().take(3).copied().collect::<Vec<_>>().join(", ");
        if clusters.len() > 3 {
            let _ = write!(names, " and {} more", clusters.len() - 3);
        }
        format!("{names}: {verdict}")
    };
    groups.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

pub fn schedule(inputs: &Inputs, fleet: &Fleet, ledger: &mut Ledger, request: &Request) -> Attempt {
    let (mut candidates, mut rejected) = (Vec::new(), Vec::new());
    for member in &fleet.members {
        match filter::check(inputs, request, member) {
            Ok(tier) => candidates.push(score(request, member.cluster, tier)),
            Err(reason) => rejected.push((member.name(), reason)),
        }
    }
    let at_rest = is_at_rest(request, &candidates);
    let weighs_capacity = request.divides() && request.placement.strategy().follows_capacity();
    let mut guessed_capacity = false;
    if request.explain
        || !(at_rest && request.divides()) && (weighs_capacity || !request.placement.enforced_spread().is_empty())
    {
        guessed_capacity = estimate(inputs, ledger, request, &mut candidates) && weighs_capacity && !at_rest;
    }
    candidates.sort_by_key(|c| (c.tier, Reverse((c.score, c.total())), &c.cluster.name));
    let mut result = if fleet.members.is_empty() {
        Err(Failure::NoClusters)
    } else if candidates.is_empty() {
        Err(Failure::NoClusterFit(summarise(rejected.iter().map(|(name, reason)| (*name, reason.to_string())))))
    } else if at_rest && request.divides() {
        Ok(request.run.previous.clone())
    } else {
        spread::select(request, &candidates).and_then(|selected| divide::divide(request, selected))
    };
    // Duplicates may gain clusters that joined, but a change of capacity must not trade one for another.
    if let Ok(shares) = &mut result
        && at_rest
        && !request.run.previous.keys().all(|name| shares.contains_key(name))
    {
        *shares = request.run.previous.keys().map(|name| (name.clone(), request.replicas())).collect();
    }
    let fits = candidates
        .into_iter()
        .map(|c| (c.cluster.name.as_str(), Verdict::Fits { score: c.score, estimate: c.estimate }));
    let verdicts = fits.chain(rejected.into_iter().map(|(name, reason)| (name, Verdict::Rejected(reason))));
    let verdicts = verdicts.filter(|_| request.explain).map(|(name, verdict)| (name.to_owned(), verdict)).collect();
    let kept = result.as_ref() == Ok(&request.run.previous);
    Attempt { affinity: request.term.name.clone(), verdicts, result, kept, guessed_capacity }
}

fn score<'a>(request: &Request, cluster: &'a Cluster, tier: usize) -> Candidate<'a> {
    let held = request.run.previous.get(&cluster.name);
    let score = if request.run.preferred.contains(&cluster.name) { 200 } else { held.map_or(0, |_| 100) };
    Candidate { cluster, tier, score, held: held.map_or(0, |held| u64::from(*held)), free: 0, estimate: None }
}

/// Whether the previous result is whole, and one that this policy could have given.
fn is_at_rest(request: &Request, candidates: &[Candidate]) -> bool {
    let previous = &request.run.previous;
    let holders = || candidates.iter().filter(|c| previous.contains_key(&c.cluster.name)).map(|c| c.cluster);
    request.run.mode == Mode::Steady
        && request.placement_unchanged
        && !previous.is_empty()
        && holders().count() == previous.len()
        && spread::allows(request, &holders().collect::<Vec<_>>())
        && (!request.divides()
            || total(previous) == u64::from(request.replicas()) && divide::allows(request, candidates))
}

/// Fills in free capacity. Returns true if it had to be assumed.
fn estimate(inputs: &Inputs, ledger: &mut Ledger, request: &Request, candidates: &mut [Candidate]) -> bool {
    let replicas = u64::from(request.replicas());
    if replicas == 0 {
        for candidate in candidates {
            candidate.free = i32::MAX as u64;
        }
        return false;
    }
    for candidate in candidates.iter_mut() {
        candidate.estimate = Some(ledger.estimate(&candidate.cluster.name, request.facts));
    }
    let guessed =
        !inputs.options.online && candidates.iter().all(|c| c.estimate.as_ref().is_some_and(Estimate::is_unknown));
    for candidate in candidates.iter_mut().filter(|c| !request.run.full.contains(&c.cluster.name)) {
        candidate.free =
            if guessed { replicas } else { candidate.estimate.as_ref().map_or(0, |estimate| estimate.replicas) };
    }
    guessed && !candidates.is_empty()
}
