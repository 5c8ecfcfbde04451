//! Each kind of change in the large fleet, against an image change in the same run.

mod edits;
mod guarded;
mod releases;
mod session;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::fleet::Fleet;
use crate::table::{Row, count, median, spread, times};
use session::Session;

const ROUNDS: usize = 15;
/// A removal, a replica count, a policy and an override each use one up.
const FRESH_APPS_IN_A_ROUND: usize = 4;
/// For the two measures that cannot take turns with the others.
const SAMPLES_IN_A_ROW: usize = 11;
/// From the part's start. A slow Flotilla gives fewer samples, so that the part takes under three minutes.
const END_OF_ROUNDS: Duration = Duration::from_secs(90);
const END_OF_PART: Duration = Duration::from_secs(150);
/// How many times as long as an image change any other may take.
const LIMIT: f64 = 2.0;

const IMAGE: &str = "An image change";
const RELEASE: &str = "One Helm release";
const RENDER: &str = "The release's own render";

type Measure = (&'static str, fn(&mut Session) -> Result<Duration>);

const MEASURES: [Measure; 12] = [
    (IMAGE, edits::image),
    ("A new file", edits::new_file),
    ("A removed file", edits::removed_file),
    ("A replica count", edits::replica_count),
    ("A policy", edits::policy),
    ("An override", edits::new_override),
    ("A ConfigMap that a workload depends on", edits::dependency),
    ("A staged rollout's next step", guarded::rollout_step),
    ("An image change while a deletion is held", guarded::image_while_held),
    ("An image change while another namespace is frozen", guarded::image_beside_freeze),
    (RELEASE, releases::change),
    (RENDER, releases::render),
];

type Samples = BTreeMap<&'static str, Vec<Duration>>;

/// Leaves the fleet frozen and with other applications, so no later part can use it.
pub fn measure(fleet: &mut Fleet) -> Result<Vec<Row>> {
    let start = Instant::now();
    let apps = count(fleet.workload.apps);
    let mut session = Session::begin(fleet)?;
    // If a mere rollout policy or release slowed every change, the ratios alone would hide it.
    let plain = (0..SAMPLES_IN_A_ROW).map(|_| edits::image(&mut session)).collect::<Result<Vec<_>>>()?;
    edits::add_dependent_app(&mut session)?;
    guarded::add_apps(&mut session)?;
    releases::add(&mut session)?;
    let samples = take_turns(&mut session, start + END_OF_ROUNDS)?;
    let frozen = during_member_freeze(&mut session, start + END_OF_PART).context("the freeze of a member")?;

    let image = median(samples[IMAGE].iter().copied());
    let mut rows = Vec::new();
    for (name, _) in MEASURES {
        let title = format!("{name}, N = {apps}");
        let own = &samples[name];
        match name {
            IMAGE => {
                let figures = format!("{}; with no rollout or release in the fleet {}", spread(own), spread(&plain));
                rows.push(Row::new(title, figures));
            }
            RELEASE => rows.push(release_row(title, own, &samples[RENDER], image)),
            RENDER => {}
            _ => rows.push(compared(title, own, image)),
        }
    }
    rows.push(compared(format!("An image change while one member is frozen, N = {apps}"), &frozen, image));
    Ok(rows)
}

/// Each round has a new order, so that neither drift nor the change before it favours one kind.
fn take_turns(session: &mut Session, end: Instant) -> Result<Samples> {
    let mut samples = Samples::new();
    let mut order = MEASURES;
    let rounds = ROUNDS.min(session.fresh_apps_left() / FRESH_APPS_IN_A_ROUND);
    for round in 0..rounds {
        fastrand::shuffle(&mut order);
        for (name, measure) in order {
            if round > 0 && Instant::now() > end {
                return Ok(samples);
            }
            samples.entry(name).or_default().push(measure(session).context(name)?);
        }
    }
    Ok(samples)
}

/// This freeze puts every template into one rollout, which is too much work to begin and end in each round.
fn during_member_freeze(session: &mut Session, end: Instant) -> Result<Vec<Duration>> {
    guarded::freeze_first_member(session)?;
    let mut samples = vec![guarded::image_past_frozen_member(session)?];
    while samples.len() < SAMPLES_IN_A_ROW && Instant::now() < end {
        samples.push(guarded::image_past_frozen_member(session)?);
    }
    Ok(samples)
}

fn compared(title: String, samples: &[Duration], image: Duration) -> Row {
    let ratio = median(samples.iter().copied()).div_duration_f64(image);
    Row::new(title, spread(samples)).at_most(ratio, LIMIT, "an image change")
}

fn release_row(title: String, changes: &[Duration], renders: &[Duration], image: Duration) -> Row {
    let change = median(changes.iter().copied());
    let render = median(renders.iter().copied());
    let ratio = change.saturating_sub(render).div_duration_f64(image);
    Row::new(title, format!("{}; its render {}", spread(changes), spread(renders)))
        .giving(format!("{}; without the render {}", times(change.div_duration_f64(image)), times(ratio)))
        .judged(&format!("≤ {LIMIT} × an image change, plus its render"), ratio <= LIMIT)
}
