//! The catalog of the active revision, and those of the earlier revisions that rollouts hold clusters at.
//!
//! There is one set of tables. To catalogue an earlier revision, they turn to it, are copied, and turn back. The copy
//! shares the rows that both revisions have, so that costs what differs between the two.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assign::{self, Assigned, Assignments, CatalogRelease, Releases, Selections};
use super::claim::{self, Claimed, Claims};
use super::contents::Contents;
use super::group::Group;
use super::groups::Groups;
use crate::api::checkpoint::PinnedRevision;
use crate::api::cluster::Cluster;
use crate::api::identity::Identity;
use crate::api::ids::{ReleaseId, RolloutId};
use crate::desired::{Desired, RolloutPolicy};
use crate::map::Map;
use crate::plan::engine::{ChartProgress, Input, ObjectId, Reads, Round, Rows, Topic, Variants};

/// What the catalog's stages say of one revision.
#[derive(Clone, Default)]
pub struct Catalog {
    pub claims: Rows<ObjectId, Variants<Claimed>>,
    pub releases: Rows<ReleaseId, Arc<CatalogRelease>>,
    assignments: Rows<ObjectId, Variants<Assigned>>,
    groups: Map<RolloutId, Arc<Group>>,
}

impl Catalog {
    pub fn variants(&self, cx: &Reads, identity: &Identity) -> &[Arc<Claimed>] {
        self.claims.get(cx, identity).map_or(&[], |variants| variants)
    }

    pub fn rollout_of(&self, cx: &Reads, claimed: &Claimed) -> Option<&RolloutId> {
        let variants = self.assignments.get(cx, &claimed.key.identity)?;
        Some(&variants.iter().find(|assigned| assigned.claimed.key == claimed.key)?.rollout)
    }

    /// The templates of one rollout.
    pub fn group_of(&self, cx: &Reads, rollout: &str) -> Arc<Group> {
        // A group changes only with its assignments, so reading those records all that is needed.
        if !self.assignments.has_tagged(cx, Topic::Rollout(rollout)) {
            return Arc::default();
        }
        self.groups.get(rollout).cloned().unwrap_or_default()
    }

    /// This revision's version of a template from the revision `of`: the one with its key, or the only variant if
    /// neither has more than one.
    pub fn counterpart(&self, cx: &Reads, claimed: &Claimed, of: &Self) -> Option<&Arc<Claimed>> {
        let identity = &claimed.key.identity;
        match self.variants(cx, identity) {
            [only] if of.variants(cx, identity).len() <= 1 => Some(only),
            variants => variants.iter().find(|other| other.key == claimed.key),
        }
    }
}

pub struct EarlierRevision {
    pub catalog: Catalog,
    /// While some chart has yet to render, the catalog may lack templates.
    pub charts: ChartProgress,
    desired: Arc<Desired>,
}

impl EarlierRevision {
    /// The Cluster as this revision has it, with its labels of that time.
    pub fn cluster<'c>(&'c self, now: &'c Arc<Cluster>) -> &'c Arc<Cluster> {
        let clusters = &self.desired.clusters;
        clusters.binary_search_by(|other| other.name.cmp(&now.name)).map_or(now, |index| &clusters[index])
    }

    pub fn has_rollout(&self, policy: &RolloutPolicy) -> bool {
        self.desired.rollouts.binary_search_by(|other| other.identity.cmp(&policy.identity)).is_ok()
    }
}

pub enum Availability<'r> {
    Loading,
    Unavailable,
    Loaded(&'r Arc<EarlierRevision>),
}

#[derive(Default)]
pub struct Revisions {
    pub contents: Contents,
    claims: Claims,
    releases: Releases,
    pub selections: Selections,
    assignments: Assignments,
    groups: Groups,
    /// `None` for one that is unavailable.
    earlier: BTreeMap<PinnedRevision, Option<Arc<EarlierRevision>>>,
}

impl Revisions {
    /// Returns the active revision's catalog.
    pub fn run(&mut self, round: &mut Round) -> Catalog {
        let inputs = round.context.inputs;
        let supplied = &inputs.observed.earlier_revisions;
        for (revision, _) in self.earlier.extract_if(.., |revision, _| !supplied.contains_key(revision)) {
            round.changes.mark(Input::EarlierRevision(&revision));
        }
        for (revision, desired) in supplied {
            let is_known = match (self.earlier.get(revision), desired) {
                (Some(Some(known)), Some(desired)) => Arc::ptr_eq(&known.desired, desired),
                (Some(None), None) => true,
                _ => false,
            };
            if is_known {
                continue;
            }
            let earlier = desired.clone().map(|desired| {
                let catalog = self.turn_to(round, &desired);
                Arc::new(EarlierRevision { catalog, charts: ChartProgress::of(&desired), desired })
            });
            self.earlier.insert(revision.clone(), earlier);
            round.changes.mark(Input::EarlierRevision(revision));
        }
        self.turn_to(round, inputs.desired)
    }

    fn turn_to(&mut self, round: &mut Round, desired: &Arc<Desired>) -> Catalog {
        self.contents.update(desired, &mut round.changes);
        claim::run(round, &mut self.claims, &self.contents);
        assign::select_releases(round, &mut self.releases, &self.contents, &self.claims);
        assign::select(round, &mut self.selections, &self.claims, &self.releases);
        assign::assign(round, &mut self.assignments, &self.claims, &self.selections);
        self.groups.update(&self.assignments);
        Catalog {
            claims: Rows::clone(&self.claims),
            releases: Rows::clone(&self.releases),
            assignments: Rows::clone(&self.assignments),
            groups: self.groups.by_rollout.clone(),
        }
    }

    pub fn earlier(&self, cx: &Reads, revision: &PinnedRevision) -> Availability<'_> {
        cx.record(Input::EarlierRevision(revision));
        match self.earlier.get(revision) {
            None => Availability::Loading,
            Some(None) => Availability::Unavailable,
            Some(Some(earlier)) => Availability::Loaded(earlier),
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        let tables = self.claims.size() + self.releases.size() + self.selections.size() + self.assignments.size();
        tables + self.groups.by_rollout.len()
    }
}
