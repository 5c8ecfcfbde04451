//! Passing somebody else's Kubernetes request along, and the stream that the request may turn into.
//!
//! Only listed headers go on, so the caller's credentials never reach a member.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

/// An API server takes 3 MiB.
pub const BODY_LIMIT: usize = 4 << 20;
/// How long a shell or a port forward may last.
const STREAM_LIFETIME: Duration = Duration::from_secs(4 * 3600);
/// Besides those of WebSockets.
const PASSED_HEADERS: [&str; 6] =
    ["accept", "content-type", "user-agent", "if-none-match", "upgrade", "x-stream-protocol-version"];

/// The headers that say what is wanted, and none that says who wants it.
pub fn request_headers(given: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        if PASSED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("sec-websocket-") {
            headers.append(name, value.clone());
        }
    }
    if headers.contains_key("upgrade") {
        headers.insert("connection", HeaderValue::from_static("Upgrade"));
    }
    headers
}

/// [`request_headers`], and also those that name the user whom the hub has authenticated.
pub fn request_headers_from_hub(given: &HeaderMap) -> HeaderMap {
    let mut headers = request_headers(given);
    for (name, value) in given {
        if name.as_str().starts_with("impersonate-") {
            headers.append(name, value.clone());
        }
    }
    headers
}

/// Removes the headers that belong to one connection, or to the member's own site.
pub fn tidy_response<B>(response: &mut Response<B>) {
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    for name in ["transfer-encoding", "keep-alive", "content-length", "set-cookie"] {
        headers.remove(name);
    }
    if !is_upgraded {
        headers.remove("connection");
        headers.remove("upgrade");
    }
}

/// Copies both ways between two upgraded connections, until they end or their time is up.
pub async fn join(one: OnUpgrade, other: OnUpgrade) {
    let copying = async {
        if let Ok((one, other)) = tokio::try_join!(one, other) {
            // Each peer sees a failure for itself, as the end of its stream.
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(one), &mut TokioIo::new(other)).await;
        }
    };
    let _ = tokio::time::timeout(STREAM_LIFETIME, copying).await;
}
