//! Members that a Cluster API management cluster provisions.
//!
//! [`ClusterApi`] lists the management cluster's Cluster objects and supplies their kubeconfigs. [`admit`] decides
//! which of them are members.

mod admission;
mod kubeconfig;
mod management;
pub(super) mod source;

pub use admission::{Candidate, Listing, admit};
pub use source::ClusterApi;
