//! The fields of untyped objects. A field that is absent or of another type reads as empty.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// The string, or an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list, or an empty one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The whole number, or zero.
pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

/// The map's entries, or none.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn string_map(value: &Value) -> BTreeMap<String, String> {
    entries(value).map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

/// The owner reference that controls an object.
pub fn controller(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// The entry of `status.conditions` with this type.
pub fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == kind)
}

pub fn condition_holds(status: &Value, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition["status"] == "True")
}

/// The map at a path of keys. Whatever else stands on the way is replaced by an empty map.
pub fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    let Value::Object(map) = value else { unreachable!("made a map above") };
    match path.split_first() {
        Some((key, rest)) => map_at(map.entry(*key).or_insert(Value::Null), rest),
        None => map,
    }
}

/// Removes a key from the map at `pointer`, if both exist.
pub fn remove_key(value: &mut Value, pointer: &str, key: &str) -> Option<Value> {
    value.pointer_mut(pointer)?.as_object_mut()?.remove(key)
}

/// Whether this is a value that an API server may store as nothing.
pub fn is_blank(value: &Value) -> bool {
    [Value::Null, json!(""), json!(false), json!(0), json!([]), json!({})].contains(value)
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(list) => 1 + list.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Every string value, to be changed in place.
pub(crate) fn strings_mut(value: &mut Value) -> Vec<&mut Value> {
    let mut pending = vec![value];
    let mut found = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(list) => pending.extend(list),
            Value::Object(map) => pending.extend(map.values_mut()),
            Value::String(_) => found.push(value),
            _ => {}
        }
    }
    found
}
