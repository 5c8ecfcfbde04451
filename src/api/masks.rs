//! Masks stand in for values that only members may see: what SOPS decrypts, and what charts generate.
//!
//! Everything from loading to status handles masks. A [`Vault`] turns them into values just before a write.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::digest::Digest;
use super::json::{strings, strings_mut};

static MASK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("flotilla-(sealed|random)-(text|number|other)-[0-9a-f]{16}").expect("the pattern is valid")
});
/// `flotilla-` in base64.
const ENCODED_START: &str = "ZmxvdGlsbGEt";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// It comes from an encrypted file.
    Sealed,
    /// A chart makes it anew at each render.
    Random,
}

/// The mask for a value of the same type as `like`.
pub fn mask(cause: Cause, like: &Value, seed: Digest) -> String {
    let shape = match like {
        Value::String(_) => "text",
        Value::Number(_) => "number",
        _ => "other",
    };
    format!("flotilla-{}-{shape}-{}", if cause == Cause::Sealed { "sealed" } else { "random" }, seed.short())
}

/// A Secret's `data` holds its masks in base64.
fn decoded(text: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text.starts_with(ENCODED_START).then(|| text.replace('\n', ""))?).ok()?;
    String::from_utf8(bytes).ok().filter(|plain| MASK.is_match(plain))
}

pub fn is_masked(text: &str) -> bool {
    MASK.is_match(text) || decoded(text).is_some()
}

/// Pointers to the fields that hold a mask of this cause.
pub fn pointers(object: &Value, cause: Cause) -> Vec<String> {
    let has_cause =
        |text: &str| MASK.captures_iter(text).any(|found| (&found[1] == "sealed") == (cause == Cause::Sealed));
    let masked =
        strings(object).into_iter().filter(|(_, text)| has_cause(text) || decoded(text).is_some_and(|t| has_cause(&t)));
    masked.map(|(pointer, _)| pointer).collect()
}

/// Why a mask has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Locked {
    #[error("it is encrypted, and Flotilla has no age key")]
    NoKey,
    #[error("it cannot be decrypted: {0}")]
    Failed(String),
    #[error("it holds a mask that stands for no value")]
    Stray,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vault {
    /// Text as it is, and other values as JSON.
    values: BTreeMap<String, Arc<[u8]>>,
    pub locked: Option<Locked>,
}

impl std::fmt::Debug for Vault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} hidden values", self.values.len())
    }
}

impl Vault {
    pub fn put(&mut self, mask: String, value: &Value) {
        self.put_bytes(mask, value.as_str().map_or_else(|| value.to_string(), String::from).as_bytes());
    }

    pub fn put_bytes(&mut self, mask: String, value: &[u8]) {
        self.values.insert(mask, value.into());
    }

    pub fn absorb(&mut self, other: &Self) {
        self.values.extend(other.values.clone());
        self.locked = self.locked.take().or(other.locked.clone());
    }

    /// Only the values that `object` has masks for. The rest may be meant for other clusters.
    pub fn narrowed_to(&self, object: &Value) -> Self {
        let texts: Vec<_> = strings(object).into_iter().map(|(_, text)| decoded(text).unwrap_or(text.into())).collect();
        let masks = texts.iter().flat_map(|text| MASK.find_iter(text));
        let values = masks.filter_map(|mask| Some((mask.as_str().into(), self.values.get(mask.as_str())?.clone())));
        Self { values: values.collect(), locked: self.locked.clone() }
    }

    /// It stands behind no mask.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.locked.is_none()
    }

    /// Whether decrypting again may succeed.
    pub fn has_failed(&self) -> bool {
        matches!(self.locked, Some(Locked::Failed(_)))
    }

    fn fill(&self, text: &str) -> Result<Vec<u8>, Locked> {
        let (mut filled, mut done) = (Vec::new(), 0);
        for found in MASK.find_iter(text) {
            let value = self.values.get(found.as_str()).ok_or(self.locked.clone().unwrap_or(Locked::Stray))?;
            filled.extend([&text.as_bytes()[done..found.start()], value].concat());
            done = found.end();
        }
        Ok([&filled, &text.as_bytes()[done..]].concat())
    }

    /// Replaces every mask by its value.
    pub fn reveal(&self, object: &mut Value) -> Result<(), Locked> {
        for field in strings_mut(object) {
            let text = field.as_str().unwrap_or_default();
            if let Some(plain) = decoded(text) {
                *field = BASE64_STANDARD.encode(self.fill(&plain)?).into();
            } else if let Some(found) = MASK.captures(text) {
                let (filled, is_json) = (self.fill(text)?, found[0].len() == text.len() && &found[2] != "text");
                let parsed = is_json.then(|| serde_json::from_slice(&filled).ok()).flatten();
                *field = parsed.unwrap_or_else(|| String::from_utf8_lossy(&filled).into());
            }
        }
        Ok(())
    }

    /// Hides the values wherever a member has echoed them. Very short ones would match anything.
    pub fn conceal(&self, status: &mut Value) {
        let values = || self.values.values().filter_map(|value| str::from_utf8(value).ok()).filter(|v| v.len() >= 4);
        for field in strings_mut(status) {
            // All are found first: hiding a short one would break up a long one that contains it.
            let text = field.as_str().unwrap_or_default();
            let mut spans: Vec<_> =
                values().flat_map(|value| text.match_indices(value)).map(|(at, it)| (at, at + it.len())).collect();
            spans.sort();
            let (mut shown, mut done) = (String::new(), 0);
            for (start, end) in spans {
                shown.extend(text.get(done..start).map(|before| format!("{before}(hidden)")));
                done = done.max(end);
            }
            if done > 0 {
                *field = (shown + &text[done..]).into();
            }
        }
    }
}

/// A mask that also tells its text's length, as the ciphertext does.
pub fn with_length(mask: String, length: usize) -> String {
    format!("{}{:04x}", &mask[..mask.len() - 4], length.min(0xffff))
}

pub fn length_of(mask: &str) -> usize {
    mask.get(mask.len().saturating_sub(4)..).and_then(|digits| usize::from_str_radix(digits, 16).ok()).unwrap_or(0)
}

/// Replaces each mask by one of two made-up values that a chart can work with: a number, or base64 of the right length.
pub fn stand_ins(values: &mut Value, second: bool) -> Result<(), String> {
    for pointer in pointers(values, Cause::Sealed) {
        let Some(field) = values.pointer_mut(&pointer) else { continue };
        let Some(found) = field.as_str().and_then(|text| MASK.captures(text)) else { continue };
        *field = match &found[2] {
            "text" => {
                let (length, seed) = (length_of(&found[0]), Digest::of(&(&found[0], second)).to_string());
                let plain = format!("{}{}", if second { '0' } else { 'a' }, seed.repeat(length / seed.len() + 1));
                BASE64_STANDARD.encode(plain)[..length].into()
            }
            "number" => (1001 + u32::from(second)).into(),
            _ => {
                return Err(format!(
                    "the boolean at {pointer} of its values is encrypted; leave it out with sops's --encrypted-regex"
                ));
            }
        };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn values_that_overlap_are_hidden_whole_in_any_order() {
        for masks in [["a", "b", "c"], ["c", "b", "a"]] {
            let (mut vault, mut status) = (Vault::default(), json!(["at postgres://app:hunter2@db:5432, é", "none"]));
            masks
                .iter()
                .zip(["postgres", "postgres://app:hunter2@db", "db:5432"])
                .for_each(|(mask, value)| vault.put(mask.to_string(), &value.into()));
            vault.conceal(&mut status);
            assert_eq!(status, json!(["at (hidden), é", "none"]));
        }
    }

    #[test]
    fn masks_are_filled_whole_inside_text_and_inside_base64() {
        let (mut vault, values) = (Vault::default(), [json!("p\"w"), json!(5432)]);
        let [text, number] = values.each_ref().map(|value| mask(Cause::Sealed, value, Digest::of(value)));
        let masked = json!({"a": [&text], "b": &number, "c": format!("x:{text}@{number}"), "d": BASE64_STANDARD.encode(&text), "e": "flotilla-"});
        assert_eq!(pointers(&masked, Cause::Sealed), ["/a/0", "/b", "/c", "/d"]);
        assert_eq!(pointers(&masked, Cause::Random), [""; 0]);
        vault.put(text, &values[0]);
        assert_eq!(vault.reveal(&mut masked.clone()), Err(Locked::Stray));
        vault.put(number, &values[1]);
        assert_eq!(vault.narrowed_to(&masked["d"]).values.len(), 1);
        assert_eq!(vault.narrowed_to(&masked), vault);
        let mut object = masked;
        vault.reveal(&mut object).unwrap();
        assert_eq!(object, json!({"a": ["p\"w"], "b": 5432, "c": "x:p\"w@5432", "d": "cCJ3", "e": "flotilla-"}));
    }
}
