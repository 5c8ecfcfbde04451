//! From the moment a push lands until all three members have the new image.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arrivals::Arrivals;
use crate::fleet::{Fleet, Fleets, Size, finished_manifests};
use crate::members::Apply;
use crate::settings::scaled;
use crate::table::{Row, count, median, spread, time};
use crate::waiting::pause_between_changes;
use crate::workload::new_image;

const CHANGES: usize = 15;

fn title(fleet: &Fleet) -> String {
    format!("One image change, N = {}", count(fleet.workload.apps))
}

/// Flotilla and the floor take turns on the same servers.
pub fn against_the_floor(fleets: &mut Fleets) -> Result<Vec<Row>> {
    let fleet = fleets.get(Size::Small)?;
    let mut deployments = floor_deployments(fleet)?;
    let arrivals = Arrivals::of_deployments(&fleet.members.all)?;
    // The first write creates them.
    write_directly(fleet, &mut deployments, &arrivals)?;
    let mut floors = Vec::new();
    let mut pushes = Vec::new();
    for _ in 0..scaled(CHANGES) {
        pause_between_changes()?;
        floors.push(write_directly(fleet, &mut deployments, &arrivals)?);
        pause_between_changes()?;
        pushes.push(fleet.time_change(&arrivals)?);
    }
    fleet.wait_for_status()?;
    let row = Row::new(title(fleet), format!("Flotilla {}; the floor {}", spread(&pushes), spread(&floors)));
    let own = *fleets.small_change.insert(median(pushes));
    Ok(vec![row.at_most(own.div_duration_f64(median(floors)), 3.0, "the floor's write")])
}

pub fn against_the_small_fleet(fleets: &mut Fleets) -> Result<Vec<Row>> {
    let small = fleets.small_change;
    let fleet = fleets.get(Size::Large)?;
    let arrivals = Arrivals::of_deployments(&fleet.members.all)?;
    let mut pushes = Vec::new();
    for _ in 0..scaled(CHANGES) {
        pause_between_changes()?;
        pushes.push(fleet.time_change(&arrivals)?);
    }
    fleet.wait_for_status()?;
    let figures = format!("Flotilla {}, after a first sync of {}", spread(&pushes), time(fleet.first_sync.wall));
    let row = Row::new(title(fleet), figures);
    let other = format!("that at {}", count(Size::Small.workload().apps));
    Ok(vec![match small {
        Some(small) => row.at_most(median(pushes).div_duration_f64(small), 1.5, &other),
        None => row.unjudged(&format!("≤ 1.5 × {other}, which was not measured")),
    }])
}

/// For each member a finished Deployment, under another name and fleet so that Flotilla does not see it.
fn floor_deployments(fleet: &Fleet) -> Result<Vec<Value>> {
    let renamed = |manifests: Vec<Value>| {
        let mut deployment =
            manifests.into_iter().find(|object| object["kind"] == "Deployment").context("no Deployment")?;
        deployment["metadata"]["name"] = "floor".into();
        deployment["metadata"]["labels"]["flotilla.dev/fleet"] = "floor".into();
        Ok(deployment)
    };
    finished_manifests(&fleet.repository)?.into_iter().map(renamed).collect()
}

fn write_directly(fleet: &Fleet, deployments: &mut [Value], arrivals: &Arrivals) -> Result<Duration> {
    let image = new_image();
    for deployment in deployments.iter_mut() {
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.clone().into();
    }
    let applies = deployments.iter().map(|deployment| vec![Apply::of(deployment)]).collect();
    let start = Instant::now();
    fleet.members.apply(applies)?;
    Ok(arrivals.image(&image, || Ok(()))? - start)
}
