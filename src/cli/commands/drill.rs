//! `drill`: plans as if some clusters were lost, and exits with 1 if a workload would not survive that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_core::desired::Desired;
use flotilla_core::review::drill::Domain;
use serde_json::json;

use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::git::RepoArgument;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::OfflineFlags;
use crate::cli::output::{TextOrJson, report, warn};
use crate::cli::parsers;
use crate::offline_planner::lose;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: RepoArgument,
    /// What is lost: cluster=NAME, zone=NAME, region=NAME or provider=NAME. Repeat it to lose several at once
    #[arg(long, value_name = "WHAT=NAME", required_unless_present = "each", conflicts_with = "each")]
    fail: Vec<String>,
    /// Lose each of these in turn
    #[arg(long, value_parser = parsers::failure_domain(), value_name = "WHAT")]
    each: Option<Domain>,
    #[arg(long, short, default_value = "text")]
    output: TextOrJson,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let inputs = args.offline.read(args.repo.as_str()).await?;
    let Some(desired) = inputs.desired_or_report() else { return Ok(Exit::Failure) };
    if inputs.status.is_none() {
        let advice = "check --status and --status-branch, or give --observed";
        warn("no status was found", format_args!("the drill knows no cluster's health or free room; {advice}"));
    }
    let mut planner = args.offline.planner();
    let before = planner.plan(desired, &inputs.observed).await?;
    let mut drills = Vec::new();
    for (title, lost) in losses(&args, desired)? {
        drills.push(lose(&mut planner, desired, &before, &title, &lost).await?);
    }
    let survived = drills.iter().all(|drill| drill.survived);
    args.output.print(
        || drills.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
        || json!({"formatVersion": 1, "survived": survived, "drills": drills}),
    )?;
    let is_valid = report(&inputs.problems_with(&before));
    Ok(Exit::success_if(is_valid && survived))
}

/// For each drill, its title and the clusters that are lost in it.
fn losses(args: &Args, desired: &Desired) -> Result<BTreeMap<String, BTreeSet<String>>, Usage> {
    if let Some(domain) = args.each {
        let losses = domain.losses(desired);
        if losses.is_empty() {
            return Err(Usage(format!("no Cluster has just one {domain:?}").to_lowercase()));
        }
        return Ok(losses);
    }
    let possible = Domain::all_losses(desired);
    let mut lost = BTreeSet::new();
    for loss in &args.fail {
        let Some(clusters) = possible.get(loss) else {
            let choices: Vec<_> = possible.keys().map(String::as_str).collect();
            return Err(Usage(format!("`{loss}` takes no cluster; choose from: {}", choices.join(", "))));
        };
        lost.extend(clusters.iter().cloned());
    }
    Ok(BTreeMap::from([(args.fail.join(" and "), lost)]))
}
