//! Templates that Flotilla makes itself: an Ingress for each MultiClusterIngress, and the Services that stand for
//! endpoints on other clusters.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::manifest::Manifest;
use super::{Desired, Template};
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::api::json::{entries, items, map_at};
use crate::api::marks::MADE_FROM;
use crate::api::object::Head;
use crate::api::services::{self, API_VERSION, BACKEND_PREFIX, IMPORT, IMPORT_PREFIX, INGRESS};

const INGRESS_VERSION: &str = "networking.k8s.io/v1";

fn names_ingress(object: &Value) -> bool {
    object["apiVersion"] == API_VERSION && object["kind"] == INGRESS
}

/// A MultiClusterIngress as the Ingress that members get. Any other manifest stays as it is.
pub fn as_ingress(manifest: Manifest) -> Manifest {
    if !names_ingress(&manifest.object) {
        return manifest;
    }
    let mut object = manifest.object.parse();
    (object["apiVersion"], object["kind"]) = (INGRESS_VERSION.into(), "Ingress".into());
    map_at(&mut object, &["metadata", "labels"]).insert(MADE_FROM.into(), INGRESS.into());
    // Karmada's users name an import's Service, which has everyone's endpoints already.
    let own = services::backends(&manifest.object).into_iter().filter(|(_, name)| !name.starts_with(IMPORT_PREFIX));
    for (pointer, name) in own {
        object.pointer_mut(&pointer).into_iter().for_each(|field| *field = format!("{BACKEND_PREFIX}{name}").into());
    }
    Manifest { digest: Digest::of(&object), object: object.into(), ..manifest }
}

/// Has a policy that selects a MultiClusterIngress select the Ingress made from it.
pub fn redirect_selectors(spec: &mut Value) {
    let selectors = spec.get_mut("resourceSelectors").and_then(Value::as_array_mut).into_iter().flatten();
    for selector in selectors.filter(|selector| names_ingress(selector)) {
        (selector["apiVersion"], selector["kind"]) = (INGRESS_VERSION.into(), "Ingress".into());
        if selector["name"].is_null() {
            map_at(selector, &["labelSelector", "matchLabels"]).insert(MADE_FROM.into(), INGRESS.into());
        }
    }
}

impl Template {
    /// The kind that it is a derived Service of. No policy claims one.
    pub fn derived_from(&self) -> Option<&str> {
        (self.identity.kind.pair() == ("", "Service")).then(|| self.object.label(MADE_FROM))?
    }

    /// The derived Services that go wherever this template does.
    pub fn derived_services(&self) -> Vec<Identity> {
        let Identity { kind, namespace, name } = &self.identity;
        if services::is_import(kind) && self.object["spec"]["type"] != "Headless" {
            vec![services::service(namespace, &format!("{IMPORT_PREFIX}{name}"))]
        } else if &*kind.kind == "Ingress" && self.object.label(MADE_FROM) == Some(INGRESS) {
            services::backends(&self.object).into_iter().map(|(_, name)| services::service(namespace, name)).collect()
        } else {
            Vec::new()
        }
    }
}

/// `desired` with the derived Services among its templates.
pub fn with_derived(desired: Arc<Desired>) -> Arc<Desired> {
    let mut derived = BTreeMap::new();
    for template in &desired.templates {
        for identity in template.derived_services() {
            let backend = identity.name.strip_prefix(BACKEND_PREFIX);
            let (kind, model) = match backend.map(|name| services::service(&identity.namespace, name)) {
                _ if services::is_import(&template.identity.kind) => (IMPORT, Some(template)),
                backend => (INGRESS, backend.and_then(|backend| desired.templates_of(&backend).first())),
            };
            let variant = if kind == IMPORT { template.variant.clone() } else { "".into() };
            let made = model.map(|model| Template { variant: variant.clone(), ..service(&identity, kind, model) });
            derived.extend(made.map(|made| ((identity, variant), Arc::new(made))));
        }
    }
    if derived.is_empty() {
        return desired;
    }
    let mut desired = Arc::unwrap_or_clone(desired);
    desired.templates.extend(derived.into_values());
    desired.templates.sort_by(|a, b| (&a.identity, &a.variant).cmp(&(&b.identity, &b.variant)));
    Arc::new(desired)
}

/// It has no selector, so that its endpoints are the imported ones alone.
fn service(identity: &Identity, made_from: &str, model: &Template) -> Template {
    let is_kept = |key: &str| ["name", "protocol", "port", "appProtocol"].contains(&key);
    let port = |port| entries(port).filter(|(key, _)| is_kept(key)).map(|(key, value)| (key.clone(), value.clone()));
    let ports: Vec<Value> = items(&model.object["spec"]["ports"]).iter().map(|each| port(each).collect()).collect();
    let object = json!({"apiVersion": "v1", "kind": "Service", "spec": {"type": "ClusterIP", "ports": ports},
        "metadata": {"namespace": identity.namespace, "name": identity.name, "labels": {MADE_FROM: made_from}}});
    let origin = super::yaml::Origin::at(model.origin.at.clone());
    Template {
        identity: identity.clone(),
        digest: Digest::of(&object),
        object: object.into(),
        origin,
        part: None,
        ..model.clone()
    }
}
