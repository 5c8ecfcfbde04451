//! The routes that look at one template's live copy. They reach only objects that it owns.

use std::sync::Arc;

use flotilla_cluster::applier::for_the_wire;
use flotilla_cluster::client::{self, Api, ApiError, collection_path, encode};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::kinds::{guess_plural, pod_spec_pointer};
use flotilla_core::api::marks;
use flotilla_core::json::{condition, condition_holds, entries, items, label, number, text};
use flotilla_core::plan::{self, Work};
use flotilla_core::problem::clipped;
use flotilla_core::review::preview::diff;
use flotilla_core::vault::Vault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::{Call, Server};
use super::refusal::Refusal;

const LIST_LIMIT: usize = 500;
/// Each takes a request of its own.
const EVENT_SOURCE_LIMIT: usize = 8;
const EVENT_LIMIT: usize = 100;
const LOG_LIMITS: &str = "tailLines=500&limitBytes=262144";

#[derive(Deserialize, JsonSchema)]
pub struct OneCopy {
    id: String,
    cluster: String,
}

struct LiveCopy {
    api: Arc<Api>,
    identity: Identity,
    path: String,
    work: Option<Arc<Work>>,
    vault: Arc<Vault>,
}

impl LiveCopy {
    async fn new(server: &Server, id: &str, cluster: &str) -> Result<Self, Refusal> {
        let index = server.index().await?;
        let item = index.item(id)?;
        let snapshot = index.snapshot()?;
        let is_there = item.binding.iter().any(|binding| binding.goes_to(cluster));
        let planned = match snapshot.plan.clusters.get(cluster) {
            Some(planned) if is_there => planned,
            _ => return Err(Refusal::missing("copy of it on that cluster")),
        };
        let identity = item.key.identity.clone();
        let work = planned.work_set.works.get(&identity).cloned();
        let api_version = work.as_ref().map_or(item.template.api_version(), |work| &work.manifest.api_version);
        let served = planned.observed.status.apis.api_enablements.iter().filter(|api| api.group_version == api_version);
        let plural = served.flat_map(|api| &api.resources).find(|resource| *resource.kind == *identity.kind.kind);
        let plural = plural.map_or_else(|| guess_plural(&identity.kind.kind), |resource| resource.name.clone());
        let path = format!("{}/{}", collection_path(api_version, &plural, &identity.namespace), encode(&identity.name));
        let vault = work.as_ref().map_or(&item.template.vault, |work| &work.vault).clone();
        Ok(Self { api: snapshot.members[cluster].0.clone(), identity, path, work, vault })
    }

    fn failure(&self, error: ApiError) -> anyhow::Error {
        anyhow::anyhow!("cannot read it from {}: {error}", self.api.cluster.name)
    }

    /// Somebody else's object of the same name is not Flotilla's to show.
    async fn live(&self) -> anyhow::Result<Option<Value>> {
        let found = self.api.find(&self.path).await.map_err(|error| self.failure(error))?;
        Ok(found.filter(|live| label(live, marks::FLEET) == Some(&self.api.access.fleet)))
    }

    async fn list(&self, api_version: &str, plural: &str, query: &str) -> anyhow::Result<Vec<Value>> {
        let path =
            format!("{}?limit={LIST_LIMIT}&{query}", collection_path(api_version, plural, &self.identity.namespace));
        let list = self.api.json(client::Call::get(path)).await.map_err(|error| self.failure(error))?;
        Ok(items(&list["items"]).into())
    }

    /// The object, then what it owns, each with its kind.
    async fn family(&self) -> anyhow::Result<Vec<(&str, Value)>> {
        let Some(root) = self.live().await? else { return Ok(Vec::new()) };
        let labels: Vec<_> = entries(&root["spec"]["selector"]["matchLabels"])
            .map(|(key, value)| format!("{key}={}", text(value)))
            .collect();
        let query = format!("labelSelector={}", encode(&labels.join(",")));
        let kind = &self.identity.kind;
        let mut owned_kinds = match kind.pair() {
            ("apps", "Deployment") => vec![("apps/v1", "replicasets", "ReplicaSet")],
            ("batch", "CronJob") => vec![("batch/v1", "jobs", "Job")],
            _ => Vec::new(),
        };
        let is_workload = pod_spec_pointer(kind).is_some() || root["spec"].get("replicas").is_some();
        if is_workload && !self.identity.namespace.is_empty() {
            owned_kinds.push(("v1", "pods", "Pod"));
        }
        let mut family = vec![(&*kind.kind, root)];
        for (api_version, plural, kind) in owned_kinds {
            let mut owned = self.list(api_version, plural, &query).await?;
            owned.retain(|object| family.iter().any(|(_, owner)| is_owner(owner, object)));
            // A Deployment keeps its last ten ReplicaSets, empty.
            owned.retain(|object| {
                kind != "ReplicaSet" || object["spec"]["replicas"] != 0 || object["status"]["replicas"] != 0
            });
            family.extend(owned.into_iter().map(|object| (kind, object)));
        }
        Ok(family)
    }

    fn concealed(&self, said: &str) -> String {
        let mut said = Value::from(said);
        self.vault.conceal(&mut said);
        text(&said).into()
    }
}

fn is_owner(owner: &Value, object: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

#[derive(Serialize, JsonSchema)]
pub struct Manifest {
    /// As YAML, with a Secret's values hidden. Null if the copy is left as it is.
    manifest: Option<String>,
    exists: bool,
    /// From the live object to the manifest, in the fields that Git states. Each line starts with a space, `-` or `+`.
    difference: Vec<String>,
    /// Why the two could not be compared.
    trouble: Option<String>,
}

pub async fn manifest(Call { server, input, .. }: Call<OneCopy>) -> Result<Manifest, Refusal> {
    let copy = LiveCopy::new(&server, &input.id, &input.cluster).await?;
    let wanted = copy.work.as_ref().map(|work| work.manifest.object());
    let live = copy.live().await;
    let mut answer = Manifest {
        manifest: wanted.clone().map(diff::shown),
        exists: matches!(live, Ok(Some(_))),
        difference: Vec::new(),
        trouble: None,
    };
    match (live, wanted) {
        (Err(error), _) => answer.trouble = Some(format!("{error:#}")),
        (Ok(Some(live)), Some(wanted))
            if [&live, &wanted].iter().any(|object| plan::ObservedObject::marked_on(object).stamp.hidden) =>
        {
            answer.trouble = Some("it holds decrypted or generated values, so the live object is not shown".into())
        }
        (Ok(Some(live)), Some(wanted)) => {
            let wanted = for_the_wire(&copy.identity, wanted);
            answer.difference = diff::fields(Some(diff::stated_part(&live, &wanted)), wanted)
                .iter()
                .flat_map(diff::Field::lines)
                .collect();
        }
        _ => {}
    }
    Ok(answer)
}

#[derive(Serialize, JsonSchema)]
pub struct Tree {
    /// Null if it does not exist there.
    root: Option<Node>,
    /// The newest first.
    events: Vec<Event>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TreeNode")]
struct Node {
    kind: String,
    name: String,
    /// Null where that is not judged here.
    ready: Option<bool>,
    summary: String,
    created: String,
    containers: Vec<String>,
    children: Vec<Node>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ClusterEvent")]
struct Event {
    object: String,
    warning: bool,
    reason: String,
    message: String,
    count: i64,
    at: String,
}

/// Whether an object is ready, if that is judged here, and a few words on it.
fn condition_of(kind: &str, object: &Value) -> (Option<bool>, String) {
    let spec = &object["spec"];
    let status = &object["status"];
    let containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    match kind {
        "Pod" if status["phase"] == "Succeeded" || condition_holds(status, "Ready") => {
            (Some(true), format!("{} on {}", text(&status["phase"]), text(&spec["nodeName"])))
        }
        "Pod" => {
            let waiting = containers.clone().find_map(|container| container["state"]["waiting"]["reason"].as_str());
            let unplaced = condition(status, "PodScheduled").and_then(|scheduled| scheduled["message"].as_str());
            let restarts = match containers.map(|container| number(&container["restartCount"])).sum::<i64>() {
                count if count > 0 => format!(", restarted {count} times"),
                _ => String::new(),
            };
            (Some(false), format!("{}, not ready{restarts}", waiting.or(unplaced).unwrap_or(text(&status["phase"]))))
        }
        "Job" => (
            Some(!condition_holds(status, "Failed")),
            format!("{} succeeded, {} failed", number(&status["succeeded"]), number(&status["failed"])),
        ),
        "Deployment" | "ReplicaSet" | "StatefulSet" => {
            let ready = number(&status["readyReplicas"]);
            let wanted = number(&spec["replicas"]);
            (Some(ready >= wanted), format!("{ready} of {wanted} ready"))
        }
        _ => (None, String::new()),
    }
}

fn node(family: &[(&str, Value)], position: usize) -> Node {
    let (kind, object) = &family[position];
    let (ready, summary) = condition_of(kind, object);
    let container_lists: &[&str] = if *kind == "Pod" { &["containers", "initContainers"] } else { &[] };
    let containers = container_lists.iter().flat_map(|list| items(&object["spec"][list]));
    let mut children: Vec<_> = (position + 1..family.len())
        .filter(|other| is_owner(object, &family[*other].1))
        .map(|other| node(family, other))
        .collect();
    children.sort_by_key(|child| child.ready);
    Node {
        kind: kind.to_string(),
        name: text(&object["metadata"]["name"]).into(),
        ready,
        summary: clipped(&summary, 500),
        created: text(&object["metadata"]["creationTimestamp"]).into(),
        containers: containers.map(|container| text(&container["name"]).into()).collect(),
        children,
    }
}

pub async fn tree(Call { server, input, .. }: Call<OneCopy>) -> Result<Tree, Refusal> {
    let copy = LiveCopy::new(&server, &input.id, &input.cluster).await?;
    let family = copy.family().await?;
    let mut sources: Vec<_> = family.iter().collect();
    sources.sort_by_key(|(kind, object)| (*kind == "Pod", condition_of(kind, object).0));
    let queries: Vec<_> = sources
        .iter()
        .take(EVENT_SOURCE_LIMIT)
        .map(|(_, object)| format!("fieldSelector=involvedObject.uid%3D{}", encode(text(&object["metadata"]["uid"]))))
        .collect();
    let lists = futures::future::try_join_all(queries.iter().map(|query| copy.list("v1", "events", query))).await?;
    let event = |event: &Value| Event {
        object: format!("{} {}", text(&event["involvedObject"]["kind"]), text(&event["involvedObject"]["name"])),
        warning: event["type"] == "Warning",
        reason: text(&event["reason"]).into(),
        message: clipped(&copy.concealed(text(&event["message"])), 1000),
        count: number(&event["count"]).max(1),
        at: event["lastTimestamp"].as_str().unwrap_or(text(&event["metadata"]["creationTimestamp"])).into(),
    };
    let mut events: Vec<_> = lists.iter().flatten().map(event).collect();
    events.sort_by(|a, b| b.at.cmp(&a.at));
    events.truncate(EVENT_LIMIT);
    Ok(Tree { root: (!family.is_empty()).then(|| node(&family, 0)), events })
}

#[derive(Deserialize, JsonSchema)]
pub struct OnePod {
    id: String,
    cluster: String,
    pod: String,
    /// By default, its first.
    container: Option<String>,
    /// Of the run before the last restart.
    previous: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Log {
    /// At most 500 lines and 256 KiB.
    text: String,
}

pub async fn log(Call { server, input, caller }: Call<OnePod>) -> Result<Log, Refusal> {
    let copy = LiveCopy::new(&server, &input.id, &input.cluster).await?;
    let family = copy.family().await?;
    let (_, pod) = family
        .iter()
        .find(|(kind, pod)| *kind == "Pod" && pod["metadata"]["name"] == input.pod)
        .ok_or(Refusal::missing("such pod of this template"))?;
    let container = input.container.as_deref().unwrap_or(text(&pod["spec"]["containers"][0]["name"]));
    let pods = collection_path("v1", "pods", &copy.identity.namespace);
    let previous = input.previous.unwrap_or(false);
    let path =
        format!("{pods}/{}/log?{LOG_LIMITS}&container={}&previous={previous}", encode(&input.pod), encode(container));
    tracing::info!(who = caller.name, cluster = input.cluster, "reading the log of {}", input.pod);
    Ok(Log { text: copy.concealed(&copy.api.text(path).await.map_err(|error| copy.failure(error))?) })
}
