//! The two routes of a login with OpenID Connect: the code flow, with PKCE.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flotilla_core::problem::printable;
use flotilla_system::secret::random_text;
use serde::Deserialize;
use sha2::Digest as _;

use super::context::Server;
use super::oidc::{Provider, derived, endpoint};
use super::refusal::Refusal;

const LOGIN_LIFETIME: Duration = Duration::from_secs(600);

impl Server {
    fn provider(&self) -> Result<&Provider, Refusal> {
        self.settings.oidc.as_ref().ok_or(Refusal::missing("OIDC provider"))
    }

    fn callback_url(&self) -> String {
        format!("{}auth/callback", self.url)
    }
}

pub async fn begin(State(server): State<Arc<Server>>) -> Result<Response, Refusal> {
    let provider = server.provider()?;
    let callback = server.callback_url();
    let secret = random_text()?;
    let mut url = match provider.discover().await.and_then(|discovery| endpoint(&discovery, "authorization_endpoint")) {
        Ok(url) => url,
        Err(error) => return Ok(failed(&error)),
    };
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &callback),
        ("scope", &provider.scopes),
        ("state", &derived(&secret, "state")),
        ("nonce", &derived(&secret, "nonce")),
        ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(sha2::Sha256::digest(derived(&secret, "verifier")))),
        ("code_challenge_method", "S256"),
    ]);
    Ok(([server.set_cookie("login", &secret, LOGIN_LIFETIME)], Redirect::to(url.as_str())).into_response())
}

#[derive(Deserialize)]
pub struct Answer {
    code: Option<String>,
    state: Option<String>,
}

pub async fn finish(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Query(answer): Query<Answer>,
) -> Result<Response, Refusal> {
    let provider = server.provider()?;
    let login = async {
        let secret = server.cookie(&headers, "login").filter(|secret| answer.state == Some(derived(secret, "state")));
        let secret = secret
            .with_context(|| format!("the login did not begin in this browser at {}, or took too long", server.url))?;
        let code = answer.code.as_ref().context("the provider refused the login")?;
        let claims = provider.claims(code, secret, &server.callback_url()).await?;
        server.start_session(provider.caller(&claims)?, None)
    };
    Ok(match login.await {
        Ok(session) => (AppendHeaders([session, server.set_cookie("login", "", Duration::ZERO)]), Redirect::to("/"))
            .into_response(),
        Err(error) => failed(&error),
    })
}

/// Plain text, since a person reads it and no script does.
fn failed(error: &anyhow::Error) -> Response {
    tracing::warn!("a login failed: {}", printable(&format!("{error:#}")));
    (axum::http::StatusCode::FORBIDDEN, format!("The login failed: {error:#}.\n")).into_response()
}
