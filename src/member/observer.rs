//! Watching nodes, pods and quotas, and reporting a member's capacity when they change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::api::{Api, ApiError, encode};
use super::capacity::{self, Node, Pod};
use super::task::Event;
use super::watch::{Change, follow};
use crate::api::cluster::{Capacity, Quota};
use crate::api::identity::Identity;
use crate::api::json::text;
use crate::api::map::Map;
use crate::api::quantity::Resources;
use crate::api::time::Timestamp;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Pausing this many times as long as a summary took keeps a large, busy cluster from costing a core.
const PAUSE_FACTOR: u32 = 200;

pub struct Observation {
    pub capacity: Arc<Capacity>,
    pub unschedulable: Map<Identity, Vec<Timestamp>>,
}

enum Update {
    Nodes(Change<(String, Node)>),
    Pods(Change<(String, Pod)>),
    Quotas(Change<(String, Option<Quota>)>),
}

/// `None` until the first answer.
type Collection<T> = Option<Result<HashMap<String, T>, ApiError>>;

fn absorb<T>(collection: &mut Collection<T>, change: Change<(String, T)>) {
    match (change, &mut *collection) {
        (Change::Listed(all, _), _) => *collection = Some(Ok(all.into_iter().collect())),
        (Change::Failed(error), _) => *collection = Some(Err(error)),
        (Change::Put((uid, item)), Some(Ok(items))) => drop(items.insert(uid, item)),
        (Change::Gone((uid, _)), Some(Ok(items))) => drop(items.remove(&uid)),
        _ => {}
    }
}

fn by_uid<T>(trim: fn(&Value) -> T) -> impl Fn(Value) -> (String, T) {
    move |object| (text(&object["metadata"]["uid"]).into(), trim(&object))
}

pub async fn observe_for_ever(api: Arc<Api>, census: u32, grades: Vec<(u32, Resources)>, events: mpsc::Sender<Event>) {
    let (sender, mut updates) = mpsc::channel(256);
    let unfinished = format!("/api/v1/pods?fieldSelector={}&", encode("status.phase!=Succeeded,status.phase!=Failed"));
    let _watches = [
        follow(api.clone(), "/api/v1/nodes?".into(), by_uid(Node::of), sender.clone(), Update::Nodes),
        follow(api.clone(), unfinished, by_uid(Pod::of), sender.clone(), Update::Pods),
        follow(api.clone(), "/api/v1/resourcequotas?".into(), by_uid(capacity::quota), sender, Update::Quotas),
    ];
    let (mut nodes, mut pods, mut quotas) = (None, None, None);
    let mut not_before = Instant::now();
    while let Some(first) = updates.recv().await {
        let mut next = Some(first);
        while let Some(update) = next {
            match update {
                Update::Nodes(change) => absorb(&mut nodes, change),
                Update::Pods(change) => absorb(&mut pods, change),
                Update::Quotas(change) => absorb(&mut quotas, change),
            }
            next = if Instant::now() < not_before {
                timeout_at(not_before, updates.recv()).await.ok().flatten()
            } else {
                None
            };
        }
        let (Some(nodes), Some(pods), Some(quotas)) = (&nodes, &pods, &quotas) else { continue };
        let started = Instant::now();
        let observation = match (nodes, pods, quotas) {
            (Err(error), ..) | (_, Err(error), _) => Err(error.clone()),
            (.., Err(error)) if error.code != 403 => Err(error.clone()),
            (Ok(nodes), Ok(pods), quotas) => {
                let quotas = quotas.iter().flat_map(|quotas| quotas.values().flatten()).cloned().collect();
                let capacity = Arc::new(capacity::summarise(nodes.values(), pods.values(), quotas, &grades));
                Ok(Observation {
                    capacity,
                    unschedulable: capacity::unschedulable(pods.values()).into_iter().collect(),
                })
            }
        };
        not_before = Instant::now() + (started.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, Duration::from_secs(30));
        let _ = events.send(Event::Observed(census, observation)).await;
    }
}
