//! Kubernetes' rules for names, labels and annotations.

use std::collections::BTreeMap;

use crate::problem::Findings;

/// Whether `text` is made of `edge` bytes, with `inner` bytes allowed anywhere but at its ends.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower_alphanumeric(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, is_lower_alphanumeric, b"-")
}

pub fn is_cluster_name(text: &str) -> bool {
    text.len() <= 48 && is_dns_label(text)
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_lower_alphanumeric, b"-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_label_word(text)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

pub fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    }
}

/// The loosest rule that any kind has for names: the name must stay one segment of a URL.
pub fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%']) && !text.chars().any(char::is_control)
}

pub fn is_api_version(text: &str) -> bool {
    match text.split_once('/') {
        Some((group, version)) => is_dns_subdomain(group) && is_dns_label(version),
        None => is_dns_label(text),
    }
}

pub fn is_kind(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-")
}

const LABEL_RULE: &str = "use at most 63 letters, digits, `-`, `_` and `.`, starting and ending with a letter or digit";

pub(crate) fn check_label_key(path: &str, key: &str, findings: &mut Findings) {
    if !is_label_key(key) {
        findings.error(
            path,
            format!("`{key}` is not a valid key"),
            format!("after an optional `domain/`, {LABEL_RULE}"),
        );
    }
}

pub(crate) fn check_label_value(path: &str, value: &str, findings: &mut Findings) {
    if !is_label_value(value) {
        findings.error(path, format!("`{value}` is not a valid label value"), LABEL_RULE);
    }
}

pub(crate) fn check_labels(path: &str, labels: &BTreeMap<String, String>, findings: &mut Findings) {
    for (key, value) in labels {
        check_label_key(path, key, findings);
        check_label_value(path, value, findings);
    }
}
