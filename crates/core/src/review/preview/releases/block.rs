//! Gathering each release's facts over its clusters.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::deployed::{self, Deployed};
use super::facts::{ChartChange, CrdChange, Fact, ImageChange, Note, ReleaseAction, Section};
use super::{hooks, images, rbac, secrets, webhooks};
use crate::api::identity::Identity;
use crate::desired::ClusterRender;
use crate::digest::Digest;
use crate::json::keep_values;
use crate::plan::{Observed, Work};
use crate::problem::Location;
use crate::review::preview::changes::{Action, Change};
use crate::review::preview::crds::VersionChanges;
use crate::review::preview::revision::Revision;

#[derive(Serialize)]
pub struct Block {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) at: Location,
    /// Those where the release changes.
    pub(super) clusters: Vec<String>,
    /// Has every section, also the empty ones.
    #[serde(flatten)]
    pub(super) sections: BTreeMap<Section, Vec<Entry>>,
}

#[derive(Serialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub fact: Fact,
    pub clusters: Vec<String>,
}

/// In order of name. `changes` are in order of identity.
pub(in crate::review::preview) fn blocks(
    base: Revision,
    head: Revision,
    applied: &Observed,
    changes: &[Change],
) -> Vec<Block> {
    let old_releases = deployed::releases(base.plan);
    let new_releases = deployed::releases(head.plan);
    let mut reader = Reader { base, head, applied, changes, known: HashMap::new() };
    let mut blocks = Vec::new();
    for name in BTreeSet::from_iter(old_releases.keys().chain(new_releases.keys())) {
        let mut at = None;
        let mut clusters = Vec::new();
        let mut clusters_by_fact: BTreeMap<Fact, Vec<String>> = BTreeMap::new();
        for cluster in head.plan.clusters.keys() {
            let old = old_releases.get(name).and_then(|release| release.get(cluster.as_str()));
            let new = new_releases.get(name).and_then(|release| release.get(cluster.as_str()));
            let facts = reader.facts(name, cluster, old, new);
            if facts.is_empty() {
                continue;
            }
            at = at.or(new.or(old).map(|deployed| deployed.at));
            clusters.push(cluster.clone());
            for fact in facts {
                clusters_by_fact.entry(fact).or_default().push(cluster.clone());
            }
        }
        let Some(at) = at else { continue };
        let mut sections = BTreeMap::from(Section::ALL.map(|section| (section, Vec::new())));
        for (fact, clusters) in clusters_by_fact {
            sections.entry(fact.section()).or_default().push(Entry { fact, clusters });
        }
        blocks.push(Block { name: name.clone(), at: at.clone(), clusters, sections });
    }
    blocks
}

struct Reader<'a> {
    base: Revision<'a>,
    head: Revision<'a>,
    applied: &'a Observed,
    changes: &'a [Change],
    /// Most clusters get the same manifests, and a CRD can have megabytes.
    known: HashMap<ManifestPair, Vec<Fact>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ManifestPair {
    action: Action,
    before: Option<Digest>,
    after: Option<Digest>,
}

impl<'a> Reader<'a> {
    /// Empty if the release stays as it is on the cluster.
    fn facts(&mut self, name: &str, cluster: &str, old: Option<&Deployed>, new: Option<&Deployed>) -> BTreeSet<Fact> {
        let identities: BTreeSet<_> = old.into_iter().chain(new).flat_map(|deployed| deployed.objects.keys()).collect();
        let mut changes: Vec<_> =
            identities.into_iter().filter_map(|identity| self.change(cluster, identity)).collect();
        let before = old.and_then(|old| old.render).map(|render| &render.chart);
        let after = new.and_then(|new| new.render).map(|render| &render.chart);
        let has_other_version = before.zip(after).is_some_and(|(before, after)| before.version != after.version);
        // What a member renders for itself may change where the preview does not.
        let own_inputs = |deployed: Option<&Deployed>| {
            deployed?.render.filter(|render| render.member_use.is_some()).map(|render| render.inputs)
        };
        if changes.is_empty() && !has_other_version && own_inputs(old) == own_inputs(new) {
            return BTreeSet::new();
        }
        let action = match new {
            None => ReleaseAction::Remove,
            Some(_) if old.is_some() || self.fails_at_base(name, cluster) => ReleaseAction::Upgrade,
            Some(_) => ReleaseAction::Install,
        };
        let held = changes.iter().find_map(|change| change.held.clone());
        let chart = ChartChange { action, before: before.map(Into::into), after: after.map(Into::into), held };
        let mut facts = BTreeSet::from([Fact::Chart(chart)]);
        // The risks list what a removal deletes.
        let Some(new) = new else {
            // Another release may take all its objects over, and then nothing is uninstalled.
            let deletes = changes.iter().any(|change| change.action == Action::Delete);
            facts.extend(old.filter(|_| deletes).into_iter().flat_map(hooks::of_removal).map(Fact::Hooks));
            return facts;
        };
        facts.extend(new.render.and_then(|render| render.member_use.as_ref()).map(|used| Fact::Member(used.into())));
        let events = hooks::events(old, new, cluster, self.applied);
        // An install hook's new image, say, never reaches a cluster that has the release already.
        let idle = hooks::idle(new, &events);
        changes.retain(|change| change.version_labels_only || !idle.contains(&change.identity));
        facts.extend(events.into_iter().map(Fact::Hooks));
        facts.extend(self.facts_of_objects(cluster, &changes));
        facts
    }

    fn change(&self, cluster: &str, identity: &Identity) -> Option<&'a Change> {
        let start = self.changes.partition_point(|change| change.identity < *identity);
        let mut own = self.changes[start..].iter().take_while(|change| change.identity == *identity);
        own.find(|change| change.clusters.iter().any(|name| name == cluster))
    }

    fn fails_at_base(&self, name: &str, cluster: &str) -> bool {
        let mut own = self.base.desired.rendered_releases.iter().filter(|rendered| rendered.release.name() == name);
        own.any(|rendered| matches!(rendered.clusters.get(cluster), Some(ClusterRender::Failed(_))))
    }

    /// Merges what several objects have in common.
    fn facts_of_objects(&mut self, cluster: &str, changes: &[&Change]) -> Vec<Fact> {
        let mut facts = Vec::new();
        let mut objects_by_images: BTreeMap<_, Vec<String>> = BTreeMap::new();
        let mut same_versions = Vec::new();
        let mut relabelled = Vec::new();
        for change in changes {
            if change.version_labels_only {
                relabelled.push(change.identity.to_string());
                continue;
            }
            let old = self.base.work(cluster, &change.identity);
            let new = self.head.work(cluster, &change.identity);
            let digest = |work: &Work| work.manifest.digest;
            let pair = ManifestPair { action: change.action, before: old.map(digest), after: new.map(digest) };
            for fact in self.known.entry(pair).or_insert_with(|| facts_of_object(change, old, new)).clone() {
                match fact {
                    Fact::Image(ImageChange { objects, before, after }) => {
                        objects_by_images.entry((before, after)).or_default().extend(objects);
                    }
                    Fact::SameVersions { objects } => same_versions.extend(objects),
                    other => facts.push(other),
                }
            }
        }
        for ((before, after), objects) in objects_by_images {
            facts.push(Fact::Image(ImageChange { objects, before, after }));
        }
        if !same_versions.is_empty() {
            facts.push(Fact::SameVersions { objects: same_versions });
        }
        if !relabelled.is_empty() {
            facts.push(Fact::VersionLabelsOnly { objects: relabelled });
        }
        facts
    }
}

fn facts_of_object(change: &Change, old: Option<&Work>, new: Option<&Work>) -> Vec<Fact> {
    let Change { identity, action, .. } = change;
    if identity.kind.is_crd() && new.is_none() {
        let versions = VersionChanges::default();
        return vec![Fact::Crd(CrdChange { action: *action, name: identity.name.to_string(), versions })];
    }
    if *action == Action::Orphan {
        return Vec::new();
    }
    // A side that lacks the object is null, which reads as an object with no fields.
    let before = old.map_or(Value::Null, |work| work.manifest.object());
    let mut after = new.map_or(Value::Null, |work| work.manifest.object());
    if let (Some(_), Some(new)) = (old, new) {
        keep_values(&mut after, &before, &new.manifest.ignored);
    }
    let note = |change| Note { object: identity.to_string(), change };
    match identity.kind.pair() {
        _ if identity.kind.is_secret() => {
            Vec::from_iter(secrets::change(identity, *action, &before, &after).map(Fact::Secret))
        }
        _ if identity.kind.is_crd() => {
            let conversion = webhooks::conversion_change(&before, &after).map(note).map(Fact::Webhook);
            crd_fact(change, &before, &after).into_iter().chain(conversion).collect()
        }
        ("rbac.authorization.k8s.io", _) => {
            rbac::changes(&before, &after).into_iter().map(note).map(Fact::Rbac).collect()
        }
        ("admissionregistration.k8s.io", _) => {
            webhooks::changes(&identity.kind, &before, &after).into_iter().map(note).map(Fact::Webhook).collect()
        }
        _ => images::changes(identity, &before, &after).into_iter().map(Fact::Image).collect(),
    }
}

fn crd_fact(change: &Change, before: &Value, after: &Value) -> Option<Fact> {
    let versions = VersionChanges::between(before, after);
    if !versions.is_empty() {
        return Some(Fact::Crd(CrdChange { action: change.action, name: change.identity.name.to_string(), versions }));
    }
    if change.fields.is_empty() {
        return None;
    }
    Some(Fact::SameVersions { objects: vec![change.identity.to_string()] })
}
