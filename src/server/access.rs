//! Who is calling: by token, by session, or as the machine's own user.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header::SET_COOKIE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guard::header;
use super::{Refusal, Secret, Server};
use crate::api::digest::Digest;
use crate::programs::random_text;

const SHORTEST_TOKEN: usize = 16;
const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// For one caller, so that nobody can push out another's.
const SESSION_LIMIT: usize = 100;
const VARIABLES: [(Role, &str, &str); 2] =
    [(Role::Viewer, "viewer", "FLOTILLA_VIEWER_TOKEN"), (Role::Operator, "operator", "FLOTILLA_OPERATOR_TOKEN")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    /// Who it is to members, through the proxy. Unlike `name`, nobody can choose it for themselves.
    #[serde(skip)]
    pub user: String,
    #[serde(skip)]
    pub groups: Vec<String>,
}

impl Caller {
    fn new(name: &str, role: Role) -> Self {
        Self { name: name.into(), role, user: name.into(), groups: Vec::new() }
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// From the variables, and from a file of lines `ROLE NAME TOKEN`.
#[derive(Default)]
pub struct Tokens {
    file: Option<PathBuf>,
    variables: Vec<(Caller, Secret)>,
}

impl Tokens {
    pub fn new(file: Option<PathBuf>) -> Result<Self> {
        let set = VARIABLES.iter().filter_map(|(role, name, variable)| {
            Some((
                Caller { user: format!("{name}-token"), ..Caller::new(&format!("the {name} token"), *role) },
                Secret::choose(None, variable)?,
            ))
        });
        let tokens = Self { file, variables: set.collect() };
        tokens.read().map(|_| tokens)
    }

    pub(super) fn are_set(&self) -> bool {
        self.file.is_some() || !self.variables.is_empty()
    }

    /// By digest, so that looking one up takes no time that depends on a token.
    fn read(&self) -> Result<HashMap<Digest, Caller>> {
        let mut all = HashMap::new();
        let mut add = |place: &str, token: &str, caller| {
            ensure!(
                token.len() >= SHORTEST_TOKEN,
                "{place} is shorter than {SHORTEST_TOKEN} characters; make one with `openssl rand -hex 24`"
            );
            ensure!(all.insert(Digest::of_bytes(token), caller).is_none(), "{place} is in use already");
            Ok(())
        };
        for (caller, secret) in &self.variables {
            add(&caller.name, &secret.read()?, caller.clone())?;
        }
        let Some(path) = &self.file else { return Ok(all) };
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        for (index, line) in
            text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        {
            let place = format!("{}:{}", path.display(), index + 1);
            let (role, name, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["viewer", name, token] => (Role::Viewer, name, token),
                ["operator", name, token] => (Role::Operator, name, token),
                _ => bail!("{place}: write `viewer NAME TOKEN` or `operator NAME TOKEN`"),
            };
            add(&format!("the token at {place}"), token, Caller::new(name, role))?;
        }
        Ok(all)
    }

    fn owner(&self, token: Digest) -> Option<Caller> {
        self.read().inspect_err(|error| tracing::warn!("no token is accepted: {error:#}")).ok()?.remove(&token)
    }
}

struct Session {
    caller: Caller,
    /// It ends when this token is withdrawn.
    token: Option<Digest>,
    since: Instant,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Digest, Session>>);

impl Sessions {
    fn all(&self) -> MutexGuard<'_, HashMap<Digest, Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Server {
    pub(super) fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        if !self.settings.has_login() {
            return Some(Caller::new("a local user", Role::Operator));
        } else if headers.contains_key("authorization") {
            return self.settings.tokens.owner(Digest::of_bytes(bearer(headers)?));
        }
        let sessions = self.sessions.all();
        let session = sessions
            .get(&Digest::of_bytes(self.cookie(headers, "session")?))
            .filter(|session| session.since.elapsed() < SESSION_LIFETIME)?;
        session.token.map_or(Some(session.caller.clone()), |token| self.settings.tokens.owner(token))
    }

    /// Also by an ID token, as kubectl's login plugins send one.
    pub(super) async fn identify_anyhow(&self, headers: &HeaderMap) -> Option<Caller> {
        match (self.identify(headers), &self.settings.oidc) {
            (None, Some(provider)) => provider.bearer(bearer(headers)?).await,
            (known, _) => known,
        }
    }

    /// Browsers share cookies between the ports of a host.
    fn cookie_name(&self, purpose: &str) -> String {
        format!(
            "{}flotilla-{purpose}-{}",
            if self.url.scheme() == "https" { "__Host-" } else { "" },
            self.address.port()
        )
    }

    pub(super) fn cookie<'a>(&self, headers: &'a HeaderMap, purpose: &str) -> Option<&'a str> {
        let mut pairs = header(headers, "cookie")?.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(name, _)| *name == self.cookie_name(purpose)).map(|(_, value)| value)
    }

    pub(super) fn set_cookie(&self, purpose: &str, value: &str, lifetime: Duration) -> (HeaderName, String) {
        let secure = if self.url.scheme() == "https" { "; Secure" } else { "" };
        (
            SET_COOKIE,
            format!(
                "{}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}{secure}",
                self.cookie_name(purpose),
                lifetime.as_secs()
            ),
        )
    }

    pub(super) fn start_session(&self, caller: Caller, token: Option<Digest>) -> Result<(HeaderName, String)> {
        let (id, mut sessions) = (random_text()?, self.sessions.all());
        let own: Vec<_> = sessions
            .values()
            .filter(|session| session.caller.name == caller.name)
            .map(|session| session.since)
            .collect();
        let oldest = own.iter().min().filter(|_| own.len() >= SESSION_LIMIT);
        sessions.retain(|_, session| session.since.elapsed() < SESSION_LIFETIME && Some(&session.since) != oldest);
        tracing::info!(who = caller.name, "logged in as {:?}", caller.role);
        sessions.insert(Digest::of_bytes(&id), Session { caller, token, since: Instant::now() });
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
}

pub async fn session(State(server): State<Arc<Server>>, Extension(caller): Extension<Option<Caller>>) -> Json<Access> {
    Json(Access { caller, token: server.settings.tokens.are_set(), oidc: server.settings.oidc.is_some() })
}

#[derive(Deserialize)]
pub struct Login {
    token: String,
}

pub async fn log_in(State(server): State<Arc<Server>>, Json(login): Json<Login>) -> Result<Response, Refusal> {
    let token = Digest::of_bytes(login.token.trim());
    let caller =
        server.settings.tokens.owner(token).ok_or(Refusal::new(StatusCode::UNAUTHORIZED, "that token is not valid"))?;
    Ok(([server.start_session(caller.clone(), Some(token))?], Json(caller)).into_response())
}

pub async fn log_out(State(server): State<Arc<Server>>, headers: HeaderMap) -> Response {
    server.cookie(&headers, "session").and_then(|id| server.sessions.all().remove(&Digest::of_bytes(id)));
    ([server.set_cookie("session", "", Duration::ZERO)], Json(())).into_response()
}
