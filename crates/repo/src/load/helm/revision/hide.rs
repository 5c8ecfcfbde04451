//! Masks what is secret in a member's own render, and keeps the objects that differ from the preview.
//!
//! A text is secret if a run that knows no secret does not have it. That also finds whatever is made of one.

use std::collections::{BTreeMap, HashSet};

use flotilla_core::api::identity::Identity;
use flotilla_core::api::release_record::OwnObjects;
use flotilla_core::digest::Digest;
use flotilla_core::json::{differences, strings};
use flotilla_core::vault::{Cause, Vault, mask};
use flotilla_system::programs::ToolError;
use serde_json::Value;

use super::own::OwnRender;
use super::traced::Traced;
use crate::load::helm::template::{Objects, RunOutput};

pub fn own_objects(own: &OwnRender, output: RunOutput, salt: &str) -> Result<OwnObjects, ToolError> {
    let previewed = &own.preview.render.objects;
    let previewed: BTreeMap<_, _> =
        previewed.iter().map(|manifest| (Identity::of(&manifest.object), manifest)).collect();
    let mut vault = Vault::default();
    let secret = secret_fields(own, &output, || previewed.values().map(|manifest| manifest.object.parse()).collect())?;
    let mut objects = output.objects;
    for (identity, pointer) in secret {
        let Some(field) = objects.get_mut(&identity).and_then(|object| object.pointer_mut(&pointer)) else { continue };
        // Members store the digests that these masks go into, so the seed is format.
        let masked = mask(Cause::Sealed, field, Digest::of(&(salt, &*field)));
        vault.put(masked.clone(), field);
        *field = masked.into();
    }

    // A preview that has looked at the member may be another after a restart.
    let is_whole = own.preview.job.member.is_some();
    let dropped = previewed.keys().filter(|identity| !is_whole && !objects.contains_key(*identity)).cloned().collect();
    objects.retain(|identity, object| {
        is_whole || previewed.get(identity).is_none_or(|manifest| manifest.digest != Digest::of(object))
    });
    Ok(OwnObjects { changed: objects.into_values().collect(), dropped, is_whole, vault })
}

/// Each is an object and a pointer.
fn secret_fields(
    own: &OwnRender,
    output: &RunOutput,
    previewed: impl FnOnce() -> Vec<Value>,
) -> Result<Vec<(Identity, String)>, ToolError> {
    let calls = &output.calls;
    if calls.draws.is_empty() && !calls.has_found_secrets && !own.has_secret_values {
        return Ok(Vec::new());
    }
    let open = match own.run_with_stand_ins(calls.has_found_objects) {
        Ok(open) => open.objects,
        // The chart checks its secrets. The preview knows none either, and only lacks what is this member's own.
        Err(ToolError::Refused(_)) => previewed().into_iter().map(|object| (Identity::of(&object), object)).collect(),
        Err(unavailable) => return Err(unavailable),
    };
    let mut known: HashSet<&str> = open.values().flat_map(strings).map(|(_, text)| text).collect();
    known.extend(output.objects.keys().map(|identity| &*identity.name));

    let traced = Traced::of_run(output, own.namespace());
    let mut secret = secret_numbers(&output.objects, &open);
    for field in traced.fields.iter().filter(|field| !field.is_identity()) {
        let written = output.objects[&field.identity].pointer(&field.pointer).and_then(Value::as_str);
        let is_for_helm = field.pointer.starts_with("/metadata/annotations/helm.sh~1");
        if !is_for_helm && written.is_some_and(|text| !known.contains(text)) {
            secret.push((field.identity.clone(), field.pointer.clone()));
        }
    }
    Ok(secret)
}

fn secret_numbers(objects: &Objects, open: &Objects) -> Vec<(Identity, String)> {
    let mut found = Vec::new();
    for (identity, object) in objects {
        let Some(other) = open.get(identity) else { continue };
        // Planning needs the count.
        let is_number =
            |pointer: &String| pointer != "/spec/replicas" && object.pointer(pointer).is_some_and(Value::is_number);
        found.extend(
            differences(object, other).into_iter().filter(is_number).map(|pointer| (identity.clone(), pointer)),
        );
    }
    found
}
