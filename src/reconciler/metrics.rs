//! Prometheus metrics. Their labels name clusters at most, never objects.
//!
//! Counters and histograms take each round. Gauges are made from the view at each scrape, so a cluster that has left
//! leaves none behind.

use anyhow::Result;
use flotilla_cluster::applier::SyncAction;
use flotilla_cluster::client::WriteFence;
use flotilla_core::api::cluster::ResourceSummary;
use flotilla_core::api::progress::RolloutState;
use flotilla_core::problem::Severity;
use flotilla_core::published::Status;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounterVec, Opts, Registry, TextEncoder, exponential_buckets,
};

use super::round::{Round, Snapshot};
use super::view::View;

pub struct Metrics {
    registry: Registry,
    /// Open while this replica leads.
    fence: WriteFence,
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
    pub(super) fn new(fence: WriteFence) -> Result<Self> {
        let registry = registry()?;
        let counter = |name: &str, help: &str, labels: &[&str]| -> Result<_> {
            let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counter.clone()))?;
            Ok(counter)
        };
        let histogram = |name: &str, help: &str, first, count| -> Result<_> {
            let histogram =
                Histogram::with_opts(HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?))?;
            registry.register(Box::new(histogram.clone()))?;
            Ok(histogram)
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
            fence,
        })
    }

    pub(super) fn count(&self, round: &Round) {
        if let Some(duration) = round.full_plan_duration {
            self.scheduling.observe(duration.as_secs_f64());
        }
        // A series that starts above zero shows no increase, so each is created at zero.
        for cluster in round.snapshot.members.keys().map(String::as_str) {
            let evictions = round.evictions.get(cluster).map_or(0, Vec::len);
            self.evictions.with_label_values(&[cluster]).inc_by(evictions as u64);
            self.prunes.with_label_values(&[cluster]).inc_by(0);
            self.repairs.with_label_values(&[cluster]).inc_by(0);
            for result in ["success", "failure"] {
                self.applies.with_label_values(&[cluster, result]).inc_by(0);
                self.notifications.with_label_values(&[result]).inc_by(0);
            }
        }
        for event in &round.sync_events {
            let cluster = event.cluster.as_str();
            let counter = match event.kind {
                SyncAction::Created | SyncAction::Updated => self.applies.with_label_values(&[cluster, "success"]),
                SyncAction::Failed => self.applies.with_label_values(&[cluster, "failure"]),
                SyncAction::Removed => self.prunes.with_label_values(&[cluster]),
                SyncAction::Repairing(_) => self.repairs.with_label_values(&[cluster]),
            };
            counter.inc();
        }
    }

    /// The answer to a scrape.
    pub fn text(&self, view: &View) -> Result<String> {
        let gauges = Gauges(registry()?);
        let is_leader = self.fence.is_open();
        gauges.single("leader", "Whether this replica is the one that deploys.", is_leader.into())?;
        let mut families = Vec::new();
        // A standby knows nothing of the fleet, and its zeros would raise alerts.
        if is_leader {
            gauges.add_fleet(&view.status)?;
            if let Some(snapshot) = &view.snapshot {
                gauges.add_clusters(snapshot)?;
            }
            families = self.registry.gather();
        }
        families.extend(gauges.0.gather());
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }
}

/// The gauges of one scrape.
struct Gauges(Registry);

impl Gauges {
    fn labelled(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    }

    fn single(&self, name: &str, help: &str, value: f64) -> Result<()> {
        let gauge = Gauge::new(name, help)?;
        gauge.set(value);
        Ok(self.0.register(Box::new(gauge))?)
    }

    fn add_fleet(&self, status: &Status) -> Result<()> {
        let summary = &status.summary;
        let unhealthy = status.unhealthy().count();
        self.single("synced", "Whether all of the commit in force is applied.", summary.synced.into())?;
        self.single("healthy", "Whether all of the commit in force is applied and healthy.", summary.healthy.into())?;
        self.single("unhealthy_objects", "Applied objects that are not healthy.", unhealthy as f64)?;
        self.single("templates", "Templates that have a binding.", status.bindings.len() as f64)?;

        let problems = self.labelled("problems", "Problems in the status.", &["severity"])?;
        for (label, severity) in [("error", Severity::Error), ("warning", Severity::Warning)] {
            let count = summary.problems.iter().filter(|problem| problem.severity == severity).count();
            problems.with_label_values(&[label]).set(count as f64);
        }

        let rollouts = self.labelled("rollouts", "Rollouts that are not complete.", &["state"])?;
        for label in ["stopped", "awaiting_promotion", "under_way"] {
            rollouts.with_label_values(&[label]).set(0.0);
        }
        for rollout in summary.rollouts.values() {
            let label = match rollout.state {
                RolloutState::Complete => continue,
                state if state.is_stopped() => "stopped",
                RolloutState::AwaitingPromotion => "awaiting_promotion",
                _ => "under_way",
            };
            rollouts.with_label_values(&[label]).inc();
        }
        Ok(())
    }

    fn add_clusters(&self, snapshot: &Snapshot) -> Result<()> {
        let ready = self.labelled("cluster_ready", "Whether the cluster is ready.", &["cluster"])?;
        let queued = self.labelled("queue_depth", "Objects that are due or being written.", &["cluster"])?;
        let held = self.labelled("held_prunes", "Deletions that wait for approval.", &["cluster"])?;
        let by_state = ["cluster", "state"];
        let cpu = self.labelled("cluster_cpu_cores", "CPU as published for scheduling.", &by_state)?;
        let memory = self.labelled("cluster_memory_bytes", "Memory as published for scheduling.", &by_state)?;
        for (name, planned) in &snapshot.plan.clusters {
            let name = name.as_str();
            let status = &planned.observed.status;
            let (_, report) = &snapshot.members[name];
            let is_ready = status.condition("Ready").is_some_and(|ready| ready.holds());
            ready.with_label_values(&[name]).set(is_ready.into());
            queued.with_label_values(&[name]).set(report.queued as f64);
            held.with_label_values(&[name]).set(planned.held_deletions().count() as f64);
            let Some(ResourceSummary { allocatable, allocated, .. }) = &status.capacity.resource_summary else {
                continue;
            };
            for (state, resources) in [("allocatable", allocatable), ("allocated", allocated)] {
                let amount = |resource: &str| resources.get(resource).map_or(0.0, |amount| amount.as_f64());
                cpu.with_label_values(&[name, state]).set(amount("cpu"));
                memory.with_label_values(&[name, state]).set(amount("memory"));
            }
        }
        Ok(())
    }
}
