//! Keeping an OpenSearch index equal to the cache. It compares the two, so an outage needs no queue.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;
use url::Url;

use super::{Item, Shelf, Source};
use crate::api::allow_list::may_carry_secrets;
use crate::api::digest::Digest;
use crate::api::json::{entries, items, strings, text};
use crate::api::problem::clipped;
use crate::api::registry::OpenSearch;
use crate::member::{Access, ApiError, Background, backoff, read_secret, secret_text};

const FORMAT: u32 = 1;
/// Ends the name of the index's alias. Writing to a deleted index would create a bare one, and writing to its alias fails.
const ALIAS: &str = ".writes";
const BULK_BYTES: usize = 4 << 20;
const BULK_ACTIONS: usize = 1000;
const REPLY_LIMIT: usize = 16 << 20;
const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
const GATHERING: Duration = Duration::from_millis(500);
/// How soon an index that was deleted or replaced is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);

pub struct Indexer {
    shelves: watch::Sender<Vec<Arc<Shelf>>>,
    trouble: watch::Receiver<Option<String>>,
    _task: Background,
}

impl Indexer {
    pub fn start(backend: OpenSearch, access: Arc<Access>, mut changes: watch::Receiver<()>) -> Self {
        let ((shelves, mut covered), (complaint, trouble)) = (watch::channel(Vec::new()), watch::channel(None));
        let task = Background::spawn(async move {
            let (mut index, mut failures, mut attempts) = (Index::default(), 0, 0);
            let _ = covered.changed().await;
            loop {
                let shelves = covered.borrow_and_update().clone();
                let result = index.catch_up(&backend, attempts, &access, &shelves).await;
                let said = result.err().map(|error| format!("OpenSearch is behind: {error:#}"));
                match (complaint.send_replace(said.clone()), &said) {
                    (None, Some(said)) => tracing::warn!("{}", crate::api::problem::printable(said)),
                    (Some(_), None) => tracing::info!("OpenSearch has caught up"),
                    _ => {}
                }
                if said.is_some() {
                    (index.server, failures, attempts) = (None, failures + 1, attempts + 1);
                    tokio::time::sleep(backoff(failures, Duration::from_secs(10))).await;
                    continue;
                }
                failures = 0;
                tokio::select! {
                    _ = changes.changed() => {}
                    _ = covered.changed() => {}
                    () = tokio::time::sleep(CHECK_INTERVAL) => {}
                }
                tokio::time::sleep(GATHERING).await;
            }
        });
        Self { shelves, trouble, _task: task }
    }

    pub fn cover(&self, shelves: Vec<Arc<Shelf>>) {
        self.shelves.send_replace(shelves);
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.borrow().clone()
    }
}

#[derive(Clone)]
struct Server {
    client: reqwest::Client,
    /// Of the index.
    url: String,
    alias: String,
    login: Option<(String, String)>,
}

impl Server {
    /// Each attempt takes the next address.
    async fn connect(backend: &OpenSearch, attempt: usize, access: &Access) -> Result<Self> {
        let address: Url =
            backend.addresses.get(attempt % backend.addresses.len().max(1)).context("no address")?.parse()?;
        ensure!(access.allowed.allows(&address), "{address} needs --allow-endpoint");
        let mut login = None;
        if let Some(secret) = &backend.secret_ref {
            ensure!(may_carry_secrets(&address), "a login is sent only over HTTPS");
            let found = read_secret(secret, access).await?;
            let pair = secret_text(&found, "username").zip(secret_text(&found, "password"));
            login = Some(pair.with_context(|| format!("Secret {} needs `username` and `password`", secret.name))?);
        }
        let client = reqwest::Client::builder().timeout(REQUEST_DEADLINE).redirect(reqwest::redirect::Policy::none());
        let url = format!("{}/flotilla-{}", address.as_str().trim_end_matches('/'), access.fleet);
        Ok(Self { client: client.build()?, url, alias: format!("flotilla-{}{ALIAS}", access.fleet), login })
    }

    /// Null if there is no index.
    async fn call(&self, method: Method, path: &str, body: String) -> Result<Value> {
        let is_read = method == Method::GET;
        let request = self.client.request(method, format!("{}{path}", self.url));
        let request =
            self.login.iter().fold(request, |request, (user, password)| request.basic_auth(user, Some(password)));
        let sent = request.header("content-type", "application/json").body(body).send().await;
        let (mut response, mut bytes) = (sent.map_err(|error| ApiError::from_transport(&error))?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
            ensure!(bytes.len() <= REPLY_LIMIT, "its answer is too large");
        }
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match response.status() {
            status if status.is_success() => Ok(reply),
            status if status == 404 && is_read => Ok(Value::Null),
            status => bail!("it answered HTTP {status} {}", clipped(text(&reply["error"]["type"]), 100)),
        }
    }

    /// The index's uuid. It is created if it is missing.
    async fn ensure_index(&self) -> Result<String> {
        let mut found = self.call(Method::GET, "", String::new()).await?;
        if found.is_null() {
            let keywords = "cluster apiVersion kind namespace name status node images labels source pass".split(' ');
            let mut fields: Value =
                keywords.map(|name| (name, json!({"type": "keyword", "ignore_above": 1024}))).collect();
            (fields["text"], fields["object"]) = (json!({"type": "text"}), json!({"type": "object", "enabled": false}));
            fields["created"] = json!({"type": "date", "ignore_malformed": true});
            let mappings = json!({"_meta": {"flotillaFormat": FORMAT}, "dynamic": false, "properties": fields});
            self.call(Method::PUT, "", json!({"mappings": mappings}).to_string()).await?;
            found = self.call(Method::GET, "", String::new()).await?;
        }
        let (name, index) = entries(&found).next().context("it does not describe the index")?;
        let is_ours = index["mappings"]["_meta"]["flotillaFormat"] == FORMAT;
        ensure!(is_ours, "the index {name} was not made by this Flotilla; delete it, and it is built again");
        if !index["aliases"][&self.alias].is_object() {
            self.call(Method::PUT, &format!("/_alias/{}", self.alias), "{}".into()).await?;
        }
        Ok(text(&index["settings"]["index"]["uuid"]).into())
    }

    async fn bulk(&self, body: String) -> Result<()> {
        let path = format!("{ALIAS}/_bulk?require_alias=true&filter_path=errors,items.*.error.type");
        let reply = self.call(Method::POST, &path, body).await?;
        let first =
            items(&reply["items"]).iter().flat_map(entries).map(|(_, item)| text(&item["error"]["type"])).next();
        ensure!(reply["errors"] == false, "it refused a document: {}", clipped(first.unwrap_or_default(), 100));
        Ok(())
    }

    async fn delete_where(&self, query: Value) -> Result<()> {
        self.call(Method::POST, "/_refresh", String::new()).await?;
        let reply = self.call(Method::POST, "/_delete_by_query", json!({"query": query}).to_string()).await?;
        ensure!(reply["timed_out"] == false && items(&reply["failures"]).is_empty(), "a deletion did not finish");
        Ok(())
    }
}

/// What the index is known to hold of one shelf.
struct Indexed {
    shelf: Arc<Shelf>,
    /// On each document that was written since, so that those from before can be told apart.
    pass: String,
    /// Zero where a write was sent and not confirmed.
    versions: HashMap<Digest, u64>,
    revision: u64,
}

#[derive(Default)]
struct Index {
    server: Option<Server>,
    uuid: String,
    shelves: BTreeMap<Source, Indexed>,
    /// The sources that the index was last cleared of all but.
    swept_for: Option<Vec<String>>,
}

fn source_id(Source { cluster, selector }: &Source) -> String {
    format!("{cluster} {} {} {}", selector.api_version, selector.kind, selector.namespace)
}

impl Index {
    async fn catch_up(
        &mut self,
        backend: &OpenSearch,
        attempt: usize,
        access: &Access,
        shelves: &[Arc<Shelf>],
    ) -> Result<()> {
        let server = match &self.server {
            Some(server) => server.clone(),
            None => self.server.insert(Server::connect(backend, attempt, access).await?).clone(),
        };
        let uuid = server.ensure_index().await?;
        if std::mem::replace(&mut self.uuid, uuid) != self.uuid {
            (self.shelves, self.swept_for) = Default::default();
        }
        self.shelves.retain(|_, indexed| shelves.iter().any(|shelf| Arc::ptr_eq(shelf, &indexed.shelf)));
        // One that has never been read is unknown, and its documents stay.
        for shelf in shelves.iter().filter(|shelf| shelf.revision() > 0) {
            let (pass, versions) = (jiff::Timestamp::now().to_string(), HashMap::new());
            let new = Indexed { shelf: shelf.clone(), pass, versions, revision: 0 };
            self.shelves.entry(shelf.source.clone()).or_insert(new).catch_up(&server).await?;
        }
        let wanted: Vec<_> = shelves.iter().map(|shelf| source_id(&shelf.source)).collect();
        if self.swept_for.as_ref() != Some(&wanted) {
            server.delete_where(json!({"bool": {"must_not": {"terms": {"source": wanted}}}})).await?;
            self.swept_for = Some(wanted);
        }
        Ok(())
    }
}

impl Indexed {
    async fn catch_up(&mut self, server: &Server) -> Result<()> {
        let (revision, source) = (self.shelf.revision(), source_id(&self.shelf.source));
        if revision == self.revision {
            return Ok(());
        }
        let id = |item: &Item| Digest::of(&(&source, &item.namespace, &item.name));
        let present: HashMap<_, _> = self.shelf.items().into_iter().map(|item| (id(&item), item)).collect();
        let changed =
            present.iter().filter(|(id, item)| self.versions.get(id).is_none_or(|known| *known != item.version));
        let gone = self.versions.keys().filter(|id| !present.contains_key(id));
        let mut open: Vec<_> = changed.map(|(id, item)| (*id, Some(item))).chain(gone.map(|id| (*id, None))).collect();
        while !open.is_empty() {
            let (mut body, mut batch) = (String::new(), Vec::new());
            while let Some((id, item)) = open.pop_if(|_| body.len() < BULK_BYTES && batch.len() < BULK_ACTIONS) {
                body += &match item {
                    Some(item) => format!("{}\n{}\n", json!({"index": {"_id": id}}), self.document(item)),
                    None => format!("{}\n", json!({"delete": {"_id": id}})),
                };
                self.versions.insert(id, 0);
                batch.push((id, item.map(|item| item.version)));
            }
            server.bulk(body).await?;
            for (id, version) in batch {
                self.versions.remove(&id);
                self.versions.extend(version.map(|version| (id, version)));
            }
        }
        if self.revision == 0 {
            let older =
                json!({"bool": {"filter": {"term": {"source": source}}, "must_not": {"term": {"pass": self.pass}}}});
            server.delete_where(older).await?;
        }
        self.revision = revision;
        Ok(())
    }

    fn document(&self, item: &Item) -> Value {
        let (Source { cluster, selector }, object) = (&self.shelf.source, item.object());
        let words: Vec<_> = strings(&object).into_iter().map(|(_, value)| value).collect();
        json!({
            "cluster": cluster, "apiVersion": selector.api_version, "kind": selector.kind,
            "namespace": item.namespace, "name": item.name, "created": item.created, "status": item.status,
            "node": item.node, "images": item.images, "labels": item.labels, "text": words.join("\n"), "object": object,
            "source": source_id(&self.shelf.source), "pass": self.pass,
        })
    }
}
