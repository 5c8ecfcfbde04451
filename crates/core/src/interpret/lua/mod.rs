//! Karmada's Lua dialect. A script can loop for ever, so only the Lua worker process calls [`run`].

mod convert;
mod engine;
mod kube;

pub use engine::{compile, run};
