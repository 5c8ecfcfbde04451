//! What Helm releases need of a member beside their objects: their records, their lookups and their delete hooks.
//!
//! Each function makes ordinary requests, so it works through an agent too.

pub mod delete_hooks;
pub mod helm_storage;
pub mod lookup;
pub mod records;
