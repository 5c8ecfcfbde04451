//! Reading the log of one container run, over as many streams as that takes.
//!
//! When the stream of a followed log ends, the reader asks the pod whether the run goes on, and opens a new stream from
//! the last line that it read. The log of a run that goes on never ends without an event or an error that says so.

use std::time::Duration;

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::bookmark::Bookmark;
use super::container::{ContainerRun, RunState};
use super::lines::Lines;
use super::recovery::Recovery;
use crate::client::{Api, ApiError, Call, encode};

/// A stream that gave no line in this time had no earlier lines to give.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);

/// The flags of `kubectl logs`.
#[derive(Clone, Copy)]
pub struct Options {
    pub follow: bool,
    pub previous: bool,
    pub timestamps: bool,
    pub tail: Option<i64>,
    pub since: Option<Duration>,
}

pub enum LogEvent {
    /// Without its newline.
    Line(Vec<u8>),
    /// Sent once for each different error of an outage. The log is opened again as soon as it can be.
    Broken(ApiError),
    /// The log is open again after `Broken`.
    Resumed,
    /// The stream of a running container has ended, and its lines have no times from which another could go on.
    Abandoned,
}

pub struct Reader<'a, E, Wrap> {
    pub api: &'a Api,
    pub source: &'a ContainerRun,
    pub options: Options,
    /// Changes when another connection to the member breaks, since this log's may then be dead without a sign.
    pub outages: watch::Receiver<()>,
    pub events: &'a mpsc::Sender<E>,
    /// Makes the receiver's own kind of message from a [`LogEvent`].
    pub wrap: Wrap,
}

/// What one stream is opened for.
#[derive(Clone, Copy)]
struct StreamPlan {
    /// Asks for the log of the container's previous run.
    previous: bool,
    /// The run is over, so the log ends when this stream ends well.
    is_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum StreamEnd {
    /// The server has ended the stream.
    Closed,
    /// The reader has left the stream, which may be dead.
    Quiet,
}

/// What one stream of a log leaves to the next.
struct ReadState {
    lines: Lines,
    began: Instant,
    /// The lines that `tail` asks for may be yet to come.
    awaits_backlog: bool,
    recovery: Recovery,
    outages: watch::Receiver<()>,
}

impl<E, Wrap: Fn(LogEvent) -> E> Reader<'_, E, Wrap> {
    /// Sends each line until the log ends. A followed log ends with its container's run, and not with its stream.
    pub async fn read(&self) -> Result<(), ApiError> {
        let bookmark = if self.options.follow { Some(Bookmark::default()) } else { None };
        let mut state = ReadState {
            lines: Lines::new(bookmark, self.options.timestamps),
            began: Instant::now(),
            awaits_backlog: true,
            recovery: Recovery::new(self.api.access.limits.timeout),
            outages: self.outages.clone(),
        };
        let result = self.read_streams(&mut state).await;
        if let Some(line) = state.lines.finish() {
            self.send(LogEvent::Line(line)).await?;
        }
        result
    }

    async fn read_streams(&self, state: &mut ReadState) -> Result<(), ApiError> {
        let mut plan = StreamPlan { previous: self.options.previous, is_last: false };
        loop {
            let start = self.choose_start(state);
            let result = self.read_stream(&start, plan, state).await;
            if !self.should_reopen(&result, plan, state) {
                return result.map(drop);
            }
            if let Err(error) = &result {
                self.warn_once(error, state).await?;
            }
            if result != Ok(StreamEnd::Quiet) {
                sleep(state.recovery.next_backoff()).await;
            }
            let run_state = self.wait_for_run_state(state).await?;
            if !state.lines.can_resume() {
                if matches!(run_state, RunState::Running) {
                    self.send(LogEvent::Abandoned).await?;
                }
                return Ok(());
            }
            match self.plan_next_stream(plan, run_state) {
                Some(next) => plan = next,
                None => return result.map(drop),
            }
        }
    }

    /// The query parameters that say where the next stream starts, each followed by `&`.
    fn choose_start(&self, state: &mut ReadState) -> String {
        if let Some(time) = state.lines.rewind() {
            return format!("sinceTime={}&", encode(&time.to_string()));
        }
        let elapsed = state.began.elapsed();
        if self.options.tail.is_some() && !state.awaits_backlog {
            // No line has come yet, so all that was written since the reading began is new.
            return since_seconds(elapsed + Duration::from_secs(1));
        }
        let mut start = String::new();
        if let Some(lines) = self.options.tail {
            start += &format!("tailLines={lines}&");
        }
        if let Some(since) = self.options.since {
            start += &since_seconds(since + elapsed);
        }
        start
    }

    fn should_reopen(&self, result: &Result<StreamEnd, ApiError>, plan: StreamPlan, state: &mut ReadState) -> bool {
        if !self.options.follow || self.events.is_closed() {
            return false;
        }
        match result {
            Ok(StreamEnd::Quiet) => true,
            Ok(StreamEnd::Closed) => !plan.is_last,
            // The kubelet has dropped the log of a run that is over.
            Err(ApiError { code: 400 | 404, .. }) if plan.is_last => false,
            Err(error) => state.lines.can_resume() && state.recovery.should_retry(error, Instant::now()),
        }
    }

    /// Reads the pod. Tries for as long as the member is unreachable.
    async fn wait_for_run_state(&self, state: &mut ReadState) -> Result<RunState, ApiError> {
        loop {
            let asked_at = Instant::now();
            let call = Call::get(self.source.pod_path()).answered_within(state.recovery.deadline);
            let error = match self.api.typed::<Pod>(call).await {
                Ok(pod) => return Ok(self.source.state_in(&pod)),
                // A proxy with no server behind it can answer 404 too, but does not name the pod.
                Err(error) if error.code == 404 && error.details["name"] == self.source.pod => {
                    return Ok(RunState::Gone);
                }
                Err(error) => error,
            };
            state.recovery.on_failed_request(asked_at.elapsed());
            if state.recovery.is_refused_for_good(&error, Instant::now()) {
                return Err(error);
            }
            self.warn_once(&error, state).await?;
            sleep(state.recovery.next_backoff()).await;
        }
    }

    /// `None` if nothing more of the log can be read.
    fn plan_next_stream(&self, last: StreamPlan, run_state: RunState) -> Option<StreamPlan> {
        match run_state {
            RunState::Running => Some(StreamPlan { is_last: last.previous, ..last }),
            RunState::Stopped => Some(StreamPlan { is_last: true, ..last }),
            // The last lines of the run may say why it ended.
            RunState::Replaced if !self.options.previous => Some(StreamPlan { previous: true, is_last: true }),
            RunState::Replaced | RunState::Gone => None,
        }
    }

    async fn read_stream(&self, start: &str, plan: StreamPlan, state: &mut ReadState) -> Result<StreamEnd, ApiError> {
        let follow = self.options.follow;
        // The bookmark needs the times, even if the user does not.
        let timestamps = self.options.timestamps || follow;
        let path = format!(
            "{}/log?{start}follow={follow}&previous={}&timestamps={timestamps}&container={}",
            self.source.pod_path(),
            plan.previous,
            encode(&self.source.container)
        );
        let asked_at = Instant::now();
        let call = Call::get(path).accepting("*/*").answered_within(state.recovery.deadline);
        let body = self.api.stream(call).await.inspect_err(|_| state.recovery.on_failed_request(asked_at.elapsed()))?;
        let opened_at = Instant::now();
        if state.recovery.on_opened() {
            self.send(LogEvent::Resumed).await?;
        }
        state.lines.start_stream();

        let result = self.send_lines(body, state).await;

        let lasted = opened_at.elapsed();
        if self.options.tail == Some(0) || lasted >= BACKLOG_PATIENCE {
            state.awaits_backlog = false;
        }
        match result {
            Ok(StreamEnd::Quiet) => state.recovery.on_quiet(),
            Ok(StreamEnd::Closed) | Err(_) => state.recovery.on_ended(lasted),
        }
        result
    }

    async fn send_lines(&self, mut body: Body, state: &mut ReadState) -> Result<StreamEnd, ApiError> {
        loop {
            let waited = tokio::select! {
                waited = timeout(self.longest_silence(state), body.frame()) => waited,
                Ok(()) = state.outages.changed() => {
                    state.recovery.on_outage();
                    continue;
                }
            };
            let frame = match waited {
                Ok(Some(frame)) => frame.map_err(|error| ApiError::from_transport(&error))?,
                Ok(None) => return Ok(StreamEnd::Closed),
                Err(_) if self.options.follow => return Ok(StreamEnd::Quiet),
                Err(_) => return Err(ApiError::unanswered("the log went silent before its end")),
            };
            let data = frame.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                if let Some(line) = state.lines.push(piece) {
                    self.send(LogEvent::Line(line)).await?;
                }
            }
        }
    }

    fn longest_silence(&self, state: &ReadState) -> Duration {
        if !self.options.follow {
            self.api.access.limits.timeout
        } else if state.lines.can_resume() {
            state.recovery.silence
        } else {
            // No new stream could take over, so this one is never given up.
            Duration::MAX
        }
    }

    async fn warn_once(&self, error: &ApiError, state: &mut ReadState) -> Result<(), ApiError> {
        if !state.recovery.should_warn(error) {
            return Ok(());
        }
        self.send(LogEvent::Broken(error.clone())).await
    }

    async fn send(&self, event: LogEvent) -> Result<(), ApiError> {
        self.events.send((self.wrap)(event)).await.map_err(|_| ApiError::unanswered("nothing reads the log"))
    }
}

fn since_seconds(age: Duration) -> String {
    format!("sinceSeconds={}&", age.as_secs().max(1))
}
