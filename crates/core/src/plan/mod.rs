//! From what Git wants and what is observed to what each member must do. No clock or I/O.
//!
//! Start at `stages.rs`, which lists the stages in order. `engine` makes each of them incremental.

mod by_cluster;
mod catalog;
mod counts;
mod current;
mod decide;
mod engine;
mod fleet;
mod follow;
mod gate;
mod grant;
mod inputs;
mod interpret;
pub mod membership;
mod observed;
mod orders;
mod output;
mod place;
mod planner;
mod promised;
mod publish;
pub mod readiness;
mod release_order;
mod releases;
mod render;
mod rollout;
pub mod schedule;
mod sequence;
mod services;
pub mod shrink;
mod stage;
mod stages;
#[cfg(test)]
mod tests;
mod values;
mod work;

pub use gate::brake::{Brake, BrakeReason};
pub use gate::protection::suspension_key;
pub use grant::Grant;
pub use inputs::{Inputs, Options};
pub use observed::{Guard, MemberState, Observed, ObservedCluster, ObservedObject, Survey};
pub use output::{Bound, ClusterPlan, Imports, Plan, PlannedDeletion, RolloutPlan, Route, Trace};
pub use planner::{Planned, Planner, plan};
pub use release_order::{NewRevision, ReleaseOrder};
pub use releases::{Refresh, expand, expand_again, expand_like};
pub use render::overrides::FieldChange;
pub use work::{Manifest, Recreate, Removal, RemovalMode, WaitReason, Work, WorkSet};
