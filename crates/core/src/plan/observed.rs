//! What is known of the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use crate::api::approval::{Action, Collateral};
use crate::api::binding::{Binding, Health};
use crate::api::checkpoint::{Checkpoint, PinnedRevision};
use crate::api::cluster::{Apis, Cluster, ClusterStatus};
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::marks::{self, Stamp};
use crate::api::progress::Decisions;
use crate::api::taint::Taint;
use crate::desired::{Desired, MemberReleases, Scopes};
use crate::digest::Digest;
use crate::interpret::has_finished;
use crate::json::{annotation, items, label, number};
use crate::map::Map;
use crate::time::Timestamp;

/// `clusters`, `bindings`, `decisions` and `joined` are what the status store holds. The rest exists only while members are connected.
#[derive(Clone, Default)]
pub struct Observed {
    pub clusters: BTreeMap<String, ObservedCluster>,
    pub bindings: Map<BindingKey, Arc<Binding>>,
    pub live: BTreeMap<String, Arc<MemberState>>,
    /// The Helm releases that each member has stored, once it has answered.
    pub releases: BTreeMap<String, MemberReleases>,
    /// Some member has not been heard from yet, and is still within its first few seconds.
    pub awaiting: bool,
    /// The earlier revisions that the last plan asked for. `None` for one that is unavailable.
    pub earlier_revisions: BTreeMap<PinnedRevision, Option<Arc<Desired>>>,
    pub decisions: Decisions,
    /// The members that Cluster API discovery found.
    pub joined: Vec<Arc<Cluster>>,
    /// While the revision is unconfirmed: the commit that each member's writer record names, if any.
    pub last_commits: BTreeMap<String, String>,
    /// While it is unconfirmed: the digest of every work that it has given so far.
    pub own_digests: imbl::HashSet<Digest>,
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

    pub fn copy(&self, cluster: &str, identity: &Identity) -> Option<&ObservedObject> {
        self.live.get(cluster)?.copies.get(identity).map(Arc::as_ref)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedCluster {
    /// Every active taint, with the time when each NoExecute taint was first seen.
    pub taints: Vec<Taint>,
    pub status: Arc<ClusterStatus>,
}

/// One member's own account of what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberState {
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
    /// The Cluster that its inventory names, if it does.
    pub cluster: Option<String>,
    /// How many objects it had when the brake began to hold, or zero. New objects must not dilute the share.
    pub braked_total: usize,
    /// As its inventory has them stored.
    pub notes: Checkpoint,
    /// Its inventory has been read, so `notes` is no guess.
    pub has_notes: bool,
    pub copies: Map<Identity, Arc<ObservedObject>>,
    pub unknown_kinds: BTreeSet<GroupKind>,
    /// For each workload, since when each of its pods has been unschedulable.
    pub unschedulable: Map<Identity, Vec<Timestamp>>,
    /// By uid.
    pub surveys: BTreeMap<String, Survey>,
    /// Its agent neither makes surveys nor stores approvals.
    pub has_old_agent: bool,
}

/// What a member has found out about deleting one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub collateral: Collateral,
    /// The digest of a work that the server refused for an immutable field, and that only a recreation can apply.
    pub refused_update: Option<Digest>,
}

/// What an object itself says against its deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Karmada's `deletion-protected`.
    Label,
    /// A StatefulSet's `whenDeleted: Delete`.
    Claims,
}

impl Guard {
    pub fn of_label(value: Option<&str>) -> Option<Self> {
        (value == Some("Always")).then_some(Self::Label)
    }

    fn of_spec(object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        let deletes_claims = spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
        (deletes_claims && !items(&spec["volumeClaimTemplates"]).is_empty()).then_some(Self::Claims)
    }
}

impl MemberState {
    /// Whether the object is known not to be there.
    pub fn lacks(&self, identity: &Identity) -> bool {
        self.answering
            && self.listed
            && !self.unknown_kinds.contains(&identity.kind)
            && !self.copies.contains_key(identity)
    }
}

/// A live object that is ours: it has our fleet's label and our field manager's entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedObject {
    /// Empty for a Job that its TTL has removed, and that only the inventory remembers.
    pub uid: String,
    pub created: Option<Timestamp>,
    pub digest: Option<Digest>,
    pub stamp: Arc<Stamp>,
    pub terminating: bool,
    pub paused: bool,
    pub prune_disabled: bool,
    pub guard: Option<Guard>,
    /// For a StatefulSet with claim templates, the ordinals of its replicas, unless an autoscaler sets them.
    pub claimed_ordinals: Option<Range<u64>>,
    pub health: Health,
    pub status: Value,
    /// Why health or status could not be interpreted.
    pub trouble: Option<String>,
}

impl ObservedObject {
    /// What our annotations on an object say, and what guards it.
    pub fn marked_on(object: &Value) -> Self {
        let guard = Guard::of_label(label(object, marks::KARMADA_DELETION_PROTECTED));
        let mut copy = Self { guard, ..Self::marked_by(|key| annotation(object, key)) };
        copy.read_spec(object);
        copy
    }

    /// Notes what the spec says about claims that would go.
    pub fn read_spec(&mut self, object: &Value) {
        self.guard = self.guard.or(Guard::of_spec(object));
        self.claimed_ordinals = claimed_ordinals(object);
    }

    /// One that is orphaned instead, or only remembered, is not.
    pub fn is_destroyed_by_removal(&self) -> bool {
        !self.prune_disabled && !self.uid.is_empty()
    }

    /// A Job that its TTL removed while nobody was watching. It may have failed, whatever its `health` says.
    pub fn has_ended_unseen(&self) -> bool {
        self.uid.is_empty() && !has_finished(&self.status)
    }

    pub fn ready_replicas(&self) -> i64 {
        number(&self.status["readyReplicas"]).max(number(&self.status["numberReady"]))
    }

    /// Whether cutting the workload down to `replicas` could take ready pods away.
    pub fn serves_more_than(&self, replicas: u32) -> bool {
        !self.terminating && (self.health == Health::Healthy || self.ready_replicas() > replicas.into())
    }

    /// What an approval of `action` is tied to. One for an update ends when the copy has changed.
    pub fn instance_for(&self, action: Action) -> String {
        match (action, self.digest) {
            (Action::Recreate | Action::ScaleDown, Some(digest)) => format!("{}@{}", self.uid, digest.short()),
            _ => self.uid.clone(),
        }
    }

    pub fn marked_by<'a>(annotation: impl Fn(&'static str) -> Option<&'a str>) -> Self {
        Self {
            digest: annotation(marks::DIGEST).and_then(Digest::parse),
            stamp: Stamp::shared(annotation(marks::STAMP).unwrap_or("{}")),
            prune_disabled: annotation(marks::PRUNE) == Some("disabled"),
            ..Self::default()
        }
    }
}

/// The ordinals of a StatefulSet in which each replica has claims of its own.
pub fn claimed_ordinals(object: &Value) -> Option<Range<u64>> {
    let spec = &object["spec"];
    if object["kind"] != "StatefulSet" || items(&spec["volumeClaimTemplates"]).is_empty() {
        return None;
    }
    let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
    Some(first..first.saturating_add(spec["replicas"].as_u64().unwrap_or(1)))
}
