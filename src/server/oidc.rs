//! Logging in with OpenID Connect: the code flow, with PKCE.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use sha2::Digest as _;
use url::Url;

use super::access::{Caller, Role};
use super::{Refusal, Secret, Server};
use crate::api::allow_list::may_carry_secrets;
use crate::api::digest::Digest;
use crate::api::json::{items, text};
use crate::api::problem::{clipped, printable};
use crate::member::encode;
use crate::programs::random_text;

const LOGIN_LIFETIME: Duration = Duration::from_secs(600);
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
const KEY_LIFETIME: Duration = Duration::from_secs(60);
const REPLY_LIMIT: usize = 1 << 20;

pub struct Provider {
    pub issuer: Url,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: String,
    pub viewers: Vec<Grant>,
    pub operators: Vec<Grant>,
    /// When they were last asked for, with the issuer's name and its keys.
    pub keys: tokio::sync::Mutex<Option<(Instant, String, Value)>>,
}

/// A claim and the value that it must have or list. `None` is anyone.
#[derive(Clone)]
pub struct Grant(Option<(String, String)>);

impl std::str::FromStr for Grant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((claim, value)) if !claim.is_empty() && !value.is_empty() => {
                Ok(Self(Some((claim.into(), value.into()))))
            }
            None if text == "*" => Ok(Self(None)),
            _ => Err("write CLAIM=VALUE, such as groups=sre, or `*` for anyone who can log in"),
        }
    }
}

impl Grant {
    fn covers(&self, claims: &Value) -> bool {
        self.0.as_ref().is_none_or(|(claim, value)| {
            // At many providers anyone can type in any address.
            let is_vouched_for = claim != "email" || claims["email_verified"] == true;
            is_vouched_for && (claims[claim] == *value || items(&claims[claim]).iter().any(|item| item == value))
        })
    }
}

/// The state, the nonce and the verifier all derive from one secret in the browser's cookie, so the server keeps nothing.
fn derived(secret: &str, purpose: &str) -> String {
    Digest::of(&(secret, purpose)).to_string()
}

fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().timeout(REQUEST_DEADLINE).redirect(reqwest::redirect::Policy::none()).build()?)
}

async fn json_of(request: reqwest::RequestBuilder) -> Result<Value> {
    let (mut response, mut bytes) = (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        ensure!(bytes.len() <= REPLY_LIMIT, "its answer is too large");
    }
    let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    ensure!(
        response.status().is_success(),
        "it answered HTTP {} {}",
        response.status(),
        clipped(text(&reply["error"]), 60)
    );
    Ok(reply)
}

fn endpoint(discovery: &Value, name: &str) -> Result<Url> {
    text(&discovery[name])
        .parse()
        .ok()
        .filter(may_carry_secrets)
        .with_context(|| format!("the provider has no {name} on HTTPS"))
}

impl Provider {
    async fn discover(&self) -> Result<Value> {
        let issuer = self.issuer.as_str().trim_end_matches('/');
        let found = json_of(client()?.get(format!("{issuer}/.well-known/openid-configuration")))
            .await
            .context("cannot reach the login provider")?;
        ensure!(
            text(&found["issuer"]).trim_end_matches('/') == issuer,
            "the provider names another issuer than --oidc-issuer"
        );
        Ok(found)
    }

    async fn claims(&self, code: &str, secret: &str, callback: &str) -> Result<Value> {
        let (discovery, client, verifier) = (self.discover().await?, client()?, derived(secret, "verifier"));
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", &verifier),
            ("client_id", &self.client_id),
        ];
        let mut request = client
            .post(endpoint(&discovery, "token_endpoint")?)
            .header("content-type", "application/x-www-form-urlencoded");
        if let Some(client_secret) = &self.client_secret {
            request = request.basic_auth(encode(&self.client_id), Some(encode(&client_secret.read()?)));
        }
        let tokens =
            json_of(request.body(serde_urlencoded::to_string(form)?)).await.context("the provider gave no token")?;
        let keys =
            json_of(client.get(endpoint(&discovery, "jwks_uri")?)).await.context("cannot fetch the provider's keys")?;
        let claims = self
            .verify(text(&tokens["id_token"]), &keys, text(&discovery["issuer"]))
            .context("the ID token is not valid")?;
        ensure!(claims["nonce"] == derived(secret, "nonce"), "the ID token is for another login");
        Ok(claims)
    }

    fn verify(&self, token: &str, keys: &Value, issuer: &str) -> Result<Value> {
        let head = jsonwebtoken::decode_header(token)?;
        ensure!(
            ![Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&head.alg),
            "it is not signed with a public key"
        );
        let key = items(&keys["keys"])
            .iter()
            .find(|key| head.kid.as_ref().is_none_or(|id| key["kid"] == *id))
            .context("its key is not published")?;
        let mut rules = Validation::new(head.alg);
        rules.leeway = 0;
        rules.set_audience(&[&self.client_id]);
        rules.set_issuer(&[issuer]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        Ok(jsonwebtoken::decode(token, &DecodingKey::from_jwk(&Jwk::deserialize(key)?)?, &rules)?.claims)
    }

    fn caller(&self, claims: &Value) -> Result<Caller> {
        let name =
            ["preferred_username", "email", "sub"].iter().find_map(|claim| claims[claim].as_str()).unwrap_or_default();
        let roles = [(Role::Operator, &self.operators), (Role::Viewer, &self.viewers)];
        let role = roles.into_iter().find(|(_, grants)| grants.iter().any(|grant| grant.covers(claims)));
        let name = printable(&clipped(name, 100));
        let (role, _) = role.with_context(|| format!("{name} has no role; see --oidc-viewer and --oidc-operator"))?;
        let email = claims["email"].as_str().filter(|_| claims["email_verified"] == true);
        let user = email.map_or_else(|| format!("oidc:sub:{}", text(&claims["sub"])), |email| format!("oidc:{email}"));
        let groups = items(&claims["groups"]).iter().filter_map(Value::as_str).map(Into::into).collect();
        Ok(Caller { name, role, user, groups })
    }

    /// The owner of an ID token, as kubectl's login plugins send one.
    pub(super) async fn bearer(&self, token: &str) -> Option<Caller> {
        jsonwebtoken::decode_header(token).ok()?;
        let mut known = self.keys.lock().await;
        if known.as_ref().is_none_or(|(asked, ..)| asked.elapsed() > KEY_LIFETIME) {
            let fetch = async {
                let discovery = self.discover().await?;
                let keys = json_of(client()?.get(endpoint(&discovery, "jwks_uri")?)).await?;
                anyhow::Ok((text(&discovery["issuer"]).to_owned(), keys))
            };
            let fetched = fetch.await.inspect_err(|error| tracing::warn!("{error:#}")).ok();
            let (issuer, keys) = fetched.or(known.take().map(|(_, issuer, keys)| (issuer, keys))).unwrap_or_default();
            *known = Some((Instant::now(), issuer, keys));
        }
        let (_, issuer, keys) = known.as_ref()?;
        self.caller(&self.verify(token, keys, issuer).ok()?).ok()
    }
}

impl Server {
    fn provider(&self) -> Result<(&Provider, String), Refusal> {
        Ok((
            self.settings.oidc.as_ref().ok_or(Refusal::missing("OIDC provider"))?,
            format!("{}auth/callback", self.url),
        ))
    }
}

pub async fn begin(State(server): State<Arc<Server>>) -> Result<Response, Refusal> {
    let ((provider, callback), secret) = (server.provider()?, random_text()?);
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
    let (provider, callback) = server.provider()?;
    let login = async {
        let secret = server.cookie(&headers, "login").filter(|secret| answer.state == Some(derived(secret, "state")));
        let secret = secret
            .with_context(|| format!("the login did not begin in this browser at {}, or took too long", server.url))?;
        let claims =
            provider.claims(answer.code.as_ref().context("the provider refused the login")?, secret, &callback).await?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_grant_needs_its_exact_value_and_an_address_must_be_verified() {
        let covers = |grant: &str, claims| grant.parse::<Grant>().unwrap().covers(&claims);
        assert!(
            covers("groups=sre", json!({"groups": ["dev", "sre"]}))
                && !covers("groups=sre", json!({"groups": "sre-2"}))
        );
        assert!(
            covers("email=a@b", json!({"email": "a@b", "email_verified": true}))
                && !covers("email=a@b", json!({"email": "a@b"}))
        );
    }
}
