//! Masks stand in for values that only members may see: what SOPS decrypts, and what charts generate.
//!
//! Everything from loading to status handles masks. A [`Vault`] turns them into values just before a write.

mod masks;

pub use masks::{CIPHERTEXT_START, Cause, is_ciphertext, is_masked, length_of, mask, pointers, stand_ins, with_length};

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
use crate::json::{strings, strings_mut};
use masks::{MASK, decode_masked};

/// A shorter value would match almost any text, so [`Vault::conceal`] leaves it alone.
const SHORTEST_CONCEALED: usize = 4;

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

/// The values behind masks. Agents receive vaults, so the names of the fields are format.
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
        match value {
            Value::String(text) => self.put_bytes(mask, text.as_bytes()),
            other => self.put_bytes(mask, other.to_string().as_bytes()),
        }
    }

    pub fn put_bytes(&mut self, mask: String, value: &[u8]) {
        self.values.insert(mask, value.into());
    }

    /// Takes in each text and number of `values`, and leaves a mask in its place.
    pub fn seal(&mut self, values: &mut Value, seed: Digest) {
        let length = match values {
            Value::Object(map) => {
                for (key, value) in map {
                    self.seal(value, Digest::of(&(seed, key)));
                }
                return;
            }
            Value::Array(list) => {
                for (index, item) in list.iter_mut().enumerate() {
                    self.seal(item, Digest::of(&(seed, index)));
                }
                return;
            }
            Value::String(text) if !text.is_empty() => text.len(),
            Value::Number(_) => 0,
            _ => return,
        };
        let mask = with_length(mask(Cause::Sealed, values, seed), length);
        self.put(mask.clone(), values);
        *values = mask.into();
    }

    pub fn absorb(&mut self, other: &Self) {
        self.values.extend(other.values.clone());
        self.locked = self.locked.take().or(other.locked.clone());
    }

    /// Only the values that `object` has masks for. The rest may be meant for other clusters.
    pub fn narrowed_to(&self, object: &Value) -> Self {
        let texts: Vec<_> =
            strings(object).into_iter().map(|(_, text)| decode_masked(text).unwrap_or(text.into())).collect();
        let masks = texts.iter().flat_map(|text| MASK.find_iter(text));
        let values = masks.filter_map(|mask| Some((mask.as_str().into(), self.values.get(mask.as_str())?.clone())));
        Self { values: values.collect(), locked: self.locked.clone() }
    }

    /// Whether no mask can refer to this vault.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.locked.is_none()
    }

    /// Whether decrypting again may succeed.
    pub fn has_failed(&self) -> bool {
        matches!(self.locked, Some(Locked::Failed(_)))
    }

    /// `text` with each mask replaced by its value.
    fn fill(&self, text: &str) -> Result<Vec<u8>, Locked> {
        let mut filled = Vec::new();
        let mut copied_to = 0;
        for found in MASK.find_iter(text) {
            let Some(value) = self.values.get(found.as_str()) else {
                return Err(self.locked.clone().unwrap_or(Locked::Stray));
            };
            filled.extend_from_slice(&text.as_bytes()[copied_to..found.start()]);
            filled.extend_from_slice(value);
            copied_to = found.end();
        }
        filled.extend_from_slice(&text.as_bytes()[copied_to..]);
        Ok(filled)
    }

    /// Replaces every mask by its value.
    pub fn reveal(&self, object: &mut Value) -> Result<(), Locked> {
        for field in strings_mut(object) {
            let text = field.as_str().unwrap_or_default();
            if let Some(plain) = decode_masked(text) {
                *field = BASE64_STANDARD.encode(self.fill(&plain)?).into();
            } else if let Some(found) = MASK.captures(text) {
                let filled = self.fill(text)?;
                // A field that is one mask and nothing else gets its type back.
                let is_json = found[0].len() == text.len() && &found["shape"] != "text";
                *field = if is_json && let Ok(parsed) = serde_json::from_slice(&filled) {
                    parsed
                } else {
                    String::from_utf8_lossy(&filled).into()
                };
            }
        }
        Ok(())
    }

    /// Hides the values wherever a member has echoed them.
    pub fn conceal(&self, status: &mut Value) {
        for field in strings_mut(status) {
            if let Some(concealed) = self.concealed(field.as_str().unwrap_or_default()) {
                *field = concealed.into();
            }
        }
    }

    /// `None` if `text` holds none of the values.
    fn concealed(&self, text: &str) -> Option<String> {
        let values = self.values.values().filter_map(|value| str::from_utf8(value).ok());
        // Find all matches first: hiding a short value would break up a long one that contains it.
        let mut spans: Vec<_> = values
            .filter(|value| value.len() >= SHORTEST_CONCEALED)
            .flat_map(|value| text.match_indices(value))
            .map(|(start, value)| (start, start + value.len()))
            .collect();
        if spans.is_empty() {
            return None;
        }
        spans.sort();
        let mut shown = String::new();
        let mut hidden_to = 0;
        for (start, end) in spans {
            if start >= hidden_to {
                shown.push_str(&text[hidden_to..start]);
                shown.push_str("(hidden)");
            }
            hidden_to = hidden_to.max(end);
        }
        Some(shown + &text[hidden_to..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn values_that_overlap_are_hidden_whole_in_any_order() {
        for masks in [["a", "b", "c"], ["c", "b", "a"]] {
            let mut vault = Vault::default();
            let mut status = json!(["at postgres://app:hunter2@db:5432, é", "none"]);
            for (mask, value) in masks.iter().zip(["postgres", "postgres://app:hunter2@db", "db:5432"]) {
                vault.put(mask.to_string(), &value.into());
            }
            vault.conceal(&mut status);
            assert_eq!(status, json!(["at (hidden), é", "none"]));
        }
    }

    #[test]
    fn masks_are_filled_whole_inside_text_and_inside_base64() {
        let mut vault = Vault::default();
        let values = [json!("p\"w"), json!(5432)];
        let text = mask(Cause::Sealed, &values[0], Digest::of(&values[0]));
        let number = mask(Cause::Sealed, &values[1], Digest::of(&values[1]));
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
