//! What the index is known to hold, and the writes and deletions that make it equal to the caches.
//!
//! A write that was not confirmed is sent again. A cache that has never been read is unknown, so its documents stay.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use flotilla_core::digest::Digest;
use flotilla_core::json::strings;
use serde_json::{Value, json};

use super::server::Server;
use crate::search::item::Item;
use crate::search::key::CacheKey;
use crate::search::kind_cache::KindCache;

const BULK_BYTES: usize = 4 << 20;
const BULK_ACTIONS: usize = 1000;

#[derive(Default)]
pub(super) struct Index {
    /// Changes when somebody deletes or replaces the index.
    uuid: String,
    caches: BTreeMap<CacheKey, IndexedCache>,
    /// The sources that were kept when the documents of all others were last deleted.
    kept_sources: Option<Vec<String>>,
}

impl Index {
    pub async fn catch_up(&mut self, server: &Server, caches: &[Arc<KindCache>]) -> Result<()> {
        let uuid = server.ensure_index().await?;
        if uuid != self.uuid {
            *self = Self { uuid, ..Self::default() };
        }
        self.caches.retain(|_, indexed| caches.iter().any(|cache| Arc::ptr_eq(cache, &indexed.cache)));
        for cache in caches {
            let Some(revision) = cache.revision() else { continue };
            let indexed = self.caches.entry(cache.source.clone()).or_insert_with(|| IndexedCache::new(cache.clone()));
            indexed.catch_up(server, revision).await?;
        }
        let sources: Vec<String> = caches.iter().map(|cache| source_field(&cache.source)).collect();
        if self.kept_sources.as_ref() != Some(&sources) {
            server.delete_where(json!({"bool": {"must_not": {"terms": {"source": sources}}}})).await?;
            self.kept_sources = Some(sources);
        }
        Ok(())
    }
}

/// A document's `source`, which says what cache the document comes from.
fn source_field(CacheKey { cluster, selector }: &CacheKey) -> String {
    format!("{cluster} {} {} {}", selector.api_version, selector.kind, selector.namespace)
}

/// What the index is known to hold of one cache.
struct IndexedCache {
    cache: Arc<KindCache>,
    source: String,
    /// Goes on each document that is written from now on, so that those from before can be found and deleted.
    pass: String,
    /// Each document's resource version, by its id. `None` while a write or a deletion is not confirmed.
    versions: HashMap<Digest, Option<u64>>,
    /// The cache's revision at the last catching up that finished.
    revision: Option<u64>,
}

/// One action of a `_bulk` request, on the document with this id.
enum Action {
    Write(Digest, Arc<Item>),
    Delete(Digest),
}

impl IndexedCache {
    fn new(cache: Arc<KindCache>) -> Self {
        Self {
            source: source_field(&cache.source),
            cache,
            pass: jiff::Timestamp::now().to_string(),
            versions: HashMap::new(),
            revision: None,
        }
    }

    /// `revision` was read before the cache's items are, so a change in between is caught up with the next time.
    async fn catch_up(&mut self, server: &Server, revision: u64) -> Result<()> {
        if self.revision == Some(revision) {
            return Ok(());
        }
        let mut pending = self.differences();
        while !pending.is_empty() {
            self.send_batch(server, &mut pending).await?;
        }
        if self.revision.is_none() {
            let from_earlier_passes = json!({"bool": {
                "filter": {"term": {"source": self.source}},
                "must_not": {"term": {"pass": self.pass}},
            }});
            server.delete_where(from_earlier_passes).await?;
        }
        self.revision = Some(revision);
        Ok(())
    }

    fn differences(&self) -> Vec<Action> {
        let cached: HashMap<Digest, Arc<Item>> =
            self.cache.items().into_iter().map(|item| (self.document_id(&item), item)).collect();
        let mut actions = Vec::new();
        for (id, item) in &cached {
            if self.versions.get(id) != Some(&Some(item.version)) {
                actions.push(Action::Write(*id, item.clone()));
            }
        }
        for id in self.versions.keys() {
            if !cached.contains_key(id) {
                actions.push(Action::Delete(*id));
            }
        }
        actions
    }

    /// Takes as many actions from the end of `pending` as fit in one request.
    async fn send_batch(&mut self, server: &Server, pending: &mut Vec<Action>) -> Result<()> {
        let mut body = String::new();
        let mut batch = Vec::new();
        while body.len() < BULK_BYTES
            && batch.len() < BULK_ACTIONS
            && let Some(action) = pending.pop()
        {
            body += &match &action {
                Action::Write(id, item) => format!("{}\n{}\n", json!({"index": {"_id": id}}), self.document(item)),
                Action::Delete(id) => format!("{}\n", json!({"delete": {"_id": id}})),
            };
            let (Action::Write(id, _) | Action::Delete(id)) = &action;
            self.versions.insert(*id, None);
            batch.push(action);
        }
        server.bulk(body).await?;
        for action in batch {
            match action {
                Action::Write(id, item) => self.versions.insert(id, Some(item.version)),
                Action::Delete(id) => self.versions.remove(&id),
            };
        }
        Ok(())
    }

    fn document_id(&self, item: &Item) -> Digest {
        Digest::of(&(&self.source, &item.namespace, &item.name))
    }

    fn document(&self, item: &Item) -> Value {
        let CacheKey { cluster, selector } = &self.cache.source;
        let object = item.object();
        let words: Vec<_> = strings(&object).into_iter().map(|(_, value)| value).collect();
        json!({
            "cluster": cluster,
            "apiVersion": selector.api_version,
            "kind": selector.kind,
            "namespace": item.namespace,
            "name": item.name,
            "created": item.created,
            "status": item.status,
            "node": item.node,
            "images": item.images,
            "labels": item.labels,
            "text": words.join("\n"),
            "object": object,
            "source": self.source,
            "pass": self.pass,
        })
    }
}
