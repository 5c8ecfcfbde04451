//! JSON Pointers, such as `/spec/containers/0/image`: checking them, and finding those of a value's fields.

use serde_json::Value;

use super::fields::{entries, items};

pub(crate) fn is_pointer(pointer: &str) -> bool {
    let starts_at_root = pointer.is_empty() || pointer.starts_with('/');
    let escapes_are_valid = pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
    starts_at_root && escapes_are_valid
}

/// A key as one step of a pointer.
pub fn escape_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// A pointer as messages name a field: `/spec/replicas` becomes `spec.replicas`.
pub(crate) fn field_path(pointer: &str) -> String {
    pointer.replace('/', ".").trim_matches('.').to_owned()
}

/// Every string value, with its pointer.
pub fn strings(value: &Value) -> Vec<(String, &str)> {
    let mut pending = vec![(String::new(), value)];
    let mut found = Vec::new();
    while let Some((pointer, value)) = pending.pop() {
        pending.extend(items(value).iter().enumerate().map(|(index, item)| (format!("{pointer}/{index}"), item)));
        pending.extend(entries(value).map(|(key, field)| (format!("{pointer}/{}", escape_step(key)), field)));
        if let Some(text) = value.as_str() {
            found.push((pointer, text));
        }
    }
    found.reverse();
    found
}

/// What `other` has at a pointer of `object`. A list's items are matched by name, if they have one.
pub fn counterpart<'a>(mut object: &Value, mut other: &'a Value, pointer: &str) -> Option<&'a Value> {
    for step in pointer.split('/').skip(1) {
        let step = format!("/{step}");
        let child = object.pointer(&step)?;
        other = match child.get("name") {
            Some(name) if object.is_array() => items(other).iter().find(|item| item["name"] == *name)?,
            _ => other.pointer(&step)?,
        };
        object = child;
    }
    Some(other)
}

/// The pointers at which two values differ, as deep as their shapes agree.
pub fn differences(before: &Value, after: &Value) -> Vec<String> {
    let mut found = Vec::new();
    add_differences(Some(before), Some(after), String::new(), &mut found);
    found
}

fn add_differences(before: Option<&Value>, after: Option<&Value>, pointer: String, found: &mut Vec<String>) {
    if before == after {
        return;
    }
    match (before, after) {
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            let added_keys = after.keys().filter(|key| !before.contains_key(*key));
            for key in before.keys().chain(added_keys) {
                add_differences(before.get(key), after.get(key), format!("{pointer}/{}", escape_step(key)), found);
            }
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) if before.len() == after.len() => {
            for (index, (before, after)) in before.iter().zip(after).enumerate() {
                add_differences(Some(before), Some(after), format!("{pointer}/{index}"), found);
            }
        }
        _ => found.push(pointer),
    }
}
