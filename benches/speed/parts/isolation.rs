//! How long a push takes to reach two members, with the third healthy and with it hung.

use std::time::Duration;

use anyhow::Result;

use crate::fleet::Fleet;
use crate::process::signal;
use crate::settings::scaled;
use crate::sightings::Sightings;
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
    let (sightings, third) = (Sightings::of_deployments(&fleet.members.all[..2])?, fleet.members.all[2].process);
    let title = format!("One change to two members, N = {}", count(fleet.workload.apps));
    let mut deliveries = || -> Result<Vec<_>> {
        let gap = || pause(Duration::from_millis(fastrand::u64(200..400)));
        (0..scaled(30)).map(|_| gap().and_then(|()| fleet.time_change(&sightings))).collect()
    };
    let healthy = deliveries()?;
    let _hang = Hang::begin(third);
    let hung = deliveries()?;
    let row = Row::new(title, format!("With the third hung {}; healthy {}", spread(&hung), spread(&healthy)));
    Ok(vec![row.giving(times(median(hung).div_duration_f64(median(healthy))))])
}
