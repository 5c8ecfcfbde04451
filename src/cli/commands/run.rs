//! `run`: the reconciler and its server, until a signal. With `--leader-elect`, both start only once this replica
//! leads, and losing the Lease ends the process with an error.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use flotilla_cluster::client::{Access, Api, WriteFence, WriteRules};
use flotilla_cluster::search::Search;
use flotilla_core::time::Period;
use tokio::sync::oneshot;

use crate::cli::exit::Exit;
use crate::cli::flags::deploy::DeployFlags;
use crate::cli::flags::forge::ForgeFlags;
use crate::cli::flags::probes::ProbeFlags;
use crate::cli::flags::serving::ServingFlags;
use crate::cli::signals::stop_signal;
use crate::cli::{local_hub, parsers};
use crate::reconciler::{self, DaemonSettings, Election, Settings, SharedState};
use crate::server::{self, Listener, ServerSettings};

/// The status objects are listed again after this many intervals.
const RELIST_INTERVALS: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// How often to fetch. A source on this machine is also watched
    #[arg(long, env = "FLOTILLA_INTERVAL", default_value = "30s", value_parser = parsers::positive_duration, value_name = "DURATION")]
    interval: Period,
    /// Write nothing to members, and show what would change. Status goes to a branch only with --status-branch
    #[arg(long, env = "FLOTILLA_OBSERVE_ONLY", value_parser = BoolishValueParser::new())]
    observe_only: bool,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    deploy: DeployFlags,
    #[command(flatten)]
    forge: ForgeFlags,
    #[command(flatten)]
    serving: ServingFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several replicas")]
struct ElectionFlags {
    /// Deploy only while holding a Lease in the cluster that Flotilla runs in
    #[arg(long, env = "FLOTILLA_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    leader_elect: bool,
    /// This replica's IP address, so that standbys can pass requests to it while it leads
    #[arg(long, env = "FLOTILLA_ADVERTISE_ADDRESS", value_name = "IP")]
    advertise_address: Option<IpAddr>,
}

impl ElectionFlags {
    /// `None` without `--leader-elect`.
    async fn election(&self, settings: &Settings, port: u16, namespace: Option<&String>) -> Result<Option<Election>> {
        if !self.leader_elect {
            return Ok(None);
        }
        let access = &*settings.access;
        // The Lease is written before this replica leads, so its client has a fence of its own.
        let writes = WriteRules { fence: WriteFence::default(), ..access.writes.clone() };
        let api = Api::for_host("host", Arc::new(Access { writes, ..access.clone() }));
        let namespace = api.namespace_or_own(namespace).await.context("cannot elect a leader")?;
        let address = self.advertise_address.map(|ip| (ip, port).into());
        Election::new(api, &namespace, access.writes.fence.clone(), settings.lease_duration, address).map(Some)
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let (settings, listener, serving) = prepare(&args).await?;
    let store = &args.deploy.store;
    let mut election = args.election.election(&settings, listener.address.port(), store.host.namespace()).await?;
    let state = SharedState::new(settings)?;
    let mut stop = Box::pin(stop_signal()?);

    let is_ready = {
        let state = state.clone();
        // A standby that takes over stays ready, or agents could not reach it in time for its first plan.
        let has_stood_by = election.as_ref().map(|election| election.stands_by.subscribe());
        move || state.is_ready() || has_stood_by.as_ref().is_some_and(|has_stood_by| *has_stood_by.borrow())
    };
    let metrics = {
        let state = state.clone();
        move || state.metrics.text(&state.view())
    };
    let _probes = args.probes.serve(is_ready, metrics).await?;
    tracing::info!("the dashboard is at {}", listener.url);
    local_hub::save_address(&args.deploy.git.state, store.fleet.id(), &listener.url);

    if let Some(election) = &mut election {
        // Until this replica leads, its port forwards to the leader.
        let leader = election.leader.subscribe();
        tokio::select! {
            () = election.campaign() => {}
            never = listener.pass_to(leader) => match never {},
            () = &mut stop => return Ok(Exit::Success),
        }
    }
    let _server = server::serve(listener, serving, state.clone());
    let reconciling = reconciler::run(state, args.interval.0, stop);
    match election {
        Some(election) => hold_lease_during(election, reconciling).await,
        None => reconciling.await.map(|()| Exit::Success),
    }
}

/// Makes the settings of the reconciler and the server, and opens the server's port.
async fn prepare(args: &Args) -> Result<(Settings, Listener, ServerSettings)> {
    let repo = args.deploy.repo_settings()?;
    let access =
        args.deploy.members.access_with(WriteRules { observe_only: args.observe_only, ..WriteRules::default() });
    let forge = if args.forge.is_given() { Some(args.forge.connect(&repo.source.address)?) } else { None };
    let search = Search::new(access.clone(), args.serving.search_memory);
    let (listener, serving) = args.serving.bind().await?;
    let settings = Settings {
        repo,
        prune: args.deploy.prune_settings(false),
        status: args.deploy.store.options_for_reconciler(access.clone(), args.interval.0 * RELIST_INTERVALS),
        lease_duration: args.deploy.lease_duration.0,
        daemon: DaemonSettings {
            forge,
            notify: args.serving.notify_settings(),
            takes_agents: serving.agents.is_some(),
            search: Some(search),
        },
        access,
    };
    Ok((settings, listener, serving))
}

/// Renews the Lease until `reconciling` ends, and then gives the Lease up. Losing it cancels `reconciling`.
async fn hold_lease_during(mut election: Election, reconciling: impl Future<Output = Result<()>>) -> Result<Exit> {
    let (resign, resigning) = oneshot::channel::<()>();
    // On a task of its own, since a long round must not delay a renewal.
    let mut holding = tokio::spawn(async move {
        tokio::select! {
            lost = election.hold() => return Err(lost),
            _ = resigning => election.resign().await,
        }
        Ok(())
    });
    let reconciled = tokio::select! {
        biased;
        lost = &mut holding => return lost?.map(|()| Exit::Failure),
        reconciled = reconciling => reconciled,
    };
    drop(resign);
    let resigned = holding.await?;
    reconciled?;
    resigned?;
    Ok(Exit::Success)
}
