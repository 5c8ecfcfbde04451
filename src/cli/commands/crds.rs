//! `crds`: prints the definitions of the status objects.

use anyhow::Result;

use crate::cli::exit::Exit;
use crate::cli::output::print;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> Result<Exit> {
    print(&crate::status::crd::definitions())?;
    Ok(Exit::Success)
}
