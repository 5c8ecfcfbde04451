//! Push webhooks. One only hastens a fetch, so nothing of its body is used.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use flotilla_core::digest::Digest;
use futures::StreamExt;

use super::context::Server;
use super::headers::header;
use super::refusal::Refusal;

/// The most that GitHub sends. It is hashed as it arrives, and not kept.
const BODY_LIMIT: usize = 25 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(15);

pub async fn receive(State(server): State<Arc<Server>>, request: Request) -> Result<StatusCode, Refusal> {
    let secret =
        server.settings.webhook_secret.as_ref().ok_or(Refusal::missing("webhook without --webhook-secret-file"))?;
    let secret = secret.read().map_err(|error| {
        tracing::warn!("{error:#}");
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the webhook's secret cannot be read")
    })?;
    let (head, body) = request.into_parts();
    let signature = ["x-hub-signature-256", "x-gitea-signature", "x-forgejo-signature"]
        .iter()
        .find_map(|name| header(&head.headers, name));
    let is_genuine = match (signature, header(&head.headers, "x-gitlab-token")) {
        (Some(signature), _) => {
            let tag = tokio::time::timeout(BODY_DEADLINE, sign(&secret, body))
                .await
                .map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))??;
            let given = hex::decode(signature.trim_start_matches("sha256=")).unwrap_or_default();
            aws_lc_rs::constant_time::verify_slices_are_equal(tag.as_ref(), &given).is_ok()
        }
        (None, token) => token.is_some_and(|token| Digest::of_bytes(token) == Digest::of_bytes(&secret)),
    };
    if !is_genuine {
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "the signature is missing or wrong; give the forge the same secret",
        ));
    }
    server.shared.fetch_now();
    Ok(StatusCode::ACCEPTED)
}

async fn sign(secret: &str, body: axum::body::Body) -> Result<hmac::Tag, Refusal> {
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
    let mut chunks = body.into_data_stream();
    let mut size = 0;
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(Refusal::invalid)?;
        size += chunk.len();
        if size > BODY_LIMIT {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over {} MiB", BODY_LIMIT >> 20),
            ));
        }
        signer.update(&chunk);
    }
    Ok(signer.sign())
}
