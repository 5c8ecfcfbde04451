//! One cached object: its JSON as text, and the fields that a search reads, with nothing secret left in either.

use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::kinds::pod_spec_pointer;
use flotilla_core::json::{condition, entries, items, map_at, number, remove_key, text};
use flotilla_core::plan::ObservedObject;
use flotilla_core::problem::clipped;
use flotilla_core::vault::Vault;
use serde_json::{Value, json};

use crate::client::version_of;

/// Of a larger object only the outline is kept.
const SIZE_LIMIT: usize = 256 << 10;
/// The annotation that says why only an object's outline is cached.
const ABRIDGED: &str = "flotilla.dev/abridged";
/// Estimates, in bytes, of what an item and each of its labels and images take beyond their text.
const ITEM_OVERHEAD: usize = 400;
const STRING_OVERHEAD: usize = 32;

pub struct Item {
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// The resource version.
    pub version: u64,
    pub created: Box<str>,
    /// In a word or two.
    pub status: Box<str>,
    /// What an Event says.
    pub message: Box<str>,
    pub node: Box<str>,
    pub images: Box<[Box<str>]>,
    /// Each as `key=value`.
    pub labels: Box<[Box<str>]>,
    pub json: Box<str>,
}

impl Item {
    /// `hidden` has every value that the fleet decrypts.
    pub(super) fn new(mut object: Value, hidden: &Vault) -> Self {
        let kind = GroupKind::of(&object);
        let has_hidden_values = ObservedObject::marked_on(&object).stamp.hidden;
        remove_key(&mut object, "/metadata", "managedFields");
        remove_key(&mut object, "/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration");
        conceal(&mut object, hidden);

        let json = if kind.is_secret() {
            outline(&object, "a Secret's values are never cached")
        } else if has_hidden_values {
            outline(&object, "it holds decrypted or generated values")
        } else {
            let whole = object.to_string();
            if whole.len() > SIZE_LIMIT { outline(&object, "it is too large") } else { whole }
        };
        let metadata = &object["metadata"];
        let pod_spec = pod_spec_pointer(&kind).and_then(|pointer| object.pointer(pointer)).unwrap_or(&Value::Null);
        let containers = items(&pod_spec["containers"]).iter().chain(items(&pod_spec["initContainers"]));
        let message =
            if &*kind.kind == "Event" { object["message"].as_str().or(object["note"].as_str()) } else { None };
        Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            version: version_of(&object),
            created: text(&metadata["creationTimestamp"]).into(),
            status: clipped(&status(&kind, &object), 60).into(),
            message: clipped(message.unwrap_or_default(), 300).into(),
            node: text(&pod_spec["nodeName"]).into(),
            images: containers.map(|container| text(&container["image"]).into()).collect(),
            labels: entries(&metadata["labels"]).map(|(key, value)| format!("{key}={}", text(value)).into()).collect(),
            json: json.into(),
        }
    }

    /// Drops all that takes much memory, for when there is no room. The name remains, to remove an older version by.
    pub(super) fn emptied(self) -> Self {
        Self { json: Box::default(), message: Box::default(), images: Box::default(), labels: Box::default(), ..self }
    }

    pub(super) fn is_emptied(&self) -> bool {
        self.json.is_empty()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// About how many bytes the item takes in memory.
    pub(super) fn size(&self) -> usize {
        let lists: usize = self.labels.iter().chain(&self.images).map(|text| text.len() + STRING_OVERHEAD).sum();
        ITEM_OVERHEAD + self.json.len() + self.message.len() + lists
    }
}

/// Masks the hidden values, except in the fields that identify the object. A name is no secret, even where it is also a
/// decrypted value.
fn conceal(object: &mut Value, hidden: &Vault) {
    let metadata =
        ["name", "namespace", "resourceVersion"].map(|key| (key.to_owned(), object["metadata"][key].clone()));
    let type_fields = ["apiVersion", "kind"].map(|key| (key.to_owned(), object[key].clone()));
    hidden.conceal(object);
    map_at(object, &["metadata"]).extend(metadata);
    map_at(object, &[]).extend(type_fields);
}

/// The object without its content. Annotations go too, since many tools keep a copy of the whole object in one.
fn outline(object: &Value, reason: &str) -> String {
    let mut metadata = json!({"annotations": {ABRIDGED: reason}});
    for key in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp", "labels", "ownerReferences"] {
        if let Some(value) = object["metadata"].get(key) {
            metadata[key] = value.clone();
        }
    }
    let mut outline = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
    if let Some(object_type) = object["type"].as_str() {
        outline["type"] = object_type.into();
    }
    outline.to_string()
}

fn status(kind: &GroupKind, object: &Value) -> String {
    if object["metadata"]["deletionTimestamp"].is_string() {
        return "Terminating".into();
    }
    let status = &object["status"];
    match kind.pair() {
        (_, "Event") => text(&object["reason"]).into(),
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => {
            format!("{}/{}", number(&status["readyReplicas"]), number(&object["spec"]["replicas"]))
        }
        _ => {
            let containers = items(&status["containerStatuses"]);
            let waiting = containers.iter().find_map(|container| container["state"]["waiting"]["reason"].as_str());
            let ready =
                condition(status, "Ready").map(|ready| if ready["status"] == "True" { "Ready" } else { "NotReady" });
            waiting.or(status["phase"].as_str()).or(ready).unwrap_or_default().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_value_is_kept_wherever_it_stands() {
        let mut hidden = Vault::default();
        hidden.put("mask".into(), &"hunter2".into());
        hidden.put("flag".into(), &"true".into());
        let stamped = json!({"name": "db", "annotations": {flotilla_core::api::marks::STAMP: r#"{"hidden":true}"#}});
        let applied = json!({"name": "db", "annotations": {"kapp.k14s.io/original": "s3cret"}});
        for object in [
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": applied, "data": {"a": "s3cret"}, "stringData": {"b": "s3cret"}}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": stamped, "data": {"generated": "s3cret"}}),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": {"containers": [{"args": ["-phunter2"]}]}}),
            json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "db"}, "message": "bad login hunter2"}),
        ] {
            let item = Item::new(object, &hidden);
            let all = format!("{}{}", item.json, item.message);
            assert!(&*item.name == "db" && !all.contains("s3cret") && !all.contains("hunter2"), "{all}");
        }
    }
}
