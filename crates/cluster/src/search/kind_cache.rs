//! The cached objects of one kind on one member, and the watch that keeps them.
//!
//! All caches share one memory limit. An object that does not fit is left out, and the cache says so.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use flotilla_core::vault::Vault;
use flotilla_system::tasks::Background;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::item::Item;
use super::key::CacheKey;
use crate::client::{Api, WatchEvent, follow};

/// What all caches share. Sizes are in bytes.
#[derive(Default)]
pub(super) struct Shared {
    /// Every value that the fleet decrypts.
    pub hidden: RwLock<Vault>,
    /// Signals a change in any cache.
    pub changes: watch::Sender<()>,
    pub size: AtomicUsize,
    /// The size of the objects that were read and are in no cache yet. A list is read whole before it is cached.
    pub arriving: AtomicUsize,
    /// Applies to `size` and to `arriving` separately.
    pub size_limit: usize,
}

pub struct KindCache {
    pub source: CacheKey,
    shared: Arc<Shared>,
    content: Mutex<Content>,
    /// This cache's part of [`Shared::arriving`].
    arriving: AtomicUsize,
}

#[derive(Default)]
struct Content {
    /// By namespace and name.
    items: BTreeMap<(Box<str>, Box<str>), Arc<Item>>,
    size: usize,
    /// Rises with each change. `None` until the first list.
    revision: Option<u64>,
    watch_failure: Option<String>,
    /// Objects were left out for lack of room.
    is_incomplete: bool,
    /// The member fails its probes.
    is_lost: bool,
}

impl KindCache {
    pub(super) fn new(source: CacheKey, shared: Arc<Shared>) -> Self {
        Self { source, shared, content: Mutex::default(), arriving: AtomicUsize::new(0) }
    }

    pub(super) fn items(&self) -> Vec<Arc<Item>> {
        self.content().items.values().cloned().collect()
    }

    pub(super) fn revision(&self) -> Option<u64> {
        self.content().revision
    }

    pub(super) fn set_lost(&self, is_lost: bool) {
        self.content().is_lost = is_lost;
    }

    /// Whether the objects may have changed since they were read.
    pub(super) fn is_stale(&self) -> bool {
        let content = self.content();
        content.is_lost || content.watch_failure.is_some()
    }

    /// Why the cache may lack objects that the member has.
    pub(super) fn gap(&self) -> Option<String> {
        let content = self.content();
        let kind = &self.source.selector.kind;
        if content.is_lost {
            Some("it does not answer".into())
        } else if let Some(failure) = &content.watch_failure {
            Some(format!("cannot watch {kind}: {failure}"))
        } else if content.revision.is_none() {
            Some(format!("{kind} has not been read yet"))
        } else if content.is_incomplete {
            Some(format!("some of {kind} is left out; raise --search-memory"))
        } else {
            None
        }
    }

    /// Keeps the cache equal to a member's collection, until the returned task is dropped.
    pub(super) fn fill_from(self: Arc<Self>, api: Arc<Api>, collection: &str) -> Background {
        let (sender, mut events) = mpsc::channel(256);
        let cache = self.clone();
        let watch = follow(api, format!("{collection}?"), move |object| cache.item_of(object), sender, |event| event);
        Background::spawn(async move {
            let _watch = watch;
            while let Some(event) = events.recv().await {
                self.apply(event);
            }
        })
    }

    pub(super) fn apply(&self, event: WatchEvent<Item>) {
        self.release_room();
        let mut content = self.content();
        let size_before = content.size;
        let size_of_others = self.shared.size.load(Ordering::Relaxed).saturating_sub(size_before);
        let room = self.shared.size_limit.saturating_sub(size_of_others);
        match event {
            WatchEvent::Failed(error) => {
                content.watch_failure = Some(error.message);
                return;
            }
            WatchEvent::Listed(items, _) => {
                *content = Content { revision: content.revision, is_lost: content.is_lost, ..Content::default() };
                for item in items {
                    content.put(item, room);
                }
            }
            WatchEvent::Put(item) => content.put(item, room),
            WatchEvent::Gone(item) => content.remove(&item),
        }
        content.revision = Some(content.revision.unwrap_or(0) + 1);
        self.shared.size.fetch_add(content.size, Ordering::Relaxed);
        self.shared.size.fetch_sub(size_before, Ordering::Relaxed);
        self.shared.changes.send_replace(());
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn item_of(&self, mut object: Value) -> Item {
        // A list's items do not say what they are.
        object["apiVersion"] = self.source.selector.api_version.as_str().into();
        object["kind"] = self.source.selector.kind.as_str().into();
        let hidden = self.shared.hidden.read().unwrap_or_else(PoisonError::into_inner);
        self.reserve_room(Item::new(object, &hidden))
    }

    /// Counts an item as arriving, or empties it if too much is arriving already.
    fn reserve_room(&self, item: Item) -> Item {
        if self.shared.arriving.load(Ordering::Relaxed) > self.shared.size_limit {
            return item.emptied();
        }
        self.shared.arriving.fetch_add(item.size(), Ordering::Relaxed);
        self.arriving.fetch_add(item.size(), Ordering::Relaxed);
        item
    }

    fn release_room(&self) {
        let reserved = self.arriving.swap(0, Ordering::Relaxed);
        self.shared.arriving.fetch_sub(reserved, Ordering::Relaxed);
    }
}

impl Drop for KindCache {
    fn drop(&mut self) {
        self.release_room();
        self.shared.size.fetch_sub(self.content().size, Ordering::Relaxed);
    }
}

impl Content {
    fn remove(&mut self, item: &Item) {
        if let Some(removed) = self.items.remove(&(item.namespace.clone(), item.name.clone())) {
            self.size -= removed.size();
        }
    }

    /// `room` is the size that the whole content may reach.
    fn put(&mut self, item: Item, room: usize) {
        self.remove(&item);
        if item.is_emptied() || self.size + item.size() > room {
            self.is_incomplete = true;
            return;
        }
        self.size += item.size();
        self.items.insert((item.namespace.clone(), item.name.clone()), Arc::new(item));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use flotilla_core::api::registry::KindSelector;

    #[test]
    fn a_full_cache_says_what_it_lacks_and_gives_back_its_room() {
        let item = |name: &str| Item::new(json!({"metadata": {"name": name}}), &Vault::default());
        let shared = Arc::new(Shared { size_limit: item("a").size() * 2, ..Shared::default() });
        let selector = KindSelector { api_version: "v1".into(), kind: "Pod".into(), namespace: String::new() };
        let cache = KindCache::new(CacheKey { cluster: "eu".into(), selector }, shared.clone());
        cache.apply(WatchEvent::Listed(vec![item("a"), item("b")], 0));
        cache.apply(WatchEvent::Put(item("b")));
        assert_eq!((cache.items().len(), cache.gap()), (2, None));
        cache.apply(WatchEvent::Put(item("c")));
        assert!(cache.items().len() == 2 && cache.gap().unwrap().contains("--search-memory"));
        assert_eq!(
            ["d", "e", "f", "g"].map(|name| cache.reserve_room(item(name)).json.is_empty()),
            [false, false, false, true]
        );
        drop(cache);
        assert_eq!(shared.size.load(Ordering::Relaxed), 0);
    }
}
