//! The flags that `sync` and `run` share, and the parts of the reconciler's settings that they make.

use anyhow::{Result, bail};
use flotilla_core::time::Period;

use super::brake::BrakeFlags;
use super::git::{GitFlags, RepoArgument};
use super::loading::{ChartFlags, LoadFlags};
use super::reach::ReconcilerAccessFlags;
use super::shared::Shared;
use super::status_store::{ObservedFlag, StoreFlags};
use crate::cli::exit::Usage;
use crate::cli::parsers;
use crate::reconciler::{DEFAULT_LEASE, PruneSettings, RepoSettings};

#[derive(clap::Args)]
#[command(mut_arg("observed", |flag| flag.hide(true)))]
pub struct DeployFlags {
    #[command(flatten)]
    repo: RepoArgument,
    /// How long after this process's last sign of life another may take over the fleet
    #[arg(long, env = "FLOTILLA_LEASE_DURATION", default_value_t = DEFAULT_LEASE, value_parser = parsers::lease_duration, value_name = "DURATION")]
    pub lease_duration: Period,
    #[command(flatten)]
    brake: BrakeFlags,
    #[command(flatten)]
    pub git: Shared<GitFlags>,
    #[command(flatten)]
    load: Shared<LoadFlags>,
    #[command(flatten)]
    charts: Shared<ChartFlags>,
    #[command(flatten)]
    pub store: Shared<StoreFlags>,
    #[command(flatten)]
    pub members: ReconcilerAccessFlags,
    // Taken only to be refused, and so hidden.
    #[command(flatten)]
    observed: Shared<ObservedFlag>,
}

impl DeployFlags {
    pub fn repo_settings(&self) -> Result<RepoSettings> {
        if self.observed.path().is_some() {
            bail!(Usage::new("--observed is for offline commands; this one observes the members itself"));
        }
        // A reconciler needs the state folder even to deploy from a working tree.
        let state_dir = self.git.state.folder()?;
        Ok(RepoSettings {
            source: self.git.source(self.repo.as_str())?,
            path: self.git.path.folder().into(),
            load: self.load.settings(),
            charts: self.charts.access(Some(state_dir)),
        })
    }

    pub fn prune_settings(&self, allow_prune: bool) -> PruneSettings {
        PruneSettings { brake: self.brake.brake(), trust_trailer: self.brake.trusts_trailer(), allow_prune }
    }
}
