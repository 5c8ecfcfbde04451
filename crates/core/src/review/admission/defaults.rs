//! The fields of a manifest that an API server changes before admission. A rule on them cannot be judged offline.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::api::quantity::Quantity;
use crate::json::{entries, is_blank, items};

/// Paths that the server fills in. `*` is each item of a list, and a step that ends in `?` is not created if absent.
const METADATA: &str = "status metadata.uid metadata.creationTimestamp metadata.generation metadata.resourceVersion metadata.managedFields";
const POD_SPEC: &str = "restartPolicy dnsPolicy schedulerName securityContext terminationGracePeriodSeconds serviceAccount \
    volumes.*.secret?.defaultMode volumes.*.configMap?.defaultMode volumes.*.projected?.defaultMode \
    volumes.*.downwardAPI?.defaultMode volumes.*.hostPath?.type";
const CONTAINER: &str = "imagePullPolicy resources terminationMessagePath terminationMessagePolicy ports.*.protocol \
    env.*.valueFrom?.fieldRef?.apiVersion env.*.valueFrom?.resourceFieldRef?.divisor";
const PROBE: &str = "timeoutSeconds periodSeconds successThreshold failureThreshold httpGet?.scheme httpGet?.path";
const JOB: &str =
    "parallelism completions backoffLimit completionMode suspend selector manualSelector podReplacementPolicy";
/// Fields for which `false`, `0` or `{}` differs from being absent. The server drops every other blank value.
const KEEPS_BLANKS: &str = "replicas privileged allowPrivilegeEscalation runAsUser runAsGroup runAsNonRoot fsGroup \
    readOnlyRootFilesystem automountServiceAccountToken securityContext resources emptyDir podSelector namespaceSelector";

/// What the server does to objects of one kind. Both are lists with spaces between their items.
struct ServerChanges {
    /// Paths under `spec` that are filled in if they are absent.
    filled_in: &'static str,
    /// Names of fields that may change even if they are present.
    rewritten: &'static str,
}

/// `None` if they are not known for the kind.
fn server_changes(kind: &GroupKind) -> Option<ServerChanges> {
    let (filled_in, rewritten) = match kind.pair() {
        ("apps", "Deployment") => ("replicas revisionHistoryLimit progressDeadlineSeconds", "strategy"),
        ("apps", "StatefulSet") => (
            "replicas revisionHistoryLimit podManagementPolicy",
            "updateStrategy volumeClaimTemplates persistentVolumeClaimRetentionPolicy",
        ),
        ("apps", "DaemonSet") => ("revisionHistoryLimit", "updateStrategy annotations"),
        ("apps", "ReplicaSet") => ("replicas", ""),
        ("batch", "Job") => (JOB, "labels"),
        ("batch", "CronJob") => ("concurrencyPolicy suspend successfulJobsHistoryLimit failedJobsHistoryLimit", ""),
        ("", "Pod") => (
            "serviceAccountName priority preemptionPolicy enableServiceLinks",
            "volumes volumeMounts tolerations requests hostPort",
        ),
        ("", "Service") => (
            "type sessionAffinity internalTrafficPolicy externalTrafficPolicy allocateLoadBalancerNodePorts ipFamilies \
             ipFamilyPolicy clusterIP clusterIPs healthCheckNodePort ports.*.protocol ports.*.targetPort ports.*.nodePort",
            "sessionAffinityConfig",
        ),
        ("", "PersistentVolumeClaim") => ("volumeMode storageClassName", "finalizers"),
        ("", "Secret") => ("", "type data stringData"),
        ("", "Namespace") => ("", "finalizers"),
        ("networking.k8s.io", "Ingress") => ("ingressClassName", ""),
        ("rbac.authorization.k8s.io", _) => ("", "apiGroup"),
        ("", "ConfigMap" | "ServiceAccount") => ("", ""),
        _ => return None,
    };
    Some(ServerChanges { filled_in, rewritten })
}

/// The parts of an object that admission may see otherwise than the manifest has them.
#[derive(Default)]
pub struct Uncertain {
    /// Names of fields whose value or presence may differ.
    pub fields: BTreeSet<String>,
    /// Names of maps of quantities whose text changes, though their amounts do not.
    pub reformatted: BTreeSet<String>,
    /// Any absent field may be filled in.
    pub any_absent_field: bool,
}

impl Uncertain {
    /// `has_schema` says that the kind's CRD is known, and that its defaults have been applied to `object`.
    pub fn of(object: &Value, has_schema: bool) -> Self {
        let kind = GroupKind::of(object);
        let mut uncertain = Self::default();
        uncertain.add_absent(object, METADATA);
        match server_changes(&kind) {
            Some(changes) => {
                uncertain.add_absent(&object["spec"], changes.filled_in);
                uncertain.fields.extend(changes.rewritten.split_whitespace().map(String::from));
            }
            None => uncertain.any_absent_field = !has_schema,
        }
        if let Some(spec) = kinds::pod_spec_pointer(&kind).and_then(|pointer| object.pointer(pointer)) {
            uncertain.add_pod_defaults(spec);
        }
        let is_built_in = kinds::is_namespaced(&kind).is_some();
        if is_built_in {
            uncertain.add_rewritten(object);
        }
        uncertain
    }

    pub fn merge(&mut self, other: Self) {
        self.fields.extend(other.fields);
        self.reformatted.extend(other.reformatted);
        self.any_absent_field |= other.any_absent_field;
    }

    fn add_pod_defaults(&mut self, spec: &Value) {
        self.add_absent(spec, POD_SPEC);
        for container in items(&spec["containers"]).iter().chain(items(&spec["initContainers"])) {
            self.add_absent(container, CONTAINER);
            for field in ["livenessProbe", "readinessProbe", "startupProbe"] {
                if let Some(probe) = container.get(field) {
                    self.add_absent(probe, PROBE);
                }
            }
        }
    }

    /// For each of `paths`, adds the first step that `root` lacks.
    fn add_absent(&mut self, root: &Value, paths: &str) {
        for path in paths.split_whitespace() {
            self.add_first_absent(root, &path.split('.').collect::<Vec<_>>());
        }
    }

    fn add_first_absent(&mut self, value: &Value, steps: &[&str]) {
        let Some((step, rest)) = steps.split_first() else { return };
        if *step == "*" {
            for item in items(value) {
                self.add_first_absent(item, rest);
            }
            return;
        }
        let child = &value[step.trim_end_matches('?')];
        // The server creates neither an optional field nor a list.
        let stays_absent = step.ends_with('?') || rest.first() == Some(&"*");
        if !child.is_null() {
            self.add_first_absent(child, rest);
        } else if !stays_absent {
            self.fields.insert(step.to_string());
        }
    }

    /// Blank values that the server drops, and quantities that it spells its own way.
    fn add_rewritten(&mut self, value: &Value) {
        for item in items(value) {
            self.add_rewritten(item);
        }
        for (key, field) in entries(value) {
            let holds_quantities = matches!(key.as_str(), "limits" | "requests" | "hard");
            if is_dropped(key, field) {
                self.fields.insert(key.clone());
            } else if holds_quantities && entries(field).any(|(_, amount)| !is_canonical_quantity(amount)) {
                self.reformatted.insert(key.clone());
            }
            let is_users_data = matches!(key.as_str(), "labels" | "annotations" | "data");
            if !is_users_data {
                self.add_rewritten(field);
            }
        }
    }
}

fn is_dropped(key: &str, field: &Value) -> bool {
    field.is_null() || (is_blank(field) && !KEEPS_BLANKS.split_whitespace().any(|name| name == key))
}

fn is_canonical_quantity(amount: &Value) -> bool {
    let Some(text) = amount.as_str() else { return false };
    Quantity::parse(text).is_some_and(|parsed| parsed.format(text.ends_with('i')) == text)
}
