//! One live object, kept as the server's text.
//!
//! Every write's reply and every watch event passes through here, so reading an object builds no tree of values.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::marks::{self, FIELD_MANAGER};
use flotilla_core::digest::Digest;
use flotilla_core::intern::shared;
use flotilla_core::json::map_at;
use flotilla_core::plan::{Guard, ObservedObject};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::client::ApiError;
use crate::client::api::parse;

pub struct LiveObject {
    pub identity: Identity,
    /// Zero if the resource version is not a number.
    pub version: u64,
    /// Digest of our `managedFields` entry, which changes when someone takes a field from us.
    pub our_fields: Option<Digest>,
    pub has_our_label: bool,
    pub observed: Arc<ObservedObject>,
    /// A list's items do not say what they are.
    api_version: Arc<str>,
    /// Each manager's set of fields is a [`PLACEHOLDER`] here.
    json: Box<str>,
    /// Those sets are half of an object, and the same for many objects, so they are shared.
    field_sets: Box<[FieldSet]>,
}

struct FieldSet {
    /// Where the placeholder starts in `json`.
    offset: usize,
    text: Arc<str>,
}

const PLACEHOLDER: &str = "null";
/// How many digests of field sets are remembered.
const DIGEST_CACHE_LIMIT: usize = 4096;

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Default)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Labels or annotations.
type Marks<'a> = Option<BTreeMap<Text<'a>, Option<Text<'a>>>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    namespace: Text<'a>,
    uid: Text<'a>,
    resource_version: Text<'a>,
    creation_timestamp: Option<Text<'a>>,
    deletion_timestamp: Option<Text<'a>>,
    labels: Marks<'a>,
    annotations: Marks<'a>,
    managed_fields: Option<Vec<Manager<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager<'a> {
    #[serde(borrow)]
    manager: Text<'a>,
    operation: Text<'a>,
    subresource: Text<'a>,
    fields_v1: Option<&'a RawValue>,
}

fn mark<'a>(marks: &'a Marks, key: &'a str) -> Option<&'a str> {
    marks.as_ref()?.iter().find(|(known, _)| known.0 == key)?.1.as_ref().map(|value| &*value.0)
}

/// The digest does not depend on the order of the set's keys. Many objects have one text, so each is parsed once.
fn digest_of_set(text: &str) -> Digest {
    static KNOWN: Mutex<BTreeMap<Digest, Digest>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() >= DIGEST_CACHE_LIMIT {
        known.clear();
    }
    let raw = Digest::of_bytes(text);
    *known.entry(raw).or_insert_with(|| serde_json::from_str::<Value>(text).map_or(raw, |set| Digest::of(&set)))
}

impl Manager<'_> {
    fn is_ours(&self) -> bool {
        self.manager.0 == FIELD_MANAGER && self.operation.0 == "Apply" && self.subresource.0.is_empty()
    }
}

/// Cuts the managers' field sets out of `text`, which they must have been parsed from.
fn split_off_field_sets(text: &str, managers: &[Manager]) -> (Box<str>, Box<[FieldSet]>) {
    let mut json = String::with_capacity(text.len());
    let mut field_sets = Vec::new();
    let mut copied = 0;
    for set in managers.iter().filter_map(|manager| manager.fields_v1).map(RawValue::get) {
        let start = set.as_ptr() as usize - text.as_ptr() as usize;
        json.push_str(&text[copied..start]);
        field_sets.push(FieldSet { offset: json.len(), text: shared(set) });
        json.push_str(PLACEHOLDER);
        copied = start + set.len();
    }
    json.push_str(&text[copied..]);
    (json.as_str().into(), field_sets.into())
}

impl LiveObject {
    pub fn read(text: &str, kind: &GroupKind, api_version: &str, fleet: &str) -> Result<Self, ApiError> {
        let Head { metadata } = parse(text.as_bytes())?;
        let Metadata { labels, annotations, .. } = &metadata;
        let managers = metadata.managed_fields.as_deref().unwrap_or_default();
        let observed = ObservedObject {
            uid: metadata.uid.0.to_string(),
            created: metadata.creation_timestamp.as_ref().and_then(|time| time.0.parse().ok()),
            terminating: metadata.deletion_timestamp.is_some(),
            paused: mark(annotations, marks::PAUSED)
                .or(mark(labels, marks::PAUSED))
                .is_some_and(|value| value != "false"),
            guard: Guard::of_label(mark(labels, marks::KARMADA_DELETION_PROTECTED)),
            ..ObservedObject::marked_by(|key| mark(annotations, key))
        };
        let ours = managers.iter().find(|manager| manager.is_ours());
        let (json, field_sets) = split_off_field_sets(text, managers);
        Ok(Self {
            identity: Identity {
                kind: kind.clone(),
                namespace: shared(&metadata.namespace.0),
                name: (*metadata.name.0).into(),
            },
            version: metadata.resource_version.0.parse().unwrap_or(0),
            our_fields: ours.map(|entry| digest_of_set(entry.fields_v1.map_or("", RawValue::get))),
            has_our_label: mark(labels, marks::FLEET) == Some(fleet),
            observed: Arc::new(observed),
            api_version: shared(api_version),
            json,
            field_sets,
        })
    }

    /// Spares a second copy of the name, if `identity` is equal to the object's own.
    pub fn sharing_name_with(mut self, identity: &Identity) -> Self {
        if self.identity == *identity {
            self.identity = identity.clone();
        }
        self
    }

    /// The object has our label and our entry, and so is ours to delete.
    pub fn is_ours(&self) -> bool {
        self.has_our_label && self.our_fields.is_some()
    }

    /// The whole object, parsed.
    pub fn object(&self) -> Value {
        let mut text = String::new();
        let mut copied = 0;
        for set in &self.field_sets {
            text.push_str(&self.json[copied..set.offset]);
            text.push_str(&set.text);
            copied = set.offset + PLACEHOLDER.len();
        }
        text.push_str(&self.json[copied..]);
        self.parse_with_type(&text)
    }

    /// Enough for the object's health and status.
    pub fn without_field_sets(&self) -> Value {
        self.parse_with_type(&self.json)
    }

    /// The object's kind and apiVersion, and nothing else.
    pub fn outline(&self) -> Value {
        self.parse_with_type("{}")
    }

    /// An object that is nested too deeply to parse comes out with only its kind and apiVersion.
    fn parse_with_type(&self, text: &str) -> Value {
        let mut object: Value = serde_json::from_str(text).unwrap_or_default();
        let fields = map_at(&mut object, &[]);
        fields.insert("kind".into(), (*self.identity.kind.kind).into());
        fields.insert("apiVersion".into(), (*self.api_version).into());
        object
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::applier::fields::{Owner, owner};
    use serde_json::json;

    #[test]
    fn the_order_of_a_managers_fields_does_not_matter() {
        let digest = |set: &str| {
            let text = format!(
                r#"{{"metadata":{{"managedFields":[{{"manager":"flotilla","operation":"Apply","fieldsV1":{set}}}]}}}}"#
            );
            LiveObject::read(&text, &GroupKind::new("v1", "Service"), "v1", "f").unwrap().our_fields.unwrap()
        };
        assert_eq!(digest(r#"{"k:80":{},"k:443":{}}"#), digest(r#"{"k:443":{}, "k:80":{}}"#));
        assert_ne!(digest(r#"{"k:80":{},"k:443":{}}"#), digest(r#"{"k:80":{}}"#));
    }

    #[test]
    fn an_object_is_given_back_whole_and_is_ours_only_with_label_and_entry() {
        let entry = |manager: &str, subresource: &str| json!({"manager": manager, "operation": "Apply", "subresource": subresource, "fieldsV1": {"f:é\"": {manager: {}}}});
        for (label, managers, is_ours) in [
            ("f", json!([entry("other", ""), entry("flotilla", ""), {"manager": "bare"}]), true),
            ("f", json!([entry("flotilla", "status")]), false),
            ("g", json!([entry("flotilla", "")]), false),
            ("f", Value::Null, false),
        ] {
            let metadata = json!({"name": "a\nb", "labels": {marks::FLEET: label}, "annotations": {marks::PAUSED: "true", "x": null}, "managedFields": managers});
            let object =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"fieldsV1": "null"}});
            for text in [object.to_string(), format!("{object:#}")] {
                let live = LiveObject::read(&text, &GroupKind::of(&object), "v1", "f").unwrap();
                assert_eq!((live.object(), live.is_ours(), live.observed.paused), (object.clone(), is_ours, true));
                assert_eq!(
                    (&live.identity, live.is_ours()),
                    (&Identity::of(&object), owner(&object, "f") == Owner::Us)
                );
            }
        }
    }
}
