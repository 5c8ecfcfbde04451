//! What is known of the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::binding::{Binding, Health};
use crate::api::cluster::{Apis, Cluster, ClusterStatus};
use crate::api::digest::Digest;
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::json::annotation;
use crate::api::map::Map;
use crate::api::marks::{self, Stamp};
use crate::api::notes::{Edition, Notes};
use crate::api::progress::Decisions;
use crate::api::taint::Taint;
use crate::api::time::Timestamp;
use crate::load::{Desired, Scopes};

/// `clusters`, `bindings`, `decisions` and `joined` are what the status store holds. The rest exists only while members are connected.
#[derive(Clone, Default)]
pub struct Observed {
    pub clusters: BTreeMap<String, ObservedCluster>,
    pub bindings: Map<BindingKey, Arc<Binding>>,
    pub live: BTreeMap<String, Arc<Live>>,
    /// Some member has not been heard from yet, and is still within its first few seconds.
    pub awaiting: bool,
    /// The earlier revisions that the last plan asked for. `None` for one that cannot be had.
    pub editions: BTreeMap<Edition, Option<Arc<Desired>>>,
    pub decisions: Decisions,
    /// The members that Cluster API discovery found.
    pub joined: Vec<Arc<Cluster>>,
}

impl Observed {
    pub fn apis(&self) -> impl Iterator<Item = &Apis> {
        self.clusters.values().map(|cluster| &cluster.status.apis)
    }

    pub fn scopes(&self) -> Scopes {
        let served = self.apis().flat_map(|apis| &apis.api_enablements);
        let resources = served.flat_map(|api| api.resources.iter().map(move |resource| (api, resource)));
        resources.filter_map(|(api, r)| Some((GroupKind::new(&api.group_version, &r.kind), r.namespaced?))).collect()
    }

    pub fn copy(&self, cluster: &str, identity: &Identity) -> Option<&Copy> {
        self.live.get(cluster)?.copies.get(identity).map(Arc::as_ref)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedCluster {
    /// Every taint in force, with the time when each NoExecute taint was first seen.
    pub taints: Vec<Taint>,
    pub status: Arc<ClusterStatus>,
}

/// One member's own account of what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Live {
    /// The last probe succeeded.
    pub answering: bool,
    /// When that last changed.
    pub since: Timestamp,
    /// Every kind in the inventory has been listed, or is in `unknown_kinds`.
    pub listed: bool,
    /// Tells two names for one cluster apart from two clusters.
    pub physical_id: String,
    /// The source that its inventory names, if it has one.
    pub source: Option<String>,
    /// How many objects it had when the brake began to hold, or zero. New objects must not dilute the share.
    pub braked_total: usize,
    /// As its inventory has them stored.
    pub notes: Notes,
    /// Its inventory has been read, so `notes` is no guess.
    pub has_notes: bool,
    #[serde(skip)]
    pub copies: Map<Identity, Arc<Copy>>,
    pub unknown_kinds: BTreeSet<GroupKind>,
    /// For each workload, since when each of its pods has been unschedulable.
    #[serde(skip)]
    pub unschedulable: Map<Identity, Vec<Timestamp>>,
}

impl Live {
    /// Whether the object is known not to be there.
    pub fn lacks(&self, identity: &Identity) -> bool {
        self.answering
            && self.listed
            && !self.unknown_kinds.contains(&identity.kind)
            && !self.copies.contains_key(identity)
    }
}

/// A live object that is ours: it has our fleet's label and our field manager's entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Copy {
    /// Empty for a Job that its TTL has removed, and that only the inventory remembers.
    pub uid: String,
    pub digest: Option<Digest>,
    pub stamp: Stamp,
    pub terminating: bool,
    pub paused: bool,
    pub prune_disabled: bool,
    pub health: Health,
    pub status: Value,
    /// Why health or status could not be interpreted.
    pub trouble: Option<String>,
}

impl Copy {
    /// What our annotations on an object say.
    pub fn marked_on(object: &Value) -> Self {
        Self::marked_by(|key| annotation(object, key))
    }

    pub fn marked_by<'a>(annotation: impl Fn(&'static str) -> Option<&'a str>) -> Self {
        Self {
            digest: annotation(marks::DIGEST).and_then(Digest::parse),
            stamp: annotation(marks::STAMP).and_then(|stamp| serde_json::from_str(stamp).ok()).unwrap_or_default(),
            prune_disabled: annotation(marks::PRUNE) == Some("disabled"),
            ..Self::default()
        }
    }
}
