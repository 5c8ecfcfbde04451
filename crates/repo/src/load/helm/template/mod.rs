//! Runs `helm template` on an instrumented chart.
//!
//! Takes a job and what one run is to be told, and returns the objects and the calls that were made.

mod cache;
mod output;
mod program;

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use flotilla_core::yaml;
use flotilla_system::programs::{Tool, ToolError};
use serde_json::Value;

pub use output::Objects;

use super::calls::server::CallServer;
use super::calls::session::{Calls, Chance, Session, Sight};
use super::calls::stand_ins::StandIns;
use super::instrument::{Needs, may_have_calls};
use super::job::{Capabilities, RenderJob};
use cache::{CachedRun, Printed};
use program::{default_capabilities, helm_version};

const OUTPUT_FOLDER: &str = "output";
/// Far above the largest public charts, which render to under 20 MiB.
const OUTPUT_LIMIT: u64 = 32 << 20;

/// What one run is told.
#[derive(Clone)]
pub struct Run<'a> {
    pub values: &'a Value,
    pub secrets: Secrets,
    pub revision: u32,
    pub is_upgrade: bool,
    pub chance: Chance,
    pub sight: Sight,
}

/// What the values have in the place of their secret ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    None,
    /// They need not fit the chart's schema, which is therefore not checked.
    StandIns,
    Real,
}

impl<'a> Run<'a> {
    /// An install that knows no member.
    pub fn new(values: &'a Value, secrets: Secrets) -> Self {
        let chance = Chance::StandIns(StandIns::First);
        Self { values, secrets, revision: 1, is_upgrade: false, chance, sight: Sight::Nothing }
    }
}

pub struct RunOutput {
    pub objects: Objects,
    pub calls: Calls,
    pub helm_version: Option<String>,
}

pub struct RunError {
    pub error: ToolError,
    /// Those that were made before the failure.
    pub calls: Box<Calls>,
}

impl From<anyhow::Error> for RunError {
    fn from(error: anyhow::Error) -> Self {
        Self { error: error.into(), calls: Box::default() }
    }
}

impl From<RunError> for ToolError {
    fn from(failed: RunError) -> Self {
        failed.error
    }
}

/// Blocks.
pub fn run(job: &RenderJob, run: &Run) -> Result<RunOutput, RunError> {
    let cached = cached_run(job, run)?;
    let printed = match cached.as_ref().and_then(CachedRun::read) {
        Some(printed) => printed,
        None => {
            let printed = run_helm(job, run)?;
            if let Some(Err(error)) = cached.map(|cached| cached.write(&printed)) {
                tracing::debug!("the render is not cached: {error:#}");
            }
            printed
        }
    };
    let Printed { manifests, calls, helm_version } = printed;
    match output::parse(&manifests, job) {
        Ok(objects) => Ok(RunOutput { objects, calls, helm_version }),
        Err(cause) => Err(RunError { error: ToolError::Refused(cause), calls: Box::new(calls) }),
    }
}

/// `None` for a run that must not reach the disk, or that cannot be repeated.
fn cached_run(job: &RenderJob, run: &Run) -> Result<Option<CachedRun>> {
    let (Some(folder), Chance::StandIns(stand_ins), Sight::Nothing) = (&job.cache, &run.chance, &run.sight) else {
        return Ok(None);
    };
    if run.secrets == Secrets::Real {
        return Ok(None);
    }
    let revision = job.reads_revision().then_some((run.revision, run.is_upgrade));
    let flags = [job.includes_crds(), run.secrets == Secrets::StandIns];
    let key = (&job.chart.version, &job.name, &job.capabilities, run.values, flags, revision, stand_ins);
    CachedRun::new(folder, &key).map(Some)
}

fn run_helm(job: &RenderJob, run: &Run) -> Result<Printed, RunError> {
    tracing::debug!("running helm for {}", job.name);
    let wraps_tpl = job.chart.has_calls_for_tpl || may_have_calls(&job.values_text);
    let sets_revision = run.revision != 1 && job.mentions(".Revision");
    let instrumented = job.chart.instrumented(Needs { wraps_tpl, sets_revision })?;
    let mut helm = Tool::new("helm")?;
    let mut arguments = arguments(job, run, job.chart.write(&helm, &instrumented)?);

    let capabilities = job.capabilities.clone().unwrap_or_default();
    let mut server = None;
    // By itself, Helm adds every API that Kubernetes has ever had to a cluster's.
    if instrumented.asks || capabilities.kubernetes_version.is_some() {
        let session = Session::new(run.chance.clone(), run.sight.clone(), run.revision);
        let server = server.insert(CallServer::start(session, served(job, capabilities)?)?);
        helm.write("kubeconfig", server.kubeconfig().to_string().as_bytes())?;
        helm.allow_port(server.port);
        arguments.extend(["--dry-run=server".into(), "--kubeconfig=kubeconfig".into()]);
    } else {
        arguments.extend(capabilities.api_versions.iter().map(|api| format!("--api-versions={api}")));
    }

    let result = helm.run(arguments, yaml::write(run.values).as_bytes());
    let (calls, failure) = server.map_or_else(Default::default, |server| {
        let mut session = server.session.blocking_lock();
        (std::mem::take(&mut session.calls), session.failure.take())
    });
    let error = match (result, failure) {
        // Helm's own message would quote the call, with its arguments.
        (_, Some(cause)) => anyhow!(cause).into(),
        (Ok(stdout), None) if was_cancelled(&stdout, job) => anyhow!("helm was told to stop").into(),
        (Ok(_), None) => {
            let mut manifests = String::new();
            read_output(&helm.path(OUTPUT_FOLDER), &mut manifests)?;
            return Ok(Printed { manifests, calls, helm_version: helm_version() });
        }
        (Err(ToolError::Refused(message)), None) => {
            ToolError::Refused(message.replace(" Use --debug flag to render out invalid YAML", ""))
        }
        (Err(unavailable), None) => unavailable,
    };
    Err(RunError { error, calls: Box::new(calls) })
}

fn arguments(job: &RenderJob, run: &Run, chart_path: String) -> Vec<String> {
    let mut arguments = vec![
        "template".into(),
        job.name.name.clone(),
        chart_path,
        "--values=-".into(),
        format!("--namespace={}", job.name.namespace),
        // With the manifests in files, Helm does not ask the server for their kinds, some of which may have yet to come.
        format!("--output-dir={OUTPUT_FOLDER}"),
    ];
    let flags = [
        ("--include-crds", job.includes_crds()),
        ("--is-upgrade", run.is_upgrade),
        ("--skip-schema-validation", run.secrets == Secrets::StandIns || job.chart.has_outside_schema),
    ];
    arguments.extend(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.into()));
    arguments
}

fn served(job: &RenderJob, mut capabilities: Capabilities) -> Result<Capabilities> {
    if !job.uses_capabilities() {
        // Helm asks all the same.
        return Ok(Capabilities { kubernetes_version: Some("v1.0.0".into()), api_versions: vec!["v1/Pod".into()] });
    }
    if capabilities.kubernetes_version.is_none() {
        let defaults = default_capabilities()?;
        capabilities.kubernetes_version = defaults.kubernetes_version;
        capabilities.api_versions.extend(defaults.api_versions);
    }
    Ok(capabilities)
}

/// Helm catches SIGTERM and SIGINT, says so, and exits with 0.
fn was_cancelled(stdout: &[u8], job: &RenderJob) -> bool {
    let notice = format!("Release {} has been cancelled.", job.name.name);
    stdout.split(|byte| *byte == b'\n').any(|line| line == notice.as_bytes())
}

/// Joins all files below a folder, in order of path. A chart that renders nothing leaves no folder.
fn read_output(folder: &Path, manifests: &mut String) -> Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    let mut entries = folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        if entry.file_type()?.is_dir() {
            read_output(&entry.path(), manifests)?;
            continue;
        }
        let size = manifests.len() as u64 + entry.metadata()?.len();
        ensure!(size <= OUTPUT_LIMIT, "helm rendered more than {} MiB", OUTPUT_LIMIT >> 20);
        manifests.push_str(&std::fs::read_to_string(entry.path())?);
    }
    Ok(())
}
