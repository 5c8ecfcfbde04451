//! Runs the Lua scripts and interpreter webhooks that the planner asks about, and remembers their answers.

mod executor;
pub mod lua_worker;
mod webhook;

pub use executor::Executor;
