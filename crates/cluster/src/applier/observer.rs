//! Watching a member's nodes, pods and quotas, and sending a summary of its capacity as an event when they change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::cluster::Quota;
use flotilla_core::api::quantity::Resources;
use flotilla_core::json::text;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::capacity::{self, Node, Pod};
use super::task::event::{Event, Observation};
use crate::client::{Api, ApiError, WatchEvent, encode, follow};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Pausing this many times as long as a summary took keeps a large, busy cluster from costing a core.
const PAUSE_FACTOR: u32 = 200;

/// Each item comes with its uid.
enum Update {
    Nodes(WatchEvent<(String, Node)>),
    Pods(WatchEvent<(String, Pod)>),
    Quotas(WatchEvent<(String, Option<Quota>)>),
}

/// Items by uid. `None` until the first answer.
type Collection<T> = Option<Result<HashMap<String, T>, ApiError>>;

#[derive(Default)]
struct Collections {
    nodes: Collection<Node>,
    pods: Collection<Pod>,
    quotas: Collection<Option<Quota>>,
}

impl Collections {
    fn absorb(&mut self, update: Update) {
        match update {
            Update::Nodes(change) => absorb(&mut self.nodes, change),
            Update::Pods(change) => absorb(&mut self.pods, change),
            Update::Quotas(change) => absorb(&mut self.quotas, change),
        }
    }

    /// `None` until all three collections have answered.
    fn summarise(&self, grades: &[(u32, Resources)]) -> Option<Result<Observation, ApiError>> {
        Some(match (self.nodes.as_ref()?, self.pods.as_ref()?, self.quotas.as_ref()?) {
            (Err(error), ..) | (_, Err(error), _) => Err(error.clone()),
            // A member that hides its quotas counts as having none.
            (.., Err(error)) if error.code != 403 => Err(error.clone()),
            (Ok(nodes), Ok(pods), quotas) => {
                let quotas = quotas.iter().flat_map(|quotas| quotas.values().flatten()).cloned().collect();
                Ok(Observation {
                    capacity: Arc::new(capacity::summarise(nodes.values(), pods.values(), quotas, grades)),
                    unschedulable: capacity::unschedulable(pods.values()).into_iter().collect(),
                })
            }
        })
    }
}

fn absorb<T>(collection: &mut Collection<T>, change: WatchEvent<(String, T)>) {
    match (change, &mut *collection) {
        (WatchEvent::Listed(all, _), _) => *collection = Some(Ok(all.into_iter().collect())),
        (WatchEvent::Failed(error), _) => *collection = Some(Err(error)),
        (WatchEvent::Put((uid, item)), Some(Ok(items))) => drop(items.insert(uid, item)),
        (WatchEvent::Gone((uid, _)), Some(Ok(items))) => drop(items.remove(&uid)),
        _ => {}
    }
}

fn with_uid<T>(trim: fn(&Value) -> T) -> impl Fn(Value) -> (String, T) {
    move |object| (text(&object["metadata"]["uid"]).into(), trim(&object))
}

pub async fn observe_for_ever(
    api: Arc<Api>,
    relist_generation: u32,
    grades: Vec<(u32, Resources)>,
    events: mpsc::Sender<Event>,
) {
    let (sender, mut updates) = mpsc::channel(256);
    let unfinished = format!("/api/v1/pods?fieldSelector={}&", encode("status.phase!=Succeeded,status.phase!=Failed"));
    let _watches = [
        follow(api.clone(), "/api/v1/nodes?".into(), with_uid(Node::of), sender.clone(), Update::Nodes),
        follow(api.clone(), unfinished, with_uid(Pod::of), sender.clone(), Update::Pods),
        follow(api.clone(), "/api/v1/resourcequotas?".into(), with_uid(capacity::quota), sender, Update::Quotas),
    ];
    let mut collections = Collections::default();
    let mut next_summary = Instant::now();
    while let Some(update) = updates.recv().await {
        collections.absorb(update);
        while Instant::now() < next_summary
            && let Ok(Some(update)) = timeout_at(next_summary, updates.recv()).await
        {
            collections.absorb(update);
        }
        let started = Instant::now();
        let Some(result) = collections.summarise(&grades) else { continue };
        next_summary = Instant::now() + (started.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let _ = events.send(Event::Observed { relist_generation, result }).await;
    }
}
