//! `render` against `kustomize build` of an overlay for each member.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::fleet::Size;
use crate::repository::{File, Repository};
use crate::table::{Row, count, time, times};
use crate::workload::{WEIGHTS, Workload, cluster_name, first_image};
use crate::{baselines, settings, usage};

pub fn measure() -> Result<Vec<Row>> {
    let workload = Size::Small.workload();
    let kustomize = baselines::pinned("kustomize")?;
    let repository = Repository::new("render", workload.files())?;
    let (own, rendered) = usage::of_command(&repository, &settings::get().binary, &["render"])?;
    let overlays = Repository::new("overlays", overlays(&workload))?;
    let mut built = String::new();
    let mut theirs = Duration::ZERO;
    for member in (0..3).map(cluster_name) {
        let (usage, printed) = usage::of_one_run(&overlays, &kustomize, &["build", &member])?;
        theirs += usage.wall;
        built += &printed;
    }
    let mut expected_lines = WEIGHTS.map(|replicas| format!("\n  replicas: {replicas}\n")).to_vec();
    expected_lines.push("\nkind: ConfigMap\n".into());
    for line in expected_lines {
        let counts = [&rendered, &built].map(|output| output.matches(line.as_str()).count());
        ensure!(counts[0] == counts[1] && counts[0] >= workload.apps, "the outputs differ in `{}`", line.trim());
    }
    let ratio = theirs.div_duration_f64(own.wall);
    let row = Row::new(
        format!("`render`, N = {}", count(workload.apps)),
        format!("Flotilla {own}; `kustomize build` of three overlays {}", time(theirs)),
    );
    Ok(vec![row.giving(times(ratio)).judged("≥ 20 × faster", ratio >= 20.0)])
}

/// One base of the same templates. Each overlay adds the fleet's label, and sets the replicas by a single patch.
fn overlays(workload: &Workload) -> Vec<File> {
    let mut files: Vec<_> = (0..workload.apps).map(|app| workload.file_without_policy(app, &first_image())).collect();
    let resources: String =
        files.iter().map(|file| format!("  - {}\n", file.path.trim_start_matches("apps/"))).collect();
    files.push(File { path: "apps/kustomization.yaml".into(), text: format!("resources:\n{resources}") });
    files.extend(WEIGHTS.iter().enumerate().map(|(index, replicas)| File {
        path: format!("{}/kustomization.yaml", cluster_name(index)),
        text: format!(
            "resources: [../apps]
labels:
  - pairs: {{flotilla.dev/fleet: default}}
patches:
  - target: {{kind: Deployment}}
    patch: |-
      - {{op: replace, path: /spec/replicas, value: {replicas}}}
"
        ),
    }));
    files
}
