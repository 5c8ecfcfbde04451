//! Stage: takes an object's claims and the rollouts' pins, and returns the version of it that each cluster gets.
//!
//! A template that has left Git stays among the variants for as long as a rollout holds some cluster at it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::claim::{Claim, Claimed};
use super::catalog::revisions::Catalog;
use super::engine::{Reads, Ref, Topic};
use super::rollout::pin::{Leaver, Pinned, Pins};
use super::rollout::place::{Basis, Place};
use crate::api::cluster::Cluster;
use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::{ClusterId, RolloutId};

#[derive(PartialEq)]
pub struct Staged {
    pub claimed: Ref<Claimed>,
    /// `None` for a template whose changes go everywhere at once.
    pub rollout: Option<Box<InRollout>>,
}

#[derive(PartialEq)]
pub struct InRollout {
    pub name: RolloutId,
    /// It has left Git, and is planned only for the clusters that are held back.
    pub is_retired: bool,
    pub pins: BTreeMap<ClusterId, Pin>,
    /// The commit of each cluster that is held back.
    pub held_at: Arc<BTreeMap<String, String>>,
}

/// What a cluster gets in place of the template as it is now.
#[derive(PartialEq)]
pub enum Pin {
    At {
        claimed: Ref<Claimed>,
        cluster: Arc<Cluster>,
    },
    /// The version that it runs has no such object.
    Absent,
    /// It keeps whatever it has.
    Unknown,
}

impl Staged {
    pub fn is_retired(&self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.is_retired)
    }

    pub fn pins(&self) -> impl Iterator<Item = (&ClusterId, &Pin)> {
        self.rollout.iter().flat_map(|rollout| &rollout.pins)
    }

    pub fn pin(&self, cluster: &str) -> Option<&Pin> {
        self.rollout.as_ref()?.pins.get(cluster)
    }

    pub fn is_absent_from(&self, cluster: &str) -> bool {
        self.pin(cluster) == Some(&Pin::Absent)
    }

    pub fn claimed_on(&self, cluster: &str) -> &Claimed {
        if let Some(Pin::At { claimed, .. }) = self.pin(cluster) { claimed } else { &self.claimed }
    }

    /// The clusters for which its chart renders without it.
    pub fn unrendered_on(&self) -> impl Iterator<Item = &String> {
        let forms = self.claimed.template.part.iter().flat_map(|part| &part.cluster_templates);
        let lacking = forms.filter(|(_, form)| form.is_none()).map(|(name, _)| name);
        lacking.filter(|name| matches!(self.pin(name), None | Some(Pin::Absent)))
    }
}

/// In order of path.
pub fn stage(cx: &Reads, head: &Catalog, pins: &Pins, identity: &Identity) -> Vec<Staged> {
    let mut leaving = BTreeMap::new();
    for (name, pinned) in pins.tagged(cx, Topic::Object(identity)) {
        let own = pinned.leavers.range(BindingKey::first_of(identity)..);
        for (key, leaver) in own.take_while(|(key, _)| key.identity == *identity) {
            leaving.entry(key).or_insert((name, leaver));
        }
    }

    let in_rollout = |claimed: &Claimed, name: &RolloutId, is_retired: bool| {
        let pinned: &Pinned = pins.get(cx, name)?;
        claimed.note(cx, || format!("Its changes go through the rollout {name}."));
        let pin = |place: &Place| Some((place.member.id.clone(), pin_on(cx, head, place, claimed, is_retired)?));
        let pins = pinned.places.iter().filter_map(pin).collect();
        Some(Box::new(InRollout { name: name.clone(), is_retired, pins, held_at: pinned.held_at.clone() }))
    };
    let mut variants = Vec::new();
    for claimed in head.variants(cx, identity) {
        let name = head.rollout_of(cx, claimed).or(leaving.get(&claimed.key).map(|(name, _)| *name));
        let rollout = name.and_then(|name| in_rollout(claimed, name, false));
        variants.push(Staged { claimed: Ref::to(claimed), rollout });
    }
    for (name, leaver) in leaving.into_values() {
        if let Leaver::Retired(old) = leaver {
            variants.push(Staged { claimed: old.clone(), rollout: in_rollout(old, name, true) });
        }
    }
    variants.sort_by(|a, b| a.claimed.key.cmp(&b.claimed.key));
    variants
}

/// `None` if the cluster gets the template as it is now.
fn pin_on(cx: &Reads, head: &Catalog, place: &Place, claimed: &Claimed, is_retired: bool) -> Option<Pin> {
    if place.basis == Basis::Head {
        return is_retired.then_some(Pin::Absent);
    }
    let Some(version) = &place.earlier else { return Some(Pin::Unknown) };
    let cluster = version.revision.cluster(&place.member.cluster);
    if let Some(old) = version.revision.catalog.counterpart(cx, claimed, head) {
        if !version.templates.contains_key(&old.key) {
            // It was not staged then, so its copy may be newer than that revision.
            if old.claim != Claim::NoPolicy {
                return Some(Pin::Unknown);
            }
        } else if old.template.template_for_cluster(&cluster.name).is_some() {
            return Some(Pin::At { claimed: Ref::to(old), cluster: cluster.clone() });
        }
    }
    let identity = &claimed.key.identity;
    let was_added = place.record.as_ref().is_some_and(|record| record.added.contains(&identity.canonical()));
    let is_absent = is_retired || was_added || cx.lacks(&place.member, identity);
    Some(if is_absent { Pin::Absent } else { Pin::Unknown })
}
