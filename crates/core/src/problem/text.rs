//! Preparing text for a message: escaping it, shortening it, and guessing what a misspelling meant.

use std::fmt;

/// Whether a character reorders the text around it, breaks its line or has no width, and is not a control character.
/// The two joiners do not count, since emoji and several scripts are spelt with them.
pub fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}'
            | '\u{61c}'
            | '\u{180e}'
            | '\u{200b}'
            | '\u{200e}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}'
    )
}

/// Escapes control and invisible characters, so that text from a repository or a server cannot drive the terminal,
/// forge a line or pass for other text.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || is_invisible(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// The same for text whose own line breaks and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Escapes what a JSON writer leaves raw and [`printable`] would not. The JSON keeps its value.
pub fn printable_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if is_invisible(c) || ('\u{7f}'..='\u{9f}').contains(&c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                out.push_str(&format!("\\u{unit:04x}"));
            }
        } else {
            out.push(c);
        }
    }
    out
}

/// A commit id as messages show it.
pub fn short_commit(id: &str) -> &str {
    id.get(..7).unwrap_or(id)
}

/// Cuts text that came from elsewhere to a length that suits a message.
pub fn clipped(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `count(2, "replica")` is "2 replicas".
pub fn count<N: fmt::Display>(number: N, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clipped(word, 100).to_lowercase();
    let scored = candidates.into_iter().map(|c| (strsim::damerau_levenshtein(&word, &c.to_lowercase()), c));
    scored.min().filter(|(distance, _)| *distance <= 1 + word.len() / 5).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_json_keeps_its_value() {
        let value = serde_json::json!({"a\u{202e}": "\\\u{9b}\u{e0041}"});
        let escaped = printable_json(&value.to_string());
        assert!(escaped.is_ascii(), "{escaped}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&escaped).unwrap(), value);
    }

    #[test]
    fn only_near_misses_are_suggested() {
        assert_eq!(closest("clusterAfinity", ["clusterAffinity", "exclude"]), Some("clusterAffinity"));
        assert_eq!(closest("banana", ["clusterAffinity", "exclude"]), None);
    }
}
