//! What the operator's flags say about the server.

use std::time::Duration;

use flotilla_cluster::protocol::agent_token::AgentKey;
use flotilla_system::secret::Secret;
use url::Url;

use super::impersonation::Proxy;
use super::local_login::LocalLogin;
use super::oidc::Provider;
use super::tokens::Tokens;

pub const DEFAULT_REQUEST_RATE: u32 = 50;

#[derive(Default)]
pub struct ServerSettings {
    /// Where people reach it, if not at the address that it listens on.
    pub public_url: Option<Url>,
    pub hosts: Vec<String>,
    pub tokens: Tokens,
    pub oidc: Option<Provider>,
    /// Only with no tokens and no OIDC.
    pub local_login: Option<LocalLogin>,
    pub webhook_secret: Option<Secret>,
    pub proxy: Option<Proxy>,
    pub agents: Option<AgentAdmission>,
    /// For each caller, in a second.
    pub request_rate: u32,
}

impl ServerSettings {
    pub fn has_login(&self) -> bool {
        self.oidc.is_some() || self.tokens.are_set()
    }
}

/// What admits Pull agents.
pub struct AgentAdmission {
    pub key: AgentKey,
    pub credential_lifetime: Duration,
}

impl AgentAdmission {
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
}
