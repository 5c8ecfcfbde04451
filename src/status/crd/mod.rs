//! Status as flotilla.dev objects, in the cluster that Flotilla runs in.
//!
//! `kinds` defines the objects, and `records` converts status to and from them. `store` reads them, and `publish`
//! writes those that differ from the `cache`, through the `client`.

mod cache;
mod client;
mod events;
mod kinds;
mod publish;
mod records;
mod store;

pub use kinds::{Kind, definitions};
pub(super) use store::ObjectStore;
