//! What the scheduler is asked, and the clusters that it chooses among.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::attempt::{Estimate, Failure, Reason, Shares};
use crate::api::cluster::Cluster;
use crate::api::placement::{AffinityTerm, Placement};
use crate::desired::Template;
use crate::interpret::Workload;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Move as little as the policy allows.
    #[default]
    Steady,
    /// Divide again.
    Fresh,
    /// Place only what is missing, and take from no cluster.
    TopUp,
}

/// How one scheduling run departs from an ordinary one.
#[derive(Default)]
pub struct Run {
    pub mode: Mode,
    pub previous: Shares,
    pub evicting: BTreeSet<String>,
    /// Clusters that have no room for more, whatever their capacity says.
    pub full: BTreeSet<String>,
    pub preferred: BTreeSet<String>,
}

pub struct Request<'a> {
    pub template: &'a Template,
    /// `None` for a kind without replicas.
    pub workload: Option<&'a Workload>,
    pub placement: &'a Placement,
    pub term: &'a AffinityTerm,
    pub run: &'a Run,
    pub barred: &'a BTreeMap<String, Reason>,
    /// The clusters that get the template's CRD in this plan.
    pub promised_api: &'a BTreeSet<String>,
    /// The previous result came from this same placement.
    pub placement_unchanged: bool,
    pub explain: bool,
}

impl Request<'_> {
    pub(super) fn replicas(&self) -> u32 {
        self.workload.map_or(0, |workload| workload.replicas)
    }

    pub(super) fn divides(&self) -> bool {
        self.workload.is_some() && self.placement.strategy().divides()
    }
}

/// A cluster that passed the filters.
#[derive(Clone)]
pub(super) struct Candidate<'a> {
    pub cluster: &'a Cluster,
    pub tier: usize,
    pub score: u64,
    /// Replicas of this template that it has.
    pub held: u64,
    /// More that it has room for.
    pub free: u64,
    /// It keeps what it has, and could not start any more just now.
    pub is_closed: bool,
    pub estimate: Option<Estimate>,
}

impl Candidate<'_> {
    pub fn total(&self) -> u64 {
        self.free + self.held
    }
}

pub(super) fn no_room(needed: u64, room: u64, candidates: &[Candidate]) -> Failure {
    let limit = |candidate: &Candidate| match &candidate.estimate {
        _ if candidate.is_closed => Some("is down or paused".to_owned()),
        estimate => Some(estimate.as_ref()?.limit.to_string()),
    };
    let limits = candidates.iter().filter_map(|candidate| Some((candidate.cluster.name.as_str(), limit(candidate)?)));
    Failure::NoRoom { needed, room, limits: summarise(limits) }
}

/// Groups clusters by what is said of them, naming a few of each.
pub(super) fn summarise<'a>(verdicts: impl Iterator<Item = (&'a str, String)>) -> String {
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
