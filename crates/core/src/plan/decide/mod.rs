//! One answer for each object on each cluster: apply, wait, keep or remove, with its reason.
//!
//! A removal is only a wish here. The gate decides whether and when it happens.

pub mod decided;
pub mod departures;
pub mod intents;
mod progress;
mod spare;
mod transition;
