//! What is known of Kubernetes' built-in kinds without asking a server.

use super::identity::GroupKind;

/// The kinds of one API group, with spaces between their names.
struct Group {
    name: &'static str,
    cluster_scoped: &'static str,
    namespaced: &'static str,
}

const GROUPS: &[Group] = &[
    Group {
        name: "",
        cluster_scoped: "Namespace Node PersistentVolume ComponentStatus",
        namespaced: "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController \
                     ResourceQuota Secret Service ServiceAccount",
    },
    Group {
        name: "admissionregistration.k8s.io",
        cluster_scoped: "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
                         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
        namespaced: "",
    },
    Group { name: "apiextensions.k8s.io", cluster_scoped: "CustomResourceDefinition", namespaced: "" },
    Group { name: "apiregistration.k8s.io", cluster_scoped: "APIService", namespaced: "" },
    Group {
        name: "apps",
        cluster_scoped: "",
        namespaced: "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    },
    Group { name: "autoscaling", cluster_scoped: "", namespaced: "HorizontalPodAutoscaler" },
    Group { name: "batch", cluster_scoped: "", namespaced: "CronJob Job" },
    Group {
        name: "certificates.k8s.io",
        cluster_scoped: "CertificateSigningRequest ClusterTrustBundle",
        namespaced: "PodCertificateRequest",
    },
    Group { name: "coordination.k8s.io", cluster_scoped: "", namespaced: "Lease LeaseCandidate" },
    Group { name: "discovery.k8s.io", cluster_scoped: "", namespaced: "EndpointSlice" },
    Group { name: "events.k8s.io", cluster_scoped: "", namespaced: "Event" },
    Group {
        name: "flowcontrol.apiserver.k8s.io",
        cluster_scoped: "FlowSchema PriorityLevelConfiguration",
        namespaced: "",
    },
    Group {
        name: "networking.k8s.io",
        cluster_scoped: "IPAddress IngressClass ServiceCIDR",
        namespaced: "Ingress NetworkPolicy",
    },
    Group { name: "node.k8s.io", cluster_scoped: "RuntimeClass", namespaced: "" },
    Group { name: "policy", cluster_scoped: "", namespaced: "PodDisruptionBudget" },
    Group {
        name: "rbac.authorization.k8s.io",
        cluster_scoped: "ClusterRole ClusterRoleBinding",
        namespaced: "Role RoleBinding",
    },
    Group {
        name: "resource.k8s.io",
        cluster_scoped: "DeviceClass DeviceTaintRule ResourceSlice",
        namespaced: "ResourceClaim ResourceClaimTemplate",
    },
    Group { name: "scheduling.k8s.io", cluster_scoped: "PriorityClass", namespaced: "" },
    Group {
        name: "storage.k8s.io",
        cluster_scoped: "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
        namespaced: "CSIStorageCapacity",
    },
];

/// Whether a built-in kind is namespaced; `None` for any other kind.
pub fn is_namespaced(kind: &GroupKind) -> Option<bool> {
    let group = GROUPS.iter().find(|group| group.name == &*kind.group)?;
    let is_among = |names: &str| names.split(' ').any(|name| name == &*kind.kind);
    if is_among(group.namespaced) {
        Some(true)
    } else if is_among(group.cluster_scoped) {
        Some(false)
    } else {
        None
    }
}

/// The built-in kind that an unknown kind was meant to be, if only its case or its group is wrong.
pub fn meant_by(kind: &GroupKind) -> Option<GroupKind> {
    if is_namespaced(kind).is_some() {
        return None;
    }
    // A custom kind's group always has a dot, and such a kind may share its name with a built-in one.
    let may_be_custom = kind.group.contains('.');
    GROUPS.iter().filter(|group| !may_be_custom || group.name == &*kind.group).find_map(|group| {
        let mut names = group.cluster_scoped.split(' ').chain(group.namespaced.split(' '));
        let name = names.find(|name| name.eq_ignore_ascii_case(&kind.kind))?;
        Some(GroupKind { group: group.name.into(), kind: name.into() })
    })
}

/// The usual plural of a kind, for when no server or CRD says.
pub fn guess_plural(kind: &str) -> String {
    match kind.to_lowercase() {
        name if name == "endpoints" => name,
        name if name.ends_with('s') => name + "es",
        name if name.ends_with('y') && !name.ends_with("ay") => format!("{}ies", &name[..name.len() - 1]),
        name => name + "s",
    }
}

/// kubectl's short names for the built-in kinds that people delete.
pub fn is_short_name(word: &str, kind: &str) -> bool {
    const SHORT_NAMES: [(&str, &str); 12] = [
        ("cj", "CronJob"),
        ("cm", "ConfigMap"),
        ("crd", "CustomResourceDefinition"),
        ("crds", "CustomResourceDefinition"),
        ("deploy", "Deployment"),
        ("ds", "DaemonSet"),
        ("ns", "Namespace"),
        ("pv", "PersistentVolume"),
        ("pvc", "PersistentVolumeClaim"),
        ("sa", "ServiceAccount"),
        ("sts", "StatefulSet"),
        ("svc", "Service"),
    ];
    SHORT_NAMES.contains(&(word, kind))
}

/// Whether applying an object of this kind makes the cluster serve another.
pub(crate) fn defines_api(kind: &GroupKind) -> bool {
    kind.is_crd() || kind.pair() == ("templates.gatekeeper.sh", "ConstraintTemplate")
}

/// Where a kind keeps its pod spec.
pub fn pod_spec_pointer(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        ("", "Pod") => Some("/spec"),
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet") | ("batch", "Job") => {
            Some("/spec/template/spec")
        }
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        _ => None,
    }
}

/// The order of applying within a cluster. Deletion runs the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// What other objects live in or are instances of.
    Containers,
    /// What pods need in order to be admitted and to start.
    Configuration,
    Workloads,
    /// What can refuse other requests until its own backend runs.
    Gates,
}

pub fn tier(kind: &GroupKind) -> Tier {
    match kind.pair() {
        _ if kind.is_namespace() || kind.is_crd() => Tier::Containers,
        ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Tier::Gates,
        ("", "Pod" | "ReplicationController") => Tier::Workloads,
        ("" | "rbac.authorization.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io" | "node.k8s.io", _) => {
            Tier::Configuration
        }
        _ => Tier::Workloads,
    }
}

/// Deleting one of these destroys data or everything inside it.
pub(crate) fn is_protected(kind: &GroupKind) -> bool {
    kind.is_namespace() || kind.is_crd() || matches!(kind.pair(), ("", "PersistentVolume" | "PersistentVolumeClaim"))
}
