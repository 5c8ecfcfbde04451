//! Deciding which clusters each template runs on.
//!
//! [`recall`] finds each template's last binding. [`queue`] then places templates one after another, since they share
//! capacity, affinity groups and the pace of evictions.

pub mod failover;
mod moves;
pub mod placed;
pub mod queue;
pub mod recall;
mod rules;
mod scheduler;
mod shared;
