//! Finds the fields of a render that come from secret values, and masks them.
//!
//! The objects come from a run with stand-ins for those values. What differs in a run with other stand-ins is masked.

use std::collections::BTreeMap;

use flotilla_core::api::identity::Identity;
use flotilla_core::digest::Digest;
use flotilla_core::json::{differences, text};
use flotilla_core::vault::{self, Cause, Vault, mask};
use flotilla_system::programs::ToolError;
use serde_json::Value;

use crate::load::helm::calls::stand_ins::StandIns;
use crate::load::helm::job::RenderJob;
use crate::load::helm::template::{self, Objects, Run, Secrets};

/// JSON pointers into each object.
pub type Pointers = BTreeMap<Identity, Vec<String>>;

/// A job's values with stand-ins for their masks.
pub fn with_stand_ins(job: &RenderJob, which: StandIns) -> Result<(Value, Secrets), ToolError> {
    let mut values = Value::from(job.spec.values.clone());
    if vault::pointers(&values, Cause::Sealed).is_empty() {
        return Ok((values, Secrets::None));
    }
    vault::stand_ins(&mut values, which == StandIns::Second).map_err(ToolError::Refused)?;
    Ok((values, Secrets::StandIns))
}

/// The fields in which two renders differ. Fails with an object that one of them lacks, or that has other fields there.
fn differing_fields<'a>(one: &'a Objects, other: &'a Objects) -> Result<Pointers, &'a Identity> {
    for identity in one.keys().chain(other.keys()) {
        if one.contains_key(identity) != other.contains_key(identity) {
            return Err(identity);
        }
    }
    let mut fields = Pointers::new();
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

/// `objects` came from `run`.
pub fn find(job: &RenderJob, run: &Run, objects: &Objects) -> Result<Pointers, ToolError> {
    let (values, _) = with_stand_ins(job, StandIns::Second)?;
    let other = template::run(job, &Run { values: &values, ..run.clone() })?.objects;
    differing_fields(objects, &other).map_err(|identity| {
        // The object's name may be secret.
        let kind = &identity.kind.kind;
        ToolError::Refused(format!(
            "the names or fields of its {kind} objects differ with a secret value; keep only what goes into fields secret"
        ))
    })
}

/// The objects with their real values. They may differ from `previewed` only in the `sealed` fields, so that a preview
/// equals the outcome. Helm's message is never shown, since it can quote a value.
pub fn render_decrypted(
    job: &RenderJob,
    decrypted: &Value,
    previewed: &Objects,
    sealed: &Pointers,
) -> Result<Objects, ToolError> {
    let refusal = |cause: &str| ToolError::Refused(format!("with its decrypted values, the chart {cause}"));
    let real = match template::run(job, &Run::new(decrypted, Secrets::Real)).map_err(ToolError::from) {
        Ok(output) => output.objects,
        Err(ToolError::Refused(_)) => return Err(refusal("does not render; the message is withheld")),
        Err(unavailable) => return Err(unavailable),
    };
    let is_as_previewed = differing_fields(previewed, &real).is_ok_and(|differing| {
        differing.iter().all(|(identity, pointers)| pointers.iter().all(|pointer| sealed[identity].contains(pointer)))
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

/// Puts a mask in each of the `sealed` fields, and the field's value from `real` in the vault.
///
/// The seed is a stored format: masks go into the digests on live objects, so another would rewrite those objects.
pub fn mask_fields(
    job: &RenderJob,
    objects: &mut Objects,
    sealed: &Pointers,
    real: Option<&Objects>,
    vault: &mut Vault,
) {
    let short_value_masks = masks_of_short_values(&job.spec.values.clone().into());
    for (identity, pointers) in sealed {
        for pointer in pointers {
            let Some(field) = objects.get_mut(identity).and_then(|object| object.pointer_mut(pointer)) else {
                continue;
            };
            let seed = Digest::of(&(identity.canonical(), pointer, &*field, &short_value_masks));
            let masked = mask(Cause::Sealed, field, seed);
            if let Some(real_value) = real.and_then(|real| real[identity].pointer(pointer)) {
                vault.put(masked.clone(), real_value);
            }
            *field = masked.into();
        }
    }
}
