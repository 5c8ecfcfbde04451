//! EndpointSlices as they are read, and the steps that bring a member's copies up to date. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::api::marks::IMPORTED_BY;
use flotilla_core::api::services;
use flotilla_core::digest::Digest;
use flotilla_core::json::{items, label, text};
use flotilla_core::plan::Imports;
use serde_json::{Value, json};

use crate::applier::is_applied_by_us;
use crate::client::version_of;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const PROVIDER: &str = "flotilla.dev/provider";
const NAME_LIMIT: usize = 253;
/// The rest of an endpoint is dropped, since a node, a pod or a hint of one cluster would be taken for one of another.
const COPIED_ENDPOINT_FIELDS: [&str; 4] = ["addresses", "conditions", "hostname", "zone"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub namespace: String,
    pub name: String,
}

pub(super) type Slices = BTreeMap<Key, Slice>;

/// Each provider's own slices, by namespace and Service. A provider that cannot be read just now is left out.
pub(super) type Sources<'a> = BTreeMap<&'a str, BTreeMap<(&'a str, &'a str), Vec<&'a Slice>>>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Origin {
    /// The member's own.
    Local,
    /// Our copy of a slice from the named cluster.
    Imported(String),
    /// Somebody else's copy. Passing it on could make a loop.
    Foreign,
}

impl Origin {
    fn of(object: &Value, fleet: &str) -> Self {
        let is_karmadas = label(object, MANAGED_BY).is_some_and(|manager| manager.ends_with("karmada.io"));
        match label(object, IMPORTED_BY) {
            Some(importer) if importer == fleet && is_applied_by_us(object) => {
                Self::Imported(label(object, PROVIDER).unwrap_or_default().into())
            }
            None if !is_karmadas => Self::Local,
            _ => Self::Foreign,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub key: Key,
    pub service: String,
    pub origin: Origin,
    /// The resource version. A copy that is to be written has that of the live copy, or zero if there is none.
    pub version: u64,
    pub uid: String,
    /// The address type, ports and endpoints, as JSON.
    content: Arc<str>,
}

impl Slice {
    pub fn of(object: &Value, fleet: &str) -> Self {
        let metadata = &object["metadata"];
        let endpoints: Vec<_> = items(&object["endpoints"]).iter().map(portable_endpoint).collect();
        let content =
            json!({"addressType": object["addressType"], "ports": items(&object["ports"]), "endpoints": endpoints});
        Self {
            key: Key { namespace: text(&metadata["namespace"]).into(), name: text(&metadata["name"]).into() },
            service: label(object, SERVICE_NAME).unwrap_or_default().into(),
            origin: Origin::of(object, fleet),
            version: version_of(object),
            uid: text(&metadata["uid"]).into(),
            content: content.to_string().into(),
        }
    }

    /// The object to apply for a copy.
    pub fn object(&self, fleet: &str) -> Value {
        let provider = if let Origin::Imported(provider) = &self.origin { provider } else { "" };
        let mut object: Value = serde_json::from_str(&self.content).unwrap_or_default();
        object["apiVersion"] = "discovery.k8s.io/v1".into();
        object["kind"] = "EndpointSlice".into();
        object["metadata"] = json!({
            "namespace": self.key.namespace,
            "name": self.key.name,
            "labels": {SERVICE_NAME: self.service, MANAGED_BY: "flotilla.dev", IMPORTED_BY: fleet, PROVIDER: provider},
            // No object has version 1, so a slice of that name that is not ours is never overwritten.
            "resourceVersion": self.version.max(1).to_string(),
        });
        object
    }

    fn is_same_copy(&self, other: &Self) -> bool {
        self.content == other.content && self.service == other.service && self.origin == other.origin
    }
}

fn portable_endpoint(endpoint: &Value) -> Value {
    COPIED_ENDPOINT_FIELDS.into_iter().filter_map(|key| Some((key, endpoint.get(key)?.clone()))).collect()
}

#[derive(Debug)]
pub(super) enum Step {
    Put(Slice),
    Delete(Slice),
}

impl Step {
    pub fn key(&self) -> &Key {
        let (Self::Put(slice) | Self::Delete(slice)) = self;
        &slice.key
    }
}

/// Writes come before deletions, so that an endpoint that changes slices is never missing.
pub(super) fn steps(imports: &Imports, sources: &Sources, present: &Slices) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut wanted_keys = BTreeSet::new();
    for copy in wanted_copies(imports, sources) {
        wanted_keys.insert(copy.key.clone());
        match present.get(&copy.key).filter(|live| matches!(live.origin, Origin::Imported(_))) {
            Some(live) if live.is_same_copy(&copy) => {}
            Some(live) => steps.push(Step::Put(Slice { version: live.version, ..copy })),
            None => steps.push(Step::Put(copy)),
        }
    }
    for slice in present.values() {
        if !wanted_keys.contains(&slice.key) && is_known_to_be_unwanted(slice, imports, sources) {
            steps.push(Step::Delete(slice.clone()));
        }
    }
    steps
}

/// A copy of each slice that a route leads from, as far as the providers can be read.
fn wanted_copies(imports: &Imports, sources: &Sources) -> Vec<Slice> {
    let mut copies = Vec::new();
    for (service, route) in &imports.routes {
        for provider in &route.providers {
            let Some(by_service) = sources.get(provider.as_str()) else { continue };
            let Some(originals) = by_service.get(&(&*service.namespace, route.source.as_str())) else { continue };
            for original in originals {
                let name = copy_name(route.prefix, provider, &original.key.name);
                copies.push(Slice {
                    key: Key { namespace: original.key.namespace.clone(), name },
                    service: service.name.to_string(),
                    origin: Origin::Imported(provider.clone()),
                    version: 0,
                    uid: String::new(),
                    content: original.content.clone(),
                });
            }
        }
    }
    copies
}

fn copy_name(prefix: &str, provider: &str, name: &str) -> String {
    let whole = format!("{prefix}{provider}-{name}");
    if whole.len() <= NAME_LIMIT { whole } else { format!("{prefix}{provider}-{}", Digest::of(&name).short()) }
}

/// For a slice that is not among the wanted copies. That alone proves nothing while its provider cannot be read.
fn is_known_to_be_unwanted(slice: &Slice, imports: &Imports, sources: &Sources) -> bool {
    let Origin::Imported(provider) = &slice.origin else { return false };
    match imports.routes.get(&services::service(&slice.key.namespace, &slice.service)) {
        Some(route) if route.providers.contains(provider) => sources.contains_key(provider.as_str()),
        Some(route) if route.failed.contains(provider) => true,
        _ => imports.is_complete,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flotilla_core::plan::Route;

    fn local(address: &str) -> Slice {
        let object = json!({"metadata": {"namespace": "shop", "name": "cart-x", "labels": {SERVICE_NAME: "cart"}},
            "addressType": "IPv4", "endpoints": [{"addresses": [address], "nodeName": "n1", "conditions": {"ready": false}}]});
        Slice::of(&object, "fleet")
    }

    fn imports(providers: &[&str], failed: &[&str], is_complete: bool) -> Imports {
        let set = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let route =
            Route { source: "cart".into(), prefix: "imported-", providers: set(providers), failed: set(failed) };
        Imports { routes: [(services::service("shop", "derived-cart"), route)].into(), is_complete }
    }

    #[test]
    fn a_copy_follows_its_source_and_goes_only_when_it_is_known_to_be_unwanted() {
        let source = local("10.0.0.1");
        let moved = local("10.0.0.2");
        let routed = imports(&["eu"], &[], true);
        let offering = |slice| Sources::from([("eu", [(("shop", "cart"), vec![slice])].into())]);
        let [Step::Put(copy)] = &steps(&routed, &offering(&source), &Slices::new())[..] else { panic!() };
        let mut object = copy.object("fleet");
        assert_eq!(object["metadata"]["name"], "imported-eu-cart-x");
        assert_eq!(object["endpoints"], json!([{"addresses": ["10.0.0.1"], "conditions": {"ready": false}}]));
        assert_eq!(Slice::of(&object, "fleet").origin, Origin::Foreign, "labels alone do not make it ours");
        object["metadata"]["managedFields"] = json!([{"manager": "flotilla", "operation": "Apply", "fieldsV1": {}}]);
        let present = Slices::from([(copy.key.clone(), Slice::of(&object, "fleet"))]);
        let done = |imports: &Imports, sources: &Sources| match steps(imports, sources, &present)[..] {
            [] => "nothing",
            [Step::Put(_)] => "put",
            [Step::Delete(_)] => "delete",
            _ => "several",
        };
        assert_eq!(done(&routed, &offering(&source)), "nothing");
        assert_eq!(done(&routed, &offering(&moved)), "put");
        assert_eq!(done(&routed, &Sources::new()), "nothing", "the provider cannot be read");
        assert_eq!(done(&routed, &[("eu", BTreeMap::new())].into()), "delete");
        assert_eq!(done(&imports(&[], &["eu"], false), &offering(&source)), "delete");
        assert_eq!(done(&imports(&[], &[], false), &offering(&source)), "nothing");
        assert_eq!(done(&Imports::default(), &Sources::new()), "nothing");
        assert_eq!(done(&imports(&[], &[], true), &offering(&source)), "delete");
    }
}
