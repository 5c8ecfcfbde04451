//! Putting what is wrong with the fleet into words. Takes the fleet after a plan, and changes nothing.

use flotilla_core::api::progress::{RolloutState, RolloutStatus, Step};
use flotilla_core::problem::{Code, Location, Problem, count};
use flotilla_core::published::Summary;

use super::environment::Now;
use super::fleet::Fleet;

/// The problems that the status lists, sorted.
pub fn of_status(fleet: &Fleet, discovery_problems: Vec<Problem>) -> Vec<Problem> {
    let mut problems = fleet.desired.problems.clone();
    problems.extend_from_slice(&fleet.planning.plan().problems);
    problems.extend_from_slice(&fleet.planning.aggregated.problems);
    problems.extend(discovery_problems);
    for cluster in &fleet.desired.clusters {
        let link = &fleet.links[&cluster.name];
        if link.is_out_of_reach {
            let cause = format!("cluster {} is in Pull mode, and its agent cannot connect here", cluster.name);
            let hint = "use `flotilla run` with --agent-key-file; the other clusters carry on";
            problems.push(Problem::error(Code::AgentCannotConnect, &cluster.at, cause, hint).on(&cluster.name));
        }
        if let Some(impostor) = link.impostor() {
            let cause = format!("cluster {} is not written to: {impostor}", cluster.name);
            let hint = "correct its context; if that cluster is meant, set spec.id to its id";
            problems.push(Problem::error(Code::WrongCluster, &cluster.at, cause, hint).on(&cluster.name));
        }
    }
    for (cluster, cause) in &fleet.sharing_report.failures {
        let cause = format!("cluster {cluster}: {cause}");
        problems.push(
            Problem::error(Code::EndpointCopyFailed, &Location::default(), cause, "it will be tried again").on(cluster),
        );
    }
    problems.sort();
    problems
}

/// What is unfinished and has no problem of its own in the status, to be said if there is no more time to wait.
pub fn outstanding(fleet: &Fleet, summary: &Summary, now: Now) -> Vec<Problem> {
    let mut problems = Vec::new();
    for cluster in &fleet.desired.clusters {
        if let Some(cause) = why_unfinished(fleet, &cluster.name, now) {
            let cause = format!("cluster {} {cause}", cluster.name);
            problems.push(
                Problem::error(Code::ClusterUnfinished, &cluster.at, cause, "the other clusters are not affected")
                    .on(&cluster.name),
            );
        }
    }
    problems.extend(summary.rollouts.iter().filter_map(|(name, rollout)| rollout_notice(name, rollout)));
    problems
}

fn why_unfinished(fleet: &Fleet, cluster: &str, now: Now) -> Option<String> {
    let link = &fleet.links[cluster];
    let aggregated = &fleet.planning.aggregated;
    if fleet.observed.clusters[cluster].status.is_down() || link.impostor().is_some() {
        return None;
    }
    if let Some(failure) = link.probe_failure() {
        return Some(format!("cannot be reached: {}", failure.message));
    }
    let has_done_what_it_can = link.report.live.answering && link.is_settled(now);
    let is_explained = has_done_what_it_can && aggregated.problems.iter().any(Problem::is_error);
    if is_explained || link.is_out_of_reach {
        return None;
    }
    if !link.report.live.listed {
        return Some("has not answered in time".into());
    }
    let unfinished = aggregated.unfinished[cluster];
    if unfinished == 0 {
        return None;
    }
    let mut cause = format!("has {} not done", count(unfinished, "change"));
    if let Some((identity, awaited)) = fleet.planning.plan().clusters[cluster].leaving.first_key_value() {
        cause += &format!("; the deletion of {identity} waits for {awaited}");
    }
    Some(cause)
}

fn rollout_notice(name: &str, rollout: &RolloutStatus) -> Option<Problem> {
    // A stopped rollout has an error of its own.
    if rollout.state == RolloutState::Complete || rollout.state.is_stopped() {
        return None;
    }
    let first = rollout.clusters().find(|cluster| !matches!(cluster.state, Step::Done | Step::Skipped))?;
    let verb = if rollout.state == RolloutState::AwaitingPromotion { "promote" } else { "status" };
    let cause = format!("rollout {name}: {} waits for {}", first.name, first.waiting_for);
    Some(
        Problem::notice(
            Code::RolloutWaiting,
            &Location::default(),
            cause,
            format!("run `flotilla rollout {verb} {name}`"),
        )
        .in_rollout(name)
        .on(&first.name),
    )
}
