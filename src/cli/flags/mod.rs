//! Groups of flags. Each group builds its own settings value for a lower layer.
//!
//! Whatever limits what a commit can do is a flag, and never a setting in the repository.

// The shared groups, which every command accepts. See `shared.rs`.
pub mod cluster_api;
pub mod common;
pub mod git;
pub mod host;
pub mod hub;
pub mod loading;
pub mod logging;
pub mod status_store;

// How commands take the shared groups.
pub mod everywhere;
pub mod shared;

// The groups that only the commands which use them accept.
pub mod agent_key;
pub mod annotations;
pub mod brake;
pub mod deploy;
pub mod forge;
pub mod probes;
pub mod reach;
pub mod serving;
