//! A cache of the members' objects that ResourceRegistries choose, and its copy in OpenSearch.

mod item;
mod opensearch;
mod query;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use item::Item;
pub use query::Query;
pub use shelf::Shelf;

use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::api::registry::{KindSelector, OpenSearch};
use crate::load::Desired;
use crate::member::{Access, Api, Background, Change, Report, collection_path};
use opensearch::Indexer;
use shelf::Common;

/// In MiB.
pub const DEFAULT_MEMORY: u32 = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub cluster: String,
    pub selector: KindSelector,
}

/// The client and the collection that a shelf is filled from. With no collection, the member lacks the kind.
type Supply = (Arc<Api>, Option<String>, Option<Background>);

#[derive(Default)]
struct Stock {
    shelves: BTreeMap<Source, (Arc<Shelf>, Option<Supply>)>,
    indexers: BTreeMap<OpenSearch, Indexer>,
    /// What the rest was set up for.
    desired: Arc<Desired>,
}

pub struct Search {
    access: Arc<Access>,
    common: Arc<Common>,
    stock: Mutex<Stock>,
}

pub struct Hit {
    pub shelf: Arc<Shelf>,
    pub item: Arc<Item>,
    pub is_stale: bool,
}

impl Hit {
    fn key(&self) -> (&str, &str, &str, &str, &str) {
        let Source { cluster, selector } = &self.shelf.source;
        (
            &selector.kind,
            crate::api::identity::group_of(&selector.api_version),
            &self.item.namespace,
            &self.item.name,
            cluster,
        )
    }
}

impl Search {
    pub fn new(access: Arc<Access>, mebibytes: u32) -> Self {
        let common = Arc::new(Common { size_limit: (mebibytes as usize) << 20, ..Common::default() });
        Self { access, common, stock: Mutex::default() }
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts and stops watches. It must hear of a revision before members do, to know which values to hide.
    pub fn follow<'a>(&self, desired: &Arc<Desired>, member: impl Fn(&str) -> Option<(&'a Arc<Api>, &'a Report)>) {
        let mut stock = self.stock();
        let is_used = !desired.registries.is_empty() || !stock.desired.registries.is_empty();
        if is_used && !Arc::ptr_eq(&stock.desired, desired) {
            self.restock(&mut stock, desired);
        }
        for (source, (shelf, supply)) in &mut stock.shelves {
            let Some((api, report)) = member(&source.cluster) else { continue };
            shelf.set_lost(report.probes.as_ref().is_some_and(|probes| probes.failure.is_some()));
            let Some(collection) = report.apis.as_ref().and_then(|apis| collection(apis, &source.selector)) else {
                continue;
            };
            if supply.as_ref().is_none_or(|(known, path, _)| !Arc::ptr_eq(known, api) || *path != collection) {
                let task = collection.as_ref().map(|path| shelf.clone().fill_from(api.clone(), path));
                task.is_none().then(|| shelf.absorb(Change::Listed(Vec::new(), 0)));
                *supply = Some((api.clone(), collection, task));
            }
        }
    }

    fn restock(&self, stock: &mut Stock, desired: &Arc<Desired>) {
        let releases = desired.releases.iter().map(|release| &release.template);
        let mut hidden = self.common.hidden.write().unwrap_or_else(PoisonError::into_inner);
        desired.templates.iter().chain(releases).for_each(|template| hidden.absorb(&template.vault));
        drop(hidden);
        let (mut old, mut indexed) =
            (std::mem::take(&mut stock.shelves), BTreeMap::<&OpenSearch, BTreeMap<_, _>>::new());
        for spec in desired.registries.iter().map(|registry| &registry.spec) {
            // Two indexers on one server would each sweep away the other's documents.
            let backend = spec.backend_store.open_search.as_ref();
            let backend =
                backend.map(|own| indexed.keys().copied().find(|other| share_a_server(own, other)).unwrap_or(own));
            let mut own = backend.map(|backend| indexed.entry(backend).or_default());
            for cluster in desired.clusters.iter().filter(|cluster| spec.target_cluster.matches(cluster)) {
                for selector in &spec.resource_selectors {
                    let source = Source { cluster: cluster.name.clone(), selector: selector.clone() };
                    let new = || (Arc::new(Shelf::new(source.clone(), self.common.clone())), None);
                    let (shelf, _) =
                        stock.shelves.entry(source.clone()).or_insert_with(|| old.remove(&source).unwrap_or_else(new));
                    own.as_mut().map(|own| own.insert(source, shelf.clone()));
                }
            }
        }
        stock.indexers.retain(|backend, _| indexed.contains_key(backend));
        for (backend, shelves) in indexed {
            let start = || Indexer::start(backend.clone(), self.access.clone(), self.common.changes.subscribe());
            stock.indexers.entry(backend.clone()).or_insert_with(start).cover(shelves.into_values().collect());
        }
        stock.desired = desired.clone();
    }

    pub fn shelves(&self) -> Vec<Arc<Shelf>> {
        self.stock().shelves.values().map(|(shelf, _)| shelf.clone()).collect()
    }

    /// What is wrong with the registries themselves, and with their backends.
    pub fn troubles(&self) -> Vec<String> {
        let (stock, mut is_served) = (self.stock(), BTreeMap::new());
        for (source, (_, supply)) in &stock.shelves {
            *is_served.entry(&source.selector).or_default() |= !matches!(supply, Some((_, None, _)));
        }
        let absent = is_served.into_iter().filter(|(_, is_served): &(_, bool)| !is_served);
        let absent = absent.map(|(selector, _)| format!("no member serves {} {}", selector.api_version, selector.kind));
        absent.chain(stock.indexers.values().filter_map(Indexer::trouble)).collect()
    }
}

fn share_a_server(one: &OpenSearch, other: &OpenSearch) -> bool {
    let plain = |address: &String| address.trim_end_matches('/').to_lowercase();
    one.addresses.iter().any(|address| other.addresses.iter().any(|theirs| plain(address) == plain(theirs)))
}

/// The objects that `admits` takes, in order and each once, and what may be missing from them.
pub fn find(shelves: &[Arc<Shelf>], admits: impl Fn(&Source, Option<&Item>) -> bool) -> (Vec<Hit>, Vec<String>) {
    let (mut hits, mut gaps) = (Vec::new(), BTreeSet::new());
    for shelf in shelves.iter().filter(|shelf| admits(&shelf.source, None)) {
        let (found, is_stale) =
            (shelf.items().into_iter().filter(|item| admits(&shelf.source, Some(item))), shelf.is_stale());
        hits.extend(found.map(|item| Hit { shelf: shelf.clone(), item, is_stale }));
        gaps.extend(shelf.gap().map(|gap| format!("{}: {gap}", shelf.source.cluster)));
    }
    hits.sort_by(|a, b| a.key().cmp(&b.key()));
    hits.dedup_by(|a, b| a.key() == b.key());
    (hits, gaps.into_iter().collect())
}

/// `None` if it is not known whether the member has the kind.
fn collection(apis: &crate::api::cluster::Apis, selector: &KindSelector) -> Option<Option<String>> {
    apis.serves(&selector.api_version, &selector.kind)?;
    let served = apis.api_enablements.iter().filter(|api| api.group_version == selector.api_version);
    Some(served.flat_map(|api| &api.resources).find(|resource| resource.kind == selector.kind).map(|resource| {
        let built_in = kinds::is_namespaced(&GroupKind::new(&selector.api_version, &selector.kind));
        let namespace = if resource.namespaced.or(built_in) == Some(true) { &selector.namespace } else { "" };
        collection_path(&selector.api_version, &resource.name, namespace)
    }))
}
