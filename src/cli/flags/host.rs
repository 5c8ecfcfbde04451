//! The host cluster: the one that Flotilla runs in, or that stands in for it.

use flotilla_cluster::client::Credentials;

use super::common::KubeconfigFlag;
use super::shared::Shared;
use crate::cli::parsers;

/// Shared with the flags of the status store, which the help texts here refer to.
pub const HEADING: &str = "The status store and host cluster";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct HostFlags {
    /// The context of the cluster with those objects, the Lease, and the Secrets of secretRefs [default: the one Flotilla runs in]
    #[arg(long, env = "FLOTILLA_HOST_CONTEXT", value_name = "CONTEXT")]
    host_context: Option<String>,
    /// The namespace of those objects and the Lease [default: Flotilla's own, or the context's]
    #[arg(long, env = "FLOTILLA_HOST_NAMESPACE", value_parser = parsers::namespace, value_name = "NAMESPACE")]
    host_namespace: Option<String>,
    #[command(flatten)]
    kubeconfig: Shared<KubeconfigFlag>,
}

impl HostFlags {
    /// Enough to reach the host cluster.
    pub fn credentials(&self) -> Credentials {
        Credentials {
            kubeconfig: self.kubeconfig.file(),
            host_context: self.host_context.clone(),
            ..Credentials::default()
        }
    }

    pub fn namespace(&self) -> Option<&String> {
        self.host_namespace.as_ref()
    }
}
