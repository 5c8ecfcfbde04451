//! `agent`: runs a Pull cluster's agent, prints a token for one, or revokes one.

use anyhow::{Context, Result, ensure};
use flotilla_cluster::client::Api;
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_core::api::marks::AGENTS_SINCE;
use flotilla_core::time::{Period, Timestamp};
use tokio::sync::watch;

use crate::agent::{self, Settings};
use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::agent_key::{AgentKeyFlag, registration_token};
use crate::cli::flags::common::FleetFlag;
use crate::cli::flags::hub::HubFlags;
use crate::cli::flags::probes::ProbeFlags;
use crate::cli::flags::reach::ReachFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::output::print;
use crate::cli::parsers;
use crate::cli::signals::stop_signal;
use crate::cli::working_tree::WorkingTreeFlags;

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The Cluster that this agent serves. It also needs --hub, and at first a token in FLOTILLA_HUB_TOKEN
    #[arg(long, env = "FLOTILLA_CLUSTER", required = true, value_parser = parsers::cluster_name, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    hub: Shared<HubFlags>,
    #[command(flatten)]
    reach: ReachFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a token that an agent can register with
    Token(TokenArgs),
    /// Void a cluster's tokens and credentials, by an edit to the working tree
    Revoke(Box<RevokeArgs>),
}

#[derive(clap::Args)]
struct TokenArgs {
    /// The Cluster's name
    #[arg(value_parser = parsers::cluster_name)]
    cluster: String,
    /// How long it can be used, up to 24h
    #[arg(long, default_value = "1h", value_parser = parsers::token_lifetime, value_name = "DURATION")]
    ttl: Period,
    #[command(flatten)]
    key: AgentKeyFlag,
    #[command(flatten)]
    fleet: Shared<FleetFlag>,
}

#[derive(clap::Args)]
struct RevokeArgs {
    /// The Cluster's name
    cluster: String,
    #[command(flatten)]
    tree: WorkingTreeFlags,
}

pub async fn run(args: Args) -> Result<Exit> {
    match &args.action {
        Some(Action::Token(args)) => print_token(args),
        Some(Action::Revoke(args)) => revoke(args).await,
        None => serve(&args).await,
    }
}

async fn serve(args: &Args) -> Result<Exit> {
    let hub = args.hub.access().filter(|hub| may_carry_secrets(&hub.url));
    let settings = Settings {
        cluster: args.cluster.clone().context("no cluster")?,
        hub: hub.ok_or(Usage::new("give the hub's HTTPS address with --hub"))?,
        access: args.reach.access_for_agent(),
        namespace: args.reach.host.namespace().cloned(),
    };
    let api = Api::for_host(&settings.cluster, settings.access.clone());
    api.default_namespace().await.context("the agent cannot find its cluster")?;
    let (connected, has_connected) = watch::channel(false);
    let _probes = args.probes.serve(move || *has_connected.borrow(), || Ok(String::new())).await?;
    tokio::select! {
        never = agent::run(settings, connected) => match never {},
        () = stop_signal()? => Ok(Exit::Success),
    }
}

fn print_token(args: &TokenArgs) -> Result<Exit> {
    let key = args.key.read()?.ok_or(Usage::new("give the hub's key in FLOTILLA_AGENT_KEY or --agent-key-file"))?;
    print(&(registration_token(&key, args.fleet.id(), &args.cluster, args.ttl) + "\n"))?;
    Ok(Exit::Success)
}

/// The hub refuses an agent that registered before the time in the annotation.
async fn revoke(args: &RevokeArgs) -> Result<Exit> {
    let name = &args.cluster;
    let tree = args.tree.open().await?;
    ensure!(tree.cluster(name)?.is_pull(), "{name} is in Push mode, and has no agent");
    let now = format!("{:.3}", Timestamp::now());
    tree.edit_cluster(name, |editor, cluster| editor.annotate(cluster, AGENTS_SINCE, &now))?;
    args.tree.finish_edit().await
}
