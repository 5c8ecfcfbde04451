//! What an agent is started with.

use std::sync::Arc;

use flotilla_cluster::client::{Access, HubAccess};

pub struct Settings {
    /// The name of the agent's Cluster in Git.
    pub cluster: String,
    pub hub: HubAccess,
    pub access: Arc<Access>,
    /// Where the credential is kept. With none, the namespace that the agent runs in.
    pub namespace: Option<String>,
}
