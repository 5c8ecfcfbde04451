//! [`Decided`]: what is to become of one object on each cluster. A cluster with no [`Intent`] keeps what it has.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::api::binding::Binding;
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::ids::{ClusterId, RolloutId};
use crate::api::kinds;
use crate::plan::by_cluster::ByCluster;
use crate::plan::current::Wanted;
use crate::plan::engine::{ObjectId, Ref, Row, Table, Topic};
use crate::plan::render::works::{Rendered, RenderedVariant};
use crate::plan::work::Work;
use crate::time::Timestamp;

pub type Decisions = Table<ObjectId, Arc<Decided>>;

/// Of the suffix that Kustomize gives what it generates.
const GENERATED_HASH_LENGTH: usize = 10;

#[derive(PartialEq)]
pub enum Intent {
    Apply(Arc<Work>),
    /// Wanted, but not to be written yet. The work says why.
    Wait(Arc<Work>),
    /// A hook's copy is to go, and the work says whether it then runs again.
    Replace(Arc<Work>),
    /// Neither written nor removed.
    Keep(KeepReason),
    Remove(Removing),
}

impl Intent {
    pub fn work(&self) -> Option<&Arc<Work>> {
        match self {
            Self::Apply(work) | Self::Wait(work) | Self::Replace(work) => Some(work),
            Self::Keep(_) | Self::Remove(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum KeepReason {
    #[error("it is paused")]
    Paused,
    #[error("the member and the repository disagree on whether its kind has namespaces")]
    OtherScope,
    #[error("its manifest for that cluster cannot be made just now")]
    NotRendered,
    #[error("it cannot be planned just now")]
    Frozen,
    #[error("it is skipped")]
    Skipped,
    #[error("no policy selects it")]
    NoPolicy,
    #[error("it cannot be placed")]
    Unschedulable,
    #[error("its eviction has not ended")]
    Evicting,
    #[error("a chart that has not rendered may have it, or use it")]
    ChartUnrendered,
    #[error("a rollout's version there is not known")]
    VersionUnknown,
    #[error("an object that cannot be decrypted may be meant to replace it")]
    SuccessorLocked,
}

#[derive(PartialEq)]
pub struct Removing {
    pub reason: RemoveReason,
    /// The clusters that it moves to do not have it yet, or it is not healthy there.
    pub awaits_replacement: bool,
    /// The workload that it waits for, once that has had as long as a move may take.
    pub stuck_on: Option<Box<Identity>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RemoveReason {
    /// Or the version that the cluster is held at does not have it.
    LeftGit,
    /// Its placement, or that of whatever took it along, has changed.
    Moved,
    Evicted(Timestamp),
}

/// Why other objects of a workload's namespace may still be needed on a cluster.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Transition {
    /// The workload has been evicted, and serves on until it is replaced.
    pub is_evicted: bool,
    /// The workload has been evicted with `purgeMode: Never`.
    pub is_evicted_for_good: bool,
    /// The workload has left Git, and a rollout still holds the cluster at it or may return to it.
    pub is_retired: bool,
    /// A taint is to evict the workload, once it has its turn and somewhere to go.
    pub is_to_be_evicted: bool,
    /// The workload's policy cannot place it, so it stays where it was.
    pub is_unplaced: bool,
    /// The copy may refer to other things than the template does, until a write has landed.
    pub is_outdated: bool,
    /// The copy may refer to other things than the template does, and no write is under way.
    pub is_left_as_it_is: bool,
    /// Pods of an earlier version are ready.
    pub has_old_pods: bool,
    /// Only some pods are ready. Just after a write, its status does not show that they are of an earlier version.
    pub is_partly_ready: bool,
}

/// A workload that may be meant to replace one which is going, and is not healthy everywhere yet.
#[derive(Default, PartialEq)]
pub struct Arrival {
    /// The clusters on which what it replaces must stay.
    pub awaited_on: BTreeSet<ClusterId>,
    /// The clusters from which a rollback could still take the workload away again.
    pub revocable_on: BTreeSet<ClusterId>,
    /// The workload's rollout is not complete.
    pub is_rolling_out: bool,
    /// The workload has left Git, and replaces only what a rollback of this rollout takes away.
    pub returns_with: Option<RolloutId>,
    /// The workload has had as long as a move may take, or has no policy.
    pub is_stuck: bool,
}

#[derive(PartialEq)]
pub struct Decided {
    pub identity: ObjectId,
    /// `None` for an object that no revision in use has.
    pub rendered: Option<Ref<Rendered>>,
    /// The final binding of each rendered variant.
    pub bindings: Box<[Arc<Binding>]>,
    /// The stored bindings of an object whose template may only be missing for now.
    pub kept_bindings: Box<[(BindingKey, Arc<Binding>)]>,
    pub intents: ByCluster<Intent>,
    /// The clusters on which the intent may destroy something, or is suspended.
    pub for_gate: Box<[ClusterId]>,
    pub transition: ByCluster<Transition>,
    pub arrival: Option<Box<Arrival>>,
}

impl Decided {
    pub fn variants(&self) -> &[RenderedVariant] {
        self.rendered.as_ref().map_or(&[], |rendered| &rendered.variants)
    }

    pub fn work(&self, cluster: &str) -> Option<&Arc<Work>> {
        self.intents.get(cluster)?.work()
    }

    pub fn wanted_on<'a>(&'a self, cluster: &'a str) -> Wanted<'a> {
        Wanted { cluster, identity: &self.identity, work: self.work(cluster).map(Arc::as_ref) }
    }

    /// Whether it runs pods, or has replicas.
    pub fn is_workload(&self) -> bool {
        kinds::pod_spec_pointer(&self.identity.kind).is_some()
            || self.variants().iter().any(|variant| variant.to.placed.workload.is_some())
    }
}

/// The topics by which the gate finds objects, beside those of [`Topic`] itself.
pub mod topic {
    use super::{GENERATED_HASH_LENGTH, GroupKind, Identity, Topic};

    pub fn kept_on(cluster: &str) -> Topic<'static> {
        Topic::other("kept on", cluster)
    }

    pub fn moving_from(cluster: &str) -> Topic<'static> {
        Topic::other("moving from", cluster)
    }

    /// The custom resources of an API group.
    pub fn in_group(group: &str) -> Topic<'static> {
        Topic::other("in group", group)
    }

    pub fn ingresses_in(namespace: &str) -> Topic<'static> {
        Topic::other("ingresses in", namespace)
    }

    /// The workloads that may replace this one: those of its namespace, and those of its kind and name.
    pub fn arrivals_for(identity: &Identity) -> [Topic<'static>; 2] {
        let by_name: (&GroupKind, &str) = (&identity.kind, &identity.name);
        [Topic::other("arrives in", &identity.namespace), Topic::other("arrives as", by_name)]
    }

    /// The ConfigMaps or Secrets that Kustomize generates under one name. `None` for any other object.
    pub fn generated_like(identity: &Identity) -> Option<Topic<'static>> {
        let (stem, hash) = identity.name.rsplit_once('-')?;
        let is_generated =
            hash.len() == GENERATED_HASH_LENGTH && matches!(identity.kind.pair(), ("", "ConfigMap" | "Secret"));
        is_generated.then(|| Topic::other("generated", (&identity.kind, &identity.namespace, stem)))
    }
}

impl Row for Decided {
    fn topics(&self) -> Vec<Topic<'_>> {
        let identity = &*self.identity;
        let mut topics = Vec::from_iter(self.for_gate.iter().map(|cluster| Topic::Cluster(cluster)));
        for (cluster, _) in self.intents.iter().filter(|(_, intent)| matches!(intent, Intent::Keep(_))) {
            topics.push(topic::kept_on(cluster));
        }
        if self.rendered.is_none() {
            return topics;
        }
        topics.push(Topic::Namespace(&identity.namespace));
        topics.extend(self.transition.iter().map(|(cluster, _)| Topic::NamespaceOn(&identity.namespace, cluster)));
        for binding in &self.bindings {
            topics.extend(
                binding.spec.moving.iter().flat_map(|moving| moving.from.keys()).map(|c| topic::moving_from(c)),
            );
        }
        if kinds::is_namespaced(&identity.kind).is_none() {
            topics.push(topic::in_group(&identity.kind.group));
        }
        if &*identity.kind.kind == "Ingress" {
            topics.push(topic::ingresses_in(&identity.namespace));
        }
        if self.arrival.is_some() {
            topics.extend(topic::arrivals_for(identity));
        }
        topics.extend(topic::generated_like(identity));
        topics
    }
}
