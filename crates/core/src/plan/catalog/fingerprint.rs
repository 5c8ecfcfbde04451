//! What rollouts compare of a template: a digest of it as a cluster gets it. The count is left out, since scaling is not
//! staged.

use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::claim::{Claimed, Fingerprints};
use crate::api::cluster::Cluster;
use crate::api::release::Hook;
use crate::api::variables::{self, Variables};
use crate::desired::Template;
use crate::digest::Digest;
use crate::json::map_at;
use crate::plan::render::basics::Basics;
use crate::plan::render::overrides::{self, Log};

/// `None` if its chart does not render it for the cluster, or if no change to its release writes it.
pub fn fingerprint(claimed: &Claimed, cluster: &Cluster) -> Option<Digest> {
    if let Some(fingerprint) = release_fingerprint(claimed, cluster) {
        return Some(fingerprint);
    }
    let template = claimed.template.template_for_cluster(&cluster.name)?;
    if claimed.release.is_some() && Hook::of_head(&template.object).is_some_and(|hook| !hook.runs_at_changes()) {
        return None;
    }
    match fingerprints(claimed) {
        Fingerprints::Everywhere(fingerprint) => Some(*fingerprint),
        Fingerprints::ByCluster(known) => {
            let key = Digest::of_hashed(Basics::of(claimed, template, cluster));
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            Some(*known.entry(key).or_insert_with(|| new_fingerprint(claimed, template, Some(cluster))))
        }
    }
}

/// One fingerprint for all objects of a release that each member renders for itself. A member does that only when its
/// turn has come, so the objects cannot be compared beforehand.
pub fn release_fingerprint(claimed: &Claimed, cluster: &Cluster) -> Option<Digest> {
    let part = claimed.template.part.as_ref()?;
    let render = part.render_on(&cluster.name)?.done()?;
    render.member_use.as_ref()?;
    Some(Digest::of(&(render.inputs, part.rendered.overridden.get(&cluster.name))))
}

/// `None` if it can differ between clusters.
pub fn common_fingerprint(claimed: &Claimed) -> Option<Digest> {
    match fingerprints(claimed) {
        Fingerprints::Everywhere(fingerprint) => Some(*fingerprint),
        Fingerprints::ByCluster(_) => None,
    }
}

fn fingerprints(claimed: &Claimed) -> &Fingerprints {
    claimed.fingerprints.0.get_or_init(|| {
        let template = &claimed.template;
        if claimed.release.is_some() || !claimed.overrides.is_empty() || variables::is_opted_in(&template.object) {
            return Box::new(Fingerprints::ByCluster(Mutex::default()));
        }
        Box::new(Fingerprints::Everywhere(new_fingerprint(claimed, template, None)))
    })
}

/// A template with no variables or overrides needs no cluster.
fn new_fingerprint(claimed: &Claimed, template: &Template, cluster: Option<&Cluster>) -> Digest {
    let mut object = template.object.parse();
    let is_expanded = match cluster {
        Some(cluster) if variables::is_opted_in(&object) => Variables::of(cluster).expand(&mut object).is_ok(),
        _ => true,
    };
    if let Some(count) = object.pointer_mut("/spec/replicas") {
        *count = Value::Null;
    }
    map_at(&mut object, &["metadata", "labels"]);
    map_at(&mut object, &["metadata", "annotations"]);
    let is_overridden = cluster.is_none_or(|cluster| {
        overrides::apply(&mut object, &claimed.override_policies(), cluster, &mut Log::default()).is_ok()
    });
    // Members store the versions that are made of these, so the tuple is format.
    Digest::of(&(object, is_expanded, is_overridden))
}
