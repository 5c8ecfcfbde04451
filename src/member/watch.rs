//! Following one collection: a paged list, then watches, and a new list whenever events may have been missed.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, ApiError, Call, encode, parse};
use super::{Background, backoff};
use crate::api::json::text;

const PAGE_SIZE: usize = 500;
/// Ends a list whose `continue` token never runs out.
const PAGE_LIMIT: usize = 10_000;
const EVENT_LIMIT: usize = 16 << 20;
const BATCH_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

pub enum Change<T> {
    /// Every object, as of a resource version.
    Listed(Vec<T>, u64),
    Put(T),
    Gone(T),
    /// The collection's state is unknown until the next `Listed`.
    Failed(ApiError),
}

pub fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0)
}

/// `url` ends in `?` or `&`. `trim` keeps memory to what the receiver needs.
pub fn follow<T: Send + 'static, E: Send + 'static>(
    api: Arc<Api>,
    url: String,
    trim: impl Fn(Value) -> T + Send + Sync + 'static,
    events: mpsc::Sender<E>,
    wrap: impl Fn(Change<T>) -> E + Send + Sync + 'static,
) -> Background {
    follow_as("application/json", api, url, trim, events, wrap)
}

/// When a Table is what is accepted, each page and each event is one table.
pub fn follow_as<T: Send + 'static, E: Send + 'static>(
    accept: &'static str,
    api: Arc<Api>,
    url: String,
    trim: impl Fn(Value) -> T + Send + Sync + 'static,
    events: mpsc::Sender<E>,
    wrap: impl Fn(Change<T>) -> E + Send + Sync + 'static,
) -> Background {
    follow_text(accept, api, url, move |text| parse(text.as_bytes()).map(&trim), events, wrap)
}

/// `read` gets each object as the server wrote it.
pub fn follow_text<T: Send + 'static, E: Send + 'static>(
    accept: &'static str,
    api: Arc<Api>,
    url: String,
    read: impl Fn(&str) -> Result<T, ApiError> + Send + Sync + 'static,
    events: mpsc::Sender<E>,
    wrap: impl Fn(Change<T>) -> E + Send + Sync + 'static,
) -> Background {
    Background::spawn(async move {
        let follower = Follower { accept, api, url, read, events, wrap };
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let Err(error) = follower.list_and_watch().await;
            failures = if started.elapsed() > LONGEST_BACKOFF { 1 } else { failures + 1 };
            if error.code != 410 || failures > 3 {
                follower.send(Change::Failed(error)).await;
            }
            sleep(backoff(failures, LONGEST_BACKOFF)).await;
        }
    })
}

/// Every page of a collection, and its resource version. One that cannot be watched has none.
pub async fn list<T>(
    api: &Api,
    url: &str,
    accept: &'static str,
    trim: impl Fn(Value) -> T,
) -> Result<(Vec<T>, Option<String>), ApiError> {
    list_text(api, url, accept, |text| parse(text.as_bytes()).map(&trim)).await
}

/// A page, as far as following needs it. Items stay text, so a page is never parsed whole.
#[derive(Deserialize)]
struct Envelope<'a> {
    kind: Option<String>,
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Position,
}

async fn list_text<T>(
    api: &Api,
    url: &str,
    accept: &'static str,
    read: impl Fn(&str) -> Result<T, ApiError>,
) -> Result<(Vec<T>, Option<String>), ApiError> {
    let (mut objects, mut token) = (Vec::new(), String::new());
    for _ in 0..PAGE_LIMIT {
        let bytes = api
            .bytes(Call::get(format!("{url}limit={PAGE_SIZE}&continue={}", encode(&token))).accepting(accept))
            .await?;
        let page: Envelope = parse(&bytes).map_err(|_| ApiError::unanswered("the answer is not a list"))?;
        let version = page.metadata.resource_version;
        token = page.metadata.r#continue.unwrap_or_default();
        if page.kind.as_deref() == Some("Table") {
            objects.push(read(&String::from_utf8_lossy(&bytes))?);
        }
        for item in page.items.into_iter().flatten().filter(|item| item.get().starts_with('{')) {
            objects.push(read(item.get())?);
        }
        if token.is_empty() {
            return Ok((objects, version));
        }
    }
    Err(ApiError::unanswered("the list has no end"))
}

struct Follower<E, Read, Wrap> {
    accept: &'static str,
    api: Arc<Api>,
    url: String,
    read: Read,
    events: mpsc::Sender<E>,
    wrap: Wrap,
}

impl<T, E, Read: Fn(&str) -> Result<T, ApiError>, Wrap: Fn(Change<T>) -> E> Follower<E, Read, Wrap> {
    async fn send(&self, change: Change<T>) {
        // The receiver goes only when this task is about to be stopped.
        let _ = self.events.send((self.wrap)(change)).await;
    }

    async fn list_and_watch(&self) -> Result<std::convert::Infallible, ApiError> {
        let (objects, version) = list_text(&self.api, &self.url, self.accept, &self.read).await?;
        let mut version =
            version.ok_or(ApiError { code: 405, ..ApiError::unanswered("this kind cannot be watched") })?;
        self.send(Change::Listed(objects, version.parse().unwrap_or(0))).await;
        loop {
            let earliest_next = Instant::now() + Duration::from_secs(1);
            self.watch(&mut version).await?;
            tokio::time::sleep_until(earliest_next).await;
        }
    }

    /// An idle watch is silent, so the server is asked to end it in good time. One that does not end is dead.
    async fn watch(&self, version: &mut String) -> Result<(), ApiError> {
        let patience = self.api.access.request_timeout;
        let seconds = patience.as_secs().max(1);
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}", encode(version));
        let mut body = self.api.stream(Call::get(format!("{}{query}", self.url)).accepting(self.accept)).await?;
        let (deadline, mut buffer) =
            (Instant::now() + Duration::from_secs(seconds) + patience.min(Duration::from_secs(10)), Vec::new());
        let mut waiting_since = Instant::now();
        while let Some(frame) =
            timeout_at(deadline, body.frame()).await.map_err(|_| ApiError::unanswered("the watch went silent"))?
        {
            // When events drip in fast, reading many at once costs far less than waking for each.
            if (Duration::from_micros(300)..BATCH_PAUSE).contains(&waiting_since.elapsed()) {
                sleep(BATCH_PAUSE).await;
            }
            let data = frame.map_err(|error| ApiError::from_transport(&error))?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                buffer.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.handle(&std::mem::take(&mut buffer), version).await?;
                } else if buffer.len() > EVENT_LIMIT {
                    return Err(ApiError::unanswered("a watch event is too large"));
                }
            }
            waiting_since = Instant::now();
        }
        Ok(())
    }

    async fn handle(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let invalid = |_| ApiError::unanswered("a watch event is not valid");
        let event: Event = parse(line).map_err(invalid)?;
        let object = event.object.get();
        if event.r#type == "ERROR" {
            let status: Value = parse(object.as_bytes())?;
            return Err(ApiError::from_status(status["code"].as_u64().unwrap_or(500) as u16, &status));
        }
        *version =
            parse::<Versioned>(object.as_bytes()).map_err(invalid)?.metadata.resource_version.unwrap_or_default();
        match &*event.r#type {
            "ADDED" | "MODIFIED" => self.send(Change::Put((self.read)(object)?)).await,
            "DELETED" => self.send(Change::Gone((self.read)(object)?)).await,
            _ => {}
        }
        Ok(())
    }
}
