//! The ways to a member's API server, and the limits on requests to it. Each group here builds an `Access`.

use std::sync::Arc;

use flotilla_cluster::client::cluster_api::ClusterApi;
use flotilla_cluster::client::{Access, Credentials, HubAccess, RequestLimits, WriteRules};
use flotilla_core::time::Period;

use super::cluster_api::ClusterApiFlags;
use super::common::{EndpointFlag, FleetFlag, KubeconfigFlag};
use super::host::HostFlags;
use super::hub::HubOrLocalFlags;
use super::shared::Shared;
use crate::cli::parsers;

/// The caller's kubeconfig, or the hub for a Pull cluster. The reconciler's Secrets are never read.
#[derive(clap::Args, Clone)]
pub struct CallerAccessFlags {
    #[command(flatten)]
    fleet: Shared<FleetFlag>,
    #[command(flatten)]
    kubeconfig: Shared<KubeconfigFlag>,
    #[command(flatten)]
    hub: Shared<HubOrLocalFlags>,
}

impl CallerAccessFlags {
    /// For the Clusters that a repository declares, with the usual limits.
    pub fn access(&self) -> Arc<Access> {
        self.access_with(None, RequestLimits::default())
    }

    pub fn access_with(&self, cluster_api: Option<Arc<ClusterApi>>, limits: RequestLimits) -> Arc<Access> {
        let credentials = Credentials {
            kubeconfig: self.kubeconfig.file(),
            hub: self.hub.access().ok(),
            cluster_api,
            ..Credentials::default()
        };
        Arc::new(Access { fleet: self.fleet.id().into(), credentials, limits, writes: WriteRules::default() })
    }
}

/// Every way that the reconciler has to a member.
#[derive(clap::Args)]
pub struct ReconcilerAccessFlags {
    #[command(flatten)]
    reach: ReachFlags,
    #[command(flatten)]
    hub: Shared<HubOrLocalFlags>,
    #[command(flatten)]
    cluster_api: Shared<ClusterApiFlags>,
}

impl ReconcilerAccessFlags {
    pub fn access(&self) -> Arc<Access> {
        self.access_with(WriteRules::default())
    }

    pub fn access_with(&self, writes: WriteRules) -> Arc<Access> {
        self.reach.access(self.hub.access().ok(), self.cluster_api.client(), writes)
    }
}

/// What the reconciler and an agent have in common.
#[derive(clap::Args)]
#[command(next_help_heading = "Reaching members")]
pub struct ReachFlags {
    /// A kubeconfig context that Clusters may use. Repeatable [default: any]
    #[arg(long, env = "FLOTILLA_ALLOW_CONTEXT", value_delimiter = ',', value_name = "CONTEXT")]
    allow_context: Vec<String>,
    /// The one namespace whose Secrets a Cluster's secretRef may name
    #[arg(long, env = "FLOTILLA_SECRET_NAMESPACE", value_name = "NAMESPACE")]
    secret_namespace: Option<String>,
    /// How long one request to a member may take
    #[arg(long, env = "FLOTILLA_REQUEST_TIMEOUT", default_value = "30s", value_parser = parsers::positive_duration, value_name = "DURATION")]
    request_timeout: Period,
    /// How many writes may be under way on each member
    #[arg(long, env = "FLOTILLA_CONCURRENCY", default_value = "8", value_parser = clap::value_parser!(u16).range(1..=256), value_name = "N")]
    concurrency: u16,
    /// The most requests a second to each member [default: no limit]
    #[arg(long, env = "FLOTILLA_RATE_LIMIT", value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    rate_limit: Option<u32>,
    #[command(flatten)]
    fleet: Shared<FleetFlag>,
    #[command(flatten)]
    endpoints: Shared<EndpointFlag>,
    #[command(flatten)]
    pub host: Shared<HostFlags>,
}

impl ReachFlags {
    /// An agent's only member is its host cluster.
    pub fn access_for_agent(&self) -> Arc<Access> {
        self.access(None, None, WriteRules::default())
    }

    fn access(&self, hub: Option<HubAccess>, cluster_api: Option<Arc<ClusterApi>>, writes: WriteRules) -> Arc<Access> {
        let credentials = Credentials {
            contexts: self.allow_context.clone(),
            secret_namespace: self.secret_namespace.clone(),
            allowed: self.endpoints.allow_list(),
            hub,
            cluster_api,
            ..self.host.credentials()
        };
        let limits = RequestLimits {
            timeout: self.request_timeout.0,
            concurrency: self.concurrency.into(),
            per_second: self.rate_limit,
        };
        Arc::new(Access { fleet: self.fleet.id().into(), credentials, limits, writes })
    }
}
