//! What came of scheduling one template under one affinity, with the reasons that `flotilla explain` shows.

use std::collections::BTreeMap;
use std::fmt;

use crate::api::affinity::Mismatch;
use crate::api::quantity::Quantity;
use crate::api::taint::Taint;
use crate::problem::count;

/// Replicas by cluster. All are zero for a template that has no replicas.
pub type Shares = BTreeMap<String, u32>;

pub fn total(shares: &Shares) -> u64 {
    shares.values().map(|replicas| u64::from(*replicas)).sum()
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
    #[error("an Indexed Job cannot be divided, since each cluster would number its pods from 0")]
    IndexedJob,
}

impl Failure {
    /// The reason of Karmada's `Scheduled` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoClusters | Self::NoClusterFit(_) => "NoClusterFit",
            Self::TooFewGroups { .. } | Self::SpreadConflict | Self::IndexedJob => "SchedulerError",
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
            Self::IndexedJob => {
                "keep it on one cluster: remove replicaScheduling, \
                 and set spreadConstraints: [{spreadByField: cluster, maxGroups: 1}]"
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("{0}")]
    Affinity(Mismatch),
    #[error("has the untolerated taint {0}")]
    Taint(Taint),
    #[error("does not serve {0}")]
    MissingApi(String),
    #[error("has no {0} to spread by")]
    NoSpreadGroup(String),
    #[error("the template was evicted from it")]
    Evicted,
    #[error("the chart renders without it there")]
    NotInChart,
    #[error("is paused")]
    Paused,
    #[error("does not run {0}, which is in its affinity group")]
    ApartFrom(String),
    #[error("runs {0}, which is in its anti-affinity group")]
    Beside(String),
}

impl Reason {
    /// A name for programs.
    pub fn filter(&self) -> &'static str {
        match self {
            Self::Affinity(_) => "ClusterAffinity",
            Self::Taint(_) => "TaintToleration",
            Self::MissingApi(_) => "APIEnablement",
            Self::NoSpreadGroup(_) => "SpreadConstraint",
            Self::Evicted => "ClusterEviction",
            Self::NotInChart => "Chart",
            Self::Paused => "Paused",
            Self::ApartFrom(_) => "WorkloadAffinity",
            Self::Beside(_) => "WorkloadAntiAffinity",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    pub replicas: u64,
    pub limit: Limit,
}

impl Estimate {
    pub fn is_unknown(&self) -> bool {
        self.limit == Limit::Unknown
    }
}

/// What runs out first.
#[derive(Clone, Debug, PartialEq)]
pub enum Limit {
    Unknown,
    Resource { name: String, free: Quantity, each: Quantity },
    Model,
    NoMatchingNode,
    Nodes,
    Quota(String),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => write!(f, "capacity is not known"),
            Self::Resource { name, free, each } => write!(f, "{free} {name} free, and a replica needs {each}"),
            Self::Model => write!(f, "limited by its resource model"),
            Self::NoMatchingNode => write!(f, "no node suits the pod's selectors and tolerations"),
            Self::Nodes => write!(f, "limited by what single nodes have free"),
            Self::Quota(name) => write!(f, "limited by ResourceQuota {name}"),
        }
    }
}
