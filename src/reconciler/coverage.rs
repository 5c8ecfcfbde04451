//! What an approval covers at a later commit, worked out by planning the commits around it against today's members.
//!
//! Takes a trailer's commit or a list of deletions, and returns deletions by name. It errs toward covering less.
//! Every call blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use flotilla_core::api::approval::{Action, Approval, Deletion};
use flotilla_core::api::kinds::{Tier, tier};
use flotilla_core::digest::Digest;
use flotilla_core::plan::{Grant, Observed, Plan, Recreate};
use flotilla_core::time::Timestamp;
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_repo::source::{CommitId, GitRepo};
use tokio::runtime::Handle;

use super::revisions::Revisions;
use crate::offline_planner::Planner;

/// Each commit between an approval and the tip is loaded and planned.
const COMMIT_LIMIT: usize = 100;

/// Names one deletion across commits.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DeletionKey {
    cluster: String,
    key: String,
}

impl DeletionKey {
    fn of(deletion: &Deletion) -> Self {
        Self { cluster: deletion.cluster.clone(), key: deletion.key() }
    }
}

/// What deploying one commit would destroy.
#[derive(Default)]
struct Impact {
    losses: BTreeMap<DeletionKey, Loss>,
    /// The commit's works, with their clusters, for the members that are out of reach or another source's. Nobody can
    /// tell what the commit would destroy there.
    unseen_works: BTreeSet<(String, Digest)>,
}

struct Loss {
    deletion: Deletion,
    /// The digest of the work that takes the object's place, if one does.
    replacement: Option<Digest>,
    is_approvable: bool,
    /// The deletion is held, or may yet be: its member has not looked at it, or an update may need a recreation.
    needs_approval: bool,
}

impl Impact {
    fn of(plan: &Plan, observed: &Observed) -> Self {
        let mut impact = Self::default();
        for (cluster, planned) in &plan.clusters {
            let works = &planned.work_set.works;
            let is_seen = observed.live.get(cluster).is_some_and(|live| live.answering && live.listed);
            if !is_seen || planned.observed.status.is_down() || planned.is_foreign {
                impact.unseen_works.extend(works.values().map(|work| (cluster.clone(), work.manifest.digest)));
            }
            for found in &planned.deletions {
                let work = works.get(&found.deletion.identity());
                let loss = Loss {
                    deletion: found.deletion.clone(),
                    replacement: found.replacement,
                    is_approvable: found.is_approvable,
                    needs_approval: found.is_approvable
                        || found.deletion.action == Action::Delete
                        || work.is_some_and(|work| work.recreate == Recreate::NeedsApproval),
                };
                impact.losses.insert(DeletionKey { cluster: cluster.clone(), key: found.deletion.key() }, loss);
            }
        }
        impact
    }

    /// Whether this commit would destroy the same object, and put the same thing in its place.
    fn includes(&self, key: &DeletionKey, loss: &Loss) -> bool {
        self.losses.get(key).is_some_and(|own| own.replacement == loss.replacement)
    }
}

/// Decides what a trailer covers at its own commit.
///
/// A commit that causes held deletions approves those. One that causes none approves what was held before it.
struct TrailerScope<'a> {
    /// Of the commit before the trailer's.
    before: &'a Impact,
    causes_held: bool,
    /// The clusters that the commit would take over from another source.
    foreign_clusters: BTreeSet<&'a String>,
    committed_at: Timestamp,
    drifted: &'a BTreeSet<String>,
    shown: &'a [Deletion],
    observed: &'a Observed,
}

impl TrailerScope<'_> {
    fn covers(&self, key: &DeletionKey, loss: &Loss) -> bool {
        let deletion = &loss.deletion;
        if deletion.action == Action::Regenerate {
            return false;
        }
        // The repository does not tell what else is in a Namespace or of a CRD, or that a cluster is another's.
        let holds_others = !deletion.collateral.is_empty() && tier(&deletion.identity().kind) == Tier::Containers;
        if holds_others || self.foreign_clusters.contains(&key.cluster) {
            return !self.causes_held && self.was_shown(deletion);
        }
        if !self.before.includes(key, loss) {
            return true;
        }
        !self.causes_held && loss.is_approvable && !self.came_after_commit(&key.cluster, deletion)
    }

    fn was_shown(&self, deletion: &Deletion) -> bool {
        self.shown.iter().any(|shown| shown.is_same(deletion) && shown.collateral.extent().covers(&deletion.collateral))
    }

    /// Whether the commit's author cannot have known of the object, or of something that would go with it.
    fn came_after_commit(&self, cluster: &str, deletion: &Deletion) -> bool {
        if deletion.collateral.newest > Some(self.committed_at) {
            return true;
        }
        let Some(object) = self.observed.copy(cluster, &deletion.identity()) else { return false };
        object.created > Some(self.committed_at) || self.drifted.contains(&object.stamp.release)
    }
}

pub struct Coverage {
    revisions: Revisions,
    branch: String,
    tip: CommitId,
    planner: Planner,
    renderer: ChartRenderer,
    /// The members as they are, with the bindings from before the approval's commit became active.
    observed: Observed,
    /// `None` for a commit that could never have been deployed.
    impacts: HashMap<CommitId, Option<Rc<Impact>>>,
}

impl Coverage {
    pub fn new(
        revisions: Revisions,
        branch: &str,
        tip: CommitId,
        planner: Planner,
        renderer: ChartRenderer,
        observed: Observed,
    ) -> Self {
        Self { revisions, branch: branch.into(), tip, planner, renderer, observed, impacts: HashMap::new() }
    }

    /// `drifted` are the releases whose range has come to mean another chart since anyone could see what was held.
    /// `shown` is what the status listed as held before the commit came.
    pub fn of_trailer(&mut self, id: CommitId, drifted: &BTreeSet<String>, shown: &[Deletion]) -> Result<Grant> {
        let commit = self.git()?.commit(id)?;
        let own = self.impact(id)?.context("its commit does not load")?;
        let before = self.impact_before(id)?;
        let causes_seen_loss = own.losses.iter().any(|(key, loss)| loss.needs_approval && !before.includes(key, loss));
        let may_cause_unseen_loss = !before.unseen_works.is_subset(&own.unseen_works);
        let takeovers = own.losses.values().filter(|loss| loss.deletion.action == Action::TakeOver);
        let scope = TrailerScope {
            before: &before,
            causes_held: causes_seen_loss || may_cause_unseen_loss,
            foreign_clusters: takeovers.map(|takeover| &takeover.deletion.cluster).collect(),
            committed_at: commit.time,
            drifted,
            shown,
            observed: &self.observed,
        };
        let mut covered: Vec<_> = own.losses.iter().filter(|(key, loss)| scope.covers(key, loss)).collect();
        for later in self.git()?.commits_since(id, self.tip, COMMIT_LIMIT)? {
            let Some(later_impact) = self.impact(later)? else { continue };
            // A commit on another line of history cannot know what this one drops. It can add what this one never saw.
            let is_descendant = self.git()?.is_in_history(id, later);
            covered.retain(|(key, loss)| {
                let is_unknown_to_later = !is_descendant && !before.includes(key, loss);
                is_unknown_to_later || later_impact.includes(key, loss)
            });
        }
        let deletions = covered.into_iter().map(|(_, loss)| loss.deletion.clone()).collect();
        let by = format!("{}, by the trailer of {}", commit.author, commit.short_id());
        Ok(Grant::of_trailer(&id.to_string(), Approval::new(&self.tip.to_string(), &by, commit.time, deletions)))
    }

    /// The part of a grant that every commit since has left unwanted.
    pub(super) fn carried(&mut self, mut grant: Grant) -> Result<Grant> {
        let given_at: CommitId = grant.approval.commit.parse().ok().context("it was given for a folder")?;
        for later in self.git()?.commits_since(given_at, self.tip, COMMIT_LIMIT)? {
            let Some(later_impact) = self.impact(later)? else { continue };
            let approved_impact = self.impact(given_at)?.context("its commit does not load")?;
            grant.approval.deletions.retain(|deletion| {
                let key = DeletionKey::of(deletion);
                let Some(loss) = later_impact.losses.get(&key) else { return false };
                // Another commit can make another change, which a recreation or a scale-down was not approved for.
                let approved_replacement = approved_impact.losses.get(&key).and_then(|loss| loss.replacement);
                deletion.action == Action::Delete || loss.replacement == approved_replacement
            });
        }
        grant.approval.commit = self.tip.to_string();
        Ok(grant)
    }

    fn git(&self) -> Result<&GitRepo> {
        self.revisions.source.git().context("a folder has no history")
    }

    /// The impact of the nearest commit before `id` that loads.
    fn impact_before(&mut self, mut id: CommitId) -> Result<Rc<Impact>> {
        for _ in 0..COMMIT_LIMIT {
            let Some(parent) = self.git()?.first_parent(id)? else { return Ok(Rc::default()) };
            if let Some(impact) = self.impact(parent)? {
                return Ok(impact);
            }
            id = parent;
        }
        bail!("none of the {COMMIT_LIMIT} commits before it loads")
    }

    fn impact(&mut self, id: CommitId) -> Result<Option<Rc<Impact>>> {
        if !self.impacts.contains_key(&id) {
            let impact = self.plan(id)?.map(|plan| Rc::new(Impact::of(&plan, &self.observed)));
            self.impacts.insert(id, impact);
        }
        Ok(self.impacts[&id].clone())
    }

    fn plan(&mut self, id: CommitId) -> Result<Option<Plan>> {
        let loaded = self.revisions.at(&self.branch, id)?;
        let Ok(assembly) = loaded.assemble_to_deploy(&Default::default(), &self.observed, false) else {
            return Ok(None);
        };
        let written = assembly.desired;
        Handle::current().block_on(async {
            let desired = self.planner.expand(&written, &self.observed, &self.renderer).await?;
            let plan = self.planner.plan(&desired, &self.observed).await?;
            // With a chart that does not render, nothing counts as unwanted, and the next commit would seem to drop it
            // all.
            let is_known = id == self.tip || !desired.has_unrendered();
            Ok(is_known.then_some(plan))
        })
    }
}
