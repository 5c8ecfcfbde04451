//! Containers' logs, as whole lines.

use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::bookmark::Bookmark;
use super::pods::default_container;
use crate::api::json::{items, number, text};
use crate::member::{Api, ApiError, Call, backoff, collection_path, encode};

/// A longer line is broken.
const LINE_LIMIT: usize = 1 << 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// For a log that has never opened.
const FIRST_RETRIES: u32 = 3;
/// A stream that gave no line in this time had no earlier lines to give.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);
/// A quiet log looks the same as a dead connection, so it is opened again after this many request timeouts.
const SILENT_TIMEOUTS: u32 = 4;

#[derive(Clone)]
pub enum Containers {
    Default,
    Named(String),
    All,
}

/// One run of one container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    namespace: String,
    pub pod: String,
    pub container: String,
    uid: String,
    restarts: i64,
    /// Without this it has no log yet.
    pub has_started: bool,
}

fn status_of<'a>(pod: &'a Value, container: &str) -> &'a Value {
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    let mut all = lists.into_iter().flat_map(|list| items(&pod["status"][list]));
    all.find(|status| status["name"] == container).unwrap_or(&Value::Null)
}

pub fn sources(pod: &Value, wanted: &Containers) -> Vec<Source> {
    let is_wanted = |name: &&str| match wanted {
        Containers::Default => *name == default_container(pod),
        Containers::Named(wanted) => name == wanted,
        Containers::All => true,
    };
    let source = |name: &str| {
        let status = status_of(pod, name);
        let metadata = |field: &str| text(&pod["metadata"][field]).to_owned();
        let restarts = number(&status["restartCount"]);
        let has_started = status["state"]["running"].is_object()
            || status["state"]["terminated"].is_object()
            || status["lastState"]["terminated"].is_object();
        let (namespace, pod, uid) = (metadata("namespace"), metadata("name"), metadata("uid"));
        Source { namespace, pod, container: name.into(), uid, restarts, has_started }
    };
    let containers = ["initContainers", "containers", "ephemeralContainers"].map(|list| items(&pod["spec"][list]));
    containers.into_iter().flatten().map(|container| text(&container["name"])).filter(is_wanted).map(source).collect()
}

#[derive(Clone, Copy)]
pub struct Options {
    pub follow: bool,
    pub previous: bool,
    pub timestamps: bool,
    pub tail: Option<i64>,
    pub since: Option<Duration>,
}

pub enum News {
    /// Without its end.
    Line(Vec<u8>),
    /// The log is opened again as soon as it can be.
    Broken(ApiError),
}

pub struct Reader<'a, E, Wrap> {
    pub api: &'a Api,
    pub source: &'a Source,
    pub options: Options,
    pub events: &'a mpsc::Sender<E>,
    pub wrap: Wrap,
}

/// What one stream of a log leaves to the next.
#[derive(Default)]
struct Progress {
    bookmark: Bookmark,
    /// A line whose end has not come.
    line: Vec<u8>,
    /// An earlier stream's unfinished line, until a later stream brings it again.
    cut_line: Vec<u8>,
    opened: Option<Instant>,
    has_opened: bool,
    has_warned: bool,
}

impl<E, Wrap: Fn(News) -> E> Reader<'_, E, Wrap> {
    /// Sends each line until the log ends. A followed log ends with its container's run, and not with its stream.
    pub async fn read(&self) -> Result<(), ApiError> {
        let mut progress = Progress::default();
        let ended = self.read_streams(&mut progress).await;
        while !(progress.line.is_empty() && progress.cut_line.is_empty()) {
            if progress.line.is_empty() {
                progress.line = std::mem::take(&mut progress.cut_line);
            }
            self.pass_on(&mut progress).await?;
        }
        ended
    }

    async fn read_streams(&self, progress: &mut Progress) -> Result<(), ApiError> {
        let (began, Options { follow, tail, since, .. }) = (Instant::now(), self.options);
        let tail_query = tail.map(|lines| format!("tailLines={lines}&")).unwrap_or_default();
        let reach_back = |time: Duration| format!("sinceSeconds={}&", time.as_secs().max(1));
        let backlog =
            || tail_query.clone() + &since.map(|since| reach_back(since + began.elapsed())).unwrap_or_default();
        let (mut start, mut previous) = (backlog(), self.options.previous);
        let (mut awaits_backlog, mut was_running, mut failures) = (true, true, 0);
        loop {
            let ended = self.read_stream(&start, previous, progress).await;
            let lasted = progress.opened.take().map(|opened| opened.elapsed());
            let may_pass = ended.as_ref().err().is_none_or(|error| error.is_transient() && error.code != 404);
            let is_worth_trying = progress.has_opened || failures < FIRST_RETRIES;
            let can_go_on = follow && may_pass && is_worth_trying && progress.bookmark.is_usable();
            if !can_go_on || self.events.is_closed() || ended.is_ok() && !was_running {
                return ended;
            }
            awaits_backlog &= lasted.is_none_or(|lasted| tail != Some(0) && lasted < BACKLOG_PATIENCE);
            if lasted.is_some_and(|lasted| lasted > LONGEST_BACKOFF) {
                failures = 0;
            }
            if let Err(error) = &ended {
                self.warn_once(error, progress).await?;
            }
            let pod = loop {
                failures += 1;
                sleep(backoff(failures, LONGEST_BACKOFF)).await;
                match self.api.find(&self.path()).await {
                    Err(error) if error.is_transient() => self.warn_once(&error, progress).await?,
                    found => break found?,
                }
            };
            let status = pod.as_ref().filter(|pod| pod["metadata"]["uid"] == *self.source.uid);
            let Some(status) = status.map(|pod| status_of(pod, &self.source.container)) else { return ended };
            let restarts = number(&status["restartCount"]).saturating_sub(self.source.restarts);
            (was_running, previous) = match (restarts, status["state"]["running"].is_object()) {
                (0, is_running) => (is_running && !previous, previous),
                // The kubelet keeps one earlier run, whose last lines may say why it ended.
                (1, true) if !self.options.previous => (false, true),
                _ => return ended,
            };
            start = match progress.bookmark.rewind() {
                Some(time) => format!("sinceTime={}&", encode(&time.to_string())),
                None if awaits_backlog => backlog(),
                None => reach_back(began.elapsed() + Duration::from_secs(1)),
            };
        }
    }

    async fn warn_once(&self, error: &ApiError, progress: &mut Progress) -> Result<(), ApiError> {
        if std::mem::replace(&mut progress.has_warned, true) {
            Ok(())
        } else {
            self.send(News::Broken(error.clone())).await
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", collection_path("v1", "pods", &self.source.namespace), encode(&self.source.pod))
    }

    async fn send(&self, news: News) -> Result<(), ApiError> {
        self.events.send((self.wrap)(news)).await.map_err(|_| ApiError::unanswered("nothing reads the log"))
    }

    async fn read_stream(&self, start: &str, previous: bool, progress: &mut Progress) -> Result<(), ApiError> {
        let Options { follow, timestamps, .. } = self.options;
        let flags = format!("follow={follow}&previous={previous}&timestamps={}", timestamps || follow);
        let path = format!("{}/log?{start}{flags}&container={}", self.path(), encode(&self.source.container));
        let mut body = self.api.stream(Call::get(path).accepting("*/*")).await?;
        (progress.opened, progress.has_opened, progress.has_warned) = (Some(Instant::now()), true, false);
        if !progress.line.is_empty() {
            progress.cut_line = std::mem::take(&mut progress.line);
        }
        loop {
            let patience = match (follow, progress.bookmark.is_usable()) {
                (false, _) => self.api.access.request_timeout,
                (true, true) => self.api.access.request_timeout.saturating_mul(SILENT_TIMEOUTS),
                (true, false) => Duration::MAX,
            };
            let frame = match timeout(patience, body.frame()).await {
                Ok(Some(frame)) => frame.map_err(|error| ApiError::from_transport(&error))?,
                Err(_) if !follow => return Err(ApiError::unanswered("the log went silent before its end")),
                Ok(None) | Err(_) => return Ok(()),
            };
            for piece in frame.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                progress.line.extend_from_slice(piece);
                if piece.ends_with(b"\n") || progress.line.len() >= LINE_LIMIT {
                    self.pass_on(progress).await?;
                }
            }
        }
    }

    async fn pass_on(&self, progress: &mut Progress) -> Result<(), ApiError> {
        let mut line = std::mem::take(&mut progress.line);
        if self.options.follow {
            let Some(time_length) = progress.bookmark.advance(&line) else { return Ok(()) };
            line.drain(..if self.options.timestamps { 0 } else { time_length });
        }
        progress.cut_line.clear();
        line.pop_if(|last| *last == b'\n');
        self.send(News::Line(line)).await
    }
}
