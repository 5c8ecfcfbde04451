//! Stopping and starting on a converged fleet, with the state folder kept.

use anyhow::Result;

use crate::daemon::Daemon;
use crate::fleet::Fleet;
use crate::settings::scaled_seconds;
use crate::table::{Row, count, percent, size, time};
use crate::waiting::pause;

pub fn measure(fleet: &mut Fleet) -> Result<Vec<Row>> {
    fleet.wait_for_status()?;
    let before = fleet.members.writes()?;
    let tip = fleet.repository.status_tip();
    fleet.daemon.stop()?;
    fleet.daemon = Daemon::start(&fleet.repository, &fleet.members.kubeconfig(), None)?;
    let ready = fleet.daemon.wait_until_ready()?;
    // A write that comes late counts too.
    pause(scaled_seconds(10))?;
    let writes = fleet.members.writes()?.since(&before);
    let share = ready.div_duration_f64(fleet.first_sync.wall);
    let figures = format!(
        "Ready in {}; the first sync {}; {writes}; status {}; peak {}",
        time(ready),
        time(fleet.first_sync.wall),
        if fleet.repository.status_tip() == tip { "unchanged" } else { "committed again" },
        size(fleet.daemon.peak_memory()?),
    );
    let row = Row::new(format!("Restart on a converged fleet, N = {}", count(fleet.workload.apps)), figures);
    Ok(vec![row.giving(percent(share)).judged("No writes; ≤ 20% of the first sync", writes.are_none() && share <= 0.2)])
}
