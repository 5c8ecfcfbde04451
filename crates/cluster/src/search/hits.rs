//! Looking through the caches. Takes a filter, and returns the objects that pass it and what may be missing from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_core::api::identity::group_of;

use super::item::Item;
use super::key::CacheKey;
use super::kind_cache::KindCache;

pub struct Hit {
    pub cache: Arc<KindCache>,
    pub item: Arc<Item>,
    /// The object may have changed since it was read.
    pub is_stale: bool,
}

/// Hits are sorted by these fields in this order. The version is left out, as two versions show the same object.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HitKey<'a> {
    kind: &'a str,
    group: &'a str,
    namespace: &'a str,
    name: &'a str,
    cluster: &'a str,
}

impl Hit {
    fn key(&self) -> HitKey<'_> {
        let CacheKey { cluster, selector } = &self.cache.source;
        HitKey {
            kind: &selector.kind,
            group: group_of(&selector.api_version),
            namespace: &self.item.namespace,
            name: &self.item.name,
            cluster,
        }
    }
}

/// The objects that `admits` takes, sorted and each once, and the reasons why some may be missing.
///
/// `admits` is first asked without an item, whether anything in a cache could match.
pub fn find(caches: &[Arc<KindCache>], admits: impl Fn(&CacheKey, Option<&Item>) -> bool) -> (Vec<Hit>, Vec<String>) {
    let mut hits = Vec::new();
    let mut gaps = BTreeSet::new();
    for cache in caches {
        if !admits(&cache.source, None) {
            continue;
        }
        let items = cache.items();
        let is_stale = cache.is_stale();
        for item in items {
            if admits(&cache.source, Some(&item)) {
                hits.push(Hit { cache: cache.clone(), item, is_stale });
            }
        }
        if let Some(gap) = cache.gap() {
            gaps.insert(format!("{}: {gap}", cache.source.cluster));
        }
    }
    hits.sort_by(|a, b| a.key().cmp(&b.key()));
    hits.dedup_by(|a, b| a.key() == b.key());
    (hits, gaps.into_iter().collect())
}
