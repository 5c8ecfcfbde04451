//! What overrides and variables make of a chart's objects on each cluster, as a digest for its hooks to follow.
//!
//! Replica counts are left aside, and so is all that the scheduler decides, so neither scaling nor failover runs a hook.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::overrides::{self, Log};
use crate::api::cluster::Cluster;
use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::api::overrides::OverrideSpec;
use crate::api::release::Hook;
use crate::api::variables::{self, Variables};
use crate::desired::{OverridePolicy, Render, RenderedRelease, Template};
use crate::digest::Digest;
use crate::json::map_at;
use crate::plan::catalog::policy_index::PolicyIndex;

/// One of a render's objects that a cluster may get in another form.
struct Subject<'a> {
    template: Template,
    policies: Vec<&'a OverridePolicy>,
}

/// A cluster whose render does not follow overrides, or whose objects stay as the chart made them, has no entry.
pub fn digests(
    rendered: &RenderedRelease,
    clusters: &[Arc<Cluster>],
    index: &PolicyIndex<OverrideSpec>,
) -> BTreeMap<String, Digest> {
    let mut subjects_by_render = HashMap::new();
    // Most clusters have the same render and the same rules.
    let mut known = HashMap::new();
    let mut digests = BTreeMap::new();
    for cluster in clusters {
        let Some(render) = rendered.clusters.get(&cluster.name).and_then(|render| render.done()) else { continue };
        let render = render.shared();
        let subjects = subjects_by_render
            .entry(Arc::as_ptr(render))
            .or_insert_with(|| subjects_in(render, &rendered.release.template, index));
        let key = (Arc::as_ptr(render), digest_of_rules(subjects, cluster));
        if let Some(digest) = known.entry(key).or_insert_with(|| digest_of_changes(subjects, cluster)) {
            digests.insert(cluster.name.clone(), *digest);
        }
    }
    digests
}

fn subjects_in<'a>(render: &Render, release: &Template, index: &'a PolicyIndex<OverrideSpec>) -> Vec<Subject<'a>> {
    let mut subjects = Vec::new();
    if !render.follows_overrides() {
        return subjects;
    }
    for manifest in &render.objects {
        if Hook::of_head(&manifest.object).is_some_and(|hook| !hook.runs_at_changes()) {
            continue;
        }
        // The digest must not change with what members say of a custom kind's scope.
        let is_namespaced = kinds::is_namespaced(&GroupKind::of_head(&manifest.object)).unwrap_or(true);
        let template = Template::rendered(manifest, is_namespaced, &render.name.namespace, release);
        let policies: Vec<_> = index.candidates(&template).into_iter().map(Arc::as_ref).collect();
        if !policies.is_empty() || variables::is_opted_in(&template.object) {
            subjects.push(Subject { template, policies });
        }
    }
    subjects
}

fn digest_of_rules(subjects: &[Subject], cluster: &Cluster) -> Digest {
    let mut rules = Vec::new();
    let mut has_variables = false;
    for Subject { template, policies } in subjects {
        has_variables |= variables::is_opted_in(&template.object);
        for policy in policies {
            rules.extend(overrides::rules_for(policy, cluster).map(|rule| (policy.digest, rule.index)));
            has_variables |= policy.has_variables;
        }
    }
    Digest::of_hashed((rules, has_variables.then(|| Variables::of(cluster).digest())))
}

/// Members store this digest, so what goes into it is format.
fn digest_of_changes(subjects: &[Subject], cluster: &Cluster) -> Option<Digest> {
    let mut changed = Vec::new();
    for Subject { template, policies } in subjects {
        let mut plain = template.object.parse();
        normalise(&mut plain);
        let mut object = plain.clone();
        // The stage that makes the manifest reports a failure, and the hooks then wait.
        if variables::is_opted_in(&object) {
            let _ = Variables::of(cluster).expand(&mut object);
        }
        let _ = overrides::apply(&mut object, policies, cluster, &mut Log::default());
        normalise(&mut object);
        if object != plain {
            changed.push(Digest::of(&object));
        }
    }
    changed.sort();
    (!changed.is_empty()).then(|| Digest::of(&changed))
}

/// Adds the fields that an override may count on, and forgets the count.
fn normalise(object: &mut Value) {
    map_at(object, &["metadata", "labels"]);
    map_at(object, &["metadata", "annotations"]);
    if let Some(Value::Object(spec)) = object.get_mut("spec") {
        spec.insert("replicas".into(), 0.into());
    }
}
