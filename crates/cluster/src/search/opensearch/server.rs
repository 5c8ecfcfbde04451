//! Requests about the fleet's index to one OpenSearch address.
//!
//! The operator must allow the address. An index in another format is refused, and never written to.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_core::api::registry::OpenSearch;
use flotilla_core::json::{entries, items, text};
use flotilla_core::problem::clipped;
use flotilla_system::http::{self, BodyError};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use crate::client::{Access, ApiError, Connector, secret_value};

const FORMAT: u32 = 1;
/// Writes go to an alias. A write to a deleted index would create one with no mappings, but a write to its alias fails.
const ALIAS_SUFFIX: &str = ".writes";
const KEYWORD_FIELDS: [&str; 11] =
    ["cluster", "apiVersion", "kind", "namespace", "name", "status", "node", "images", "labels", "source", "pass"];
const REPLY_LIMIT: usize = 16 << 20;
const REQUEST_DEADLINE: Duration = Duration::from_secs(60);

struct Login {
    username: String,
    password: String,
}

pub(super) struct Server {
    client: reqwest::Client,
    index_url: String,
    alias: String,
    login: Option<Login>,
}

impl Server {
    /// Takes the backend's addresses in turn, by the number of `failovers` so far.
    pub async fn connect(backend: &OpenSearch, failovers: usize, access: &Access) -> Result<Self> {
        ensure!(!backend.addresses.is_empty(), "no address");
        let address: Url = backend.addresses[failovers % backend.addresses.len()].parse()?;
        ensure!(access.credentials.allowed.allows(&address), "{address} needs --allow-endpoint");
        let mut login = None;
        if let Some(reference) = &backend.secret_ref {
            ensure!(may_carry_secrets(&address), "a login is sent only over HTTPS");
            let secret = Connector::new(&access.credentials, access.limits).read_secret(reference).await?;
            let incomplete = || format!("Secret {} needs `username` and `password`", reference.name);
            login = Some(Login {
                username: secret_value(&secret, "username").with_context(incomplete)?,
                password: secret_value(&secret, "password").with_context(incomplete)?,
            });
        }
        let index = format!("flotilla-{}", access.fleet);
        Ok(Self {
            client: http::client(REQUEST_DEADLINE)?,
            index_url: format!("{}/{index}", address.as_str().trim_end_matches('/')),
            alias: format!("{index}{ALIAS_SUFFIX}"),
            login,
        })
    }

    /// Creates the index and its alias if they are missing. Returns the index's uuid.
    pub async fn ensure_index(&self) -> Result<String> {
        let mut found = self.call(Method::GET, "", String::new()).await?;
        if found.is_null() {
            self.call(Method::PUT, "", json!({"mappings": mappings()}).to_string()).await?;
            found = self.call(Method::GET, "", String::new()).await?;
        }
        let (name, index) = entries(&found).next().context("it does not describe the index")?;
        match index["mappings"]["_meta"]["flotillaFormat"].as_u64() {
            Some(format) if format == u64::from(FORMAT) => {}
            Some(format) if format > u64::from(FORMAT) => {
                bail!("the index {name} is in format {format}, and this Flotilla writes {FORMAT}; upgrade it")
            }
            _ => bail!("the index {name} was not made by this Flotilla; delete it, and it is built again"),
        }
        if !index["aliases"][&self.alias].is_object() {
            self.call(Method::PUT, &format!("/_alias/{}", self.alias), "{}".into()).await?;
        }
        Ok(text(&index["settings"]["index"]["uuid"]).into())
    }

    /// `actions` is the body of a `_bulk` request. One refused action fails the call.
    pub async fn bulk(&self, actions: String) -> Result<()> {
        let path = format!("{ALIAS_SUFFIX}/_bulk?require_alias=true&filter_path=errors,items.*.error.type");
        let reply = self.call(Method::POST, &path, actions).await?;
        if reply["errors"] == false {
            return Ok(());
        }
        let first_refused = items(&reply["items"]).iter().flat_map(entries).next();
        let reason = first_refused.map_or("", |(_, result)| text(&result["error"]["type"]));
        bail!("it refused a document: {}", clipped(reason, 100))
    }

    pub async fn delete_where(&self, query: Value) -> Result<()> {
        // A query sees only the documents that were written before the last refresh.
        self.call(Method::POST, "/_refresh", String::new()).await?;
        let reply = self.call(Method::POST, "/_delete_by_query", json!({"query": query}).to_string()).await?;
        ensure!(reply["timed_out"] == false && items(&reply["failures"]).is_empty(), "a deletion did not finish");
        Ok(())
    }

    /// `path` is appended to the index's URL. A GET returns null if there is no index.
    async fn call(&self, method: Method, path: &str, body: String) -> Result<Value> {
        let is_read = method == Method::GET;
        let mut request = self.client.request(method, format!("{}{path}", self.index_url));
        if let Some(Login { username, password }) = &self.login {
            request = request.basic_auth(username, Some(password));
        }
        let request = request.header("content-type", "application/json").body(body);
        let response = request.send().await.map_err(|error| ApiError::from_transport(&error))?;
        let status = response.status();
        let bytes = match http::read_limited(response, REPLY_LIMIT).await {
            Err(BodyError::TooLarge(_)) => bail!("its answer is too large"),
            result => result?,
        };
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            Ok(reply)
        } else if is_read && status == StatusCode::NOT_FOUND {
            Ok(Value::Null)
        } else {
            bail!("it answered HTTP {status} {}", clipped(text(&reply["error"]["type"]), 100))
        }
    }
}

fn mappings() -> Value {
    let mut fields = json!({
        "text": {"type": "text"},
        "object": {"type": "object", "enabled": false},
        "created": {"type": "date", "ignore_malformed": true},
    });
    for name in KEYWORD_FIELDS {
        fields[name] = json!({"type": "keyword", "ignore_above": 1024});
    }
    json!({"_meta": {"flotillaFormat": FORMAT}, "dynamic": false, "properties": fields})
}
