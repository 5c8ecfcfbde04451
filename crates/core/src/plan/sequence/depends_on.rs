//! An object is written only after what it names in `flotilla.dev/depends-on` is healthy, and not while a rollout
//! withholds something that it refers to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hooks::{HookTable, work_after_hooks};
use super::record::RecordStep;
use crate::api::binding::Health;
use crate::api::identity::Identity;
use crate::api::prerequisite::Prerequisite;
use crate::interpret::has_finished;
use crate::plan::catalog::revisions::Catalog;
use crate::plan::current::Wanted;
use crate::plan::engine::{Reads, Topic};
use crate::plan::fleet::Member;
use crate::plan::observed::ObservedObject;
use crate::plan::render::works::{Rendered, RenderedVariant, Renders, withheld};
use crate::plan::work::{WaitReason, Work};
use crate::problem::{Code, Problem};

const BLOCKED_HINT: &str = "fix that, or change its flotilla.dev/depends-on";

/// Puts an object's works in order with other objects'.
pub struct Sequencer<'a> {
    pub cx: &'a Reads<'a>,
    pub head: &'a Catalog,
    pub renders: &'a Renders,
    pub hooks: &'a HookTable,
}

struct Obstacle {
    awaited: String,
    needs_a_person: bool,
}

impl<'a> Sequencer<'a> {
    /// An object's work on one cluster, held if its turn has not come.
    pub fn work(&self, identity: &Identity, rendered: &Rendered, cluster: &str) -> Option<Arc<Work>> {
        let cx = self.cx;
        let work = work_after_hooks(cx, self.hooks, identity, rendered, cluster)?;
        let wanted = Wanted { cluster, identity, work: Some(&work) };
        if work.hold.is_some() || wanted.current_copy(cx).is_some() {
            return Some(work);
        }
        if let Some(awaited) = self.withheld_reference(rendered, cluster) {
            return Some(work.held(WaitReason::Waiting(format!("{awaited}, which its rollout holds back"))));
        }
        let is_pinned = rendered.variants.iter().any(|variant| variant.to.placed.staged().pin(cluster).is_some());
        for prerequisite in &work.manifest.after {
            let named = self.named_by(prerequisite);
            // An earlier version may depend on something that has left Git since.
            if is_pinned && named.is_empty() {
                continue;
            }
            let Some(obstacle) = self.obstacle(prerequisite, &named, cluster) else { continue };
            if self.must_report(&obstacle) {
                let cause = format!("{identity} waits for {}", obstacle.awaited);
                cx.report(Problem::error(Code::PrerequisiteBlocked, &work.at, cause, BLOCKED_HINT).about(identity));
            }
            return Some(work.held(WaitReason::Waiting(obstacle.awaited)));
        }
        Some(work)
    }

    /// Whether all that a release depends on is up, and the files' objects that it looks up are in place.
    pub fn is_ready_for(&self, step: &RecordStep, is_held_back: bool, member: &Member) -> bool {
        let cx = self.cx;
        for prerequisite in &step.prerequisites {
            let named = self.named_by(prerequisite);
            if is_held_back && named.is_empty() {
                continue;
            }
            let Some(obstacle) = self.obstacle(prerequisite, &named, &member.id) else { continue };
            if self.must_report(&obstacle) {
                let cause = format!("the release {} waits for {}", step.name, obstacle.awaited);
                cx.report(Problem::error(Code::PrerequisiteBlocked, &step.at, cause, BLOCKED_HINT));
            }
            return false;
        }
        !step.lookups.iter().any(|identity| self.is_about_to_be_written(identity, &member.id))
    }

    /// Leaves out whatever can wait for others itself, as that could wait for the release.
    fn is_about_to_be_written(&self, identity: &Identity, cluster: &str) -> bool {
        let Some(rendered) = self.renders.get(self.cx, identity) else { return false };
        let Some(work) = rendered.works.get(cluster) else { return false };
        let is_of_a_file = rendered.variants.iter().all(|variant| variant.claimed().release.is_none());
        // A Namespace that existed already never has a copy.
        let can_wait = work.hold.is_some() || !work.manifest.after.is_empty() || identity.kind.is_namespace();
        let is_paused = self.cx.copy(cluster, identity).is_some_and(|copy| copy.paused);
        let is_in_place = Wanted { cluster, identity, work: Some(work) }.current_copy(self.cx).is_some();
        is_of_a_file && !can_wait && !is_paused && !is_in_place
    }

    fn must_report(&self, obstacle: &Obstacle) -> bool {
        let cx = self.cx;
        obstacle.needs_a_person && !cx.is_anything_pending() && !cx.charts().is_rendering() && !cx.fleet().is_awaiting
    }

    /// An object that is in place waits for nothing, so this would otherwise first show when it has to fail over.
    pub fn warn_of_unknown_results(&self, rendered: &Rendered) {
        let cx = self.cx;
        for dependant in rendered.variants.iter().map(RenderedVariant::claimed) {
            for prerequisite in dependant.template.prerequisites() {
                for (job, variant) in self.named_by(&prerequisite) {
                    let identity = &variant.claimed().key.identity;
                    if !identity.kind.is_job() || !cx.has_any_copy(&dependant.key.identity) {
                        continue;
                    }
                    for cluster in variant.to.clusters() {
                        let work = work_after_hooks(cx, self.hooks, identity, job, cluster);
                        let wanted = Wanted { cluster, identity, work: work.as_deref() };
                        if !wanted.is_up(cx) && wanted.current_copy(cx).is_some_and(ObservedObject::has_ended_unseen) {
                            let cause = format!(
                                "its next write, even in a failover, will wait for {identity}, whose result on {cluster} \
                                 is not known"
                            );
                            let hint =
                                "change the Job's spec to run it again, or take it out of flotilla.dev/depends-on";
                            dependant.warn(cx, Code::PrerequisiteBlocked, cause, hint);
                        }
                    }
                }
            }
        }
    }

    /// A workload outside a rollout can share a ConfigMap with one inside it. Its pods could not start without that.
    fn withheld_reference(&self, rendered: &Rendered, cluster: &str) -> Option<&'a Identity> {
        if !self.cx.fleet().is_online {
            return None;
        }
        let users =
            rendered.variants.iter().filter(|variant| variant.to.clusters().any(|destination| destination == cluster));
        // An earlier version names what its own revision has.
        let current = users.filter(|variant| variant.to.placed.staged().pin(cluster).is_none());
        let references = current.flat_map(|variant| variant.claimed().references());
        let mut held_back =
            references.flat_map(|reference| self.renders.tagged(self.cx, withheld(&reference.identity)));
        let (identity, _) =
            held_back.find(|(_, other)| other.variants.iter().any(|one| one.is_withheld_from(cluster)))?;
        Some(identity)
    }

    /// The variants of the objects that a prerequisite names. For a release, those are all its objects.
    fn named_by(&self, prerequisite: &Prerequisite) -> Vec<(&'a Rendered, &'a RenderedVariant)> {
        let topic = Topic::Name(&prerequisite.name);
        let mut rows = BTreeMap::from_iter(self.renders.tagged(self.cx, topic));
        for (identity, _) in
            self.head.claims.tagged(self.cx, topic).filter(|(identity, _)| prerequisite.names(identity))
        {
            rows.extend(self.renders.get(self.cx, identity).map(|rendered| (identity, rendered)));
        }
        let mut named = Vec::new();
        for (identity, rendered) in rows {
            for variant in &rendered.variants {
                let release = variant.claimed().template.part.as_ref().map(|part| &part.release.template.identity);
                if prerequisite.names(identity) || release.is_some_and(|release| prerequisite.names(release)) {
                    named.push((&**rendered, variant));
                }
            }
        }
        named
    }

    /// Something that does not go to `cluster` counts where it does go.
    fn obstacle(
        &self,
        prerequisite: &Prerequisite,
        named: &[(&Rendered, &RenderedVariant)],
        cluster: &str,
    ) -> Option<Obstacle> {
        let cx = self.cx;
        let mut copies = Vec::new();
        for (rendered, variant) in named {
            copies.extend(
                variant.to.clusters().map(|destination| (destination, &variant.claimed().key.identity, *rendered)),
            );
        }
        if copies.is_empty() {
            return Some(Obstacle {
                awaited: format!("{prerequisite}, which is placed on no cluster"),
                needs_a_person: true,
            });
        }
        if !cx.fleet().is_online {
            return None;
        }
        if copies.iter().any(|(destination, ..)| *destination == cluster) {
            copies.retain(|(destination, ..)| *destination == cluster);
        }
        for (destination, identity, rendered) in copies {
            let work = work_after_hooks(cx, self.hooks, identity, rendered, destination);
            let wanted = Wanted { cluster: destination, identity, work: work.as_deref() };
            if wanted.is_up(cx) {
                continue;
            }
            let copy = wanted.current_copy(cx);
            let has_failed = copy.is_some_and(|copy| copy.health == Health::Unhealthy && has_finished(&copy.status));
            let is_unknown = identity.kind.is_job() && copy.is_some_and(ObservedObject::has_ended_unseen);
            let awaited = if is_unknown {
                format!("{identity}, which its TTL removed from {destination} before its result was seen")
            } else if has_failed {
                format!("{identity}, which has failed on {destination}")
            } else {
                format!("{identity} on {destination}")
            };
            return Some(Obstacle { awaited, needs_a_person: has_failed || is_unknown });
        }
        None
    }
}
