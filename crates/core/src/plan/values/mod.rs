//! A HelmRelease as one cluster has it: its values from every source, merged, with variables and overrides.
//!
//! Each source wins over those before it: `valuesFiles`, `valuesFrom`, `values`, `valuesFrom` with a `targetPath`, and
//! overrides. Overrides of the two lists themselves come first of all.

mod files;
mod objects;
mod target;

use std::sync::Arc;

use serde_json::{Value, json};

pub(super) use objects::ObjectSources;
use target::Merged;
pub(super) use target::{Target, Unresolved};

use super::render::overrides::{self, Log};
use crate::api::overrides::is_values_source_path;
use crate::api::release::ReleaseSpec;
use crate::api::values::merge;
use crate::api::variables::{self, Variables};
use crate::desired::Release;
use crate::desired::config::deserialize;
use crate::json::{items, map_at};
use crate::problem::{Findings, Problem, Validate};
use crate::vault::Vault;

pub(super) struct Resolved {
    pub spec: ReleaseSpec,
    pub vault: Arc<Vault>,
    pub has_values_from_secret: bool,
    /// The sources that were left out, since they cannot be read offline.
    pub unknown: Vec<String>,
}

/// Whether some cluster may get other values than the rest, even with no override.
pub(super) fn has_own_sources(release: &Release) -> bool {
    let has_variables = |path: &String| variables::between_variables(path).len() > 1;
    release.values_files.patterns.iter().any(has_variables) || reads_objects(release)
}

pub(super) fn reads_objects(release: &Release) -> bool {
    !items(&release.template.object["spec"]["valuesFrom"]).is_empty()
}

/// With no `objects`, `valuesFrom` is left out.
pub(super) fn resolve(target: Target, objects: Option<&ObjectSources>, log: &mut Log) -> Result<Resolved, Unresolved> {
    let Target { release, cluster, .. } = target;
    let mut object = release.template.object.parse();
    let spec = map_at(&mut object, &["spec"]);
    let mut inline = spec.remove("values").unwrap_or_default();
    // An override can then add to a list that the release does not state.
    for list in ["valuesFiles", "valuesFrom"] {
        spec.entry(list).or_insert(json!([]));
    }
    let sources = sources(target, &object)?;
    if variables::is_opted_in(&object) {
        Variables::of(cluster).expand(&mut object["spec"]).map_err(|cause| target.fail(cause, variables::HINT))?;
    }
    target.expand_values(&mut inline)?;

    let mut merged = Merged { values: json!({}), vault: Vault::clone(&release.template.vault), ..Merged::default() };
    files::merge_all(target, &sources.values_files, &mut merged)?;
    let (targeted, whole): (Vec<_>, Vec<_>) = sources.values_from.iter().partition(|from| from.target_path.is_some());
    if let Some(objects) = objects {
        objects.merge_all(target, &whole, &mut merged)?;
    }
    merge(&mut merged.values, &inline);
    if let Some(objects) = objects {
        objects.merge_all(target, &targeted, &mut merged)?;
    }

    object["spec"]["values"] = merged.values;
    overrides::apply(&mut object, target.overrides, cluster, log)?;
    for vault in &log.vaults {
        merged.vault.absorb(vault);
    }
    let spec = checked_spec(target, object["spec"].take())?;
    let has_same_sources =
        spec.values_files.len() == sources.values_files.len() && spec.values_from.len() == sources.values_from.len();
    if spec.chart.path != sources.chart.path || !has_same_sources {
        let cause = "an override changes chart.path, or the whole spec";
        return Err(target.fail(cause, "override `values`, `valuesFiles` or `valuesFrom`").into());
    }
    let Merged { vault, has_values_from_secret, unknown, .. } = merged;
    Ok(Resolved { spec, vault: Arc::new(vault), has_values_from_secret, unknown })
}

/// The spec with its two lists of sources as overrides leave them.
fn sources(target: Target, object: &Value) -> Result<ReleaseSpec, Problem> {
    let mut object = object.clone();
    overrides::apply_patches(
        &mut object,
        target.overrides,
        target.cluster,
        &mut Log::default(),
        is_values_source_path,
    )?;
    let [files, from, chart] = ["valuesFiles", "valuesFrom", "chart"].map(|field| object["spec"][field].take());
    typed_spec(target, json!({"valuesFiles": files, "valuesFrom": from, "chart": chart}), |_, _| {})
}

fn checked_spec(target: Target, spec: Value) -> Result<ReleaseSpec, Problem> {
    typed_spec(target, spec, ReleaseSpec::validate)
}

fn typed_spec(target: Target, spec: Value, validate: fn(&ReleaseSpec, &mut Findings)) -> Result<ReleaseSpec, Problem> {
    let mut findings = Findings::default();
    let spec: Option<ReleaseSpec> = deserialize(spec, "spec", &mut findings);
    if let Some(spec) = &spec {
        validate(spec, &mut findings);
    }
    match findings.0.pop() {
        Some((path, problem)) => Err(target.fail(format_args!("{path}: {}", problem.cause), &problem.hint)),
        None => spec.ok_or_else(|| target.fail("it is not valid", "")),
    }
}
