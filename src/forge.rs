//! Comments and commit statuses on GitHub, GitLab and Gitea or Forgejo.
//!
//! The token is sent only to the configured API address: no redirect is followed, and no link's host is used. Rate
//! limits are waited out, and a request is never repeated if that could post twice.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use flotilla_cluster::client::encode;
use flotilla_core::json::{items, text};
use flotilla_core::problem::{clipped, printable};
use flotilla_system::http::{self, BodyError};
use flotilla_system::retry::backoff;
use flotilla_system::secret::Secret;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use url::Url;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const ATTEMPTS: u32 = 4;
/// A limit that lifts later than this is reported, not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// For a 429 that does not say when the limit lifts.
const DEFAULT_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
const PAGE_LIMIT: usize = 200;
const REPLY_LIMIT: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Github,
    Gitlab,
    /// Forgejo too.
    Gitea,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitState {
    Pending,
    Success,
    Failure,
}

#[derive(Clone)]
pub struct Forge {
    flavour: Flavour,
    api: Url,
    /// The repository's path under `api`.
    repository: String,
    token: Secret,
    client: Client,
}

#[derive(Debug, thiserror::Error)]
#[error("the forge answered HTTP {code}: {message}")]
struct Refusal {
    code: u16,
    message: String,
}

struct Reply {
    code: u16,
    headers: HeaderMap,
    /// Null if the body is not JSON.
    body: Value,
}

impl Reply {
    /// How long to wait before the request is sent again, or `None` if it must not be.
    fn retry_after(&self, method: &Method, attempt: u32) -> Option<Duration> {
        match self.code {
            // GitHub reports some rate limits as 403.
            403 => rate_limit_wait(&self.headers),
            429 => Some(rate_limit_wait(&self.headers).unwrap_or(DEFAULT_RATE_LIMIT_WAIT)),
            // A POST that failed may have taken effect. The two shortest waits are skipped, since there are few
            // attempts.
            500.. if *method != Method::POST => Some(backoff(attempt + 2, LONGEST_WAIT)),
            _ => None,
        }
    }

    fn refusal(&self) -> Refusal {
        let message = self.body["message"].as_str().unwrap_or("no message");
        Refusal { code: self.code, message: printable(&clipped(message, 200)) }
    }
}

/// How to tell Flotilla's own comments. Anyone can paste the marker, so the author counts too.
enum OwnAuthor {
    Id(Value),
    /// A GitHub job's token may not ask who it is, but posts as a bot.
    AnyBot,
}

impl OwnAuthor {
    fn wrote(&self, comment: &Value) -> bool {
        // GitLab says `author`, and the others `user`.
        let author = comment.get("user").unwrap_or(&comment["author"]);
        match self {
            Self::Id(id) => author["id"] == *id,
            Self::AnyBot => author["type"] == "Bot",
        }
    }
}

impl Forge {
    pub fn new(flavour: Flavour, api: Url, repository: &str, token: Secret) -> Result<Self> {
        ensure!(flotilla_core::allow_list::may_carry_secrets(&api), "the forge's token is sent only over HTTPS");
        let repository = match flavour {
            Flavour::Gitlab => format!("projects/{}", encode(repository)),
            _ => format!("repos/{}", repository.split('/').map(encode).collect::<Vec<_>>().join("/")),
        };
        let forge = Self { flavour, api, repository, token, client: http::client(REQUEST_DEADLINE)? };
        // A missing token is reported at the start, and not at the first comment.
        forge.authorization()?;
        Ok(forge)
    }

    fn authorization(&self) -> Result<String> {
        let token = self.token.read_even_if_empty().map_err(|error| match &self.token {
            Secret::Variable(name) => anyhow!("the forge needs a token in {name}"),
            Secret::File(_) => error,
        })?;
        let scheme = if self.flavour == Flavour::Gitea { "token" } else { "Bearer" };
        Ok(format!("{scheme} {token}"))
    }

    fn url(&self, path: &str) -> Result<Url> {
        Ok(format!("{}/{path}", self.api.as_str().trim_end_matches('/')).parse()?)
    }

    /// Sends the request until it succeeds, or may not be repeated.
    async fn send(&self, method: Method, url: &Url, body: Option<&Value>) -> Result<Reply> {
        let mut attempt = 1;
        loop {
            let reply = self.send_once(method.clone(), url, body).await?;
            if (200..300).contains(&reply.code) {
                return Ok(reply);
            }
            let wait = match reply.retry_after(&method, attempt) {
                Some(wait) if attempt < ATTEMPTS => wait,
                _ => bail!(reply.refusal()),
            };
            ensure!(wait <= LONGEST_WAIT, "the forge's rate limit lifts only in {} s", wait.as_secs());
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    async fn send_once(&self, method: Method, url: &Url, body: Option<&Value>) -> Result<Reply> {
        let mut request = self
            .client
            .request(method, url.clone())
            .header("authorization", self.authorization()?)
            .header("accept", "application/json");
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let code = response.status().as_u16();
        let headers = response.headers().clone();
        let bytes = match http::read_limited(response, REPLY_LIMIT).await {
            Err(BodyError::TooLarge(_)) => bail!("the forge's answer is too large"),
            other => other?,
        };
        Ok(Reply { code, headers, body: serde_json::from_slice(&bytes).unwrap_or_default() })
    }

    /// Creates the comment that starts with `marker`, or updates our earlier one.
    pub async fn comment(&self, pull_request: u64, marker: &str, body: &str) -> Result<()> {
        let repository = &self.repository;
        let is_gitlab = self.flavour == Flavour::Gitlab;
        let comments = if is_gitlab {
            format!("{repository}/merge_requests/{pull_request}/notes")
        } else {
            format!("{repository}/issues/{pull_request}/comments")
        };
        let body = json!({"body": format!("{marker}\n{body}")});
        let (method, path) = match self.find_comment(&comments, marker).await? {
            None => (Method::POST, comments),
            Some(id) if is_gitlab => (Method::PUT, format!("{comments}/{id}")),
            Some(id) => (Method::PATCH, format!("{repository}/issues/comments/{id}")),
        };
        self.send(method, &self.url(&path)?, Some(&body)).await?;
        Ok(())
    }

    async fn own_author(&self) -> Result<OwnAuthor> {
        let is_forbidden = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(Refusal { code: 403, .. }));
        match self.send(Method::GET, &self.url("user")?, None).await {
            Ok(reply) => Ok(OwnAuthor::Id(reply.body["id"].clone())),
            Err(error) if self.flavour == Flavour::Github && is_forbidden(&error) => Ok(OwnAuthor::AnyBot),
            Err(error) => Err(error.context("the token must be allowed to read its own user")),
        }
    }

    /// The id of our comment that starts with `marker`, among those at the path `comments`.
    async fn find_comment(&self, comments: &str, marker: &str) -> Result<Option<u64>> {
        let own_author = self.own_author().await?;
        let is_ours = |comment: &&Value| text(&comment["body"]).starts_with(marker) && own_author.wrote(comment);
        let mut page = self.url(&format!("{comments}?per_page=100"))?;
        for _ in 0..PAGE_LIMIT {
            let reply = self.send(Method::GET, &page, None).await?;
            if let Some(comment) = items(&reply.body).iter().find(is_ours) {
                return Ok(comment["id"].as_u64());
            }
            let Some(next) = next_page(&reply.headers) else { return Ok(None) };
            // Only the query is taken, so that the token cannot be led elsewhere.
            page.set_query(next.query());
        }
        bail!("the pull request has too many comments to search")
    }

    pub async fn set_status(&self, commit: &str, context: &str, state: CommitState, description: &str) -> Result<()> {
        let state = match state {
            CommitState::Pending => "pending",
            CommitState::Success => "success",
            CommitState::Failure if self.flavour == Flavour::Gitlab => "failed",
            CommitState::Failure => "failure",
        };
        // GitHub refuses a description of more than 140 characters.
        let body = json!({"state": state, "context": context, "description": clipped(&printable(description), 139)});
        let url = self.url(&format!("{}/statuses/{commit}", self.repository))?;
        match self.send(Method::POST, &url, Some(&body)).await {
            // GitLab's answer when the commit is in that state already.
            Err(error) if error.to_string().contains("Cannot transition status") => Ok(()),
            other => other.map(drop),
        }
    }
}

/// How long the forge asks to be left alone. GitHub's headers start with `x-`, and GitLab's do not.
fn rate_limit_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    if let Some(seconds) = number("retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    let remaining = number("x-ratelimit-remaining").or(number("ratelimit-remaining"))?;
    if remaining > 0 {
        return None;
    }
    let resets_at = number("x-ratelimit-reset").or(number("ratelimit-reset"))?;
    let now = flotilla_core::time::now().as_second() as u64;
    Some(Duration::from_secs(resets_at.saturating_sub(now).saturating_add(1)))
}

/// From a header such as `Link: <https://…?page=2>; rel="next", <https://…?page=9>; rel="last"`.
fn next_page(headers: &HeaderMap) -> Option<Url> {
    let link = headers.get("link")?.to_str().ok()?.split(',').find(|link| link.contains("rel=\"next\""))?;
    link.split(['<', '>']).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(code: u16, headers: &[(&'static str, &str)]) -> Reply {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Reply { code, headers, body: Value::Null }
    }

    #[test]
    fn a_rate_limit_is_waited_out_and_a_failed_post_is_not_repeated() {
        let wait = |reply: Reply| reply.retry_after(&Method::POST, 1).map(|wait| wait.as_secs());
        assert_eq!(wait(reply(429, &[])), Some(60));
        assert_eq!(wait(reply(403, &[("retry-after", "7")])), Some(7));
        assert_eq!(wait(reply(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "0")])), Some(1));
        assert_eq!(wait(reply(403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "0")])), None);
        assert_eq!(wait(reply(502, &[])), None);
        assert!(reply(502, &[]).retry_after(&Method::GET, 1).is_some());
    }
}
