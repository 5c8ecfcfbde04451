//! Joining a plan with the members' reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::binding::{Binding, Health, MemberStatus};
use crate::api::cluster::{Cluster, Condition};
use crate::api::digest::Digest;
use crate::api::identity::{BindingKey, Identity};
use crate::api::problem::{Location, Problem, count};
use crate::interpret::{Interpreter, Unanswered};
use crate::member::{Outcome, Report};
use crate::plan::{Bound, ClusterPlan, Hold, HoldReason, Plan};
use crate::review::preview::listed;

/// Starts the problem that reports held deletions.
pub const HELD_PRUNES: &str = "the prune brake holds";

#[derive(Default)]
pub struct Gathered {
    pub bindings: BTreeMap<BindingKey, Arc<Binding>>,
    pub problems: Vec<Problem>,
    /// For each cluster, how many works and removals are not done.
    pub unfinished: BTreeMap<String, usize>,
    /// Applied copies that are not healthy.
    pub unhealthy: Vec<(String, Identity)>,
    /// How many of the unfinished ones only wait for their turn.
    pub waiting: usize,
    /// A script or webhook has yet to answer.
    pub pending: bool,
}

pub fn gather(
    plan: &Plan,
    members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
    interpreter: &Interpreter,
) -> Gathered {
    let mut gathered = Gathered::default();
    for (key, bound) in &plan.bindings {
        let binding = gathered.binding(plan, key, bound, members, interpreter);
        gathered.bindings.insert(key.clone(), Arc::new(binding));
    }
    for (name, (cluster, report)) in members {
        plan.clusters.get(name).inspect(|planned| gathered.cluster(cluster, planned, report));
    }
    gathered
}

fn outcome<'a>(report: &'a Report, identity: &Identity, asked: Digest) -> Option<&'a Outcome> {
    report.outcomes.get(identity).filter(|(digest, _)| *digest == asked).map(|(_, outcome)| outcome)
}

impl Gathered {
    fn binding(
        &mut self,
        plan: &Plan,
        key: &BindingKey,
        bound: &Bound,
        members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
        interpreter: &Interpreter,
    ) -> Binding {
        let mut binding = bound.binding.clone();
        let (mut statuses, mut reachable) = (Vec::new(), Vec::new());
        for name in bound.binding.destinations().filter(|name| !bound.absent.contains(*name)) {
            let Some((planned, (_, report))) = plan.clusters.get(name).zip(members.get(name)) else { continue };
            let mut status = member_status(name, &key.identity, planned, report, bound.binding.member_status(name));
            if planned
                .orders
                .works
                .get(&key.identity)
                .is_none_or(|work| work.manifest.is_sealed || work.manifest.is_generated)
            {
                let own = &bound.template.form_for(name).unwrap_or(&bound.template).vault;
                planned.orders.works.get(&key.identity).map_or(own, |work| &work.vault).conceal(&mut status.status);
            }
            if status.applied && status.health != Health::Healthy {
                self.unhealthy.push((name.clone(), key.identity.clone()));
            }
            reachable.extend((!planned.observed.status.is_down()).then(|| status.clone()));
            statuses.push(status);
        }
        statuses.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
        let is_applied = !statuses.is_empty() && statuses.iter().all(|status| status.applied);
        let reason = if is_applied { "FullyAppliedSuccess" } else { "FullyAppliedFailed" };
        binding.status.conditions.retain(|condition| condition.kind != "FullyApplied");
        binding.status.conditions.push(Condition::new("FullyApplied", is_applied, reason, ""));
        binding.status.aggregated_status = statuses;
        match interpreter.aggregate(&bound.template.object, &reachable) {
            Ok(status) => binding.status.resource_status = status,
            Err(Unanswered::Pending) => self.pending = true,
            Err(Unanswered::Failed(cause)) => {
                self.problems.push(Problem::warning(&bound.template.origin.at, format!("{key}: {cause}"), ""))
            }
        }
        binding
    }

    fn cluster(&mut self, cluster: &Cluster, planned: &ClusterPlan, report: &Report) {
        let (name, orders, nowhere) = (&cluster.name, &planned.orders, Location::default());
        let mut unfinished = planned.leaving.len() + planned.underway;
        let is_able = report.live.answering && report.paused.is_none();
        self.waiting += if is_able { unfinished } else { 0 };
        let works =
            orders.works.iter().map(|(identity, work)| (identity, work.manifest.digest, &work.at, work.hold.as_ref()));
        let removals = orders
            .removals
            .iter()
            .map(|(identity, removal)| (identity, Digest::of_bytes(&removal.uid), &nowhere, None));
        for (identity, asked, at, hold) in works.chain(removals) {
            match outcome(report, identity, asked) {
                Some(Outcome::Done(_)) => continue,
                Some(Outcome::Foreseen(what)) => {
                    self.problems.push(Problem::notice(at, format!("{identity} on {name} {what}"), ""))
                }
                // The plan has said why.
                Some(Outcome::Held(_)) if matches!(hold, Some(Hold::Locked(_))) => {}
                Some(Outcome::Held(reason))
                    if hold.is_some_and(|hold| matches!(hold, Hold::Waiting(_)) && hold.to_string() == *reason) =>
                {
                    self.waiting += 1
                }
                Some(Outcome::Held(reason)) if hold == Some(&Hold::Suspended) => {
                    self.problems.push(Problem::warning(
                        at,
                        format!("{identity} is not applied on {name}: {reason}"),
                        "",
                    ));
                    continue;
                }
                Some(Outcome::Held(reason)) if report.paused.is_none() => {
                    self.problems.push(Problem::error(at, format!("{identity} on {name}: {reason}"), ""))
                }
                Some(Outcome::Failed(failure)) if report.live.answering => self.problems.push(Problem::error(
                    at,
                    format!("{identity} on {name}: {}", failure.cause),
                    &failure.hint,
                )),
                _ => {}
            }
            unfinished += 1;
        }
        self.unfinished.insert(name.clone(), unfinished);
        report_held(name, &planned.held, &mut self.problems);
        self.copies(name, planned, report);
        let at = &cluster.at;
        if let Some(note) = &report.paused {
            let cause = format!("cluster {name} is paused ({note}), with {} waiting", count(unfinished, "change"));
            let raise = if unfinished > 0 { Problem::error } else { Problem::warning };
            self.problems.push(raise(at, cause, format!("run `flotilla resume -C {name}`")));
        }
        if let Some(ready) = planned.observed.status.condition("Ready").filter(|ready| !ready.holds()) {
            self.problems.push(Problem::error(
                at,
                format!("cluster {name} is not ready: {}", ready.message),
                "the other clusters carry on",
            ));
        } else if report.live.answering {
            let troubles = report
                .troubles
                .iter()
                .map(|trouble| Problem::error(at, format!("cluster {name}: {}", trouble.cause), &trouble.hint));
            self.problems.extend(troubles);
        }
        if let Some(cause) = &report.capacity_trouble {
            let hint = "allow listing and watching nodes and pods, or it gets no replicas that are divided by capacity";
            self.problems.push(Problem::warning(
                at,
                format!("cluster {name}: its capacity cannot be read: {cause}"),
                hint,
            ));
        }
    }

    fn copies(&mut self, cluster: &str, planned: &ClusterPlan, report: &Report) {
        for (identity, copy) in &report.live.copies {
            let work = planned.orders.works.get(identity);
            let mut warn = |cause: &str, hint: &str| {
                let at = work.map(|work| work.at.clone()).unwrap_or_default();
                self.problems.push(Problem::warning(&at, format!("{identity} on {cluster}: {cause}"), hint));
            };
            if copy.terminating && work.is_none() {
                warn("it is terminating", "if this lasts, look at its finalizers; Flotilla never removes one");
            }
            if copy.paused {
                warn(
                    "it is paused, and is neither written nor deleted",
                    "remove flotilla.dev/paused from the live object",
                );
            }
            copy.trouble.iter().for_each(|trouble| warn(trouble, "its health is Unknown until this is fixed"));
        }
    }
}

fn member_status(
    name: &str,
    identity: &Identity,
    planned: &ClusterPlan,
    report: &Report,
    earlier: Option<&MemberStatus>,
) -> MemberStatus {
    let (work, copy) = (planned.orders.works.get(identity), report.live.copies.get(identity));
    let outcome = work.and_then(|work| outcome(report, identity, work.manifest.digest));
    let (applied, message) = match outcome {
        _ if planned.observed.status.is_down() => (false, "the cluster is not ready"),
        Some(Outcome::Done(note)) => (true, note.as_str()),
        Some(Outcome::Held(reason) | Outcome::Foreseen(reason)) => (false, reason.as_str()),
        Some(Outcome::Failed(failure)) => (false, failure.cause.as_str()),
        None if work.is_none() => (false, "left as it is"),
        None => (false, "not applied yet"),
    };
    let is_current =
        copy.is_some_and(|copy| work.is_none_or(|work| copy.digest == Some(work.manifest.digest)) || !applied);
    let health = match copy {
        _ if planned.observed.status.is_down() => Health::Unknown,
        _ if work.is_some_and(|work| work.hold == Some(Hold::Spent)) => Health::Healthy,
        Some(copy) if is_current => copy.health,
        None if applied && identity.kind.is_namespace() => Health::Healthy,
        _ => Health::Unknown,
    };
    // Failover may need the last status of a copy that can no longer be read.
    let remembered = earlier.filter(|_| !report.live.lacks(identity)).map(|earlier| &earlier.status);
    let status = copy.map(|copy| &copy.status).or(remembered).cloned().unwrap_or_default();
    MemberStatus { cluster_name: name.into(), applied, applied_message: message.into(), health, status }
}

fn report_held(cluster: &str, held: &[(Identity, HoldReason)], problems: &mut Vec<Problem>) {
    let mut by_reason: BTreeMap<&HoldReason, Vec<String>> = BTreeMap::new();
    held.iter().for_each(|(identity, reason)| by_reason.entry(reason).or_default().push(identity.to_string()));
    for (reason, names) in by_reason {
        let shown = listed(&names);
        let cause = format!("{HELD_PRUNES} {} on {} ({shown}): {reason}", count(names.len(), "deletion"), cluster);
        let hint = match reason {
            HoldReason::Unconfirmed => "push a commit that loads",
            _ => {
                "if it is meant, run `flotilla sync --allow-prune`, or push a commit with the trailer `Flotilla-Prune: approve`"
            }
        };
        problems.push(Problem::error(&Default::default(), cause, hint));
    }
}
