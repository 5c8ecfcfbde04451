//! An application as a Helm release, which goes to every member.

use crate::repository::File;
use crate::workload::{app_name, namespace_of, templates};

pub const CHART_FOLDER: &str = "chart";

pub fn chart() -> [File; 2] {
    let objects = templates("{{ .Release.Name }}", "{{ .Release.Namespace }}", "charts", "{{ .Values.image }}");
    [
        File { path: format!("{CHART_FOLDER}/Chart.yaml"), text: "apiVersion: v2\nname: app\nversion: 1.0.0\n".into() },
        File { path: format!("{CHART_FOLDER}/templates/app.yaml"), text: objects },
    ]
}

pub fn release(app: usize, image: &str) -> File {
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
    path: {CHART_FOLDER}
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
