use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::annotations::Annotations;
use super::flags::{BrakeFlags, Common, Reach, Repo};
use super::forge::{ForgeFlags, pull_request_of_job};
use super::offline::{Reading, check_compliance, in_time, planner, read_file};
use super::output::{print, print_json, say};
use super::{Usage, Verdict};
use crate::api::problem::Problem;
use crate::load::{Desired, Loader};
use crate::member::{Api, rehearse};
use crate::plan::Plan;
use crate::review::Planner;
use crate::review::preview::{self, Action, Observation, Preview};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: Repo,
    /// The revision to compare with [default: the merge base with the deployed branch]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    #[arg(long, short, default_value = "text")]
    output: Format,
    /// Exit 1 if anything would change
    #[arg(long)]
    exit_code: bool,
    /// Also ask the members, by server-side dry run
    #[arg(long)]
    live: bool,
    /// Keep one comment on the pull request up to date
    #[arg(long)]
    comment: bool,
    /// The pull request's number [default: the CI job's]
    #[arg(long, env = "FLOTILLA_PULL_REQUEST", value_name = "N")]
    pull_request: Option<u64>,
    /// A Handlebars template for the Markdown
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    #[command(flatten)]
    annotations: Annotations,
    #[command(flatten)]
    forge: ForgeFlags,
    #[command(flatten)]
    brake: BrakeFlags,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let template = args.template.as_deref().map(|path| anyhow::Ok(String::from_utf8(read_file(path)?)?)).transpose()?;
    let pull_request =
        || args.pull_request.or_else(pull_request_of_job).ok_or(Usage("--comment needs --pull-request".into()));
    let commenting = args
        .comment
        .then(|| anyhow::Ok((pull_request()?, args.forge.connect(&common.source(&args.repo.repo)?.address)?)))
        .transpose()?;
    let mut planner = planner(common);
    let preview = preview(&args, common, &mut planner).await?;
    let markdown = || preview.markdown(template.as_deref(), planner.now);
    match args.output {
        Format::Text => print(&preview.text(has_colour(), planner.now))?,
        Format::Markdown => print(&markdown()?)?,
        Format::Json => print_json(&preview)?,
    }
    let is_valid = args.annotations.report(&preview.problems)?;
    if let Some((number, forge)) = commenting {
        let marker = format!("<!-- flotilla plan: {} -->", common.fleet);
        forge.comment(number, &marker, &markdown()?).await.context("cannot comment on the pull request")?;
        say(format_args!("The comment on pull request {number} is up to date."));
    }
    Ok(Verdict::of(is_valid && !(args.exit_code && preview.may_change_members())))
}

fn has_colour() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
    !is_set("NO_COLOR") && (is_set("CLICOLOR_FORCE") || std::io::stdout().is_terminal())
}

struct Base {
    name: String,
    /// `None` if it does not load.
    desired: Option<Desired>,
    has_approval: bool,
}

async fn read_base(args: &Args, common: &Common, reading: &Reading) -> Result<Base> {
    let (repo, named, head, scopes) =
        (args.repo.repo.clone(), args.base.clone(), reading.loaded.revision.clone(), reading.observed.scopes());
    let joined = reading.observed.joined.clone();
    let summary = reading.status.as_ref().map(|status| status.summary.clone()).unwrap_or_default();
    // Beside --rev, --branch names the deployed branch. Alone, it names what is reviewed.
    let deployed = common.branch.clone().filter(|_| common.rev.is_some()).or(summary.branch);
    in_time(common, move |common| {
        let mut source = Source::history(&common.source(&repo)?)?;
        let mut read = |named: Option<&str>| -> Result<Base> {
            let (revision, has_approval) = source.base(&head, named, deployed.as_deref())?;
            let contents = Loader::new(common.load_settings()).read(&*source.tree(&revision)?, &common.path);
            Ok(Base {
                name: revision.shown(),
                desired: Desired::assemble(&contents.joined_by(&joined), &scopes).ok(),
                has_approval,
            })
        };
        let base = read(named.as_deref())?;
        // A base that does not load was never deployed. The commit in force was.
        let in_force = summary.commit.filter(|_| base.desired.is_none()).and_then(|commit| read(Some(&commit)).ok());
        Ok(in_force.unwrap_or(base))
    })
    .await
}

async fn preview(args: &Args, common: &Common, planner: &mut Planner) -> Result<Preview> {
    let reading = Reading::new(common, &args.repo.repo).await?;
    let base = read_base(args, common, &reading).await?;
    let mut problems = reading.problems.clone();
    let base_desired = base.desired.unwrap_or_else(|| {
        problems.push(Problem::warning(
            &Default::default(),
            format!("the base {} does not load, so everything shows as new", base.name),
            "give another with --base",
        ));
        Desired::default()
    });
    let base_desired = reading.expand(common, &Arc::new(base_desired)).await?;
    let base_plan = planner.plan(&base_desired, &reading.observed).await?;
    let applied = preview::as_applied(&base_plan, reading.observed.clone());
    planner.options.brake = args.brake.brake();
    planner.options.approved_at = (base.has_approval && args.brake.trusts_trailer()).then_some(planner.now);
    let mut preview = match &reading.desired {
        // A revision that does not load changes nothing.
        None => preview::compare((&base_desired, &base_plan), (&base_desired, &base_plan), &applied),
        Some(desired) => {
            let plan = planner.plan(desired, &applied).await?;
            let plan = check_compliance(common, desired, plan).await?;
            let preview = preview::compare((&base_desired, &base_plan), (desired, &plan), &applied);
            problems.extend(plan.problems.iter().cloned());
            if args.live {
                let asking = ask_members(args, common, planner, (desired, &plan), &reading, &preview);
                problems.extend(
                    tokio::time::timeout(common.timeout.0, asking)
                        .await
                        .ok()
                        .context("the members did not answer within --timeout")?,
                );
            }
            preview
        }
    };
    let source = common.observed.as_ref().map_or(common.status_branch.clone(), |path| path.display().to_string());
    let observation = reading.status.map(|status| Observation {
        source: Some(source),
        changed_at: status.changed_at,
        commit: status.summary.commit,
    });
    let head = reading.loaded.revision.commit.map_or("The working tree".into(), |commit| commit.short_id());
    (preview.base, preview.head, preview.observation, preview.problems) =
        (base.name, head, observation.unwrap_or_default(), problems);
    Ok(preview)
}

async fn ask_members(
    args: &Args,
    common: &Common,
    planner: &Planner,
    (desired, plan): (&Desired, &Plan),
    reading: &Reading,
    preview: &Preview,
) -> Vec<Problem> {
    let (access, interpreter) = (args.reach.access(common), Arc::new(planner.interpreter(desired, &reading.observed)));
    let rehearsals = desired.clusters.iter().filter_map(|cluster| {
        let written = preview.changes.iter().filter(|change| {
            change.action <= Action::Update && change.held.is_none() && change.clusters.contains(&cluster.name)
        });
        let works: Vec<_> = written
            .map(|change| {
                (change.identity.clone(), plan.clusters[&cluster.name].orders.works[&change.identity].clone())
            })
            .collect();
        (!works.is_empty())
            .then(|| rehearse(Api::new(cluster.clone(), access.clone()), &planner.executor, &interpreter, works))
    });
    futures::future::join_all(rehearsals).await.concat()
}
