//! What a YAML scalar means to kubectl, which follows YAML 1.1 with Go's number syntax.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

static FLOAT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$").expect("a valid pattern"));

/// `is_plain` says that the text has no quotes. `tag` is what follows `!!`. The error completes a message.
pub fn resolve(text: &str, is_plain: bool, tag: Option<&str>) -> Result<Value, &'static str> {
    let typed = |fits: fn(&Value) -> bool| {
        let value = implicit(text)?;
        if fits(&value) { Ok(value) } else { Err("the value does not fit its `!!` tag") }
    };
    match tag {
        None if is_plain => implicit(text),
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
            bytes
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .map(Value::String)
                .ok_or("`!!binary` is not base64 of text")
        }
        Some("int") => typed(|value| value.is_i64() || value.is_u64()),
        Some("float") => typed(Value::is_number),
        Some("bool") => typed(Value::is_boolean),
        Some("null") => typed(Value::is_null),
        _ => Ok(text.into()),
    }
}

fn implicit(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return Err("JSON has no NaN"),
        _ if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF") => {
            return Err("JSON has no infinity");
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) => {
            number(text).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn number(text: &str) -> Option<Value> {
    // After a leading dot, Go allows an underscore only between digits.
    if text.starts_with('.') && has_loose_underscore(text) {
        return None;
    }
    let bare = text.replace('_', "");
    integer(&bare).or_else(|| float(&bare))
}

fn has_loose_underscore(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_').any(|(at, _)| !text[..at].ends_with(is_digit) || !text[at + 1..].starts_with(is_digit))
}

fn integer(text: &str) -> Option<Value> {
    // Only a binary number may have its sign after the prefix.
    if let Some(digits) = text.strip_prefix("0b")
        && let Ok(signed) = i64::from_str_radix(digits, 2)
    {
        return Some(signed.into());
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        i64::try_from(-i128::from(magnitude)).ok().map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Value> {
    let float: f64 = text.parse().ok()?;
    (FLOAT.is_match(text) && float.is_finite()).then(|| from_float(float))
}

/// A whole float is an integer by the time kubectl has passed it through JSON.
pub fn from_float(float: f64) -> Value {
    if float.fract() == 0.0 && float.abs() < 9e18 { Value::from(float as i64) } else { Value::from(float) }
}

/// Applies [`from_float`] to every number.
pub fn normalise_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = number.as_f64().map_or(Value::Null, from_float),
        Value::Array(list) => {
            for item in list {
                normalise_numbers(item);
            }
        }
        Value::Object(map) => {
            for field in map.values_mut() {
                normalise_numbers(field);
            }
        }
        _ => {}
    }
}

/// Keys are resolved like values and then made text, so `on:` is the key "true".
pub fn key_text(key: Value) -> Option<String> {
    match key {
        Value::String(text) => Some(text),
        Value::Bool(flag) => Some(flag.to_string()),
        // kubectl prints other floats with 32-bit precision and Go's exponents: refuse rather than misread.
        Value::Number(number) => {
            let is_short =
                |float: f64| (1e-4..1e6).contains(&float.abs()) && (float as f32).to_string() == float.to_string();
            (!number.is_f64() || number.as_f64().is_some_and(is_short)).then(|| number.to_string())
        }
        _ => None,
    }
}
