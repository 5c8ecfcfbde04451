//! What a member is and what it serves: its identity, its version, and the path of each kind.
//!
//! Each run takes the result of the one before. A group that fails to answer is unknown, and keeps the kinds that it
//! last had, so an outage of an aggregated API never looks like the removal of its kinds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::api::cluster::{ApiEnablement, ApiResource, Apis, Scale};
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::kinds;
use flotilla_core::json::text;
use k8s_openapi::api::core::v1::Namespace;

use super::api::Api;
use super::call::Call;
use super::catalogue::{Catalogue, Resource};
use super::error::ApiError;
use super::paths::{collection_path, encode};

/// The uid of `kube-system`, which is the same by whatever address or context the cluster is reached.
pub async fn physical_id(api: &Api) -> Result<String, ApiError> {
    let namespace: Namespace = api.typed(Call::get("/api/v1/namespaces/kube-system")).await?;
    namespace.metadata.uid.ok_or_else(|| ApiError::unanswered("kube-system has no uid"))
}

/// One version of one kind on one member.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub api_version: String,
    pub plural: String,
    pub namespaced: bool,
    has_scale: bool,
    /// The fields behind a custom kind's scale subresource.
    scale: Option<Scale>,
}

impl Served {
    pub fn collection(&self, namespace: &str) -> String {
        collection_path(&self.api_version, &self.plural, namespace)
    }

    pub fn path(&self, identity: &Identity) -> String {
        format!("{}/{}", self.collection(&identity.namespace), encode(&identity.name))
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Discovery {
    /// The preferred version comes first.
    kinds: BTreeMap<GroupKind, Vec<Served>>,
    /// The groups that failed to answer.
    unknown: BTreeSet<String>,
    pub version: String,
    /// Empty if Flotilla may not read `kube-system`.
    pub physical_id: String,
    /// The same kinds, in the form of a Cluster's status.
    pub apis: Arc<Apis>,
}

impl Discovery {
    pub fn versions(&self, kind: &GroupKind) -> &[Served] {
        self.kinds.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn exactly(&self, kind: &GroupKind, api_version: &str) -> Option<&Served> {
        self.versions(kind).iter().find(|served| served.api_version == api_version)
    }

    /// The kind in `api_version`, or else in the version that the member prefers.
    pub fn preferring(&self, kind: &GroupKind, api_version: &str) -> Option<&Served> {
        self.exactly(kind, api_version).or_else(|| self.versions(kind).first())
    }

    pub fn namespaced_kinds(&self) -> impl Iterator<Item = &GroupKind> {
        self.kinds.iter().filter(|(_, versions)| versions.iter().any(|served| served.namespaced)).map(|(kind, _)| kind)
    }

    pub fn is_unknown(&self, kind: &GroupKind) -> bool {
        self.unknown.contains(&*kind.group)
    }

    pub async fn run(api: &Api, earlier: &Self) -> Result<Self, ApiError> {
        let (catalogue, version) = tokio::try_join!(Catalogue::read(api), api.json(Call::get("/version")))?;
        let physical_id = match physical_id(api).await {
            Ok(id) => id,
            Err(ApiError { code: 403, .. }) => String::new(),
            Err(error) => return Err(error),
        };
        let mut found = Self {
            kinds: by_kind(catalogue.resources),
            unknown: catalogue.unknown,
            version: text(&version["gitVersion"]).into(),
            physical_id,
            apis: Arc::default(),
        };
        if !found.kinds.contains_key(&GroupKind::new("v1", "ConfigMap")) {
            return Err(ApiError::unanswered("its discovery lacks the core API"));
        }
        for (kind, versions) in &earlier.kinds {
            if found.is_unknown(kind) {
                found.kinds.entry(kind.clone()).or_insert_with(|| versions.clone());
            }
        }
        found.read_scales(api, earlier).await?;
        found.apis = Arc::new(found.summary());
        Ok(found)
    }

    /// Discovery says that a custom kind scales. Only the CRD says by which fields, and that is read once.
    async fn read_scales(&mut self, api: &Api, earlier: &Self) -> Result<(), ApiError> {
        for (kind, versions) in &mut self.kinds {
            if is_built_in(kind) {
                continue;
            }
            for served in versions {
                if !served.has_scale {
                    continue;
                }
                served.scale = match earlier.exactly(kind, &served.api_version) {
                    Some(known) if known.has_scale => known.scale.clone(),
                    _ => read_scale(api, kind, served).await?,
                };
            }
        }
        Ok(())
    }

    fn summary(&self) -> Apis {
        let mut by_version: BTreeMap<&str, Vec<ApiResource>> = BTreeMap::new();
        for (kind, versions) in &self.kinds {
            for served in versions {
                by_version.entry(&served.api_version).or_default().push(ApiResource {
                    name: served.plural.clone(),
                    kind: kind.kind.to_string(),
                    namespaced: if is_built_in(kind) { None } else { Some(served.namespaced) },
                    scale: served.scale.clone(),
                });
            }
        }
        let api_enablements = by_version
            .into_iter()
            .map(|(api_version, resources)| ApiEnablement { group_version: api_version.into(), resources })
            .collect();
        Apis { api_enablements, unknown_api_groups: self.unknown.iter().cloned().collect() }
    }
}

fn is_built_in(kind: &GroupKind) -> bool {
    kinds::is_namespaced(kind).is_some()
}

fn by_kind(resources: Vec<Resource>) -> BTreeMap<GroupKind, Vec<Served>> {
    let mut kinds: BTreeMap<GroupKind, Vec<Served>> = BTreeMap::new();
    for Resource { api_version, kind, plural, namespaced, has_scale, .. } in resources {
        let versions = kinds.entry(GroupKind::new(&api_version, &kind)).or_default();
        versions.push(Served { api_version, plural: encode(&plural), namespaced, has_scale, scale: None });
    }
    kinds
}

/// `None` if the kind has no CRD, or Flotilla may not read CRDs.
async fn read_scale(api: &Api, kind: &GroupKind, served: &Served) -> Result<Option<Scale>, ApiError> {
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}.{}", served.plural, kind.group);
    let crd = match api.find(&path).await {
        Ok(Some(crd)) => crd,
        Ok(None) | Err(ApiError { code: 403, .. }) => return Ok(None),
        Err(error) => return Err(error),
    };
    let defined = Scale::defined_by(&crd).find(|(api_version, _)| *api_version == served.api_version);
    Ok(defined.and_then(|(_, scale)| scale))
}
