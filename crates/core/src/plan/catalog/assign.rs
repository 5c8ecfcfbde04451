//! Stages: which rollout each template's changes go through.
//!
//! A release is selected as a whole. What a selected template refers to goes with it, sooner than with a policy that
//! takes whatever is left.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::claim::{Claim, Claimed, Claims, RolloutMatch, matched_by, matching_selectors, rollout_matches};
use super::contents::Contents;
use super::references::nearest;
use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::{ReleaseId, RolloutId};
use crate::api::kinds::{Tier, tier};
use crate::desired::{RenderedRelease, RolloutPolicy};
use crate::interpret::flux;
use crate::plan::engine::{Hashed, ObjectId, Reads, Ref, Round, Row, Rows, Table, Topic, Variants};

pub type Releases = Table<ReleaseId, Arc<CatalogRelease>>;
pub type Selections = Table<ObjectId, Variants<Selected>>;
pub type Assignments = Table<ObjectId, Variants<Assigned>>;

/// The rollout policies that select a template or a release.
#[derive(Clone, PartialEq)]
pub struct Selection {
    pub best: RolloutId,
    /// By a selector, and not as what is left.
    is_named: bool,
    /// The windows of all of them apply.
    pub all: BTreeMap<RolloutId, Ref<RolloutPolicy>>,
}

impl Selection {
    fn among(matches: &[RolloutMatch]) -> Option<Self> {
        let best = matches.iter().min_by_key(|RolloutMatch { policy, fit }| {
            (Reverse((fit.is_some(), !policy.identity.namespace.is_empty(), *fit)), &policy.identity.name)
        })?;
        Some(Self {
            best: best.policy.name().into(),
            is_named: best.fit.is_some(),
            all: matches.iter().map(|found| (found.policy.name().into(), found.policy.clone())).collect(),
        })
    }
}

/// Topics: its name, the rollout that it is in, and the selectors that match it.
#[derive(PartialEq)]
pub struct CatalogRelease {
    /// One for each variant.
    pub rendered: Vec<Ref<RenderedRelease>>,
    pub selection: Option<Selection>,
    selectors: Vec<Hashed>,
}

impl Row for CatalogRelease {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = Vec::from_iter(self.selectors.iter().copied().map(matched_by));
        topics.extend(self.rendered.iter().map(|rendered| Topic::Name(&rendered.release.template.identity.name)));
        topics.extend(self.selection.as_ref().map(|selection| Topic::Rollout(&selection.best)));
        topics
    }
}

/// Topics: each rollout that selects it, each object that it takes along, and [`overlapping`].
#[derive(PartialEq)]
pub struct Selected {
    key: BindingKey,
    release: Option<ReleaseId>,
    pub selection: Selection,
    takes_along: Vec<BindingKey>,
}

impl Row for Selected {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = Vec::from_iter(self.selection.all.keys().map(|name| Topic::Rollout(name)));
        topics.extend(self.takes_along.iter().map(|key| Topic::Object(&key.identity)));
        if self.selection.all.len() > 1 {
            topics.push(overlapping(&self.selection.best));
        }
        topics
    }
}

/// The topic of what a rollout selects best, and other policies select too.
pub fn overlapping(rollout: &str) -> Topic<'static> {
    Topic::other("overlapping", rollout)
}

/// Topic: its rollout.
#[derive(PartialEq)]
pub struct Assigned {
    pub claimed: Ref<Claimed>,
    pub rollout: RolloutId,
}

impl Row for Assigned {
    fn topics(&self) -> Vec<Topic<'_>> {
        vec![Topic::Rollout(&self.rollout)]
    }
}

/// One that nothing places is in no rollout, so that placing it later is a change.
pub fn may_be_deployed(claimed: &Claimed) -> bool {
    let may_be_referred_to = tier(&claimed.key.identity.kind) < Tier::Workloads || claimed.release.is_some();
    claimed.claim != Claim::Skipped && (claimed.policy.is_some() || may_be_referred_to)
}

pub fn select_releases(round: &mut Round, releases: &mut Releases, contents: &Contents, claims: &Claims) {
    releases.run(round, |cx, name| {
        let rendered = contents.releases(cx, name);
        if rendered.is_empty() {
            return None;
        }
        let mut matches = Vec::new();
        for (_, variants) in claims.tagged(cx, Topic::Release(name)) {
            for part in variants.iter().filter(|part| part.release.as_ref() == Some(name) && may_be_deployed(part)) {
                matches.extend(part.rollouts.iter().cloned());
            }
        }
        let mut selectors = Vec::new();
        for template in rendered.iter().map(|rendered| &rendered.release.template) {
            let policies = contents.policies_for(cx, template);
            matches.extend(rollout_matches(policies, template));
            selectors.extend(matching_selectors(policies, template));
        }
        let rendered = rendered.iter().map(Ref::to).collect();
        Some(Arc::new(CatalogRelease { rendered, selection: Selection::among(&matches), selectors }))
    });
}

pub fn select(round: &mut Round, selections: &mut Selections, claims: &Claims, releases: &Releases) {
    selections.run(round, |cx, identity| {
        let mut selected = Vec::new();
        for claimed in claims.get(cx, identity)?.iter().filter(|claimed| may_be_deployed(claimed)) {
            let selection = match &claimed.release {
                Some(release) => releases.get(cx, release).and_then(|release| release.selection.clone()),
                None => Selection::among(&claimed.rollouts),
            };
            let Some(selection) = selection else { continue };
            let takes_along = companions(cx, claims, claimed).iter().map(|other| other.key.clone()).collect();
            let release = claimed.release.clone();
            selected.push(Arc::new(Selected { key: claimed.key.clone(), release, selection, takes_along }));
        }
        if selected.is_empty() { None } else { Some(selected.into()) }
    });
}

/// The templates whose changes go with this one's. A chart's objects go with their own release.
pub fn companions<'c>(
    cx: &Reads,
    claims: &'c Rows<ObjectId, Variants<Claimed>>,
    claimed: &Claimed,
) -> Vec<&'c Arc<Claimed>> {
    let resolve = |identity: &Identity| {
        let variants = Vec::from_iter(claims.get(cx, identity)?.iter());
        nearest(&variants, |variant| &variant.key, &claimed.template.file)
    };
    let mut found: Vec<_> = claimed.references().iter().filter_map(|wanted| resolve(&wanted.identity)).collect();
    // A Flux source is of no use without its credentials.
    for source in found.clone().into_iter().filter(|source| flux::is_flux(&source.key.identity.kind)) {
        found.extend(source.references().iter().filter_map(|wanted| resolve(&wanted.identity)));
    }
    for service in claimed.template.derived_services() {
        found.extend(claims.get(cx, &service).into_iter().flat_map(|variants| variants.iter()));
    }
    // A migration is part of the change that it prepares for.
    for wanted in claimed.template.prerequisites() {
        for (identity, variants) in claims.tagged(cx, Topic::Name(&wanted.name)) {
            if identity.kind.is_job() && wanted.names(identity) {
                found.extend(variants.iter());
            }
        }
    }
    found.retain(|other| other.release.is_none());
    found
}

pub fn assign(round: &mut Round, assignments: &mut Assignments, claims: &Claims, selections: &Selections) {
    assignments.run(round, |cx, identity| {
        let variants = claims.get(cx, identity)?;
        let own = selections.get(cx, identity).map_or(&[][..], |own| own);
        let takers: Vec<_> = selections.tagged(cx, Topic::Object(identity)).flat_map(|(_, row)| row.iter()).collect();
        let mut assigned = Vec::new();
        for claimed in variants.iter() {
            let own = own.iter().filter(|selected| selected.key == claimed.key);
            let takers = takers.iter().copied().filter(|taker| taker.takes_along.contains(&claimed.key));
            let chosen = own.chain(takers).min_by_key(|selected| {
                (!selected.selection.is_named, selected.key != claimed.key, &selected.release, &selected.key)
            });
            if let Some(chosen) = chosen {
                assigned.push(Arc::new(Assigned { claimed: Ref::to(claimed), rollout: chosen.selection.best.clone() }));
            }
        }
        if assigned.is_empty() { None } else { Some(assigned.into()) }
    });
}
