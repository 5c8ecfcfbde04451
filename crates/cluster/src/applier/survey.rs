//! Finding what else a deletion would destroy: a Namespace's contents, a CRD's objects, and owned claims.
//!
//! Takes a live object and returns its [`Collateral`], by reads alone. A kind that cannot be listed is named in the
//! result, and never taken for empty.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::approval::Collateral;
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::kinds;
use flotilla_core::json::{annotation, items, text};
use flotilla_core::time::Timestamp;
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::fields::{Owner, owner};
use super::object::is_terminating;
use crate::client::discovery::Discovery;
use crate::client::{Api, ApiError, Call, list};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// An operator's resource owns a StatefulSet, which owns the claim. Real chains are no longer than a few such steps.
const OWNER_DEPTH: usize = 8;
/// The deletions of one change share one look at a namespace's claims.
const REUSED_FOR: Duration = Duration::from_secs(1);

/// Another object that would go.
#[derive(Clone)]
struct Item {
    identity: Identity,
    uid: String,
    created: Option<Timestamp>,
    is_ours: bool,
    /// Kubernetes or a controller made the object, and would again.
    is_derived: bool,
    owners: Vec<Value>,
}

/// The claims, and Namespaces with their claims, that go when one of their owners does.
struct Owned {
    read_at: Instant,
    items: Vec<OwnedItem>,
    are_claims_unlisted: bool,
}

struct OwnedItem {
    item: Item,
    /// The uids of the item's owners, and of theirs.
    ancestors: BTreeSet<String>,
}

/// Recent looks at owned objects, by namespace. The empty namespace stands for the whole cluster.
#[derive(Clone, Default)]
pub struct OwnedCache(Arc<Mutex<HashMap<String, Arc<Owned>>>>);

pub struct Surveyor {
    api: Arc<Api>,
    discovery: Arc<Discovery>,
    cache: OwnedCache,
}

fn claims() -> GroupKind {
    GroupKind::new("v1", "PersistentVolumeClaim")
}

impl Surveyor {
    pub fn new(api: Arc<Api>, discovery: Arc<Discovery>, cache: OwnedCache) -> Self {
        Self { api, discovery, cache }
    }

    pub async fn collateral(&self, live: &Value) -> Result<Collateral, ApiError> {
        let identity = Identity::of(live);
        let mut unlisted = Vec::new();
        let mut owners = BTreeSet::from([text(&live["metadata"]["uid"]).to_owned()]);
        let mut found = Vec::new();
        if identity.kind.is_namespace() {
            found = self.contents(&identity.name, &mut unlisted).await?;
        } else if identity.kind.is_crd() {
            let kind = GroupKind {
                group: text(&live["spec"]["group"]).into(),
                kind: text(&live["spec"]["names"]["kind"]).into(),
            };
            found = self.list_or_note(&kind, "", &mut unlisted).await?;
            owners.extend(found.iter().map(|item| item.uid.clone()));
        }
        // Flotilla's own objects there are deleted, or held, under their own names.
        found.retain(|item| !item.is_ours);
        let owned = self.owned(&identity.namespace).await?;
        let dependants = owned.items.iter().filter(|owned| !owned.ancestors.is_disjoint(&owners));
        found.extend(dependants.map(|owned| owned.item.clone()));
        // Of Kubernetes' own kinds only a StatefulSet owns claims, and its spec says so.
        let may_own_claims = identity.kind.is_crd() || is_custom(&identity.kind);
        if owned.are_claims_unlisted && may_own_claims {
            unlisted.push(claims().to_string());
        }
        // Claims come first, since they are what hurts most to lose.
        found.sort_by_key(|item| (item.identity.kind != claims(), item.identity.clone()));
        found.dedup_by(|a, b| a.uid == b.uid);
        Ok(Collateral {
            count: found.len(),
            names: found.iter().take(Collateral::SHOWN_NAMES).map(|item| item.identity.to_string()).collect(),
            newest: found.iter().filter_map(|item| item.created).max(),
            unlisted,
        })
    }

    async fn contents(&self, namespace: &str, unlisted: &mut Vec<String>) -> Result<Vec<Item>, ApiError> {
        let kinds: Vec<_> = self.discovery.namespaced_kinds().filter(|kind| !is_ephemeral(kind)).cloned().collect();
        let lists = stream::iter(kinds).map(|kind| async move {
            let mut unlisted = Vec::new();
            self.list_or_note(&kind, namespace, &mut unlisted).await.map(|items| (items, unlisted))
        });
        let mut found = Vec::new();
        for listed in lists.buffered(self.api.access.limits.concurrency).collect::<Vec<_>>().await {
            let (items, failed) = listed?;
            found.extend(items.into_iter().filter(|item| !item.is_derived));
            unlisted.extend(failed);
        }
        Ok(found)
    }

    /// A kind that is forbidden, or whose own server is down, is noted. Trouble with the API server is an error.
    async fn list_or_note(
        &self,
        kind: &GroupKind,
        namespace: &str,
        unlisted: &mut Vec<String>,
    ) -> Result<Vec<Item>, ApiError> {
        let error = match self.list(kind, namespace).await {
            Ok(items) => return Ok(items),
            Err(error) => error,
        };
        let is_own_server_down = error.code != 0 && is_custom(kind);
        if error.code == 403 || is_own_server_down {
            unlisted.push(kind.to_string());
            return Ok(Vec::new());
        }
        Err(error)
    }

    async fn list(&self, kind: &GroupKind, namespace: &str) -> Result<Vec<Item>, ApiError> {
        let Some(served) = self.discovery.versions(kind).first() else { return Ok(Vec::new()) };
        let read = |object: Value| (!is_terminating(&object)).then(|| self.item(kind, &object));
        match list(&self.api, &format!("{}?", served.collection(namespace)), METADATA_LIST, read).await {
            Ok((items, _)) => Ok(items.into_iter().flatten().collect()),
            Err(ApiError { code: 404 | 405, .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn item(&self, kind: &GroupKind, object: &Value) -> Item {
        let metadata = &object["metadata"];
        let namespace = text(&metadata["namespace"]);
        let name = text(&metadata["name"]);
        let owners = items(&metadata["ownerReferences"]).to_vec();
        let is_derived = match (&*kind.kind, name) {
            // A pod's own claim is scratch space.
            ("PersistentVolumeClaim", _) => owners.iter().any(|owner| owner["kind"] == "Pod"),
            ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt" | "openshift-service-ca.crt") => true,
            _ => !owners.is_empty() || annotation(object, "kubernetes.io/service-account.name").is_some(),
        };
        Item {
            identity: Identity { kind: kind.clone(), namespace: namespace.into(), name: name.into() },
            uid: text(&metadata["uid"]).into(),
            created: text(&metadata["creationTimestamp"]).parse().ok(),
            is_ours: owner(object, &self.api.access.fleet) == Owner::Us,
            is_derived,
            owners,
        }
    }

    async fn owned(&self, namespace: &str) -> Result<Arc<Owned>, ApiError> {
        let mut cache = self.cache.0.lock().await;
        cache.retain(|_, owned| owned.read_at.elapsed() < REUSED_FOR);
        if let Some(owned) = cache.get(namespace) {
            return Ok(owned.clone());
        }
        let mut unlisted = Vec::new();
        let mut candidates = self.list_or_note(&claims(), namespace, &mut unlisted).await?;
        candidates.retain(|claim| !claim.is_derived);
        let are_claims_unlisted = !unlisted.is_empty();
        if namespace.is_empty() {
            candidates.extend(self.list_or_note(&GroupKind::new("v1", "Namespace"), "", &mut unlisted).await?);
        }
        let mut known_owners = HashMap::new();
        let mut items = Vec::new();
        for item in candidates.into_iter().filter(|item| !item.owners.is_empty()) {
            let ancestors = self.ancestors(&item, &mut known_owners).await?;
            items.push(OwnedItem { item, ancestors });
        }
        let owned = Arc::new(Owned { read_at: Instant::now(), items, are_claims_unlisted });
        cache.insert(namespace.into(), owned.clone());
        Ok(owned)
    }

    /// `known` has the owner references of each owner that was read, by its uid.
    async fn ancestors(
        &self,
        item: &Item,
        known: &mut HashMap<String, Vec<Value>>,
    ) -> Result<BTreeSet<String>, ApiError> {
        let mut ancestors = BTreeSet::new();
        let mut generation = item.owners.clone();
        for _ in 0..OWNER_DEPTH {
            let mut next = Vec::new();
            for reference in generation {
                let uid = text(&reference["uid"]).to_owned();
                if !known.contains_key(&uid) {
                    known.insert(uid.clone(), self.owners_of(&reference, &item.identity.namespace).await?);
                }
                if ancestors.insert(uid.clone()) {
                    next.extend(known[&uid].iter().cloned());
                }
            }
            generation = next;
        }
        Ok(ancestors)
    }

    async fn owners_of(&self, reference: &Value, namespace: &str) -> Result<Vec<Value>, ApiError> {
        let kind = GroupKind::of(reference);
        let Some(served) = self.discovery.preferring(&kind, text(&reference["apiVersion"])) else {
            return Ok(Vec::new());
        };
        let namespace = if served.namespaced { namespace } else { "" };
        let path = served.path(&Identity { kind, namespace: namespace.into(), name: text(&reference["name"]).into() });
        match self.api.json(Call::get(path)).await {
            Ok(object) => Ok(items(&object["metadata"]["ownerReferences"]).to_vec()),
            Err(ApiError { code: 403 | 404, .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

/// Not one of Kubernetes' own kinds.
fn is_custom(kind: &GroupKind) -> bool {
    kinds::is_namespaced(kind).is_none()
}

/// Kinds that hold nothing that anyone could lose, or that cannot be listed at all.
fn is_ephemeral(kind: &GroupKind) -> bool {
    matches!(
        kind.pair(),
        ("", "Event" | "Endpoints" | "Binding")
            | ("events.k8s.io" | "coordination.k8s.io" | "discovery.k8s.io", _)
            | ("authorization.k8s.io" | "metrics.k8s.io", _)
    )
}
