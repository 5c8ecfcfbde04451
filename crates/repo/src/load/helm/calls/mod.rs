//! Answers what an instrumented chart asks during one run of Helm: lookups, draws, the time and the revision.
//!
//! `server` is what Helm talks to. `session` has the rules.

pub mod draws;
pub mod member_view;
pub mod server;
pub mod session;
pub mod stand_ins;
