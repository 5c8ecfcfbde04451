//! `get`: one listing from all members, or from the published status for clusters and bindings.

pub mod args;
mod printer;
mod published;
mod watch;

use anyhow::Result;
use flotilla_cluster::inspect::query::targets;

use crate::cli::exit::{Exit, Usage};
use crate::cli::lookup;
use crate::cli::members::Members;
use crate::cli::output::print;
use args::Args;
use printer::Printer;

pub async fn run(args: Args) -> Result<Exit> {
    let targets = targets(&args.words).map_err(Usage)?;
    let printer = Printer::new(&args, &targets);
    if targets.iter().any(|target| published::Kind::of(target).is_some()) {
        return published::run(&args, &targets, &printer).await;
    }
    let mut members = Members::select(&args.members).await?;
    let scope = args.filters.scope(&args.members);
    if args.watch {
        return watch::run(members, &targets, &scope, &printer).await;
    }
    let found = lookup::find(&mut members, &targets, &scope, printer.shape()).await?;
    print(&printer.listing(&found))?;
    Ok(members.exit())
}
