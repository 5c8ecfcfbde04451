//! The background job that works out what trailers and earlier approvals cover at the active commit.
//!
//! Returns one grant for each. One that cannot be checked covers nothing, and is spent all the same.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flotilla_cluster::client::Access;
use flotilla_core::api::approval::Approval;
use flotilla_core::plan::Grant;
use flotilla_core::problem::{printable, short_commit};
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_system::tasks::{Background, Step};
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_blocking;

use super::coverage::Coverage;
use super::revisions::Revisions;
use super::settings::RepoSettings;
use super::state::approvals::ApprovalCheck;
use crate::offline_planner::Planner;

/// For the charts and scripts of one commit.
const PLAN_DEADLINE: Duration = Duration::from_secs(300);

/// Runs one check at a time.
pub struct ApprovalChecker {
    repo: Arc<RepoSettings>,
    access: Arc<Access>,
    finished: Arc<Notify>,
    running: Option<RunningCheck>,
}

struct RunningCheck {
    result: oneshot::Receiver<Vec<Grant>>,
    _task: Background,
}

impl ApprovalChecker {
    /// `finished` is notified when there is a result to take.
    pub fn new(repo: Arc<RepoSettings>, access: Arc<Access>, finished: Arc<Notify>) -> Self {
        Self { repo, access, finished, running: None }
    }

    pub fn start(&mut self, check: ApprovalCheck) {
        let (sender, result) = oneshot::channel();
        let repo = self.repo.clone();
        let access = self.access.clone();
        let finished = self.finished.clone();
        let task = Background::spawn(async move {
            let _step = Step::begin("checking an approval");
            let grants = spawn_blocking(move || run(&check, &repo, &access)).await;
            let _ = sender.send(grants.expect("checking does not panic"));
            finished.notify_one();
        });
        self.running = Some(RunningCheck { result, _task: task });
    }

    pub fn take_result(&mut self) -> Option<Vec<Grant>> {
        let grants = self.running.as_mut()?.result.try_recv().ok()?;
        self.running = None;
        Some(grants)
    }
}

/// Blocks.
fn run(check: &ApprovalCheck, repo: &RepoSettings, access: &Access) -> Vec<Grant> {
    let mut coverage = check.may_delete.then(|| open_coverage(check, repo, access));
    let mut grants = Vec::new();
    for commit in &check.trailers {
        let id = commit.to_string();
        let by = format!("the trailer of {}", short_commit(&id));
        let empty = Grant::of_trailer(&id, Approval::new(&check.tip, &by, Default::default(), Vec::new()));
        grants.push(covered_or(empty, &mut coverage, |coverage| {
            coverage.of_trailer(*commit, &check.drifted_releases, &check.shown)
        }));
    }
    for grant in &check.grants {
        let mut empty = grant.clone();
        empty.approval.deletions.clear();
        grants.push(covered_or(empty, &mut coverage, |coverage| coverage.carried(grant.clone())));
    }
    grants
}

fn open_coverage(check: &ApprovalCheck, repo: &RepoSettings, access: &Access) -> Result<Coverage> {
    let revisions = Revisions::open(&repo.source, &repo.load, &repo.path, &access.fleet, None)?;
    let mut planner = Planner::new(&access.fleet, access.credentials.allowed.clone(), PLAN_DEADLINE);
    planner.options = check.options.clone();
    let tip = check.tip.parse().ok().context("the folder has changed since")?;
    let renderer = ChartRenderer::new(repo.charts.clone());
    Ok(Coverage::new(revisions, &check.branch, tip, planner, renderer, check.observed.clone()))
}

/// What `work_out` finds. Returns `empty` if that fails, or if there is no `coverage` because nothing is to be deleted.
fn covered_or(
    empty: Grant,
    coverage: &mut Option<Result<Coverage>>,
    work_out: impl FnOnce(&mut Coverage) -> Result<Grant>,
) -> Grant {
    let result = match coverage {
        None => return empty,
        Some(Ok(coverage)) => work_out(coverage),
        Some(Err(error)) => Err(anyhow!("{error:#}")),
    };
    result.unwrap_or_else(|error| {
        let message = format!("the approval by {} does not count: {error:#}", empty.approval.by);
        tracing::warn!(hint = "approve again", "{}", printable(&message));
        empty
    })
}
