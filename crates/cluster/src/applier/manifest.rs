//! From a work's manifest to the object that is sent to a member: masks filled, and in the form that apply needs.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::kinds;
use flotilla_core::json::{entries, items, map_at, remove_key, text};
use flotilla_core::plan::Work;
use flotilla_core::vault::{self, Cause, Locked};
use serde_json::Value;

/// An object that is ready to send, and may hold secrets.
pub struct Unmasked {
    pub object: Value,
    /// In a preview, the pointers of the values that a chart will generate.
    pub generated: Vec<String>,
}

/// `object` is the work's manifest, perhaps with fields retained from the live object.
pub fn unmask(identity: &Identity, work: &Work, mut object: Value) -> Result<Unmasked, Locked> {
    let mut generated = Vec::new();
    if work.manifest.is_sealed || work.manifest.is_generated {
        generated = vault::pointers(&object, Cause::Random);
        work.vault.reveal(&mut object)?;
    }
    if identity.kind.is_secret() {
        for pointer in &mut generated {
            if let Some(key) = pointer.strip_prefix("/stringData/") {
                *pointer = format!("/data/{key}");
            }
        }
    }
    Ok(Unmasked { object: for_the_wire(identity, object), generated })
}

/// Only for comparing with a live object: masks that cannot be filled stay in.
pub fn unmask_for_comparison(identity: &Identity, work: &Work) -> Unmasked {
    unmask(identity, work, work.manifest.object())
        .unwrap_or_else(|_| Unmasked { object: for_the_wire(identity, work.manifest.object()), generated: Vec::new() })
}

/// The manifest in the form that server-side apply needs.
pub fn for_the_wire(identity: &Identity, mut object: Value) -> Value {
    if identity.kind.is_secret() {
        move_string_data(&mut object);
    }
    // The controller manager fills in an aggregated role's rules.
    if identity.kind.pair() == ("rbac.authorization.k8s.io", "ClusterRole") && !object["aggregationRule"].is_null() {
        remove_key(&mut object, "", "rules");
    }
    if kinds::is_namespaced(&identity.kind) == Some(false) {
        remove_empty_ca_bundles(&mut object);
    }
    object
}

/// The server tracks ownership of `data` only, so a key dropped from `stringData` would stay for ever.
fn move_string_data(secret: &mut Value) {
    let is_valid = match &secret["stringData"] {
        Value::Object(values) => values.values().all(Value::is_string),
        other => other.is_null(),
    };
    // Anything else is left for the server to refuse.
    if !is_valid {
        return;
    }
    let string_data = remove_key(secret, "", "stringData").unwrap_or_default();
    for (key, value) in entries(&string_data) {
        map_at(secret, &["data"]).insert(key.clone(), BASE64_STANDARD.encode(text(value)).into());
    }
}

/// An empty bundle is a slot for an injector to fill.
fn remove_empty_ca_bundles(object: &mut Value) {
    let webhooks = items(&object["webhooks"]).len();
    let mut holders: Vec<_> = (0..webhooks).map(|index| format!("/webhooks/{index}/clientConfig")).collect();
    // Of an APIService, and of a CRD.
    holders.extend(["/spec".into(), "/spec/conversion/webhook/clientConfig".into()]);
    for pointer in holders {
        let bundle = object.pointer(&pointer).and_then(|holder| holder.get("caBundle"));
        // `Cg==` is a line break, the usual placeholder.
        if bundle.is_some_and(|bundle| matches!(text(bundle), "" | "Cg==")) {
            remove_key(object, &pointer, "caBundle");
        }
    }
}
