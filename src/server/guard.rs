//! What every request passes: its Host and Origin, its caller's rate, and a deadline.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::context::Server;
use super::headers::header;
use super::refusal::Refusal;

pub const REQUEST_DEADLINE: Duration = Duration::from_secs(120);

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(server): State<Arc<Server>>, mut request: Request, next: Next) -> Response {
    let answer = async {
        server.check_site(request.headers())?;
        let caller = server.identify_with_id_token(request.headers()).await;
        // Probes, webhooks, agents and each login are counted apart, so that strangers behind one proxy cannot use up their share.
        let purpose = ["/healthz", "/readyz", "/webhooks/git", "/agent/connection", "/agent/credential"]
            .iter()
            .find(|path| **path == request.uri().path());
        let key = match caller.as_ref().and_then(|caller| caller.subject.as_ref()) {
            Some(subject) => format!("as {subject}"),
            None => format!("from {:?} for {purpose:?}", request.extensions().get::<IpAddr>()),
        };
        if !server.limiter.admits(key, server.settings.request_rate, Instant::now()) {
            return Err(Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many requests; slow down, or raise --request-rate",
            ));
        }
        request.extensions_mut().insert(caller);
        let answered = tokio::time::timeout(REQUEST_DEADLINE, next.run(request)).await;
        answered
            .map_err(|_| Refusal::new(StatusCode::GATEWAY_TIMEOUT, format!("no answer within {REQUEST_DEADLINE:?}")))
    };
    let mut response = answer.await.into_response();
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Server {
    /// Another site can point a name of its own at this address, or have a browser send requests here.
    fn check_site(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let authority = header(headers, "host").unwrap_or_default();
        let host = authority.parse::<Authority>().map(|parsed| parsed.host().to_lowercase()).unwrap_or_default();
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let is_listed = self.settings.hosts.iter().any(|listed| listed.eq_ignore_ascii_case(&host));
        if !(is_address || is_listed || host == "localhost" || self.url.host_str() == Some(&host)) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "this host name is not known; give it with --public-url or --allow-host",
            ));
        }
        let is_own = |origin: &str| {
            origin == self.url.origin().ascii_serialization()
                || origin.split_once("://").is_some_and(|(_, site)| site == authority)
        };
        if !header(headers, "origin").is_none_or(is_own) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other sites are refused"));
        }
        Ok(())
    }
}
