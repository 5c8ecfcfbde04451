//! What the commands that ask no member share: reading a revision and the last observation, and planning from the two.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use flotilla_core::desired::Desired;
use flotilla_core::plan::{Observed, Plan};
use flotilla_core::problem::{Code, Location, Problem, clipped};
use flotilla_core::published::Status;
use flotilla_core::time::Timestamp;
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_repo::load::read_observed;
use flotilla_repo::source::FolderTree;

use super::deadline::blocking_within;
use super::flags::common::TimeoutFlag;
use super::flags::loading::ChartFlags;
use super::flags::shared::Shared;
use super::flags::status_store::{ObservedFlag, StoreFlags};
use super::output::report;
use super::published::read_status;
use super::repository::{RepoReader, read_file};
use crate::offline_planner::Planner;
use crate::reconciler::Loaded;
use crate::status::StoreOptions;

#[derive(clap::Args, Clone)]
pub struct OfflineFlags {
    #[command(flatten)]
    pub reader: Shared<RepoReader>,
    #[command(flatten)]
    charts: Shared<ChartFlags>,
    #[command(flatten)]
    pub store: Shared<StoreFlags>,
    #[command(flatten)]
    pub observed: Shared<ObservedFlag>,
    #[command(flatten)]
    pub timeout: Shared<TimeoutFlag>,
}

/// A revision and an observation, as far as they could be read.
pub struct PlanInputs {
    pub loaded: Loaded,
    pub status: Option<Status>,
    pub observed: Observed,
    /// `None` if the revision or the observation has an error, which is then in `problems`.
    pub desired: Option<Arc<Desired>>,
    pub problems: Vec<Problem>,
    pub renderer: ChartRenderer,
}

impl OfflineFlags {
    pub fn planner(&self) -> Planner {
        Planner::new(self.reader.fleet.id(), self.reader.git.endpoints.allow_list(), self.timeout.duration())
    }

    /// Reads `repo` and its status, and renders its charts.
    pub async fn read(&self, repo: &str) -> Result<PlanInputs> {
        self.read_with_store(repo, self.store.options()).await
    }

    pub async fn read_with_store(&self, repo: &str, store: StoreOptions) -> Result<PlanInputs> {
        let flags = self.clone();
        let repo = repo.to_owned();
        let renderer = ChartRenderer::new(self.charts.access(self.reader.git.state.folder().ok()));
        let read = move || flags.read_unrendered(&repo, &store, renderer);
        let mut inputs = blocking_within(self.timeout.duration(), read).await?;
        if let Some(unrendered) = &inputs.desired {
            let rendered = self.render_charts(unrendered, &inputs).await?;
            if let Some(status) = &inputs.status {
                inputs.problems.extend(other_helm_warning(&rendered, status));
            }
            inputs.desired = Some(rendered);
        }
        Ok(inputs)
    }

    fn read_unrendered(&self, repo: &str, store: &StoreOptions, renderer: ChartRenderer) -> Result<PlanInputs> {
        let loaded = self.reader.read_blocking(repo)?;
        let mut problems = Vec::new();
        let status = match self.observed.path() {
            Some(path) => Some(read_observation(path, &mut problems)?),
            None => read_status(&self.reader.git, store, repo, &mut problems)?,
        };
        let observed = status.as_ref().map(Status::observed).unwrap_or_default();
        let desired = match loaded.assemble(&observed) {
            Err(errors) => {
                problems.extend(errors);
                None
            }
            Ok(_) if problems.iter().any(Problem::is_error) => None,
            Ok(desired) => {
                problems.extend(desired.problems.clone());
                Some(Arc::new(desired))
            }
        };
        Ok(PlanInputs { loaded, status, observed, desired, problems, renderer })
    }

    /// Waits until every chart is rendered, or has failed to.
    pub async fn render_charts(&self, unrendered: &Arc<Desired>, inputs: &PlanInputs) -> Result<Arc<Desired>> {
        self.planner().expand(unrendered, &inputs.observed, &inputs.renderer).await
    }

    /// Adds what schemas and admission policies say to the plan's problems.
    pub async fn check_compliance(&self, desired: &Arc<Desired>, mut plan: Plan) -> Result<Plan> {
        let desired = desired.clone();
        blocking_within(self.timeout.duration(), move || {
            plan.problems.extend(flotilla_core::review::compliance(&desired, &plan));
            Ok(plan)
        })
        .await
    }
}

/// Another version of Helm can render other objects, and a preview would then not be what happens.
fn other_helm_warning(rendered: &Desired, status: &Status) -> Option<Problem> {
    let own = rendered.helm_version()?;
    let published = &status.summary.helm_version;
    if published.is_empty() || published == own {
        return None;
    }
    let cause = format!("charts are rendered with Helm {own} here, but are deployed with {}", clipped(published, 40));
    let hint = "the objects may differ; use the same Flotilla, or name that Helm in FLOTILLA_HELM";
    Some(Problem::warning(Code::ChartWarning, &Location::default(), cause, hint))
}

/// Reads the file or folder that `--observed` names.
fn read_observation(path: &Path, problems: &mut Vec<Problem>) -> Result<Status> {
    let mut status = Status::default();
    if path.is_dir() {
        status = read_observed(&FolderTree::new(path), problems);
    } else {
        status.read_file(&path.to_string_lossy(), &read_file(path)?, problems);
    }
    status.changed_at = path.metadata()?.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
    Ok(status)
}

impl PlanInputs {
    /// The revision, or `None` after printing why it does not load.
    pub fn desired_or_report(&self) -> Option<&Arc<Desired>> {
        if self.desired.is_none() {
            report(&self.problems);
        }
        self.desired.as_ref()
    }

    pub fn problems_with(&self, plan: &Plan) -> Vec<Problem> {
        [&self.problems[..], &plan.problems].concat()
    }
}
