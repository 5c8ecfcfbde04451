//! Why a request to an API server failed: the server refused it, or no usable answer came.

use std::error::Error;

use flotilla_core::json::{items, text};
use serde_json::Value;

/// The `code` of an error that has no HTTP status.
const NO_ANSWER: u16 = 0;
/// How many characters are kept at each end of a long message.
const KEPT_CHARACTERS: usize = 300;
/// A message is left whole unless abridging saves more bytes than this.
const SMALLEST_CUT: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, unless the error [`is_unanswered`](Self::is_unanswered).
    pub code: u16,
    pub message: String,
    /// The `details` of the server's Status.
    pub details: Value,
}

impl ApiError {
    /// For a request that was not sent, got no answer, or got an answer that makes no sense.
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self::with_code(NO_ANSWER, message)
    }

    pub fn with_code(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Value::Null }
    }

    /// From the Status object in the body of a refusal.
    pub fn from_status(code: u16, status: &Value) -> Self {
        let message = match status["message"].as_str() {
            Some(message) => abridged(message),
            None => format!("the server answered HTTP {code}"),
        };
        Self { code, message, details: status["details"].clone() }
    }

    /// Keeps the innermost cause, which says the most: "connection refused", not "service error".
    pub fn from_transport(error: &(dyn Error + 'static)) -> Self {
        let mut innermost = error;
        while let Some(cause) = innermost.source() {
            innermost = cause;
        }
        Self::unanswered(innermost.to_string())
    }

    /// Whether the error has no HTTP status. A write that fails in this way may still have been stored.
    pub fn is_unanswered(&self) -> bool {
        self.code == NO_ANSWER
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.is_unanswered() || matches!(self.code, 401 | 404 | 408 | 409 | 429 | 500..)
    }

    /// Says what failed without the server's message, which may quote the object.
    pub fn without_values(&self) -> String {
        if self.is_unanswered() {
            return self.message.clone();
        }
        let fields: Vec<String> = items(&self.details["causes"])
            .iter()
            .map(|cause| format!("{} ({})", text(&cause["field"]), text(&cause["reason"])))
            .collect();
        if fields.is_empty() {
            format!("refused with HTTP {}; the message is withheld, as it may quote the Secret", self.code)
        } else {
            format!("not valid: {}", fields.join(", "))
        }
    }
}

/// Cuts out the middle, because a refusal quotes the whole value first and gives its reason last.
fn abridged(message: &str) -> String {
    if let Some((head_end, _)) = message.char_indices().nth(KEPT_CHARACTERS)
        && let Some((tail_start, _)) = message.char_indices().nth_back(KEPT_CHARACTERS)
        && tail_start > head_end + SMALLEST_CUT
    {
        return format!("{} … {}", &message[..head_end], &message[tail_start..]);
    }
    message.into()
}
