//! Each cluster's final manifests. Clusters with the same inputs share one, and so do successive plans.

pub mod basics;
mod key;
mod manifest;
pub mod overridden;
pub mod overrides;
pub mod works;
