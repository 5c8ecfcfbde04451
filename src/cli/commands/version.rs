//! `version`: the same line as `--version`.

use anyhow::Result;

use crate::cli::exit::Exit;
use crate::cli::output::print;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> Result<Exit> {
    print(concat!("flotilla ", env!("CARGO_PKG_VERSION"), "\n"))?;
    Ok(Exit::Success)
}
