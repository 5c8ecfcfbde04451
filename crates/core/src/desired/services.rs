//! Derived Services, which stand for endpoints on other clusters. Flotilla makes a template for one for each
//! ServiceImport, and for each backend of a MultiClusterIngress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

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

/// Whether a template can need a derived Service, or be the model of one.
pub(super) fn bears_on_services(identity: &Identity) -> bool {
    services::is_import(&identity.kind) || matches!(&*identity.kind.kind, "Ingress" | "Service")
}

/// Which templates need each derived Service.
#[derive(Clone, Default)]
pub(super) struct DerivedServices(BTreeMap<Identity, Vec<Arc<Template>>>);

impl DerivedServices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in that the templates of `identity` have changed, and adds the Services that may follow to `touched`.
    pub fn replace(
        &mut self,
        identity: &Identity,
        old: &[Arc<Template>],
        new: &[Arc<Template>],
        touched: &mut BTreeSet<Identity>,
    ) {
        for service in old.iter().flat_map(|user| user.derived_services()) {
            if let Some(users) = self.0.get_mut(&service) {
                users.retain(|user| user.identity != *identity);
                if users.is_empty() {
                    self.0.remove(&service);
                }
            }
            touched.insert(service);
        }
        for user in new {
            for service in user.derived_services() {
                let users = self.0.entry(service.clone()).or_default();
                users.insert(users.partition_point(|other| other.identity <= *identity), user.clone());
                touched.insert(service);
            }
        }
        if identity.kind.pair() == ("", "Service") && !self.0.is_empty() {
            touched.insert(services::service(&identity.namespace, &format!("{BACKEND_PREFIX}{}", identity.name)));
        }
    }

    /// The variants of the derived Service `identity`. An Ingress's backend that `find` does not have gets none.
    pub fn derive(&self, identity: &Identity, find: impl Fn(&Identity) -> Option<Arc<Template>>) -> Vec<Template> {
        let mut variants = BTreeMap::new();
        for user in self.0.get(identity).into_iter().flatten() {
            if services::is_import(&user.identity.kind) {
                variants.insert(user.variant.clone(), service(identity, IMPORT, user));
            } else if let Some(backend) = identity.name.strip_prefix(BACKEND_PREFIX)
                && let Some(model) = find(&services::service(&identity.namespace, backend))
            {
                variants.insert("".into(), Template { variant: "".into(), ..service(identity, INGRESS, &model) });
            }
        }
        variants.into_values().collect()
    }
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
