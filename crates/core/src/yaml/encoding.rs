//! From a file's bytes to text: UTF-8, or UTF-16 if a byte order mark says so.

use encoding_rs::{Encoding, UTF_8};

/// The text without its byte order mark. On failure, the line of the first bad byte, which for UTF-16 is always 1.
pub fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_length..]);
    if encoding != UTF_8 {
        return text.map(String::from).ok_or(1);
    }
    let line_at = |offset: usize| 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
    let Some(text) = text else { return Err(line_at(Encoding::utf8_valid_up_to(bytes))) };
    // UTF-16 that lacks its mark can pass for UTF-8, but is full of NULs.
    match bytes.iter().position(|byte| *byte == 0) {
        Some(offset) => Err(line_at(offset)),
        None => Ok(text.into_owned()),
    }
}
