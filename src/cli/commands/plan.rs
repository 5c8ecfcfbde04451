//! `plan`: plans a base revision and the head under review, and prints how each cluster would change.
//!
//! The head is planned as if the base had been applied in full. No member is asked, except with `--live`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use flotilla_cluster::applier::dry_run;
use flotilla_cluster::client::Api;
use flotilla_core::desired::Desired;
use flotilla_core::plan::{Grant, Observed, Plan};
use flotilla_core::problem::{Code, Problem, printable};
use flotilla_core::review::preview::{self, Action, Observation, Preview};
use flotilla_repo::load::Loader;
use flotilla_repo::source::{Address, CommitId, Source, SourceOptions};
use futures::future::join_all;

use crate::cli::deadline::blocking_within;
use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::annotations::AnnotationFlags;
use crate::cli::flags::brake::BrakeFlags;
use crate::cli::flags::forge::{ForgeFlags, pull_request_of_job};
use crate::cli::flags::git::RepoArgument;
use crate::cli::flags::reach::ReconcilerAccessFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::{OfflineFlags, PlanInputs};
use crate::cli::output::{print, print_json, say};
use crate::cli::repository::read_file;
use crate::forge::Forge;
use crate::offline_planner::Planner;
use crate::reconciler::Coverage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: RepoArgument,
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
    annotations: AnnotationFlags,
    #[command(flatten)]
    forge: ForgeFlags,
    #[command(flatten)]
    brake: BrakeFlags,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
    #[command(flatten)]
    members: ReconcilerAccessFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

struct PullRequest {
    number: u64,
    forge: Forge,
}

pub async fn run(args: Args) -> Result<Exit> {
    let template = match &args.template {
        Some(path) => Some(String::from_utf8(read_file(path)?)?),
        None => None,
    };
    // A mistake in the forge's flags should show before the slow work.
    let pull_request = if args.comment { Some(find_pull_request(&args)?) } else { None };
    let mut planner = args.offline.planner();
    let preview = preview(&args, &mut planner).await?;
    let markdown = || preview.markdown(template.as_deref(), planner.now);
    match args.output {
        Format::Text => print(&preview.text(has_colour(), planner.now))?,
        Format::Markdown => print(&markdown()?)?,
        Format::Json => print_json(&preview)?,
    }
    let is_valid = args.annotations.report(&preview.problems)?;
    if let Some(PullRequest { number, forge }) = pull_request {
        let marker = format!("<!-- flotilla plan: {} -->", args.offline.reader.fleet.id());
        forge.comment(number, &marker, &markdown()?).await.context("cannot comment on the pull request")?;
        say(format_args!("The comment on pull request {number} is up to date."));
    }
    let has_unwanted_changes = args.exit_code && preview.may_change_members();
    Ok(Exit::success_if(is_valid && !has_unwanted_changes))
}

fn find_pull_request(args: &Args) -> Result<PullRequest> {
    let number = args.pull_request.or_else(pull_request_of_job).ok_or(Usage::new("--comment needs --pull-request"))?;
    let forge = args.forge.connect(&args.offline.reader.git.source(args.repo.as_str())?.address)?;
    Ok(PullRequest { number, forge })
}

fn has_colour() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
    !is_set("NO_COLOR") && (is_set("CLICOLOR_FORCE") || std::io::stdout().is_terminal())
}

async fn preview(args: &Args, planner: &mut Planner) -> Result<Preview> {
    let head = args.offline.read(args.repo.as_str()).await?;
    let base = read_base(args, &head).await?;
    let mut problems = head.problems.clone();
    if base.desired.is_none() {
        let cause = format!("the base {} does not load, so everything shows as new", base.name);
        problems.push(Problem::warning(Code::BaseUnavailable, &Default::default(), cause, "give another with --base"));
    }
    let base_desired = args.offline.render_charts(&Arc::new(base.desired.unwrap_or_default()), &head).await?;
    let base_plan = planner.plan(&base_desired, &head.observed).await?;
    let applied = preview::as_applied(&base_plan, head.observed.clone());

    planner.options.brake = args.brake.brake();
    if !base.approving_commits.is_empty() {
        planner.options.grants = trailer_grants(args, base.approving_commits, base.tip, &head, &applied).await?;
    }
    let mut preview = match &head.desired {
        // A revision that does not load changes nothing.
        None => preview::compare((&base_desired, &base_plan), (&base_desired, &base_plan), &applied),
        Some(desired) => {
            let plan = planner.plan(desired, &applied).await?;
            let plan = args.offline.check_compliance(desired, plan).await?;
            let preview = preview::compare((&base_desired, &base_plan), (desired, &plan), &applied);
            problems.extend(plan.problems.iter().cloned());
            if args.live {
                problems.extend(dry_run_on_members(args, planner, desired, &head.observed, &plan, &preview).await?);
            }
            preview
        }
    };
    preview.base = base.name;
    preview.head = head.loaded.revision.commit.as_ref().map_or("The working tree".into(), |commit| commit.short_id());
    preview.observation = observation(args, &head);
    preview.problems = problems;
    Ok(preview)
}

/// Where the members' state was read from, and how old it is.
fn observation(args: &Args, head: &PlanInputs) -> Observation {
    let Some(status) = &head.status else { return Observation::default() };
    let source = match args.offline.observed.path() {
        Some(path) => path.display().to_string(),
        None => args.offline.store.options().branch().into(),
    };
    Observation { source: Some(source), changed_at: status.changed_at, commit: status.summary.commit.clone() }
}

/// The revision that the head is compared with, and the history between the two.
struct Base {
    name: String,
    /// `None` if the base does not load.
    desired: Option<Desired>,
    /// The commit that is reviewed, or that the working tree has checked out.
    tip: CommitId,
    /// The commits from the base to `tip` with the trailer `Flotilla-Prune: approve`, if trailers are trusted.
    approving_commits: Vec<CommitId>,
}

async fn read_base(args: &Args, head: &PlanInputs) -> Result<Base> {
    let reader = args.offline.reader.clone();
    let repo = args.repo.as_str().to_owned();
    let named_base = args.base.clone();
    let trusts_trailer = args.brake.trusts_trailer();
    let head_revision = head.loaded.revision.clone();
    let scopes = head.observed.scopes();
    let joined = head.observed.joined.clone();
    let summary = head.status.as_ref().map(|status| status.summary.clone()).unwrap_or_default();
    let deployed_branch = reader.git.deployed_branch().or(summary.branch);
    let active_commit = summary.commit;

    blocking_within(args.offline.timeout.duration(), move || {
        let mut source = Source::history(&reader.git.source(&repo)?)?;
        let mut read = |rev: Option<&str>| -> Result<Base> {
            let (revision, tip) = source.base(&head_revision, rev, deployed_branch.as_deref())?;
            let contents =
                Loader::new(reader.load.settings()).read(&*source.tree(&revision)?, reader.git.path.folder());
            let desired = Desired::assemble(&contents.joined_by(&joined), &scopes).ok();
            let mut approving_commits = Vec::new();
            if trusts_trailer {
                let synced = Vec::from_iter(revision.commit.as_ref().map(|commit| commit.id));
                let git = source.git().context("not a Git repository")?;
                approving_commits = git.approving_commits(tip, &synced, source.signers())?;
            }
            Ok(Base { name: revision.shown(), desired, tip, approving_commits })
        };
        let base = read(named_base.as_deref())?;
        // A base that does not load was never deployed. The active commit was.
        if base.desired.is_none()
            && let Some(commit) = &active_commit
            && let Ok(active) = read(Some(commit))
        {
            return Ok(active);
        }
        Ok(base)
    })
    .await
}

/// What the trailers of `commits` approve, by the rules that the reconciler follows.
async fn trailer_grants(
    args: &Args,
    commits: Vec<CommitId>,
    tip: CommitId,
    head: &PlanInputs,
    applied: &Observed,
) -> Result<Vec<Grant>> {
    let offline = args.offline.clone();
    let repo = args.repo.as_str().to_owned();
    let brake = args.brake.brake();
    let renderer = head.renderer.clone();
    let applied = applied.clone();

    blocking_within(args.offline.timeout.duration(), move || {
        let source = offline.reader.git.source(&repo)?;
        // Trailers are in commits, so a working tree is read through its Git repository.
        let address = match source.address {
            Address::Folder(folder) => Address::Local(folder),
            other => other,
        };
        let revisions = offline.reader.open(&SourceOptions { address, ..source })?;
        let mut planner = offline.planner();
        planner.options.brake = brake;
        let mut coverage = Coverage::new(revisions, "", tip, planner, renderer, applied);
        let mut grants = Vec::new();
        for id in commits {
            match coverage.of_trailer(id, &Default::default(), &[]) {
                Ok(grant) => grants.push(grant),
                Err(error) => say(printable(&format!("warning: the trailer of {id} does not count: {error:#}"))),
            }
        }
        Ok(grants)
    })
    .await
}

/// Sends each create and update in `preview` to its members as a dry run, and returns what they object to.
async fn dry_run_on_members(
    args: &Args,
    planner: &Planner,
    desired: &Desired,
    observed: &Observed,
    plan: &Plan,
    preview: &Preview,
) -> Result<Vec<Problem>> {
    let access = args.members.access();
    let interpreter = Arc::new(planner.interpreter(desired, observed));
    let mut dry_runs = Vec::new();
    for cluster in &desired.clusters {
        let mut works = Vec::new();
        for change in &preview.changes {
            let is_write = change.action <= Action::Update && change.held.is_none();
            if is_write && change.clusters.contains(&cluster.name) {
                let work = &plan.clusters[&cluster.name].work_set.works[&change.identity];
                works.push((change.identity.clone(), work.as_ref().clone()));
            }
        }
        if !works.is_empty() {
            dry_runs.push(dry_run(Api::new(cluster.clone(), access.clone()), &planner.executor, &interpreter, works));
        }
    }
    let answers = tokio::time::timeout(args.offline.timeout.duration(), join_all(dry_runs)).await;
    Ok(answers.ok().context("the members did not answer within --timeout")?.concat())
}
