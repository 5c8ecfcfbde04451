//! Passing somebody else's Kubernetes request along, and the stream that it may turn into.

use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

/// An API server takes 3 MiB.
pub const BODY_LIMIT: usize = 4 << 20;
/// Of a shell or a port forward.
const STREAM_LIFETIME: Duration = Duration::from_secs(4 * 3600);

/// The headers that say what is wanted, and none that says who wants it.
pub fn request_headers(given: &HeaderMap) -> HeaderMap {
    let is_passed = |name: &str| {
        matches!(
            name,
            "accept" | "content-type" | "user-agent" | "if-none-match" | "upgrade" | "x-stream-protocol-version"
        ) || name.starts_with("sec-websocket-")
    };
    let passed = given.iter().filter(|(name, _)| is_passed(name.as_str()));
    let mut headers: HeaderMap = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    if headers.contains_key("upgrade") {
        headers.insert("connection", http::HeaderValue::from_static("Upgrade"));
    }
    headers
}

/// Removes the headers that belong to one connection, or to the member's own site.
pub fn tidy_response<B>(response: &mut Response<B>) {
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let own = ["transfer-encoding", "keep-alive", "content-length", "set-cookie"].into_iter();
    for name in own.chain(["connection", "upgrade"].into_iter().filter(|_| !is_upgraded)) {
        response.headers_mut().remove(name);
    }
}

/// The same, with the user that the hub has named.
pub fn request_headers_from_hub(given: &HeaderMap) -> HeaderMap {
    let acting = given.iter().filter(|(name, _)| name.as_str().starts_with("impersonate-"));
    let mut headers = request_headers(given);
    headers.extend(acting.map(|(name, value)| (name.clone(), value.clone())));
    headers
}

/// Copies both ways until either side ends.
pub async fn join(one: OnUpgrade, other: OnUpgrade) {
    let copying = async {
        let (one, other) = tokio::try_join!(one, other).ok()?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(one), &mut TokioIo::new(other)).await.ok()
    };
    let _ = tokio::time::timeout(STREAM_LIFETIME, copying).await;
}
