//! Stages: the last word on what is written and removed.
//!
//! A cluster that another source deployed gets nothing until its takeover is approved. While the revision is
//! unconfirmed, another Flotilla may have deployed a later one, so this one repairs what is provably its own and no more.

use std::sync::Arc;

use super::brake::BrakeReason;
use super::gated::Gates;
use crate::api::identity::Identity;
use crate::plan::by_cluster::ByCluster;
use crate::plan::decide::decided::Decisions;
use crate::plan::engine::{ObjectId, Reads, Round, Row, Table, Topic};
use crate::plan::fleet::Member;
use crate::plan::observed::ObservedObject;
use crate::plan::output::ClusterPlan;
use crate::plan::work::{Recreate, WaitReason, Work};
use crate::problem::{Code, Location, Problem};

/// Has a row while the revision is unconfirmed and the members show signs of another.
pub type Superseded = Table<(), ()>;

/// The works that are not as their intents have them. Most objects have no row.
pub type FinalWorks = Table<ObjectId, ByCluster<Arc<Work>>>;

impl Row for ByCluster<Arc<Work>> {}

pub fn look_for_later_revision(round: &mut Round, superseded: &mut Superseded, decisions: &Decisions, gates: &Gates) {
    superseded.run(round, |cx, ()| {
        if !cx.fleet().is_unconfirmed {
            return None;
        }
        let would_delete = gates.all(cx).any(|(_, gated)| gated.would_delete);
        // Reading each member as a whole spares recording each of its objects.
        let would_overwrite = |member: &Arc<Member>| {
            let Some(live) = cx.member_state(&member.id) else { return false };
            decisions.all(cx).any(|(identity, decided)| {
                let copy = live.copies.get(&**identity);
                decided.work(&member.id).zip(copy).is_some_and(|(work, copy)| overwrites_another_revision(cx, work, copy))
            })
        };
        if !would_delete && !cx.fleet().members.iter().any(would_overwrite) {
            return None;
        }
        let cause = "the members differ from the revision in force, which the remote has not confirmed, so only drift is repaired";
        let hint = "restore the remote, or push a commit that loads";
        cx.report(Problem::error(Code::RevisionSuperseded, &Location::default(), cause, hint));
        Some(())
    });
}

fn overwrites_another_revision(cx: &Reads, work: &Work, copy: &ObservedObject) -> bool {
    let is_due = matches!(work.hold, None | Some(WaitReason::Waiting(_)));
    let is_own = copy.digest.is_some_and(|digest| digest == work.manifest.digest || cx.own_digests().contains(&digest));
    is_due && !is_own && !copy.uid.is_empty()
}

pub fn finish_works(
    round: &mut Round,
    works: &mut FinalWorks,
    decisions: &Decisions,
    gates: &Gates,
    superseded: &Superseded,
) {
    works.run(round, |cx, identity| {
        let decided = decisions.get(cx, identity)?;
        let gated: Vec<_> = gates.tagged(cx, Topic::Object(identity)).collect();
        let fleet = cx.fleet();
        let mut changed = Vec::new();
        for (cluster, intent) in decided.intents.iter() {
            let (Some(intended), Some(member)) = (intent.work(), fleet.get(cluster)) else { continue };
            let mut work = intended.clone();
            if let Some((_, gated)) = gated.iter().find(|(name, _)| *name == cluster) {
                if gated.recreations.contains(&**identity) {
                    Arc::make_mut(&mut work).recreate = Recreate::Allowed;
                }
                if gated.held_scale_downs.contains(&**identity) {
                    work = work.held(WaitReason::Waiting("an approval to delete claims".into()));
                }
            }
            if member.other_source().is_some() {
                work = work.held(WaitReason::Waiting("an approval to take the cluster over".into()));
            }
            if fleet.is_unconfirmed {
                work = only_as_repair(cx, superseded, member, identity, work);
            }
            if !Arc::ptr_eq(&work, intended) {
                changed.push((cluster.clone(), work));
            }
        }
        if changed.is_empty() { None } else { Some(changed.into_iter().collect()) }
    });
}

fn only_as_repair(
    cx: &Reads,
    superseded: &Superseded,
    member: &Member,
    identity: &Identity,
    mut work: Arc<Work>,
) -> Arc<Work> {
    let is_repair = match cx.copy(&member.id, identity) {
        Some(copy) => !overwrites_another_revision(cx, &work, copy),
        // An object that is missing may be one that the later revision has deleted.
        None => {
            let is_known_missing = member.is_listed() && !member.cannot_list(&identity.kind) && !cx.fleet().is_awaiting;
            is_known_missing && was_left_at_this_revision(cx, member) && superseded.get(cx, &()).is_none()
        }
    };
    if work.recreate != Recreate::Never {
        Arc::make_mut(&mut work).recreate = Recreate::Never;
    }
    if is_repair { work } else { work.held(WaitReason::Waiting("the remote to confirm this revision".into())) }
}

fn was_left_at_this_revision(cx: &Reads, member: &Member) -> bool {
    let is_own = |commit: &String| **commit == **cx.commit();
    let commits = cx.last_commits();
    match commits.get(&*member.id) {
        Some(commit) => is_own(commit),
        None => !commits.is_empty() && commits.values().all(is_own),
    }
}

/// Takes from a cluster's orders what only its own source, at a confirmed revision, may order.
pub fn restrain_orders(cx: &Reads, member: &Member, planned: &mut ClusterPlan) {
    let work_set = &mut planned.work_set;
    if let Some(source) = member.other_source() {
        planned.is_foreign = true;
        planned.imports = Default::default();
        for identity in std::mem::take(&mut work_set.removals).into_keys() {
            planned.leaving.insert(identity, "the cluster to be taken over".into());
        }
        if work_set.claim_source {
            planned.underway += 1;
        } else {
            work_set.notes = None;
            work_set.braked_total = None;
            let cause = format!("cluster {} was deployed from {source}, so nothing is written to it", member.id);
            let hint =
                "a second repository needs its own --fleet; if this one has moved, run `flotilla sync --allow-prune`";
            cx.report(Problem::error(Code::OtherSource, &member.cluster.at, cause, hint).on(&member.id));
        }
    }
    if cx.fleet().is_unconfirmed {
        for identity in std::mem::take(&mut work_set.removals).into_keys() {
            planned.held.push((identity, BrakeReason::Unconfirmed));
        }
        // Hooks and rollouts would start again from this revision's step.
        work_set.notes = None;
        work_set.braked_total = None;
    }
}
