//! A rollout's version on one cluster: a digest of its templates as that cluster gets them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;

use crate::api::checkpoint::{PinnedRevision, Version};
use crate::api::cluster::Cluster;
use crate::api::ids::ReleaseId;
use crate::api::variables::{self, Variables};
use crate::desired::Template;
use crate::digest::Digest;
use crate::json::map_at;
use crate::plan::catalog::claim::{Claimed, Fingerprints};
use crate::plan::render::basics::Basics;
use crate::plan::render::overrides::{self, Log};

/// One rollout's templates at one revision.
pub struct Group {
    /// In order of key.
    pub members: Vec<Arc<Claimed>>,
    pub releases: BTreeSet<ReleaseId>,
    /// The last cluster's fingerprints and their digest. The next cluster's are mostly the same.
    last: RefCell<Option<(Vec<Digest>, String)>>,
}

impl Group {
    pub fn new(members: Vec<Arc<Claimed>>) -> Self {
        let releases = members.iter().filter_map(|claimed| claimed.release.clone()).collect();
        Self { members, releases, last: RefCell::default() }
    }

    /// The commit is left empty. The version does not depend on placement, so that a cluster has one to fail over to
    /// before it has any copy.
    pub fn version(&self, cluster: &Cluster) -> Version {
        let prints: Vec<_> = self.members.iter().filter_map(|claimed| fingerprint(claimed, cluster)).collect();
        let mut last = self.last.borrow_mut();
        last.take_if(|(known, _)| *known != prints);
        let (_, digest) = last.get_or_insert_with(|| {
            let mut sorted = prints.clone();
            sorted.sort();
            (prints, Digest::of(&sorted).short())
        });
        let revision = PinnedRevision { commit: String::new(), charts: self.remote_charts(cluster) };
        Version { digest: digest.clone(), revision }
    }

    /// The version that each release from a chart repository resolved to.
    fn remote_charts(&self, cluster: &Cluster) -> BTreeMap<String, String> {
        let mut charts = BTreeMap::new();
        if self.releases.is_empty() {
            return charts;
        }
        for part in self.members.iter().filter_map(|claimed| claimed.template.part.as_ref()) {
            if part.release.folder.is_none()
                && let Some(render) = part.render_on(&cluster.name).and_then(|render| render.done())
            {
                charts.insert(part.release.name(), render.chart.version.clone());
            }
        }
        charts
    }
}

/// Of the overridden object without its count, since scaling is not staged. `None` if its chart does not render it
/// for the cluster.
pub fn fingerprint(claimed: &Claimed, cluster: &Cluster) -> Option<Digest> {
    let template = claimed.template.template_for_cluster(&cluster.name)?;
    let known = claimed.fingerprints.0.get_or_init(|| {
        let varies =
            claimed.release.is_some() || !claimed.overrides.is_empty() || variables::is_opted_in(&template.object);
        if varies {
            return Box::new(Fingerprints::ByCluster(Mutex::default()));
        }
        Box::new(Fingerprints::Everywhere(new_fingerprint(claimed, template, cluster)))
    });
    match &**known {
        Fingerprints::Everywhere(fingerprint) => Some(*fingerprint),
        Fingerprints::ByCluster(known) => {
            let key = Digest::of_hashed(Basics::of(claimed, template, cluster));
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            Some(*known.entry(key).or_insert_with(|| new_fingerprint(claimed, template, cluster)))
        }
    }
}

fn new_fingerprint(claimed: &Claimed, template: &Template, cluster: &Cluster) -> Digest {
    let mut object = template.object.parse();
    let is_expanded = !variables::is_opted_in(&object) || Variables::of(cluster).expand(&mut object).is_ok();
    if let Some(count) = object.pointer_mut("/spec/replicas") {
        *count = Value::Null;
    }
    map_at(&mut object, &["metadata", "labels"]);
    map_at(&mut object, &["metadata", "annotations"]);
    let is_overridden =
        overrides::apply(&mut object, &claimed.override_policies(), cluster, &mut Log::default()).is_ok();
    // Members store the versions that are made of these, so the tuple is format.
    Digest::of(&(object, is_expanded, is_overridden))
}
