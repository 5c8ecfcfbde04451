//! Following one collection: a list, then watches, and a new list whenever events may have been missed.
//!
//! The `follow` functions start a task that sends [`WatchEvent`]s until it is dropped, and that outlives any error.
//! Unlike kube's watcher, the task can pass objects on without parsing them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::json::text;
use flotilla_system::retry::backoff;
use flotilla_system::tasks::{Background, survive};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::api::{Api, parse};
use super::call::{Call, JSON};
use super::error::ApiError;
use super::list::list_text;
use super::paths::encode;

/// In bytes.
const EVENT_LIMIT: usize = 16 << 20;
/// A frame that comes sooner than this was in the buffer already.
const BUFFERED_WITHIN: Duration = Duration::from_micros(300);
const BATCH_PAUSE: Duration = Duration::from_millis(50);
/// Keeps a server that ends each watch at once from causing a busy loop.
const SHORTEST_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The most that a server may be late in ending a watch.
const LONGEST_GRACE: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// An expired resource version only needs a new list, so it is reported after this many failures in a row.
const QUIET_EXPIRIES: u32 = 3;

pub enum WatchEvent<T> {
    /// Every object, as of a resource version.
    Listed(Vec<T>, u64),
    /// An object was added or modified.
    Put(T),
    /// An object was deleted.
    Gone(T),
    /// The collection's state is unknown until the next `Listed`.
    Failed(ApiError),
}

/// The object's resource version, or zero if that is not a number.
pub fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0)
}

/// Follows the collection at `url`, which ends in `?` or `&`.
///
/// `trim` reduces each object to what the receiver needs. `wrap` makes the receiver's own kind of message, so that
/// many watches can share one channel.
pub fn follow<T: Send + 'static, E: Send + 'static>(
    api: Arc<Api>,
    url: String,
    trim: impl Fn(Value) -> T + Send + Sync + 'static,
    events: mpsc::Sender<E>,
    wrap: impl Fn(WatchEvent<T>) -> E + Send + Sync + 'static,
) -> Background {
    follow_as(JSON, api, url, trim, events, wrap)
}

/// Like [`follow`], in another media type. If `accept` asks for a Table, each page and each event is one table.
pub fn follow_as<T: Send + 'static, E: Send + 'static>(
    accept: &'static str,
    api: Arc<Api>,
    url: String,
    trim: impl Fn(Value) -> T + Send + Sync + 'static,
    events: mpsc::Sender<E>,
    wrap: impl Fn(WatchEvent<T>) -> E + Send + Sync + 'static,
) -> Background {
    follow_text(accept, api, url, move |text| parse(text.as_bytes()).map(&trim), events, wrap)
}

/// Like [`follow_as`], but `read` gets each object as the server wrote it.
pub fn follow_text<T: Send + 'static, E: Send + 'static>(
    accept: &'static str,
    api: Arc<Api>,
    url: String,
    read: impl Fn(&str) -> Result<T, ApiError> + Send + Sync + 'static,
    events: mpsc::Sender<E>,
    wrap: impl Fn(WatchEvent<T>) -> E + Send + Sync + 'static,
) -> Background {
    let watcher = Watcher { accept, api, url, read, events, wrap };
    Background::spawn(async move { watcher.run().await })
}

/// One line of a watch's body.
#[derive(Deserialize)]
struct RawEvent<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The only part of an object that the watcher itself reads.
#[derive(Deserialize)]
struct Versioned {
    metadata: VersionMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionMetadata {
    resource_version: Option<String>,
}

struct Watcher<E, Read, Wrap> {
    accept: &'static str,
    api: Arc<Api>,
    url: String,
    read: Read,
    events: mpsc::Sender<E>,
    wrap: Wrap,
}

impl<T, E, Read, Wrap> Watcher<E, Read, Wrap>
where
    Read: Fn(&str) -> Result<T, ApiError>,
    Wrap: Fn(WatchEvent<T>) -> E,
{
    async fn run(&self) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let error = match survive(self.list_and_watch()).await {
                Some(Err(error)) => error,
                None => ApiError::unanswered("its watch has died"),
            };
            if started.elapsed() > LONGEST_BACKOFF {
                failures = 0;
            }
            failures += 1;
            let has_expired = error.code == 410;
            if !has_expired || failures > QUIET_EXPIRIES {
                self.send(WatchEvent::Failed(error)).await;
            }
            sleep(backoff(failures, LONGEST_BACKOFF)).await;
        }
    }

    async fn list_and_watch(&self) -> Result<Infallible, ApiError> {
        let (objects, version) = list_text(&self.api, &self.url, self.accept, &self.read).await?;
        let Some(mut version) = version else {
            return Err(ApiError::with_code(405, "this kind cannot be watched"));
        };
        self.send(WatchEvent::Listed(objects, version.parse().unwrap_or(0))).await;
        loop {
            let earliest_next = Instant::now() + SHORTEST_WATCH_INTERVAL;
            self.watch(&mut version).await?;
            sleep_until(earliest_next).await;
        }
    }

    /// Runs one watch request from `version`, and advances `version` with each event.
    async fn watch(&self, version: &mut String) -> Result<(), ApiError> {
        // An idle watch is as silent as a dead one. So the server is asked to end it, and one that goes on is dead.
        let timeout = self.api.access.limits.timeout;
        let seconds = timeout.as_secs().max(1);
        let url = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            self.url,
            encode(version)
        );
        let mut body = self.api.stream(Call::get(url).accepting(self.accept)).await?;
        let deadline = Instant::now() + Duration::from_secs(seconds) + timeout.min(LONGEST_GRACE);
        let mut line = Vec::new();
        loop {
            let waiting_since = Instant::now();
            let frame = match timeout_at(deadline, body.frame()).await {
                Ok(Some(frame)) => frame,
                Ok(None) => return Ok(()),
                Err(_) => return Err(ApiError::unanswered("the watch went silent")),
            };
            // When events drip in fast, reading many at once costs far less than waking for each.
            if (BUFFERED_WITHIN..BATCH_PAUSE).contains(&waiting_since.elapsed()) {
                sleep(BATCH_PAUSE).await;
            }
            let data = frame.map_err(|error| ApiError::from_transport(&error))?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.handle(&std::mem::take(&mut line), version).await?;
                } else if line.len() > EVENT_LIMIT {
                    return Err(ApiError::unanswered("a watch event is too large"));
                }
            }
        }
    }

    async fn handle(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let invalid = |_| ApiError::unanswered("a watch event is not valid");
        let event: RawEvent = parse(line).map_err(invalid)?;
        let object = event.object.get();
        if event.r#type == "ERROR" {
            let status: Value = parse(object.as_bytes())?;
            let code = status["code"].as_u64().unwrap_or(500) as u16;
            return Err(ApiError::from_status(code, &status));
        }
        let versioned: Versioned = parse(object.as_bytes()).map_err(invalid)?;
        *version = versioned.metadata.resource_version.unwrap_or_default();
        match event.r#type.as_str() {
            "ADDED" | "MODIFIED" => self.send(WatchEvent::Put((self.read)(object)?)).await,
            "DELETED" => self.send(WatchEvent::Gone((self.read)(object)?)).await,
            // A bookmark only advances the version.
            _ => {}
        }
        Ok(())
    }

    async fn send(&self, event: WatchEvent<T>) {
        // The receiver goes only when this task is about to be stopped.
        let _ = self.events.send((self.wrap)(event)).await;
    }
}
