//! The parts of the benchmark, in the order that lets the most of them share a fleet.

mod changes;
mod dashboard;
mod first_sync;
mod helm;
mod helm_runs;
mod huge_member;
mod idle;
mod isolation;
mod long_run;
mod many_members;
mod memory;
mod one_change;
mod plan;
mod render;
mod restart;
mod scaling;
mod status_branch;

use anyhow::Result;

use crate::fleet::Fleets;
use crate::fleet::Size::{Large, Small};
use crate::table::Row;

pub type Part = (&'static str, fn(&mut Fleets) -> Result<Vec<Row>>);

pub const PARTS: &[Part] = &[
    ("first-sync", first_sync::measure),
    ("one-change-small", one_change::against_the_floor),
    ("memory-small", |fleets| memory::measure(fleets.get(Small)?, 100)),
    ("restart", |fleets| restart::measure(fleets.get(Small)?)),
    ("idle", |fleets| idle::measure(fleets.get(Small)?)),
    ("isolation", |fleets| isolation::measure(fleets.get(Small)?)),
    ("one-change-large", one_change::against_the_small_fleet),
    ("status-branch", |fleets| status_branch::measure(fleets.get(Large)?)),
    ("memory-large", |fleets| memory::measure(fleets.get(Large)?, 500)),
    ("dashboard", |fleets| dashboard::pages(fleets.get(Large)?)),
    ("search", |fleets| dashboard::search(fleets.get(Large)?)),
    // The last to use the large fleet, which it alters.
    ("changes", |fleets| changes::measure(fleets.get(Large)?)),
    ("render", |fleets| fleets.without(render::measure)),
    ("plan-divided", |fleets| fleets.without(plan::divided)),
    ("plan-everywhere", |fleets| fleets.without(plan::everywhere)),
    ("scaling-templates", |fleets| fleets.without(scaling::templates)),
    ("scaling-policies", |fleets| fleets.without(scaling::policies)),
    ("scaling-apps", |fleets| fleets.without(scaling::apps)),
    ("scaling-clusters", |fleets| fleets.without(scaling::clusters)),
    ("helm", |fleets| fleets.without(helm::measure)),
    ("helm-runs", |fleets| fleets.without(helm_runs::measure)),
    ("huge-member", |fleets| fleets.without(huge_member::measure)),
    ("many-members", |fleets| fleets.without(many_members::measure)),
    ("long-run", |fleets| fleets.without(long_run::measure)),
];
