//! A rollout's templates as an earlier revision has them, for the clusters that are held there.
//!
//! A template that was not staged then may have been changed since, so its version from that revision may be older
//! than what the cluster runs. Such a template is used only if the digest in the cluster's record covers it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use crate::api::checkpoint::PinnedRevision;
use crate::api::cluster::Cluster;
use crate::api::ids::{ReleaseId, RolloutId};
use crate::api::selector::best_match;
use crate::desired::{ClusterRender, RolloutPolicy, Template};
use crate::plan::catalog::assign::{companions, may_be_deployed};
use crate::plan::catalog::claim::Claimed;
use crate::plan::catalog::group::Group;
use crate::plan::catalog::revisions::{Availability, Catalog, EarlierRevision, Revisions};
use crate::plan::engine::{ChartProgress, Reads, Topic};

/// Some of a revision's templates, which a cluster can be held at.
pub struct EarlierVersion {
    pub revision: Arc<EarlierRevision>,
    pub group: Arc<Group>,
}

impl EarlierVersion {
    fn with(self: &Arc<Self>, more: Vec<&Arc<Claimed>>) -> Arc<Self> {
        if more.is_empty() {
            return self.clone();
        }
        let group = self.group.edited(more.into_iter().map(|claimed| (&claimed.key, Some(claimed))).collect());
        Arc::new(Self { revision: self.revision.clone(), group: Arc::new(group) })
    }
}

/// Each version includes the one before it.
pub struct EarlierGroup {
    pub revision: Arc<EarlierRevision>,
    /// What the rollout itself staged.
    own: Arc<EarlierVersion>,
    /// Adds what its predecessors staged.
    pub staged: Arc<EarlierVersion>,
    /// Adds what it has taken on since, and nothing staged then.
    pub all: Arc<EarlierVersion>,
    /// The policies that have left Git, and some of whose templates it has now.
    pub predecessors: BTreeSet<RolloutId>,
    is_policy_newer: bool,
}

impl EarlierGroup {
    /// The templates that a record with this digest stands for, and whether the digest proves that.
    pub fn vouched_for(&self, digest: &str, cluster: &Cluster) -> (&Arc<EarlierVersion>, bool) {
        for candidate in [&self.own, &self.staged, &self.all] {
            if candidate.group.version(cluster).digest == digest {
                return (candidate, true);
            }
        }
        // A new policy starts at the commit before it, at which the cluster ran every template as it was there.
        if digest.is_empty() && self.is_policy_newer && self.predecessors.is_empty() {
            return (&self.all, false);
        }
        (&self.own, false)
    }
}

pub enum Lookup {
    Loading,
    Unavailable,
    Found(Rc<EarlierGroup>),
}

/// Looks one rollout up in earlier revisions, and remembers which it has asked for.
pub struct History<'a> {
    pub cx: &'a Reads<'a>,
    pub head: &'a Catalog,
    /// The rollout's templates now.
    pub group: &'a Group,
    revisions: &'a Revisions,
    name: &'a str,
    pub policy: &'a RolloutPolicy,
    found: BTreeMap<PinnedRevision, Rc<EarlierGroup>>,
    pub wanted: BTreeSet<PinnedRevision>,
}

impl<'a> History<'a> {
    pub fn new(
        cx: &'a Reads<'a>,
        revisions: &'a Revisions,
        head: &'a Catalog,
        (name, policy): (&'a str, &'a RolloutPolicy),
        group: &'a Group,
    ) -> Self {
        Self { cx, head, group, revisions, name, policy, found: BTreeMap::new(), wanted: BTreeSet::new() }
    }

    /// Whether a chart that the policy could select objects of has yet to render.
    pub fn may_lack_templates(&self, charts: &ChartProgress) -> bool {
        charts.is_rendering_into(&self.policy.identity.namespace)
    }

    pub fn at(&mut self, revision: &PinnedRevision) -> Lookup {
        if revision.commit.is_empty() {
            return Lookup::Unavailable;
        }
        if let Some(found) = self.found.get(revision) {
            return Lookup::Found(found.clone());
        }
        self.wanted.insert(revision.clone());
        let found = match self.revisions.earlier(self.cx, revision) {
            Availability::Loading => return Lookup::Loading,
            Availability::Unavailable => return Lookup::Unavailable,
            Availability::Loaded(earlier) => Rc::new(self.group_in(earlier)),
        };
        self.found.insert(revision.clone(), found.clone());
        Lookup::Found(found)
    }

    fn group_in(&self, revision: &Arc<EarlierRevision>) -> EarlierGroup {
        let cx = self.cx;
        let catalog = &revision.catalog;
        let mut unstaged = Vec::new();
        let mut predecessors = BTreeSet::new();
        let own = Arc::new(EarlierVersion { revision: revision.clone(), group: catalog.group_of(cx, self.name) });
        let changed = self.group.differing_from(&own.group);
        let mut taken_on: Vec<_> = changed.filter_map(|member| catalog.counterpart(cx, member, self.head)).collect();
        let is_policy_newer = !revision.has_rollout(self.policy);
        if is_policy_newer {
            taken_on.extend(self.removed_since(catalog));
        }
        for old in taken_on {
            match catalog.rollout_of(cx, old) {
                None => unstaged.push(old),
                Some(rollout) if cx.rollout_policy(rollout).is_none() => {
                    predecessors.insert(rollout.clone());
                }
                Some(_) => {}
            }
        }

        let inherited: Vec<_> = predecessors.iter().map(|name| catalog.group_of(cx, name)).collect();
        let staged = own.with(inherited.iter().flat_map(|group| group.templates()).collect());
        let all = staged.with(with_companions(cx, catalog, unstaged));
        EarlierGroup { revision: revision.clone(), own, staged, all, predecessors, is_policy_newer }
    }

    /// The templates that the policy would have selected, and that have left Git.
    fn removed_since<'c>(&self, earlier: &'c Catalog) -> Vec<&'c Arc<Claimed>> {
        let mut removed = Vec::new();
        for identity in self.head.claims.differing_from(self.cx, &earlier.claims) {
            if self.head.variants(self.cx, identity).is_empty() {
                removed.extend(earlier.variants(self.cx, identity));
            }
        }
        removed.retain(|old| selects(self.policy, &old.template));
        removed
    }
}

/// Those of `templates`, of their releases' other objects and of what they refer to that were deployed with no rollout.
fn with_companions<'c>(
    cx: &Reads,
    catalog: &'c Catalog,
    mut templates: Vec<&'c Arc<Claimed>>,
) -> Vec<&'c Arc<Claimed>> {
    templates.retain(|old| may_be_deployed(old));
    let releases: BTreeSet<_> = templates.iter().filter_map(|old| old.release.as_ref()).collect();
    for release in releases {
        let parts = catalog.claims.tagged(cx, Topic::Release(release)).flat_map(|(_, variants)| variants.iter());
        templates.extend(parts.filter(|part| part.release.as_ref() == Some(release) && may_be_deployed(part)));
    }
    for old in templates.clone() {
        templates.extend(companions(cx, &catalog.claims, old));
    }
    templates.retain(|old| catalog.rollout_of(cx, old).is_none());
    templates
}

pub fn selects(policy: &RolloutPolicy, template: &Template) -> bool {
    let selectors = &policy.spec.resource_selectors;
    let fits = |template: &Template| {
        template.is_seen_by(policy) && (selectors.is_empty() || best_match(selectors, &template.object).is_some())
    };
    fits(template) || template.part.as_ref().is_some_and(|part| fits(&part.release.template))
}

/// How far the least advanced of these releases is rendered for a cluster. `None` if all are done, or are not there.
pub fn unrendered<'c>(
    cx: &Reads,
    catalog: &'c Catalog,
    releases: &BTreeSet<ReleaseId>,
    cluster: &str,
) -> Option<&'c ClusterRender> {
    let rendered = releases.iter().filter_map(|name| catalog.releases.get(cx, name)).flat_map(|row| &row.rendered);
    let unfinished =
        rendered.filter_map(|rendered| rendered.clusters.get(cluster)).filter(|render| render.done().is_none());
    unfinished.max_by_key(|render| matches!(render, ClusterRender::Pending))
}
