//! How long a push takes to reach two members, with the third healthy and with it hung.

use std::time::Duration;

use anyhow::Result;

use crate::arrivals::Arrivals;
use crate::fleet::Fleet;
use crate::process::signal;
use crate::settings::scaled;
use crate::table::{Row, count, median, spread, times};
use crate::waiting::pause;

/// The kernel still accepts connections for a stopped server, and nothing answers them.
struct Hang(u32);

impl Hang {
    fn begin(server: u32) -> Self {
        signal(server, libc::SIGSTOP);
        Self(server)
    }
}

impl Drop for Hang {
    fn drop(&mut self) {
        signal(self.0, libc::SIGCONT);
    }
}

pub fn measure(fleet: &mut Fleet) -> Result<Vec<Row>> {
    let arrivals = Arrivals::of_deployments(&fleet.members.all[..2])?;
    let third = fleet.members.all[2].process;
    let title = format!("One change to two members, N = {}", count(fleet.workload.apps));
    let mut deliveries = || -> Result<Vec<_>> {
        let mut samples = Vec::new();
        for _ in 0..scaled(30) {
            pause(Duration::from_millis(fastrand::u64(200..400)))?;
            samples.push(fleet.time_change(&arrivals)?);
        }
        Ok(samples)
    };
    let healthy = deliveries()?;
    let _hang = Hang::begin(third);
    let hung = deliveries()?;
    let row = Row::new(title, format!("With the third hung {}; healthy {}", spread(&hung), spread(&healthy)));
    Ok(vec![row.giving(times(median(hung).div_duration_f64(median(healthy))))])
}
