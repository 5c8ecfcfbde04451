//! EndpointSlices as they are read, and the changes that bring a member's copies up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::digest::Digest;
use crate::api::json::{items, label, text};
use crate::api::marks::IMPORTED_BY;
use crate::member::{is_applied_by_us, version_of};
use crate::plan::Imports;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const PROVIDER: &str = "flotilla.dev/provider";
const NAME_LIMIT: usize = 253;

/// A namespace and a name.
pub type Key = (String, String);
pub type Slices = BTreeMap<Key, Slice>;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The member's own.
    Local,
    /// Our copy of a slice of this cluster.
    Imported(String),
    /// Somebody else's copy. Passing it on could make a loop.
    Foreign,
}

#[derive(Clone, Debug)]
pub struct Slice {
    pub key: Key,
    pub service: String,
    pub origin: Origin,
    pub version: u64,
    pub uid: String,
    /// Its address type, ports and endpoints, as JSON.
    content: Arc<str>,
}

impl Slice {
    pub fn of(object: &Value, fleet: &str) -> Self {
        let (metadata, manager) = (&object["metadata"], label(object, MANAGED_BY).unwrap_or_default());
        let origin = match label(object, IMPORTED_BY) {
            Some(importer) if importer == fleet && is_applied_by_us(object) => {
                Origin::Imported(label(object, PROVIDER).unwrap_or_default().into())
            }
            None if !manager.ends_with("karmada.io") => Origin::Local,
            _ => Origin::Foreign,
        };
        // A node, a pod or a hint of another cluster would be taken for one of this.
        let endpoint = |endpoint: &Value| {
            let kept = ["addresses", "conditions", "hostname", "zone"].into_iter();
            kept.filter_map(|key| Some((key, endpoint.get(key)?.clone()))).collect::<Value>()
        };
        let endpoints: Vec<_> = items(&object["endpoints"]).iter().map(endpoint).collect();
        let content =
            json!({"addressType": object["addressType"], "ports": items(&object["ports"]), "endpoints": endpoints});
        Self {
            key: (text(&metadata["namespace"]).into(), text(&metadata["name"]).into()),
            service: label(object, SERVICE_NAME).unwrap_or_default().into(),
            origin,
            version: version_of(object),
            uid: text(&metadata["uid"]).into(),
            content: content.to_string().into(),
        }
    }

    /// A copy as it is written. Its version is that of the live copy, or zero.
    pub fn object(&self, fleet: &str) -> Value {
        let mut object: Value = serde_json::from_str(&self.content).unwrap_or_default();
        let provider = if let Origin::Imported(provider) = &self.origin { provider } else { "" };
        let labels =
            json!({SERVICE_NAME: self.service, MANAGED_BY: "flotilla.dev", IMPORTED_BY: fleet, PROVIDER: provider});
        // No object has version 1, so a slice of that name that is not ours is never overwritten.
        let version = self.version.max(1).to_string();
        (object["apiVersion"], object["kind"]) = ("discovery.k8s.io/v1".into(), "EndpointSlice".into());
        object["metadata"] =
            json!({"namespace": self.key.0, "name": self.key.1, "labels": labels, "resourceVersion": version});
        object
    }
}

#[derive(Debug)]
pub enum Step {
    Put(Slice),
    Delete(Slice),
}

/// Each provider's own slices, by namespace and Service. A provider that cannot be read just now is left out.
pub type Sources<'a> = BTreeMap<&'a str, BTreeMap<(&'a str, &'a str), Vec<&'a Slice>>>;

fn copy_name(prefix: &str, provider: &str, name: &str) -> String {
    let whole = format!("{prefix}{provider}-{name}");
    if whole.len() <= NAME_LIMIT { whole } else { format!("{prefix}{provider}-{}", Digest::of(&name).short()) }
}

/// Writes come before deletions, so that an endpoint that changes slices is never missing.
pub fn steps(imports: &Imports, sources: &Sources, present: &Slices) -> Vec<Step> {
    let (mut steps, mut wanted) = (Vec::new(), BTreeSet::new());
    for (service, route) in &imports.routes {
        for provider in &route.providers {
            let offered =
                sources.get(provider.as_str()).and_then(|all| all.get(&(&*service.namespace, &*route.source)));
            for source in offered.into_iter().flatten() {
                let key = (source.key.0.clone(), copy_name(route.prefix, provider, &source.key.1));
                let (live, origin) = (present.get(&key), Origin::Imported(provider.clone()));
                let live = live.filter(|live| matches!(live.origin, Origin::Imported(_)));
                if live.is_none_or(|live| {
                    (&live.content, &*live.service, &live.origin) != (&source.content, &*service.name, &origin)
                }) {
                    let (version, content) = (live.map_or(0, |live| live.version), source.content.clone());
                    let (key, service) = (key.clone(), service.name.to_string());
                    steps.push(Step::Put(Slice { key, service, origin, version, uid: String::new(), content }));
                }
                wanted.insert(key);
            }
        }
    }
    let is_unwanted = |slice: &&Slice| {
        let Origin::Imported(provider) = &slice.origin else { return false };
        match imports.routes.get(&crate::api::services::service(&slice.key.0, &slice.service)) {
            _ if wanted.contains(&slice.key) => false,
            Some(route) if route.providers.contains(provider) => sources.contains_key(provider.as_str()),
            Some(route) if route.failed.contains(provider) => true,
            _ => imports.is_complete,
        }
    };
    steps.extend(present.values().filter(is_unwanted).cloned().map(Step::Delete));
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Route;

    fn local(address: &str) -> Slice {
        let object = json!({"metadata": {"namespace": "shop", "name": "cart-x", "labels": {SERVICE_NAME: "cart"}},
            "addressType": "IPv4", "endpoints": [{"addresses": [address], "nodeName": "n1", "conditions": {"ready": false}}]});
        Slice::of(&object, "fleet")
    }

    fn imports(providers: &[&str], failed: &[&str], is_complete: bool) -> Imports {
        let set = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let route =
            Route { source: "cart".into(), prefix: "imported-", providers: set(providers), failed: set(failed) };
        Imports { routes: [(crate::api::services::service("shop", "derived-cart"), route)].into(), is_complete }
    }

    #[test]
    fn a_copy_follows_its_source_and_goes_only_when_it_is_known_to_be_unwanted() {
        let (source, moved, routed) = (local("10.0.0.1"), local("10.0.0.2"), imports(&["eu"], &[], true));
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
