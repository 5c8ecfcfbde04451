//! Base64, as Secrets and Helm's `b64enc` have it.

use base64::prelude::{BASE64_STANDARD, Engine};

/// `None` unless it is the base64 of a text.
pub fn decoded(encoded: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(encoded.replace('\n', "")).ok()?).ok()
}
