//! JSON Patch as Karmada's overriders apply it. A failed operation leaves the document as it was.
//!
//! The json-patch crate cannot do this job: RFC 6902 has no negative indexes, and our errors must name the first step
//! of the path that is missing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operator {
    Add,
    Remove,
    Replace,
}

/// Errors name paths and never values, because the document may be a Secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatchError {
    #[error("`{0}` is not a JSON Pointer to a field")]
    Malformed(String),
    #[error("`{0}` does not exist")]
    Missing(String),
}

/// One RFC 6902 operation, with Karmada's extension: a negative index counts from the end of a list.
pub fn patch(document: &mut Value, operator: Operator, pointer: &str, value: Value) -> Result<(), PatchError> {
    let Some(steps) = pointer.strip_prefix('/') else { return Err(PatchError::Malformed(pointer.into())) };
    let steps: Vec<&str> = steps.split('/').collect();
    let missing = |position: usize| PatchError::Missing(format!("/{}", steps[..=position].join("/")));
    let last = steps.len() - 1;
    let mut parent = document;
    for (position, step) in steps[..last].iter().enumerate() {
        let child = match parent {
            Value::Object(map) => map.get_mut(&unescape_step(step)),
            Value::Array(list) => resolve_index(step, list.len()).map(|index| &mut list[index]),
            _ => None,
        };
        parent = child.filter(|child| child.is_object() || child.is_array()).ok_or_else(|| missing(position))?;
    }
    let key = unescape_step(steps[last]);
    let done = match parent {
        Value::Object(map) => patch_map(map, operator, key, value),
        Value::Array(list) => patch_list(list, operator, &key, value),
        _ => None,
    };
    done.ok_or_else(|| missing(last))
}

/// `None` if the operator needs a key that the map lacks.
fn patch_map(map: &mut Map<String, Value>, operator: Operator, key: String, value: Value) -> Option<()> {
    match operator {
        Operator::Add => {
            map.insert(key, value);
        }
        Operator::Replace => *map.get_mut(&key)? = value,
        Operator::Remove => {
            map.remove(&key)?;
        }
    }
    Some(())
}

/// `None` if `step` is not an index of the list.
fn patch_list(list: &mut Vec<Value>, operator: Operator, step: &str, value: Value) -> Option<()> {
    let length = list.len();
    match operator {
        Operator::Add if step == "-" => list.push(value),
        Operator::Add => list.insert(resolve_index(step, length + 1)?, value),
        Operator::Replace => list[resolve_index(step, length)?] = value,
        Operator::Remove => {
            list.remove(resolve_index(step, length)?);
        }
    }
    Some(())
}

fn unescape_step(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

/// The position that `step` names in a list of this length.
fn resolve_index(step: &str, length: usize) -> Option<usize> {
    let index: i64 = step.parse().ok()?;
    let index = usize::try_from(if index < 0 { index + length as i64 } else { index }).ok()?;
    (index < length).then_some(index)
}

/// Gives `object` what `earlier` has, or lacks, at each pointer.
pub fn keep_values(object: &mut Value, earlier: &Value, pointers: &[String]) {
    for pointer in pointers {
        // A pointer that leads nowhere has nothing to keep.
        let _ = match (earlier.pointer(pointer), object.pointer(pointer).is_some()) {
            (Some(value), true) => patch(object, Operator::Replace, pointer, value.clone()),
            (Some(value), false) => patch(object, Operator::Add, pointer, value.clone()),
            (None, _) => patch(object, Operator::Remove, pointer, Value::Null),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn patched(operator: Operator, pointer: &str) -> Result<Value, PatchError> {
        let mut document = json!({"list": [1, 2], "a/b": 1});
        patch(&mut document, operator, pointer, json!(9)).map(|()| document)
    }

    #[test]
    fn negative_indexes_count_from_the_end() {
        assert_eq!(patched(Operator::Add, "/list/-1").unwrap()["list"], json!([1, 2, 9]));
        assert_eq!(patched(Operator::Replace, "/list/-1").unwrap()["list"], json!([1, 9]));
        assert_eq!(patched(Operator::Remove, "/list/-2").unwrap()["list"], json!([2]));
        assert_eq!(patched(Operator::Remove, "/list/-3"), Err(PatchError::Missing("/list/-3".into())));
    }

    #[test]
    fn parents_are_never_created_and_the_error_names_the_first_missing_step() {
        assert_eq!(patched(Operator::Add, "/x/y/z"), Err(PatchError::Missing("/x".into())));
        assert_eq!(patched(Operator::Replace, "/x"), Err(PatchError::Missing("/x".into())));
        assert_eq!(patched(Operator::Replace, "/a~1b").unwrap()["a/b"], 9);
    }
}
