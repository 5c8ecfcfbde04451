//! Charts of a few lines, and the real `helm` beside Flotilla.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::clusters::Member;
use super::manifests::object;
use super::process::Run;
use super::repo::Repo;
use super::world::World;

pub const FROM_CHART: &str = "chart: {path: chart}";

/// A Job whose image is the value `hookImage`.
pub fn hook_template(name: &str, events: &str, more_annotations: &str) -> String {
    format!(
        "---
apiVersion: batch/v1
kind: Job
metadata:
  name: {name}
  annotations: {{helm.sh/hook: '{events}', {more_annotations}}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{{name: hook, image: '{{{{ .Values.hookImage | default \"hook\" }}}}'}}]
"
    )
}

/// A Deployment `web`, with these lines as the annotations of its pods.
pub fn web_template(annotations: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {{{{ .Values.replicas | default 1 }}}}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata:
      labels: {{app: web}}
      annotations:
        {}
    spec:
      containers: [{{name: app, image: '{{{{ .Values.image | default \"app\" }}}}'}}]
",
        annotations.replace('\n', "\n        ")
    )
}

impl Repo {
    /// Each template is a file's name and its text. The chart has no others afterwards.
    pub fn write_chart(&self, version: &str, templates: &[(&str, &str)]) {
        let _ = std::fs::remove_dir_all(self.path("clone/chart"));
        self.write_text("chart/Chart.yaml", format!("apiVersion: v2\nname: shop\nversion: {version}\n"));
        for (name, text) in templates {
            self.write_text(&format!("chart/templates/{name}"), text);
        }
    }
}

impl World {
    /// Runs `helm` in this world's namespace of one member. `words` are split at spaces.
    pub fn helm(&self, cluster: &str, words: &str) -> Run {
        let words = format!("{words} --kube-context={cluster} --namespace={}", self.name);
        self.attempt("helm", &words.split(' ').collect::<Vec<_>>(), "")
    }

    /// The Jobs and Deployments that a member has been sent, from the `skipped`th on.
    pub fn workloads_sent(&self, member: usize, skipped: usize) -> Vec<String> {
        let mut names = Vec::new();
        for request in self.proxies[member].requests() {
            let is_workload = request.path.contains("/jobs") || request.path.contains("/deployments");
            let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            if is_workload && !body["spec"].is_null() && !request.path.contains("dryRun") {
                names.extend(body["metadata"]["name"].as_str().map(String::from));
            }
        }
        names.split_off(skipped)
    }
}

impl Member {
    /// One key of a Secret, decoded.
    #[track_caller]
    pub fn secret_text(&self, name: &str, key: &str) -> String {
        let encoded = &self.get(&object("v1", "Secret", name, ""))["data"][key];
        String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
    }

    /// Flotilla's records of the releases in this namespace.
    pub fn release_records(&self) -> Vec<Value> {
        let system = Self { namespace: "kube-system".into(), ..self.clone() };
        let mut all = system.list(&object("v1", "Secret", "", ""));
        all.retain(|secret| secret["metadata"]["labels"]["flotilla.dev/release-record-of"] == self.namespace);
        all
    }

    pub fn delete_release_records(&self) {
        let system = Self { namespace: "kube-system".into(), ..self.clone() };
        for record in self.release_records() {
            system.delete(&object("v1", "Secret", record["metadata"]["name"].as_str().unwrap(), ""));
        }
    }
}
