//! Which revision of a repository is read, with which credentials, and who must have signed it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use flotilla_repo::source::{Address, GitCredentials, Range, Signers, SourceOptions};

use super::common::{EndpointFlag, StateDirFlag};
use super::shared::Shared;
use crate::cli::exit::Usage;
use crate::cli::parsers;

const HEADING: &str = "Reading the repository";

/// The repository as a positional argument.
#[derive(clap::Args)]
pub struct RepoArgument {
    /// A URL or a path. A working tree is read as it is on disk, less what Git ignores, unless --branch or --rev is given
    #[arg(default_value = ".")]
    repo: String,
}

impl RepoArgument {
    pub fn as_str(&self) -> &str {
        &self.repo
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct PathFlag {
    /// The folder of the repository to read
    #[arg(long, env = "FLOTILLA_PATH", default_value = ".", value_parser = parsers::folder_in_repository)]
    path: String,
}

impl PathFlag {
    /// From the repository's root.
    pub fn folder(&self) -> &str {
        &self.path
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct GitFlags {
    /// The branch to deploy [default: the remote's default branch]
    #[arg(long, env = "FLOTILLA_BRANCH")]
    branch: Option<String>,
    /// A commit or tag to use instead of the branch's tip
    #[arg(long, env = "FLOTILLA_REV")]
    rev: Option<String>,
    /// Use the highest tag in this range of versions, such as `1.x`, instead of the branch's tip
    #[arg(long, env = "FLOTILLA_SEMVER", conflicts_with = "rev", value_name = "RANGE")]
    semver: Option<Range>,
    #[command(flatten)]
    pub path: Shared<PathFlag>,
    /// A file with the token for an HTTPS remote. Or set FLOTILLA_GIT_TOKEN, or use a credential helper
    #[arg(long, env = "FLOTILLA_GIT_TOKEN_FILE", value_name = "FILE")]
    git_token_file: Option<PathBuf>,
    /// The user name to send with the token
    #[arg(long, env = "FLOTILLA_GIT_USERNAME", default_value = "x-access-token", value_name = "NAME")]
    git_username: String,
    /// The private key for an SSH remote [default: the agent, then ~/.ssh/id_*]
    #[arg(long, env = "FLOTILLA_SSH_KEY", value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// Certificate authorities to trust for an HTTPS remote, beside the system's
    #[arg(long, env = "FLOTILLA_GIT_CA_FILE", value_name = "FILE")]
    git_ca_file: Option<PathBuf>,
    /// How many commits the first fetch takes. The cache keeps five times as many, and 0 takes all
    #[arg(long, env = "FLOTILLA_GIT_DEPTH", default_value = "50", value_name = "N")]
    git_depth: u16,
    /// Refuse a commit unless one of these SSH keys signed it. OpenSSH's allowed_signers format
    #[arg(long, env = "FLOTILLA_ALLOWED_SIGNERS", value_name = "FILE")]
    allowed_signers: Option<PathBuf>,
    /// The same for GPG keys, as `gpg --export` prints them. A key from either file will do
    #[arg(long, env = "FLOTILLA_GPG_KEYS", value_name = "FILE")]
    gpg_keys: Option<PathBuf>,
    #[command(flatten)]
    pub state: Shared<StateDirFlag>,
    #[command(flatten)]
    pub endpoints: Shared<EndpointFlag>,
}

impl GitFlags {
    pub fn ca_file(&self) -> Option<&Path> {
        self.git_ca_file.as_deref()
    }

    pub fn signers(&self) -> Signers {
        Signers { ssh: self.allowed_signers.clone(), gpg: self.gpg_keys.clone() }
    }

    /// For `plan`. Beside `--rev`, `--branch` names the deployed branch. Alone, `--branch` names what is reviewed.
    pub fn deployed_branch(&self) -> Option<String> {
        if self.rev.is_some() { self.branch.clone() } else { None }
    }

    /// How to read `repo`, which is a URL or a path.
    pub fn source(&self, repo: &str) -> Result<SourceOptions> {
        // The parser sees this conflict only when both flags are on the same side of the subcommand.
        if self.rev.is_some() && self.semver.is_some() {
            return Err(Usage::new("give --rev or --semver, and not both").into());
        }
        let names_revision = self.branch.is_some() || self.rev.is_some() || self.semver.is_some();
        let address = Address::parse(repo, names_revision)?;
        let signers = self.signers();
        if signers.are_required() && matches!(address, Address::Folder(_)) {
            bail!(Usage::new("a folder has no signature to check; give --branch or --rev, or the remote"));
        }
        let state_dir = match self.state.folder() {
            Ok(folder) => folder,
            Err(error) if matches!(address, Address::Url(_)) => return Err(error),
            // Reading a folder needs no state, and so no home.
            Err(_) => PathBuf::from("/nonexistent"),
        };
        let credentials = GitCredentials {
            username: self.git_username.clone(),
            token_file: self.git_token_file.clone(),
            ssh_key: self.ssh_key.clone(),
            withholds_token: false,
        };
        Ok(SourceOptions {
            address,
            branch: self.branch.clone(),
            rev: self.rev.clone(),
            credentials,
            state_dir,
            semver: self.semver.clone(),
            depth: self.git_depth,
            signers,
            allowed: self.endpoints.allow_list(),
        })
    }
}
