//! `status`: prints the last published status. The command succeeds whenever there is one, whatever the status says.

use anyhow::Result;
use flotilla_core::problem::printable;
use flotilla_core::published::{Status, Summary};
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::flags::git::RepoArgument;
use crate::cli::flags::shared::Shared;
use crate::cli::output::{print, print_json, table_if_any, titled_table};
use crate::cli::published::{StatusReader, at_commit, rollout_table};
use crate::status::{BindingRow, ClusterRow, binding_rows, cluster_rows, rollout_rows};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: RepoArgument,
    /// `observed` is a file for --observed
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    status: Shared<StatusReader>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Observed,
}

pub async fn run(args: Args) -> Result<Exit> {
    let status = args.status.read(args.repo.as_str()).await?;
    match args.output {
        Format::Text => print(&text(&status))?,
        Format::Observed => print(&status.observed_file())?,
        Format::Json => {
            let mut whole = json!(status.summary);
            whole["clusters"] = json!(status.cluster_objects());
            whole["bindings"] = json!(status.binding_objects());
            print_json(&whole)?;
        }
    }
    Ok(Exit::Success)
}

fn text(status: &Status) -> String {
    let summary = &status.summary;
    let sections = [
        printable(&format!("Fleet {}{}: {}", summary.fleet, at_commit(summary), status.state())) + "\n",
        summary.problems.iter().map(|problem| format!("{problem}\n")).collect(),
        cluster_table(status),
        rollout_table(rollout_rows(status)),
        release_table(summary),
        binding_table(status),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn cluster_table(status: &Status) -> String {
    let rows = cluster_rows(status)
        .into_iter()
        .map(|row: ClusterRow| vec![row.name, row.state.into(), row.version, row.region, row.nodes, row.applied]);
    titled_table(&["CLUSTER", "STATE", "VERSION", "REGION", "NODES", "APPLIED"], rows.collect())
}

fn release_table(summary: &Summary) -> String {
    const SHOWN_DIGEST_LENGTH: usize = "sha256:".len() + 12;
    let rows = summary.releases.iter().map(|(name, release)| {
        let digest = release.digest.chars().take(SHOWN_DIGEST_LENGTH).collect();
        vec![name.clone(), release.chart.clone(), release.version.clone(), digest]
    });
    table_if_any(&["RELEASE", "CHART", "VERSION", "DIGEST"], rows.collect())
}

fn binding_table(status: &Status) -> String {
    let rows =
        binding_rows(status).map(|row: BindingRow| vec![row.template, row.ready, row.state.into(), row.placement]);
    table_if_any(&["TEMPLATE", "READY", "STATE", "PLACEMENT"], rows.collect())
}
