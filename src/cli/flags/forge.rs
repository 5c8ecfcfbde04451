//! Flags that name a forge. What they leave out comes from the CI job's variables, or else from the remote's address.

use std::path::PathBuf;

use anyhow::{Result, bail};
use flotilla_repo::source::{Address, origin_of};
use flotilla_system::secret::Secret;
use url::Url;

use crate::cli::exit::Usage;
use crate::cli::parsers;
use crate::forge::{Flavour, Forge};

#[derive(clap::Args)]
#[command(next_help_heading = "The forge")]
pub struct ForgeFlags {
    /// Which kind of forge hosts the repository. Its token is read from FLOTILLA_FORGE_TOKEN
    #[arg(long, env = "FLOTILLA_FORGE", value_parser = parsers::forge())]
    forge: Option<Flavour>,
    /// The root of its API [default: from the CI job, else from the remote's address]
    #[arg(long, env = "FLOTILLA_FORGE_URL", value_name = "URL")]
    forge_url: Option<Url>,
    /// The repository there, as owner/name [default: likewise]
    #[arg(long, env = "FLOTILLA_FORGE_REPO", value_name = "OWNER/NAME")]
    forge_repo: Option<String>,
    /// A file with the token, instead of the variable
    #[arg(long, env = "FLOTILLA_FORGE_TOKEN_FILE", value_name = "FILE")]
    forge_token_file: Option<PathBuf>,
}

impl ForgeFlags {
    pub fn is_given(&self) -> bool {
        self.forge.is_some()
    }

    /// The client for the forge that hosts the repository at `address`.
    pub fn connect(&self, address: &Address) -> Result<Forge> {
        let flavour = self.forge.or_else(flavour_of_job).ok_or(Usage::new("say which forge it is, with --forge"))?;
        let remote = Remote::of(address);
        let api = self.api_url(flavour, remote.as_ref());
        let repository = self.repository(remote.as_ref());
        let (Some(api), Some(repository)) = (api, repository) else {
            bail!(Usage::new("the forge cannot be told from the remote; give --forge-url and --forge-repo"));
        };
        let token = match &self.forge_token_file {
            Some(file) => Secret::File(file.clone()),
            None => Secret::Variable("FLOTILLA_FORGE_TOKEN"),
        };
        Forge::new(flavour, api, &repository, token)
    }

    fn api_url(&self, flavour: Flavour, remote: Option<&Remote>) -> Option<Url> {
        if let Some(url) = &self.forge_url {
            return Some(url.clone());
        }
        let of_job = first_variable(&["GITHUB_API_URL", "CI_API_V4_URL"]);
        let of_remote = remote.map(|remote| remote.api_url(flavour));
        of_job.or(of_remote)?.parse().ok()
    }

    fn repository(&self, remote: Option<&Remote>) -> Option<String> {
        let of_job = first_variable(&["GITHUB_REPOSITORY", "CI_MERGE_REQUEST_PROJECT_PATH", "CI_PROJECT_PATH"]);
        let of_remote = remote.map(|remote| remote.repository.clone());
        self.forge_repo.clone().or(of_job).or(of_remote)
    }
}

/// What a remote's address says about its forge.
struct Remote {
    /// The scheme and host of the forge's web pages.
    site: String,
    /// Such as `owner/name`.
    repository: String,
}

impl Remote {
    /// For a repository on this machine, the remote is its `origin`.
    fn of(address: &Address) -> Option<Self> {
        let url = match address {
            Address::Url(_) => address.clone(),
            Address::Folder(folder) | Address::Local(folder) => {
                origin_of(folder).filter(|origin| matches!(origin, Address::Url(_)))?
            }
        };
        let canonical = url.canonical();
        let (host, repository) = canonical.split_once('/')?;
        let site = match url.shown().split_once("://") {
            Some((scheme @ ("http" | "https"), _)) => format!("{scheme}://{host}"),
            // An SSH address's port is not the web server's.
            _ => format!("https://{}", host.split(':').next()?),
        };
        Some(Self { site, repository: repository.into() })
    }

    fn api_url(&self, flavour: Flavour) -> String {
        let site = &self.site;
        match flavour {
            Flavour::Github if site == "https://github.com" => "https://api.github.com".into(),
            Flavour::Github => format!("{site}/api/v3"),
            Flavour::Gitlab => format!("{site}/api/v4"),
            Flavour::Gitea => format!("{site}/api/v1"),
        }
    }
}

fn flavour_of_job() -> Option<Flavour> {
    // Gitea comes first, since its jobs also set GitHub's variable.
    let markers =
        [("GITEA_ACTIONS", Flavour::Gitea), ("GITHUB_ACTIONS", Flavour::Github), ("GITLAB_CI", Flavour::Gitlab)];
    markers.into_iter().find(|(name, _)| variable(name).is_some()).map(|(_, flavour)| flavour)
}

/// The number of the pull request that this CI job runs for.
pub fn pull_request_of_job() -> Option<u64> {
    if let Some(number) = variable("CI_MERGE_REQUEST_IID") {
        return number.parse().ok();
    }
    variable("GITHUB_REF")?.strip_prefix("refs/pull/")?.split('/').next()?.parse().ok()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}
