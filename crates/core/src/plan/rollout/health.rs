//! How a rollout's objects are doing on one cluster.

use std::collections::BTreeSet;

use super::target::{Basis, RolloutTarget};
use super::template_state::{Concern, TemplateState, TemplateStates};
use crate::api::binding::EvictionReason;
use crate::api::identity::{BindingKey, Identity};
use crate::plan::catalog::fingerprint::fingerprint;
use crate::plan::engine::Reads;
use crate::plan::fleet::Member;
use crate::plan::stage::Pin;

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

/// A rollout's templates. They are read only when asked about, so that their status does not plan a rollout at rest.
pub struct Templates<'a> {
    cx: &'a Reads<'a>,
    template_states: &'a TemplateStates,
    rollout: &'a str,
}

impl<'a> Templates<'a> {
    pub fn new(cx: &'a Reads<'a>, template_states: &'a TemplateStates, rollout: &'a str) -> Self {
        Self { cx, template_states, rollout }
    }

    /// In order. An object is found if any of its variants has the concern, so callers check each variant again.
    fn with(&self, concern: Concern) -> impl Iterator<Item = &'a TemplateState> + use<'a> {
        let rollout = self.rollout;
        let rows = self.template_states.tagged(self.cx, concern.topic(rollout));
        let variants = rows.flat_map(|(_, variants)| variants.iter());
        variants.map(|template| &**template).filter(move |template| *template.rollout == *rollout)
    }

    /// The one that a stored halt names.
    pub fn named(&self, name: &str) -> Option<&Identity> {
        self.with(Concern::Any).map(|template| &template.key().identity).find(|identity| identity.to_string() == name)
    }

    pub fn health(&self, target: &RolloutTarget) -> Health {
        if !target.is_reachable() || target.basis == Basis::Unknown {
            return Health::Unknown(OUT_OF_REACH.into());
        }
        if !target.is_on_trial() {
            return Health::NothingToJudge;
        }
        let cluster = &*target.member.id;
        let is_down = |template: &&TemplateState| is_down_without_excuse(template, target);
        let mut suspended = self.with(Concern::SuspendedOn(cluster)).filter(is_down);
        if let Some(template) = suspended.find(|template| template.is_suspended_on(cluster)) {
            return Health::Unknown(format!("the suspension of {} to end", template.key().identity));
        }
        let untried = self.with(Concern::Displaced).find(|template| is_untried(template, target));
        if let Some(template) = untried.or_else(|| self.with(Concern::TroubledOn(cluster)).find(is_down)) {
            return Health::Bad(template.key().identity.clone());
        }
        let has_any = self.with(Concern::JudgedOn(cluster)).any(|template| template.is_judged_on(cluster));
        if has_any { Health::Good } else { Health::NothingToJudge }
    }

    /// The digests of the copies that are unhealthy, or still running as Jobs, before the cluster takes a change.
    pub fn excuses(&self, cluster: &str) -> BTreeSet<String> {
        let mut excuses = BTreeSet::new();
        for trouble in self.with(Concern::TroubledOn(cluster)).filter_map(|template| template.troubles.get(cluster)) {
            if excuses.len() == RECORDED_OBJECTS {
                break;
            }
            excuses.extend(trouble.unhealthy_digest.map(|digest| digest.short()));
        }
        excuses
    }

    pub fn lacking_on(&self, member: &Member) -> impl Iterator<Item = &BindingKey> {
        self.with(Concern::Lacking).map(TemplateState::key).filter(|key| self.cx.lacks(member, &key.identity))
    }

    /// Whether taking the change would alter anything that the cluster runs.
    pub fn change_affects(&self, target: &RolloutTarget) -> bool {
        let cluster = &target.member.cluster;
        self.with(Concern::HeldBack).filter(|template| template.binding().goes_to(&cluster.name)).any(|template| {
            let staged = template.staged();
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
        let unknown =
            self.with(Concern::HeldBack).filter(|template| template.staged().pin(cluster) == Some(&Pin::Unknown));
        unknown.map(|template| &template.key().identity).find(|identity| self.cx.copy(cluster, identity).is_some())
    }
}

fn is_down_without_excuse(template: &TemplateState, target: &RolloutTarget) -> bool {
    let Some(trouble) = template.troubles.get(&target.member.id) else { return false };
    let excused = target.record.as_ref().map(|record| &record.excused);
    let is_excused =
        excused.zip(trouble.unhealthy_digest).is_some_and(|(excused, copy)| excused.contains(&copy.short()));
    trouble.is_down && !is_excused
}

/// A version that cannot be placed, or that drove its workload off the cluster, has not been tried there.
fn is_untried(template: &TemplateState, target: &RolloutTarget) -> bool {
    let trial = target.record.as_ref().and_then(|record| record.verification.as_ref());
    let has_fled = template.binding().evictions().any(|eviction| {
        matches!(eviction.reason, EvictionReason::ApplicationFailure | EvictionReason::Unschedulable)
            && *eviction.from_cluster == *target.member.id
            && trial.is_some_and(|trial| eviction.creation_timestamp > trial.since)
    });
    has_fled || template.cannot_be_placed()
}
