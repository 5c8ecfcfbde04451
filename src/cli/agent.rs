use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::flags::{Common, Reach, parse_positive};
use super::membership::join::parse_name;
use super::membership::revoke;
use super::run::ProbeFlag;
use super::{Usage, Verdict, output, stop_signal};
use crate::agent::{self, Settings};
use crate::api::allow_list::may_carry_secrets;
use crate::api::ticket::{AgentKey, Ticket};
use crate::api::time::{Period, Timestamp};
use crate::programs::Secret;

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The Cluster that this agent serves. It also needs --hub, and at first a token in FLOTILLA_HUB_TOKEN
    #[arg(long, env = "FLOTILLA_CLUSTER", required = true, value_parser = parse_name, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    probes: ProbeFlag,
    #[command(flatten)]
    reach: Reach,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a token that an agent can register with
    Token {
        /// The Cluster's name
        #[arg(value_parser = parse_name)]
        cluster: String,
        /// How long it can be used, up to 24h
        #[arg(long, default_value = "1h", value_parser = parse_ttl, value_name = "DURATION")]
        ttl: Period,
        #[command(flatten)]
        key: KeyFlag,
    },
    /// Void a cluster's tokens and credentials, by an edit to the working tree
    Revoke(revoke::Args),
}

fn parse_ttl(text: &str) -> Result<Period, String> {
    parse_positive(text)
        .and_then(|ttl| (ttl.0.as_secs() <= 24 * 3600).then_some(ttl).ok_or("must be at most 24h".into()))
}

#[derive(clap::Args)]
pub struct KeyFlag {
    /// A file with the key that signs Pull agents' tokens and credentials. Or set FLOTILLA_AGENT_KEY
    #[arg(long, env = "FLOTILLA_AGENT_KEY_FILE", value_name = "FILE")]
    agent_key_file: Option<PathBuf>,
}

impl KeyFlag {
    pub fn read(&self) -> Result<Option<AgentKey>> {
        Secret::choose(self.agent_key_file.clone(), "FLOTILLA_AGENT_KEY")
            .map(|secret| AgentKey::new(&secret.read()?))
            .transpose()
    }
}

pub fn token(key: &AgentKey, fleet: &str, cluster: &str, ttl: Period) -> String {
    let (fleet, cluster, now) = (fleet.into(), cluster.into(), Timestamp::now());
    key.sign(&Ticket { fleet, cluster, physical_id: None, registered: now, issued: now, expires: now + ttl.0 })
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    match args.action {
        Some(Action::Revoke(args)) => return revoke::run(args, common).await,
        Some(Action::Token { cluster, ttl, key }) => {
            let key =
                key.read()?.ok_or(Usage("give the hub's key in FLOTILLA_AGENT_KEY or --agent-key-file".into()))?;
            output::print(&(token(&key, &common.fleet, &cluster, ttl) + "\n"))?
        }
        None => {
            let hub = common.hub.given().filter(|hub| may_carry_secrets(&hub.url));
            let settings = Settings {
                cluster: args.cluster.context("no cluster")?,
                hub: hub.ok_or(Usage("give the hub's HTTPS address with --hub".into()))?,
                access: args.reach.access(common),
                namespace: common.host_namespace.clone(),
            };
            let api = crate::member::Api::for_host(&settings.cluster, Arc::clone(&settings.access));
            api.default_namespace().await.context("the agent cannot find its cluster")?;
            let (connected, has_connected) = watch::channel(false);
            let _probes = args.probes.serve(move || *has_connected.borrow(), || Ok(String::new())).await?;
            tokio::select! {
                never = agent::run(settings, connected) => match never {},
                () = stop_signal()? => {}
            }
        }
    }
    Ok(Verdict::Fine)
}
