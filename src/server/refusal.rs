//! Errors as the API reports them.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use flotilla_core::problem::clipped;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    #[serde(skip)]
    code: StatusCode,
    /// The cause, and what to do about it.
    error: String,
}

impl Refusal {
    pub fn new(code: StatusCode, error: impl std::fmt::Display) -> Self {
        Self { code, error: clipped(&error.to_string(), 1500) }
    }

    pub fn invalid(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn missing(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what}"))
    }

    pub fn conflict(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }
}

/// What fails here is something that the server depends on: Git, a member or a login provider.
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.code {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, HeaderValue::from_static("1"))]),
            _ => None,
        };
        (self.code, advice, Json(self)).into_response()
    }
}

/// A refusal as a Kubernetes Status, whose message kubectl prints.
pub struct ForKubectl(Refusal);

impl<T: Into<Refusal>> From<T> for ForKubectl {
    fn from(refusal: T) -> Self {
        Self(refusal.into())
    }
}

impl IntoResponse for ForKubectl {
    fn into_response(self) -> Response {
        let Refusal { code, error } = self.0;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = serde_json::json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "metadata": {},
            "code": code.as_u16(), "reason": reason, "message": error});
        (code, Json(status)).into_response()
    }
}
