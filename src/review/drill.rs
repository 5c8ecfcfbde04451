//! What the planner would do if some clusters were lost.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::preview::{listed, shown_shares};
use super::{Planner, table};
use crate::api::binding::Binding;
use crate::api::cluster::{Cluster, Condition};
use crate::api::identity::{BindingKey, Identity};
use crate::api::kinds;
use crate::api::problem::{count, printable};
use crate::api::time::{self, Timestamp, after};
use crate::load::Desired;
use crate::plan::schedule::Verdict;
use crate::plan::{Observed, Plan, Trace};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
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
        for (cluster, value) in desired.clusters.iter().filter_map(|cluster| Some((cluster, self.of(cluster)?))) {
            losses
                .entry(format!("{}={value}", format!("{self:?}").to_lowercase()))
                .or_default()
                .insert(cluster.name.clone());
        }
        losses
    }
}

/// Plans at the moment of the loss, and again at each timer that it starts.
pub async fn lose(
    planner: &mut Planner,
    desired: &Desired,
    before: &Plan,
    loss: &str,
    lost: &BTreeSet<String>,
) -> anyhow::Result<Drill> {
    let (mut observed, mut traces) = (before.observed(), BTreeMap::<_, Vec<_>>::new());
    planner.options.explain = affected(before, lost).map(|(key, _)| key.identity.clone()).collect();
    (planner.options.unpaced, planner.now) = (true, time::now());
    mark_lost(&mut observed, lost, planner.now);
    loop {
        let mut plan = planner.plan(desired, &observed).await?;
        std::mem::take(&mut plan.traces)
            .into_iter()
            .for_each(|(key, trace)| traces.entry(key).or_default().push(trace));
        // Each timer is later than the last, and there are only so many.
        match plan.wake_at {
            Some(time) => {
                (observed, planner.now) = (plan.observed(), time.max(after(planner.now, Duration::from_secs(1))))
            }
            None => return Ok(judge(desired, loss, lost, before, &plan, &traces)),
        }
    }
}

fn mark_lost(observed: &mut Observed, lost: &BTreeSet<String>, since: Timestamp) {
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
fn affected<'a>(before: &'a Plan, lost: &'a BTreeSet<String>) -> impl Iterator<Item = (&'a BindingKey, &'a Binding)> {
    let runs_pods = |identity: &Identity, binding: &Binding| {
        binding.spec.replicas > 0
            || matches!(&*identity.kind.kind, "DaemonSet" | "CronJob")
                && kinds::pod_spec_pointer(&identity.kind).is_some()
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
enum Fate {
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
    outcome: Fate,
    before: BTreeMap<String, u32>,
    /// What would run on the clusters that are left.
    after: BTreeMap<String, u32>,
    missing: u64,
    reason: String,
}

/// `after` is the plan once every timer has run out. `traces` are from the plans on the way, the latest last.
fn judge(
    desired: &Desired,
    loss: &str,
    lost: &BTreeSet<String>,
    before: &Plan,
    after: &Plan,
    traces: &BTreeMap<BindingKey, Vec<Trace>>,
) -> Drill {
    let outcome = |(key, was): (&BindingKey, &Binding)| {
        let (now, traces) = (
            after.bindings.get(key).map_or(was, |bound| &bound.binding),
            traces.get(key).map_or(&[][..], Vec::as_slice),
        );
        let shares: BTreeMap<_, _> =
            was.spec.clusters.iter().map(|target| (target.name.clone(), target.replicas)).collect();
        let (mut running, mut reasons) = (BTreeMap::new(), Vec::new());
        for target in now.spec.clusters.iter().filter(|target| !after.clusters[&target.name].observed.status.is_down())
        {
            let had = shares.get(&target.name).copied();
            let hold = after.clusters[&target.name].orders.works.get(&key.identity).and_then(|work| work.hold.as_ref());
            let room = room_on(traces, &target.name)
                .filter(|(room, _)| *room < u64::from(target.replicas.saturating_sub(had.unwrap_or(0))));
            let replicas = match (hold, room) {
                (Some(hold), _) if had != Some(target.replicas) => {
                    (reasons.push(format!("{}: {hold}", target.name)), had).1
                }
                (_, Some((room, limit))) => {
                    (
                        reasons.push(format!("{} has room for {room} more: {limit}", target.name)),
                        Some(had.unwrap_or(0) + room as u32).filter(|n| *n > 0),
                    )
                        .1
                }
                _ => Some(target.replicas),
            };
            running.extend(replicas.map(|replicas| (target.name.clone(), replicas)));
        }
        let is_divided = was.spec.replicas > 0
            && traces
                .iter()
                .flat_map(|t| t.contenders.first())
                .any(|(policy, _)| policy.spec.placement.strategy().divides());
        let total: u64 = running.values().map(|replicas| u64::from(*replicas)).sum();
        let missing =
            if is_divided || running.is_empty() { u64::from(was.spec.replicas).saturating_sub(total) } else { 0 };
        let is_stuck = lost.iter().any(|name| now.target(name).is_some());
        reasons.extend(is_stuck.then(|| why_it_stays(desired, after, traces.last())));
        let outcome = match () {
            _ if running.is_empty() => Fate::Lost,
            _ if missing > 0 => Fate::Short,
            _ if is_stuck => Fate::Reduced,
            _ => Fate::Moves,
        };
        Outcome {
            template: key.to_string(),
            outcome,
            before: shares,
            after: running,
            missing,
            reason: reasons.join("; "),
        }
    };
    let mut workloads: Vec<_> = affected(before, lost).map(outcome).collect();
    workloads.sort_by_key(|workload| workload.outcome);
    Drill {
        loss: loss.into(),
        clusters: lost.clone(),
        survived: workloads.iter().all(|workload| workload.outcome > Fate::Short),
        workloads,
    }
}

/// Static weights and duplicates are placed without asking for room, so it is checked here.
fn room_on(traces: &[Trace], cluster: &str) -> Option<(u64, String)> {
    let moving =
        traces.iter().flat_map(|trace| &trace.attempts).rfind(|attempt| attempt.result.is_ok() && !attempt.kept)?;
    let Verdict::Fits { estimate: Some(estimate), .. } = moving.verdicts.get(cluster)? else { return None };
    (!estimate.is_unknown()).then(|| (estimate.replicas, estimate.limit.to_string()))
}

fn why_it_stays(desired: &Desired, after: &Plan, trace: Option<&Trace>) -> String {
    let down = after.clusters.values().filter(|cluster| cluster.observed.status.is_down()).count();
    let failure = trace.and_then(|trace| trace.attempts.last()?.result.as_ref().err());
    match (failure, trace.and_then(|trace| trace.notes.last())) {
        _ if !desired.fleet.failover.enabled => "failover is not enabled in the Fleet".into(),
        _ if down * 2 > after.clusters.len() => "nothing is evicted when most clusters are down at once".into(),
        (Some(failure), _) => failure.to_string(),
        (_, Some(note)) => note.clone(),
        _ => "its policy tolerates a failed cluster".into(),
    }
}

impl fmt::Display for Drill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failing = self.workloads.iter().filter(|workload| workload.outcome <= Fate::Short).count();
        let verdict =
            if self.survived { "survived".into() } else { format!("NOT survived by {}", count(failing, "workload")) };
        writeln!(
            f,
            "{}",
            printable(&format!("Losing {} ({}): {verdict}", self.loss, listed(&Vec::from_iter(&self.clusters))))
        )?;
        let row = |workload: &Outcome| {
            let outcome = match workload.outcome {
                Fate::Lost => "NO COPY LEFT".into(),
                Fate::Short => format!("{} SHORT", workload.missing),
                Fate::Moves => "moves".into(),
                Fate::Reduced => "fewer copies".into(),
            };
            vec![
                workload.template.clone(),
                outcome,
                shown_shares(&workload.before),
                shown_shares(&workload.after),
                workload.reason.clone(),
            ]
        };
        let head = ["WORKLOAD", "OUTCOME", "BEFORE", "AFTER", "WHY"].map(String::from).to_vec();
        match &self.workloads[..] {
            [] => writeln!(f, "  No workload runs there."),
            workloads => {
                write!(f, "{}", table("  ", &[head].into_iter().chain(workloads.iter().map(row)).collect::<Vec<_>>()))
            }
        }
    }
}
