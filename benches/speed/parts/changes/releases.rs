//! A change to the one Helm release in the fleet, and what Helm alone takes to render it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::session::Session;
use crate::arrivals::ADDED;
use crate::charts::{CHART_FOLDER, chart, release};
use crate::workload::{app_name, first_image, namespace_of, new_image};

pub fn add(session: &mut Session) -> Result<()> {
    for file in chart() {
        session.fleet.repository.write(&file)?;
        session.push(&file)?;
    }
    let app = session.added.release;
    session.push(&release(app, &first_image()))?;
    session.both_kinds_seen(&[ADDED, &app_name(app)]).map(drop)
}

pub fn change(session: &mut Session) -> Result<Duration> {
    let image = new_image();
    let landed = session.push(&release(session.added.release, &image))?;
    Ok(session.deployments_seen(&[&image])? - landed)
}

pub fn render(session: &mut Session) -> Result<Duration> {
    let app = session.added.release;
    let mut command = session.fleet.repository.command(flotilla_system::programs::locate("helm")?);
    command.args(["template", &app_name(app), CHART_FOLDER, "--namespace", &namespace_of(app)]);
    command.arg(format!("--set=image={}", new_image()));
    session.wait_until_quiet()?;
    let start = Instant::now();
    let output = command.output()?;
    ensure!(output.status.success(), "helm: {}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}
