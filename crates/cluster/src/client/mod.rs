//! A Kubernetes client for one member: credentials, requests with deadlines, discovery and watches.
//!
//! Start at [`Api`], which sends a [`Call`] to one API server with the operator's [`Access`]. [`list`] and [`follow`]
//! read whole collections through it. Nothing here decides what to deploy.

mod access;
pub(crate) mod api;
mod call;
pub mod catalogue;
pub mod cluster_api;
mod connection;
mod connector;
pub(crate) mod discovery;
mod error;
mod exec_plugin;
mod hub;
mod kubeconfig;
mod list;
mod paths;
mod rate_limit;
pub mod relay;
mod secrets;
mod server_clock;
pub mod tunnel;
pub(crate) mod watch;
mod write_fence;
mod write_guard;

pub use access::{Access, Credentials, RequestLimits, WriteRules};
pub use api::Api;
pub use call::Call;
pub(crate) use connector::Connector;
pub use connector::hub_for;
pub use error::ApiError;
pub use hub::HubAccess;
pub(crate) use kubeconfig::read_kubeconfig;
pub use kubeconfig::{context_names, current_context};
pub use list::list;
pub use paths::{collection_path, encode};
pub use secrets::{secret_text, secret_value};
pub use watch::{WatchEvent, follow, follow_as, version_of};
pub use write_fence::{Moment, WriteFence};
