//! Fetches and renders charts in the background, once for each distinct input.
//!
//! Takes the planner's [`RenderRequest`], and returns the remembered render or Pending without waiting. Once a chart
//! has been fetched, an outage of its repository adds a warning and does not take the chart away. Only Helm's
//! refusal of an input is final: any other failure is tried again, with backoff.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use flotilla_core::api::release::is_release_name;
use flotilla_core::api::release_record::{HelmName, ReleaseRecord};
use flotilla_core::desired::{Charts, Lookup, Progress, Render, RenderRequest};
use flotilla_core::digest::Digest;
use flotilla_core::problem::clipped;
use flotilla_system::jobs::{JobCache, JobOutput};
use flotilla_system::programs::ToolError;
use flotilla_system::retry::backoff;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};

use super::calls::member_view::MemberReader;
use super::capabilities::render_for_cluster;
use super::chart::Chart;
use super::fetch::{ChartAccess, Fetcher};
use super::index_cache::{Freshness, IndexCache};
use super::job::RenderJob;
use super::preview::{Preview, Refusal, preview};
use super::revision::{RevisionError, Situation, next_record};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Makes the first wait a second or two, since a try can cost the download of an index.
const SKIPPED_DOUBLINGS: u32 = 3;
const FETCHES_AT_ONCE: usize = 8;
/// How often an object of a member is read again, if a release takes values from it.
const MEMBER_VALUES_INTERVAL: Duration = Duration::from_secs(30);

/// A preview, or Helm's refusal of one.
#[derive(Clone)]
enum Previewed {
    Done(Arc<Preview>),
    Refused { cause: String, lookups: Vec<Lookup> },
}

impl Previewed {
    /// It has failed, or has no object, and what it did not find may be why.
    fn needs_lookups(&self) -> bool {
        match self {
            Self::Done(preview) => {
                let Render { objects, member_use, .. } = &*preview.render;
                objects.is_empty() && member_use.as_ref().is_some_and(|used| !used.lookups.is_empty())
            }
            Self::Refused { lookups, .. } => !lookups.is_empty(),
        }
    }
}

/// A member, with a number that changes when its name comes to mean another.
type NumberedMember = (usize, Arc<dyn MemberReader>);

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
    previews: JobCache<Digest, Answer<Previewed>>,
    member_objects: JobCache<Digest, Answer<Arc<Value>>>,
    members: Arc<Mutex<BTreeMap<String, NumberedMember>>>,
    /// For the renders that are made for one member.
    revision_permits: Arc<Semaphore>,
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
            previews: JobCache::with_concurrency(renders_at_once, progress.clone()),
            member_objects: JobCache::new(progress.clone()),
            members: Arc::default(),
            revision_permits: Arc::new(Semaphore::new(renders_at_once)),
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
        self.previews.forget_unused();
        self.member_objects.forget_unused();
    }

    /// Lets releases take values from a member.
    pub fn connect(&self, cluster: &str, reader: Arc<dyn MemberReader>) {
        let mut members = self.members.lock().unwrap_or_else(PoisonError::into_inner);
        let number = members.get(cluster).map_or(0, |(number, _)| number + 1);
        members.insert(cluster.into(), (number, reader));
    }

    fn member(&self, cluster: &str) -> Option<NumberedMember> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner).get(cluster).cloned()
    }

    /// The record that a member is to store, with a new revision for the order's preview.
    pub async fn next_record(&self, situation: Situation) -> Result<ReleaseRecord, RevisionError> {
        let answer = self.previews.peek(&situation.order.preview).map(|answer| answer.progress);
        let Some(Progress::Done(Previewed::Done(preview), _)) = answer else {
            return Err(ToolError::from(anyhow!("its chart is being rendered again")).into());
        };
        let needs_helm = preview.render.member_use.is_some();
        let _permit = if needs_helm { self.revision_permits.acquire().await.ok() } else { None };
        let made = tokio::task::spawn_blocking(move || next_record(&preview, &situation)).await;
        made.map_err(|panic| ToolError::from(anyhow!(panic)))?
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

    /// Most charts render with lookups that find nothing, and then all like clusters share one preview.
    fn rendered(&self, mut job: RenderJob, cluster: Option<&str>) -> Progress<Arc<Render>> {
        let mut progress = self.previewed(job.clone());
        if let Progress::Done(previewed, _) = &progress
            && previewed.needs_lookups()
            && let Some((cluster, (number, reader))) = cluster.and_then(|name| Some((name, self.member(name)?)))
        {
            job.member = Some((format!("{cluster} {number}"), reader));
            progress = self.previewed(job);
        }
        match progress {
            Progress::Done(Previewed::Done(preview), _) => Progress::Done(preview.render.clone(), None),
            Progress::Done(Previewed::Refused { cause, lookups }, _) => match (lookups.last(), cluster) {
                (Some(last), None) => {
                    Progress::Failed(format!("{cause} (offline, it does not find {})", last.identity()))
                }
                _ => Progress::Failed(cause),
            },
            Progress::Failed(cause) => Progress::Failed(cause),
            Progress::Interrupted(cause) => Progress::Interrupted(cause),
            Progress::Pending => Progress::Pending,
        }
    }

    fn previewed(&self, job: RenderJob) -> Progress<Previewed> {
        get_or_start(&self.previews, job.cache_key(), LONGEST_WAIT, move || {
            let previewed = match preview(&job) {
                Ok(preview) => Previewed::Done(Arc::new(preview)),
                Err(Refusal { error: refusal @ ToolError::Refused(_), lookups }) => {
                    Previewed::Refused { cause: refusal.brief(), lookups }
                }
                Err(unavailable) => return Err(unavailable.error.brief()),
            };
            // The member may yet get what the chart needs.
            let expires_after = (job.member.is_some() && previewed.needs_lookups()).then_some(MEMBER_VALUES_INTERVAL);
            Ok(JobOutput { answer: Progress::Done(previewed, None), expires_after })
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
        let job = match job_for(request, chart, &self.access) {
            Ok(job) => job,
            Err(cause) => return Progress::Failed(cause),
        };
        match render_for_cluster(job, request, |job| self.rendered(job, request.member)) {
            Progress::Done(render, _) => Progress::Done(render, refresh_error),
            Progress::Failed(cause) => Progress::Failed(with_chart(cause)),
            Progress::Interrupted(cause) => Progress::Interrupted(cause),
            Progress::Pending => Progress::Pending,
        }
    }

    fn member_object(&self, cluster: &str, object: &Lookup) -> Progress<Arc<Value>> {
        let Some((number, reader)) = self.member(cluster) else { return Progress::Pending };
        let lookup = object.clone();
        get_or_start(&self.member_objects, Digest::of(&(cluster, number, object)), LONGEST_WAIT, move || {
            let found = tokio::runtime::Handle::current().block_on(reader.lookup(lookup))?;
            Ok(JobOutput { answer: Progress::Done(Arc::new(found), None), expires_after: Some(MEMBER_VALUES_INTERVAL) })
        })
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

fn job_for(request: &RenderRequest, chart: Arc<Chart>, access: &ChartAccess) -> Result<RenderJob, String> {
    let spec = request.spec.clone();
    let template = &request.release.template;
    let name = spec.release_name.clone().unwrap_or_else(|| template.identity.name.to_string());
    if !is_release_name(&name) {
        return Err("its name is too long for Helm; set spec.releaseName".into());
    }
    let namespace = spec.target_namespace.clone().unwrap_or_else(|| template.identity.namespace.to_string());
    Ok(RenderJob {
        chart,
        name: HelmName { namespace, name },
        values_text: serde_json::to_string(&spec.values).unwrap_or_default().into(),
        spec,
        vault: request.vault.clone(),
        has_values_from_secret: request.has_values_from_secret,
        is_upgrade: request.is_upgrade,
        capabilities: None,
        member: None,
        cache: access.cache.clone(),
    })
}
