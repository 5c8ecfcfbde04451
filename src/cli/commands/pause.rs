//! `pause` and `resume`: the emergency stop. A pause is recorded on the members, so it needs neither a commit nor a
//! running Flotilla.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_cluster::applier::records;
use flotilla_cluster::client::{Access, Api};
use flotilla_core::api::cluster::Cluster;
use flotilla_core::problem::{clipped, printable};
use flotilla_core::time;
use futures::future::join_all;

use crate::cli::clusters::Selection;
use crate::cli::exit::Exit;
use crate::cli::flags::common::TimeoutFlag;
use crate::cli::flags::reach::ReconcilerAccessFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::output::say;
use crate::cli::repository::RepoReader;

/// In an emergency, clusters that are named do not wait long for a Git host.
const GIT_TIMEOUT_FOR_NAMED: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct PauseArgs {
    /// Why, for whoever finds the cluster paused
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    targets: Targets,
}

#[derive(clap::Args)]
pub struct Targets {
    /// The clusters. A name that the repository lacks is taken as a kubeconfig context
    #[arg(long, short = 'C', value_delimiter = ',', required_unless_present = "all", conflicts_with = "all")]
    clusters: Vec<String>,
    /// Every Cluster in the repository
    #[arg(long)]
    all: bool,
    /// A URL or a path. It need not load, or even be there when clusters are named
    #[arg(long, default_value = ".")]
    repo: String,
    #[command(flatten)]
    members: ReconcilerAccessFlags,
    #[command(flatten)]
    reader: Shared<RepoReader>,
    #[command(flatten)]
    timeout: Shared<TimeoutFlag>,
}

pub async fn pause(args: PauseArgs) -> Result<Exit> {
    let user = std::env::var("USER").map(|user| format!("by {user} ")).unwrap_or_default();
    let reason = args.reason.map(|reason| format!(": {}", clipped(&reason, 500))).unwrap_or_default();
    set_on_all(&args.targets, Some(&format!("{user}at {}{reason}", time::now()))).await
}

pub async fn resume(targets: Targets) -> Result<Exit> {
    set_on_all(&targets, None).await
}

/// `note` says who paused and why. `None` resumes.
async fn set_on_all(targets: &Targets, note: Option<&str>) -> Result<Exit> {
    let access = targets.members.access();
    let selection = select(targets, &access).await?;
    let results = join_all(selection.clusters.into_iter().map(|cluster| set_on(cluster, &access, note))).await;
    if !selection.is_certain {
        say("error: the repository does not load, so clusters may be missing above; name any others with -C");
    }
    Ok(Exit::success_if(selection.is_certain && !results.contains(&false)))
}

async fn select(targets: &Targets, access: &Access) -> Result<Selection> {
    let from_repository = async |timeout| {
        let loaded = targets.reader.read(&targets.repo, timeout).await?;
        Selection::of_fleet(&loaded, access.credentials.cluster_api.as_deref(), &targets.clusters).await
    };
    if targets.all {
        return from_repository(targets.timeout.duration()).await;
    }
    // Named clusters are all that is meant, whatever state the repository is in.
    match from_repository(GIT_TIMEOUT_FOR_NAMED).await {
        Ok(selection) => Ok(Selection { is_certain: true, ..selection }),
        Err(_) => Ok(Selection::of_contexts(&targets.clusters)),
    }
}

/// Reports the outcome, and returns whether the member took the change.
async fn set_on(cluster: Arc<Cluster>, access: &Arc<Access>, note: Option<&str>) -> bool {
    let name = printable(&cluster.name);
    let state = if note.is_some() { "paused" } else { "resumed" };
    let result = records::set_pause(&Api::new(cluster, access.clone()), note).await;
    match &result {
        Ok(()) => say(format_args!("{name}: {state} for the fleet `{}`", access.fleet)),
        Err(error) => say(format_args!("error: {name} is not {state}: {}", printable(&error.message))),
    }
    result.is_ok()
}
