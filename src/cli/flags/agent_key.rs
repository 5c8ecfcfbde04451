//! The hub's key for Pull agents, and the tokens that the key signs.

use std::path::PathBuf;

use anyhow::Result;
use flotilla_cluster::protocol::agent_token::{AgentKey, AgentToken};
use flotilla_core::time::{Period, Timestamp};
use flotilla_system::secret::Secret;

#[derive(clap::Args)]
pub struct AgentKeyFlag {
    /// A file with the key that signs Pull agents' tokens and credentials. Or set FLOTILLA_AGENT_KEY
    #[arg(long, env = "FLOTILLA_AGENT_KEY_FILE", value_name = "FILE")]
    agent_key_file: Option<PathBuf>,
}

impl AgentKeyFlag {
    /// `None` if neither the flag nor the variable is given.
    pub fn read(&self) -> Result<Option<AgentKey>> {
        match Secret::choose(self.agent_key_file.clone(), "FLOTILLA_AGENT_KEY") {
            Some(secret) => Ok(Some(AgentKey::new(&secret.read()?)?)),
            None => Ok(None),
        }
    }
}

/// A token that the agent of `cluster` can register with.
pub fn registration_token(key: &AgentKey, fleet: &str, cluster: &str, lifetime: Period) -> String {
    let now = Timestamp::now();
    key.sign(&AgentToken {
        fleet: fleet.into(),
        cluster: cluster.into(),
        physical_id: None,
        registered: now,
        issued: now,
        expires: now + lifetime.0,
    })
}
