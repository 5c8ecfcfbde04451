//! From a value to YAML.

use serde::Serialize;
use serde_json::Value;

use crate::problem::is_invisible;

/// YAML that kubectl reads back to the same value. Invisible characters are written as escapes.
pub fn write(value: &impl Serialize) -> String {
    let text = serde_saphyr::to_string(value).expect("written types have string keys");
    if !text.contains(is_invisible) {
        return text;
    }
    // Escapes need double quotes, which the writer uses only for control characters. So a NUL goes before each
    // invisible character, and the written pair is then replaced by that character's escape.
    let value = serde_json::to_value(value).expect("written types have string keys");
    let marked = serde_saphyr::to_string(&mark_invisible(value)).expect("written types have string keys");
    let mut escaped = String::new();
    for c in marked.chars() {
        if is_invisible(c) {
            escaped.truncate(escaped.len() - r"\0".len());
            escaped.push_str(&format!("\\U{:08X}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Puts a NUL before each invisible character of the keys and strings.
fn mark_invisible(value: Value) -> Value {
    let mark = |text: &str| {
        let mut marked = String::new();
        for c in text.chars() {
            // The writer escapes these three itself.
            if is_invisible(c) && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}') {
                marked.push('\0');
            }
            marked.push(c);
        }
        marked
    };
    match value {
        Value::String(text) => Value::String(mark(&text)),
        Value::Array(list) => list.into_iter().map(mark_invisible).collect(),
        Value::Object(map) => map.into_iter().map(|(key, field)| (mark(&key), mark_invisible(field))).collect(),
        other => other,
    }
}
