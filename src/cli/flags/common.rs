//! Shared flags that stand alone. Each is a group of its own, and help shows them under one heading.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use flotilla_core::allow_list::AllowList;
use flotilla_core::time::Period;
use flotilla_system::programs::cache_folder;

use crate::cli::parsers;

const HEADING: &str = "Common options";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct FleetFlag {
    /// The fleet's id. Two repositories that share a cluster need different ones
    #[arg(long, env = "FLOTILLA_FLEET", default_value = "default", value_parser = parsers::fleet_id)]
    fleet: String,
}

impl FleetFlag {
    pub fn id(&self) -> &str {
        &self.fleet
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct KubeconfigFlag {
    /// The kubeconfig, with a context for each Cluster [default: as kubectl]
    #[arg(long, env = "FLOTILLA_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl KubeconfigFlag {
    pub fn file(&self) -> Option<PathBuf> {
        self.kubeconfig.clone()
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct StateDirFlag {
    /// Where caches go. It is safe to delete [default: ~/.cache/flotilla/state]
    #[arg(long, env = "FLOTILLA_STATE_DIR", value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
}

impl StateDirFlag {
    /// Fails if the flag is not given and the user has no home.
    pub fn folder(&self) -> Result<PathBuf> {
        match &self.state_dir {
            Some(folder) => Ok(folder.clone()),
            None => Ok(cache_folder()?.join("state")),
        }
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct TimeoutFlag {
    /// How long a command other than `run` and `demo` may take
    #[arg(long, env = "FLOTILLA_TIMEOUT", default_value = "5m", value_name = "DURATION")]
    timeout: Period,
}

impl TimeoutFlag {
    pub fn duration(&self) -> Duration {
        self.timeout.0
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct EndpointFlag {
    /// A URL prefix that the repository may name as a webhook, API endpoint or proxy, or for charts or submodules without TLS. Repeatable
    #[arg(long, env = "FLOTILLA_ALLOW_ENDPOINT", value_delimiter = ',', value_name = "URL")]
    allow_endpoint: Vec<url::Url>,
}

impl EndpointFlag {
    pub fn allow_list(&self) -> AllowList {
        AllowList(self.allow_endpoint.clone())
    }
}
