//! `validate`: loads and plans the repository with no cluster, and reports every problem.

use anyhow::Result;
use flotilla_core::problem::count;

use crate::cli::exit::Exit;
use crate::cli::flags::annotations::AnnotationFlags;
use crate::cli::flags::git::RepoArgument;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::OfflineFlags;
use crate::cli::output::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: RepoArgument,
    #[command(flatten)]
    annotations: AnnotationFlags,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let inputs = args.offline.read(args.repo.as_str()).await?;
    let Some(desired) = &inputs.desired else {
        return Ok(Exit::success_if(args.annotations.report(&inputs.problems)?));
    };
    let plan = args.offline.planner().plan(desired, &inputs.observed).await?;
    let plan = args.offline.check_compliance(desired, plan).await?;
    let is_valid = args.annotations.report(&inputs.problems_with(&plan))?;
    if is_valid {
        let templates = count(desired.templates.len(), "template");
        let works: usize = plan.clusters.values().map(|cluster| cluster.work_set.works.len()).sum();
        let objects = count(works, "object");
        let clusters = count(plan.clusters.len(), "cluster");
        say(format_args!("Valid: {templates}, giving {objects} on {clusters}."));
    }
    Ok(Exit::success_if(is_valid))
}
