//! Fetches and renders charts in the background, once for each distinct input.
//!
//! Takes the planner's [`RenderRequest`], and returns the remembered render or Pending without waiting. Once a chart
//! has been fetched, an outage of its repository adds a warning and does not take the chart away.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::release::is_release_name;
use flotilla_core::desired::{Charts, Progress, Render, RenderRequest};
use flotilla_core::digest::Digest;
use flotilla_core::problem::clipped;
use flotilla_system::jobs::{JobCache, JobOutput};
use flotilla_system::programs::ToolError;
use tokio::sync::watch;

use super::capabilities::render_for_cluster;
use super::chart::Chart;
use super::fetch::ChartAccess;
use super::job::RenderJob;
use super::render::render_release;

const RETRY_AFTER: Duration = Duration::from_secs(15);
const FETCHES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct ChartRenderer {
    access: Arc<ChartAccess>,
    /// Charts and renders have a queue each, so that a stalled fetch delays no render.
    charts: JobCache<Digest, Progress<Arc<Chart>>>,
    renders: JobCache<Digest, Progress<Arc<Render>>>,
    progress: watch::Sender<()>,
}

impl ChartRenderer {
    pub fn new(access: ChartAccess) -> Self {
        let progress = watch::Sender::new(());
        let renders_at_once = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
        Self {
            access: Arc::new(access),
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
        get_or_start(&self.charts, key, move || match Chart::prepare(folder, &remote, &access) {
            Ok(mut chart) => {
                let expires_after = chart.uses_version_range.then_some(interval);
                let refresh_error = chart.refresh_error.take();
                JobOutput { answer: Progress::Done(Arc::new(chart), refresh_error), expires_after }
            }
            Err(error) => JobOutput {
                answer: Progress::Failed(clipped(&format!("{error:#}"), 700)),
                expires_after: Some(RETRY_AFTER.min(interval)),
            },
        })
    }

    fn rendered(&self, job: RenderJob) -> Progress<Arc<Render>> {
        get_or_start(&self.renders, job.cache_key(), move || match render_release(&job) {
            Ok(render) => JobOutput { answer: Progress::Done(Arc::new(render), None), expires_after: None },
            Err(fault @ ToolError::Unavailable(_)) => {
                JobOutput { answer: Progress::Interrupted(fault.brief()), expires_after: Some(RETRY_AFTER) }
            }
            Err(fault) => JobOutput { answer: Progress::Failed(fault.brief()), expires_after: None },
        })
    }
}

impl Charts for ChartRenderer {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>> {
        let (chart, refresh_error) = match self.chart(request) {
            Progress::Done(chart, refresh_error) => (chart, refresh_error),
            Progress::Failed(cause) => return Progress::Failed(cause),
            Progress::Interrupted(cause) => return Progress::Interrupted(cause),
            Progress::Pending => return Progress::Pending,
        };
        let job = match job_for(request, chart) {
            Ok(job) => job,
            Err(cause) => return Progress::Failed(cause),
        };
        match render_for_cluster(job, request, |job| self.rendered(job)) {
            Progress::Done(render, _) => Progress::Done(render, refresh_error),
            other => other,
        }
    }
}

/// Runs blocking `work` if `key` needs it. If the work fails after an earlier success, the earlier result stays in use.
fn get_or_start<T: Clone + Send + 'static>(
    cache: &JobCache<Digest, Progress<T>>,
    key: Digest,
    work: impl FnOnce() -> JobOutput<Progress<T>> + Send + 'static,
) -> Progress<T> {
    let answer = cache.get(key, |previous| async move {
        let output = match tokio::task::spawn_blocking(work).await {
            Ok(output) => output,
            Err(panic) => JobOutput { answer: Progress::Failed(panic.to_string()), expires_after: None },
        };
        let answer = match (previous, output.answer) {
            (Some(Progress::Done(earlier, _)), Progress::Failed(cause)) => Progress::Done(earlier, Some(cause)),
            (_, answer) => answer,
        };
        JobOutput { answer, expires_after: output.expires_after }
    });
    answer.unwrap_or(Progress::Pending)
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
