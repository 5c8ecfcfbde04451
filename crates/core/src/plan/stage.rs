//! Stage: takes an object's claims and the rollouts' pins, and returns the version of it that each cluster gets.
//!
//! A template that has left Git stays among the variants for as long as a rollout holds some cluster at it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::claim::{Claim, Claimed};
use super::catalog::revisions::Catalog;
use super::engine::{Reads, Ref, Topic};
use super::observed::ObservedObject;
use super::rollout::pin::{Leaver, Pins, UnknownVersions};
use super::rollout::target::{Basis, RolloutTarget};
use crate::api::cluster::Cluster;
use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::{ClusterId, RolloutId};
use crate::api::marks::Stamp;
use crate::desired::ClusterRender;
use crate::desired::stand_ins::keeps_pods_running;
use crate::problem::Code;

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
    pub held_at: BTreeMap<String, String>,
    /// For a chart's object, its version in the revision that each of those clusters is held at.
    earlier: BTreeMap<ClusterId, Ref<Claimed>>,
}

impl InRollout {
    fn new(name: &RolloutId, is_retired: bool) -> Self {
        Self {
            name: name.clone(),
            is_retired,
            pins: BTreeMap::new(),
            held_at: BTreeMap::new(),
            earlier: BTreeMap::new(),
        }
    }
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

    /// Whether a cluster gets no copy, even if the binding names it.
    pub fn is_absent_from(&self, cluster: &str) -> bool {
        self.pin(cluster) == Some(&Pin::Absent) || self.stand_in(cluster).is_some()
    }

    /// The workload that its chart renders in its place for a cluster. That one runs this one's share there.
    pub fn stand_in(&self, cluster: &str) -> Option<&Identity> {
        if self.pin(cluster) == Some(&Pin::Unknown) {
            return None;
        }
        self.claimed_on(cluster).template.part.as_ref()?.stand_ins.get(cluster)
    }

    /// The workload that it is the stand-in for on a cluster.
    pub fn original(&self, cluster: &str) -> Option<&Identity> {
        self.claimed_on(cluster).template.part.as_ref()?.originals.get(cluster)
    }

    /// The version that says under which name a cluster runs it. `None` if that version is not known.
    fn running_on(&self, cluster: &str) -> Option<&Claimed> {
        if let Some(earlier) = self.rollout.as_ref().and_then(|rollout| rollout.earlier.get(cluster)) {
            return Some(earlier);
        }
        (self.pin(cluster) != Some(&Pin::Unknown)).then(|| self.claimed_on(cluster))
    }

    fn running_stand_in(&self, cluster: &str) -> Option<&Identity> {
        self.running_on(cluster)?.template.part.as_ref()?.stand_ins.get(cluster)
    }

    fn running_render(&self, cluster: &str) -> Option<&ClusterRender> {
        self.running_on(cluster)?.template.part.as_ref()?.render_on(cluster)
    }

    /// Which of a cluster's objects shows how it is doing there. That no such object exists proves nothing if it
    /// [may run unseen](Self::may_run_unseen).
    pub fn identity_on(&self, cluster: &str) -> &Identity {
        self.running_stand_in(cluster).unwrap_or(&self.claimed.key.identity)
    }

    /// Whether a cluster may run it under another name, which only a render that is missing could tell.
    pub fn may_run_unseen(&self, cx: &Reads, cluster: &str) -> bool {
        !self.possible_stand_ins(cx, cluster).is_empty()
    }

    /// While a cluster's render is missing and it has no copy: the workloads there that came along with its release.
    pub fn possible_stand_ins<'c>(&self, cx: &Reads<'c>, cluster: &str) -> Vec<&'c ObservedObject> {
        let Some(release) = self.claimed.release.as_deref() else { return Vec::new() };
        let lacks_render = self.running_on(cluster).is_none()
            || self.running_render(cluster).is_some_and(|render| render.done().is_none());
        let own = &self.claimed.key.identity;
        if !lacks_render || !keeps_pods_running(&self.claimed.template) || cx.copy(cluster, own).is_some() {
            return Vec::new();
        }
        let Some(live) = cx.fleet().get(cluster).and_then(|member| cx.member_state(&member.id)) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for (identity, copy) in &live.copies {
            let is_workload = &*identity.kind.group == "apps" || identity.kind == own.kind || copy.ready_replicas() > 0;
            if is_workload && copy.stamp.dependency && copy.stamp.release == release {
                found.push(&**copy);
            }
        }
        found
    }

    /// Says that planning waits because it may run unseen on a cluster.
    pub fn report_unseen(&self, cx: &Reads, cluster: &str) {
        let hint = match self.running_render(cluster) {
            Some(ClusterRender::Failed(problem)) => problem.cause.as_str(),
            // A chart that is still rendering leaves the plan pending anyway.
            Some(_) => return,
            None => "the version that its rollout holds that cluster at is not known",
        };
        let cause = format!("it is not known whether {cluster} runs it under another name");
        self.claimed.fail(cx, Code::ChartFailed, cause, hint);
    }

    /// Whether a cluster's copy is there by this template's own binding. A stand-in is marked as a dependency too.
    pub fn has_scheduled(&self, cluster: &str, stamp: &Stamp) -> bool {
        !stamp.dependency || self.running_stand_in(cluster).is_some()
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

    /// Those of them on which nothing takes its place.
    pub fn left_out_on(&self) -> impl Iterator<Item = &String> {
        self.unrendered_on().filter(|name| self.stand_in(name).is_none())
    }
}

/// In order of path.
pub fn stage(cx: &Reads, head: &Catalog, pins: &Pins, unknown: &UnknownVersions, identity: &Identity) -> Vec<Staged> {
    let differing = BTreeMap::from_iter(pins.tagged(cx, Topic::Object(identity)));
    let mut leaving = BTreeMap::new();
    for (name, pinned) in &differing {
        let own = pinned.leavers.range(BindingKey::first_of(identity)..);
        for (key, leaver) in own.take_while(|(key, _)| key.identity == *identity) {
            leaving.entry(key).or_insert((*name, leaver));
        }
    }

    let in_rollout = |claimed: &Claimed, name: &RolloutId, is_retired: bool| {
        claimed.note(cx, || format!("Its changes go through the rollout {name}."));
        let mut rollout = InRollout::new(name, is_retired);
        let with_unknown_version = || unknown.get(cx, name).and_then(|_| pins.get(cx, name));
        if let Some(pinned) = differing.get(name).copied().or_else(with_unknown_version) {
            for target in &pinned.targets {
                let Some(pin) = pin_on(cx, head, target, claimed, is_retired) else { continue };
                rollout.pins.insert(target.member.id.clone(), pin);
                if claimed.release.is_some()
                    && target.basis != Basis::Head
                    && let Some(version) = &target.earlier
                    && let Some(old) = version.revision.catalog.counterpart(cx, claimed, head)
                {
                    rollout.earlier.insert(target.member.id.clone(), Ref::to(old));
                }
                rollout
                    .held_at
                    .extend(target.held_at().map(|commit| (target.member.id.to_string(), commit.to_owned())));
            }
        }
        Box::new(rollout)
    };
    let mut variants = Vec::new();
    for claimed in head.variants(cx, identity) {
        let rollout = match head.rollout_of(cx, claimed).or(leaving.get(&claimed.key).map(|(name, _)| *name)) {
            Some(name) => Some(in_rollout(claimed, name, false)),
            None => still_leaving(cx, pins, &claimed.key),
        };
        variants.push(Staged { claimed: Ref::to(claimed), rollout });
    }
    for (name, leaver) in leaving.into_values() {
        if let Leaver::Retired(old) = leaver {
            variants.push(Staged { claimed: old.clone(), rollout: Some(in_rollout(old, name, true)) });
        }
    }
    variants.sort_by(|a, b| a.claimed.key.cmp(&b.claimed.key));
    variants
}

/// Only an earlier revision shows that a template is leaving a rollout. While that is not loaded, as after a restart,
/// the stored binding says which clusters were held back.
fn still_leaving(cx: &Reads, pins: &Pins, key: &BindingKey) -> Option<Box<InRollout>> {
    let (_, stored) = cx.stored_bindings(&key.identity).into_iter().find(|(stored, _)| *stored == key)?;
    let held_at = &stored.spec.held_at;
    if held_at.is_empty() {
        return None;
    }
    for (name, pinned) in pins.all(cx) {
        let mut rollout = InRollout { held_at: held_at.clone(), ..InRollout::new(name, false) };
        for target in pinned.targets.iter().filter(|target| target.basis == Basis::Unknown) {
            let Some(commit) = held_at.get(&*target.member.id) else { continue };
            if target.held_at().is_none_or(|own| own == commit) {
                rollout.pins.insert(target.member.id.clone(), Pin::Unknown);
            }
        }
        if !rollout.pins.is_empty() {
            return Some(Box::new(rollout));
        }
    }
    None
}

/// `None` if the cluster gets the template as it is now.
fn pin_on(cx: &Reads, head: &Catalog, target: &RolloutTarget, claimed: &Claimed, is_retired: bool) -> Option<Pin> {
    if target.basis == Basis::Head {
        return is_retired.then_some(Pin::Absent);
    }
    let Some(version) = &target.earlier else { return Some(Pin::Unknown) };
    let cluster = version.revision.cluster(&target.member.cluster);
    if let Some(old) = version.revision.catalog.counterpart(cx, claimed, head) {
        if !version.group.has(&old.key) {
            // It was not staged then, so its copy may be newer than that revision.
            if old.claim != Claim::NoPolicy {
                return Some(Pin::Unknown);
            }
        } else if !is_retired && old.renders_like(claimed) && !target.has_changed_cluster() {
            return None;
        } else if old.template.template_for_cluster(&cluster.name).is_some() {
            return Some(Pin::At { claimed: Ref::to(old), cluster: cluster.clone() });
        }
    }
    let identity = &claimed.key.identity;
    let was_added = target.record.as_ref().is_some_and(|record| record.added.contains(&identity.canonical()));
    let is_absent = is_retired || was_added || cx.lacks(&target.member, identity);
    Some(if is_absent { Pin::Absent } else { Pin::Unknown })
}
