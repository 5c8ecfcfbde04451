//! How often Helm is run: for charts that need nothing of a member, for large ones that do, and after a restart.

use std::path::Path;

use anyhow::Result;

use crate::charts::{CHART_FOLDER, chart, release};
use crate::daemon::Daemon;
use crate::repository::{File, Repository};
use crate::settings::scaled;
use crate::stand_in::StandIns;
use crate::table::{Row, count};
use crate::workload::{app_name, clusters_file, first_image, namespace_of};

const LARGE_FOLDER: &str = "large-chart";
/// Each member is an input of its own for this chart, as it looks its password up or else draws one.
const LARGE_TEMPLATE: &str = r#"
{{- $live := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $live }}}
{{- range until 100 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $.Release.Name }}-{{ . }}}
data: {text: {{ repeat 100 "0123456789" | quote }}}
{{- end }}
"#;

pub fn measure() -> Result<Vec<Row>> {
    let (releases, large, clusters) = (scaled(100), scaled(15), scaled(20));
    let helm = flotilla_system::programs::locate("helm")?;
    let mut files: Vec<_> = (0..releases).map(|app| release(app, &first_image())).collect();
    for file in &mut files[..large] {
        file.text = file.text.replace(&format!("path: {CHART_FOLDER}"), &format!("path: {LARGE_FOLDER}"));
    }
    files.extend(chart().into_iter().chain(large_chart()).chain([clusters_file(clusters)]));
    let repository = Repository::new("helm-runs", files)?;
    let stand_ins = StandIns::start(clusters)?;
    std::fs::write(repository.path("kubeconfig"), stand_ins.kubeconfig().to_string())?;

    let log = log_until_synced(&repository, &helm)?;
    let runs = |app: usize| {
        let line = format!("running helm for {}/{}", namespace_of(app), app_name(app));
        log.lines().filter(|logged| logged.ends_with(&line)).count()
    };
    let most_for_large = (0..large).map(runs).max().unwrap_or_default();
    let most_for_plain = (large..releases).map(runs).max().unwrap_or_default();
    let at_restart = log_until_synced(&repository, &helm)?.matches("running helm for").count();
    let row = |measure: String, runs: usize| Row::new(measure, count(runs));
    Ok(vec![
        row(format!("Helm runs for a release that neither looks up nor draws, on {clusters} clusters"), most_for_plain)
            .judged("1", most_for_plain == 1),
        row(format!("Helm runs for each of {large} large releases that do, on {clusters} clusters"), most_for_large)
            .judged("≤ 3 for each cluster", most_for_large <= 3 * clusters),
        row(format!("Helm runs at a restart with {releases} releases"), at_restart).judged("0", at_restart == 0),
    ])
}

fn large_chart() -> [File; 2] {
    [
        File {
            path: format!("{LARGE_FOLDER}/Chart.yaml"),
            text: "apiVersion: v2\nname: large\nversion: 1.0.0\n".into(),
        },
        File { path: format!("{LARGE_FOLDER}/templates/all.yaml"), text: LARGE_TEMPLATE.into() },
    ]
}

fn log_until_synced(repository: &Repository, helm: &Path) -> Result<String> {
    let remote = repository.path("remote.git");
    let mut command = Daemon::command(repository, remote.as_os_str(), &repository.path("kubeconfig"));
    let mut daemon = Daemon::spawn(repository, command.env("FLOTILLA_HELM", helm).arg("--log-level=debug"))?;
    daemon.wait_until_ready()?;
    daemon.stop()?;
    Ok(daemon.log())
}
