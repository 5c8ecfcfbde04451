//! The Secrets in `kube-system` that hold the records of a member's Helm releases, as compressed JSON.
//!
//! Each write is refused unless the Secret is still as it was read.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::marks::{FIELD_MANAGER, RECORD_PREFIX};
use flotilla_core::api::release_record::{FORMAT, HelmName, ReleaseRecord};
use flotilla_core::digest::Digest;
use flotilla_core::json::{items, text};
use http::Method;
use serde_json::{Value, json};

use crate::client::{Api, ApiError, Call, encode};

const COLLECTION: &str = "/api/v1/namespaces/kube-system/secrets";
const LABEL: &str = "flotilla.dev/release-record-of";
const KEY: &str = "record.json.zst";
/// A server stores a Secret of 1 MiB.
const SIZE_LIMIT: usize = 1_000_000;
const UNPACKED_LIMIT: u64 = 256 << 20;
/// So that a page of the largest records stays within what a client takes.
const PAGE: usize = 100;

#[derive(Clone)]
pub struct Stored {
    pub record: ReleaseRecord,
    /// The Secret's name.
    pub secret: String,
    /// Empty for a record that is only in memory.
    pub resource_version: String,
}

/// The name ends in a digest, since the other parts can have dashes and may be cut.
pub fn secret_name(fleet: &str, name: &HelmName) -> String {
    let digest = Digest::of(&(fleet, name)).short();
    format!("{RECORD_PREFIX}release-{}-{}-{digest}", name.namespace, name.name)
}

pub async fn list(api: &Api) -> Result<Vec<Stored>, ApiError> {
    let selector = encode(&format!("{LABEL}={}", api.access.fleet));
    let mut all = Vec::new();
    let mut next = String::new();
    loop {
        let path = format!("{COLLECTION}?labelSelector={selector}&limit={PAGE}&continue={}", encode(&next));
        let page = api.json(Call::get(path)).await?;
        for secret in items(&page["items"]) {
            all.push(parse(secret)?);
        }
        next = text(&page["metadata"]["continue"]).into();
        if next.is_empty() {
            return Ok(all);
        }
    }
}

pub async fn find(api: &Api, name: &HelmName) -> Result<Option<Stored>, ApiError> {
    let path = format!("{COLLECTION}/{}", secret_name(&api.access.fleet, name));
    api.find(&path).await?.as_ref().map(parse).transpose()
}

/// `replaces` is the resource version of the Secret that is there, if any is.
pub async fn write(api: &Api, mut record: ReleaseRecord, replaces: Option<&str>) -> Result<Stored, ApiError> {
    let name = secret_name(&api.access.fleet, &record.name);
    let packed = pack(&mut record)?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "flotilla.dev/release-record",
        "metadata": {"name": name, "labels": {LABEL: api.access.fleet}, "resourceVersion": replaces},
        "data": {KEY: BASE64_STANDARD.encode(packed)},
    });
    let (method, path) = if replaces.is_some() {
        (Method::PUT, format!("{COLLECTION}/{name}"))
    } else {
        (Method::POST, COLLECTION.into())
    };
    let call = Call::with_body(method, format!("{path}?fieldManager={FIELD_MANAGER}"), &secret);
    let stored = api.json(call).await.map_err(|error| ApiError::with_code(error.code, error.without_values()))?;
    Ok(Stored { record, secret: name, resource_version: text(&stored["metadata"]["resourceVersion"]).into() })
}

pub async fn delete(api: &Api, stored: &Stored) -> Result<(), ApiError> {
    let options = json!({"preconditions": {"resourceVersion": stored.resource_version}});
    match api.json(Call::with_body(Method::DELETE, format!("{COLLECTION}/{}", stored.secret), &options)).await {
        Ok(_) | Err(ApiError { code: 404, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Drops the oldest revisions until it fits.
fn pack(record: &mut ReleaseRecord) -> Result<Vec<u8>, ApiError> {
    loop {
        let json = serde_json::to_vec(record).map_err(|error| ApiError::from_transport(&error))?;
        let packed = zstd::encode_all(json.as_slice(), 3).map_err(|error| ApiError::from_transport(&error))?;
        if packed.len() <= SIZE_LIMIT {
            return Ok(packed);
        }
        if record.revisions.len() <= 1 {
            return Err(ApiError::with_code(413, "what it renders for this member does not fit in a Secret"));
        }
        record.revisions.pop();
    }
}

/// An error quotes nothing of the content.
fn parse(secret: &Value) -> Result<Stored, ApiError> {
    let name = text(&secret["metadata"]["name"]);
    let refusal = |cause: &str| ApiError::with_code(422, format!("the Secret kube-system/{name} {cause}"));
    let damaged = || refusal("is damaged; if it is deleted, its values are read from the release's objects");
    let json = unpack(text(&secret["data"][KEY])).ok_or_else(damaged)?;
    if json["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
        return Err(refusal("has a newer format than this Flotilla knows"));
    }
    let record = serde_json::from_value(json).map_err(|_| damaged())?;
    Ok(Stored { record, secret: name.into(), resource_version: text(&secret["metadata"]["resourceVersion"]).into() })
}

fn unpack(encoded: &str) -> Option<Value> {
    let packed = BASE64_STANDARD.decode(encoded).ok()?;
    let mut json = Vec::new();
    zstd::Decoder::new(packed.as_slice()).ok()?.take(UNPACKED_LIMIT).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

#[cfg(test)]
mod tests {
    use flotilla_core::api::release_record::{RemovalStep, RevisionEvent};

    use super::*;

    fn secret(record: &Value) -> Value {
        let packed = zstd::encode_all(record.to_string().as_bytes(), 3).unwrap();
        json!({"metadata": {"name": "r"}, "data": {KEY: BASE64_STANDARD.encode(packed)}})
    }

    #[test]
    fn format_1_is_read_whole_and_written_the_same() {
        let digest = "ab".repeat(32);
        let draw = json!({"file": "s.yaml", "function": "randAlpha", "recipe": "r", "position": 1, "signer": "",
            "value": "pw", "drawnAt": "2026-01-01T00:00:00Z"});
        let own = json!({"changed": [{"kind": "Secret"}], "isWhole": true, "vault": {"values": {"m": [112]}, "locked": null},
            "dropped": [{"kind": {"group": "", "kind": "Pod"}, "namespace": "", "name": "p"}]});
        let written = json!({
            "format": 1, "name": {"namespace": "shop", "name": "db"}, "release": "shop/db", "salt": "s",
            "revisions": [{"number": 2, "inputs": digest, "event": "Rollback", "chartVersion": "1.0.0", "own": own, "draws": [draw]}],
            "deleteHooks": {"digest": digest, "objects": [{"kind": "Job"}]},
            "removal": {"step": "Deleting", "ended": ["pre-delete Job shop/j"]},
        });
        let record = parse(&secret(&written)).ok().unwrap().record;
        assert!(record.revisions[0].event == RevisionEvent::Rollback && record.removal.step == RemovalStep::Deleting);
        assert_eq!(json!(record), written);
        assert_eq!(secret_name("default", &record.name).len(), "flotilla-record-release-shop-db-".len() + 16);
    }

    #[test]
    fn a_later_format_and_a_damaged_record_are_refused() {
        let message = |secret: Value| parse(&secret).err().unwrap().message;
        assert!(message(secret(&json!({"format": 2, "revisions": "other"}))).contains("newer format"));
        assert!(message(secret(&json!({"format": 1, "revisions": "private"}))).contains("is damaged"));
        assert!(message(json!({"data": {KEY: "AAAA"}})).contains("is damaged"));
    }
}
