//! What ten times as much of one thing costs `validate`, which loads and plans the whole fleet.

use anyhow::Result;

use crate::repository::Repository;
use crate::settings::{self, scaled};
use crate::table::{Row, count, times};
use crate::usage::{self, Usage};
use crate::workload::Workload;

fn sharing_policies(apps: usize, apps_per_policy: usize) -> Workload {
    Workload { apps_per_policy, ..Workload::on_three_members(apps) }
}

pub fn templates() -> Result<Vec<Row>> {
    compare("templates", [1, 10].map(|factor| sharing_policies(factor * scaled(1000), factor * 10)))
}

pub fn policies() -> Result<Vec<Row>> {
    compare("policies", [20, 2].map(|apps_per_policy| sharing_policies(scaled(4000), apps_per_policy)))
}

/// Both at once, which shows a cost that follows their product.
pub fn apps() -> Result<Vec<Row>> {
    compare("applications", [1, 10].map(|factor| Workload::on_three_members(factor * scaled(1000))))
}

pub fn clusters() -> Result<Vec<Row>> {
    compare("clusters", [1, 10].map(|factor| Workload::everywhere(scaled(1000), factor * scaled(10))))
}

fn validate(what: &str, workload: &Workload) -> Result<(Usage, String)> {
    let templates = 2 * workload.apps;
    let policies = workload.policies();
    let clusters = workload.clusters;
    let repository = Repository::new(&format!("{what}-{templates}-{policies}-{clusters}"), workload.files())?;
    let (usage, _) = usage::of_command(&repository, &settings::get().binary, &["validate"])?;
    Ok((usage, format!("{} templates, {} policies, {clusters} clusters: {usage}", count(templates), count(policies))))
}

fn compare(what: &str, [few, many]: [Workload; 2]) -> Result<Vec<Row>> {
    let (few, few_figures) = validate(what, &few)?;
    let (many, many_figures) = validate(what, &many)?;
    let time = many.wall.div_duration_f64(few.wall);
    let memory = many.peak as f64 / few.peak as f64;
    let row = Row::new(format!("Ten times the {what}"), format!("{few_figures}; {many_figures}")).giving(format!(
        "{} the time, {} the memory",
        times(time),
        times(memory)
    ));
    Ok(vec![row.judged("≤ 12 × each", time <= 12.0 && memory <= 12.0)])
}
