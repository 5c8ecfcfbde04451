//! What the tests share: real servers, a Git remote, and short ways to write objects.
//!
//! A test file imports everything here with `use crate::support::*`. Most tests start from a [`World`].

pub mod agent;
pub mod browser;
pub mod clusters;
pub mod gitea;
pub mod helm;
pub mod http;
pub mod manifests;
pub mod node;
pub mod opensearch;
pub mod process;
pub mod proxy;
pub mod repo;
mod runtime;
pub mod site;
mod waiting;
pub mod world;

pub use clusters::{MEMBERS, Member};
pub use http::free_port;
pub use manifests::*;
pub use proxy::Fault;
pub use repo::Repo;
pub use runtime::RUNTIME;
pub use serde_json::{Value, json};
pub use site::Site;
pub use waiting::{eventually, pause};
pub use world::World;
