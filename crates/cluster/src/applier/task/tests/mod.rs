//! The task against a member that exists only in memory, on a clock that the test moves.

mod discovery;
mod member;
mod rig;
mod rules;
mod simulation;
