//! One member of the largest size that Kubernetes supports, beside two empty ones.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::repository::Repository;
use crate::settings::{scaled, scaled_seconds};
use crate::simulation::Simulation;
use crate::stand_in::StandIns;
use crate::table::{Row, count, percent, time};
use crate::unmanaged::{NAMESPACE, node, pod, pod_name};
use crate::waiting::{POLL_INTERVAL, at_intervals};
use crate::workload::Workload;

const REPLACEMENTS_PER_SECOND: u32 = 50;

pub fn measure() -> Result<Vec<Row>> {
    let nodes = scaled(5000);
    let pods = scaled(150_000);
    let workload = Workload::on_three_members(scaled(100));
    let repository = Repository::new("huge-member", workload.files())?;
    let stand_ins = StandIns::start(3)?;
    let huge = stand_ins.members[0].clone();
    for index in 0..nodes {
        huge.put("nodes", node(index));
    }
    for serial in 0..pods {
        huge.put("pods", pod(serial, nodes));
    }
    let mut simulation = Simulation::start(repository, stand_ins, workload.apps, None)?;
    let first_sync = simulation.first_sync()?;
    simulation.daemon.until("its capacity is known", POLL_INTERVAL, |daemon| {
        Ok(daemon.get("/metrics")?.contains("flotilla_cluster_cpu_cores{cluster=\"member1\""))
    })?;
    let observed = format!("synced with its capacity known after {}", time(simulation.daemon.started.elapsed()));
    let changes = simulation.changes(|app, image| workload.app_file(app, image))?;
    let length = scaled_seconds(45);
    let mut tips = BTreeSet::new();
    let mut oldest = 0;
    let load = simulation.daemon.load_during(|| {
        at_intervals(Duration::from_secs(1) / REPLACEMENTS_PER_SECOND, length, || {
            tips.insert(simulation.repository.status_tip());
            huge.put("pods", pod(oldest + pods, nodes));
            huge.delete("pods", NAMESPACE, &pod_name(oldest));
            oldest += 1;
            Ok(())
        })
    })?;
    let load = percent(load);
    let commits = tips.len() - 1;
    let seconds = length.as_secs();
    let churn =
        format!("{load} of a core and {commits} commits while {} pods are replaced in {seconds} s", count(oldest));
    let figures = [first_sync, observed, changes, churn, simulation.peak_memory()?];
    let title = format!("Simulation: a member with {} nodes and {} pods", count(nodes), count(pods));
    Ok(vec![Row::new(title, figures.join("; "))])
}
