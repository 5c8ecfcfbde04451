//! One request to an API server, as a value that can be sent more than once.

use std::time::Duration;

use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::kinds;
use flotilla_core::api::marks::FIELD_MANAGER;
use http::{Method, Request, header};
use kube::client::Body;
use serde_json::Value;

use super::error::ApiError;

pub(super) const JSON: &str = "application/json";
const USER_AGENT: &str = concat!("flotilla/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct Call {
    method: Method,
    /// With the query, if there is one.
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
    is_upkeep: bool,
    answer_deadline: Option<Duration>,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: JSON,
            content_type: JSON,
            body: Vec::new(),
            is_upkeep: false,
            answer_deadline: None,
        }
    }

    pub fn with_body(method: Method, path: impl Into<String>, body: &Value) -> Self {
        Self { method, body: body.to_string().into(), ..Self::get(path) }
    }

    pub fn merge_patch(path: &str, patch: &Value) -> Self {
        let path = format!("{path}?fieldManager={FIELD_MANAGER}");
        Self { content_type: "application/merge-patch+json", ..Self::with_body(Method::PATCH, path, patch) }
    }

    /// A forced server-side apply.
    pub fn apply(path: &str, object: &Value) -> Self {
        Self::apply_text(path, &GroupKind::of(object), &object.to_string())
    }

    /// A forced server-side apply of an object that is JSON text already.
    pub fn apply_text(path: &str, kind: &GroupKind, json: &str) -> Self {
        // Apply refuses a built-in kind's unknown fields anyway. Strict would only have the server parse the body
        // twice, to look for repeated keys.
        let is_built_in = kinds::is_namespaced(kind).is_some();
        let validation = if is_built_in { "Ignore" } else { "Strict" };
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation={validation}");
        Self {
            method: Method::PATCH,
            content_type: "application/apply-patch+yaml",
            body: escaped_for_yaml(json).into(),
            ..Self::get(path)
        }
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Gives up sooner than the request timeout. The wait for the rate limit and for credentials does not count.
    pub fn answered_within(self, deadline: Duration) -> Self {
        Self { answer_deadline: Some(deadline), ..self }
    }

    /// Has the server check the write and not store it.
    pub fn dry_run(self) -> Self {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        Self { path: format!("{}{separator}dryRun=All", self.path), ..self }
    }

    /// Marks a write of the writer record, which goes out while the cluster is paused and before the lease is held.
    pub fn for_upkeep(self) -> Self {
        Self { is_upkeep: true, ..self }
    }

    pub(super) fn answer_deadline(&self) -> Option<Duration> {
        self.answer_deadline
    }

    pub(super) fn is_upkeep(&self) -> bool {
        self.is_upkeep
    }

    pub(super) fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub(super) fn into_request(self) -> Result<Request<Body>, ApiError> {
        Request::builder()
            .method(self.method)
            .uri(self.path.as_str())
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::USER_AGENT, USER_AGENT)
            .body(Body::from(self.body))
            .map_err(|error| ApiError::from_transport(&error))
    }
}

/// The server reads an apply's body as YAML, which changes or refuses some characters that JSON allows unescaped.
fn escaped_for_yaml(json: &str) -> String {
    let needs_escape =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut escaped = String::with_capacity(json.len());
    let mut copied = 0;
    for (position, c) in json.char_indices().filter(|(_, c)| needs_escape(*c)) {
        escaped.push_str(&json[copied..position]);
        escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        copied = position + c.len_utf8();
    }
    escaped.push_str(&json[copied..]);
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_yaml_would_change_is_escaped() {
        assert_eq!(escaped_for_yaml("\"é\u{85}\u{2028}x\u{ffff}\""), "\"é\\u0085\\u2028x\\uffff\"");
    }
}
