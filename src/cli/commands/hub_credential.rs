//! `hub-credential`: the credential plugin that kubectl runs when `exec` or `describe` sends it through the hub.

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::flags::hub::HubOrLocalFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::kubectl::CREDENTIAL_API;
use crate::cli::output::print_json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Shared<HubOrLocalFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let token = args.hub.access()?.own_token()?.context("set FLOTILLA_HUB_TOKEN, or give --hub-token-file")?;
    print_json(&json!({"apiVersion": CREDENTIAL_API, "kind": "ExecCredential", "status": {"token": token}}))?;
    Ok(Exit::Success)
}
