//! `plan` of a one-file change, against `validate` of the same repository.

use anyhow::{Result, ensure};

use crate::repository::Repository;
use crate::settings::{self, scaled};
use crate::table::{MIB, Row, count, times};
use crate::usage;
use crate::workload::{Placement, Workload, new_image};

pub fn divided() -> Result<Vec<Row>> {
    measure(Placement::Divided, "three")
}

pub fn everywhere() -> Result<Vec<Row>> {
    measure(Placement::Everywhere, "all")
}

fn measure(placement: Placement, how_many: &str) -> Result<Vec<Row>> {
    let workload = Workload { placement, ..Workload::everywhere(scaled(5000), scaled(100)) };
    let repository = Repository::new(&format!("plan-on-{how_many}"), workload.files())?;
    let image = new_image();
    repository.git(&["switch", "--create", "change"])?;
    repository.write(&workload.app_file(workload.any_app(), &image))?;
    repository.commit("Change one image")?;
    let (validate, _) = usage::of_command(&repository, &settings::get().binary, &["validate"])?;
    let (plan, printed) = usage::of_command(&repository, &settings::get().binary, &["plan", "--base", "main"])?;
    ensure!(printed.contains(&image), "the plan does not show the change");
    let templates = count(2 * workload.apps);
    let clusters = workload.clusters;
    let row = Row::new(
        format!("`plan` of a one-file change, {templates} templates, each on {how_many} of {clusters} clusters"),
        format!("`plan` {plan}; `validate` {validate}"),
    );
    let ratio = plan.wall.div_duration_f64(validate.wall);
    Ok(vec![row.giving(times(ratio)).judged("≤ 3 × `validate`, in ≤ 1 GiB", ratio <= 3.0 && plan.peak <= 1024 * MIB)])
}
