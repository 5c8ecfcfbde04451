use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;

use super::flags::{Common, Deploy, parse_positive};
use super::forge::ForgeFlags;
use super::serving::{ServingFlags, parse_address};
use super::{Verdict, stop_signal};
use crate::api::time::Period;
use crate::member::{Access, Api, Background, Gate};
use crate::reconciler::{self, Election, Hub};
use crate::search::Search;
use crate::server::{self, Listener};

/// The status objects are listed again after this many intervals.
const RELIST_INTERVALS: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// How often to fetch. A source on this machine is also watched
    #[arg(long, env = "FLOTILLA_INTERVAL", default_value = "30s", value_parser = parse_positive, value_name = "DURATION")]
    interval: Period,
    /// Write nothing to members, and show what would change
    #[arg(long, env = "FLOTILLA_OBSERVE_ONLY", value_parser = BoolishValueParser::new())]
    observe_only: bool,
    #[command(flatten)]
    probes: ProbeFlag,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    deploy: Deploy,
    #[command(flatten)]
    forge: ForgeFlags,
    #[command(flatten)]
    serving: ServingFlags,
}

#[derive(clap::Args)]
pub struct ProbeFlag {
    /// A further address that serves only /healthz, /readyz and /metrics, with no login
    #[arg(long, env = "FLOTILLA_PROBE_LISTEN", value_parser = parse_address, value_name = "ADDRESS")]
    probe_listen: Option<SocketAddr>,
}

impl ProbeFlag {
    pub async fn serve(
        &self,
        is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
        metrics: impl Fn() -> Result<String> + Clone + Send + Sync + 'static,
    ) -> Result<Option<Background>> {
        let Some(address) = self.probe_listen else { return Ok(None) };
        Ok(Some(server::serve_probes(Listener::bind(Some(address), None).await?, is_ready, metrics)))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several replicas")]
struct ElectionFlags {
    /// Deploy only while holding a Lease in the cluster that Flotilla runs in
    #[arg(long, env = "FLOTILLA_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    leader_elect: bool,
    /// How long after a leader's last renewal another may take over
    #[arg(long, env = "FLOTILLA_LEASE_DURATION", default_value = "15s", value_parser = parse_lease, value_name = "DURATION")]
    lease_duration: Period,
    /// This replica's IP address, so that standbys can pass requests to it while it leads
    #[arg(long, env = "FLOTILLA_ADVERTISE_ADDRESS", value_name = "IP")]
    advertise_address: Option<IpAddr>,
}

fn parse_lease(text: &str) -> Result<Period, String> {
    text.parse().and_then(|period: Period| {
        (3..=3600).contains(&period.0.as_secs()).then_some(period).ok_or("must be from 3s to 1h".into())
    })
}

impl ElectionFlags {
    async fn join(&self, access: &Access, port: u16, common: &Common) -> Result<Option<Election>> {
        if !self.leader_elect {
            return Ok(None);
        }
        let api = Api::for_host("host", Arc::new(Access { gate: Gate::default(), ..access.clone() }));
        let namespace = api.namespace_or_own(common.host_namespace.as_ref()).await.context("cannot elect a leader")?;
        let address = self.advertise_address.map(|ip| (ip, port).into());
        Election::new(api, &namespace, access.gate.clone(), self.lease_duration.0, address).map(Some)
    }
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let mut settings = args.deploy.settings(common)?;
    Arc::make_mut(&mut settings.access).observe_only = args.observe_only;
    settings.status.relist_after = args.interval.0 * RELIST_INTERVALS;
    settings.forge = args.forge.forge.map(|_| args.forge.connect(&settings.source.address)).transpose()?;
    settings.notify = args.serving.notify();
    settings.search = Some(Search::new(settings.access.clone(), args.serving.search_memory));
    let (listener, serving) = args.serving.bind().await?;
    settings.takes_agents = serving.agents.is_some();
    let mut election = args.election.join(&settings.access, listener.address.port(), common).await?;
    let (hub, mut stop) = (Hub::new(settings)?, Box::pin(stop_signal()?));
    let (ready, measured, stands_by) =
        (hub.clone(), hub.clone(), election.as_ref().map(|election| election.stands_by.subscribe()));
    // A standby that takes over stays ready, or agents could not reach it in time for its first plan.
    let is_ready =
        move || ready.view().snapshot.is_some() || stands_by.as_ref().is_some_and(|stood_by| *stood_by.borrow());
    let _probes = args.probes.serve(is_ready, move || measured.metrics.text(&measured.view())).await?;
    tracing::info!("the dashboard is at {}", listener.url);
    super::elsewhere::remember_address(common, &listener.url);
    if let Some(election) = &mut election {
        let leader = election.leader.subscribe();
        tokio::select! {
            () = election.campaign() => {}
            never = listener.pass_to(leader) => match never {},
            () = &mut stop => return Ok(Verdict::Fine),
        }
    }
    let (_server, reconciling) =
        (server::serve(listener, serving, hub.clone()), reconciler::run(hub, args.interval.0, stop));
    let Some(mut election) = election else { return reconciling.await.map(|()| Verdict::Fine) };
    // On a task of its own, since a long round must not delay a renewal.
    let (resign, resigning) = tokio::sync::oneshot::channel::<()>();
    let mut holding = tokio::spawn(async move {
        tokio::select! {
            lost = election.hold() => return Err(lost),
            _ = resigning => election.resign().await,
        }
        Ok(())
    });
    let ended = tokio::select! {
        biased;
        lost = &mut holding => return lost?.map(|()| Verdict::Problems),
        ended = reconciling => ended,
    };
    drop(resign);
    ended.and(holding.await?).map(|()| Verdict::Fine)
}
