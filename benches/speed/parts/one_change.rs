//! From the moment a push lands until all three members have the new image.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::fleet::{Fleet, Fleets, Size, finished_manifests};
use crate::members::Apply;
use crate::settings::scaled;
use crate::sightings::Sightings;
use crate::table::{Row, count, median, spread, time};
use crate::waiting::pause_as_people_do;
use crate::workload::new_image;

const CHANGES: usize = 15;

fn title(fleet: &Fleet) -> String {
    format!("One image change, N = {}", count(fleet.workload.apps))
}

/// The two take turns on the same servers.
pub fn against_the_floor(fleets: &mut Fleets) -> Result<Vec<Row>> {
    let fleet = fleets.get(Size::Small)?;
    let (mut twins, sightings) = (twins(fleet)?, Sightings::of_deployments(&fleet.members.all)?);
    // The first write creates them.
    write_directly(fleet, &mut twins, &sightings)?;
    let (mut floors, mut pushes) = (Vec::new(), Vec::new());
    for _ in 0..scaled(CHANGES) {
        pause_as_people_do()?;
        floors.push(write_directly(fleet, &mut twins, &sightings)?);
        pause_as_people_do()?;
        pushes.push(fleet.time_change(&sightings)?);
    }
    fleet.wait_for_status()?;
    let row = Row::new(title(fleet), format!("Flotilla {}; the floor {}", spread(&pushes), spread(&floors)));
    let own = *fleets.small_change.insert(median(pushes));
    Ok(vec![row.at_most(own.div_duration_f64(median(floors)), 3.0, "the floor's write")])
}

pub fn against_the_small_fleet(fleets: &mut Fleets) -> Result<Vec<Row>> {
    let (small, fleet) = (fleets.small_change, fleets.get(Size::Large)?);
    let sightings = Sightings::of_deployments(&fleet.members.all)?;
    let pushes = (0..scaled(CHANGES)).map(|_| pause_as_people_do().and_then(|()| fleet.time_change(&sightings)));
    let pushes = pushes.collect::<Result<Vec<_>>>()?;
    fleet.wait_for_status()?;
    let figures = format!("Flotilla {}, after a first sync of {}", spread(&pushes), time(fleet.first_sync.wall));
    let (row, other) = (Row::new(title(fleet), figures), format!("that at {}", count(Size::Small.workload().apps)));
    Ok(vec![match small {
        Some(small) => row.at_most(median(pushes).div_duration_f64(small), 1.5, &other),
        None => row.unjudged(&format!("≤ 1.5 × {other}, which was not measured")),
    }])
}

/// For each member a finished Deployment, under another name and fleet so that Flotilla does not see it.
fn twins(fleet: &Fleet) -> Result<Vec<Value>> {
    let twin = |manifests: Vec<Value>| {
        let mut twin = manifests.into_iter().find(|object| object["kind"] == "Deployment").context("no Deployment")?;
        twin["metadata"]["name"] = "floor".into();
        twin["metadata"]["labels"]["flotilla.dev/fleet"] = "floor".into();
        Ok(twin)
    };
    finished_manifests(&fleet.repository)?.into_iter().map(twin).collect()
}

fn write_directly(fleet: &Fleet, twins: &mut [Value], sightings: &Sightings) -> Result<Duration> {
    let image = new_image();
    twins.iter_mut().for_each(|twin| twin["spec"]["template"]["spec"]["containers"][0]["image"] = image.clone().into());
    let (applies, start) = (twins.iter().map(|twin| vec![Apply::of(twin)]).collect(), Instant::now());
    fleet.members.apply(applies)?;
    Ok(sightings.image(&image, || Ok(()))? - start)
}
