//! Hundreds of members, each with every application.

use anyhow::Result;

use crate::repository::Repository;
use crate::settings::{scaled, scaled_seconds};
use crate::simulation::Simulation;
use crate::stand_in::StandIns;
use crate::table::{Row, count, percent};
use crate::workload::Workload;

pub fn measure() -> Result<Vec<Row>> {
    let workload = Workload::everywhere(scaled(20), scaled(500));
    let repository = Repository::new("many-members", workload.files())?;
    let mut simulation = Simulation::start(repository, StandIns::start(workload.clusters)?, workload.apps, None)?;
    let figures = [
        simulation.first_sync()?,
        simulation.changes(|app, image| workload.app_file(app, image))?,
        // Long enough for one round of every timer: probes, discovery and the renewal of watches.
        format!("{} of a core at rest", percent(simulation.daemon.load_at_rest(scaled_seconds(30))?)),
        simulation.peak_memory()?,
        simulation.restart()?,
    ];
    let title = format!("Simulation: {} members, each with {} applications", count(workload.clusters), workload.apps);
    Ok(vec![Row::new(title, figures.join("; "))])
}
