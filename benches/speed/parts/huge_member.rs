//! One member of the largest size that Kubernetes supports, beside two empty ones.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::other_people::{NAMESPACE, node, pod, pod_name};
use crate::repository::Repository;
use crate::settings::{scaled, scaled_seconds};
use crate::simulation::Simulation;
use crate::stand_in::StandIns;
use crate::table::{Row, count, percent, time};
use crate::waiting::{GLANCE, at_intervals};
use crate::workload::Workload;

const REPLACEMENTS_A_SECOND: u32 = 50;

pub fn measure() -> Result<Vec<Row>> {
    let (nodes, pods, workload) = (scaled(5000), scaled(150_000), Workload::on_three_members(scaled(100)));
    let (repository, stand_ins) = (Repository::new("huge-member", workload.files())?, StandIns::start(3)?);
    let huge = stand_ins.members[0].clone();
    (0..nodes).for_each(|index| drop(huge.put("nodes", node(index))));
    (0..pods).for_each(|serial| drop(huge.put("pods", pod(serial, nodes))));
    let mut simulation = Simulation::start(repository, stand_ins, workload.apps, None)?;
    let first_sync = simulation.first_sync()?;
    simulation.daemon.until("its capacity is known", GLANCE, |daemon| {
        Ok(daemon.get("/metrics")?.contains("flotilla_cluster_cpu_cores{cluster=\"member1\""))
    })?;
    let observed = format!("synced with its capacity known after {}", time(simulation.daemon.started.elapsed()));
    let changes = simulation.changes(|app, image| workload.app_file(app, image))?;
    let (length, mut tips, mut oldest) = (scaled_seconds(45), BTreeSet::new(), 0);
    let load = simulation.daemon.load_during(|| {
        at_intervals(Duration::from_secs(1) / REPLACEMENTS_A_SECOND, length, || {
            tips.insert(simulation.repository.status_tip());
            huge.put("pods", pod(oldest + pods, nodes));
            huge.delete("pods", NAMESPACE, &pod_name(oldest));
            oldest += 1;
            Ok(())
        })
    })?;
    let (load, commits, seconds) = (percent(load), tips.len() - 1, length.as_secs());
    let churn =
        format!("{load} of a core and {commits} commits while {} pods are replaced in {seconds} s", count(oldest));
    let figures = [first_sync, observed, changes, churn, simulation.peak_memory()?];
    let title = format!("Simulation: a member with {} nodes and {} pods", count(nodes), count(pods));
    Ok(vec![Row::new(title, figures.join("; "))])
}
