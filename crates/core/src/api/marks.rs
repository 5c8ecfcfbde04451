//! The labels and annotations that Flotilla reads and writes.

use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::intern::slot_of;

pub const FIELD_MANAGER: &str = "flotilla";

/// Label: the fleet that an object belongs to.
pub const FLEET: &str = "flotilla.dev/fleet";
/// Annotation: the digest of the work that was applied.
pub const DIGEST: &str = "flotilla.dev/digest";
/// Annotation: a [`Stamp`].
pub const STAMP: &str = "flotilla.dev/binding";
/// Annotation on a policy: the folder whose templates it sees.
pub const PATH: &str = "flotilla.dev/path";
/// Annotation on what `get` prints: the cluster that the object is from.
pub const CLUSTER: &str = "flotilla.dev/cluster";
/// Label: the kind that Flotilla made this object from.
pub(crate) const MADE_FROM: &str = "flotilla.dev/made-from";
/// Label on an EndpointSlice: the fleet that copied it from another member.
pub const IMPORTED_BY: &str = "flotilla.dev/imported-by";
/// Annotation on a published Cluster: the namespace of the Cluster API object that it was discovered from.
pub(crate) const DISCOVERED_IN: &str = "flotilla.dev/discovered-in";
/// Annotation on a Cluster: its kubeconfig context.
pub const CONTEXT: &str = "flotilla.dev/context";
/// Annotation on a Pull Cluster: agents whose token was made before this time are refused.
pub const AGENTS_SINCE: &str = "flotilla.dev/agents-since";
/// Annotation on an override policy: `all` extends it to init containers and CronJobs.
pub(crate) const CONTAINERS: &str = "flotilla.dev/containers";
/// Annotation on a template, release or override policy: `true` expands cluster variables.
pub const VARIABLES: &str = "flotilla.dev/variables";
/// Annotation on a template or release: the objects that must be healthy before it is written.
pub(crate) const DEPENDS_ON: &str = "flotilla.dev/depends-on";
/// Annotations on a chart's ordinary object that the chart also renders as a hook: that hook's events and weight.
pub(crate) const HOOK: &str = "flotilla.dev/hook";
pub(crate) const HOOK_WEIGHT: &str = "flotilla.dev/hook-weight";
/// Annotation: `disabled` leaves the object in place when Git no longer wants it.
pub const PRUNE: &str = "flotilla.dev/prune";
/// Annotation: `true` allows deleting and creating the object when an immutable field changes.
pub(crate) const RECREATE: &str = "flotilla.dev/recreate";
/// Annotation or label on a live object: anything but `false` stops writes to it.
pub const PAUSED: &str = "flotilla.dev/paused";

/// Starts the names of the ConfigMaps that Flotilla keeps for itself in each member's `kube-system`.
pub const RECORD_PREFIX: &str = "flotilla-record-";

pub(crate) const KARMADA_CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
pub(crate) const KARMADA_RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";
pub const KARMADA_DELETION_PROTECTED: &str = "resourcetemplate.karmada.io/deletion-protected";
pub(crate) const KARMADA_CLAIMED_BY: &str = "resourcetemplate.karmada.io/claimed-by";
pub(crate) const KARMADA_SKIP_NAMESPACE: &str = "namespace.karmada.io/skip-auto-propagation";

/// What a member's copy remembers of its binding, so that the binding can be rebuilt from the members alone.
///
/// A manifest's digest covers its stamp. Renaming a field, or adding one that is not skipped when it has its default,
/// would rewrite every object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    /// The assigned share. The object's own count may differ, through an override or an autoscaler.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// The larger count that the copy keeps while its replicas move elsewhere.
    #[serde(skip_serializing_if = "is_default")]
    pub kept: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub placement: String,
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: String,
    #[serde(skip_serializing_if = "is_default")]
    pub template: String,
    #[serde(skip_serializing_if = "is_default")]
    pub rebalancers: Vec<String>,
    /// The copy is here only because another object refers to it.
    #[serde(skip_serializing_if = "is_default")]
    pub dependency: bool,
    /// The HelmRelease that rendered the object, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub release: String,
    /// For a hook, the change to its release that it ran for.
    #[serde(skip_serializing_if = "is_default")]
    pub change: String,
    /// What the object depends on, and must therefore be deleted before.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// Some values are decrypted or generated, so the live object is not to be shown.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
}

impl Stamp {
    /// Reads the annotation. An object's copies mostly have one stamp, and share it if they are read at about one time.
    pub(crate) fn shared(text: &str) -> Arc<Self> {
        static RECENT: [Mutex<Option<Arc<Stamp>>>; 16384] = [const { Mutex::new(None) }; 16384];
        let stamp: Self = serde_json::from_str(text).unwrap_or_default();
        let mut slot = slot_of(&RECENT, text).lock().unwrap_or_else(PoisonError::into_inner);
        slot.take_if(|known| **known != stamp);
        slot.get_or_insert_with(|| Arc::new(stamp)).clone()
    }

    /// The stamp that an object carries, or an empty one.
    pub fn on(object: &serde_json::Value) -> Self {
        crate::json::annotation(object, STAMP).and_then(|stamp| serde_json::from_str(stamp).ok()).unwrap_or_default()
    }
}
