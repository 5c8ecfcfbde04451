//! The command line: a file for each command, and the one place that picks the exit code.

mod across;
mod agent;
mod annotations;
mod demo;
mod describe;
mod doctor;
mod drill;
mod elsewhere;
mod exec;
mod explain;
mod fetch_programs;
mod flags;
mod forge;
mod get;
mod init;
mod interpret;
mod logs;
mod membership;
mod offline;
mod output;
mod pause;
mod plan;
#[cfg(test)]
mod reference;
mod render;
mod rollout;
mod run;
mod schema;
mod search;
mod serving;
mod status;
mod sync;
mod top;
mod validate;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::api::problem::printable;
use crate::interpret::lua;
use flags::Common;

/// Push to Git; the fleet follows.
///
/// Flotilla reads Kubernetes manifests and Karmada's policies from a Git repository, schedules them over member
/// clusters, applies them, and writes their status back.
#[derive(Parser)]
#[command(name = "flotilla", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Try Flotilla on three local clusters and an example repository
    Demo(demo::Args),
    /// Start a repository from a kubeconfig's contexts
    Init(init::Args),
    /// Check everything that can be checked with no cluster
    Validate(validate::Args),
    /// Print each cluster's final manifests
    Render(render::Args),
    /// Show what a change would do, by cluster
    Plan(Box<plan::Args>),
    /// Show what would happen if clusters were lost
    Drill(drill::Args),
    /// Say which policy won, why each cluster was or was not chosen, and which rule set each field
    Explain(explain::Args),
    /// Reconcile once
    Sync(sync::Args),
    /// Reconcile until stopped, and serve the dashboard
    Run(Box<run::Args>),
    /// Run a Pull cluster's agent, or admit or revoke one
    Agent(Box<agent::Args>),
    /// Check access to Git, to each member and to the helper programs
    Doctor(doctor::Args),
    /// Print the last published status
    Status(status::Args),
    /// Follow, promote or abort a staged rollout
    #[command(subcommand)]
    Rollout(rollout::Args),
    /// List objects of any kind on all members at once
    Get(get::Args),
    /// Describe objects on all members, with their events
    Describe(describe::Args),
    /// Print the logs of a pod, or of a workload's pods on all members
    Logs(logs::Args),
    /// Run a command in a pod, on whichever member has it
    Exec(exec::Args),
    /// Show the CPU and memory that pods or nodes use, on all members
    Top(top::Args),
    /// Find objects on all members, in the cache of a running Flotilla
    Search(search::Args),
    /// Add a cluster to the working tree
    Join(membership::join::Args),
    /// Remove a cluster from the working tree
    Unjoin(membership::unjoin::Args),
    /// Keep new placements off a cluster, by an edit to the working tree
    Cordon(membership::taint::One),
    /// Undo a cordon
    Uncordon(membership::taint::One),
    /// Add or remove a cluster's taints in the working tree
    Taint(membership::taint::Args),
    /// Turn a live object into a template and a policy in the working tree
    Promote(membership::promote::Args),
    /// Stop all writes to some or all clusters, with no commit
    Pause(pause::PauseArgs),
    /// Lift a pause
    Resume(pause::Targets),
    /// Run one operation of an interpreter customization on files
    Interpret(interpret::Args),
    /// Print the JSON Schema of Flotilla's kinds, for editors
    Schema(schema::Args),
    /// Print the CustomResourceDefinitions that `--status crd` needs
    Crds,
    /// Download the pinned helm, kustomize, sops and kubectl into a folder
    FetchPrograms(fetch_programs::Args),
    /// Give kubectl the token for --hub
    #[command(hide = true)]
    HubCredential,
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
    /// Print the version
    Version,
}

/// Whether a command found the repository and the fleet in order. It has reported what it found.
enum Verdict {
    Fine,
    Problems,
}

impl Verdict {
    fn of(is_fine: bool) -> Self {
        if is_fine { Self::Fine } else { Self::Problems }
    }
}

/// A mistake in the command line that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

impl Usage {
    fn no_such_cluster<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Self {
        Self(format!(
            "the repository has no Cluster `{name}`; it has: {}",
            known.cloned().collect::<Vec<_>>().join(", ")
        ))
    }
}

/// Runs the command that the process's arguments name. Exit 0 is success, 1 a problem, 2 wrong usage.
pub fn main() -> ExitCode {
    let result = match std::env::args_os().nth(1) {
        Some(first) if first == lua::WORKER_COMMAND => lua::serve().map(|()| Verdict::Fine),
        _ => start(parse()),
    };
    match result {
        Ok(Verdict::Fine) => ExitCode::SUCCESS,
        Ok(Verdict::Problems) => ExitCode::FAILURE,
        Err(error) => {
            output::say(format_args!("error: {}", printable(&format!("{error:#}"))));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

/// kubectl runs a plugin by the name `kubectl-flotilla`, and help should show what the user types.
fn parse() -> Cli {
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some(program) =
        words.first_mut().filter(|program| std::path::Path::new(program).ends_with("kubectl-flotilla"))
    {
        *program = "kubectl flotilla".into();
    }
    Cli::parse_from(words)
}

fn start(Cli { command, common }: Cli) -> Result<Verdict> {
    crate::source::initialize(common.git_ca_file.as_deref())?;
    output::start_logging(common.log_level, common.log_format);
    // Planning runs on this thread. Workers that outnumber the remaining cores would mostly wake each other.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args, &common).await,
            Command::Validate(args) => validate::run(args, &common).await,
            Command::Render(args) => render::run(args, &common).await,
            Command::Init(args) => init::run(args, &common),
            Command::Plan(args) => plan::run(*args, &common).await,
            Command::Drill(args) => drill::run(args, &common).await,
            Command::Schema(args) => schema::run(args),
            Command::Explain(args) => explain::run(args, &common).await,
            Command::Sync(args) => sync::run(args, &common).await,
            Command::Run(args) => run::run(*args, &common).await,
            Command::Agent(args) => agent::run(*args, &common).await,
            Command::Doctor(args) => doctor::run(args, &common).await,
            Command::Crds => output::print(&crate::status::crd::definitions()).map(|()| Verdict::Fine),
            Command::FetchPrograms(args) => fetch_programs::run(args).await,
            Command::HubCredential => elsewhere::print_credential(&common).map(|()| Verdict::Fine),
            Command::Status(args) => status::run(args, &common).await,
            Command::Rollout(args) => rollout::run(args, &common).await,
            Command::Get(args) => get::run(args, &common).await,
            Command::Describe(args) => describe::run(args, &common).await,
            Command::Logs(args) => logs::run(args, &common).await,
            Command::Exec(args) => exec::run(args, &common).await,
            Command::Top(args) => top::run(args, &common).await,
            Command::Search(args) => search::run(args, &common).await,
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "flotilla", &mut script);
                output::print(&String::from_utf8_lossy(&script)).map(|()| Verdict::Fine)
            }
            Command::Join(args) => membership::join::run(args, &common).await,
            Command::Unjoin(args) => membership::unjoin::run(args, &common).await,
            Command::Cordon(args) => membership::taint::cordon(args, &common).await,
            Command::Uncordon(args) => membership::taint::uncordon(args, &common).await,
            Command::Taint(args) => membership::taint::run(args, &common).await,
            Command::Promote(args) => membership::promote::run(args, &common).await,
            Command::Pause(args) => pause::pause(args, &common).await,
            Command::Resume(args) => pause::resume(args, &common).await,
            Command::Interpret(args) => interpret::run(args, &common).await,
            Command::Version => {
                output::print(concat!("flotilla ", env!("CARGO_PKG_VERSION"), "\n")).map(|()| Verdict::Fine)
            }
        }
    });
    // A stalled fetch must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Ends at the first SIGINT, SIGTERM or SIGHUP. A second one ends the process at once.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate, mut hangup) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let (sender, stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut sender = Some(sender);
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            match sender.take() {
                Some(sender) => drop(sender.send(())),
                None => std::process::exit(130),
            }
        }
    });
    Ok(async { drop(stopped.await) })
}
