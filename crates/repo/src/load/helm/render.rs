//! Renders a release so that the same input always gives the same objects, with no secret in them.
//!
//! Takes a job, and returns its objects with masks in the fields that are random or come from encrypted values. The
//! real values go to a vault. Those fields are found by comparing several runs of `helm template`:
//!
//! 1. with stand-ins for the encrypted values, which gives the objects;
//! 2. with the same values again, so what differs is random;
//! 3. with other stand-ins, so what differs comes from an encrypted value;
//! 4. with the decrypted values, which fills the vault.
//!
//! A release with no encrypted values needs only the first two.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::identity::Identity;
use flotilla_core::desired::Render;
use flotilla_core::desired::manifest::Manifest;
use flotilla_core::digest::Digest;
use flotilla_core::json::{differences, text};
use flotilla_core::vault::{self, Cause, Vault, mask};
use flotilla_system::programs::ToolError;
use serde_json::Value;

use super::job::RenderJob;
use super::template::{HelmTemplate, Objects, SchemaCheck, TemplateOutput, Warnings};
use super::versions::helm_version;

/// Long enough for a time in whole seconds to change.
const CLOCK_TICK: Duration = Duration::from_millis(1100);

const RANDOM_HINT: &str = "each is set at creation and keeps its live value, whatever else goes into it; to manage one, \
                           give the chart the finished value";

/// JSON pointers into each object.
type Fields = BTreeMap<Identity, Vec<String>>;

/// The fields to mask. A field that is in both counts as random.
struct MaskedFields {
    random: Fields,
    encrypted: Fields,
}

impl MaskedFields {
    fn contains(&self, identity: &Identity, pointer: &String) -> bool {
        fields_of(&self.random, identity).contains(pointer) || fields_of(&self.encrypted, identity).contains(pointer)
    }
}

fn fields_of<'a>(fields: &'a Fields, identity: &Identity) -> &'a [String] {
    fields.get(identity).map(Vec::as_slice).unwrap_or_default()
}

/// Blocks.
pub fn render_release(job: &RenderJob) -> Result<Render, ToolError> {
    tracing::debug!("rendering {}/{}", job.namespace, job.name);
    let helm = HelmTemplate::new(job)?;
    let values = Value::from(job.spec.values.clone());
    let has_encrypted_values = !vault::pointers(&values, Cause::Sealed).is_empty();
    // A stand-in need not fit the chart's schema, so only the decrypted values are checked against it.
    let schema_check = if has_encrypted_values { SchemaCheck::Skip } else { SchemaCheck::Run };

    let first_values = with_stand_ins(&values, StandIns::First)?;
    let TemplateOutput { mut objects, mut warnings } = match helm.run(&first_values, schema_check) {
        Err(ToolError::Refused(message)) if has_encrypted_values => {
            return Err(ToolError::Refused(format!("with stand-ins for its encrypted values, {message}")));
        }
        other => other?,
    };

    if job.chart.uses_clock {
        std::thread::sleep(CLOCK_TICK);
    }
    let repeated = helm.run(&first_values, schema_check)?.objects;
    let random = differing_fields(&objects, &repeated)
        .map_err(|identity| shape_differs(identity, "between two renders of one input; give each a fixed name"))?;
    let mut fields = MaskedFields { random, encrypted: Fields::new() };

    let mut vault = Vault::default();
    let real_objects = if has_encrypted_values {
        fields.encrypted = encrypted_fields(&helm, &values, &objects)?;
        let mut decrypted = values.clone();
        match job.vault.reveal(&mut decrypted) {
            Ok(()) => Some(render_decrypted(&helm, &decrypted, &objects, &fields)?),
            Err(locked) => {
                vault.locked = Some(locked);
                None
            }
        }
    } else {
        Some(repeated)
    };

    mask_fields(&mut objects, &fields, &masks_of_short_values(&values), real_objects.as_ref(), &mut vault);
    replace_random_checksums(&mut objects, &mut fields.random);
    warn_of_random_fields(&fields.random, &mut warnings);
    if job.chart.has_outside_schema {
        let cause = "its values are not checked, as a values.schema.json refers to another file or address";
        warnings.push((cause.into(), ""));
    }
    Ok(into_render(job, objects, vault, warnings))
}

/// Each encrypted value has two stand-ins, which differ from each other.
#[derive(PartialEq)]
enum StandIns {
    First,
    Second,
}

fn with_stand_ins(values: &Value, which: StandIns) -> Result<Value, ToolError> {
    let mut values = values.clone();
    vault::stand_ins(&mut values, which == StandIns::Second).map_err(ToolError::Refused)?;
    Ok(values)
}

/// The fields in which two renders differ. Fails with an object that one of them lacks, or that has other fields there.
fn differing_fields<'a>(one: &'a Objects, other: &'a Objects) -> Result<Fields, &'a Identity> {
    for identity in one.keys().chain(other.keys()) {
        if one.contains_key(identity) != other.contains_key(identity) {
            return Err(identity);
        }
    }
    let mut fields = Fields::new();
    for (identity, object) in one {
        let counterpart = &other[identity];
        let pointers = differences(object, counterpart);
        let is_in_both = |pointer: &String| object.pointer(pointer).is_some() && counterpart.pointer(pointer).is_some();
        if !pointers.iter().all(is_in_both) {
            return Err(identity);
        }
        fields.insert(identity.clone(), pointers);
    }
    Ok(fields)
}

/// Names only the kind, since the object's name may be random or secret.
fn shape_differs(identity: &Identity, when: &str) -> ToolError {
    ToolError::Refused(format!("the names or fields of its {} objects differ {when}", identity.kind.kind))
}

fn encrypted_fields(helm: &HelmTemplate, values: &Value, objects: &Objects) -> Result<Fields, ToolError> {
    let other = helm.run(&with_stand_ins(values, StandIns::Second)?, SchemaCheck::Skip)?.objects;
    differing_fields(objects, &other)
        .map_err(|identity| shape_differs(identity, "with an encrypted value; encrypt only what goes into fields"))
}

/// The objects with their real values. They may differ from `previewed` only in the masked fields, so that a preview
/// equals the outcome. Helm's message is never shown, since it can quote a value.
fn render_decrypted(
    helm: &HelmTemplate,
    decrypted: &Value,
    previewed: &Objects,
    fields: &MaskedFields,
) -> Result<Objects, ToolError> {
    let refusal = |cause: &str| ToolError::Refused(format!("with its decrypted values, the chart {cause}"));
    let real = match helm.run(decrypted, SchemaCheck::Run) {
        Ok(output) => output.objects,
        Err(ToolError::Refused(_)) => return Err(refusal("does not render; the message is withheld")),
        Err(unavailable) => return Err(unavailable),
    };
    let is_as_previewed = differing_fields(previewed, &real).is_ok_and(|differing| {
        differing.iter().all(|(identity, pointers)| pointers.iter().all(|pointer| fields.contains(identity, pointer)))
    });
    if !is_as_previewed {
        return Err(refusal("takes another branch than without; encrypt only what goes into fields"));
    }
    Ok(real)
}

/// Numbers and short texts have few stand-ins, so only their masks show that one has changed.
fn masks_of_short_values(values: &Value) -> Vec<String> {
    let fields = vault::pointers(values, Cause::Sealed).into_iter().filter_map(|pointer| values.pointer(&pointer));
    fields
        .map(|mask| text(mask).to_owned())
        .filter(|mask| mask.contains("-number-") || vault::length_of(mask) < 16)
        .collect()
}

/// Puts a mask in each of `fields`, and the field's value from `real_objects` in the vault.
///
/// The seeds are a stored format: masks go into the digests on live objects, so other seeds would rewrite those
/// objects.
fn mask_fields(
    objects: &mut Objects,
    fields: &MaskedFields,
    short_value_masks: &[String],
    real_objects: Option<&Objects>,
    vault: &mut Vault,
) {
    for (identity, object) in objects {
        let random = fields_of(&fields.random, identity);
        let only_encrypted = fields_of(&fields.encrypted, identity).iter().filter(|pointer| !random.contains(pointer));
        for pointer in random.iter().chain(only_encrypted) {
            let Some(field) = object.pointer_mut(pointer) else { continue };
            let masked = if random.contains(pointer) {
                mask(Cause::Random, field, Digest::of(&(identity.canonical(), pointer)))
            } else {
                mask(Cause::Sealed, field, Digest::of(&(identity.canonical(), pointer, &*field, short_value_masks)))
            };
            if let Some(real_value) = real_objects.and_then(|real| real[identity].pointer(pointer)) {
                vault.put(masked.clone(), real_value);
            }
            *field = masked.into();
        }
    }
}

/// Charts restart pods by a checksum of their Secrets. A checksum over a random value is random too, so it would keep
/// its live value and never restart anything. A checksum of the masked Secrets and ConfigMaps takes its place.
fn replace_random_checksums(objects: &mut Objects, random: &mut Fields) {
    let data: Vec<_> = objects
        .iter()
        .filter(|(identity, _)| matches!(identity.kind.pair(), ("", "Secret" | "ConfigMap")))
        .map(|(_, object)| [&object["data"], &object["stringData"]])
        .collect();
    let checksum = Digest::of(&data).to_string();
    for (identity, pointers) in random {
        for pointer in pointers.extract_if(.., |pointer| pointer.contains("/template/metadata/annotations/checksum")) {
            if let Some(field) = objects.get_mut(identity).and_then(|object| object.pointer_mut(&pointer)) {
                *field = checksum.as_str().into();
            }
        }
    }
}

fn warn_of_random_fields(random: &Fields, warnings: &mut Warnings) {
    for (identity, pointers) in random {
        if !pointers.is_empty() {
            warnings.push((format!("{identity} differs at each render, in {}", pointers.join(", ")), RANDOM_HINT));
        }
    }
}

fn into_render(job: &RenderJob, objects: Objects, vault: Vault, warnings: Warnings) -> Render {
    let vault = Arc::new(vault);
    let into_manifest = |object: Value| Manifest {
        digest: Digest::of(&object),
        object: object.into(),
        origin: Default::default(),
        vault: vault.clone(),
    };
    let manifests: Vec<_> = objects.into_values().map(into_manifest).collect();
    let digests: Vec<_> = manifests.iter().map(|manifest| manifest.digest).collect();
    Render {
        chart: job.chart.version.clone(),
        helm_version: helm_version(),
        namespace: job.namespace.clone(),
        output: Digest::of(&digests),
        objects: manifests,
        locked: vault.locked.clone(),
        runs_install_hooks: !job.spec.install.disable_hooks,
        runs_upgrade_hooks: !job.spec.upgrade.disable_hooks,
        warnings,
    }
}
