use anyhow::{Context, Result};
use serde_json::json;

use super::Verdict;
use super::flags::{Common, Repo};
use super::offline::{in_time, published};
use super::output::{print, print_json, report};
use crate::api::problem::{printable, short_commit};
use crate::review::table;
use crate::status::{BindingRow, ClusterRow, Status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: Repo,
    /// `observed` is a file for --observed
    #[arg(long, short, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Observed,
}

pub async fn read(common: &Common, repo: String) -> Result<Status> {
    let read = move |common: &Common| {
        let mut warnings = Vec::new();
        let status = published(common, &repo, &mut warnings);
        report(&warnings);
        status?
            .with_context(|| format!("the fleet `{}` has published no status; run `flotilla sync` first", common.fleet))
    };
    in_time(common, read).await
}

/// Succeeds whenever there is a status to print, whatever it says.
pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let status = read(common, args.repo.repo).await?;
    match args.output {
        Format::Text => print(&text(&status))?,
        Format::Observed => print(&status.observed_file())?,
        Format::Json => {
            let mut whole = json!(status.summary);
            (whole["clusters"], whole["bindings"]) = (json!(status.cluster_objects()), json!(status.binding_objects()));
            print_json(&whole)?
        }
    }
    Ok(Verdict::Fine)
}

fn text(status: &Status) -> String {
    let summary = &status.summary;
    let commit =
        summary.commit.as_ref().map(|id| format!(" at {} ({})", short_commit(id), summary.subject)).unwrap_or_default();
    let head = |titles: &[&str]| titles.iter().map(ToString::to_string).collect::<Vec<_>>();
    let mut clusters = vec![head(&["CLUSTER", "STATE", "VERSION", "REGION", "NODES", "APPLIED"])];
    clusters.extend(status.cluster_rows().into_iter().map(
        |ClusterRow { name, state, version, region, nodes, applied }| {
            vec![name, state.into(), version, region, nodes, applied]
        },
    ));
    let mut bindings = vec![head(&["TEMPLATE", "READY", "STATE", "PLACEMENT"])];
    bindings.extend(
        status
            .binding_rows()
            .map(|BindingRow { template, ready, state, placement, .. }| vec![template, ready, state.into(), placement]),
    );
    let mut releases = vec![head(&["RELEASE", "CHART", "VERSION", "DIGEST"])];
    releases.extend(summary.releases.iter().map(|(name, resolved)| {
        vec![name.clone(), resolved.chart.clone(), resolved.version.clone(), resolved.digest.chars().take(19).collect()]
    }));
    let sections = [
        printable(&format!("Fleet {}{commit}: {}", summary.fleet, status.state())) + "\n",
        summary.problems.iter().map(|problem| format!("{problem}\n")).collect(),
        table("", &clusters),
        super::rollout::rollout_table(status.rollout_rows()),
        if releases.len() > 1 { table("", &releases) } else { String::new() },
        if bindings.len() > 1 { table("", &bindings) } else { String::new() },
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}
