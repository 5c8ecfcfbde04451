//! An OpenID Connect provider: it exchanges a code for an ID token, checks ID tokens, and gives their owners roles.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::encode;
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_core::digest::Digest;
use flotilla_core::json::{items, text};
use flotilla_core::problem::{clipped, printable};
use flotilla_system::http::{BodyError, client, read_limited};
use flotilla_system::secret::Secret;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::caller::{Caller, Role};

const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
const KEY_LIFETIME: Duration = Duration::from_secs(60);
const REPLY_LIMIT: usize = 1 << 20;
/// OpenID Connect allows a subject 255 characters.
const SUBJECT_LIMIT: usize = 260;
/// Claims of a person's profile. They need not be unique, and people can usually edit them.
const SELF_CHOSEN_CLAIMS: [&str; 6] =
    ["preferred_username", "name", "nickname", "given_name", "middle_name", "family_name"];

pub struct Provider {
    pub issuer: Url,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: String,
    pub viewers: Vec<Grant>,
    pub operators: Vec<Grant>,
    pub keys: tokio::sync::Mutex<KeyCache>,
}

/// The provider's public keys. The last ones stay in use while the provider is unreachable.
#[derive(Default)]
pub struct KeyCache {
    asked_at: Option<Instant>,
    issuer: String,
    keys: Value,
}

/// A claim and the value that it must have or list. `None` is anyone.
#[derive(Clone)]
pub struct Grant(Option<(String, String)>);

impl std::str::FromStr for Grant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((claim, _)) if SELF_CHOSEN_CLAIMS.contains(&claim) => {
                Err("people can choose that claim for themselves; use `sub`, `email` or `groups`")
            }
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
pub(super) fn derived(secret: &str, purpose: &str) -> String {
    Digest::of(&(secret, purpose)).to_string()
}

async fn json_of(request: reqwest::RequestBuilder) -> Result<Value> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let bytes = match read_limited(response, REPLY_LIMIT).await {
        Err(BodyError::TooLarge(_)) => bail!("its answer is too large"),
        read => read?,
    };
    let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    ensure!(status.is_success(), "it answered HTTP {status} {}", clipped(text(&reply["error"]), 60));
    Ok(reply)
}

pub(super) fn endpoint(discovery: &Value, name: &str) -> Result<Url> {
    text(&discovery[name])
        .parse()
        .ok()
        .filter(may_carry_secrets)
        .with_context(|| format!("the provider has no {name} on HTTPS"))
}

impl Provider {
    pub(super) async fn discover(&self) -> Result<Value> {
        let issuer = self.issuer.as_str().trim_end_matches('/');
        let found = json_of(client(REQUEST_DEADLINE)?.get(format!("{issuer}/.well-known/openid-configuration")))
            .await
            .context("cannot reach the login provider")?;
        ensure!(
            text(&found["issuer"]).trim_end_matches('/') == issuer,
            "the provider names another issuer than --oidc-issuer"
        );
        Ok(found)
    }

    pub(super) async fn claims(&self, code: &str, secret: &str, callback: &str) -> Result<Value> {
        let discovery = self.discover().await?;
        let client = client(REQUEST_DEADLINE)?;
        let verifier = derived(secret, "verifier");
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

    pub(super) fn caller(&self, claims: &Value) -> Result<Caller> {
        let subject = format!("oidc:{}", text(&claims["sub"]));
        ensure!(subject != "oidc:", "the ID token names no subject");
        // At many providers people choose their own user name, so it only follows the subject, as an aid to reading.
        let mut name = clipped(&subject, SUBJECT_LIMIT);
        if let Some(chosen) = claims["preferred_username"].as_str().or(claims["email"].as_str()) {
            name += &format!(" ({})", clipped(chosen, 60));
        }
        let name = printable(&name);
        let roles = [(Role::Operator, &self.operators), (Role::Viewer, &self.viewers)];
        let role = roles.into_iter().find(|(_, grants)| grants.iter().any(|grant| grant.covers(claims)));
        let (role, _) = role.with_context(|| format!("{name} has no role; see --oidc-viewer and --oidc-operator"))?;
        let user = match claims["email"].as_str() {
            Some(email) if claims["email_verified"] == true => format!("oidc:{email}"),
            _ => format!("oidc:sub:{}", text(&claims["sub"])),
        };
        let groups = items(&claims["groups"]).iter().filter_map(Value::as_str).map(Into::into).collect();
        Ok(Caller { name, role, subject: Some(subject), user, groups })
    }

    /// The owner of an ID token, as kubectl's login plugins send one.
    pub(super) async fn bearer(&self, token: &str) -> Option<Caller> {
        jsonwebtoken::decode_header(token).ok()?;
        let mut known = self.keys.lock().await;
        if known.asked_at.is_none_or(|asked| asked.elapsed() > KEY_LIFETIME) {
            if let Err(error) = self.refresh(&mut known).await {
                tracing::warn!("{error:#}");
            }
            known.asked_at = Some(Instant::now());
        }
        let claims = self.verify(token, &known.keys, &known.issuer).ok()?;
        self.caller(&claims).ok()
    }

    async fn refresh(&self, known: &mut KeyCache) -> Result<()> {
        let discovery = self.discover().await?;
        known.keys = json_of(client(REQUEST_DEADLINE)?.get(endpoint(&discovery, "jwks_uri")?)).await?;
        known.issuer = text(&discovery["issuer"]).to_owned();
        Ok(())
    }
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
