//! What the commands that touch no cluster share: loading a revision and an observation, and planning from them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::flags::Common;
use super::output::report;
use crate::api::problem::Problem;
use crate::api::time::Timestamp;
use crate::load::helm::Workshop;
use crate::load::{Desired, yaml};
use crate::plan::{self, Observed, Plan};
use crate::reconciler::{Loaded, Revisions};
use crate::review::Planner;
use crate::source::{FolderTree, Tree};
use crate::status::{Status, Store, read_observed};

/// Runs blocking work within `--timeout`.
pub async fn in_time<T: Send + 'static>(
    common: &Common,
    work: impl FnOnce(&Common) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (deadline, common) = (common.timeout.0, common.clone());
    let done = tokio::time::timeout(deadline, tokio::task::spawn_blocking(move || work(&common))).await;
    done.ok()
        .with_context(|| format!("the repository was not read and checked within {deadline:?}; raise --timeout"))??
}

pub fn read_revision(common: &Common, repo: &str) -> Result<Loaded> {
    Revisions::open(&common.source(repo)?, &common.load_settings(), &common.path, &common.fleet, None)?
        .next()?
        .context("no revision")
}

pub fn published(common: &Common, repo: &str, problems: &mut Vec<Problem>) -> Result<Option<Status>> {
    Store::open(&common.source(repo)?, &common.path, &common.store(common.own_access().into()))?
        .read_for_review(problems)
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let read = FolderTree::new(Path::new("")).read(&path.to_string_lossy(), None, yaml::FILE_LIMIT);
    read.with_context(|| format!("cannot read {}", path.display()))
}

fn observation(common: &Common, repo: &str, problems: &mut Vec<Problem>) -> Result<Option<Status>> {
    let Some(path) = &common.observed else { return published(common, repo, problems) };
    let mut status = Status::default();
    match path.is_dir() {
        true => status = read_observed(&FolderTree::new(path), problems),
        false => status.read_file(&path.to_string_lossy(), &read_file(path)?, problems),
    }
    status.changed_at = path.metadata()?.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
    Ok(Some(status))
}

/// A revision and an observation, as far as they could be read.
pub struct Reading {
    pub loaded: Loaded,
    pub status: Option<Status>,
    pub observed: Observed,
    /// `None` if `problems` has an error.
    pub desired: Option<Arc<Desired>>,
    pub problems: Vec<Problem>,
    workshop: Workshop,
}

impl Reading {
    pub async fn new(common: &Common, repo: &str) -> Result<Self> {
        let (repo, workshop) = (repo.to_owned(), Workshop::new(common.chart_access()));
        let mut reading = in_time(common, move |common| {
            let (loaded, mut problems) = (read_revision(common, &repo)?, Vec::new());
            let status = observation(common, &repo, &mut problems)?;
            let observed = status.as_ref().map(Status::observed).unwrap_or_default();
            let desired = loaded.assemble(&observed).map_err(|refusal| problems.extend(refusal)).ok();
            let desired = desired.filter(|_| !problems.iter().any(Problem::is_error)).map(Arc::new);
            problems.extend(desired.iter().flat_map(|desired| desired.problems.clone()));
            Ok(Self { loaded, status, observed, desired, problems, workshop })
        })
        .await?;
        if let Some(written) = &reading.desired {
            reading.desired = Some(reading.expand(common, written).await?);
        }
        Ok(reading)
    }

    /// Waits until every chart is rendered, or has failed to.
    pub async fn expand(&self, common: &Common, written: &Arc<Desired>) -> Result<Arc<Desired>> {
        let mut progress = self.workshop.progress();
        let rendering = async {
            loop {
                let desired = plan::expand(written, &self.observed, &self.workshop, false);
                if !desired.is_rendering() || progress.changed().await.is_err() {
                    return desired;
                }
            }
        };
        tokio::time::timeout(common.timeout.0, rendering)
            .await
            .ok()
            .context("the charts were not rendered within --timeout")
    }

    /// The revision, or `None` after printing why it does not load.
    pub fn desired_or_report(&self) -> Option<&Desired> {
        self.desired.as_deref().or_else(|| (report(&self.problems), None).1)
    }

    pub fn problems_with(&self, plan: &Plan) -> Vec<Problem> {
        [&self.problems[..], &plan.problems].concat()
    }
}

pub fn planner(common: &Common) -> Planner {
    Planner::new(&common.fleet, common.allowed(), common.timeout.0)
}

/// Adds what schemas and admission policies say to the plan's problems.
pub async fn check_compliance(common: &Common, desired: &Arc<Desired>, mut plan: Plan) -> Result<Plan> {
    let desired = desired.clone();
    in_time(common, move |_| {
        plan.problems.extend(crate::review::compliance(&desired, &plan));
        Ok(plan)
    })
    .await
}
