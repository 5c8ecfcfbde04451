//! The rules of a member's task, as a state machine: `Task::step(event, now)` returns effects.
//!
//! Nothing here reads a clock or does I/O; `applier::driver` does both. Most events only change the state. Requests
//! start on [`event::Event::Advance`], which follows each batch of events. The task guarantees that:
//!
//! - no object is written while the member is paused or only observed, or without the writer record;
//! - no object is written before its kind is listed, and none is applied before its kind is in the stored inventory;
//! - an object is removed only if the input has a removal for it;
//! - a failure is tried again after a wait, and drift is repaired.
//!
//! Start reading at `step`, then `advance`, then `decide`.

mod advance;
mod decide;
pub mod effect;
pub mod event;
mod lease;
mod permission;
mod report;
pub mod state;
mod step;
mod surveys;
#[cfg(test)]
mod tests;
