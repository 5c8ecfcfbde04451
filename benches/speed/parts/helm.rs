//! Many releases of one chart, each with its own values and on every member.

use anyhow::Result;

use crate::repository::{File, Repository};
use crate::settings::scaled;
use crate::simulation::Simulation;
use crate::stand_in::StandIns;
use crate::table::Row;
use crate::workload::{app_name, clusters_file, first_image, namespace_of, templates};

pub fn measure() -> Result<Vec<Row>> {
    let releases = scaled(100);
    let clusters = scaled(20);
    let helm = flotilla_system::programs::locate("helm")?;
    let files = (0..releases).map(|app| release(app, &first_image())).chain(chart()).chain([clusters_file(clusters)]);
    let repository = Repository::new("helm", files)?;
    let mut simulation = Simulation::start(repository, StandIns::start(clusters)?, releases, Some(helm))?;
    let figures =
        [simulation.first_sync()?, simulation.changes(release)?, simulation.peak_memory()?, simulation.restart()?];
    Ok(vec![Row::new(format!("Simulation: {releases} Helm releases on {clusters} clusters"), figures.join("; "))])
}

fn chart() -> [File; 2] {
    let objects = templates("{{ .Release.Name }}", "{{ .Release.Namespace }}", "charts", "{{ .Values.image }}");
    [
        File { path: "chart/Chart.yaml".into(), text: "apiVersion: v2\nname: app\nversion: 1.0.0\n".into() },
        File { path: "chart/templates/app.yaml".into(), text: objects },
    ]
}

fn release(app: usize, image: &str) -> File {
    let name = app_name(app);
    let namespace = namespace_of(app);
    let text = format!(
        "apiVersion: flotilla.dev/v1alpha1
kind: HelmRelease
metadata:
  name: {name}
  namespace: {namespace}
spec:
  chart:
    path: chart
  values:
    image: {image}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: {name}
  namespace: {namespace}
spec:
  resourceSelectors:
    - {{apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease, name: {name}}}
  placement:
    replicaScheduling:
      replicaSchedulingType: Duplicated
"
    );
    File { path: format!("releases/{name}.yaml"), text }
}
