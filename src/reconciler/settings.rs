//! What `run`, `sync` and `demo` tell the reconciler. Each value is built once, and never changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::client::Access;
use flotilla_cluster::search::Search;
use flotilla_core::plan::Brake;
use flotilla_core::time::Period;
use flotilla_repo::load::LoadSettings;
use flotilla_repo::load::helm::ChartAccess;
use flotilla_repo::source::SourceOptions;

use crate::forge::Forge;
use crate::status::StoreOptions;

pub const DEFAULT_LEASE: Period = Period::seconds(15);

pub struct Settings {
    pub repo: RepoSettings,
    pub prune: PruneSettings,
    pub status: StoreOptions,
    pub access: Arc<Access>,
    /// How long a writer that has stopped renewing keeps its place.
    pub lease_duration: Duration,
    pub daemon: DaemonSettings,
}

/// Which repository to deploy, and how to read it.
#[derive(Clone)]
pub struct RepoSettings {
    pub source: SourceOptions,
    pub path: String,
    pub load: LoadSettings,
    pub charts: ChartAccess,
}

/// Which deletions are held, and what may release them.
#[derive(Clone)]
pub struct PruneSettings {
    pub brake: Brake,
    pub trust_trailer: bool,
    pub allow_prune: bool,
}

/// What only a process that keeps running has. `sync` takes the default.
#[derive(Default)]
pub struct DaemonSettings {
    /// Where commit statuses are set.
    pub forge: Option<Forge>,
    pub notify: NotifySettings,
    /// Pull members' agents can connect.
    pub takes_agents: bool,
    pub search: Option<Search>,
}

#[derive(Clone, Default)]
pub struct NotifySettings {
    /// A file with a receiver's name and address on each line. It is read at each use.
    pub urls: Option<PathBuf>,
    /// The dashboard, as people reach it.
    pub link: String,
}
