//! Where the fleet's status is kept, and what offline commands may read in its place.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::client::Access;

use super::common::FleetFlag;
use super::host::{HEADING, HostFlags};
use super::shared::Shared;
use crate::cli::parsers;
use crate::status::{StoreKind, StoreOptions};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct StoreFlags {
    /// Where status is kept: on a branch, in objects of the cluster that Flotilla runs in, or both
    #[arg(long, env = "FLOTILLA_STATUS", default_value = "git", value_parser = parsers::status_form(), value_name = "FORM")]
    status: StoreKind,
    #[command(flatten)]
    pub host: Shared<HostFlags>,
    /// The branch that status is published to [default: flotilla/status, and none for --observe-only]
    #[arg(long, env = "FLOTILLA_STATUS_BRANCH", value_name = "BRANCH")]
    status_branch: Option<String>,
    #[command(flatten)]
    pub fleet: Shared<FleetFlag>,
}

impl StoreFlags {
    pub fn form(&self) -> StoreKind {
        self.status
    }

    /// For a command that does not reconcile.
    pub fn options(&self) -> StoreOptions {
        let access = Access { fleet: self.fleet.id().into(), ..Access::with(self.host.credentials()) };
        self.options_for_reconciler(Arc::new(access), Duration::MAX)
    }

    /// The store shares the reconciler's `access`, and so its limits and its rules for writes.
    pub fn options_for_reconciler(&self, access: Arc<Access>, relist_after: Duration) -> StoreOptions {
        StoreOptions {
            form: self.status,
            branch: self.status_branch.clone(),
            namespace: self.host.namespace().cloned(),
            access,
            relist_after,
        }
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Planning offline")]
pub struct ObservedFlag {
    /// Clusters with status, and ResourceBindings, for offline commands to use instead of the status branch
    #[arg(long, env = "FLOTILLA_OBSERVED", value_name = "FILE|FOLDER")]
    observed: Option<PathBuf>,
}

impl ObservedFlag {
    pub fn path(&self) -> Option<&Path> {
        self.observed.as_deref()
    }
}
