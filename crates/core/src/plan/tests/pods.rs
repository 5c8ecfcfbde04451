//! A model of the Deployment controller, with `maxSurge: 100%` and `maxUnavailable: 0`.
//!
//! In each step one pod of each Deployment becomes ready, if the ConfigMaps that it names are there. A pod of an earlier
//! template runs, and uses that template's ConfigMaps, until a new one takes its place.

use super::*;
use crate::json::{entries, items, text};

/// What one member holds.
pub type Copies = BTreeMap<Identity, (ObservedObject, Value)>;

/// The pods of one cluster.
#[derive(Default)]
pub struct Pods {
    deployments: BTreeMap<Identity, Deployment>,
    /// No more pods of one template than this become ready. Those that are ready stay so.
    pub limit: Option<usize>,
}

#[derive(Clone, Default, PartialEq)]
struct Deployment {
    /// As the controller last saw it.
    spec: Value,
    /// Of the pods that have its template.
    ready: usize,
    /// The template of each earlier pod. All are ready.
    old: Vec<Value>,
}

impl Deployment {
    fn follow(&mut self, spec: &Value) {
        if self.spec["template"] != spec["template"] {
            self.old.extend(vec![self.spec["template"].clone(); self.ready]);
            self.ready = self.old.extract_if(.., |template| *template == spec["template"]).count();
        }
        self.spec = spec.clone();
    }

    fn ready_templates(&self) -> impl Iterator<Item = &Value> {
        std::iter::repeat_n(&self.spec["template"], self.ready).chain(&self.old)
    }
}

impl Pods {
    /// Returns whether anything has changed.
    pub fn step(&mut self, copies: &Copies) -> bool {
        let before = self.deployments.clone();
        for (identity, (_, object)) in copies.iter().filter(|(identity, _)| &*identity.kind.kind == "Deployment") {
            let spec = &object["spec"];
            let deployment = self.deployments.entry(identity.clone()).or_default();
            deployment.follow(spec);
            let can_start = config_maps(identity, &spec["template"]).all(|needed| copies.contains_key(&needed));
            if can_start && self.limit.is_none_or(|limit| deployment.ready < limit) {
                deployment.ready += 1;
            }
            deployment.ready = deployment.ready.min(replicas(spec));
            deployment.old.truncate(replicas(spec) - deployment.ready);
        }
        self.deployments != before
    }

    /// Ends the pods of the Deployments that have been deleted.
    pub fn collect_garbage(&mut self, copies: &Copies) {
        self.deployments.retain(|identity, _| copies.contains_key(identity));
    }

    /// The object as the API server has it. Between a write and the next step, its status is that of the last spec.
    pub fn with_status(&self, identity: &Identity, object: &Value) -> Value {
        let mut live = object.clone();
        live["metadata"]["generation"] = 2.into();
        if let Some(Deployment { spec, ready, old }) = self.deployments.get(identity) {
            live["status"] = json!({
                "observedGeneration": if *spec == object["spec"] { 2 } else { 1 },
                "replicas": replicas(spec) + old.len(),
                "updatedReplicas": replicas(spec),
                "readyReplicas": ready + old.len(),
                "availableReplicas": ready + old.len(),
            });
        }
        live
    }

    /// For each Deployment, the ready pods with this `app` label that a Service selects. A pod that a write has scaled
    /// away no longer counts, though the controller has yet to stop it.
    pub fn reachable(&self, copies: &Copies, app: &str) -> BTreeMap<Identity, usize> {
        let mut reachable = BTreeMap::new();
        for (identity, deployment) in &self.deployments {
            let labels = deployment.ready_templates().map(|template| &template["metadata"]["labels"]);
            let count = labels.filter(|labels| labels["app"] == app && has_service(copies, identity, labels)).count();
            if count > 0 {
                reachable.insert(identity.clone(), count.min(replicas(&copies[identity].1["spec"])));
            }
        }
        reachable
    }

    /// The ConfigMaps that ready pods use, and that are not there.
    pub fn missing_config_maps(&self, copies: &Copies) -> BTreeSet<Identity> {
        let mut used = BTreeSet::new();
        for (identity, deployment) in &self.deployments {
            used.extend(deployment.ready_templates().flat_map(|template| config_maps(identity, template)));
        }
        used.retain(|identity| !copies.contains_key(identity));
        used
    }
}

fn replicas(spec: &Value) -> usize {
    spec["replicas"].as_u64().unwrap_or(1) as usize
}

fn config_maps(deployment: &Identity, template: &Value) -> impl Iterator<Item = Identity> {
    let sources = items(&template["spec"]["containers"]).iter().flat_map(|container| items(&container["envFrom"]));
    sources.map(|source| Identity::new("v1", "ConfigMap", &deployment.namespace, text(&source["configMapRef"]["name"])))
}

fn has_service(copies: &Copies, deployment: &Identity, labels: &Value) -> bool {
    copies.iter().any(|(identity, (_, object))| {
        &*identity.kind.kind == "Service"
            && identity.namespace == deployment.namespace
            && entries(&object["spec"]["selector"]).all(|(key, value)| labels[key] == *value)
    })
}
