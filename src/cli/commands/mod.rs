//! The list of commands, and the parser for them. Each command has a file here, and no command imports another.

mod agent;
mod approve;
mod crds;
mod demo;
mod describe;
mod doctor;
mod drill;
mod exec;
mod explain;
mod fetch_programs;
mod get;
mod hub_credential;
mod init;
mod interpret;
mod join;
mod logs;
mod pause;
mod plan;
mod promote;
mod render;
mod rollout;
mod run;
mod schema;
mod search;
mod status;
mod sync;
mod taint;
mod top;
mod unjoin;
mod validate;
mod version;

use anyhow::Result;
use clap::CommandFactory;

use super::exit::Exit;
use super::flags::everywhere::accept_shared_flags;
use super::output::print;

/// Makes `enum Command` and `Command::run` from entries of the form `Name(its arguments) => its async function`.
macro_rules! commands {
    ($($(#[$attribute:meta])* $name:ident($args:ty) => $run:path,)*) => {
        /// Push to Git; the fleet follows.
        ///
        /// Flotilla reads Kubernetes manifests and Karmada's policies from a Git repository, schedules them over member
        /// clusters, applies them, and writes their status back.
        #[derive(clap::Parser)]
        #[command(name = "flotilla", version, max_term_width = 110)]
        #[allow(clippy::large_enum_variant, reason = "a process makes only one")]
        pub enum Command {
            $($(#[$attribute])* $name($args),)*
        }

        impl Command {
            pub async fn run(self) -> Result<Exit> {
                match self {
                    $(Self::$name(args) => $run(args).await,)*
                }
            }
        }
    };
}

// In the order of `flotilla --help`, which shows each entry's comment.
commands! {
    /// Try Flotilla on three local clusters and an example repository
    Demo(demo::Args) => demo::run,
    /// Start a repository from a kubeconfig's contexts
    Init(init::Args) => init::run,
    /// Check everything that can be checked with no cluster
    Validate(validate::Args) => validate::run,
    /// Print each cluster's final manifests
    Render(render::Args) => render::run,
    /// Show what a change would do, by cluster
    Plan(plan::Args) => plan::run,
    /// Show what would happen if clusters were lost
    Drill(drill::Args) => drill::run,
    /// Say which policy won, why each cluster was or was not chosen, and which rule set each field
    Explain(explain::Args) => explain::run,
    /// Reconcile once
    Sync(sync::Args) => sync::run,
    /// Reconcile until stopped, and serve the dashboard
    Run(run::Args) => run::run,
    /// Run a Pull cluster's agent, or admit or revoke one
    Agent(agent::Args) => agent::run,
    /// Check access to Git, to each member and to the helper programs
    Doctor(doctor::Args) => doctor::run,
    /// Print the last published status
    Status(status::Args) => status::run,
    /// Approve deletions that the prune brake holds
    Approve(approve::Args) => approve::run,
    /// Follow, promote or abort a staged rollout
    #[command(subcommand)]
    Rollout(rollout::Action) => rollout::run,
    /// List objects of any kind on all members at once
    Get(get::args::Args) => get::run,
    /// Describe objects on all members, with their events
    Describe(describe::Args) => describe::run,
    /// Print the logs of a pod, or of a workload's pods on all members
    Logs(logs::Args) => logs::run,
    /// Run a command in a pod, on whichever member has it
    Exec(exec::Args) => exec::run,
    /// Show the CPU and memory that pods or nodes use, on all members
    Top(top::Args) => top::run,
    /// Find objects on all members, in the cache of a running Flotilla
    Search(search::Args) => search::run,
    /// Add a cluster to the working tree
    Join(join::Args) => join::run,
    /// Remove a cluster from the working tree
    Unjoin(unjoin::Args) => unjoin::run,
    /// Keep new placements off a cluster, by an edit to the working tree
    Cordon(taint::ClusterArgs) => taint::cordon,
    /// Undo a cordon
    Uncordon(taint::ClusterArgs) => taint::uncordon,
    /// Add or remove a cluster's taints in the working tree
    Taint(taint::Args) => taint::run,
    /// Turn a live object into a template and a policy in the working tree
    Promote(promote::Args) => promote::run,
    /// Stop all writes to some or all clusters, with no commit
    Pause(pause::PauseArgs) => pause::pause,
    /// Lift a pause
    Resume(pause::Targets) => pause::resume,
    /// Run one operation of an interpreter customization on files
    Interpret(interpret::Args) => interpret::run,
    /// Print the JSON Schema of Flotilla's kinds, for editors
    Schema(schema::Args) => schema::run,
    /// Print the CustomResourceDefinitions that `--status crd` needs
    Crds(crds::Args) => crds::run,
    /// Download the pinned helm, kustomize, sops and kubectl into a folder
    FetchPrograms(fetch_programs::Args) => fetch_programs::run,
    /// Give kubectl the token for --hub
    #[command(hide = true)]
    HubCredential(hub_credential::Args) => hub_credential::run,
    /// Print a shell's completion script
    Completion(CompletionArgs) => print_completion,
    /// Print the version
    Version(version::Args) => version::run,
}

pub fn parser() -> clap::Command {
    accept_shared_flags(Command::command())
}

#[derive(clap::Args)]
pub struct CompletionArgs {
    shell: clap_complete::Shell,
}

/// This command has no file of its own, since it needs the parser for all the others.
async fn print_completion(args: CompletionArgs) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut parser(), "flotilla", &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Success)
}
