//! Prometheus metrics. Their labels name clusters at most, never objects.

use anyhow::Result;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounterVec, Opts, Registry, TextEncoder, exponential_buckets,
};

use super::{Round, View};
use crate::api::cluster::ResourceSummary;
use crate::api::problem::Severity;
use crate::api::progress::RolloutState;
use crate::member::{DeedKind, Gate};

pub struct Metrics {
    registry: Registry,
    gate: Gate,
    pub(super) commit_to_applied: Histogram,
    scheduling: Histogram,
    applies: IntCounterVec,
    prunes: IntCounterVec,
    repairs: IntCounterVec,
    evictions: IntCounterVec,
    pub(super) notifications: IntCounterVec,
    pub last_fetch: Gauge,
}

fn registry() -> Result<Registry> {
    Ok(Registry::new_custom(Some("flotilla".into()), None)?)
}

impl Metrics {
    pub(super) fn new(gate: Gate) -> Result<Self> {
        let registry = registry()?;
        let counter = |name: &str, help: &str, labels: &[&str]| -> Result<_> {
            let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
            Ok(registry.register(Box::new(counter.clone())).map(|()| counter)?)
        };
        let histogram = |name: &str, help: &str, first, count| -> Result<_> {
            let histogram =
                Histogram::with_opts(HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?))?;
            Ok(registry.register(Box::new(histogram.clone())).map(|()| histogram)?)
        };
        let last_fetch = Gauge::new("last_fetch_timestamp_seconds", "When the repository was last read.")?;
        registry.register(Box::new(last_fetch.clone()))?;
        Ok(Self {
            commit_to_applied: histogram(
                "commit_to_applied_seconds",
                "From a commit's fetch until all of it is applied.",
                0.125,
                16,
            )?,
            scheduling: histogram(
                "scheduling_duration_seconds",
                "How long planning the whole fleet takes.",
                0.001,
                15,
            )?,
            applies: counter("applies_total", "Objects written, and attempts that failed.", &["cluster", "result"])?,
            prunes: counter("prunes_total", "Objects deleted or let go.", &["cluster"])?,
            repairs: counter("drift_repairs_total", "Changes by others that were undone.", &["cluster"])?,
            evictions: counter("evictions_total", "Templates moved off a cluster.", &["cluster"])?,
            notifications: counter("notifications_total", "Notifications sent or given up.", &["result"])?,
            last_fetch,
            registry,
            gate,
        })
    }

    pub(super) fn count(&self, round: &Round) {
        round.planning.inspect(|took| self.scheduling.observe(took.as_secs_f64()));
        // A series that starts above zero shows no increase.
        for cluster in round.snapshot.members.keys().map(String::as_str) {
            self.evictions
                .with_label_values(&[cluster])
                .inc_by(round.evictions.get(cluster).map_or(0, Vec::len) as u64);
            [&self.prunes, &self.repairs].iter().for_each(|counter| counter.with_label_values(&[cluster]).inc_by(0));
            for result in ["success", "failure"] {
                self.applies.with_label_values(&[cluster, result]).inc_by(0);
                self.notifications.with_label_values(&[result]).inc_by(0);
            }
        }
        for deed in &round.deeds {
            let cluster = deed.cluster.as_str();
            match deed.kind {
                DeedKind::Created | DeedKind::Updated => self.applies.with_label_values(&[cluster, "success"]).inc(),
                DeedKind::Failed => self.applies.with_label_values(&[cluster, "failure"]).inc(),
                DeedKind::Removed => self.prunes.with_label_values(&[cluster]).inc(),
                DeedKind::Repairing(_) => self.repairs.with_label_values(&[cluster]).inc(),
            }
        }
    }

    /// Gauges are made at each scrape, so a cluster that has left leaves none behind.
    pub fn text(&self, view: &View) -> Result<String> {
        let (gauges, summary) = (registry()?, &view.status.summary);
        let gauge = |name: &str, help: &str, labels: &[&str]| -> Result<_> {
            let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
            gauges.register(Box::new(gauge.clone()))?;
            Ok(move |values: &[&str], value: f64| gauge.with_label_values(values).add(value))
        };
        gauge("leader", "Whether this replica is the one that deploys.", &[])?(&[], self.gate.is_open().into());
        // A standby knows nothing of the fleet, and its zeros would raise alerts.
        if !self.gate.is_open() {
            return Ok(TextEncoder::new().encode_to_string(&gauges.gather())?);
        }
        gauge("synced", "Whether all of the commit in force is applied.", &[])?(&[], summary.synced.into());
        gauge("healthy", "Whether all of the commit in force is applied and healthy.", &[])?(
            &[],
            summary.healthy.into(),
        );
        gauge("unhealthy_objects", "Applied objects that are not healthy.", &[])?(
            &[],
            view.status.unhealthy().count() as f64,
        );
        gauge("templates", "Templates that have a binding.", &[])?(&[], view.status.bindings.len() as f64);
        let problems = gauge("problems", "Problems in the status.", &["severity"])?;
        for (name, severity) in [("error", Severity::Error), ("warning", Severity::Warning)] {
            problems(&[name], summary.problems.iter().filter(|problem| problem.severity == severity).count() as f64);
        }
        let rollouts = gauge("rollouts", "Rollouts that are not complete.", &["state"])?;
        ["stopped", "awaiting_promotion", "under_way"].into_iter().for_each(|state| rollouts(&[state], 0.0));
        for rollout in summary.rollouts.values().filter(|rollout| rollout.state != RolloutState::Complete) {
            let state = match rollout.state {
                state if state.is_stopped() => "stopped",
                RolloutState::AwaitingPromotion => "awaiting_promotion",
                _ => "under_way",
            };
            rollouts(&[state], 1.0);
        }
        let ready = gauge("cluster_ready", "Whether the cluster is ready.", &["cluster"])?;
        let queued = gauge("queue_depth", "Objects that are due or being written.", &["cluster"])?;
        let held = gauge("held_prunes", "Deletions that wait for approval.", &["cluster"])?;
        let cpu = gauge("cluster_cpu_cores", "CPU as published for scheduling.", &["cluster", "state"])?;
        let memory = gauge("cluster_memory_bytes", "Memory as published for scheduling.", &["cluster", "state"])?;
        for (snapshot, (name, planned)) in
            view.snapshot.iter().flat_map(|snapshot| snapshot.plan.clusters.iter().map(move |each| (snapshot, each)))
        {
            let status = &planned.observed.status;
            ready(&[name], status.condition("Ready").is_some_and(|ready| ready.holds()).into());
            queued(&[name], snapshot.members[name].1.queued as f64);
            held(&[name], planned.held.len() as f64);
            let Some(ResourceSummary { allocatable, allocated, .. }) = &status.capacity.resource_summary else {
                continue;
            };
            for (state, resources) in [("allocatable", allocatable), ("allocated", allocated)] {
                cpu(&[name, state], resources.get("cpu").map_or(0.0, |amount| amount.as_f64()));
                memory(&[name, state], resources.get("memory").map_or(0.0, |amount| amount.as_f64()));
            }
        }
        Ok(TextEncoder::new().encode_to_string(&[self.registry.gather(), gauges.gather()].concat())?)
    }
}
