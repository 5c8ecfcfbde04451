//! Renders a release for no member in particular. The same input always gives the same objects, with no secret in them.
//!
//! Takes a job, and runs Helm:
//!
//! 1. with stand-ins for what is drawn and for the secret values, which gives the objects;
//! 2. if it draws, with other stand-ins for that, which shows what depends on chance;
//! 3. if it has secret values, with other stand-ins for those, which shows where they go;
//! 4. if it has those and takes nothing from the member, with the real ones, which fills the vault.

mod chance;
pub mod first_release;
pub mod sealed;

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::release::Hook;
use flotilla_core::desired::manifest::Manifest;
use flotilla_core::desired::{Lookup, MemberUse, Render};
use flotilla_core::digest::Digest;
use flotilla_core::vault::Vault;
use flotilla_system::programs::ToolError;
use serde_json::Value;

pub use chance::Dependence;

use super::calls::member_view::MemberView;
use super::calls::session::{Chance, Sight};
use super::calls::stand_ins::StandIns;
use super::fields::Place;
use super::job::RenderJob;
use super::template::{self, Objects, Run, RunError, RunOutput, Secrets};
use first_release::FirstRelease;

/// A render, with what it takes to make a member's own from it.
pub struct Preview {
    pub render: Arc<Render>,
    pub job: RenderJob,
    pub by_chance: BTreeMap<Place, Dependence>,
    pub first_release: FirstRelease,
}

pub struct Refusal {
    pub error: ToolError,
    /// What the chart had looked up when it failed. It may not fail on a member that has these.
    pub lookups: Vec<Lookup>,
}

impl From<ToolError> for Refusal {
    fn from(error: ToolError) -> Self {
        Self { error, lookups: Vec::new() }
    }
}

/// Blocks.
pub fn preview(job: &RenderJob) -> Result<Preview, Refusal> {
    let (values, secrets) = sealed::with_stand_ins(job, StandIns::First)?;
    let mut run = Run::new(&values, secrets);
    if let Some((_, reader)) = &job.member {
        run.sight = Sight::Scrambled(MemberView::new(reader.clone()));
    }
    let first = first_run(job, &mut run).map_err(|failed| refusal(failed, secrets))?;
    let second = second_run(job, &run, &first)?;
    let member_use = member_use(job, &first);

    let mut objects = first.objects.clone();
    let mut vault = Vault::default();
    if secrets != Secrets::None {
        mask_secrets(job, &run, &mut objects, member_use.is_some(), &mut vault)?;
    }
    let mut first_release = FirstRelease::default();
    let mut by_chance = BTreeMap::new();
    if member_use.is_some() {
        let other = second.as_ref().unwrap_or(&first);
        first_release = first_release::digests(objects.clone(), [&first.objects, &other.objects]);
        by_chance = chance::mask_fields(&mut objects, [&first, other], &job.name.namespace, &mut vault);
    }
    let render = Render { helm_version: first.helm_version, ..into_render(job, objects, vault, member_use) };
    Ok(Preview { render: Arc::new(render), job: job.clone(), by_chance, first_release })
}

/// Leaves `run` as the one that has succeeded.
fn first_run(job: &RenderJob, run: &mut Run) -> Result<RunOutput, RunError> {
    if job.is_upgrade && job.reads_revision() {
        let upgrade = Run { is_upgrade: true, revision: 2, ..run.clone() };
        // Many charts refuse an upgrade if they cannot look their passwords up.
        if let Ok(output) = template::run(job, &upgrade) {
            *run = upgrade;
            return Ok(output);
        }
    }
    template::run(job, run)
}

fn refusal(failed: RunError, secrets: Secrets) -> Refusal {
    let error = match failed.error {
        ToolError::Refused(message) if secrets != Secrets::None => {
            ToolError::Refused(format!("with stand-ins for its encrypted values, {message}"))
        }
        other => other,
    };
    Refusal { error, lookups: failed.calls.lookups }
}

/// The revision of an upgrade is not known either.
fn second_run(job: &RenderJob, run: &Run, first: &RunOutput) -> Result<Option<RunOutput>, ToolError> {
    let varies_revision = run.is_upgrade && job.mentions(".Revision");
    if !first.calls.has_chance() && !varies_revision {
        return Ok(None);
    }
    let revision = run.revision + u32::from(varies_revision);
    Ok(Some(template::run(job, &Run { chance: Chance::StandIns(StandIns::Second), revision, ..run.clone() })?))
}

fn member_use(job: &RenderJob, first: &RunOutput) -> Option<MemberUse> {
    let used = MemberUse {
        lookups: first.calls.lookups.iter().map(Lookup::identity).collect(),
        // That two stand-ins give the same objects proves nothing, as the chart may branch on the value.
        draws: first.calls.has_chance(),
        reads_revision: job.reads_revision(),
    };
    let is_used = !used.lookups.is_empty() || used.draws || used.reads_revision || job.has_values_from_secret;
    is_used.then_some(used)
}

fn mask_secrets(
    job: &RenderJob,
    run: &Run,
    objects: &mut Objects,
    is_for_members: bool,
    vault: &mut Vault,
) -> Result<(), ToolError> {
    let sealed = sealed::find(job, run, objects)?;
    let mut decrypted = Value::from(job.spec.values.clone());
    vault.locked = job.vault.reveal(&mut decrypted).err().filter(|_| job.vault.locked.is_some());
    let real = match (&vault.locked, is_for_members) {
        (Some(_), _) => None,
        // Such a preview is never written, but a member may be asked whether it would accept it.
        (None, true) => Some(objects.clone()),
        (None, false) => Some(sealed::render_decrypted(job, &decrypted, objects, &sealed)?),
    };
    sealed::mask_fields(job, objects, &sealed, real.as_ref(), vault);
    Ok(())
}

/// Members store `inputs` and `output`, so what goes into them is format.
fn into_render(job: &RenderJob, objects: Objects, vault: Vault, member_use: Option<MemberUse>) -> Render {
    let vault = Arc::new(vault);
    let mut manifests = Vec::new();
    let mut changing = Vec::new();
    for object in objects.into_values() {
        let digest = Digest::of(&object);
        changing.extend(Hook::of(&object).is_none_or(|hook| hook.runs_at_changes()).then_some(digest));
        manifests.push(Manifest { digest, object: object.into(), origin: Default::default(), vault: vault.clone() });
    }
    let all = Digest::of(&Vec::from_iter(manifests.iter().map(|manifest| manifest.digest)));
    let (inputs, output) = if member_use.is_some() {
        // A member's render may depend on values that the preview does not. What was looked up is no input.
        let previewed = job.member.is_none().then_some(all);
        let inputs = Digest::of(&(&job.chart.version.digest, &job.name, &*job.values_text, previewed));
        (inputs, inputs)
    } else {
        (all, Digest::of(&changing))
    };
    let mut warnings = Vec::new();
    if job.chart.has_outside_schema {
        let cause = "its values are not checked, as a values.schema.json refers to another file or address";
        warnings.push((cause.into(), ""));
    }
    Render {
        chart: job.chart.version.clone(),
        helm_version: None,
        name: job.name.clone(),
        key: job.cache_key(),
        inputs,
        output,
        objects: manifests,
        member_use,
        preview: None,
        locked: vault.locked.clone(),
        runs_install_hooks: !job.spec.install.disable_hooks,
        runs_upgrade_hooks: !job.spec.upgrade.disable_hooks,
        waits: job.spec.wait,
        warnings,
    }
}
