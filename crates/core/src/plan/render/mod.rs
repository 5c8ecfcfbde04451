//! Each cluster's final manifests. Clusters with the same inputs share one, and so do successive plans.

mod manifest;
pub mod overrides;
pub mod recipe;
pub mod works;
