//! One live object, kept as the server's text. Reading it builds no tree of values, since every write and event passes here.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::api::{ApiError, parse};
use crate::api::digest::Digest;
use crate::api::identity::{GroupKind, Identity};
use crate::api::marks::{self, FIELD_MANAGER};
use crate::api::shared::shared;
use crate::plan::Copy;

pub struct LiveObject {
    pub identity: Identity,
    pub version: u64,
    /// Digest of our `managedFields` entry, which changes when someone takes a field from us.
    pub fields: Option<Digest>,
    pub has_our_label: bool,
    pub copy: Arc<Copy>,
    /// A list's items do not say what they are.
    api_version: Arc<str>,
    /// Each manager's set of fields is `null` here.
    json: Box<str>,
    /// Those sets, with their places in `json`. They are half of an object, and the same for many.
    field_sets: Box<[(usize, Arc<str>)]>,
}

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Default)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

type Marks<'a> = Option<BTreeMap<Text<'a>, Option<Text<'a>>>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    namespace: Text<'a>,
    uid: Text<'a>,
    resource_version: Text<'a>,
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

/// The same whatever the order of its keys. Many objects have one text, so each is parsed once.
fn digest_of_set(text: &str) -> Digest {
    static KNOWN: Mutex<BTreeMap<Digest, Digest>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() >= 4096 {
        known.clear();
    }
    let raw = Digest::of_bytes(text);
    *known.entry(raw).or_insert_with(|| serde_json::from_str::<Value>(text).map_or(raw, |set| Digest::of(&set)))
}

impl LiveObject {
    pub fn read(text: &str, kind: &GroupKind, api_version: &str, fleet: &str) -> Result<Self, ApiError> {
        let Head { metadata } = parse(text.as_bytes())?;
        let (Metadata { labels, annotations, .. }, managers) =
            (&metadata, metadata.managed_fields.as_deref().unwrap_or_default());
        let copy = Copy {
            uid: metadata.uid.0.to_string(),
            terminating: metadata.deletion_timestamp.is_some(),
            paused: mark(annotations, marks::PAUSED)
                .or(mark(labels, marks::PAUSED))
                .is_some_and(|value| value != "false"),
            ..Copy::marked_by(|key| mark(annotations, key))
        };
        let ours = managers
            .iter()
            .find(|it| it.manager.0 == FIELD_MANAGER && it.operation.0 == "Apply" && it.subresource.0.is_empty());
        let (mut json, mut field_sets, mut done) = (String::with_capacity(text.len()), Vec::new(), 0);
        for set in managers.iter().filter_map(|manager| manager.fields_v1).map(RawValue::get) {
            // It is borrowed from `text`.
            let start = set.as_ptr() as usize - text.as_ptr() as usize;
            json.push_str(&text[done..start]);
            field_sets.push((json.len(), shared(set)));
            json.push_str("null");
            done = start + set.len();
        }
        json.push_str(&text[done..]);
        Ok(Self {
            identity: Identity {
                kind: kind.clone(),
                namespace: shared(&metadata.namespace.0),
                name: (*metadata.name.0).into(),
            },
            version: metadata.resource_version.0.parse().unwrap_or(0),
            fields: ours.map(|entry| digest_of_set(entry.fields_v1.map_or("", RawValue::get))),
            has_our_label: mark(labels, marks::FLEET) == Some(fleet),
            copy: Arc::new(copy),
            api_version: shared(api_version),
            json: json.as_str().into(),
            field_sets: field_sets.into(),
        })
    }

    /// Shares the text of an identity that is equal to its own.
    pub fn named(mut self, identity: &Identity) -> Self {
        if self.identity == *identity {
            self.identity = identity.clone();
        }
        self
    }

    /// It has our label and our entry, and so is ours to delete.
    pub fn is_ours(&self) -> bool {
        self.has_our_label && self.fields.is_some()
    }

    pub fn object(&self) -> Value {
        let (mut text, mut done) = (String::new(), 0);
        for (start, set) in &self.field_sets {
            text.extend([&self.json[done..*start], set]);
            done = start + "null".len();
        }
        self.typed(&(text + &self.json[done..]))
    }

    /// Enough for its health and status.
    pub fn without_field_sets(&self) -> Value {
        self.typed(&self.json)
    }

    /// Its kind, and nothing else.
    pub fn outline(&self) -> Value {
        self.typed("{}")
    }

    fn typed(&self, text: &str) -> Value {
        let mut object: Value = serde_json::from_str(text).unwrap_or_default();
        let fields = crate::api::json::map_at(&mut object, &[]);
        fields.extend(
            [("kind", &self.identity.kind.kind), ("apiVersion", &self.api_version)]
                .map(|(key, value)| (key.into(), (**value).into())),
        );
        object
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_order_of_a_managers_fields_does_not_matter() {
        let digest = |set: &str| {
            let text = format!(
                r#"{{"metadata":{{"managedFields":[{{"manager":"flotilla","operation":"Apply","fieldsV1":{set}}}]}}}}"#
            );
            LiveObject::read(&text, &GroupKind::new("v1", "Service"), "v1", "f").unwrap().fields.unwrap()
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
                assert_eq!((live.object(), live.is_ours(), live.copy.paused), (object.clone(), is_ours, true));
                assert_eq!(
                    (&live.identity, live.is_ours()),
                    (
                        &Identity::of(&object),
                        crate::member::fields::owner(&object, "f") == crate::member::fields::Owner::Us
                    )
                );
            }
        }
    }
}
