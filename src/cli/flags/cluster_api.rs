//! The Cluster API management cluster, whose clusters join the fleet without a commit.

use std::path::PathBuf;
use std::sync::Arc;

use flotilla_cluster::client::cluster_api::ClusterApi;
use flotilla_cluster::client::{Access, Credentials};

use super::common::KubeconfigFlag;
use super::shared::Shared;
use crate::cli::parsers;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Cluster API")]
pub struct ClusterApiFlags {
    /// The context of a Cluster API management cluster, whose provisioned clusters are members too
    #[arg(long, env = "FLOTILLA_CLUSTER_API_CONTEXT", requires = "cluster_api_namespace", value_name = "CONTEXT")]
    cluster_api_context: Option<String>,
    /// The kubeconfig with that context [default: --kubeconfig]
    #[arg(long, env = "FLOTILLA_CLUSTER_API_KUBECONFIG", requires = "cluster_api_context", value_name = "FILE")]
    cluster_api_kubeconfig: Option<PathBuf>,
    /// A namespace there whose clusters join. Whoever can create one in it gets what policies send, Secrets included. Repeatable
    #[arg(
        long,
        env = "FLOTILLA_CLUSTER_API_NAMESPACE",
        requires = "cluster_api_context",
        value_delimiter = ',',
        value_parser = parsers::namespace,
        value_name = "NAMESPACE"
    )]
    cluster_api_namespace: Vec<String>,
    #[command(flatten)]
    kubeconfig: Shared<KubeconfigFlag>,
}

impl ClusterApiFlags {
    /// `None` without `--cluster-api-context`. Each call makes a client with its own connection, so call it once.
    pub fn client(&self) -> Option<Arc<ClusterApi>> {
        let context = self.cluster_api_context.as_ref()?;
        let kubeconfig = self.cluster_api_kubeconfig.clone().or(self.kubeconfig.file());
        let access = Access::with(Credentials { kubeconfig, ..Credentials::default() });
        Some(Arc::new(ClusterApi::new(context, &self.cluster_api_namespace, access)))
    }
}
