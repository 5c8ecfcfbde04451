//! Watches that send when objects arrive on real members, whoever sends them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reqwest::{Method, Response};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::members::Member;
use crate::runtime::RUNTIME;
use crate::waiting::{POLL_INTERVAL, until};

const DEPLOYMENTS: &str = "/apis/apps/v1/deployments?";
const CONFIG_MAPS: &str = "/api/v1/configmaps?fieldSelector=metadata.namespace!%3Dkube-system&";
/// A row of kubectl's table has the name and the images, and costs the server far less than the object.
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";

pub const ADDED: &str = r#"{"type":"ADDED""#;
pub const MODIFIED: &str = r#"{"type":"MODIFIED""#;
pub const DELETED: &str = r#"{"type":"DELETED""#;

struct Arrival {
    watch: usize,
    at: Instant,
    /// `None` when the watch has ended.
    event: Option<String>,
}

pub struct Arrivals {
    inbox: mpsc::Receiver<Arrival>,
    watches: JoinSet<()>,
}

impl Arrivals {
    pub fn of_deployments(members: &[Member]) -> Result<Self> {
        Self::open(members, &[DEPLOYMENTS])
    }

    pub fn of_config_maps(members: &[Member]) -> Result<Self> {
        Self::open(members, &[CONFIG_MAPS])
    }

    pub fn of_both_kinds(members: &[Member]) -> Result<Self> {
        Self::open(members, &[DEPLOYMENTS, CONFIG_MAPS])
    }

    fn open(members: &[Member], collections: &[&str]) -> Result<Self> {
        let (sender, inbox) = mpsc::channel();
        let mut watches = JoinSet::new();
        for member in members {
            for collection in collections {
                let response = RUNTIME.block_on(watch_from_now(member, collection))?;
                watches.spawn_on(relay(watches.len(), response, sender.clone()), RUNTIME.handle());
            }
        }
        Ok(Self { inbox, watches })
    }

    /// The moment when every watch had seen so many new objects.
    pub fn creations(&self, each: usize, check: impl FnMut() -> Result<()>) -> Result<Instant> {
        self.wait("every object is on the members", &[ADDED], each, check)
    }

    /// The moment when every member had the image.
    pub fn image(&self, image: &str, check: impl FnMut() -> Result<()>) -> Result<Instant> {
        self.wait("the new image is on the members", &[image], 1, check)
    }

    /// The moment when every watch had sent an event with all these words.
    pub fn event(&self, words: &[&str], check: impl FnMut() -> Result<()>) -> Result<Instant> {
        self.wait(&format!("the members send an event with {}", words.join(" and ")), words, 1, check)
    }

    fn wait(&self, what: &str, words: &[&str], each: usize, mut check: impl FnMut() -> Result<()>) -> Result<Instant> {
        let mut missing = vec![each; self.watches.len()];
        let mut last = None;
        let is_awaited = |event: &str| words.iter().all(|word| event.contains(word));
        until(what, Duration::ZERO, || {
            match self.inbox.recv_timeout(POLL_INTERVAL) {
                Ok(Arrival { event: None, .. }) => bail!("a watch ended before {what}"),
                Ok(Arrival { watch, at, event: Some(event) }) if is_awaited(&event) && missing[watch] > 0 => {
                    missing[watch] -= 1;
                    last = last.max(Some(at));
                }
                Ok(_) => {}
                Err(_) => check()?,
            }
            Ok(missing.iter().all(|count| *count == 0))
        })?;
        last.context("nothing was seen")
    }
}

async fn watch_from_now(member: &Member, collection: &str) -> Result<Response> {
    let page: Value = serde_json::from_str(&member.get(&format!("{collection}limit=1")).await?)?;
    let version = page["metadata"]["resourceVersion"].as_str().context("a list has no version")?;
    let path = format!("{collection}watch=true&includeObject=None&resourceVersion={version}");
    Ok(member.request(Method::GET, &path).header("accept", TABLE).send().await?.error_for_status()?)
}

async fn relay(watch: usize, mut response: Response, sender: mpsc::Sender<Arrival>) {
    let mut line = Vec::new();
    // Sending fails only once nobody waits.
    let send = |event| drop(sender.send(Arrival { watch, at: Instant::now(), event }));
    while let Ok(Some(chunk)) = response.chunk().await {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                send(Some(String::from_utf8_lossy(&std::mem::take(&mut line)).into()));
            }
        }
    }
    send(None);
}
