//! The dashboard's files, from inside the binary.

use axum::http::{Method, Uri, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::refusal::Refusal;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/server/dashboard");

pub async fn serve(method: Method, uri: Uri) -> Result<Response, Refusal> {
    let path = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        path => path,
    };
    let file = match method {
        Method::GET | Method::HEAD => FILES.get_file(path),
        _ => None,
    };
    let file = file.ok_or(Refusal::missing("such route; /api/v1/openapi.json lists them"))?;
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    Ok(([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], file.contents()).into_response())
}
