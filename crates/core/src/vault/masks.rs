//! Making and finding masks, which look like `flotilla-sealed-text-0123456789abcdef`. No secret value passes here.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

use crate::digest::Digest;
use crate::json::strings;

pub(super) static MASK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("flotilla-(?<cause>sealed|random)-(?<shape>text|number|other)-[0-9a-f]{16}").expect("a valid pattern")
});
/// `flotilla-` in base64.
const ENCODED_START: &str = "ZmxvdGlsbGEt";

/// Why a value is masked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The value comes from an encrypted file or a Secret, or a chart has generated it for the member.
    Sealed,
    /// In a preview: the value is only known once the chart is rendered for a member.
    Random,
}

impl Cause {
    fn word(self) -> &'static str {
        match self {
            Self::Sealed => "sealed",
            Self::Random => "random",
        }
    }
}

/// The mask for a value of the same type as `like`.
pub fn mask(cause: Cause, like: &Value, seed: Digest) -> String {
    let shape = match like {
        Value::String(_) => "text",
        Value::Number(_) => "number",
        _ => "other",
    };
    format!("flotilla-{}-{shape}-{}", cause.word(), seed.short())
}

/// The decoded text, if `text` is the base64 of a mask. A Secret's `data` holds its masks in that form.
pub(super) fn decode_masked(text: &str) -> Option<String> {
    if !text.starts_with(ENCODED_START) {
        return None;
    }
    let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).ok()?;
    String::from_utf8(bytes).ok().filter(|plain| MASK.is_match(plain))
}

pub fn is_masked(text: &str) -> bool {
    MASK.is_match(text) || decode_masked(text).is_some()
}

/// Pointers to the fields that hold a mask of this cause.
pub fn pointers(object: &Value, cause: Cause) -> Vec<String> {
    let has_mask = |text: &str| MASK.captures_iter(text).any(|found| &found["cause"] == cause.word());
    let has_encoded_mask = |text: &str| decode_masked(text).is_some_and(|plain| has_mask(&plain));
    let masked = strings(object).into_iter().filter(|(_, text)| has_mask(text) || has_encoded_mask(text));
    masked.map(|(pointer, _)| pointer).collect()
}

/// Writes the length of the masked text into a mask's last four digits. The ciphertext gives that length away already.
pub fn with_length(mask: String, length: usize) -> String {
    format!("{}{:04x}", &mask[..mask.len() - 4], length.min(0xffff))
}

/// The length that [`with_length`] wrote.
pub fn length_of(mask: &str) -> usize {
    mask.get(mask.len().saturating_sub(4)..).and_then(|digits| usize::from_str_radix(digits, 16).ok()).unwrap_or(0)
}

/// Replaces each mask by a made-up value that a chart can work with: a number, or base64 of the right length.
/// `second` chooses another set of values, so that two renders show which of a chart's fields depend on them.
pub fn stand_ins(values: &mut Value, second: bool) -> Result<(), String> {
    for pointer in pointers(values, Cause::Sealed) {
        let Some(field) = values.pointer_mut(&pointer) else { continue };
        let Some(found) = field.as_str().and_then(|text| MASK.captures(text)) else { continue };
        *field = match &found["shape"] {
            "text" => stand_in_text(&found[0], second).into(),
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

fn stand_in_text(mask: &str, second: bool) -> String {
    let length = length_of(mask);
    let seed = Digest::of(&(mask, second)).to_string();
    let first_character = if second { '0' } else { 'a' };
    let plain = format!("{first_character}{}", seed.repeat(length / seed.len() + 1));
    BASE64_STANDARD.encode(plain)[..length].into()
}

/// How SOPS writes an encrypted value.
pub const CIPHERTEXT_START: &str = "ENC[AES256_GCM,";

pub fn is_ciphertext(text: &str) -> bool {
    text.starts_with(CIPHERTEXT_START) && text.ends_with(']')
}
