//! What the first release made of a chart that draws: a mask for each random field, and its own checksum on pods.
//!
//! Members that it deployed still hold digests of that. Only they tell whether Git has changed since, so that taking such
//! a release over runs no hook and restarts no pod.

use flotilla_core::api::release::Hook;
use flotilla_core::digest::Digest;
use flotilla_core::json::differences;
use flotilla_core::vault::{Cause, mask};

use crate::load::helm::template::Objects;

#[derive(Clone, Default)]
pub struct FirstRelease {
    pub output: Digest,
    /// What it put in the place of a random `checksum` annotation of pods.
    pub checksum: String,
}

pub fn is_checksum(pointer: &str) -> bool {
    pointer.contains("/template/metadata/annotations/checksum")
}

/// `objects` are those of `first`, with their secret fields masked.
pub fn digests(mut objects: Objects, [first, second]: [&Objects; 2]) -> FirstRelease {
    objects.retain(|_, object| Hook::of(object).is_none_or(|hook| hook.runs_at_changes()));
    let mut checksums = Vec::new();
    for (identity, object) in &mut objects {
        let Some(other) = second.get(identity) else { continue };
        for pointer in differences(&first[identity], other) {
            let Some(field) = object.pointer_mut(&pointer) else { continue };
            *field = mask(Cause::Random, field, Digest::of(&(identity.canonical(), &pointer))).into();
            checksums.extend(is_checksum(&pointer).then(|| (identity.clone(), pointer)));
        }
    }
    let with_data = objects.iter().filter(|(identity, _)| matches!(identity.kind.pair(), ("", "Secret" | "ConfigMap")));
    let data: Vec<_> = with_data.map(|(_, object)| [&object["data"], &object["stringData"]]).collect();
    let checksum = Digest::of(&data).to_string();
    for (identity, pointer) in checksums {
        if let Some(field) = objects.get_mut(&identity).and_then(|object| object.pointer_mut(&pointer)) {
            *field = checksum.as_str().into();
        }
    }
    FirstRelease { output: Digest::of(&Vec::from_iter(objects.values().map(Digest::of))), checksum }
}
