//! Checking manifests against the schemas of built-in kinds, and of the CRDs in the repository.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use k8s_openapi::api::{
    admissionregistration, apps, autoscaling, batch, core, discovery, networking, node, policy, rbac, scheduling,
    storage,
};
use serde_json::{Value, json};

use crate::api::json::{entries, items, text};
use crate::api::masks::is_masked;
use crate::api::problem::{Findings, Problem, closest};
use crate::load::Desired;
use crate::plan::Plan;

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";

macro_rules! built_in {
    ($generator:ident, $wanted:ident, $($module:path: $($kind:ident)+;)+) => {
        $({
            use $module as version;
            $(if $wanted == (<version::$kind as k8s_openapi::Resource>::API_VERSION, stringify!($kind)) {
                return Some($generator.subschema_for::<version::$kind>().to_value());
            })+
        })+
    };
}

fn built_in_schema(generator: &mut schemars::SchemaGenerator, wanted: (&str, &str)) -> Option<Value> {
    built_in! { generator, wanted,
        core::v1: ConfigMap Endpoints LimitRange Namespace PersistentVolume PersistentVolumeClaim Pod PodTemplate
            ReplicationController ResourceQuota Secret Service ServiceAccount;
        apps::v1: DaemonSet Deployment ReplicaSet StatefulSet;
        batch::v1: CronJob Job;
        autoscaling::v1: HorizontalPodAutoscaler;
        autoscaling::v2: HorizontalPodAutoscaler;
        networking::v1: Ingress IngressClass NetworkPolicy;
        discovery::v1: EndpointSlice;
        policy::v1: PodDisruptionBudget;
        rbac::v1: ClusterRole ClusterRoleBinding Role RoleBinding;
        scheduling::v1: PriorityClass;
        node::v1: RuntimeClass;
        storage::v1: CSIDriver StorageClass;
        admissionregistration::v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
            ValidatingWebhookConfiguration;
        k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1: CustomResourceDefinition;
        k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1: APIService;
    }
    None
}

pub struct Schemas<'a> {
    generator: schemars::SchemaGenerator,
    /// By apiVersion and kind: the schema, and the plural.
    custom: HashMap<(String, String), (&'a Value, &'a str)>,
}

impl<'a> Schemas<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        let mut custom = HashMap::new();
        for spec in
            desired.templates.iter().filter(|template| template.identity.kind.is_crd()).map(|crd| &crd.object["spec"])
        {
            for version in items(&spec["versions"]) {
                let key = (
                    format!("{}/{}", text(&spec["group"]), text(&version["name"])),
                    text(&spec["names"]["kind"]).into(),
                );
                custom.insert(key, (&version["schema"]["openAPIV3Schema"], text(&spec["names"]["plural"])));
            }
        }
        Self { generator: schemars::SchemaGenerator::default(), custom }
    }

    /// The schema and plural that a CRD in the repository gives an object's kind.
    pub fn of_custom(&self, object: &Value) -> Option<(&'a Value, &'a str)> {
        self.custom.get(&(text(&object["apiVersion"]).into(), text(&object["kind"]).into())).copied()
    }

    /// Checks each distinct final manifest once, and each template that goes nowhere as it is.
    pub fn check(&mut self, desired: &Desired, plan: &Plan) -> Vec<Problem> {
        let (mut problems, mut seen) = (Vec::new(), HashSet::new());
        let metadata =
            self.generator.subschema_for::<k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta>().to_value();
        let works = || plan.clusters.values().flat_map(|cluster| &cluster.orders.works);
        let placed: HashSet<_> = works().map(|(identity, _)| identity).collect();
        let manifests = works()
            .filter(|(_, work)| seen.insert(work.manifest.digest))
            .map(|(identity, work)| (identity, &work.at, work.manifest.object()));
        let unplaced = desired
            .templates
            .iter()
            .filter(|template| !placed.contains(&template.identity))
            .map(|template| (&template.identity, &template.origin.at, template.object.parse()));
        for (identity, at, mut object) in manifests.chain(unplaced) {
            let built_in = built_in_schema(&mut self.generator, (text(&object["apiVersion"]), &identity.kind.kind));
            let mut walk =
                Walk { definitions: self.generator.definitions(), is_custom: false, findings: Findings::default() };
            match (built_in, self.of_custom(&object)) {
                (Some(schema), _) => walk.check(&object, &schema, ""),
                (None, Some((schema, _))) => {
                    walk.check(&object["metadata"], &metadata, "metadata");
                    ["apiVersion", "kind", "metadata"]
                        .into_iter()
                        .for_each(|key| drop(crate::api::json::remove_key(&mut object, "", key)));
                    walk.is_custom = true;
                    walk.check(&object, schema, "");
                }
                (None, None) => {}
            }
            let template = desired.templates_of(identity).iter().find(|template| template.origin.at == *at);
            problems.extend(walk.findings.0.into_iter().map(|(path, problem)| Problem {
                at: template.map_or(at.clone(), |template| template.origin.locate(&path)),
                cause: format!("{identity}: {path}: {}", problem.cause),
                ..problem
            }));
        }
        problems
    }
}

/// Messages name fields and types, and never values.
struct Walk<'a> {
    definitions: &'a serde_json::Map<String, Value>,
    is_custom: bool,
    findings: Findings,
}

impl<'a> Walk<'a> {
    fn resolve<'s>(&self, schema: &'s Value) -> &'s Value
    where
        'a: 's,
    {
        let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
        reference.and_then(|reference| self.definitions.get(reference.rsplit('/').next()?)).unwrap_or(schema)
    }

    fn check(&mut self, value: &Value, schema: &Value, path: &str) {
        let schema = self.resolve(schema);
        let is_open = schema.get("properties").is_none() && schema.get("additionalProperties").is_none();
        let (fits, wanted) = match text(&schema["type"]) {
            _ if value.is_null() || is_masked(text(value)) => return,
            _ if schema["x-kubernetes-int-or-string"] == true => {
                (value.is_number() || value.is_string(), "a number or text")
            }
            // Kubernetes describes its free-form fields so.
            "object" if is_open && !self.is_custom => return,
            "object" => (value.is_object(), "a map"),
            "array" => (value.is_array(), "a list"),
            "string" => (value.is_string(), "text"),
            "integer" => (value.is_i64() || value.is_u64(), "a whole number"),
            "number" => (value.is_number(), "a number"),
            "boolean" => (value.is_boolean(), "true or false"),
            _ => return,
        };
        if !fits {
            let hint = if wanted == "text" && !value.is_object() && !value.is_array() {
                "put the value in quotes"
            } else {
                "check its quotes and indentation"
            };
            return self.findings.error(path, format!("must be {wanted}"), hint);
        }
        self.check_bounds(value, schema, path);
        let mut of_items = Cow::Borrowed(&schema["items"]);
        if schema[PRESERVES] == true && of_items.is_object() {
            of_items.to_mut()[PRESERVES] = true.into();
        }
        for (index, item) in items(value).iter().enumerate() {
            self.check(item, &of_items, &format!("{path}[{index}]"));
        }
        let child = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        let is_embedded = schema["x-kubernetes-embedded-resource"] == true;
        for (key, field) in entries(value)
            .filter(|(key, _)| !(is_embedded && ["apiVersion", "kind", "metadata"].contains(&key.as_str())))
        {
            match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                Some(known) => self.check(field, known, &child(key)),
                None if schema[PRESERVES] == true => {}
                None => {
                    let near = closest(key, entries(&schema["properties"]).map(|(name, _)| name.as_str()));
                    let hint = near
                        .map_or("check its spelling and indentation".into(), |near| format!("did you mean `{near}`?"));
                    self.findings.error(child(key), "unknown field", hint);
                }
            }
        }
        let is_supplied = |key: &str| {
            schema["properties"][key].get("default").is_some()
                || path.is_empty() && ["apiVersion", "kind", "metadata", "status"].contains(&key)
        };
        for key in items(&schema["required"])
            .iter()
            .map(text)
            .filter(|key| self.is_custom && value.get(key).is_none() && !is_supplied(key))
        {
            self.findings.error(child(key), "required", "add it");
        }
    }

    fn check_bounds(&mut self, value: &Value, schema: &Value, path: &str) {
        if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
            self.findings.error(path, "not an allowed value", format!("use one of {}", schema["enum"]));
        }
        let is_beyond = |bound: &str, test: fn(&f64, &f64) -> bool| {
            value.as_f64().zip(schema[bound].as_f64()).is_some_and(|(value, bound)| test(&value, &bound))
        };
        for bound in [("minimum", f64::lt as fn(&f64, &f64) -> bool), ("maximum", f64::gt)]
            .into_iter()
            .filter(|(bound, test)| is_beyond(bound, *test))
        {
            self.findings.error(path, format!("beyond its {} of {}", bound.0, schema[bound.0]), "change the value");
        }
    }
}

/// Fills in a CRD's defaults, as the server does before admission.
pub fn apply_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| apply_defaults(item, &schema["items"])),
        Value::Object(map) => {
            for (key, property) in entries(&schema["properties"])
                .filter(|(_, property)| property["nullable"] != true || property.get("default").is_some())
            {
                if map.get(key).is_none_or(|present| present.is_null() && property["nullable"] != true) {
                    map.remove(key);
                    map.extend(property.get("default").map(|default| (key.clone(), json!(default))));
                }
            }
            for (key, field) in map {
                apply_defaults(field, schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]));
            }
        }
        _ => {}
    }
}
