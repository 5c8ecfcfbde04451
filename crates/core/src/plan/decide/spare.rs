//! The intent for a live copy that has no work. Only one that the plan positively does not want is removed.

use super::decided::{Intent, KeepReason, RemoveReason, Removing};
use super::departures::serves;
use crate::api::identity::Identity;
use crate::api::propagation::PurgeMode;
use crate::plan::current::Wanted;
use crate::plan::engine::{Reads, Topic};
use crate::plan::interpret::Interpretations;
use crate::plan::observed::ObservedObject;
use crate::plan::place::recall::State;
use crate::plan::render::works::{Rendered, RenderedVariant, Renders};
use crate::plan::rollout::pin::Pins;
use crate::plan::stage::Pin;
use crate::plan::work::WaitReason;
use crate::time::after;

pub struct Pruner<'a> {
    pub cx: &'a Reads<'a>,
    pub pins: &'a Pins,
    pub interpretations: &'a Interpretations,
    pub renders: &'a Renders,
    pub identity: &'a Identity,
    pub rendered: Option<&'a Rendered>,
}

impl Pruner<'_> {
    pub fn intent(&self, cluster: &str, copy: &ObservedObject) -> Intent {
        if copy.paused {
            return Intent::Keep(KeepReason::Paused);
        }
        if self.has_work_in_other_scope(cluster) {
            return Intent::Keep(KeepReason::OtherScope);
        }
        let variants = self.rendered.into_iter().flat_map(|rendered| &rendered.variants);
        let variants: Vec<_> =
            variants.filter(|variant| variant.to.placed.staged().pin(cluster) != Some(&Pin::Absent)).collect();
        if variants.is_empty() {
            return match self.doubt(cluster, &copy.stamp.release).or_else(|| self.locked_successor(cluster)) {
                Some(reason) => Intent::Keep(reason),
                None => self.remove_with_no_template(cluster, copy),
            };
        }
        let is_meant_for_here = |variant: &&&RenderedVariant| {
            variant.untouched.contains(cluster) || variant.to.clusters().any(|destination| destination == cluster)
        };
        if let Some(variant) = variants.iter().find(is_meant_for_here) {
            let is_frozen = variant.to.placed.state == State::Frozen;
            return Intent::Keep(if is_frozen { KeepReason::Frozen } else { KeepReason::NotRendered });
        }
        let own = variants.iter().find(|variant| *variant.claimed().key.path == *copy.stamp.path);
        let relevant = own.map_or(&variants[..], std::slice::from_ref);
        let intents = relevant.iter().map(|variant| self.intent_under(variant, cluster, copy));
        intents.min_by_key(order_of_caution).unwrap_or(Intent::Keep(KeepReason::Frozen))
    }

    /// The gate finds the successor of a workload that was scheduled, but not that of a stand-in.
    fn remove_with_no_template(&self, cluster: &str, copy: &ObservedObject) -> Intent {
        let reason = RemoveReason::LeftGit;
        if !copy.stamp.dependency {
            return self.remove_after(None, reason, cluster);
        }
        match self.workload_elsewhere(cluster, copy) {
            Some((awaited, other_cluster)) => self.remove_after(Some(awaited), reason, other_cluster),
            None => self.remove_after(self.newer_workload(cluster, copy), reason, cluster),
        }
    }

    /// A release that has left a cluster is not rendered for it, so nothing says whose place a stand-in took there. Returns
    /// any of the release's workloads that is not up, with its cluster.
    fn workload_elsewhere(&self, cluster: &str, copy: &ObservedObject) -> Option<(Identity, &str)> {
        let cx = self.cx;
        if copy.stamp.release.is_empty() || !self.must_serve_on(copy) {
            return None;
        }
        let mut awaited = None;
        let objects = self.renders.tagged(cx, Topic::Release(&copy.stamp.release));
        for (identity, rendered) in objects.filter(|(identity, _)| serves(&identity.kind)) {
            for (other, work) in rendered.works.iter() {
                if **other == *cluster {
                    return None;
                }
                if !cx.fleet().is_down(other) && !(Wanted { cluster: other, identity, work: Some(work) }).is_up(cx) {
                    awaited.get_or_insert((Identity::clone(identity), &**other));
                }
            }
        }
        awaited
    }

    /// If members and the repository disagree on a kind's scope, one object goes by two identities.
    fn has_work_in_other_scope(&self, cluster: &str) -> bool {
        let namespace = if self.identity.namespace.is_empty() { "default" } else { "" };
        let other = Identity { namespace: namespace.into(), ..self.identity.clone() };
        self.renders.get(self.cx, &other).is_some_and(|rendered| rendered.works.get(cluster).is_some())
    }

    /// Why an object with no template may be wanted on a cluster all the same. `release` is the one that it came from.
    pub fn doubt(&self, cluster: &str, release: &str) -> Option<KeepReason> {
        let cx = self.cx;
        let namespace = &*self.identity.namespace;
        if self.may_belong_to_a_chart(cluster, release) {
            return Some(KeepReason::ChartUnrendered);
        }
        let may_be_staged = self.pins.tagged(cx, Topic::Cluster(cluster)).any(|(_, pinned)| {
            let scope = &*pinned.policy.identity.namespace;
            scope.is_empty() || scope == namespace || namespace.is_empty() || !release.is_empty()
        });
        // A copy whose version is not known may refer to anything in its namespace.
        let may_be_referred_to = self.interpretations.has_tagged(cx, Topic::NamespaceOn(namespace, cluster));
        (may_be_staged || may_be_referred_to).then_some(KeepReason::VersionUnknown)
    }

    /// Whether a chart that has not rendered for the cluster may have this object, or a workload that uses it.
    fn may_belong_to_a_chart(&self, cluster: &str, release: &str) -> bool {
        let charts = self.cx.charts();
        // A release that has left Git may have been renamed.
        let may_be_renamed = !release.is_empty() && !charts.releases.contains(release);
        charts.unrendered.iter().any(|chart| {
            let is_its_own = chart.rendered.release.name() == release;
            chart.lacks(cluster) && (is_its_own || may_be_renamed || chart.may_render_into(&self.identity.namespace))
        })
    }

    fn locked_successor(&self, cluster: &str) -> Option<KeepReason> {
        let alike = self.renders.tagged(self.cx, Topic::KindIn(&self.identity.kind, &self.identity.namespace));
        let mut works = alike.filter_map(|(_, rendered)| rendered.works.get(cluster));
        works.any(|work| matches!(work.hold, Some(WaitReason::Locked(_)))).then_some(KeepReason::SuccessorLocked)
    }

    fn intent_under(&self, variant: &RenderedVariant, cluster: &str, copy: &ObservedObject) -> Intent {
        // A stand-in stays and goes by its original's binding.
        let original = self.original_of(variant, cluster);
        let is_dependency = copy.stamp.dependency && original.is_none();
        let variant = original.unwrap_or(variant);
        let placed = &variant.to.placed;
        let binding = &variant.to.binding;
        let reason = variant.to.evicted.get(cluster).map_or(RemoveReason::Moved, |time| RemoveReason::Evicted(*time));
        let remove = |awaits_replacement| Intent::Remove(Removing { reason, awaits_replacement, stuck_on: None });
        let remove_after = |awaited| self.remove_after(awaited, reason, cluster);
        let has_lost_policy = placed.claimed().release.is_some() && placed.claimed().policy.is_none();
        let task = binding.spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == cluster);
        let is_unscheduled = binding.scheduling_failure().is_some();
        let is_moving = binding.spec.moving.as_ref().is_some_and(|moving| moving.from.contains_key(cluster));
        let is_unrendered = original.is_none() && placed.staged().unrendered_on().any(|name| name == cluster);
        let is_displaced = is_unrendered && binding.goes_to(cluster);
        let newer_workload = || if is_unrendered { self.newer_workload(cluster, copy) } else { None };
        match (placed.state, task) {
            (State::Skipped, _) => Intent::Keep(KeepReason::Skipped),
            (State::Frozen, _) => Intent::Keep(KeepReason::Frozen),
            _ if has_lost_policy && !placed.follows_release => Intent::Keep(KeepReason::NoPolicy),
            _ if is_dependency && self.may_belong_to_a_chart(cluster, "") => Intent::Keep(KeepReason::ChartUnrendered),
            _ if is_dependency => remove_after(newer_workload()),
            (State::Unclaimed, _) => Intent::Keep(KeepReason::NoPolicy),
            (_, Some(task)) if task.purge_mode == PurgeMode::Directly => remove(false),
            (_, Some(_)) => Intent::Keep(KeepReason::Evicting),
            _ if is_unscheduled => Intent::Keep(KeepReason::Unschedulable),
            _ if is_displaced => remove_after(self.awaited_stand_in(variant, cluster, copy)),
            _ if is_moving || !self.is_replaced(variant) => remove(true),
            _ if reason == RemoveReason::Moved && self.may_await_withheld_successor(cluster, copy) => remove(true),
            _ => remove_after(newer_workload()),
        }
    }

    /// A change of placement is not staged, but the new workload that is to serve in this one's place may be.
    fn may_await_withheld_successor(&self, cluster: &str, copy: &ObservedObject) -> bool {
        let here = Topic::NamespaceOn(&self.identity.namespace, cluster);
        self.must_serve_on(copy) && self.renders.tagged(self.cx, here).any(|(identity, _)| serves(&identity.kind))
    }

    /// `awaited` is a workload on `cluster`. It may never come up while this one runs, as when both need one port.
    fn remove_after(&self, awaited: Option<Identity>, reason: RemoveReason, cluster: &str) -> Intent {
        let cx = self.cx;
        let is_overdue = |successor: &Identity| {
            let created = cx.copy(cluster, successor).and_then(|copy| copy.created);
            created.is_some_and(|created| cx.is_due(after(created, cx.settings().moves.stuck_after.0)))
        };
        let awaits_replacement = awaited.is_some();
        Intent::Remove(Removing { reason, awaits_replacement, stuck_on: awaited.filter(is_overdue).map(Box::new) })
    }

    fn original_of(&self, variant: &RenderedVariant, cluster: &str) -> Option<&RenderedVariant> {
        let placed = &variant.to.placed;
        let original = self.renders.get(self.cx, placed.staged().original(cluster)?)?;
        original.variants.iter().find(|original| original.to.placed.leads(placed))
    }

    fn must_serve_on(&self, copy: &ObservedObject) -> bool {
        serves(&self.identity.kind) && copy.serves_more_than(0) && self.cx.settings().moves.make_before_break
    }

    fn awaited_stand_in(&self, variant: &RenderedVariant, cluster: &str, copy: &ObservedObject) -> Option<Identity> {
        let stand_in = variant.stand_in_on(self.cx, self.renders, cluster)?;
        let is_awaited = stand_in.work.is_none() || self.must_serve_on(copy) && !stand_in.is_up(self.cx);
        is_awaited.then(|| stand_in.identity.clone())
    }

    /// For a workload that the cluster's render no longer has: the last one to come to its release later that is not up.
    fn newer_workload(&self, cluster: &str, copy: &ObservedObject) -> Option<Identity> {
        let cx = self.cx;
        if copy.stamp.release.is_empty() || !self.must_serve_on(copy) {
            return None;
        }
        let mut awaited = Vec::new();
        let objects = self.renders.tagged(cx, Topic::Release(&copy.stamp.release));
        for (identity, rendered) in objects.filter(|(identity, _)| serves(&identity.kind)) {
            let Some(work) = rendered.works.get(cluster) else { continue };
            let other = cx.copy(cluster, identity);
            let is_newer = other.is_none_or(|other| other.created > copy.created);
            if is_newer && !(Wanted { cluster, identity, work: Some(work) }).is_up(cx) {
                awaited.push((other.is_none(), other.and_then(|other| other.created), &**identity));
            }
        }
        awaited.into_iter().max().map(|(.., identity)| identity.clone())
    }

    /// A move rests on the receivers' own word that they have the template.
    fn is_replaced(&self, variant: &RenderedVariant) -> bool {
        let identity = &variant.claimed().key.identity;
        let rendered = self.renders.get(self.cx, identity);
        let has_it = |cluster: &str| {
            let work = rendered.and_then(|rendered| rendered.works.get(cluster));
            let own = Wanted { cluster, identity, work: work.map(|work| &**work) };
            variant.stand_in_on(self.cx, self.renders, cluster).unwrap_or(own).current_copy(self.cx).is_some()
        };
        let targets = &variant.to.binding.spec.clusters;
        let has_every_share =
            || targets.iter().all(|target| has_it(&target.name) || self.cx.fleet().is_down(&target.name));
        targets.iter().any(|target| has_it(&target.name)) && (!variant.to.placed.is_divided || has_every_share())
    }
}

/// Of several variants' intents for one copy, the most cautious wins.
fn order_of_caution(intent: &Intent) -> u8 {
    match intent {
        Intent::Remove(Removing { stuck_on: Some(_), .. }) => 2,
        Intent::Remove(Removing { awaits_replacement: true, .. }) => 1,
        Intent::Remove(Removing { reason: RemoveReason::Evicted(_), .. }) => 4,
        Intent::Remove(_) => 3,
        _ => 0,
    }
}
