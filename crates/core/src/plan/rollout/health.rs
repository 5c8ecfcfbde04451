//! How a rollout's objects are doing on one cluster.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::target::{Basis, RolloutTarget};
use super::version::fingerprint;
use crate::api::binding::{Binding, EvictionReason};
use crate::api::identity::Identity;
use crate::json::condition_holds;
use crate::plan::current;
use crate::plan::decide::decided::{Decided, Decisions};
use crate::plan::engine::{Reads, Topic};
use crate::plan::place::placed::Placed;
use crate::plan::place::recall::State;
use crate::plan::stage::Pin;
use crate::plan::work::WaitReason;

/// Keeps the inventory small. Objects past it outlast a rollback.
pub const RECORDED_OBJECTS: usize = 2000;

pub const OUT_OF_REACH: &str = "the cluster to answer or be resumed";

#[derive(Clone, PartialEq)]
pub enum Health {
    /// It cannot be judged, so no deadline runs. With what it waits for.
    Unknown(String),
    /// With the first object that is not healthy.
    Bad(Identity),
    Good,
    /// None of the templates is placed there, or it has no version to prove.
    NothingToJudge,
}

/// One variant whose changes go through the rollout.
#[derive(Clone, Copy)]
struct Template<'a> {
    decided: &'a Decided,
    placed: &'a Placed,
    binding: &'a Binding,
}

impl<'a> Template<'a> {
    fn identity(self) -> &'a Identity {
        &self.decided.identity
    }

    fn is_sent_to(self, cluster: &str) -> bool {
        self.binding.goes_to(cluster)
    }
}

/// A rollout's templates. They are read only when asked about, so that their status does not plan a rollout at rest.
pub struct Templates<'a> {
    cx: &'a Reads<'a>,
    decisions: &'a Decisions,
    rollout: &'a str,
    rows: OnceCell<Vec<Arc<Decided>>>,
}

impl<'a> Templates<'a> {
    pub fn new(cx: &'a Reads<'a>, decisions: &'a Decisions, rollout: &'a str) -> Self {
        Self { cx, decisions, rollout, rows: OnceCell::new() }
    }

    fn all(&self) -> impl Iterator<Item = Template<'_>> + Clone {
        let rows = self.rows.get_or_init(|| {
            self.decisions.tagged(self.cx, Topic::Rollout(self.rollout)).map(|(_, decided)| decided.clone()).collect()
        });
        let variants = rows.iter().flat_map(|decided| {
            let each = decided.variants().iter().zip(&decided.bindings);
            each.map(|(variant, binding)| Template { decided, placed: &variant.to.placed, binding })
        });
        variants
            .filter(|template| template.placed.staged().rollout.as_ref().is_some_and(|own| *own.name == *self.rollout))
    }

    /// The one that a stored halt names.
    pub fn named(&self, name: &str) -> Option<&Identity> {
        self.all().map(Template::identity).find(|identity| identity.to_string() == name)
    }

    pub fn health(&self, target: &RolloutTarget) -> Health {
        if !target.is_reachable() || target.basis == Basis::Unknown {
            return Health::Unknown(OUT_OF_REACH.into());
        }
        if !target.is_on_trial() {
            return Health::NothingToJudge;
        }
        let cluster = &*target.member.id;
        let sent = self.all().filter(|template| template.is_sent_to(cluster));
        let here = sent.clone().filter(|template| !template.placed.staged().is_absent_from(cluster));
        let down: Vec<_> = here.clone().filter(|template| !self.is_up_or_excused(*template, target)).collect();
        let is_suspended = |template: &&Template| {
            template.decided.work(cluster).is_some_and(|work| work.hold == Some(WaitReason::Suspended))
        };
        if let Some(template) = down.iter().find(is_suspended) {
            return Health::Unknown(format!("the suspension of {} to end", template.identity()));
        }
        if let Some(template) = self.all().find(|template| is_untried(*template, target)).or(down.first().copied()) {
            return Health::Bad(template.identity().clone());
        }
        let loses_any = sent.clone().any(|template| template.placed.staged().is_retired());
        if here.clone().next().is_some() || loses_any { Health::Good } else { Health::NothingToJudge }
    }

    fn is_up_or_excused(&self, template: Template, target: &RolloutTarget) -> bool {
        let wanted = template.decided.wanted_on(&target.member.id);
        let is_excused = || {
            let digest = wanted.current_copy(self.cx).and_then(|copy| copy.digest);
            target.record.as_ref().zip(digest).is_some_and(|(record, digest)| record.excused.contains(&digest.short()))
        };
        // A Job that Git suspends would never end.
        let is_parked = || wanted.current_copy(self.cx).is_some_and(|copy| condition_holds(&copy.status, "Suspended"));
        wanted.is_up(self.cx) || is_excused() || template.identity().kind.is_job() && is_parked()
    }

    /// The digests of the copies that are unhealthy, or still running as Jobs, before the cluster takes a change.
    pub fn excuses(&self, cluster: &str) -> BTreeSet<String> {
        let mut excuses = BTreeSet::new();
        for template in self.all() {
            if let Some(copy) = template.decided.wanted_on(cluster).current_copy(self.cx)
                && !current::is_up(template.identity(), copy)
                && excuses.len() < RECORDED_OBJECTS
            {
                excuses.extend(copy.digest.map(|digest| digest.short()));
            }
        }
        excuses
    }

    /// Whether taking the change would alter anything that the cluster runs.
    pub fn change_affects(&self, target: &RolloutTarget) -> bool {
        let cluster = &target.member.cluster;
        self.all().filter(|template| template.is_sent_to(&cluster.name)).any(|template| {
            let staged = template.placed.staged();
            match staged.pin(&cluster.name) {
                Some(Pin::At { claimed: old, cluster: as_it_was }) => {
                    staged.is_retired() || fingerprint(old, as_it_was) != fingerprint(&staged.claimed, cluster)
                }
                Some(Pin::Absent) => !staged.is_retired(),
                Some(Pin::Unknown) => true,
                None => false,
            }
        })
    }

    /// An object that the cluster has, and that its version says nothing reliable about.
    pub fn stranded(&self, target: &RolloutTarget) -> Option<&Identity> {
        if !target.is_stored || target.basis == Basis::Head || !target.member.is_listed() {
            return None;
        }
        let cluster = &target.member.id;
        let unknown = self.all().filter(|template| template.placed.staged().pin(cluster) == Some(&Pin::Unknown));
        unknown.map(Template::identity).find(|identity| self.cx.copy(cluster, identity).is_some())
    }
}

/// A version that cannot be placed, or that drove its workload off the cluster, has not been tried there.
fn is_untried(template: Template, target: &RolloutTarget) -> bool {
    let trial = target.record.as_ref().and_then(|record| record.verification.as_ref());
    let has_fled = template.binding.evictions().any(|eviction| {
        matches!(eviction.reason, EvictionReason::ApplicationFailure | EvictionReason::Unschedulable)
            && *eviction.from_cluster == *target.member.id
            && trial.is_some_and(|trial| eviction.creation_timestamp > trial.since)
    });
    let is_wanted =
        matches!(template.placed.state, State::Bound | State::Frozen) && !template.placed.staged().is_retired();
    has_fled || is_wanted && template.binding.destinations().next().is_none()
}
