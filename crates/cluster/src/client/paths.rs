//! The paths of the Kubernetes API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

/// Percent-encodes one segment of a path, or one value of a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// As in Kubernetes, an empty `namespace` means every namespace, or a kind that has none.
pub fn collection_path(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    if namespace.is_empty() {
        format!("/{root}/{api_version}/{plural}")
    } else {
        format!("/{root}/{api_version}/namespaces/{}/{plural}", encode(namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_encoded_as_in_a_form_except_for_spaces() {
        let text: String = ('\0'..='\u{200}').collect();
        let as_form: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
        assert_eq!(encode(&text), as_form.replace('+', "%20"));
    }
}
