//! Everything that the loop decides, as [`machine::State::step`]: it takes an event and the time, and returns effects.
//!
//! Nothing here waits, spawns or touches a file or the network, though it does log. Most events only record what has
//! happened. [`event::Event::Tick`] runs a round from all that has been recorded, so a burst of reports costs one plan.

pub mod approvals;
pub mod earlier_revisions;
pub mod effect;
pub mod environment;
pub mod event;
mod fleet;
pub mod leadership;
mod link;
pub mod machine;
mod planning;
mod problems;
mod publication;
mod round;
#[cfg(test)]
mod tests;
