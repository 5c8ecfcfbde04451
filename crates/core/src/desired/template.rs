//! Templates, which are the objects that are meant for clusters, and the HelmReleases that render some of them.
//!
//! These types refer to each other: a release is itself a template, and a rendered template points to its release.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::chart::{ChartFolder, ClusterRender, ReleaseChange, ValuesFiles};
use super::config::Configured;
use super::manifest::Manifest;
use crate::api::binding::ResourceRef;
use crate::api::identity::{GroupKind, Identity};
use crate::api::object::{Head, Object};
use crate::api::prerequisite::Prerequisite;
use crate::api::release::{ChartVersion, is_release};
use crate::digest::Digest;
use crate::json::map_at;
use crate::paths::is_within;
use crate::problem::Problem;
use crate::vault::Vault;
use crate::yaml::Origin;

#[derive(Clone)]
pub struct Template {
    pub identity: Identity,
    /// The namespace in this object agrees with `identity`.
    pub object: Object,
    pub digest: Digest,
    pub origin: Origin,
    /// The template's file, from the root of `--path`.
    pub file: Arc<str>,
    /// The deepest folder around the file that a propagation policy is confined to.
    pub variant: Arc<str>,
    pub vault: Arc<Vault>,
    /// Set if a HelmRelease rendered the template.
    pub part: Option<ReleaseObject>,
}

impl Template {
    /// `default_namespace` is for a namespaced object that names none. If the scope is not known, the namespace stays
    /// as it is written.
    pub(super) fn new(
        manifest: &Manifest,
        is_namespaced: Option<bool>,
        default_namespace: &str,
        file: Arc<str>,
        variant: Arc<str>,
    ) -> Self {
        let Manifest { mut object, mut digest, origin, vault } = manifest.clone();
        let written = manifest.object.namespace();
        let namespace = match (is_namespaced, written.unwrap_or_default()) {
            (Some(false), _) | (None, "") => None,
            (Some(true), "") => Some(default_namespace),
            (_, named) => Some(named),
        };
        if namespace != written {
            let mut value = object.parse();
            let metadata = map_at(&mut value, &["metadata"]);
            match namespace {
                Some(namespace) => metadata.insert("namespace".into(), namespace.into()),
                None => metadata.remove("namespace"),
            };
            // A release's digest also covers its chart, which the object does not hold.
            digest =
                if is_release(&GroupKind::of(&value)) { Digest::of(&(digest, namespace)) } else { Digest::of(&value) };
            object = Object::as_text(&value);
        }
        Self { identity: Identity::of_head(&object), object, digest, origin, file, variant, vault, part: None }
    }

    /// An object of a chart, which counts as written where its release is.
    pub fn rendered(manifest: &Manifest, is_namespaced: bool, default_namespace: &str, release: &Self) -> Self {
        let template =
            Self::new(manifest, Some(is_namespaced), default_namespace, release.file.clone(), release.variant.clone());
        Self { origin: Origin::at(release.origin.at.clone()), ..template }
    }

    /// For a binding whose template is not known just now.
    pub(crate) fn standing_for(resource: &ResourceRef) -> Self {
        let ResourceRef { api_version, kind, namespace, name } = resource;
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        let manifest = Manifest {
            object: object.into(),
            digest: Digest::default(),
            origin: Origin::default(),
            vault: Arc::default(),
        };
        Self::new(&manifest, None, "", "".into(), "".into())
    }

    pub fn api_version(&self) -> &str {
        self.object.api_version()
    }

    pub fn reference(&self) -> ResourceRef {
        ResourceRef::new(self.api_version(), &self.identity)
    }

    /// Whether the template is in the policy's folder and namespace, so that the policy's selectors apply to it.
    pub(crate) fn is_seen_by<T>(&self, policy: &Configured<T>) -> bool {
        let is_in_namespace =
            policy.identity.namespace.is_empty() || policy.identity.namespace == self.identity.namespace;
        is_in_namespace && is_within(&self.file, &policy.path)
    }

    /// What one cluster's copy is made from. `None` if its chart has not rendered it for that cluster.
    pub fn template_for_cluster(&self, cluster: &str) -> Option<&Self> {
        match &self.part {
            Some(part) => part.cluster_templates.get(cluster)?.as_deref(),
            None => Some(self),
        }
    }

    /// What the template's release depends on, then what the template itself does.
    pub(crate) fn prerequisites(&self) -> impl Iterator<Item = Prerequisite> {
        let release = self.part.iter().map(|part| &part.release.template.object);
        release.chain([&self.object]).flat_map(|object| Prerequisite::all_of(object).unwrap_or_default())
    }

    /// The name of the release that rendered the template. Empty if none did.
    pub fn release_name(&self) -> String {
        self.part.as_ref().map(|part| part.release.name()).unwrap_or_default()
    }
}

pub struct Release {
    /// The HelmRelease itself.
    pub template: Arc<Template>,
    pub folder: Option<Arc<ChartFolder>>,
    pub values_files: ValuesFiles,
}

impl Release {
    /// `namespace/name`, as stamps, inventories and status name it.
    pub fn name(&self) -> String {
        format!("{}/{}", self.template.identity.namespace, self.template.identity.name)
    }
}

/// What ties a template to the release that rendered it.
#[derive(Clone)]
pub struct ReleaseObject {
    pub release: Arc<Release>,
    pub rendered: Arc<RenderedRelease>,
    /// The object is in the release's base render. The template's own object is then from that render.
    pub is_in_base: bool,
    /// Another release or a file has the same identity.
    pub is_shared: bool,
    /// For each cluster that the release is rendered for, that cluster's version of the object, if there is one.
    pub cluster_templates: BTreeMap<String, Option<Arc<Template>>>,
    /// For each cluster whose render has this workload under another kind, name or namespace, its identity there.
    pub stand_ins: BTreeMap<String, Identity>,
    /// The reverse: for each cluster, the workload whose place this one takes there.
    pub originals: BTreeMap<String, Identity>,
}

impl ReleaseObject {
    pub(crate) fn render_on(&self, cluster: &str) -> Option<&ClusterRender> {
        self.rendered.clusters.get(cluster)
    }

    pub(crate) fn change_on(&self, cluster: &str) -> Option<ReleaseChange> {
        let output = self.render_on(cluster)?.done()?.output;
        Some(ReleaseChange { output, overridden: self.rendered.overridden.get(cluster).copied() })
    }
}

/// How far one release is rendered.
pub struct RenderedRelease {
    pub release: Arc<Release>,
    pub chart: Option<ChartVersion>,
    /// A cluster that no policy could send the release to is absent.
    pub clusters: BTreeMap<String, ClusterRender>,
    /// For each cluster with hooks or a render of its own, a digest of the objects that overrides change there, if any.
    pub overridden: BTreeMap<String, Digest>,
    /// The chart refuses the release's own values, so the base render is one cluster's.
    pub has_overridden_base: bool,
    /// It has `valuesFrom` on some cluster.
    pub reads_objects: bool,
    pub problems: Vec<Problem>,
}

impl RenderedRelease {
    pub(crate) fn has_same_renders(&self, other: &Self) -> bool {
        self.clusters.keys().eq(other.clusters.keys())
            && self.clusters.values().zip(other.clusters.values()).all(|(one, other)| one.is_same(other))
    }
}
