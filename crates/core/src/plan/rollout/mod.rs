//! Staged rollouts, which take three stages of the planner.
//!
//! Each member stores which version of a rollout it is to run. [`pin`] reads those records before anything is placed,
//! so that the member gets the works for exactly that version. Once the works are known, [`template_state`] says how
//! each template is doing, and [`advance`] only asks for the next records. No crash can therefore skip or repeat a step.

pub mod advance;
mod decisions;
pub mod earlier;
mod enrol;
mod halt;
mod health;
pub mod pin;
mod stages;
mod step;
pub mod target;
pub mod template_state;
