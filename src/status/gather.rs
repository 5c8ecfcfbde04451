//! Joining a plan with the members' reports.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::api::binding::{Binding, Health, MemberStatus};
use crate::api::cluster::{Cluster, Condition};
use crate::api::digest::Digest;
use crate::api::identity::{BindingKey, Identity};
use crate::api::map::{self, Map};
use crate::api::problem::{Location, Problem, count};
use crate::interpret::{Interpreter, Unanswered};
use crate::member::{Outcome, Report};
use crate::plan::{Bound, ClusterPlan, Copy, Hold, HoldReason, Plan, Work};
use crate::review::preview::listed;

/// Starts the problem that reports held deletions.
pub const HELD_PRUNES: &str = "the prune brake holds";

#[derive(Default)]
pub struct Gathered {
    pub bindings: Map<BindingKey, Arc<Binding>>,
    pub problems: Vec<Problem>,
    /// For each cluster, how many works and removals are not done.
    pub unfinished: BTreeMap<String, usize>,
    /// Those with an applied copy that is not healthy.
    pub unhealthy: HashSet<BindingKey>,
    /// Those that are being evicted from somewhere.
    pub moving: HashSet<BindingKey>,
    unaggregated: BTreeMap<BindingKey, Problem>,
    /// For each cluster, the objects that there is something to say about.
    notable: BTreeMap<String, BTreeSet<Identity>>,
    /// How many of the unfinished ones only wait for their turn.
    pub waiting: usize,
    /// A script or webhook has yet to answer.
    pub pending: bool,
}

fn is_ailing(copy: &Copy) -> bool {
    copy.terminating || copy.paused || copy.trouble.is_some()
}

fn is_notable(identity: &Identity, planned: &ClusterPlan, report: &Report) -> bool {
    let is_done = |work: &Work| matches!(outcome(report, identity, work.manifest.digest), Some(Outcome::Done(_)));
    !planned.orders.works.get(identity).is_none_or(is_done)
        || report.live.copies.get(identity).is_some_and(|copy| is_ailing(copy))
}

fn outcome<'a>(report: &'a Report, identity: &Identity, asked: Digest) -> Option<&'a Outcome> {
    report.outcomes.get(identity).filter(|(digest, _)| *digest == asked).map(|(_, outcome)| outcome)
}

impl Gathered {
    /// With `only`, nothing else has changed in the plan or the reports since the last call.
    pub fn update(
        &mut self,
        plan: &Plan,
        members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
        interpreter: &Interpreter,
        only: Option<&BTreeSet<Identity>>,
    ) {
        let due: Vec<_> = match only {
            Some(only) => only.iter().flat_map(|identity| plan.variants(identity)).collect(),
            None => {
                *self = Self { bindings: self.bindings.clone(), ..Self::default() };
                let gone: Vec<_> =
                    self.bindings.keys().filter(|key| !plan.bindings.contains_key(*key)).cloned().collect();
                gone.iter().for_each(|key| drop(self.bindings.remove(key)));
                plan.bindings.iter().collect()
            }
        };
        for (key, bound) in due {
            let binding = self.binding(plan, key, bound, members, interpreter);
            let binding = if binding == *bound.binding { bound.binding.clone() } else { Arc::new(binding) };
            map::set(&mut self.bindings, key, Some(binding));
        }
        (self.problems, self.waiting) = (self.unaggregated.values().cloned().collect(), 0);
        for (name, (cluster, report)) in members {
            let Some(planned) = plan.clusters.get(name) else { continue };
            let mut notable = self.notable.remove(name).unwrap_or_default();
            let (orders, is_notable) = (&planned.orders, |identity: &&Identity| is_notable(identity, planned, report));
            match only {
                Some(only) => {
                    only.iter().for_each(|identity| _ = notable.remove(identity));
                    notable.extend(only.iter().filter(is_notable).cloned());
                }
                None => {
                    let ailing =
                        report.live.copies.iter().filter(|(_, copy)| is_ailing(copy)).map(|(identity, _)| identity);
                    notable.extend(orders.works.keys().filter(is_notable).chain(ailing).cloned());
                }
            }
            self.cluster(cluster, planned, report, &notable);
            self.notable.insert(name.clone(), notable);
        }
    }

    fn binding(
        &mut self,
        plan: &Plan,
        key: &BindingKey,
        bound: &Bound,
        members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
        interpreter: &Interpreter,
    ) -> Binding {
        let mut binding = Binding::clone(&bound.binding);
        for set in [&mut self.unhealthy, &mut self.moving] {
            set.remove(key);
        }
        self.unaggregated.remove(key);
        self.moving.extend((!binding.spec.graceful_eviction_tasks.is_empty()).then(|| key.clone()));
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
                self.unhealthy.insert(key.clone());
            }
            reachable.extend((!planned.observed.status.is_down()).then(|| status.clone()));
            statuses.push(status);
        }
        statuses.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
        let is_applied = !statuses.is_empty() && statuses.iter().all(|status| status.applied);
        let reason = if is_applied { "FullyAppliedSuccess" } else { "FullyAppliedFailed" };
        binding.status.conditions.retain(|condition| condition.kind != "FullyApplied");
        binding.status.conditions.push(Condition::new("FullyApplied", is_applied, reason, ""));
        statuses.shrink_to_fit();
        binding.status.aggregated_status = statuses;
        match interpreter.aggregate(&bound.template.object, &reachable) {
            Ok(status) => binding.status.resource_status = status,
            Err(Unanswered::Pending) => self.pending = true,
            Err(Unanswered::Failed(cause)) => {
                self.unaggregated
                    .insert(key.clone(), Problem::warning(&bound.template.origin.at, format!("{key}: {cause}"), ""));
            }
        }
        binding
    }

    fn cluster(&mut self, cluster: &Cluster, planned: &ClusterPlan, report: &Report, notable: &BTreeSet<Identity>) {
        let (name, orders, nowhere) = (&cluster.name, &planned.orders, Location::default());
        let mut unfinished = planned.leaving.len() + planned.underway;
        let is_able = report.live.answering && report.paused.is_none();
        self.waiting += if is_able { unfinished } else { 0 };
        let works = notable
            .iter()
            .filter_map(|identity| orders.works.get_key_value(identity))
            .map(|(identity, work)| (identity, work.manifest.digest, &work.at, work.hold.as_ref()));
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
        self.copies(name, planned, report, notable);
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

    fn copies(&mut self, cluster: &str, planned: &ClusterPlan, report: &Report, notable: &BTreeSet<Identity>) {
        for (identity, copy) in notable.iter().filter_map(|identity| report.live.copies.get_key_value(identity)) {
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
