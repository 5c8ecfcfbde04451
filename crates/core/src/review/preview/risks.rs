//! What a reviewer should look at first: deletions, changes that members refuse, and clusters that will not get the change.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::changes::{Action, Change};
use super::crds::VersionChanges;
use super::revision::Revision;
use crate::api::approval;
use crate::api::identity::GroupKind;
use crate::api::release::Hook;
use crate::plan::{Plan, Recreate};
use crate::review::lists::listed;

/// From the gravest down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum RiskKind {
    Deletion,
    HeldPrune,
    StoredVersion,
    ImmutableField,
    NoLongerFits,
    LostPolicy,
    ReplicasMove,
    Cluster,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Risk {
    pub kind: RiskKind,
    pub message: String,
}

pub(super) fn of_changes(base: Revision, head: Revision, changes: &[Change]) -> Vec<Risk> {
    let mut risks = Vec::new();
    for change in changes {
        risks.extend(of_change(base, head, change));
        risks.extend(of_stored_version(base, head, change));
    }
    risks
}

fn of_stored_version(base: Revision, head: Revision, change: &Change) -> Option<Risk> {
    if !change.identity.kind.is_crd() {
        return None;
    }
    let before = base.work(&change.clusters[0], &change.identity)?.manifest.object();
    let after = head.work(&change.clusters[0], &change.identity)?.manifest.object();
    let versions = VersionChanges::between(&before, &after);
    let message = format!(
        "{} on {}: {}; the members will refuse it until its objects are stored in another version, and \
         status.storedVersions says so",
        change.identity,
        listed(&change.clusters),
        versions.dropped_stored_version()?
    );
    Some(Risk { kind: RiskKind::StoredVersion, message })
}

fn of_change(base: Revision, head: Revision, change: &Change) -> Option<Risk> {
    let what = format!("{} on {}", change.identity, listed(&change.clusters));
    match (change.action, &change.held) {
        (Action::Delete, None) => Some(Risk { kind: RiskKind::Deletion, message: what }),
        (Action::Delete, Some(why)) => Some(Risk { kind: RiskKind::HeldPrune, message: format!("{what}: {why}") }),
        (Action::Update, _) => {
            let fields = immutable_fields(base, head, change)?;
            Some(Risk { kind: RiskKind::ImmutableField, message: format!("{what}: {fields}") })
        }
        (Action::Create | Action::Orphan, _) => None,
    }
}

/// The immutable fields that an update changes, and what will come of that. `None` if it changes none.
fn immutable_fields(base: Revision, head: Revision, change: &Change) -> Option<String> {
    let before = base.work(&change.clusters[0], &change.identity)?.manifest.object();
    let work = head.work(&change.clusters[0], &change.identity)?;
    let paths: Vec<_> =
        change.fields.iter().map(|field| &field.path).filter(|path| is_immutable(&before, path)).collect();
    // A hook is created again for each change anyway.
    if paths.is_empty() || Hook::of(&before).is_some() {
        return None;
    }
    let result = match work.recreate {
        Recreate::Allowed => "it will be deleted and created anew",
        Recreate::NeedsApproval => "recreating it needs approval",
        Recreate::Never if work.manifest.run_digest.is_some() => "it runs again once its TTL has removed it",
        Recreate::Never => "the members will refuse it",
    };
    Some(format!("{}; {result}", listed(&paths)))
}

/// Whether the server refuses a change to this field of a live object.
fn is_immutable(before: &Value, path: &str) -> bool {
    let kind = GroupKind::of(before);
    let fixed: &[&str] = match kind.pair() {
        ("apps", "StatefulSet") => {
            &["spec.selector", "spec.serviceName", "spec.volumeClaimTemplates", "spec.podManagementPolicy"]
        }
        ("apps", _) => &["spec.selector"],
        ("batch", "Job") => &["spec.selector", "spec.template", "spec.completions", "spec.completionMode"],
        ("", "PersistentVolumeClaim") => {
            &["spec.storageClassName", "spec.accessModes", "spec.volumeMode", "spec.selector", "spec.dataSource"]
        }
        ("", "Service") => &["spec.clusterIP"],
        ("", "Secret" | "ConfigMap") if before["immutable"] == true => {
            &["type", "data", "stringData", "binaryData", "immutable"]
        }
        ("", "Secret") => &["type"],
        ("rbac.authorization.k8s.io", _) => &["roleRef"],
        ("storage.k8s.io", "StorageClass") => &["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"],
        ("scheduling.k8s.io", _) => &["value"],
        _ if kind.is_crd() => &["spec.scope"],
        _ => &[],
    };
    fixed
        .iter()
        .any(|field| path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '['])))
}

/// Scaling a StatefulSet down can delete its claims.
pub(super) fn of_scaling_down(head: &Plan) -> impl Iterator<Item = Risk> {
    let deletions = head.clusters.values().flat_map(|cluster| &cluster.deletions);
    deletions.filter(|planned| planned.deletion.action == approval::Action::ScaleDown).map(|planned| {
        let kind = if planned.is_approvable { RiskKind::HeldPrune } else { RiskKind::Deletion };
        Risk { kind, message: planned.deletion.to_string() }
    })
}

pub(super) fn of_clusters(base: &Plan, head: &Plan) -> Vec<Risk> {
    let mut risks = Vec::new();
    for name in base.clusters.keys().chain(head.clusters.keys()).collect::<BTreeSet<_>>() {
        let message = match head.clusters.get(name).map(|cluster| &cluster.observed.status) {
            None => "leaves the fleet; what runs there stays, unmanaged",
            Some(status) if status.is_down() => "is not ready; its changes wait, and its deletions are not shown",
            Some(status) if status.paused.is_some() => "is paused; its changes wait",
            Some(_) => continue,
        };
        risks.push(Risk { kind: RiskKind::Cluster, message: format!("{name} {message}") });
    }
    risks
}
