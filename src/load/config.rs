//! Turning the kinds that configure Flotilla into typed, validated values.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::manifest::Manifest;
use super::walk::tidy;
use super::yaml::Origin;
use crate::api::cluster::{Cluster, ClusterSpec};
use crate::api::digest::Digest;
use crate::api::fleet::FleetSpec;
use crate::api::identity::Identity;
use crate::api::interpreter::{CustomizationSpec, Webhooks};
use crate::api::json::{annotation, entries, items, string_map, text};
use crate::api::overrides::OverrideSpec;
use crate::api::problem::{Findings, Problem, Validate, closest};
use crate::api::propagation::{PropagationSpec, RebalancerSpec};
use crate::api::registry::{self, RegistrySpec};
use crate::api::release::ReleaseSpec;
use crate::api::rollout::RolloutSpec;
use crate::api::services::{self, SharedServiceSpec};
use crate::api::taint::TaintPolicySpec;
use crate::api::{marks, masks, names, variables};

/// A configuring object. Its namespace is empty if it is cluster-scoped.
#[derive(Debug)]
pub struct Configured<T> {
    pub identity: Identity,
    /// The folder, from the root of `--path`, whose templates it sees. Empty for all.
    pub path: Arc<str>,
    pub all_containers: bool,
    pub has_variables: bool,
    pub spec: T,
    pub digest: Digest,
    pub origin: Origin,
}

pub type Policy = Configured<PropagationSpec>;
pub type OverridePolicy = Configured<OverrideSpec>;
pub type RolloutPolicy = Configured<RolloutSpec>;

impl<T> Configured<T> {
    /// `namespace/name`, or the name alone if it is cluster-scoped.
    pub fn name(&self) -> String {
        format!("{}/{}", self.identity.namespace, self.identity.name).trim_start_matches('/').into()
    }
}

#[derive(Clone)]
pub enum Config {
    Cluster(Arc<Configured<ClusterSpec>>, Arc<Cluster>),
    Fleet(Arc<Configured<FleetSpec>>),
    /// Releases are put together later, with their charts and values files.
    Release,
    Policy(Arc<Policy>),
    Override(Arc<OverridePolicy>),
    Rollout(Arc<RolloutPolicy>),
    TaintPolicy(Arc<Configured<TaintPolicySpec>>),
    Rebalancer(Arc<Configured<RebalancerSpec>>),
    Customization(Arc<Configured<CustomizationSpec>>),
    Webhooks(Arc<Configured<Webhooks>>),
    Registry(Arc<Configured<RegistrySpec>>),
    SharedService(Arc<Configured<SharedServiceSpec>>),
}

pub const KINDS: [(&str, &str); 16] = [
    ("cluster.karmada.io/v1alpha1", "Cluster"),
    ("flotilla.dev/v1alpha1", "Fleet"),
    ("flotilla.dev/v1alpha1", "HelmRelease"),
    ("flotilla.dev/v1alpha1", "RolloutPolicy"),
    ("flotilla.dev/v1alpha1", "ClusterRolloutPolicy"),
    ("policy.karmada.io/v1alpha1", "PropagationPolicy"),
    ("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy"),
    ("policy.karmada.io/v1alpha1", "OverridePolicy"),
    ("policy.karmada.io/v1alpha1", "ClusterOverridePolicy"),
    ("policy.karmada.io/v1alpha1", "ClusterTaintPolicy"),
    ("apps.karmada.io/v1alpha1", "WorkloadRebalancer"),
    ("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization"),
    ("config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration"),
    (registry::API_VERSION, "ResourceRegistry"),
    (services::API_VERSION, "MultiClusterService"),
    (services::API_VERSION, services::INGRESS),
];

const KARMADA_GROUPS: [&str; 9] =
    ["cluster", "policy", "work", "config", "networking", "autoscaling", "remedy", "apps", "search"];

/// Whether the object speaks to Flotilla, and so is never sent to a member. A near miss of our groups counts,
/// since a policy that passed for a template would be ignored in silence.
pub fn is_config(object: &Value) -> bool {
    let Identity { kind, .. } = Identity::of(object);
    let is_misspelt = |(api_version, name): &(&str, &str)| {
        *name == &*kind.kind && strsim::damerau_levenshtein(api_version, text(&object["apiVersion"])) <= 2
    };
    &*kind.group == "flotilla.dev"
        || kind.group.strip_suffix(".karmada.io").is_some_and(|group| KARMADA_GROUPS.contains(&group))
        || KINDS.iter().any(is_misspelt)
}

pub fn parse(manifest: &Manifest, problems: &mut Vec<Problem>) -> Option<Config> {
    let mut findings = Findings::default();
    let config = convert(manifest, &mut findings);
    manifest.report(findings, problems).then_some(config).flatten()
}

fn convert(manifest: &Manifest, findings: &mut Findings) -> Option<Config> {
    let object = &*manifest.object;
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    if !KINDS.contains(&(api_version, kind)) {
        refuse_kind(kind, findings);
        return None;
    }
    Some(match kind {
        "Cluster" => {
            let configured = typed::<ClusterSpec>(manifest, "spec", findings)?;
            Config::Cluster(configured.clone(), Arc::new(cluster(manifest, &configured.spec, findings)))
        }
        "HelmRelease" => typed::<ReleaseSpec>(manifest, "spec", findings).map(|_| Config::Release)?,
        "Fleet" => Config::Fleet(typed(manifest, "spec", findings)?),
        "PropagationPolicy" | "ClusterPropagationPolicy" => Config::Policy(typed(manifest, "spec", findings)?),
        "OverridePolicy" | "ClusterOverridePolicy" => Config::Override(typed(manifest, "spec", findings)?),
        "RolloutPolicy" | "ClusterRolloutPolicy" => Config::Rollout(typed(manifest, "spec", findings)?),
        "ClusterTaintPolicy" => Config::TaintPolicy(typed(manifest, "spec", findings)?),
        "WorkloadRebalancer" => Config::Rebalancer(typed(manifest, "spec", findings)?),
        "ResourceInterpreterCustomization" => Config::Customization(typed(manifest, "spec", findings)?),
        "ResourceRegistry" => Config::Registry(typed(manifest, "spec", findings)?),
        "MultiClusterService" => Config::SharedService(typed(manifest, "spec", findings)?),
        _ => Config::Webhooks(typed(manifest, "webhooks", findings)?),
    })
}

/// The field that holds a kind's body, and its JSON Schema.
pub fn body_schema(kind: &str, generator: &mut schemars::SchemaGenerator) -> (&'static str, schemars::Schema) {
    let spec = match kind {
        "Cluster" => generator.subschema_for::<ClusterSpec>(),
        "HelmRelease" => generator.subschema_for::<ReleaseSpec>(),
        "Fleet" => generator.subschema_for::<FleetSpec>(),
        "PropagationPolicy" | "ClusterPropagationPolicy" => generator.subschema_for::<PropagationSpec>(),
        "OverridePolicy" | "ClusterOverridePolicy" => generator.subschema_for::<OverrideSpec>(),
        "RolloutPolicy" | "ClusterRolloutPolicy" => generator.subschema_for::<RolloutSpec>(),
        "ClusterTaintPolicy" => generator.subschema_for::<TaintPolicySpec>(),
        "WorkloadRebalancer" => generator.subschema_for::<RebalancerSpec>(),
        "ResourceInterpreterCustomization" => generator.subschema_for::<CustomizationSpec>(),
        "ResourceRegistry" => generator.subschema_for::<RegistrySpec>(),
        "MultiClusterService" => generator.subschema_for::<SharedServiceSpec>(),
        services::INGRESS => generator.subschema_for::<k8s_openapi::api::networking::v1::IngressSpec>(),
        _ => return ("webhooks", generator.subschema_for::<Webhooks>()),
    };
    ("spec", spec)
}

fn refuse_kind(kind: &str, findings: &mut Findings) {
    let remove = "remove it, or list its file in .flotillaignore";
    if let Some((api_version, _)) = KINDS.iter().find(|(_, name)| *name == kind) {
        findings.error("apiVersion", format!("not the apiVersion of {kind}"), format!("use {api_version}"));
    } else if ["ResourceBinding", "ClusterResourceBinding", "Work"].contains(&kind) {
        findings.error("kind", format!("{kind} is a result, not an input"), "remove it, or pass it with --observed");
    } else {
        let near = closest(kind, KINDS.map(|(_, name)| name)).map(|name| format!("did you mean {name}?"));
        findings.error("kind", format!("Flotilla does not have the kind {kind}"), near.unwrap_or(remove.into()));
    }
}

fn cluster(manifest: &Manifest, spec: &ClusterSpec, findings: &mut Findings) -> Cluster {
    let metadata = &manifest.object["metadata"];
    let (name, labels) = (text(&metadata["name"]), string_map(&metadata["labels"]));
    if !names::is_cluster_name(name) {
        findings.error("metadata.name", "not a cluster name", "use at most 48 lower-case letters, digits and `-`");
    }
    names::check_labels("metadata.labels", &labels, findings);
    let context = annotation(&manifest.object, marks::CONTEXT).unwrap_or(name).into();
    let annotations = string_map(&metadata["annotations"]);
    if annotations.get(marks::AGENTS_SINCE).is_some_and(|time| time.parse::<crate::api::time::Timestamp>().is_err()) {
        let cause = format!("{} is not a time", marks::AGENTS_SINCE);
        findings.error(
            "metadata.annotations",
            cause,
            "write it like 2030-01-31T12:00:00Z, or run `flotilla agent revoke`",
        );
    }
    Cluster {
        name: name.into(),
        labels,
        annotations,
        context,
        spec: spec.clone(),
        at: manifest.origin.at.clone(),
        discovered_in: None,
    }
}

fn typed<T: DeserializeOwned + Validate>(
    manifest: &Manifest,
    field: &str,
    findings: &mut Findings,
) -> Option<Arc<Configured<T>>> {
    let object = &*manifest.object;
    let mut identity = Identity::of(object);
    let is_namespaced = matches!(
        &*identity.kind.kind,
        "PropagationPolicy" | "OverridePolicy" | "RolloutPolicy" | "HelmRelease" | "MultiClusterService"
    );
    identity.namespace = match &*identity.namespace {
        _ if !is_namespaced => "".into(),
        "" => "default".into(),
        _ => identity.namespace,
    };
    check_envelope(object, &identity, field, findings);
    if variables::is_opted_in(object) {
        variables::check(&object[field], field, findings);
    }
    let is_values = |pointer: &String| pointer.starts_with("/spec/values/") && &*identity.kind.kind == "HelmRelease";
    if let Some(pointer) = masks::pointers(object, masks::Cause::Sealed).iter().find(|pointer| !is_values(pointer)) {
        let hint = "only templates and a HelmRelease's values can be encrypted";
        findings.error(pointer.replace('/', ".").trim_matches('.'), "encrypted", hint);
        return None;
    }
    let mut body = object[field].clone();
    drop_nulls(&mut body);
    super::services::redirect_selectors(&mut body);
    if body.is_null() {
        body = if field == "spec" { Value::Object(Default::default()) } else { Value::Array(Vec::new()) };
    }
    let spec: T = deserialize(body, field, findings)?;
    spec.validate(findings);
    Some(Arc::new(Configured {
        path: tidy(annotation(object, marks::PATH).unwrap_or_default()).into(),
        has_variables: variables::is_opted_in(object),
        all_containers: annotation(object, marks::CONTAINERS).is_some(),
        identity,
        spec,
        digest: manifest.digest,
        origin: manifest.origin.clone(),
    }))
}

/// Everything outside the body: unknown fields, our annotations, and the namespaces that selectors name.
fn check_envelope(object: &Value, identity: &Identity, body: &str, findings: &mut Findings) {
    let metadata_fields = "name generateName namespace labels annotations uid resourceVersion generation selfLink \
        creationTimestamp deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields";
    let top_fields = format!("apiVersion kind metadata status {body}");
    for (prefix, map, known) in [("", object, top_fields.as_str()), ("metadata.", &object["metadata"], metadata_fields)]
    {
        for (key, _) in entries(map).filter(|(key, _)| !known.split(' ').any(|field| field == *key)) {
            findings.error(format!("{prefix}{key}"), "unknown field", spelling_hint(key, known.split(' ').collect()));
        }
    }
    if entries(&object["status"]).next().is_some() {
        findings.warning("status", "status in the repository has no effect", "remove it, or pass it with --observed");
    }
    if !names::is_dns_subdomain(&identity.name) {
        findings.error("metadata.name", "not a valid name", "use lower-case letters, digits, `-` and `.`");
    }
    let ours: &[&str] = match &*identity.kind.kind {
        "Cluster" => &[marks::CONTEXT, marks::AGENTS_SINCE],
        "PropagationPolicy" | "ClusterPropagationPolicy" => &[marks::PATH],
        "OverridePolicy" | "ClusterOverridePolicy" => &[marks::PATH, marks::CONTAINERS, marks::VARIABLES],
        "HelmRelease" => &[marks::VARIABLES, marks::DEPENDS_ON],
        _ => &[],
    };
    for (key, value) in entries(&object["metadata"]["annotations"]).filter(|(key, _)| key.starts_with("flotilla.dev/"))
    {
        if !ours.contains(&key.as_str()) {
            findings.error(
                "metadata.annotations",
                format!("`{key}` means nothing here"),
                spelling_hint(key, ours.to_vec()),
            );
        } else if key == marks::CONTAINERS && value != "all" {
            findings.error("metadata.annotations", format!("`{key}` has only one value"), "write `all`");
        } else if key == marks::VARIABLES && value != "true" && value != "false" {
            findings.error("metadata.annotations", format!("`{key}` is not valid"), "write \"true\" or \"false\"");
        }
    }
    for (index, selector) in items(&object["spec"]["resourceSelectors"]).iter().enumerate() {
        let namespace = text(&selector["namespace"]);
        if !identity.namespace.is_empty() && !namespace.is_empty() && namespace != &*identity.namespace {
            let cause = format!("a policy in `{}` cannot select from `{namespace}`", identity.namespace);
            let hint = format!("move the policy there, or make it a Cluster{}", identity.kind.kind);
            findings.error(format!("spec.resourceSelectors[{index}].namespace"), cause, hint);
        }
    }
}

/// Go reads null as absent. An overrider's `value` is the user's data and keeps its nulls.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(drop_nulls),
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.iter_mut().filter(|(key, _)| *key != "value").for_each(|(_, value)| drop_nulls(value));
        }
        _ => {}
    }
}

/// Deserializes the value at `root`, wording a failure for someone who edits YAML.
pub fn deserialize<T: DeserializeOwned>(value: Value, root: &str, findings: &mut Findings) -> Option<T> {
    let error = match serde_path_to_error::deserialize(value) {
        Ok(typed) => return Some(typed),
        Err(error) => error,
    };
    let path = format!("{root}.{}", error.path()).replace(".[", "[").trim_matches('.').to_owned();
    let message = error.inner().to_string();
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((found, known)) if message.starts_with("unknown field") => {
            findings.error(path, "unknown field", spelling_hint(found, known.to_vec()))
        }
        Some((found, known)) if message.starts_with("unknown variant") => {
            findings.error(path, format!("`{found}` is not allowed here"), spelling_hint(found, known.to_vec()))
        }
        Some((field, _)) if message.starts_with("missing field") => {
            findings.error(path, format!("{field} is required"), "add it")
        }
        _ => {
            let (found, expected) = message.split_once(", expected ").unwrap_or((&message, ""));
            let hint = match expected {
                "a string" => "put the value in quotes",
                "a sequence" => "write a list, each item starting with `- `",
                "a boolean" => "write true or false, without quotes",
                "u16" | "u32" | "u64" => "write a whole number that is not negative, without quotes",
                "i32" | "i64" => "write a whole number, without quotes",
                _ if expected.starts_with("struct") || expected == "a map" => "write `key: value` lines, indented",
                _ => "see docs/policies.md",
            };
            findings.error(path, found, hint)
        }
    }
    None
}

fn spelling_hint(found: &str, known: Vec<&str>) -> String {
    match closest(found, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "remove it".into(),
        None => format!("check its indentation, or use one of: {}", known.join(", ")),
    }
}
