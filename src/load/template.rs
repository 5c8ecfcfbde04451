//! An object that is meant for clusters.

use std::sync::Arc;

use serde_json::json;

use super::config::Configured;
use super::helm::Part;
use super::manifest::Manifest;
use super::walk::is_within;
use super::yaml::Origin;
use crate::api::binding::ResourceRef;
use crate::api::digest::Digest;
use crate::api::identity::{GroupKind, Identity};
use crate::api::json::{entries, map_at, text};
use crate::api::masks::Vault;
use crate::api::object::{Head, Object};
use crate::api::prerequisite::Prerequisite;
use crate::api::problem::{Findings, Problem};
use crate::api::release::is_release;
use crate::api::{marks, variables};

#[derive(Clone)]
pub struct Template {
    pub identity: Identity,
    /// Its namespace agrees with the identity.
    pub object: Object,
    pub digest: Digest,
    pub origin: Origin,
    /// Its file, from the root of `--path`.
    pub file: Arc<str>,
    /// The deepest folder around it that a propagation policy is confined to.
    pub variant: Arc<str>,
    pub vault: Arc<Vault>,
    /// Set if a HelmRelease rendered it.
    pub part: Option<Part>,
}

impl Template {
    /// `home` is the namespace for a namespaced object that names none.
    pub(super) fn new(
        manifest: &Manifest,
        is_namespaced: Option<bool>,
        home: &str,
        file: Arc<str>,
        variant: Arc<str>,
    ) -> Self {
        let Manifest { mut object, mut digest, origin, vault } = manifest.clone();
        let written = manifest.object.namespace();
        let namespace = match written.unwrap_or_default() {
            _ if is_namespaced == Some(false) => None,
            "" => is_namespaced.map(|_| home),
            named => Some(named),
        };
        if namespace != written {
            let mut value = object.parse();
            let metadata = map_at(&mut value, &["metadata"]);
            metadata.remove("namespace");
            metadata.extend(namespace.map(|namespace| ("namespace".to_owned(), namespace.into())));
            // A release's digest also covers its chart, which the object does not hold.
            digest =
                if is_release(&GroupKind::of(&value)) { Digest::of(&(digest, namespace)) } else { Digest::of(&value) };
            object = Object::as_text(&value);
        }
        Self { identity: Identity::of_head(&object), object, digest, origin, file, variant, vault, part: None }
    }

    /// An object of a chart, which counts as written where its release is.
    pub fn rendered(manifest: &Manifest, is_namespaced: bool, home: &str, release: &Self) -> Self {
        let template = Self::new(manifest, Some(is_namespaced), home, release.file.clone(), release.variant.clone());
        Self { origin: Origin::at(release.origin.at.clone()), ..template }
    }

    /// For a binding whose template is not known just now.
    pub fn standing_for(resource: &ResourceRef) -> Self {
        let ResourceRef { api_version, kind, namespace, name } = resource;
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        let (digest, origin, vault) = Default::default();
        Self::new(&Manifest { object: object.into(), digest, origin, vault }, None, "", "".into(), "".into())
    }

    pub fn api_version(&self) -> &str {
        self.object.api_version()
    }

    pub fn reference(&self) -> ResourceRef {
        ResourceRef::new(self.api_version(), &self.identity)
    }

    pub fn is_seen_by<T>(&self, policy: &Configured<T>) -> bool {
        is_within(&self.file, &policy.path)
            && (policy.identity.namespace.is_empty() || policy.identity.namespace == self.identity.namespace)
    }

    /// What one cluster's copy is made from. `None` if its chart has not rendered it for that cluster.
    pub fn form_for(&self, cluster: &str) -> Option<&Self> {
        self.part.as_ref().map_or(Some(self), |part| part.forms.get(cluster)?.as_deref())
    }

    /// What it waits for, with what its release does.
    pub fn prerequisites(&self) -> impl Iterator<Item = Prerequisite> {
        let release = self.part.iter().map(|part| &part.release.template.object);
        release.chain([&self.object]).flat_map(|object| Prerequisite::all_of(object).unwrap_or_default())
    }

    /// The name of the release that rendered it, or nothing.
    pub fn release_name(&self) -> String {
        self.part.as_ref().map(|part| part.release.name()).unwrap_or_default()
    }
}

/// A misspelt safeguard must not pass for one that works.
pub(super) fn check(manifest: &Manifest, problems: &mut Vec<Problem>) -> bool {
    let (object, known) = (&manifest.object, problems.len());
    let mut refuse = |map: &str, key: &str, hint: &str| {
        let at = manifest.origin.locate(&format!("metadata.{map}s"));
        problems.push(Problem::error(&at, format!("{map} `{key}` is not valid here"), hint));
    };
    let paused_hint = "put it on the live object, or use `suspension` in the policy";
    for (key, value) in entries(&object["metadata"]["annotations"]).filter(|(key, _)| key.starts_with("flotilla.dev/"))
    {
        let hint = match (key.as_str(), text(value)) {
            (marks::PRUNE, "disabled") | (marks::DIGEST | marks::STAMP | marks::DEPENDS_ON, _) => continue,
            (marks::RECREATE | marks::VARIABLES, "true" | "false") => continue,
            (marks::PRUNE, _) => "its one value is `disabled`",
            (marks::RECREATE | marks::VARIABLES, _) => "write \"true\" or \"false\"",
            (marks::PAUSED, _) => paused_hint,

            _ => "templates take flotilla.dev/depends-on, /prune, /recreate and /variables",
        };
        refuse("annotation", key, hint);
    }
    if object["metadata"]["labels"].get(marks::PAUSED).is_some() {
        refuse("label", marks::PAUSED, paused_hint);
    }
    let mut findings = Findings::default();
    if variables::is_opted_in(object) {
        variables::check(object, "", &mut findings);
        if text(&object["metadata"]["name"]).contains("{{") {
            findings.error("metadata.name", "a name cannot hold a variable", "an object has one name on all clusters");
        }
    }
    manifest.report(findings, problems) && problems.len() == known
}
