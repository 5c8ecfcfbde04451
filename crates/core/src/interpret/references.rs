//! The built-in rules for what an object refers to: ConfigMaps, Secrets, a ServiceAccount and claims.

use std::collections::BTreeSet;

use serde_json::Value;

use super::dependency::Dependency;
use super::flux;
use crate::api::identity::Identity;
use crate::api::kinds;
use crate::json::{items, text};

/// The kinds of volume that name a Secret in `secretRef`.
const VOLUMES_WITH_SECRET_REF: [&str; 7] = ["cephfs", "cinder", "flexVolume", "rbd", "scaleIO", "iscsi", "storageos"];

pub fn references_of(object: &Value) -> Vec<Dependency> {
    let Identity { kind, namespace, .. } = Identity::of(object);
    if flux::is_flux(&kind) {
        return flux::references_of(object);
    }
    if kind.pair() == ("networking.k8s.io", "Ingress") {
        let mut names = Names::default();
        for tls in items(&object["spec"]["tls"]) {
            names.add("Secret", &tls["secretName"]);
        }
        return names.into_dependencies(&namespace);
    }
    let Some(spec) = kinds::pod_spec_pointer(&kind).and_then(|pointer| object.pointer(pointer)) else {
        return Vec::new();
    };
    // A StatefulSet makes the claims of its own templates on each cluster.
    let claim_templates = items(&object["spec"]["volumeClaimTemplates"]);
    let is_generated = |name: &str| claim_templates.iter().any(|claim| claim["metadata"]["name"] == name);
    let mut found = of_pod(spec, &namespace);
    found.retain(|dependency| dependency.kind != "PersistentVolumeClaim" || !is_generated(&dependency.name));
    found
}

/// What a pod spec names, in order of kind and name.
pub(super) fn of_pod(spec: &Value, namespace: &str) -> Vec<Dependency> {
    let mut names = Names::default();
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        for container in items(&spec[list]) {
            names.add_from_container(container);
        }
    }
    for volume in items(&spec["volumes"]) {
        names.add_from_volume(volume);
    }
    for secret in items(&spec["imagePullSecrets"]) {
        names.add("Secret", &secret["name"]);
    }
    let account =
        if spec["serviceAccountName"].is_string() { &spec["serviceAccountName"] } else { &spec["serviceAccount"] };
    if account != "default" {
        names.add("ServiceAccount", account);
    }
    names.into_dependencies(namespace)
}

/// Objects of the core API group, by kind and name.
#[derive(Default)]
struct Names<'a>(BTreeSet<(&'static str, &'a str)>);

impl<'a> Names<'a> {
    /// An absent or empty name adds nothing.
    fn add(&mut self, kind: &'static str, name: &'a Value) {
        if !text(name).is_empty() {
            self.0.insert((kind, text(name)));
        }
    }

    fn add_from_container(&mut self, container: &'a Value) {
        for source in items(&container["envFrom"]) {
            self.add("ConfigMap", &source["configMapRef"]["name"]);
            self.add("Secret", &source["secretRef"]["name"]);
        }
        for variable in items(&container["env"]) {
            self.add("ConfigMap", &variable["valueFrom"]["configMapKeyRef"]["name"]);
            self.add("Secret", &variable["valueFrom"]["secretKeyRef"]["name"]);
        }
    }

    fn add_from_volume(&mut self, volume: &'a Value) {
        self.add("ConfigMap", &volume["configMap"]["name"]);
        self.add("PersistentVolumeClaim", &volume["persistentVolumeClaim"]["claimName"]);
        self.add("Secret", &volume["secret"]["secretName"]);
        self.add("Secret", &volume["azureFile"]["secretName"]);
        self.add("Secret", &volume["csi"]["nodePublishSecretRef"]["name"]);
        for driver in VOLUMES_WITH_SECRET_REF {
            self.add("Secret", &volume[driver]["secretRef"]["name"]);
        }
        for source in items(&volume["projected"]["sources"]) {
            self.add("ConfigMap", &source["configMap"]["name"]);
            self.add("Secret", &source["secret"]["name"]);
        }
    }

    fn into_dependencies(self, namespace: &str) -> Vec<Dependency> {
        let dependency = |(kind, name): (&str, &str)| Dependency {
            api_version: "v1".into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            label_selector: None,
        };
        self.0.into_iter().map(dependency).collect()
    }
}
