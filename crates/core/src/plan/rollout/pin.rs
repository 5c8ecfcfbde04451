//! Stage: takes a rollout's templates and the members' records, and returns the revision that each cluster is held at.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::earlier::{EarlierVersion, History, Lookup, selects, unrendered};
use super::enrol::{self, Loading};
use super::target::{Basis, RolloutTarget};
use crate::api::checkpoint::PinnedRevision;
use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::RolloutId;
use crate::desired::{ClusterRender, RolloutPolicy};
use crate::plan::catalog::assign::overlapping;
use crate::plan::catalog::claim::Claimed;
use crate::plan::catalog::group::Group;
use crate::plan::catalog::revisions::{Catalog, Revisions};
use crate::plan::engine::{Reads, Ref, Round, Row, Table, Topic};
use crate::plan::fleet::Member;
use crate::problem::{Code, Problem, short_commit};

pub type Pins = Table<RolloutId, Arc<Pinned>>;
/// Has a row while some cluster's version of a rollout is not known.
pub type UnknownVersions = Table<RolloutId, ()>;

/// Topics: each object that has changed or is leaving, and each cluster that it is unsure of.
/// A template reads the row only through these and [`UnknownVersions`], so a step plans the templates that differ
/// and not all the rollout's.
#[derive(PartialEq)]
pub struct Pinned {
    pub policy: Ref<RolloutPolicy>,
    /// The policies whose windows apply.
    pub overlaps: BTreeMap<RolloutId, Ref<RolloutPolicy>>,
    pub group: Arc<Group>,
    /// The members that some cluster's version has differently, or not at all.
    changed: BTreeSet<Identity>,
    /// The templates that some cluster's version has, and that have left the rollout or Git. They go stage by stage.
    pub leavers: BTreeMap<BindingKey, Leaver>,
    /// By stage, then name.
    pub targets: Vec<RolloutTarget>,
    /// Every version that there is to compare is known, or never will be.
    pub is_resolved: bool,
    /// The earlier revisions that it needs.
    pub revisions: BTreeSet<PinnedRevision>,
}

#[derive(PartialEq)]
pub enum Leaver {
    StillInGit,
    /// With its last version.
    Retired(Ref<Claimed>),
}

/// The topic of the rows that are unsure of any cluster.
pub const UNSURE: Topic = Topic::Other("unsure", 0);

impl Row for Pinned {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = Vec::from_iter(self.leavers.keys().map(|key| Topic::Object(&key.identity)));
        topics.extend(self.changed.iter().map(Topic::Object));
        for target in self.targets.iter().filter(|target| target.is_unsure) {
            topics.extend([Topic::Cluster(&target.member.id), UNSURE]);
        }
        topics
    }
}

pub fn run(round: &mut Round, pins: &mut Pins, revisions: &Revisions, head: &Catalog) {
    pins.run(round, |cx, name| pin(cx, revisions, head, name).map(Arc::new));
}

/// It runs once the earlier revisions have been supplied, so that asking for one plans none of the templates.
pub fn find_unknown_versions(round: &mut Round, unknown: &mut UnknownVersions, pins: &Pins) {
    unknown.run(round, |cx, name| {
        let targets = &pins.get(cx, name)?.targets;
        targets.iter().any(|target| target.basis == Basis::Unknown).then_some(())
    });
}

fn pin(cx: &Reads, revisions: &Revisions, head: &Catalog, name: &RolloutId) -> Option<Pinned> {
    let policy = cx.rollout_policy(name)?;
    let fleet = cx.fleet();
    let group = head.group_of(cx, name);
    let mut history = History::new(cx, revisions, head, (name, policy), &group);
    let mut targets: Vec<_> = fleet.members.iter().map(|member| new_target(&history, name, policy, member)).collect();
    targets.sort_by_key(|target| target.stage);

    let mut is_resolved = !fleet.is_awaiting && !has_pending_release(cx, head, name);
    if fleet.is_online && find_bases(&mut history, &mut targets, is_resolved).is_err() {
        is_resolved = false;
        cx.mark_pending();
    }
    let mut pinned = Pinned {
        policy: Ref::to(policy),
        overlaps: BTreeMap::from([(name.clone(), Ref::to(policy))]),
        leavers: leavers(cx, head, name, &group, &targets),
        revisions: history.wanted,
        changed: changed_members(cx, head, &group, &targets),
        group,
        targets,
        is_resolved,
    };
    let selects_any = add_overlaps(cx, revisions, name, &mut pinned);
    if is_resolved {
        report(cx, name, &pinned, selects_any);
    }
    Some(pinned)
}

fn new_target(history: &History, name: &str, policy: &RolloutPolicy, member: &Arc<Member>) -> RolloutTarget {
    let History { cx, head, group, .. } = history;
    let is_rendered = unrendered(cx, head, &group.releases, &member.id).is_none();
    let wanted = is_rendered.then(|| group.version(&member.cluster));
    let has_notes = member.connection.as_ref().is_some_and(|connection| connection.has_notes);
    let record = if has_notes && !member.is_duplicate { cx.rollout_record(&member.id, name) } else { None };
    let is_current = record.zip(wanted.as_ref()).is_some_and(|(record, wanted)| record.version.digest == wanted.digest);
    // Offline, a plan shows where the rollout ends.
    let basis = if is_current || !cx.fleet().is_online { Basis::Head } else { Basis::Unknown };
    RolloutTarget {
        member: member.clone(),
        stage: policy.spec.stage_of(&member.cluster),
        wanted,
        record: record.cloned(),
        is_stored: record.is_some(),
        basis,
        earlier: None,
        is_unsure: false,
    }
}

fn has_pending_release(cx: &Reads, head: &Catalog, name: &str) -> bool {
    let rendered = head.releases.tagged(cx, Topic::Rollout(name)).flat_map(|(_, release)| &release.rendered);
    rendered.flat_map(|rendered| rendered.clusters.values()).any(|render| matches!(render, ClusterRender::Pending))
}

/// Every cluster is worked out even if one fails, so that all the revisions to load are asked for at once.
fn find_bases(history: &mut History, targets: &mut [RolloutTarget], may_enrol: bool) -> Result<(), Loading> {
    let mut result = if may_enrol { enrol::enrol(history, targets) } else { Ok(()) };
    for target in targets.iter_mut().filter(|target| target.basis != Basis::Head) {
        result = result.and(find_basis(history, target));
        if may_enrol {
            result = result.and(enrol::cover_newcomers(history, target));
        }
        target.is_unsure |= target.basis == Basis::Unknown && target.member.is_listed();
    }
    result
}

fn find_basis(history: &mut History, target: &mut RolloutTarget) -> Result<(), Loading> {
    let cx = history.cx;
    let (Some(record), true) = (&target.record, target.is_stored) else { return Ok(()) };
    let earlier = match history.at(&record.version.revision) {
        Lookup::Loading => return Err(Loading),
        Lookup::Unavailable => return Ok(()),
        Lookup::Found(earlier) => earlier,
    };
    let cluster = earlier.revision.cluster(&target.member.cluster);
    let (held, is_proven) = earlier.vouched_for(&record.version.digest, cluster);
    // A digest that matches proves that no chart which has yet to render has objects in this version.
    if !is_proven && (history.may_lack_templates(&earlier.revision.charts) || history.may_lack_templates(cx.charts())) {
        return Err(Loading);
    }
    // A chart that has failed may be what the digest misses. If it has in both revisions, the two would seem to agree.
    let namespace = &history.policy.identity.namespace;
    let is_mismatch = !is_proven && !record.version.digest.is_empty();
    if is_mismatch && earlier.revision.charts.may_lack_objects(&cluster.name, namespace) {
        if cx.charts().may_lack_objects(&cluster.name, namespace) {
            target.wanted = None;
        }
        return Ok(());
    }

    let releases = &held.group.releases | &history.group.releases;
    let at_head = unrendered(cx, history.head, &releases, &cluster.name);
    if at_head.is_some() {
        target.wanted = None;
    }
    match unrendered(cx, &earlier.revision.catalog, &releases, &cluster.name) {
        Some(ClusterRender::Pending) => return Err(Loading),
        Some(_) => return Ok(()),
        None => {}
    }
    // A new policy, or a new API that a chart asks for, changes the digest with no change to roll out.
    let digest = held.group.version(cluster).digest;
    if target.wanted.as_ref().is_some_and(|wanted| wanted.digest == digest) {
        target.basis = Basis::Head;
        return Ok(());
    }
    target.basis = Basis::Earlier;
    target.earlier = Some(Ref::to(held));
    target.is_unsure = held.group.len() < earlier.staged.group.len();
    if matches!(at_head, Some(ClusterRender::Pending)) { Err(Loading) } else { Ok(()) }
}

fn held_versions(targets: &[RolloutTarget]) -> Vec<&Ref<EarlierVersion>> {
    let mut versions: Vec<_> = targets.iter().filter_map(|target| target.earlier.as_ref()).collect();
    versions.dedup();
    versions
}

fn changed_members(cx: &Reads, head: &Catalog, group: &Group, targets: &[RolloutTarget]) -> BTreeSet<Identity> {
    if targets.iter().any(RolloutTarget::has_changed_cluster) {
        return group.identities.iter().cloned().collect();
    }
    let mut changed = BTreeSet::new();
    for version in held_versions(targets) {
        for claimed in group.differing_from(&version.group) {
            let old = version.revision.catalog.counterpart(cx, claimed, head);
            if !old.is_some_and(|old| version.group.has(&old.key) && old.renders_like(claimed)) {
                changed.insert(claimed.key.identity.clone());
            }
        }
    }
    changed
}

fn leavers(
    cx: &Reads,
    head: &Catalog,
    name: &RolloutId,
    group: &Group,
    targets: &[RolloutTarget],
) -> BTreeMap<BindingKey, Leaver> {
    let mut leavers = BTreeMap::new();
    for version in held_versions(targets) {
        for old in version.group.differing_from(group) {
            match head.counterpart(cx, old, &version.revision.catalog) {
                Some(current) if head.rollout_of(cx, current) == Some(name) => {}
                Some(current) => {
                    leavers.insert(current.key.clone(), Leaver::StillInGit);
                }
                None => {
                    leavers.insert(old.key.clone(), Leaver::Retired(Ref::to(old)));
                }
            }
        }
    }
    leavers
}

/// Adds the other policies that select this rollout's templates. Returns whether the policy itself selects any.
fn add_overlaps(cx: &Reads, revisions: &Revisions, name: &RolloutId, pinned: &mut Pinned) -> bool {
    let mut selects_any = revisions.selections.has_tagged(cx, Topic::Rollout(name));
    for selected in revisions.selections.tagged(cx, overlapping(name)).flat_map(|(_, variants)| variants.iter()) {
        if selected.selection.best == *name {
            pinned.overlaps.extend(selected.selection.all.clone());
        }
    }
    for leaver in pinned.leavers.values() {
        let Leaver::Retired(old) = leaver else { continue };
        selects_any = true;
        for (other, policy) in cx.rollout_policies().iter().filter(|(_, policy)| selects(policy, &old.template)) {
            pinned.overlaps.insert(other.clone(), Ref::to(policy));
        }
    }
    selects_any
}

fn report(cx: &Reads, name: &str, pinned: &Pinned, selects_any: bool) {
    let at = &pinned.policy.origin.at;
    if !selects_any && !cx.charts().is_rendering_into(&pinned.policy.identity.namespace) {
        let cause = format!("{} selects no template that is deployed", pinned.policy.identity);
        let hint = "check its resourceSelectors and its namespace";
        cx.report(Problem::warning(Code::RolloutEmpty, at, cause, hint).in_rollout(name));
    }
    for target in pinned.targets.iter().filter(|target| target.is_stored && target.basis == Basis::Unknown) {
        let cluster = &target.member.id;
        let which = match target.record.as_ref().map_or("", |record| &record.version.revision.commit) {
            "" => "is not known".into(),
            commit => format!("({}) cannot be had", short_commit(commit)),
        };
        let cause = format!("rollout {name}: the revision that {cluster} is to stay on {which}");
        let hint = "until its turn comes, those objects are left as they are, with no drift repair or scaling";
        cx.report(Problem::warning(Code::RolloutRevisionUnavailable, at, cause, hint).in_rollout(name).on(cluster));
    }
}
