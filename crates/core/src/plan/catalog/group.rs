//! [`Group`]: one rollout's templates at one revision, and the version that they make on a cluster.
//!
//! A freeze can put every template into one rollout. So a group is made by editing the last one, and the two share the
//! rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use super::claim::Claimed;
use super::fingerprint::{common_fingerprint, fingerprint, release_fingerprint};
use crate::api::checkpoint::{PinnedRevision, Version};
use crate::api::cluster::Cluster;
use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::ReleaseId;
use crate::digest::Digest;
use crate::map::{self, Map};

use crate::plan::engine::Ref;

/// Each change to a varying template adds versions to remember, so there must be an end.
const REMEMBERED_VERSIONS: usize = 64;

/// The new template for each key. `None` removes it.
pub type Edits<'a> = BTreeMap<&'a BindingKey, Option<&'a Arc<Claimed>>>;

#[derive(Clone, Default)]
pub struct Group {
    templates: Map<BindingKey, Ref<Claimed>>,
    pub identities: imbl::OrdSet<Identity>,
    pub releases: BTreeSet<ReleaseId>,
    /// The templates whose fingerprints can differ between clusters.
    varying: Map<BindingKey, Ref<Claimed>>,
    /// The other templates' fingerprints.
    common: Arc<CommonFingerprints>,
    /// Those before the last edit. The catalog turns to an earlier revision and back, which undoes and redoes one.
    previous_common: Arc<CommonFingerprints>,
}

#[derive(Default)]
struct CommonFingerprints {
    sorted: Vec<Digest>,
    /// The versions that have been made of these, by the digest of the varying fingerprints that were added.
    versions: Mutex<HashMap<Digest, String>>,
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        map::changes(&self.templates, &other.templates).next().is_none()
    }
}

impl Group {
    /// In order of key.
    pub fn templates(&self) -> impl Iterator<Item = &Arc<Claimed>> {
        self.templates.values().map(|claimed| &claimed.0)
    }

    pub fn len(&self) -> usize {
        self.templates.len()
    }

    pub fn is_empty(&self) -> bool {
        self.templates.is_empty()
    }

    pub fn has(&self, key: &BindingKey) -> bool {
        self.templates.contains_key(key)
    }

    /// The templates that `other` lacks, or has another version of.
    pub fn differing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Claimed>> {
        map::changes(&other.templates, &self.templates).filter_map(|(_, own)| Some(&own?.0))
    }

    pub fn edited(&self, edits: Edits) -> Self {
        let mut group = self.clone();
        let mut gone = Vec::new();
        let mut came = Vec::new();
        for (key, claimed) in edits {
            gone.extend(self.templates.get(key).and_then(|old| common_fingerprint(old)));
            came.extend(claimed.and_then(|new| common_fingerprint(new)));
            group.set(key, claimed);
        }
        group.releases = group.varying.values().filter_map(|claimed| claimed.release.clone()).collect();
        gone.sort();
        came.sort();
        if gone != came {
            group.common = self.common_after(gone, came);
            group.previous_common = self.common.clone();
        }
        group
    }

    fn set(&mut self, key: &BindingKey, claimed: Option<&Arc<Claimed>>) {
        map::set(&mut self.templates, key, claimed.map(Ref::to));
        map::set(&mut self.varying, key, claimed.filter(|new| common_fingerprint(new).is_none()).map(Ref::to));
        let first_variant = self.templates.get_next(&BindingKey::first_of(&key.identity));
        if first_variant.is_some_and(|(first, _)| first.identity == key.identity) {
            self.identities.insert(key.identity.clone());
        } else {
            self.identities.remove(&key.identity);
        }
    }

    /// Both lists are sorted. Variants can have equal fingerprints, so each in `gone` takes away just one.
    fn common_after(&self, gone: Vec<Digest>, came: Vec<Digest>) -> Arc<CommonFingerprints> {
        let mut sorted = Vec::with_capacity(self.common.sorted.len() + came.len());
        let mut gone = gone.iter().peekable();
        sorted.extend(self.common.sorted.iter().filter(|print| gone.next_if_eq(print).is_none()));
        sorted.extend(came);
        sorted.sort();
        if sorted == self.previous_common.sorted {
            return self.previous_common.clone();
        }
        Arc::new(CommonFingerprints { sorted, versions: Mutex::default() })
    }

    /// The commit is left empty. The version does not depend on placement, so that a cluster has one to fail over to
    /// before it has any copy.
    pub fn version(&self, cluster: &Cluster) -> Version {
        let mut prints = Vec::new();
        let mut of_releases = BTreeSet::new();
        for claimed in self.varying.values() {
            match release_fingerprint(claimed, cluster) {
                Some(print) => of_releases.extend([print]),
                None => prints.extend(fingerprint(claimed, cluster)),
            }
        }
        prints.extend(of_releases);
        let mut known = self.common.versions.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= REMEMBERED_VERSIONS {
            known.clear();
        }
        let digest = known.entry(Digest::of_hashed(&prints)).or_insert_with(|| {
            prints.extend(&self.common.sorted);
            prints.sort();
            Digest::of_list(&prints).short()
        });
        let revision = PinnedRevision { commit: String::new(), charts: self.remote_charts(cluster) };
        Version { digest: digest.clone(), revision }
    }

    /// The version that each release from a chart repository resolved to.
    fn remote_charts(&self, cluster: &Cluster) -> BTreeMap<String, String> {
        let mut charts = BTreeMap::new();
        for part in self.varying.values().filter_map(|claimed| claimed.template.part.as_ref()) {
            if part.release.folder.is_none()
                && let Some(render) = part.render_on(&cluster.name).and_then(|render| render.done())
            {
                charts.insert(part.release.name(), render.chart.version.clone());
            }
        }
        charts
    }
}
