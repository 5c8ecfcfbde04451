//! The cached objects of one kind on one member, and the watch that keeps them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::Source;
use super::item::Item;
use crate::api::masks::Vault;
use crate::member::{Api, Background, Change, follow};

/// What all shelves share.
#[derive(Default)]
pub struct Common {
    pub hidden: RwLock<Vault>,
    pub changes: watch::Sender<()>,
    pub size: AtomicUsize,
    /// Of what has been read and is not shelved yet, which for a list is all of it.
    pub arriving: AtomicUsize,
    pub size_limit: usize,
}

#[derive(Default)]
struct Content {
    items: BTreeMap<(Box<str>, Box<str>), Arc<Item>>,
    size: usize,
    /// Rises with each change. Zero until the first list.
    revision: u64,
    failure: Option<String>,
    /// Objects were left out for lack of room.
    is_short: bool,
    is_lost: bool,
}

pub struct Shelf {
    pub source: Source,
    common: Arc<Common>,
    content: Mutex<Content>,
    arriving: AtomicUsize,
}

impl Shelf {
    pub fn new(source: Source, common: Arc<Common>) -> Self {
        Self { source, common, content: Mutex::default(), arriving: AtomicUsize::new(0) }
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn items(&self) -> Vec<Arc<Item>> {
        self.content().items.values().cloned().collect()
    }

    pub fn revision(&self) -> u64 {
        self.content().revision
    }

    pub fn set_lost(&self, is_lost: bool) {
        self.content().is_lost = is_lost;
    }

    /// Its objects may have changed since they were read.
    pub fn is_stale(&self) -> bool {
        let content = self.content();
        content.is_lost || content.failure.is_some()
    }

    /// Why it may lack objects that the member has.
    pub fn gap(&self) -> Option<String> {
        let (content, kind) = (self.content(), &self.source.selector.kind);
        match &content.failure {
            _ if content.is_lost => Some("it does not answer".into()),
            Some(failure) => Some(format!("cannot watch {kind}: {failure}")),
            None if content.revision == 0 => Some(format!("{kind} has not been read yet")),
            None => content.is_short.then(|| format!("some of {kind} is left out; raise --search-memory")),
        }
    }

    pub fn fill_from(self: Arc<Self>, api: Arc<Api>, collection: &str) -> Background {
        let ((sender, mut changes), shelf) = (mpsc::channel(256), self.clone());
        // A list's items do not say what they are.
        let trim = move |mut object: Value| {
            let selector = &shelf.source.selector;
            (object["apiVersion"], object["kind"]) =
                (selector.api_version.as_str().into(), selector.kind.as_str().into());
            shelf.admit(Item::new(object, &shelf.common.hidden.read().unwrap_or_else(PoisonError::into_inner)))
        };
        let watch = follow(api, format!("{collection}?"), trim, sender, |change| change);
        Background::spawn(async move {
            let _watch = watch;
            while let Some(change) = changes.recv().await {
                self.absorb(change);
            }
        })
    }

    fn admit(&self, item: Item) -> Item {
        if self.common.arriving.load(Ordering::Relaxed) > self.common.size_limit {
            return item.emptied();
        }
        self.common.arriving.fetch_add(item.size(), Ordering::Relaxed);
        self.arriving.fetch_add(item.size(), Ordering::Relaxed);
        item
    }

    fn forget_arrivals(&self) {
        self.common.arriving.fetch_sub(self.arriving.swap(0, Ordering::Relaxed), Ordering::Relaxed);
    }

    pub fn absorb(&self, change: Change<Item>) {
        self.forget_arrivals();
        let mut content = self.content();
        let others = self.common.size.load(Ordering::Relaxed).saturating_sub(content.size);
        let (before, room) = (content.size, self.common.size_limit.saturating_sub(others));
        match change {
            Change::Failed(error) => return content.failure = Some(error.message),
            Change::Listed(all, _) => {
                *content = Content { revision: content.revision, is_lost: content.is_lost, ..Content::default() };
                all.into_iter().for_each(|item| content.put(item, room));
            }
            Change::Put(item) => content.put(item, room),
            Change::Gone(item) => content.remove(&item),
        }
        content.revision += 1;
        self.common.size.fetch_add(content.size, Ordering::Relaxed);
        self.common.size.fetch_sub(before, Ordering::Relaxed);
        self.common.changes.send_replace(());
    }
}

impl Content {
    fn remove(&mut self, item: &Item) {
        self.size -= self.items.remove(&(item.namespace.clone(), item.name.clone())).map_or(0, |old| old.size());
    }

    fn put(&mut self, item: Item, room: usize) {
        self.remove(&item);
        if self.size + item.size() > room || item.json.is_empty() {
            return self.is_short = true;
        }
        self.size += item.size();
        self.items.insert((item.namespace.clone(), item.name.clone()), Arc::new(item));
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.forget_arrivals();
        self.common.size.fetch_sub(self.content().size, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::registry::KindSelector;

    #[test]
    fn a_full_cache_says_what_it_lacks_and_gives_back_its_room() {
        let item = |name: &str| Item::new(json!({"metadata": {"name": name}}), &Vault::default());
        let common = Arc::new(Common { size_limit: item("a").size() * 2, ..Common::default() });
        let selector = KindSelector { api_version: "v1".into(), kind: "Pod".into(), namespace: String::new() };
        let shelf = Shelf::new(Source { cluster: "eu".into(), selector }, common.clone());
        shelf.absorb(Change::Listed(vec![item("a"), item("b")], 0));
        shelf.absorb(Change::Put(item("b")));
        assert_eq!((shelf.items().len(), shelf.gap()), (2, None));
        shelf.absorb(Change::Put(item("c")));
        assert!(shelf.items().len() == 2 && shelf.gap().unwrap().contains("--search-memory"));
        assert_eq!(
            ["d", "e", "f", "g"].map(|name| shelf.admit(item(name)).json.is_empty()),
            [false, false, false, true]
        );
        drop(shelf);
        assert_eq!(common.size.load(Ordering::Relaxed), 0);
    }
}
