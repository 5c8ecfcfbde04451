//! Flags that several commands share. Whatever limits a commit is here, and never in the repository.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};

use super::elsewhere::{ClusterApiFlags, HubFlags};
use crate::api::allow_list::AllowList;
use crate::api::names::is_dns_label;
use crate::api::time::Period;
use crate::load::LoadSettings;
use crate::load::helm::ChartAccess;
use crate::load::sops::AgeKeys;
use crate::load::walk::tidy;
use crate::member::Access;
use crate::plan::Brake;
use crate::programs::cache_folder;
use crate::reconciler::Settings;
use crate::source::{Address, GitCredentials, Range, Signers, SourceOptions};
use crate::status::{DEFAULT_BRANCH, Form, StoreOptions};

#[derive(Clone, Copy, ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

impl TextOrJson {
    pub fn print(self, text: impl FnOnce() -> String, json: impl FnOnce() -> serde_json::Value) -> Result<()> {
        match self {
            Self::Text => super::output::print(&text()),
            Self::Json => super::output::print_json(&json()),
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The branch to deploy [default: the remote's default branch]
    #[arg(long, global = true, env = "FLOTILLA_BRANCH")]
    pub branch: Option<String>,
    /// A commit or tag to use instead of the branch's tip
    #[arg(long, global = true, env = "FLOTILLA_REV")]
    pub rev: Option<String>,
    /// Use the highest tag in this range of versions, such as `1.x`, instead of the branch's tip
    #[arg(long, global = true, env = "FLOTILLA_SEMVER", conflicts_with = "rev", value_name = "RANGE")]
    pub semver: Option<Range>,
    /// The folder of the repository to read
    #[arg(long, global = true, env = "FLOTILLA_PATH", default_value = ".", value_parser = parse_path)]
    pub path: String,
    /// The fleet's id. Two repositories that share a cluster need different ones
    #[arg(long, global = true, env = "FLOTILLA_FLEET", default_value = "default", value_parser = parse_fleet)]
    pub fleet: String,
    /// The kubeconfig, with a context for each Cluster [default: as kubectl]
    #[arg(long, global = true, env = "FLOTILLA_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Where caches go. It is safe to delete [default: ~/.cache/flotilla/state]
    #[arg(long, global = true, env = "FLOTILLA_STATE_DIR", value_name = "FOLDER")]
    pub state_dir: Option<PathBuf>,
    /// How long a command other than `run` and `demo` may take
    #[arg(long, global = true, env = "FLOTILLA_TIMEOUT", default_value = "5m", value_name = "DURATION")]
    pub timeout: Period,
    /// Clusters with status, and ResourceBindings, for offline commands to use instead of the status branch
    #[arg(long, global = true, env = "FLOTILLA_OBSERVED", value_name = "FILE|FOLDER")]
    pub observed: Option<PathBuf>,
    /// Where status is kept: on a branch, in objects of the cluster that Flotilla runs in, or both
    #[arg(long, global = true, env = "FLOTILLA_STATUS", default_value = "git", value_name = "FORM")]
    pub status: Form,
    /// The context of the cluster with those objects, the Lease, and the Secrets of secretRefs [default: the one Flotilla runs in]
    #[arg(long, global = true, env = "FLOTILLA_HOST_CONTEXT", value_name = "CONTEXT")]
    pub host_context: Option<String>,
    /// The namespace of those objects and the Lease [default: Flotilla's own, or the context's]
    #[arg(long, global = true, env = "FLOTILLA_HOST_NAMESPACE", value_parser = super::across::parse_namespace, value_name = "NAMESPACE")]
    pub host_namespace: Option<String>,
    /// The branch that status is published to
    #[arg(long, global = true, env = "FLOTILLA_STATUS_BRANCH", default_value = DEFAULT_BRANCH, value_name = "BRANCH")]
    pub status_branch: String,
    /// A URL prefix that the repository may name as a webhook, API endpoint or proxy, or for charts or submodules without TLS. Repeatable
    #[arg(long, global = true, env = "FLOTILLA_ALLOW_ENDPOINT", value_delimiter = ',', value_name = "URL")]
    pub allow_endpoint: Vec<url::Url>,
    /// A file with the token for an HTTPS remote. Or set FLOTILLA_GIT_TOKEN, or use a credential helper
    #[arg(long, global = true, env = "FLOTILLA_GIT_TOKEN_FILE", value_name = "FILE")]
    pub git_token_file: Option<PathBuf>,
    /// The user name to send with the token
    #[arg(long, global = true, env = "FLOTILLA_GIT_USERNAME", default_value = "x-access-token", value_name = "NAME")]
    pub git_username: String,
    /// The private key for an SSH remote [default: the agent, then ~/.ssh/id_*]
    #[arg(long, global = true, env = "FLOTILLA_SSH_KEY", value_name = "FILE")]
    pub ssh_key: Option<PathBuf>,
    /// Certificate authorities to trust for an HTTPS remote, beside the system's
    #[arg(long, global = true, env = "FLOTILLA_GIT_CA_FILE", value_name = "FILE")]
    pub git_ca_file: Option<PathBuf>,
    /// How many commits the first fetch takes. 0 takes all
    #[arg(long, global = true, env = "FLOTILLA_GIT_DEPTH", default_value = "50", value_name = "N")]
    pub git_depth: u16,
    /// Refuse a commit unless one of these SSH keys signed it. OpenSSH's allowed_signers format
    #[arg(long, global = true, env = "FLOTILLA_ALLOWED_SIGNERS", value_name = "FILE")]
    pub allowed_signers: Option<PathBuf>,
    /// The same for GPG keys, as `gpg --export` prints them. A key from either file will do
    #[arg(long, global = true, env = "FLOTILLA_GPG_KEYS", value_name = "FILE")]
    pub gpg_keys: Option<PathBuf>,
    /// The age keys for SOPS files [default: SOPS_AGE_KEY_FILE or SOPS_AGE_KEY]
    #[arg(long, global = true, env = "FLOTILLA_SOPS_AGE_KEY_FILE", value_name = "FILE")]
    pub sops_age_key_file: Option<PathBuf>,
    /// Logins for chart repositories and registries, in the form of Docker's config.json
    #[arg(long, global = true, env = "FLOTILLA_CHART_CREDENTIALS", value_name = "FILE")]
    pub chart_credentials: Option<PathBuf>,
    /// Let kustomizations fetch bases and files from other servers
    #[arg(long, global = true, env = "FLOTILLA_ALLOW_REMOTE_BASES", value_parser = BoolishValueParser::new())]
    pub allow_remote_bases: bool,
    #[command(flatten)]
    pub hub: HubFlags,
    #[command(flatten)]
    pub cluster_api: ClusterApiFlags,
    /// The form of log lines
    #[arg(long, global = true, env = "FLOTILLA_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: TextOrJson,
    /// error, warn, info or debug
    #[arg(long, global = true, env = "FLOTILLA_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
}

fn parse_path(text: &str) -> Result<String, &'static str> {
    let leaves = text.starts_with('/') || text.split('/').any(|step| step == "..");
    if leaves { Err("give a folder inside the repository, from its root") } else { Ok(tidy(text)) }
}

fn parse_fleet(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("use at most 63 lower-case letters, digits and `-`")
}

pub fn parse_positive(text: &str) -> Result<Period, String> {
    text.parse()
        .and_then(|period: Period| if period.0.is_zero() { Err("must be above zero".into()) } else { Ok(period) })
}

impl Common {
    pub fn state_dir(&self) -> Result<PathBuf> {
        self.state_dir.clone().map_or_else(|| Ok(cache_folder()?.join("state")), Ok)
    }

    /// The caller's kubeconfig alone, with none of the reconciler's ways to a member.
    pub fn own_access(&self) -> Access {
        let cluster_api = self.cluster_api.source(&self.kubeconfig);
        Access {
            fleet: self.fleet.clone(),
            kubeconfig: self.kubeconfig.clone(),
            host_context: self.host_context.clone(),
            hub: self.hub.or_local(self).ok(),
            cluster_api,
            ..Access::default()
        }
    }

    pub fn store(&self, access: Arc<Access>) -> StoreOptions {
        StoreOptions {
            form: self.status,
            branch: self.status_branch.clone(),
            namespace: self.host_namespace.clone(),
            access,
            relist_after: Duration::MAX,
        }
    }

    pub fn allowed(&self) -> AllowList {
        AllowList(self.allow_endpoint.clone())
    }

    pub fn load_settings(&self) -> LoadSettings {
        let usual = || std::env::var_os("SOPS_AGE_KEY_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let age_keys = AgeKeys { file: self.sops_age_key_file.clone().or_else(usual) };
        LoadSettings { age_keys, allow_remote_bases: self.allow_remote_bases }
    }

    pub fn chart_access(&self) -> ChartAccess {
        let cache = self.state_dir().ok().map(|state| state.join("charts"));
        ChartAccess { cache, credentials: self.chart_credentials.clone(), allowed: self.allowed() }
    }

    pub fn source(&self, repo: &str) -> Result<SourceOptions> {
        let credentials = GitCredentials {
            username: self.git_username.clone(),
            token_file: self.git_token_file.clone(),
            ssh_key: self.ssh_key.clone(),
            keeps_token: false,
        };
        let address = Address::parse(repo, self.branch.is_some() || self.rev.is_some() || self.semver.is_some())?;
        let signers = Signers { ssh: self.allowed_signers.clone(), gpg: self.gpg_keys.clone() };
        if signers.are_required() && matches!(address, Address::Folder(_)) {
            return Err(super::Usage(
                "a folder has no signature to check; give --branch or --rev, or the remote".into(),
            )
            .into());
        }
        // Reading a folder needs no state, and so no home.
        let state_dir = self.state_dir().or_else(|error| {
            if matches!(address, Address::Url(_)) { Err(error) } else { Ok(PathBuf::from("/nonexistent")) }
        })?;
        Ok(SourceOptions {
            address,
            branch: self.branch.clone(),
            rev: self.rev.clone(),
            credentials,
            state_dir,
            semver: self.semver.clone(),
            depth: self.git_depth,
            signers,
            allowed: self.allowed(),
        })
    }
}

#[derive(Args)]
pub struct Repo {
    /// A URL or a path. A working tree is read as it is on disk, unless --branch or --rev is given
    #[arg(default_value = ".")]
    pub repo: String,
}

#[derive(Args)]
#[command(next_help_heading = "Reaching members")]
pub struct Reach {
    /// A kubeconfig context that Clusters may use. Repeatable [default: any]
    #[arg(long, env = "FLOTILLA_ALLOW_CONTEXT", value_delimiter = ',', value_name = "CONTEXT")]
    allow_context: Vec<String>,
    /// The one namespace whose Secrets a Cluster's secretRef may name
    #[arg(long, env = "FLOTILLA_SECRET_NAMESPACE", value_name = "NAMESPACE")]
    secret_namespace: Option<String>,

    /// How long one request to a member may take
    #[arg(long, env = "FLOTILLA_REQUEST_TIMEOUT", default_value = "30s", value_parser = parse_positive, value_name = "DURATION")]
    request_timeout: Period,
    /// How many writes may be under way on each member
    #[arg(long, env = "FLOTILLA_CONCURRENCY", default_value = "8", value_parser = clap::value_parser!(u16).range(1..=256), value_name = "N")]
    concurrency: u16,
    /// The most requests a second to each member [default: no limit]
    #[arg(long, env = "FLOTILLA_RATE_LIMIT", value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    rate_limit: Option<u32>,
}

impl Reach {
    pub fn access(&self, common: &Common) -> Arc<Access> {
        Arc::new(Access {
            contexts: self.allow_context.clone(),
            secret_namespace: self.secret_namespace.clone(),
            allowed: common.allowed(),
            request_timeout: self.request_timeout.0,
            concurrency: self.concurrency.into(),
            requests_per_second: self.rate_limit,
            ..common.own_access()
        })
    }
}

/// What `sync` and `run` share.
#[derive(Args)]
pub struct Deploy {
    #[command(flatten)]
    pub repo: Repo,
    #[command(flatten)]
    brake: BrakeFlags,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Args)]
#[command(next_help_heading = "The prune brake")]
pub struct BrakeFlags {
    /// Hold deletions on a cluster when there are more than this many
    #[arg(long, env = "FLOTILLA_PRUNE_MAX", default_value_t = Brake::default().max_count, value_name = "N")]
    prune_max: usize,
    /// Hold them when they are more than this share of its objects, and more than --prune-free
    #[arg(long, env = "FLOTILLA_PRUNE_MAX_PERCENT", default_value_t = 25, value_parser = clap::value_parser!(u8).range(..=100), value_name = "N")]
    prune_max_percent: u8,
    /// This many deletions never count as a large share
    #[arg(long, env = "FLOTILLA_PRUNE_FREE", default_value_t = Brake::default().free_count, value_name = "N")]
    prune_free: usize,
    /// A further kind whose deletion is always held, as Kind or Kind.group. Repeatable
    #[arg(long, env = "FLOTILLA_PROTECT", value_delimiter = ',', value_name = "KIND")]
    protect: Vec<String>,
    /// Do not let the trailer `Flotilla-Prune: approve` release the brake
    #[arg(long, env = "FLOTILLA_IGNORE_PRUNE_TRAILER", value_parser = BoolishValueParser::new())]
    ignore_prune_trailer: bool,
}

impl BrakeFlags {
    pub fn brake(&self) -> Brake {
        let (max_count, max_percent, free_count) = (self.prune_max, self.prune_max_percent.into(), self.prune_free);
        Brake { max_count, max_percent, free_count, protected: self.protect.clone() }
    }

    pub fn trusts_trailer(&self) -> bool {
        !self.ignore_prune_trailer
    }
}

impl Deploy {
    pub fn settings(&self, common: &Common) -> Result<Settings> {
        if common.observed.is_some() {
            return Err(super::Usage(
                "--observed is for offline commands; this one observes the members itself".into(),
            )
            .into());
        }
        let access = self.reach.access(common);
        Ok(Settings {
            source: SourceOptions { state_dir: common.state_dir()?, ..common.source(&self.repo.repo)? },
            path: common.path.clone(),
            load: common.load_settings(),
            charts: common.chart_access(),
            status: common.store(access.clone()),
            access,
            takes_agents: false,
            brake: self.brake.brake(),
            trust_trailer: self.brake.trusts_trailer(),
            forge: None,
            notify: Default::default(),
            search: None,
            allow_prune: false,
        })
    }
}
