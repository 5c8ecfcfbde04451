//! Flotilla is a command-line program. Its Rust interface is [`main`] alone; see `docs/architecture.md` for the layers.

mod api;
mod cli;
mod inspect;
mod interpret;
mod load;
mod member;
mod plan;
mod programs;
mod reconciler;
mod review;
/// For this package's own tests. Not a stable interface.
#[doc(hidden)]
pub mod sandbox;
mod search;
mod server;
mod services;
mod source;
mod status;

pub use cli::main;
