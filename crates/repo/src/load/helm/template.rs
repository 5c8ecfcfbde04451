//! Runs `helm template`.
//!
//! Takes a job and values, and returns the objects to deploy. Hooks that never run are left out. A chart that renders
//! an invalid manifest, two different objects of one name, or Flotilla's own configuration is refused.

use std::collections::BTreeMap;

use anyhow::anyhow;
use flotilla_core::api::identity::Identity;
use flotilla_core::api::release::{HOOK_EVENTS, Hook, ReleaseSpec, merge_with_hook};
use flotilla_core::desired::config::is_config;
use flotilla_core::desired::manifest::{self, Manifest};
use flotilla_core::problem::Problem;
use flotilla_core::vault::Vault;
use flotilla_core::yaml;
use flotilla_system::programs::{Tool, ToolError};
use serde_json::Value;

use super::job::RenderJob;

pub type Objects = BTreeMap<Identity, Value>;
/// Each a cause and a hint, as `Render::warnings` has them.
pub type Warnings = Vec<(String, &'static str)>;

/// Whether Helm checks the values against the chart's `values.schema.json`.
#[derive(Clone, Copy, PartialEq)]
pub enum SchemaCheck {
    Run,
    Skip,
}

pub struct TemplateOutput {
    pub objects: Objects,
    pub warnings: Warnings,
}

/// A chart in a scratch folder, ready to be rendered several times with different values.
pub struct HelmTemplate<'a> {
    tool: Tool,
    arguments: Vec<String>,
    job: &'a RenderJob,
}

impl<'a> HelmTemplate<'a> {
    pub fn new(job: &'a RenderJob) -> Result<Self, ToolError> {
        let tool = Tool::new("helm")?;
        let chart_path = job.chart.write(&tool)?;
        let mut arguments = vec![
            "template".into(),
            job.name.clone(),
            chart_path,
            "--values=-".into(),
            format!("--namespace={}", job.namespace),
        ];
        if job.includes_crds() {
            arguments.push("--include-crds".into());
        }
        if let Some(capabilities) = &job.capabilities {
            arguments.extend(capabilities.kubernetes_version.iter().map(|version| format!("--kube-version={version}")));
            arguments.extend(capabilities.api_versions.iter().map(|api| format!("--api-versions={api}")));
        }
        Ok(Self { tool, arguments, job })
    }

    /// Blocks.
    pub fn run(&self, values: &Value, schema_check: SchemaCheck) -> Result<TemplateOutput, ToolError> {
        let mut arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        if schema_check == SchemaCheck::Skip || self.job.chart.has_outside_schema {
            arguments.push("--skip-schema-validation");
        }
        match self.tool.run(arguments, yaml::write(values).as_bytes()) {
            Ok(output) if self.was_cancelled(&output) => Err(anyhow!("helm was told to stop").into()),
            Ok(output) => parse_output(&output, self.job).map_err(ToolError::Refused),
            Err(ToolError::Refused(message)) => {
                Err(ToolError::Refused(message.replace(" Use --debug flag to render out invalid YAML", "")))
            }
            Err(unavailable) => Err(unavailable),
        }
    }

    /// Helm catches SIGTERM and SIGINT, says so among the manifests, and exits with 0.
    fn was_cancelled(&self, output: &[u8]) -> bool {
        let notice = format!("Release {} has been cancelled.", self.job.name);
        output.split(|byte| *byte == b'\n').any(|line| line == notice.as_bytes())
    }
}

fn parse_output(output: &[u8], job: &RenderJob) -> Result<TemplateOutput, String> {
    let mut problems = Vec::new();
    let mut warnings = Warnings::new();
    let mut documents = Vec::new();
    for document in yaml::read("", output, &mut problems) {
        if let Some(hook) = Hook::of(&document.value) {
            warn_of_unsupported_events(&document.value, &hook, &mut warnings);
            if !ever_runs(&hook, &job.spec) {
                continue;
            }
        }
        documents.push(document);
    }
    let manifests = manifest::from_documents(documents, Vault::default(), &mut problems);
    if let Some(Problem { at, cause, .. }) = problems.iter().find(|problem| problem.is_error()) {
        // Helm starts each document with a comment that names its template.
        let text = String::from_utf8_lossy(output);
        let source = text.lines().take(at.line).filter_map(|line| line.strip_prefix("# Source: ")).last();
        return Err(format!("in what {} renders, {cause}", source.unwrap_or("the chart")));
    }

    let mut objects = Objects::new();
    for Manifest { object, .. } in manifests {
        let identity = Identity::of(&object);
        if is_config(&object) {
            return Err(format!("it renders {identity}, but only files can configure Flotilla"));
        }
        if let Some((twin, merged)) = merged_with_twin(&objects, &object, &job.namespace) {
            objects.remove(&twin);
            objects.insert(Identity::of(&merged), merged);
            continue;
        }
        let duplicate = objects.insert(identity.clone(), Value::clone(&object));
        if duplicate.is_some_and(|first| first != *object) {
            return Err(format!("it renders {identity} twice, differently"));
        }
    }
    Ok(TemplateOutput { objects, warnings })
}

/// For an object that is rendered both as a hook and not, the form that `objects` has already, and the two as one.
fn merged_with_twin(objects: &Objects, object: &Value, default_namespace: &str) -> Option<(Identity, Value)> {
    let own = Identity::of(object);
    // Only one of the two may state the release's namespace.
    let is_in_default = ["", default_namespace].contains(&&*own.namespace);
    let namespaces = if is_in_default { vec!["", default_namespace] } else { vec![&*own.namespace] };
    namespaces.into_iter().find_map(|namespace| {
        let twin = Identity { namespace: namespace.into(), ..own.clone() };
        let merged = merge_with_hook(objects.get(&twin)?, object)?;
        Some((twin, merged))
    })
}

/// Test hooks get no warning, since `helm install` does not run them either.
fn warn_of_unsupported_events(object: &Value, hook: &Hook, warnings: &mut Warnings) {
    let events = hook.events.iter().map(String::as_str);
    let unsupported: Vec<_> =
        events.filter(|event| !HOOK_EVENTS.contains(event) && !event.starts_with("test")).collect();
    if !unsupported.is_empty() {
        let cause = format!("the hook {} is not run at {}", Identity::of(object), unsupported.join(" or "));
        warnings.push((cause, "Flotilla runs install and upgrade hooks only"));
    }
}

fn ever_runs(hook: &Hook, spec: &ReleaseSpec) -> bool {
    let is_disabled =
        |event: &str| if event.ends_with("install") { spec.install.disable_hooks } else { spec.upgrade.disable_hooks };
    hook.events.iter().any(|event| HOOK_EVENTS.contains(&event.as_str()) && !is_disabled(event))
}
