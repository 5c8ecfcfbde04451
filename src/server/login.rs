//! Finds out who is calling, by token or by session, and serves the routes that log in and out.
//!
//! Where no login is set up, an unknown caller is an anonymous viewer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header::SET_COOKIE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use flotilla_core::digest::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::context::Server;
use super::headers::{bearer, header};
use super::refusal::Refusal;
use super::sessions::SESSION_LIFETIME;

impl Server {
    fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        let known = self.logged_in_caller(headers);
        if known.is_none() && !self.settings.has_login() {
            return Some(Caller::anonymous());
        }
        known
    }

    fn token_owner(&self, token: Digest) -> Option<Caller> {
        if self.settings.local_login.as_ref().is_some_and(|login| login.has_token(token)) {
            return Some(Caller::local_operator());
        }
        self.settings.tokens.owner(token)
    }

    fn logged_in_caller(&self, headers: &HeaderMap) -> Option<Caller> {
        if headers.contains_key("authorization") {
            return self.token_owner(Digest::of_bytes(bearer(headers)?));
        }
        let session = self.sessions.find(self.cookie(headers, "session")?)?;
        match session.token {
            Some(token) => self.token_owner(token),
            None => Some(session.caller),
        }
    }

    /// Also by an ID token, as kubectl's login plugins send one.
    pub(super) async fn identify_with_id_token(&self, headers: &HeaderMap) -> Option<Caller> {
        if let Some(caller) = self.identify(headers) {
            return Some(caller);
        }
        self.settings.oidc.as_ref()?.bearer(bearer(headers)?).await
    }

    /// Browsers share cookies between the ports of a host.
    fn cookie_name(&self, purpose: &str) -> String {
        let prefix = if self.url.scheme() == "https" { "__Host-" } else { "" };
        format!("{prefix}flotilla-{purpose}-{}", self.address.port())
    }

    pub(super) fn cookie<'a>(&self, headers: &'a HeaderMap, purpose: &str) -> Option<&'a str> {
        let mut pairs = header(headers, "cookie")?.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(name, _)| *name == self.cookie_name(purpose)).map(|(_, value)| value)
    }

    pub(super) fn set_cookie(&self, purpose: &str, value: &str, lifetime: Duration) -> (HeaderName, String) {
        let secure = if self.url.scheme() == "https" { "; Secure" } else { "" };
        let name = self.cookie_name(purpose);
        let seconds = lifetime.as_secs();
        (SET_COOKIE, format!("{name}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={seconds}{secure}"))
    }

    pub(super) fn start_session(&self, caller: Caller, token: Option<Digest>) -> Result<(HeaderName, String)> {
        let id = self.sessions.start(caller, token)?;
        Ok(self.set_cookie("session", &id, SESSION_LIFETIME))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Access {
    /// Null until a login.
    caller: Option<Caller>,
    /// The ways to log in.
    token: bool,
    oidc: bool,
    /// No login is set up: everyone is a viewer, and the token that Flotilla made at its start is an operator's.
    local: bool,
}

pub async fn session(State(server): State<Arc<Server>>, Extension(caller): Extension<Option<Caller>>) -> Json<Access> {
    let settings = &server.settings;
    let local = settings.local_login.is_some();
    Json(Access { caller, token: local || settings.tokens.are_set(), oidc: settings.oidc.is_some(), local })
}

#[derive(Deserialize)]
pub struct Login {
    token: String,
}

pub async fn log_in(State(server): State<Arc<Server>>, Json(login): Json<Login>) -> Result<Response, Refusal> {
    let token = Digest::of_bytes(login.token.trim());
    let caller = server.token_owner(token).ok_or(Refusal::new(StatusCode::UNAUTHORIZED, "that token is not valid"))?;
    Ok(([server.start_session(caller.clone(), Some(token))?], Json(caller)).into_response())
}

#[derive(Deserialize)]
pub struct LinkLogin {
    code: String,
}

pub async fn log_in_by_link(
    State(server): State<Arc<Server>>,
    Json(link): Json<LinkLogin>,
) -> Result<Response, Refusal> {
    let login = server.settings.local_login.as_ref();
    if !login.is_some_and(|login| login.spend_link(&link.code, Instant::now())) {
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "that link has been used, or has expired; log in with the token, whose file Flotilla's log names",
        ));
    }
    let caller = Caller::local_operator();
    Ok(([server.start_session(caller.clone(), None)?], Json(caller)).into_response())
}

pub async fn log_out(State(server): State<Arc<Server>>, headers: HeaderMap) -> Response {
    if let Some(id) = server.cookie(&headers, "session") {
        server.sessions.end(id);
    }
    ([server.set_cookie("session", "", Duration::ZERO)], Json(())).into_response()
}
