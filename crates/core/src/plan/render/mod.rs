//! Each cluster's final manifests. Clusters with the same inputs share one, and so do successive plans.

pub mod basics;
mod manifest;
pub mod overrides;
mod recipe;
pub mod works;
