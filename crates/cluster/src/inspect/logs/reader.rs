//! Reading the log of one container run, over as many streams as that takes.
//!
//! When the stream of a followed log ends, the reader asks the pod whether the run goes on, and opens a new stream from
//! the last line that it read.

use std::time::Duration;

use flotilla_system::retry::backoff;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::bookmark::Bookmark;
use super::container::{ContainerRun, RunState};
use super::lines::Lines;
use crate::client::{Api, ApiError, Call, encode};

const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// How often a log that has never opened is tried again.
const FIRST_RETRIES: u32 = 3;
/// A stream that gave no line in this time had no earlier lines to give.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);
/// A quiet log looks the same as a dead connection, so it is opened again after this many request timeouts.
const SILENT_TIMEOUTS: u32 = 4;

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
    /// Sent once for each outage. The log is opened again as soon as it can be.
    Broken(ApiError),
}

pub struct Reader<'a, E, Wrap> {
    pub api: &'a Api,
    pub source: &'a ContainerRun,
    pub options: Options,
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

/// What one stream of a log leaves to the next.
struct ReadState {
    lines: Lines,
    began: Instant,
    /// The lines that `tail` and `since` ask for may be yet to come.
    awaits_backlog: bool,
    has_opened: bool,
    /// Attempts since the last stream that lasted.
    failures: u32,
    /// The present outage has been reported.
    has_warned: bool,
}

impl<E, Wrap: Fn(LogEvent) -> E> Reader<'_, E, Wrap> {
    /// Sends each line until the log ends. A followed log ends with its container's run, and not with its stream.
    pub async fn read(&self) -> Result<(), ApiError> {
        let bookmark = if self.options.follow { Some(Bookmark::default()) } else { None };
        let mut state = ReadState {
            lines: Lines::new(bookmark, self.options.timestamps),
            began: Instant::now(),
            awaits_backlog: true,
            has_opened: false,
            failures: 0,
            has_warned: false,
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
                return result;
            }
            if let Err(error) = &result {
                self.warn_once(error, state).await?;
            }
            let run_state = self.wait_for_run_state(state).await?;
            match self.plan_next_stream(plan, run_state) {
                Some(next) => plan = next,
                None => return result,
            }
        }
    }

    /// The query parameters that say where the next stream starts, each followed by `&`.
    fn choose_start(&self, state: &mut ReadState) -> String {
        if let Some(time) = state.lines.rewind() {
            return format!("sinceTime={}&", encode(&time.to_string()));
        }
        let elapsed = state.began.elapsed();
        if !state.awaits_backlog {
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

    fn should_reopen(&self, result: &Result<(), ApiError>, plan: StreamPlan, state: &ReadState) -> bool {
        let may_have_more = match result {
            Ok(()) => !plan.is_last,
            Err(error) => error.is_transient() && error.code != 404,
        };
        let has_retries_left = state.has_opened || state.failures < FIRST_RETRIES;
        may_have_more && has_retries_left && state.lines.can_resume() && !self.events.is_closed()
    }

    /// Backs off, and then reads the pod. Tries for as long as the member is unreachable.
    async fn wait_for_run_state(&self, state: &mut ReadState) -> Result<RunState, ApiError> {
        loop {
            state.failures += 1;
            sleep(backoff(state.failures, LONGEST_BACKOFF)).await;
            match self.api.find(&self.source.pod_path()).await {
                Ok(Some(pod)) => {
                    let pod = Pod::deserialize(&pod).map_err(|_| ApiError::unanswered("the answer is not a Pod"))?;
                    return Ok(self.source.state_in(&pod));
                }
                Ok(None) => return Ok(RunState::Gone),
                Err(error) if error.is_transient() => self.warn_once(&error, state).await?,
                Err(error) => return Err(error),
            }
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

    async fn read_stream(&self, start: &str, plan: StreamPlan, state: &mut ReadState) -> Result<(), ApiError> {
        let follow = self.options.follow;
        // The bookmark needs the times, even if the user does not.
        let timestamps = self.options.timestamps || follow;
        let path = format!(
            "{}/log?{start}follow={follow}&previous={}&timestamps={timestamps}&container={}",
            self.source.pod_path(),
            plan.previous,
            encode(&self.source.container)
        );
        let body = self.api.stream(Call::get(path).accepting("*/*")).await?;
        let opened_at = Instant::now();
        state.has_opened = true;
        state.has_warned = false;
        state.lines.start_stream();

        let result = self.send_lines(body, &mut state.lines).await;

        let lasted = opened_at.elapsed();
        if self.options.tail == Some(0) || lasted >= BACKLOG_PATIENCE {
            state.awaits_backlog = false;
        }
        if lasted > LONGEST_BACKOFF {
            state.failures = 0;
        }
        result
    }

    async fn send_lines(&self, mut body: Body, lines: &mut Lines) -> Result<(), ApiError> {
        loop {
            let frame = match timeout(self.longest_silence(lines), body.frame()).await {
                Ok(Some(frame)) => frame.map_err(|error| ApiError::from_transport(&error))?,
                Ok(None) => return Ok(()),
                Err(_) if self.options.follow => return Ok(()),
                Err(_) => return Err(ApiError::unanswered("the log went silent before its end")),
            };
            let data = frame.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                if let Some(line) = lines.push(piece) {
                    self.send(LogEvent::Line(line)).await?;
                }
            }
        }
    }

    fn longest_silence(&self, lines: &Lines) -> Duration {
        let request_timeout = self.api.access.limits.timeout;
        if !self.options.follow {
            request_timeout
        } else if lines.can_resume() {
            request_timeout.saturating_mul(SILENT_TIMEOUTS)
        } else {
            // No new stream could take over, so this one is never given up.
            Duration::MAX
        }
    }

    async fn warn_once(&self, error: &ApiError, state: &mut ReadState) -> Result<(), ApiError> {
        if state.has_warned {
            return Ok(());
        }
        state.has_warned = true;
        self.send(LogEvent::Broken(error.clone())).await
    }

    async fn send(&self, event: LogEvent) -> Result<(), ApiError> {
        self.events.send((self.wrap)(event)).await.map_err(|_| ApiError::unanswered("nothing reads the log"))
    }
}

fn since_seconds(age: Duration) -> String {
    format!("sinceSeconds={}&", age.as_secs().max(1))
}
