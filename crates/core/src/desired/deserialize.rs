//! From an untyped value to a typed one, with errors worded for someone who edits YAML.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::problem::{Findings, closest};

/// Go reads null as absent. An overrider's `value` is the user's data and keeps its nulls.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(list) => {
            for item in list {
                drop_nulls(item);
            }
        }
        Value::Object(map) => {
            map.retain(|_, field| !field.is_null());
            for (key, field) in map {
                if key != "value" {
                    drop_nulls(field);
                }
            }
        }
        _ => {}
    }
}

/// `root` is the field path of `value` in its object. On failure, adds one finding and returns `None`.
pub fn deserialize<T: DeserializeOwned>(value: Value, root: &str, findings: &mut Findings) -> Option<T> {
    match serde_path_to_error::deserialize(value) {
        Ok(typed) => Some(typed),
        Err(error) => {
            let path = format!("{root}.{}", error.path()).replace(".[", "[");
            reword(path.trim_matches('.'), &error.inner().to_string(), findings);
            None
        }
    }
}

/// Serde's messages quote the offending name first, and then the names that it expected.
fn reword(path: &str, message: &str, findings: &mut Findings) {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((found, known)) if message.starts_with("unknown field") => {
            findings.error(path, "unknown field", spelling_hint(found, known))
        }
        Some((found, known)) if message.starts_with("unknown variant") => {
            findings.error(path, format!("`{found}` is not allowed here"), spelling_hint(found, known))
        }
        Some((field, _)) if message.starts_with("missing field") => {
            findings.error(path, format!("{field} is required"), "add it")
        }
        _ => {
            let (found, expected) = message.split_once(", expected ").unwrap_or((message, ""));
            findings.error(path, found, type_hint(expected))
        }
    }
}

fn type_hint(expected: &str) -> &'static str {
    match expected {
        "a string" => "put the value in quotes",
        "a sequence" => "write a list, each item starting with `- `",
        "a boolean" => "write true or false, without quotes",
        "u16" | "u32" | "u64" => "write a whole number that is not negative, without quotes",
        "i32" | "i64" => "write a whole number, without quotes",
        _ if expected.starts_with("struct") || expected == "a map" => "write `key: value` lines, indented",
        _ => "see docs/policies.md",
    }
}

pub(super) fn spelling_hint(found: &str, known: &[&str]) -> String {
    match closest(found, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "remove it".into(),
        None => format!("check its indentation, or use one of: {}", known.join(", ")),
    }
}
