//! Many releases of one chart, each with its own values and on every member.

use anyhow::Result;

use crate::charts::{chart, release};
use crate::repository::Repository;
use crate::settings::scaled;
use crate::simulation::Simulation;
use crate::stand_in::StandIns;
use crate::table::Row;
use crate::workload::{clusters_file, first_image};

pub fn measure() -> Result<Vec<Row>> {
    let releases = scaled(100);
    let clusters = scaled(20);
    let helm = flotilla_system::programs::locate("helm")?;
    let files = (0..releases).map(|app| release(app, &first_image())).chain(chart()).chain([clusters_file(clusters)]);
    let repository = Repository::new("helm", files)?;
    let mut simulation = Simulation::start(repository, StandIns::start(clusters)?, releases, Some(helm))?;
    let figures =
        [simulation.first_sync()?, simulation.changes(release)?, simulation.peak_memory()?, simulation.restart()?];
    Ok(vec![Row::new(format!("Simulation: {releases} Helm releases on {clusters} clusters"), figures.join("; "))])
}
