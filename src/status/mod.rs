//! What happened on the members, and where that is kept.
//!
//! [`AggregatedStatus`] joins a plan with the members' reports. The [`StatusStore`] publishes the result on a Git branch, as
//! objects in a cluster, or both, and also keeps people's decisions: promotions, aborts and approvals.
//!
//! These files define stored formats, which later releases must still read: `branch/format.rs`, `crd/kinds.rs`,
//! `crd/records.rs`, `decisions.rs` and the payloads in `signatures.rs`.

mod aggregate;
mod branch;
mod cluster_problems;
pub mod crd;
mod decisions;
mod disclosure;
mod member_view;
mod options;
#[cfg(test)]
mod problem_reference;
mod readme;
mod rows;
mod signatures;
mod store;

pub use aggregate::AggregatedStatus;
pub use decisions::{Entry, RecordedDecisions};
pub use options::{StoreKind, StoreOptions};
pub use rows::{BindingRow, ClusterRow, RolloutRow, binding_rows, cluster_rows, rollout_rows};
pub use store::StatusStore;
