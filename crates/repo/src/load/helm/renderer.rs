//! Fetches and renders charts in the background, once for each distinct input.
//!
//! Takes the planner's [`RenderRequest`], and returns the remembered render or Pending without waiting. Once a chart
//! has been fetched, an outage of its repository adds a warning and does not take the chart away. Only Helm's
//! refusal of an input is final: any other failure is tried again, with backoff.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_core::api::release::is_release_name;
use flotilla_core::desired::{Charts, Progress, Render, RenderRequest};
use flotilla_core::digest::Digest;
use flotilla_core::problem::clipped;
use flotilla_system::jobs::{JobCache, JobOutput};
use flotilla_system::programs::ToolError;
use flotilla_system::retry::backoff;
use tokio::sync::watch;

use super::capabilities::render_for_cluster;
use super::chart::Chart;
use super::fetch::{ChartAccess, Fetcher};
use super::index_cache::{Freshness, IndexCache};
use super::job::RenderJob;
use super::render::render_release;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Makes the first wait a second or two, since a try can cost the download of an index.
const SKIPPED_DOUBLINGS: u32 = 3;
const FETCHES_AT_ONCE: usize = 8;

#[derive(Clone)]
struct Answer<T> {
    progress: Progress<T>,
    failures_in_a_row: u32,
}

#[derive(Clone)]
pub struct ChartRenderer {
    access: Arc<ChartAccess>,
    indexes: Arc<IndexCache>,
    /// Charts and renders have a queue each, so that a stalled fetch delays no render.
    charts: JobCache<Digest, Answer<Arc<Chart>>>,
    renders: JobCache<Digest, Answer<Arc<Render>>>,
    progress: watch::Sender<()>,
}

impl ChartRenderer {
    pub fn new(access: ChartAccess) -> Self {
        let progress = watch::Sender::new(());
        let renders_at_once = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
        Self {
            access: Arc::new(access),
            indexes: Arc::default(),
            charts: JobCache::with_concurrency(FETCHES_AT_ONCE, progress.clone()),
            renders: JobCache::with_concurrency(renders_at_once, progress.clone()),
            progress,
        }
    }

    /// Changes when asking again may give another answer.
    pub fn progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    /// Drops what nobody has asked for since the last call.
    pub fn forget_unused(&self) {
        self.indexes.forget_old();
        self.charts.forget_unused();
        self.renders.forget_unused();
    }

    fn chart(&self, request: &RenderRequest) -> Progress<Arc<Chart>> {
        let folder = request.release.folder.clone();
        let remote = request.spec.chart.clone();
        let interval = request.spec.interval.0;
        let key = match &folder {
            Some(folder) => folder.digest,
            None => Digest::of(&(&remote, interval)),
        };
        let access = self.access.clone();
        let indexes = self.indexes.clone();
        let freshness = Freshness { asked_at: Instant::now(), interval };
        get_or_start(&self.charts, key, LONGEST_WAIT.min(interval), move || {
            let prepared = Chart::prepare(folder, &remote, &Fetcher { access: &access, indexes: &indexes, freshness });
            let mut chart = prepared.map_err(|error| clipped(&format!("{error:#}"), 700))?;
            let expires_after = chart.uses_version_range.then_some(interval);
            let refresh_error = chart.refresh_error.take();
            Ok(JobOutput { answer: Progress::Done(Arc::new(chart), refresh_error), expires_after })
        })
    }

    fn rendered(&self, job: RenderJob) -> Progress<Arc<Render>> {
        get_or_start(&self.renders, job.cache_key(), LONGEST_WAIT, move || {
            let answer = match render_release(&job) {
                Ok(render) => Progress::Done(Arc::new(render), None),
                Err(refusal @ ToolError::Refused(_)) => Progress::Failed(refusal.brief()),
                Err(unavailable) => return Err(unavailable.brief()),
            };
            Ok(JobOutput { answer, expires_after: None })
        })
    }
}

impl Charts for ChartRenderer {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>> {
        // Helm's messages have paths from the chart's top. The chart is named here, outside the caches, because equal
        // charts in two folders share their answers.
        let written = &request.spec.chart;
        let chart_name = if written.path.is_empty() { &written.name } else { &written.path };
        let with_chart = |cause: String| format!("chart {chart_name}: {cause}");
        let (chart, refresh_error) = match self.chart(request) {
            Progress::Done(chart, refresh_error) => (chart, refresh_error),
            // Every fetch is tried again, but the fault may well be the release's, such as a version that does not exist.
            Progress::Failed(cause) | Progress::Interrupted(cause) => {
                return Progress::Failed(if written.path.is_empty() { cause } else { with_chart(cause) });
            }
            Progress::Pending => return Progress::Pending,
        };
        let job = match job_for(request, chart) {
            Ok(job) => job,
            Err(cause) => return Progress::Failed(cause),
        };
        match render_for_cluster(job, request, |job| self.rendered(job)) {
            Progress::Done(render, _) => Progress::Done(render, refresh_error),
            Progress::Failed(cause) => Progress::Failed(with_chart(cause)),
            Progress::Interrupted(cause) => Progress::Interrupted(cause),
            Progress::Pending => Progress::Pending,
        }
    }
}

/// Runs blocking `work` if `key` needs it. An `Err` is tried again, and meanwhile an earlier result stays in use.
fn get_or_start<T: Clone + Send + 'static>(
    cache: &JobCache<Digest, Answer<T>>,
    key: Digest,
    longest_wait: Duration,
    work: impl FnOnce() -> Result<JobOutput<Progress<T>>, String> + Send + 'static,
) -> Progress<T> {
    let answer = cache.get(key, |previous| async move {
        let started_at = Instant::now();
        let cause = match tokio::task::spawn_blocking(work).await {
            Ok(Ok(JobOutput { answer: progress, expires_after })) => {
                return JobOutput { answer: Answer { progress, failures_in_a_row: 0 }, expires_after };
            }
            Ok(Err(cause)) => cause,
            Err(panic) => panic.to_string(),
        };
        let failures_in_a_row = previous.as_ref().map_or(0, |previous| previous.failures_in_a_row) + 1;
        let progress = match previous.map(|previous| previous.progress) {
            Some(Progress::Done(earlier, _)) => Progress::Done(earlier, Some(cause)),
            _ => Progress::Interrupted(cause),
        };
        // Work that runs into its deadline must leave its place in the queue to others for a while.
        let wait = backoff(failures_in_a_row + SKIPPED_DOUBLINGS, longest_wait).max(started_at.elapsed());
        JobOutput { answer: Answer { progress, failures_in_a_row }, expires_after: Some(wait.min(longest_wait)) }
    });
    answer.map_or(Progress::Pending, |answer| answer.progress)
}

fn job_for(request: &RenderRequest, chart: Arc<Chart>) -> Result<RenderJob, String> {
    let spec = request.spec.clone();
    let template = &request.release.template;
    let name = spec.release_name.clone().unwrap_or_else(|| template.identity.name.to_string());
    if !is_release_name(&name) {
        return Err("its name is too long for Helm; set spec.releaseName".into());
    }
    let namespace = spec.target_namespace.clone().unwrap_or_else(|| template.identity.namespace.to_string());
    Ok(RenderJob { chart, name, namespace, spec, vault: template.vault.clone(), capabilities: None })
}
