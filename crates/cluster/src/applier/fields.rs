//! Reading `managedFields`: who owns an object, and whether it still has what we applied.

use flotilla_core::api::marks::{self, FIELD_MANAGER};
use flotilla_core::json::{entries, escape_step, is_blank, items, label, map_at, remove_key, text};
use serde_json::{Value, json};

/// Tools that deploy whole objects. Adopting an object takes over their fields, so that Git can drop one later.
const DEPLOYERS: [&str; 10] = [
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-last-applied",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-controller",
    "argocd-application-controller",
];

fn managers(object: &Value) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply" && text(&entry["subresource"]).is_empty()
}

pub fn is_applied_by_us(object: &Value) -> bool {
    our_fields(object).is_some()
}

fn our_fields(object: &Value) -> Option<&Value> {
    managers(object).iter().find(|entry| is_ours(entry)).map(|entry| &entry["fieldsV1"])
}

#[derive(Debug, PartialEq)]
pub enum Owner {
    /// Our label and our entry: ours to delete.
    Us,
    /// One of the two: ours to update. Operators copy labels, and people remove them.
    PartlyUs,
    OtherFleet(String),
    Stranger,
}

pub fn owner(object: &Value, fleet: &str) -> Owner {
    match (label(object, marks::FLEET), our_fields(object).is_some()) {
        (Some(other), _) if other != fleet => Owner::OtherFleet(other.into()),
        (Some(_), true) => Owner::Us,
        (None, false) => Owner::Stranger,
        _ => Owner::PartlyUs,
    }
}

/// The manager that last wrote the object itself, other than us.
pub fn last_other_manager(object: &Value) -> Option<&str> {
    let others = managers(object).iter().filter(|entry| !is_ours(entry) && entry["subresource"] != "status");
    others.max_by_key(|entry| text(&entry["time"])).map(|entry| text(&entry["manager"]))
}

/// Autoscalers write through the `scale` subresource, and so does `kubectl scale`.
pub fn may_be_autoscaled(object: &Value) -> bool {
    managers(object)
        .iter()
        .any(|entry| entry["subresource"] == "scale" && !text(&entry["manager"]).starts_with("kubectl"))
}

pub fn owns_replicas(live: &Value) -> bool {
    our_fields(live).is_some_and(|ours| !ours["f:spec"]["f:replicas"].is_null())
}

/// Whether `live` still has every field of `wanted`, apart from the `ignored` pointers.
///
/// Anyone else's change takes the field out of our entry. Values are compared only where the entry cannot tell,
/// so what the server normalised or a webhook rewrote is no difference.
pub fn is_intact(wanted: &Value, live: &Value, ignored: &[String]) -> bool {
    let Some(ours) = our_fields(live) else { return false };
    let check = IntactCheck { ignored };
    let mut body = entries(wanted).filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind"));
    body.all(|(key, value)| {
        check.is_intact(value, ours.get(format!("f:{key}")), &live[key], &format!("/{}", escape_step(key)))
    })
}

struct IntactCheck<'a> {
    ignored: &'a [String],
}

impl IntactCheck<'_> {
    /// `owned` is this field's node in our entry, if it has one.
    fn is_intact(&self, wanted: &Value, owned: Option<&Value>, live: &Value, pointer: &str) -> bool {
        if self.ignored.iter().any(|ignored| ignored == pointer) {
            return true;
        }
        let is_owned_whole = owned.is_some_and(|owned| entries(owned).all(|(key, _)| key == "."));
        let holds_ignored = || self.ignored.iter().any(|ignored| ignored.starts_with(pointer));
        match wanted {
            Value::Null => true,
            // Someone took the whole of it, as any change to an atomic map or list does.
            Value::Object(_) | Value::Array(_) if owned.is_none() && !holds_ignored() => is_same_value(wanted, live),
            // A map that we own whole looks the same as one whose last key was taken from us, so its values decide.
            Value::Object(map) => map.iter().all(|(key, value)| {
                let is_nested = value.is_object() || value.is_array();
                if is_owned_whole && is_nested && live.get(key).is_some() {
                    return true;
                }
                let owned_child = owned.and_then(|owned| owned.get(format!("f:{key}")));
                self.is_intact(value, owned_child, &live[key], &format!("{pointer}/{}", escape_step(key)))
            }),
            Value::Array(_) if is_owned_whole => true,
            Value::Array(list) => list.iter().enumerate().all(|(index, item)| {
                let (owned_item, live_item) = match owned {
                    Some(owned) => locate(item, owned, live),
                    None => (None, &live[index]),
                };
                self.is_intact(item, owned_item, live_item, &format!("{pointer}/{index}"))
            }),
            _ => owned.is_some() || is_same_value(wanted, live),
        }
    }
}

/// The server leaves out empty values, so a missing field equals a blank one.
pub fn is_same_value(wanted: &Value, live: &Value) -> bool {
    let is_left_out = live.is_null() && is_blank(wanted);
    wanted == live || is_left_out
}

/// A list item's node in our entry, and the live item with the same keys. Keys that the item leaves out were defaulted.
fn locate<'a>(item: &Value, owned: &'a Value, live: &'a Value) -> (Option<&'a Value>, &'a Value) {
    // A node is named `k:` and the item's keys, or `v:` and its whole value.
    let candidates = entries(owned).filter_map(|(name, node)| {
        let key: Value = serde_json::from_str(name.get(2..)?).ok()?;
        let is_match = if name.starts_with("k:") {
            entries(&key).all(|(field, value)| item.get(field).is_none_or(|own| own == value))
        } else {
            key == *item
        };
        is_match.then_some((key, node))
    });
    let best = candidates.max_by_key(|(key, _)| {
        let stated_keys = entries(key).filter(|(field, _)| item.get(*field).is_some()).count();
        // A port that states no protocol is the TCP one.
        (stated_keys, key["protocol"] == "TCP")
    });
    let Some((key, node)) = best else { return (None, &Value::Null) };
    let has_same_keys = |other: &Value| key.is_object() && entries(&key).all(|(field, value)| other[field] == *value);
    let live_item = items(live).iter().find(|other| **other == key || has_same_keys(other));
    (Some(node), live_item.unwrap_or(&Value::Null))
}

/// `managedFields` with the earlier deployers' entries folded into ours, or `None` if there are none.
pub fn after_takeover(live: &Value, wanted: &Value) -> Option<Vec<Value>> {
    let is_deployer =
        |entry: &&Value| DEPLOYERS.contains(&text(&entry["manager"])) && text(&entry["subresource"]).is_empty();
    let api_version = &managers(live).iter().find(is_deployer)?["apiVersion"];
    let mut fields = json!({});
    let mut kept = Vec::new();
    for entry in managers(live) {
        // Field sets of different apiVersions cannot be merged.
        let can_be_taken = is_deployer(&entry) && entry["apiVersion"] == *api_version;
        if is_ours(entry) || can_be_taken {
            unite(&mut fields, &entry["fieldsV1"]);
        } else {
            kept.push(entry.clone());
        }
    }
    // Taking these would remove them: the count would fall to 1, and a controller's finalizer would be stripped.
    if wanted["spec"].get("replicas").is_none() {
        remove_key(&mut fields, "/f:spec", "f:replicas");
    }
    remove_key(&mut fields, "/f:metadata", "f:finalizers");
    kept.push(json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }));
    Some(kept)
}

fn unite(into: &mut Value, from: &Value) {
    for (key, node) in entries(from) {
        unite(map_at(into, &[]).entry(key).or_insert(json!({})), node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live(spec: Value, fields: Value) -> Value {
        json!({"metadata": {"managedFields": [{"manager": "flotilla", "operation": "Apply", "fieldsV1": {"f:spec": fields}}]}, "spec": spec})
    }

    #[test]
    fn a_value_that_the_server_rewrote_is_intact_while_we_own_it() {
        let wanted = json!({"spec": {"ports": [{"port": 80, "cpu": "1000m"}], "empty": [], "off": false}});
        let spec = json!({"ports": [{"port": 80, "protocol": "TCP", "cpu": "1"}]});
        let fields = |item| json!({"f:ports": {"k:{\"port\":80,\"protocol\":\"TCP\"}": item}});
        assert!(is_intact(&wanted, &live(spec.clone(), fields(json!({".": {}, "f:port": {}, "f:cpu": {}}))), &[]));
        let edited = live(spec, fields(json!({".": {}, "f:port": {}})));
        assert!(!is_intact(&wanted, &edited, &[]));
        assert!(is_intact(&wanted, &edited, &["/spec/ports/0/cpu".into()]));
    }

    #[test]
    fn losing_the_only_field_of_a_map_or_item_of_a_list_is_drift() {
        assert!(!is_intact(&json!({"spec": {"size": 1}}), &live(json!({"size": 2}), json!({})), &[]));
        assert!(!is_intact(&json!({"spec": {"size": 1}}), &live(json!({}), json!({})), &[]));
        let widened = live(json!({"selector": {"a": "1", "b": "2"}, "n": 1}), json!({"f:n": {}}));
        assert!(!is_intact(&json!({"spec": {"selector": {"a": "1"}, "n": 1}}), &widened, &[]));
        assert!(!is_intact(
            &json!({"spec": {"env": [{"name": "a"}], "n": 1}}),
            &live(json!({"n": 1}), json!({"f:n": {}})),
            &[]
        ));
    }
}
