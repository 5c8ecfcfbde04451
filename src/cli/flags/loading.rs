//! What turning files into manifests may use: SOPS keys, remote bases and chart repositories.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use flotilla_repo::load::LoadSettings;
use flotilla_repo::load::helm::ChartAccess;
use flotilla_repo::load::sops::AgeKeys;

use super::common::EndpointFlag;
use super::shared::Shared;

const HEADING: &str = "Loading manifests";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct LoadFlags {
    /// The age keys for SOPS files [default: SOPS_AGE_KEY_FILE or SOPS_AGE_KEY]
    #[arg(long, env = "FLOTILLA_SOPS_AGE_KEY_FILE", value_name = "FILE")]
    sops_age_key_file: Option<PathBuf>,
    /// Let kustomizations fetch bases and files from other servers
    #[arg(long, env = "FLOTILLA_ALLOW_REMOTE_BASES", value_parser = BoolishValueParser::new())]
    allow_remote_bases: bool,
}

impl LoadFlags {
    pub fn settings(&self) -> LoadSettings {
        let sops_own_file = std::env::var_os("SOPS_AGE_KEY_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let age_keys = AgeKeys { file: self.sops_age_key_file.clone().or(sops_own_file) };
        LoadSettings { age_keys, allow_remote_bases: self.allow_remote_bases }
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct ChartFlags {
    /// Logins for chart repositories and registries, in the form of Docker's config.json
    #[arg(long, env = "FLOTILLA_CHART_CREDENTIALS", value_name = "FILE")]
    chart_credentials: Option<PathBuf>,
    #[command(flatten)]
    endpoints: Shared<EndpointFlag>,
}

impl ChartFlags {
    /// With no state folder, no chart is cached.
    pub fn access(&self, state_dir: Option<PathBuf>) -> ChartAccess {
        ChartAccess {
            cache: state_dir.map(|folder| folder.join("charts")),
            credentials: self.chart_credentials.clone(),
            allowed: self.endpoints.allow_list(),
        }
    }
}
