//! Takes one member's plan and report, and returns the problems to show and how much work is left there.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_cluster::applier::Outcome;
use flotilla_core::api::approval::Action;
use flotilla_core::api::identity::Identity;
use flotilla_core::digest::Digest;
use flotilla_core::plan::{BrakeReason, WaitReason};
use flotilla_core::problem::{Code, Location, Problem, Severity, count};
use flotilla_core::review::preview::listed;

use super::member_view::MemberView;

/// For how many held deletions a problem says what else would go. The status lists that for all of them.
const SHOWN_COLLATERAL: usize = 5;
const HOW_TO_APPROVE: &str =
    "if it is meant, run `flotilla approve KIND/NAME`, or push a commit with the trailer `Flotilla-Prune: approve`";

pub struct WorkCounts {
    pub unfinished: usize,
    /// Those of the unfinished that only wait for their turn.
    pub waiting: usize,
}

/// A work or a removal that the member was given.
struct Request<'a> {
    identity: &'a Identity,
    digest: Digest,
    at: &'a Location,
    wait_reason: Option<&'a WaitReason>,
}

enum RequestState {
    /// Done, or suspended on purpose.
    Settled,
    Waiting,
    Unfinished,
}

/// `cluster_at` is where the Cluster is defined. Of the works, only those in `needing_attention` are looked at.
pub fn report_cluster(
    member: MemberView,
    cluster_at: &Location,
    needing_attention: &BTreeSet<Identity>,
    problems: &mut Vec<Problem>,
) -> WorkCounts {
    let counts = report_requests(member, needing_attention, problems);
    report_held_deletions(member, problems);
    for identity in needing_attention {
        report_live_object(member, identity, problems);
    }
    report_cluster_state(member, cluster_at, counts.unfinished, problems);
    counts
}

fn report_requests(
    member: MemberView,
    needing_attention: &BTreeSet<Identity>,
    problems: &mut Vec<Problem>,
) -> WorkCounts {
    let not_yet_requested = member.planned.leaving.len() + member.planned.underway;
    let can_progress = member.report.live.answering && member.report.paused.is_none();
    let mut counts =
        WorkCounts { unfinished: not_yet_requested, waiting: if can_progress { not_yet_requested } else { 0 } };

    let nowhere = Location::default();
    let works = needing_attention.iter().filter_map(|identity| {
        let work = member.work(identity)?;
        Some(Request { identity, digest: work.manifest.digest, at: &work.at, wait_reason: work.hold.as_ref() })
    });
    let removals = member.planned.work_set.removals.iter().map(|(identity, removal)| Request {
        identity,
        digest: Digest::of_bytes(&removal.uid),
        at: &nowhere,
        wait_reason: None,
    });
    for request in works.chain(removals) {
        match report_request(member, &request, problems) {
            RequestState::Settled => {}
            RequestState::Unfinished => counts.unfinished += 1,
            RequestState::Waiting => {
                counts.unfinished += 1;
                counts.waiting += 1;
            }
        }
    }
    counts
}

fn report_request(member: MemberView, request: &Request, problems: &mut Vec<Problem>) -> RequestState {
    let Request { identity, at, .. } = *request;
    let MemberView { name, report, .. } = member;
    let mut add = |problem: Problem, detail: &str| problems.push(problem.about(identity).on(name).with_detail(detail));
    match member.outcome(identity, request.digest) {
        Some(Outcome::Done(_)) => return RequestState::Settled,
        Some(Outcome::Foreseen(what)) => {
            add(Problem::notice(Code::WouldChange, at, format!("{identity} on {name} {what}"), ""), what)
        }
        Some(Outcome::Held(reason)) => match request.wait_reason {
            // The plan has a problem of its own for values that cannot be decrypted.
            Some(WaitReason::Locked(_)) => {}
            Some(WaitReason::Waiting(_)) if !is_paused(member, identity) => return RequestState::Waiting,
            Some(WaitReason::Suspended) => {
                let cause = format!("{identity} is not applied on {name}: {reason}");
                add(Problem::warning(Code::Suspended, at, cause, ""), reason);
                return RequestState::Settled;
            }
            // A paused cluster gets one problem, and not one for each object.
            _ if report.paused.is_some() => {}
            _ => add(Problem::error(Code::WriteHeld, at, format!("{identity} on {name}: {reason}"), ""), reason),
        },
        Some(Outcome::Failed(failure)) if report.live.answering => {
            let cause = format!("{identity} on {name}: {}", failure.cause);
            add(Problem::error(failure.code, at, cause, &failure.hint), &failure.cause);
        }
        None if has_just_been_removed(member, identity) => return RequestState::Waiting,
        // A cluster that does not answer gets one problem too.
        Some(Outcome::Failed(_)) | None => {}
    }
    RequestState::Unfinished
}

/// A hook can have both a work and a removal. The member turns to the work once its watch has shown the copy gone.
fn has_just_been_removed(member: MemberView, identity: &Identity) -> bool {
    let Some(removal) = member.planned.work_set.removals.get(identity) else { return false };
    matches!(member.outcome(identity, Digest::of_bytes(&removal.uid)), Some(Outcome::Done(_)))
}

/// A member holds a paused object for that reason, whatever else it waits for.
fn is_paused(member: MemberView, identity: &Identity) -> bool {
    member.report.paused.is_some() || member.live_object(identity).is_some_and(|object| object.paused)
}

fn report_held_deletions(member: MemberView, problems: &mut Vec<Problem>) {
    let MemberView { name, planned, .. } = member;
    let nowhere = Location::default();
    let mut by_reason: BTreeMap<&BrakeReason, BTreeSet<&Identity>> = BTreeMap::new();
    for (identity, reason) in &planned.held {
        by_reason.entry(reason).or_default().insert(identity);
    }
    for (reason, identities) in by_reason {
        let names: Vec<_> = identities.iter().map(ToString::to_string).collect();
        let shown = listed(&names);
        let mut cause =
            format!("the prune brake holds {} on {name} ({shown}): {reason}", count(names.len(), "deletion"));
        let with_collateral = planned
            .deletions
            .iter()
            .map(|found| &found.deletion)
            .filter(|deletion| !deletion.collateral.is_empty() && identities.contains(&deletion.identity()));
        for deletion in with_collateral.take(SHOWN_COLLATERAL) {
            cause += &format!("; {} would take along {}", deletion.identity(), deletion.collateral);
        }
        let hint = match reason {
            BrakeReason::Unconfirmed => "restore the remote, or push a commit that loads",
            BrakeReason::OldAgent => "upgrade the agent",
            _ => HOW_TO_APPROVE,
        };
        problems.push(Problem::error(Code::HeldPrune, &nowhere, cause, hint).on(name));
    }
    for held in planned.held_deletions().filter(|held| held.deletion.action == Action::ScaleDown) {
        let cause = format!("the prune brake holds {}", held.deletion);
        let problem = Problem::error(Code::HeldPrune, &nowhere, cause, HOW_TO_APPROVE);
        problems.push(problem.about(&held.deletion.identity()).on(name));
    }
}

fn report_live_object(member: MemberView, identity: &Identity, problems: &mut Vec<Problem>) {
    let Some(object) = member.live_object(identity) else { return };
    let work = member.work(identity);
    let mut warn = |code: Code, cause: &str, hint: &str| {
        let at = work.map(|work| work.at.clone()).unwrap_or_default();
        problems.push(
            Problem::warning(code, &at, format!("{identity} on {}: {cause}", member.name), hint)
                .about(identity)
                .on(member.name)
                .with_detail(cause),
        );
    };
    if object.terminating && work.is_none() {
        warn(
            Code::Terminating,
            "it is terminating",
            "if this lasts, look at its finalizers; Flotilla never removes one",
        );
    }
    if object.paused {
        warn(
            Code::ObjectPaused,
            "it is paused, and is neither written nor deleted",
            "remove flotilla.dev/paused from the live object",
        );
    }
    if let Some(cause) = &object.trouble {
        warn(Code::HealthUnknown, cause, "its health is Unknown until this is fixed");
    }
}

fn report_cluster_state(member: MemberView, at: &Location, unfinished: usize, problems: &mut Vec<Problem>) {
    let MemberView { name, planned, report } = member;
    if let Some(note) = &report.paused {
        let cause = format!("cluster {name} is paused ({note}), with {} waiting", count(unfinished, "change"));
        let hint = format!("run `flotilla resume -C {name}`");
        let severity = if unfinished > 0 { Severity::Error } else { Severity::Warning };
        problems.push(Problem { severity, ..Problem::error(Code::ClusterPaused, at, cause, hint) }.on(name));
    }
    if let Some(ready) = planned.observed.status.condition("Ready")
        && !ready.holds()
    {
        let cause = format!("cluster {name} is not ready: {}", ready.message);
        problems.push(Problem::error(Code::ClusterNotReady, at, cause, "the other clusters carry on").on(name));
    } else if report.live.answering {
        for failure in report.troubles.iter() {
            problems.push(
                Problem::error(failure.code, at, format!("cluster {name}: {}", failure.cause), &failure.hint).on(name),
            );
        }
    }
    if let Some(cause) = &report.capacity_trouble {
        let hint = "allow listing and watching nodes and pods, or it gets no replicas that are divided by capacity";
        problems.push(
            Problem::warning(
                Code::CapacityUnknown,
                at,
                format!("cluster {name}: its capacity cannot be read: {cause}"),
                hint,
            )
            .on(name),
        );
    }
}

#[cfg(test)]
mod tests {
    use flotilla_cluster::applier::Report;
    use flotilla_core::plan::{ClusterPlan, Removal, RemovalMode};

    use super::*;

    #[test]
    fn a_hook_whose_deletion_the_watch_has_yet_to_show_is_waited_for() {
        let identity = Identity::new("batch/v1", "Job", "shop", "migrate");
        let mut planned = ClusterPlan::default();
        planned.work_set.removals.insert(identity.clone(), Removal { uid: "1".into(), mode: RemovalMode::Delete });
        let work = Request {
            identity: &identity,
            digest: Digest::of_bytes("work"),
            at: &Location::default(),
            wait_reason: None,
        };
        let state = |report: &Report| {
            report_request(MemberView { name: "a", planned: &planned, report }, &work, &mut Vec::new())
        };

        let mut report = Report::default();
        assert!(matches!(state(&report), RequestState::Unfinished));
        report.outcomes.insert(identity.clone(), (Digest::of_bytes("1"), Outcome::Done(String::new())));
        assert!(matches!(state(&report), RequestState::Waiting));
    }
}
