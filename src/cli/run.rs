use anyhow::Result;

use super::flags::{Common, Deploy, parse_positive};
use super::forge::ForgeFlags;
use super::serving::ServingFlags;
use super::{Verdict, stop_signal};
use crate::api::time::Period;
use crate::reconciler::{self, Hub};
use crate::search::Search;
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    /// How often to fetch. A source on this machine is also watched
    #[arg(long, env = "FLOTILLA_INTERVAL", default_value = "30s", value_parser = parse_positive, value_name = "DURATION")]
    interval: Period,
    #[command(flatten)]
    deploy: Deploy,
    #[command(flatten)]
    forge: ForgeFlags,
    #[command(flatten)]
    serving: ServingFlags,
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let mut settings = args.deploy.settings(common)?;
    settings.forge = args.forge.forge.map(|_| args.forge.connect(&settings.source.address)).transpose()?;
    settings.notify = args.serving.notify();
    settings.search = Some(Search::new(settings.access.clone(), args.serving.search_memory));
    let ((listener, serving), hub, stop) = (args.serving.bind().await?, Hub::new(settings)?, stop_signal()?);
    tracing::info!("the dashboard is at {}", listener.url);
    super::elsewhere::remember_address(common, &listener.url);
    let _server = server::serve(listener, serving, hub.clone());
    reconciler::run(hub, args.interval.0, stop).await?;
    Ok(Verdict::Fine)
}
