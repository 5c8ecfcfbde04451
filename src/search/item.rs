//! One cached object, with nothing secret left in it.

use serde_json::{Value, json};

use crate::api::identity::GroupKind;
use crate::api::json::{condition, entries, items, number, remove_key, text};
use crate::api::kinds::pod_spec_pointer;
use crate::api::masks::Vault;
use crate::api::problem::clipped;
use crate::member::version_of;
use crate::plan::Copy;

/// Of a larger object only the outline is kept.
const SIZE_LIMIT: usize = 256 << 10;
/// Annotation on a cached object: why only its outline is there.
const ABRIDGED: &str = "flotilla.dev/abridged";

pub struct Item {
    pub namespace: Box<str>,
    pub name: Box<str>,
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
    pub fn new(mut object: Value, hidden: &Vault) -> Self {
        let (kind, has_hidden_values) = (GroupKind::of(&object), Copy::marked_on(&object).stamp.hidden);
        remove_key(&mut object, "/metadata", "managedFields");
        remove_key(&mut object, "/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration");
        // A name is no secret, even where it is also a decrypted value.
        let names = ["name", "namespace", "resourceVersion"].map(|key| (key, object["metadata"][key].clone()));
        let types = ["apiVersion", "kind"].map(|key| (key, object[key].clone()));
        hidden.conceal(&mut object);
        crate::api::json::map_at(&mut object, &["metadata"]).extend(names.map(|(key, value)| (key.into(), value)));
        types.into_iter().for_each(|(key, value)| object[key] = value);
        let json = match object.to_string() {
            _ if kind.is_secret() => outline(&object, "a Secret's values are never cached"),
            _ if has_hidden_values => outline(&object, "it holds decrypted or generated values"),
            whole if whole.len() > SIZE_LIMIT => outline(&object, "it is too large"),
            whole => whole,
        };
        let (metadata, pod) =
            (&object["metadata"], pod_spec_pointer(&kind).and_then(|pointer| object.pointer(pointer)));
        let containers =
            pod.into_iter().flat_map(|pod| items(&pod["containers"]).iter().chain(items(&pod["initContainers"])));
        let message =
            if &*kind.kind == "Event" { object["message"].as_str().or(object["note"].as_str()) } else { None };
        Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            version: version_of(&object),
            created: text(&metadata["creationTimestamp"]).into(),
            status: clipped(&status(&kind, &object), 60).into(),
            message: clipped(message.unwrap_or_default(), 300).into(),
            node: pod.map_or("", |pod| text(&pod["nodeName"])).into(),
            images: containers.map(|container| text(&container["image"]).into()).collect(),
            labels: entries(&metadata["labels"]).map(|(key, value)| format!("{key}={}", text(value)).into()).collect(),
            json: json.into(),
        }
    }

    /// With nothing but its name, for when there is no room.
    pub fn emptied(self) -> Self {
        let (json, message, images, labels) = Default::default();
        Self { json, message, images, labels, ..self }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        let lists = self.labels.iter().chain(&self.images).map(|text| text.len() + 32);
        400 + self.json.len() + self.message.len() + lists.sum::<usize>()
    }
}

/// Annotations go too, since many tools keep a copy of the whole object in one.
fn outline(object: &Value, why: &str) -> String {
    let kept = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp", "labels", "ownerReferences"];
    let mut metadata: Value =
        kept.into_iter().filter_map(|key| Some((key, object["metadata"].get(key)?.clone()))).collect();
    metadata["annotations"] = json!({ABRIDGED: why});
    let mut outline = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
    object["type"].as_str().inspect(|kind| outline["type"] = (*kind).into());
    outline.to_string()
}

fn status(kind: &GroupKind, object: &Value) -> String {
    let status = &object["status"];
    let waiting = items(&status["containerStatuses"]).iter().find_map(|one| one["state"]["waiting"]["reason"].as_str());
    match kind.pair() {
        _ if object["metadata"]["deletionTimestamp"].is_string() => "Terminating".into(),
        (_, "Event") => text(&object["reason"]).into(),
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => {
            format!("{}/{}", number(&status["readyReplicas"]), number(&object["spec"]["replicas"]))
        }
        _ => {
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
        let stamped = json!({"name": "db", "annotations": {crate::api::marks::STAMP: r#"{"hidden":true}"#}});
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
