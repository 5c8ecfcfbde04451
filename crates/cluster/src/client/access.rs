//! What the operator's flags say about reaching members. Nothing here comes from Git.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::allow_list::AllowList;

use super::cluster_api::source::ClusterApi;
use super::hub::HubAccess;
use super::write_fence::WriteFence;

/// What every client of one fleet's members shares.
#[derive(Clone, Debug)]
pub struct Access {
    pub fleet: String,
    pub credentials: Credentials,
    pub limits: RequestLimits,
    pub writes: WriteRules,
}

impl Access {
    /// For the default fleet, with the usual limits and nothing to stop a write.
    pub fn with(credentials: Credentials) -> Self {
        Self { fleet: "default".into(), credentials, limits: RequestLimits::default(), writes: WriteRules::default() }
    }
}

/// Where a member's address and credentials may come from.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub kubeconfig: Option<PathBuf>,
    /// The contexts that a Cluster may use. Empty allows any.
    pub contexts: Vec<String>,
    /// The one namespace whose Secrets a `secretRef` may name.
    pub secret_namespace: Option<String>,
    /// The context of the cluster that holds those Secrets, the Lease and the status objects, when Flotilla does not
    /// run inside it.
    pub host_context: Option<String>,
    /// The addresses that Git may send requests to.
    pub allowed: AllowList,
    /// Supplies the kubeconfigs of the members that Cluster API provisions.
    pub cluster_api: Option<Arc<ClusterApi>>,
    /// How the command line reaches a Pull cluster that it has no context for.
    pub hub: Option<HubAccess>,
}

/// These apply to each member separately.
#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub timeout: Duration,
    pub concurrency: usize,
    pub per_second: Option<u32>,
}

impl Default for RequestLimits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), concurrency: 8, per_second: None }
    }
}

/// Checked just before each write leaves.
#[derive(Clone, Debug, Default)]
pub struct WriteRules {
    /// Closed while another replica is the leader.
    pub fence: WriteFence,
    /// Allows no write to any member.
    pub observe_only: bool,
}
