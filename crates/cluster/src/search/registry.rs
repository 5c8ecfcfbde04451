//! Keeping the caches, their watches and the OpenSearch indexers in line with the repository's ResourceRegistries.
//!
//! A cache that a new revision still selects keeps its content and its watch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flotilla_core::api::cluster::Apis;
use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::kinds;
use flotilla_core::api::registry::{KindSelector, OpenSearch, RegistrySpec};
use flotilla_core::desired::Desired;
use flotilla_system::tasks::Background;

use super::key::CacheKey;
use super::kind_cache::{KindCache, Shared};
use super::opensearch::Indexer;
use crate::applier::Report;
use crate::client::{Access, Api, WatchEvent, collection_path};

/// In MiB.
pub const DEFAULT_MEMORY: u32 = 1024;

pub struct Search {
    access: Arc<Access>,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    caches: BTreeMap<CacheKey, CacheSlot>,
    indexers: BTreeMap<OpenSearch, Indexer>,
    /// The revision that the caches and indexers were set up for.
    desired: Arc<Desired>,
}

struct CacheSlot {
    cache: Arc<KindCache>,
    /// `None` until the member's discovery says whether it serves the kind.
    feed: Option<Feed>,
}

/// Where a cache is filled from.
struct Feed {
    api: Arc<Api>,
    collection: Collection,
    _watch: Option<Background>,
}

#[derive(PartialEq)]
enum Collection {
    At(String),
    NotServed,
}

impl Search {
    pub fn new(access: Arc<Access>, mebibytes: u32) -> Self {
        let shared = Arc::new(Shared { size_limit: (mebibytes as usize) << 20, ..Shared::default() });
        Self { access, shared, state: Mutex::default() }
    }

    /// Starts and stops watches. `member` gives a cluster's client and latest report.
    ///
    /// Call this with a revision before the members get it, so that its decrypted values are hidden from the start.
    pub fn follow<'a>(&self, desired: &Arc<Desired>, member: impl Fn(&str) -> Option<(&'a Arc<Api>, &'a Report)>) {
        let mut state = self.state();
        let is_used = !desired.registries.is_empty() || !state.desired.registries.is_empty();
        if is_used && !Arc::ptr_eq(&state.desired, desired) {
            self.hide_values_of(desired);
            self.select_caches(&mut state, desired);
            self.assign_indexers(&mut state, desired);
            state.desired = desired.clone();
        }
        for (key, slot) in &mut state.caches {
            if let Some((api, report)) = member(&key.cluster) {
                slot.follow_member(api, report);
            }
        }
    }

    pub fn caches(&self) -> Vec<Arc<KindCache>> {
        self.state().caches.values().map(|slot| slot.cache.clone()).collect()
    }

    /// What is wrong with the registries themselves, and with their backends.
    pub fn troubles(&self) -> Vec<String> {
        let state = self.state();
        let mut may_be_served: BTreeMap<&KindSelector, bool> = BTreeMap::new();
        for (key, slot) in &state.caches {
            let is_lacking = slot.feed.as_ref().is_some_and(|feed| feed.collection == Collection::NotServed);
            *may_be_served.entry(&key.selector).or_default() |= !is_lacking;
        }
        let mut troubles = Vec::new();
        for (selector, may_be_served) in may_be_served {
            if !may_be_served {
                troubles.push(format!("no member serves {} {}", selector.api_version, selector.kind));
            }
        }
        troubles.extend(state.indexers.values().filter_map(Indexer::trouble));
        troubles
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hide_values_of(&self, desired: &Desired) {
        let mut hidden = self.shared.hidden.write().unwrap_or_else(PoisonError::into_inner);
        for template in &desired.templates {
            hidden.absorb(&template.vault);
        }
        for release in &desired.releases {
            hidden.absorb(&release.template.vault);
        }
    }

    fn select_caches(&self, state: &mut State, desired: &Desired) {
        let mut earlier = std::mem::take(&mut state.caches);
        for registry in &desired.registries {
            for key in selected_by(&registry.spec, desired) {
                if state.caches.contains_key(&key) {
                    continue;
                }
                let slot = earlier.remove(&key).unwrap_or_else(|| CacheSlot {
                    cache: Arc::new(KindCache::new(key.clone(), self.shared.clone())),
                    feed: None,
                });
                state.caches.insert(key, slot);
            }
        }
    }

    /// Runs one indexer for each OpenSearch server, and gives it the caches of the registries that name that server.
    fn assign_indexers(&self, state: &mut State, desired: &Desired) {
        let mut keys_by_backend: BTreeMap<&OpenSearch, BTreeSet<CacheKey>> = BTreeMap::new();
        for registry in &desired.registries {
            let Some(named) = &registry.spec.backend_store.open_search else { continue };
            // Two indexers on one server would each delete the other's documents.
            let backend = keys_by_backend.keys().copied().find(|other| share_a_server(named, other)).unwrap_or(named);
            keys_by_backend.entry(backend).or_default().extend(selected_by(&registry.spec, desired));
        }
        state.indexers.retain(|backend, _| keys_by_backend.contains_key(backend));
        for (backend, keys) in keys_by_backend {
            let caches = keys.iter().map(|key| state.caches[key].cache.clone()).collect();
            let start = || Indexer::start(backend.clone(), self.access.clone(), self.shared.changes.subscribe());
            state.indexers.entry(backend.clone()).or_insert_with(start).set_caches(caches);
        }
    }
}

impl CacheSlot {
    /// Starts a new watch if the member's client, or the path of the kind, is not the one being watched.
    fn follow_member(&mut self, api: &Arc<Api>, report: &Report) {
        self.cache.set_lost(report.probes.as_ref().is_some_and(|probes| probes.failure.is_some()));
        let Some(apis) = &report.apis else { return };
        let Some(collection) = find_collection(apis, &self.cache.source.selector) else { return };
        if let Some(feed) = &self.feed
            && Arc::ptr_eq(&feed.api, api)
            && feed.collection == collection
        {
            return;
        }
        let watch = match &collection {
            Collection::At(path) => Some(self.cache.clone().fill_from(api.clone(), path)),
            Collection::NotServed => {
                self.cache.apply(WatchEvent::Listed(Vec::new(), 0));
                None
            }
        };
        self.feed = Some(Feed { api: api.clone(), collection, _watch: watch });
    }
}

fn selected_by(spec: &RegistrySpec, desired: &Desired) -> Vec<CacheKey> {
    let mut keys = Vec::new();
    for cluster in desired.clusters.iter().filter(|cluster| spec.target_cluster.matches(cluster)) {
        for selector in &spec.resource_selectors {
            keys.push(CacheKey { cluster: cluster.name.clone(), selector: selector.clone() });
        }
    }
    keys
}

fn share_a_server(one: &OpenSearch, other: &OpenSearch) -> bool {
    let normalised = |address: &String| address.trim_end_matches('/').to_lowercase();
    one.addresses.iter().any(|ours| other.addresses.iter().any(|theirs| normalised(ours) == normalised(theirs)))
}

/// `None` if it is not known whether the member serves the kind.
fn find_collection(apis: &Apis, selector: &KindSelector) -> Option<Collection> {
    apis.serves(&selector.api_version, &selector.kind)?;
    let resource = apis
        .api_enablements
        .iter()
        .filter(|api| api.group_version == selector.api_version)
        .flat_map(|api| &api.resources)
        .find(|resource| resource.kind == selector.kind);
    let Some(resource) = resource else { return Some(Collection::NotServed) };
    // A member reports the scope of custom kinds only.
    let built_in_scope = kinds::is_namespaced(&GroupKind::new(&selector.api_version, &selector.kind));
    let is_namespaced = resource.namespaced.or(built_in_scope) == Some(true);
    let namespace = if is_namespaced { selector.namespace.as_str() } else { "" };
    Some(Collection::At(collection_path(&selector.api_version, &resource.name, namespace)))
}
