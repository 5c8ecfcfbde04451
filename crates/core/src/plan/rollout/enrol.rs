//! The records that clusters must store before a rollout can begin: for a new policy, a renamed one, a new cluster,
//! and a template that has joined.

use super::earlier::{History, Lookup};
use super::target::{Basis, RolloutTarget};
use crate::api::checkpoint::{PinnedRevision, RolloutRecord, Version};
use crate::plan::engine::Reads;

/// An earlier revision has yet to be loaded, or its charts rendered.
pub struct Loading;

/// Gives a first record to each cluster that has none.
pub fn enrol(history: &mut History, targets: &mut [RolloutTarget]) -> Result<(), Loading> {
    let needs_record = |target: &RolloutTarget| !target.is_stored && target.is_reachable();
    if !targets.iter().any(needs_record) {
        return Ok(());
    }
    let cx = history.cx;
    let group = history.group;
    // With no template known, every cluster would seem to run none.
    if group.is_empty() && history.may_lack_templates(cx.charts()) {
        return Err(Loading);
    }
    let stored: Vec<_> = targets.iter().filter_map(|target| Some(&target.record.as_ref()?.version.revision)).collect();
    let previous =
        cx.previous_commit().map(|commit| PinnedRevision { commit: commit.to_string(), ..Default::default() });
    let previous = previous.filter(|previous| stored.iter().all(|revision| *revision == previous));
    let proven = targets.iter().rev().find_map(proven_revision).cloned();
    // With no record in sight, a cluster that is out of reach may be holding a rollout that has gone wrong.
    let may_be_first = !stored.is_empty() || !has_unread_copies(history);

    for target in targets.iter_mut().filter(|target| needs_record(target)) {
        if let Some(record) = predecessors_record(history, target)? {
            target.record = Some(record);
            continue;
        }
        let is_bare = group.identities.iter().all(|identity| cx.lacks(&target.member, identity));
        let at = |revision| Version { revision, ..Version::default() };
        let version = if !is_bare {
            Some(at(previous.clone().unwrap_or_default()))
        } else if let Some(revision) = proven.clone().or(previous.clone()) {
            Some(at(revision))
        } else if may_be_first {
            target.wanted_to_store(cx)
        } else {
            None
        };
        target.record = version.map(|version| RolloutRecord { version, ..RolloutRecord::default() });
    }
    Ok(())
}

/// While the rollout is not complete on a cluster, the last version that is known to be good.
fn proven_revision(target: &RolloutTarget) -> Option<&PinnedRevision> {
    let record = target.record.as_ref()?;
    match &record.good {
        Some(good) => Some(&good.revision),
        None if target.basis != Basis::Head => Some(&record.version.revision),
        None => None,
    }
}

/// Whether the status store places one of the templates on a cluster whose inventory has not been read.
fn has_unread_copies(history: &History) -> bool {
    let cx: &Reads = history.cx;
    let is_unread = |name: &String| {
        let connection = cx.fleet().get(name).and_then(|member| member.connection.as_ref());
        connection.is_some_and(|connection| !connection.has_notes)
    };
    let mut bindings = history.group.identities.iter().flat_map(|identity| cx.stored_bindings(identity));
    bindings.any(|(_, binding)| binding.destinations().any(is_unread))
}

/// The cluster's record of the one policy that has left Git and had this rollout's templates. Taking it over keeps a
/// renamed policy's halt and last good version.
fn predecessors_record(history: &mut History, target: &RolloutTarget) -> Result<Option<RolloutRecord>, Loading> {
    let cx = history.cx;
    let Some(live) = cx.member_state(&target.member.id) else { return Ok(None) };
    let policies = cx.rollout_policies();
    let mut found = Vec::new();
    for (name, record) in live.notes.rollouts.iter().filter(|(name, _)| !policies.contains_key(name.as_str())) {
        match history.at(&record.version.revision) {
            Lookup::Loading => return Err(Loading),
            Lookup::Found(earlier) if history.may_lack_templates(&earlier.revision.charts) => return Err(Loading),
            Lookup::Found(earlier) if earlier.predecessors.contains(name.as_str()) => found.push(record),
            Lookup::Found(_) | Lookup::Unavailable => {}
        }
    }
    Ok(if let [only] = found[..] { Some(only.clone()) } else { None })
}

/// For a template that has joined the rollout with the last commit. The cluster ran it as the commit before has it, so
/// a record of that commit gives a rollback something to return to.
pub fn cover_newcomers(history: &mut History, target: &mut RolloutTarget) -> Result<(), Loading> {
    let cx = history.cx;
    let (Some(record), Some(held)) = (&target.record, &target.earlier) else { return Ok(()) };
    if target.is_on_trial() || !target.is_reachable() {
        return Ok(());
    }
    let has_newcomer = history.group.differing_from(&held.group).any(|claimed| {
        let old = held.revision.catalog.counterpart(cx, claimed, history.head);
        let is_covered = old.is_some_and(|old| held.group.has(&old.key));
        !is_covered && cx.copy(&target.member.id, &claimed.key.identity).is_some()
    });
    if !has_newcomer {
        return Ok(());
    }
    let Some(commit) = cx.previous_commit() else { return Ok(()) };
    let revision = PinnedRevision { commit: commit.to_string(), charts: record.version.revision.charts.clone() };
    let previous = match history.at(&revision) {
        Lookup::Loading => return Err(Loading),
        Lookup::Found(previous) if history.may_lack_templates(&previous.revision.charts) => return Err(Loading),
        Lookup::Found(previous) => previous,
        Lookup::Unavailable => return Ok(()),
    };
    let cluster = previous.revision.cluster(&target.member.cluster);
    // That commit must have no staged change which the cluster has yet to take.
    if previous.staged.group.version(cluster).digest != record.version.digest {
        return Ok(());
    }
    let mut version = previous.all.group.version(cluster);
    if version.digest == record.version.digest {
        return Ok(());
    }
    version.revision.commit = revision.commit;
    target.record = Some(RolloutRecord { version, ..record.clone() });
    target.is_stored = false;
    target.basis = Basis::Unknown;
    target.earlier = None;
    Ok(())
}
