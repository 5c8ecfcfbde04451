//! What the planner would do if some clusters were lost.
//!
//! The caller marks clusters as lost with [`mark_lost`], plans until every timer has run out, and gives the plans to
//! [`judge`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::lists::{listed, shown_shares};
use super::table::titled_table;
use crate::api::binding::{Binding, Target};
use crate::api::cluster::{Cluster, Condition};
use crate::api::identity::{BindingKey, Identity};
use crate::api::kinds;
use crate::desired::Desired;
use crate::plan::schedule::Verdict;
use crate::plan::{Observed, Plan, Trace};
use crate::problem::{count, printable};
use crate::time::Timestamp;

/// What is lost at once.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    Cluster,
    Zone,
    Region,
    Provider,
}

impl Domain {
    /// A cluster that spans several zones outlives the loss of one, so it belongs to none.
    fn of(self, cluster: &Cluster) -> Option<&str> {
        let value = match (self, cluster.spec.zones()) {
            (Self::Cluster, _) => &cluster.name,
            (Self::Region, _) => &cluster.spec.region,
            (Self::Provider, _) => &cluster.spec.provider,
            (Self::Zone, [only]) => only,
            (Self::Zone, _) => return None,
        };
        (!value.is_empty()).then_some(value)
    }

    pub fn all_losses(desired: &Desired) -> BTreeMap<String, BTreeSet<String>> {
        [Self::Cluster, Self::Zone, Self::Region, Self::Provider]
            .into_iter()
            .flat_map(|domain| domain.losses(desired))
            .collect()
    }

    /// Each loss of this kind, as `region=eu`, with the clusters that it takes.
    pub fn losses(self, desired: &Desired) -> BTreeMap<String, BTreeSet<String>> {
        let mut losses: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let domain = format!("{self:?}").to_lowercase();
        for cluster in &desired.clusters {
            if let Some(value) = self.of(cluster) {
                losses.entry(format!("{domain}={value}")).or_default().insert(cluster.name.clone());
            }
        }
        losses
    }
}

pub fn mark_lost(observed: &mut Observed, lost: &BTreeSet<String>, since: Timestamp) {
    for name in lost {
        let down = Condition {
            last_transition_time: Some(since),
            ..Condition::new("Ready", false, "ClusterNotReachable", "a drill")
        };
        let conditions = &mut Arc::make_mut(&mut observed.clusters.entry(name.clone()).or_default().status).conditions;
        conditions.retain(|condition| condition.kind != "Ready");
        conditions.push(down);
    }
}

/// The templates that run pods on a lost cluster.
pub fn affected<'a>(
    before: &'a Plan,
    lost: &'a BTreeSet<String>,
) -> impl Iterator<Item = (&'a BindingKey, &'a Binding)> {
    let runs_pods = |identity: &Identity, binding: &Binding| {
        let has_uncounted_pods = matches!(&*identity.kind.kind, "DaemonSet" | "CronJob")
            && kinds::pod_spec_pointer(&identity.kind).is_some();
        binding.spec.replicas > 0 || has_uncounted_pods
    };
    let bindings = before.bindings.iter().map(|(key, bound)| (key, &*bound.binding));
    bindings.filter(move |(key, binding)| {
        runs_pods(&key.identity, binding) && lost.iter().any(|name| binding.target(name).is_some())
    })
}

#[derive(Serialize, JsonSchema)]
pub struct Drill {
    loss: String,
    clusters: BTreeSet<String>,
    /// No workload is left with no copy, and no divided one short of replicas.
    pub survived: bool,
    workloads: Vec<Outcome>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Fate")]
enum Survival {
    /// No copy is left.
    Lost,
    Short,
    Moves,
    /// Its other duplicates carry on.
    Reduced,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DrillOutcome")]
struct Outcome {
    template: String,
    outcome: Survival,
    before: BTreeMap<String, u32>,
    /// What would run on the clusters that are left.
    after: BTreeMap<String, u32>,
    missing: u64,
    reason: String,
}

/// `after` is the plan once every timer has run out. `traces` are from the plans on the way, the latest last.
pub fn judge(
    desired: &Desired,
    loss: &str,
    lost: &BTreeSet<String>,
    before: &Plan,
    after: &Plan,
    traces: &BTreeMap<BindingKey, Vec<Trace>>,
) -> Drill {
    let mut workloads = Vec::new();
    for (key, binding) in affected(before, lost) {
        let traces = traces.get(key).map(Vec::as_slice).unwrap_or_default();
        workloads.push(Aftermath { desired, lost, plan: after, key, traces }.outcome(binding));
    }
    workloads.sort_by_key(|workload| workload.outcome);
    Drill {
        loss: loss.into(),
        clusters: lost.clone(),
        survived: workloads.iter().all(|workload| workload.outcome > Survival::Short),
        workloads,
    }
}

/// One workload, once the planner has dealt with the loss.
struct Aftermath<'a> {
    desired: &'a Desired,
    lost: &'a BTreeSet<String>,
    plan: &'a Plan,
    key: &'a BindingKey,
    traces: &'a [Trace],
}

impl Aftermath<'_> {
    fn outcome(&self, before: &Binding) -> Outcome {
        let after = self.plan.bindings.get(self.key).map_or(before, |bound| &bound.binding);
        let shares_before: BTreeMap<_, _> =
            before.spec.clusters.iter().map(|target| (target.name.clone(), target.wanted_replicas())).collect();
        let mut running = BTreeMap::new();
        let mut reasons = Vec::new();
        for target in &after.spec.clusters {
            if let Some(replicas) = self.running_on(target, shares_before.get(&target.name).copied(), &mut reasons) {
                running.insert(target.name.clone(), replicas);
            }
        }
        let mut winners = self.traces.iter().flat_map(|trace| trace.contenders.first());
        let is_divided =
            before.spec.replicas > 0 && winners.any(|(policy, _)| policy.spec.placement.strategy().divides());
        let total: u64 = running.values().map(|replicas| u64::from(*replicas)).sum();
        // Overrides can make the shares add up to more or less than the template's count.
        let wanted = if is_divided {
            shares_before.values().map(|replicas| u64::from(*replicas)).sum()
        } else {
            shares_before.values().max().map_or(0, |replicas| u64::from(*replicas))
        };
        let has_none_left = running.is_empty() || total == 0 && wanted > 0;
        let missing = if is_divided || has_none_left { wanted.saturating_sub(total) } else { 0 };
        let stays_on_lost_cluster = self.lost.iter().any(|name| after.target(name).is_some());
        if stays_on_lost_cluster {
            reasons.push(why_it_stays(self.desired, self.plan, self.traces.last()));
        }
        let outcome = if has_none_left {
            Survival::Lost
        } else if missing > 0 {
            Survival::Short
        } else if stays_on_lost_cluster {
            Survival::Reduced
        } else {
            Survival::Moves
        };
        Outcome {
            template: self.key.to_string(),
            outcome,
            before: shares_before,
            after: running,
            missing,
            reason: reasons.join("; "),
        }
    }

    /// The replicas that would really run on a cluster, or `None` if no copy would. `had` is its share before the loss.
    fn running_on(&self, target: &Target, had: Option<u32>, reasons: &mut Vec<String>) -> Option<u32> {
        let cluster = &self.plan.clusters[&target.name];
        if cluster.observed.status.is_down() {
            return None;
        }
        let wanted = target.wanted_replicas();
        let wait_reason = cluster.work_set.works.get(&self.key.identity).and_then(|work| work.hold.as_ref());
        if had != Some(wanted)
            && let Some(wait_reason) = wait_reason
        {
            reasons.push(format!("{}: {wait_reason}", target.name));
            return had;
        }
        if had != Some(wanted) && cluster.observed.status.paused.is_some() {
            reasons.push(format!("{} is paused", target.name));
            return had;
        }
        let had = had.unwrap_or(0);
        if let Some((room, limit)) = room_on(self.traces, &target.name)
            && room < u64::from(wanted.saturating_sub(had))
        {
            reasons.push(format!("{} has room for {room} more: {limit}", target.name));
            let fitting = had + room as u32;
            return (fitting > 0).then_some(fitting);
        }
        Some(wanted)
    }
}

/// How many more replicas fit on a cluster, and what limits them.
///
/// Static weights and duplicates are placed without asking for room, so it is checked here.
fn room_on(traces: &[Trace], cluster: &str) -> Option<(u64, String)> {
    let moving =
        traces.iter().flat_map(|trace| &trace.attempts).rfind(|attempt| attempt.result.is_ok() && !attempt.kept)?;
    let Verdict::Fits { estimate: Some(estimate), .. } = moving.verdicts.get(cluster)? else { return None };
    (!estimate.is_unknown()).then(|| (estimate.replicas, estimate.limit.to_string()))
}

fn why_it_stays(desired: &Desired, after: &Plan, trace: Option<&Trace>) -> String {
    if !desired.fleet.failover.enabled {
        return "failover is not enabled in the Fleet".into();
    }
    let down = after.clusters.values().filter(|cluster| cluster.observed.status.is_down()).count();
    if down * 2 > after.clusters.len() {
        return "nothing is evicted when most clusters are down at once".into();
    }
    if let Some(failure) = trace.and_then(|trace| trace.attempts.last()?.result.as_ref().err()) {
        return failure.to_string();
    }
    match trace.and_then(|trace| trace.notes.last()) {
        Some(note) => note.clone(),
        None => "its policy tolerates a failed cluster".into(),
    }
}

impl Outcome {
    fn row(&self) -> Vec<String> {
        let outcome = match self.outcome {
            Survival::Lost => "NO COPY LEFT".into(),
            Survival::Short => format!("{} SHORT", self.missing),
            Survival::Moves => "moves".into(),
            Survival::Reduced => "fewer copies".into(),
        };
        vec![self.template.clone(), outcome, shown_shares(&self.before), shown_shares(&self.after), self.reason.clone()]
    }
}

impl fmt::Display for Drill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failing = self.workloads.iter().filter(|workload| workload.outcome <= Survival::Short).count();
        let verdict =
            if self.survived { "survived".into() } else { format!("NOT survived by {}", count(failing, "workload")) };
        let title = format!("Losing {} ({}): {verdict}", self.loss, listed(&Vec::from_iter(&self.clusters)));
        writeln!(f, "{}", printable(&title))?;
        if self.workloads.is_empty() {
            return writeln!(f, "  No workload runs there.");
        }
        let titles = ["WORKLOAD", "OUTCOME", "BEFORE", "AFTER", "WHY"];
        f.write_str(&titled_table("  ", &titles, self.workloads.iter().map(Outcome::row)))
    }
}
