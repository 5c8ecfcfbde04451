//! The HTTP API and the dashboard.
//!
//! Every request passes `guard`, then the role check of its entry in `routes`. Handlers read the reconciler's
//! [`SharedState`], and an action only asks the reconciler to do something.

mod actions;
mod agents;
mod assets;
mod caller;
mod context;
mod copies;
mod guard;
mod headers;
mod impersonation;
mod index;
mod limiter;
mod listener;
mod local_login;
mod login;
mod oidc;
mod oidc_login;
mod paging;
mod probes;
pub mod proxy;
mod reading;
mod refusal;
mod routes;
mod search;
mod sessions;
mod settings;
mod standby;
mod tokens;
mod webhook;

pub use impersonation::Proxy;
pub use listener::Listener;
pub use local_login::LocalLogin;
pub use oidc::{Grant, Provider};
pub use probes::serve_probes;
pub use settings::{AgentAdmission, DEFAULT_REQUEST_RATE, ServerSettings};
pub use tokens::Tokens;

use std::sync::Arc;

use flotilla_system::tasks::Background;

use crate::reconciler::SharedState;
use context::Server;

/// Serves until the task is dropped.
pub fn serve(listener: Listener, settings: ServerSettings, shared: Arc<SharedState>) -> Background {
    let server = Server::new(&listener, settings, shared);
    Background::spawn(listener.serve(routes::router(Arc::new(server))))
}
