//! What `join`, `agent` and `doctor` ask of a cluster before Flotilla deploys to it.

pub mod enrol;
pub mod permissions;
