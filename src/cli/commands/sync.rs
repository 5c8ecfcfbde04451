//! `sync`: reconciles until the fleet matches one revision or `--timeout` passes, and says how far it got.

use std::time::Duration;

use anyhow::Result;
use flotilla_core::api::binding::Health;
use flotilla_core::problem::{Code, Location, Problem, count, printable};
use flotilla_core::published::Status;

use crate::cli::exit::Exit;
use crate::cli::flags::common::TimeoutFlag;
use crate::cli::flags::deploy::DeployFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::output::{SPINNER, report, say};
use crate::cli::signals::stop_signal;
use crate::reconciler::{self, Round, Settings, Synced};

#[derive(clap::Args)]
pub struct Args {
    /// Also wait until everything is healthy
    #[arg(long)]
    wait: bool,
    /// Approve the deletions that the prune brake holds at this revision, and list them
    #[arg(long)]
    allow_prune: bool,
    #[command(flatten)]
    deploy: DeployFlags,
    #[command(flatten)]
    timeout: Shared<TimeoutFlag>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let settings = settings(&args)?;
    let signal = stop_signal()?;
    let stop = async { drop(tokio::time::timeout(args.timeout.duration(), signal).await) };
    SPINNER.set_message("reading the repository");
    SPINNER.enable_steady_tick(Duration::from_millis(100));
    let result = reconciler::sync(settings, args.wait, stop, |round| SPINNER.set_message(progress(round))).await;
    SPINNER.finish_and_clear();
    match result? {
        Synced::Not(problems) => Ok(Exit::success_if(report(&problems))),
        Synced::Here(round) => {
            let clusters = count(round.status.clusters.len(), "cluster");
            let work = format!("{} applied and {} pruned on {clusters}", round.applied, round.removed);
            Ok(report_outcome(&args, &round.status, &work))
        }
        Synced::By(writer, status) => {
            let work = printable(&format!("{writer} deploys this fleet, and nothing was written here"));
            Ok(report_outcome(&args, &status, &work))
        }
    }
}

fn settings(args: &Args) -> Result<Settings> {
    let repo = args.deploy.repo_settings()?;
    let access = args.deploy.members.access();
    Ok(Settings {
        repo,
        prune: args.deploy.prune_settings(args.allow_prune),
        status: args.deploy.store.options_for_reconciler(access.clone(), Duration::MAX),
        access,
        lease_duration: args.deploy.lease_duration.0,
        daemon: Default::default(),
    })
}

/// Prints the problems, and a last line that ends with `work`.
fn report_outcome(args: &Args, status: &Status, work: &str) -> Exit {
    let summary = &status.summary;
    let mut problems = summary.problems.clone();
    if args.wait && summary.synced {
        problems.extend(health_problems(status));
    }
    let has_no_error = report(&problems);
    let is_healthy_enough = summary.healthy || !args.wait;
    let is_done = has_no_error && summary.synced && is_healthy_enough;
    let outcome = if is_done && args.wait {
        "Synced and healthy"
    } else if is_done {
        "Synced"
    } else if summary.synced {
        "Synced, but not healthy in time"
    } else {
        "Not fully synced"
    };
    say(format_args!("{outcome}: {work}."));
    Exit::success_if(is_done)
}

fn progress(round: &Round) -> String {
    if !round.is_informed {
        return "connecting to the members".into();
    }
    let copies = || round.status.bindings.values().flat_map(|binding| &binding.status.aggregated_status);
    let applied = copies().filter(|copy| copy.applied).count();
    let healthy = copies().filter(|copy| copy.health == Health::Healthy).count();
    format!("{applied} of {} in place, {healthy} healthy", copies().count())
}

/// An error for each template that is applied somewhere but is not healthy there.
fn health_problems(status: &Status) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (key, binding) in status.bindings.iter() {
        let unhealthy =
            binding.status.aggregated_status.iter().filter(|copy| copy.applied && copy.health != Health::Healthy);
        let clusters: Vec<_> = unhealthy.map(|copy| copy.cluster_name.as_str()).collect();
        if !clusters.is_empty() {
            let cause = format!("{key} is not healthy on {}", clusters.join(", "));
            let hint = "look at it with kubectl, or raise --timeout";
            let problem = Problem::error(Code::Unhealthy, &Location::default(), cause, hint).about(&key.identity);
            problems.push(if let [only] = clusters[..] { problem.on(only) } else { problem });
        }
    }
    problems
}
