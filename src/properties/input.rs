//! Takes a property's input apart. A fuzzer gives one text, so input that has several parts has one on each line.

/// The first line, and the rest.
pub fn split_first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}
