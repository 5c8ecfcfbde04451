//! The most memory that a fleet's reconciler has held so far.

use anyhow::Result;

use crate::fleet::Fleet;
use crate::table::{MIB, Row, count, size};

pub fn measure(fleet: &mut Fleet, limit_in_mib: u64) -> Result<Vec<Row>> {
    let peak = fleet.daemon.peak_memory()?;
    let row = Row::new(
        format!("Peak memory, N = {}", count(fleet.workload.apps)),
        format!("Over the first sync and {} changes", count(fleet.changes)),
    );
    Ok(vec![row.giving(size(peak)).judged(&format!("≤ {limit_in_mib} MiB"), peak <= limit_in_mib * MIB)])
}
