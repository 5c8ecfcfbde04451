//! Derived Services, which stand for endpoints on other clusters. Flotilla makes a template for one for each
//! ServiceImport, and for each backend of a MultiClusterIngress.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::state::Desired;
use super::template::Template;
use crate::api::identity::Identity;
use crate::api::marks::MADE_FROM;
use crate::api::object::Head;
use crate::api::services::{self, BACKEND_PREFIX, IMPORT, IMPORT_PREFIX, INGRESS};
use crate::digest::Digest;
use crate::json::{entries, items};
use crate::yaml::Origin;

impl Template {
    /// For a derived Service, the kind that it was made from. No policy claims such a Service.
    pub(crate) fn derived_from(&self) -> Option<&str> {
        if self.identity.kind.pair() == ("", "Service") { self.object.label(MADE_FROM) } else { None }
    }

    /// The derived Services that go wherever this template does.
    pub(crate) fn derived_services(&self) -> Vec<Identity> {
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
pub(crate) fn with_derived(desired: Arc<Desired>) -> Arc<Desired> {
    let mut derived = BTreeMap::new();
    for template in &desired.templates {
        for identity in template.derived_services() {
            if let Some(service) = derive(&identity, template, &desired) {
                derived.insert((identity, service.variant.clone()), Arc::new(service));
            }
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

/// The Service `identity` that `user` needs. `None` for an Ingress's backend that is not in the repository.
fn derive(identity: &Identity, user: &Template, desired: &Desired) -> Option<Template> {
    if services::is_import(&user.identity.kind) {
        return Some(service(identity, IMPORT, user));
    }
    let backend = services::service(&identity.namespace, identity.name.strip_prefix(BACKEND_PREFIX)?);
    let model = desired.templates_of(&backend).first()?;
    Some(Template { variant: "".into(), ..service(identity, INGRESS, model) })
}

/// A Service with the ports of `model` and no selector, so that its only endpoints are the imported ones.
fn service(identity: &Identity, made_from: &str, model: &Template) -> Template {
    let ports: Vec<Value> = items(&model.object["spec"]["ports"]).iter().map(derived_port).collect();
    let object = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": identity.namespace, "name": identity.name, "labels": {MADE_FROM: made_from}},
        "spec": {"type": "ClusterIP", "ports": ports},
    });
    Template {
        identity: identity.clone(),
        digest: Digest::of(&object),
        object: object.into(),
        origin: Origin::at(model.origin.at.clone()),
        part: None,
        ..model.clone()
    }
}

fn derived_port(port: &Value) -> Value {
    let kept = entries(port).filter(|(key, _)| ["name", "protocol", "port", "appProtocol"].contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}
