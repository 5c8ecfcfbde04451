//! How to reach the hub, which is a running Flotilla.

use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_cluster::client::HubAccess;
use flotilla_system::secret::Secret;
use url::Url;

use super::common::{FleetFlag, StateDirFlag};
use super::shared::Shared;
use crate::cli::{local_hub, parsers};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "The hub")]
pub struct HubFlags {
    /// The address of a running Flotilla
    #[arg(long, env = "FLOTILLA_HUB", value_parser = parsers::site_url, value_name = "URL")]
    hub: Option<Url>,
    /// The certificate authorities to trust for it, in place of the system's
    #[arg(long, env = "FLOTILLA_HUB_CA_FILE", value_name = "FILE")]
    hub_ca_file: Option<PathBuf>,
    /// A file with your token for it. Or set FLOTILLA_HUB_TOKEN
    #[arg(long, env = "FLOTILLA_HUB_TOKEN_FILE", value_name = "FILE")]
    hub_token_file: Option<PathBuf>,
}

impl HubFlags {
    /// `None` without `--hub`.
    pub fn access(&self) -> Option<HubAccess> {
        Some(HubAccess { url: self.hub.clone()?, ca_file: self.hub_ca_file.clone(), token: self.token() })
    }

    fn token(&self) -> Option<Secret> {
        Secret::choose(self.hub_token_file.clone(), "FLOTILLA_HUB_TOKEN")
    }
}

/// The hub's flags, with what a Flotilla on this machine has left in the state folder as their defaults.
#[derive(clap::Args, Clone)]
pub struct HubOrLocalFlags {
    #[command(flatten)]
    given: Shared<HubFlags>,
    #[command(flatten)]
    state: Shared<StateDirFlag>,
    #[command(flatten)]
    fleet: Shared<FleetFlag>,
}

impl HubOrLocalFlags {
    /// Without `--hub`, the address is that of the last `run` for this fleet. Without a token, the token is the one
    /// that the Flotilla at that address saved.
    pub fn access(&self) -> Result<HubAccess> {
        let url = self.given.hub.clone().or_else(|| local_hub::saved_address(&self.state, self.fleet.id()));
        let url = url.context("this needs a running Flotilla; give its address with --hub")?;
        let token = self.given.token().or_else(|| local_hub::saved_token(&self.state, &url));
        Ok(HubAccess { url, ca_file: self.given.hub_ca_file.clone(), token })
    }
}
