//! One manifest on one cluster as admission would see it, and whether a policy's match rules cover it.

use serde::Deserialize;
use serde_json::Value;

use crate::api::identity::Identity;
use crate::api::kinds::guess_plural;
use crate::api::selector::LabelSelector;
use crate::json::{items, label, map_at, text};
use crate::plan::ClusterPlan;
use crate::review::schema::{Schemas, apply_defaults};

/// The server gives every Namespace this label.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const UNDECLARED_NAMESPACE: &str = "it depends on the labels of a namespace that is not in the repository";

#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Yes,
    No,
    /// Only a server can tell, for this reason.
    Unknown(&'static str),
}

impl From<bool> for Coverage {
    fn from(is_covered: bool) -> Self {
        if is_covered { Self::Yes } else { Self::No }
    }
}

pub struct Candidate {
    pub identity: Identity,
    pub object: Value,
    /// The kind's CRD is in the repository, and `object` has its defaults.
    pub has_schema: bool,
    plural: String,
    /// The Namespace that the object is in, or is itself, if the repository declares it.
    namespace: Option<Value>,
}

/// One of a cluster's final manifests, as the server would store it.
pub fn manifest_on(cluster: &ClusterPlan, identity: &Identity) -> Option<Value> {
    let mut object = cluster.work_set.works.get(identity)?.manifest.object();
    if identity.kind.is_namespace() {
        map_at(&mut object, &["metadata", "labels"]).insert(NAME_LABEL.into(), (*identity.name).into());
    }
    Some(object)
}

impl Candidate {
    pub fn new(identity: &Identity, mut object: Value, cluster: &ClusterPlan, schemas: &Schemas) -> Self {
        let is_namespace = identity.kind.is_namespace();
        let namespace_name = if is_namespace { &identity.name } else { &identity.namespace };
        let namespace = manifest_on(cluster, &Identity::new("v1", "Namespace", "", namespace_name));
        let custom = schemas.custom_kind_of(&object);
        if let Some(custom) = custom {
            apply_defaults(&mut object, custom.schema);
        } else if is_namespace && let Some(labelled) = &namespace {
            object = labelled.clone();
        }
        let plural = match custom {
            Some(custom) => custom.plural.into(),
            None => plural_on(cluster, text(&object["apiVersion"]), &identity.kind.kind),
        };
        Self { identity: identity.clone(), object, has_schema: custom.is_some(), plural, namespace }
    }

    /// CEL's `namespaceObject`, or why it is not known.
    pub fn namespace_object(&self) -> Result<&Value, &'static str> {
        if self.identity.namespace.is_empty() {
            return Ok(&Value::Null);
        }
        self.namespace.as_ref().ok_or(UNDECLARED_NAMESPACE)
    }

    /// `matching` is a policy's `matchConstraints` or a binding's `matchResources`.
    pub fn coverage(&self, matching: &Value) -> Coverage {
        let selector = |field: &str| LabelSelector::deserialize(&matching[field]).unwrap_or_default();
        let by_rules = |field: &str| -> Vec<Coverage> {
            items(&matching[field]).iter().map(|rule| self.coverage_by_rule(rule, &matching["matchPolicy"])).collect()
        };
        let included = by_rules("resourceRules");
        let is_excluded = by_rules("excludeResourceRules").contains(&Coverage::Yes);
        let is_left_out = !included.is_empty() && included.iter().all(|coverage| *coverage == Coverage::No);
        if is_excluded || is_left_out || !selector("objectSelector").matches(|key| label(&self.object, key)) {
            return Coverage::No;
        }
        let by_namespace = self.coverage_by_namespace(&selector("namespaceSelector"));
        if by_namespace != Coverage::Yes || included.contains(&Coverage::Yes) {
            return by_namespace;
        }
        included.into_iter().find(|coverage| matches!(coverage, Coverage::Unknown(_))).unwrap_or(Coverage::Yes)
    }

    fn coverage_by_namespace(&self, selector: &LabelSelector) -> Coverage {
        if let Some(namespace) = &self.namespace {
            return selector.matches(|key| label(namespace, key)).into();
        }
        if self.identity.namespace.is_empty() {
            return Coverage::Yes;
        }
        let expression_keys = selector.match_expressions.iter().map(|expression| &expression.key);
        let reads_only_name = selector.match_labels.keys().chain(expression_keys).all(|key| key == NAME_LABEL);
        if reads_only_name {
            selector.matches(|_| Some(&self.identity.namespace)).into()
        } else {
            Coverage::Unknown(UNDECLARED_NAMESPACE)
        }
    }

    fn coverage_by_rule(&self, rule: &Value, match_policy: &Value) -> Coverage {
        let lists = |field: &str, item: &str| {
            items(&rule[field]).iter().any(|entry| entry == item || entry == "*" || entry == "*/*")
        };
        let scope = if self.identity.namespace.is_empty() { "Cluster" } else { "Namespaced" };
        let names_kind = lists("apiGroups", &self.identity.kind.group)
            && lists("resources", &self.plural)
            && ["", "*", scope].contains(&text(&rule["scope"]));
        let names_object = items(&rule["resourceNames"]).is_empty() || lists("resourceNames", &self.identity.name);
        let names_write = lists("operations", "CREATE") || lists("operations", "UPDATE");
        if !names_kind || !names_object || !names_write {
            return Coverage::No;
        }
        let version = text(&self.object["apiVersion"]).rsplit('/').next().unwrap_or_default();
        if !lists("apiVersions", version) {
            if match_policy == "Exact" {
                return Coverage::No;
            }
            // The server would convert the object to the rule's version.
            return Coverage::Unknown("it is written for another version of the kind");
        }
        if lists("operations", "CREATE") { Coverage::Yes } else { Coverage::Unknown("it applies to updates only") }
    }
}

/// The resource name that the cluster's discovery gave, or else the usual one.
fn plural_on(cluster: &ClusterPlan, api_version: &str, kind: &str) -> String {
    let versions = cluster.observed.status.apis.api_enablements.iter().filter(|api| api.group_version == api_version);
    match versions.flat_map(|api| &api.resources).find(|resource| resource.kind == kind) {
        Some(resource) => resource.name.clone(),
        None => guess_plural(kind),
    }
}
