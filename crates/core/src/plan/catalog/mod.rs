//! The first stages, which need nothing but one revision: each template's policies, and its rollout.
//!
//! They run on the active revision, and on each earlier one that a rollout holds clusters at.

pub mod assign;
pub mod claim;
pub mod contents;
pub mod fingerprint;
pub mod group;
mod groups;
pub mod policy_index;
pub mod references;
pub mod revisions;
pub mod unmatched;
