//! The objects that the head creates, updates, deletes or orphans, with the fields that differ.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::diff::{self, Field};
use super::revision::Revision;
use crate::api::binding::ResourceRef;
use crate::api::identity::Identity;
use crate::api::is_default;
use crate::api::marks::Stamp;
use crate::api::release::Hook;
use crate::json::{keep_values, remove_key};
use crate::plan::{Observed, RemovalMode, Work};
use crate::problem::Location;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
    /// The object stays, and is no longer managed.
    #[serde(rename = "release")]
    Orphan,
}

/// One change to one object, for all the clusters where it is the same.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    #[serde(skip)]
    pub identity: Identity,
    resource: ResourceRef,
    pub action: Action,
    /// Why the change will not happen yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    pub clusters: Vec<String>,
    #[serde(flatten)]
    pub(super) at: Location,
    pub(super) fields: Vec<Field>,
    /// The release that renders the object, as `namespace/name`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) helm_release: String,
    /// Set only for a release's object, and only if the change is not held.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) version_labels_only: bool,
    /// A suspension ends, so more may be written than `fields` show.
    #[serde(skip)]
    pub(super) is_resumed: bool,
}

/// In order of identity.
pub(super) fn between(base: Revision, head: Revision, applied: &Observed) -> Vec<Change> {
    let mut by_identity: BTreeMap<Identity, Vec<Change>> = BTreeMap::new();
    for cluster in head.plan.clusters.keys() {
        for change in (Comparison { cluster, base, head, applied }).changes() {
            let known = by_identity.entry(change.identity.clone()).or_default();
            let is_same = |other: &&mut Change| {
                other.action == change.action
                    && other.held == change.held
                    && other.helm_release == change.helm_release
                    && other.is_resumed == change.is_resumed
                    && other.fields == change.fields
            };
            match known.iter_mut().find(is_same) {
                Some(same) => same.clusters.push(cluster.clone()),
                None => known.push(change),
            }
        }
    }
    by_identity.into_values().flatten().collect()
}

/// The two plans for one of the head's clusters.
struct Comparison<'a> {
    cluster: &'a str,
    base: Revision<'a>,
    head: Revision<'a>,
    applied: &'a Observed,
}

impl Comparison<'_> {
    fn changes(&self) -> Vec<Change> {
        let planned = &self.head.plan.clusters[self.cluster];
        let writes = planned.work_set.works.iter().filter_map(|(identity, work)| self.write(identity, work));
        let removals = planned.work_set.removals.iter().filter_map(|(identity, removal)| {
            let action = if removal.mode == RemovalMode::Orphan { Action::Orphan } else { Action::Delete };
            self.removal(identity, action, None)
        });
        let held = planned
            .held
            .iter()
            .filter_map(|(identity, reason)| self.removal(identity, Action::Delete, Some(reason.to_string())));
        let leaving = planned.leaving.keys().filter_map(|identity| self.removal(identity, Action::Delete, None));
        writes.chain(removals).chain(held).chain(leaving).collect()
    }

    /// `None` if the head has nothing new to write.
    fn write(&self, identity: &Identity, work: &Work) -> Option<Change> {
        let old = self.base.work(self.cluster, identity);
        // Lifting a suspension writes whatever it held back, which only the member knows.
        let is_resumed = old.is_some_and(|old| old.hold.is_some()) && work.hold.is_none();
        if old.is_some_and(|old| old.manifest.digest == work.manifest.digest) && !is_resumed {
            return None;
        }
        let before = old.map(|old| old.manifest.object());
        let mut after = work.manifest.object();
        if let Some(before) = &before {
            keep_values(&mut after, before, &work.manifest.ignored);
        } else if self.is_assigned_share(identity, &after["spec"]["replicas"]) {
            // The table has each cluster's count. Without the count, the copies are the same and are shown once.
            remove_key(&mut after, "/spec", "replicas");
        }
        let helm_release = Stamp::on(&after).release;
        let is_hook = !helm_release.is_empty() && Hook::of(&after).is_some();
        let mut fields = diff::fields(before, after);
        let is_relabelled = !fields.is_empty() && fields.iter().all(Field::is_version_label);
        if is_hook {
            fields.push(Field::hook());
        }
        Some(Change {
            identity: identity.clone(),
            resource: ResourceRef::new(&work.manifest.api_version, identity),
            action: if self.applied.copy(self.cluster, identity).is_some() { Action::Update } else { Action::Create },
            held: work.hold.as_ref().map(ToString::to_string),
            clusters: vec![self.cluster.into()],
            at: work.at.clone(),
            fields,
            version_labels_only: is_relabelled && !helm_release.is_empty() && work.hold.is_none() && !is_resumed,
            is_resumed,
            helm_release,
        })
    }

    /// Whether `replicas` is what a binding assigns to this cluster, and so what the table shows.
    fn is_assigned_share(&self, identity: &Identity, replicas: &Value) -> bool {
        let mut targets = self.head.plan.bindings_of(identity).filter_map(|binding| binding.target(self.cluster));
        targets.any(|target| target.replicas > 0 && *replicas == target.replicas)
    }

    /// `None` for an object that the base does not declare.
    fn removal(&self, identity: &Identity, action: Action, held: Option<String>) -> Option<Change> {
        let template = self.base.desired.templates_of(identity).first()?;
        let prune_disabled = self.applied.copy(self.cluster, identity).is_some_and(|copy| copy.prune_disabled);
        Some(Change {
            identity: identity.clone(),
            resource: ResourceRef::new(template.api_version(), identity),
            action: if prune_disabled { Action::Orphan } else { action },
            held,
            clusters: vec![self.cluster.into()],
            at: template.origin.at.clone(),
            fields: Vec::new(),
            helm_release: template.release_name(),
            version_labels_only: false,
            is_resumed: false,
        })
    }
}
