//! Turning the kinds that configure Flotilla into typed, validated values.
//!
//! To add a kind, list it in [`KINDS`], give it a variant of [`Config`], and name it in `convert` and [`body_schema`].

pub use super::deserialize::{deserialize, drop_nulls};

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::manifest::Manifest;
use super::{envelope, ingress};
use crate::api::cluster::{Cluster, ClusterSpec};
use crate::api::fleet::FleetSpec;
use crate::api::identity::Identity;
use crate::api::interpreter::{CustomizationSpec, Webhooks};
use crate::api::overrides::{OverrideSpec, is_values_path};
use crate::api::propagation::{PropagationSpec, RebalancerSpec};
use crate::api::registry::{self, RegistrySpec};
use crate::api::release::ReleaseSpec;
use crate::api::rollout::RolloutSpec;
use crate::api::services::{self, SharedServiceSpec};
use crate::api::taint_policy::TaintPolicySpec;
use crate::api::{marks, names, variables};
use crate::digest::Digest;
use crate::json::{annotation, field_path, items, string_map, text};
use crate::paths::tidy;
use crate::problem::{Findings, Problem, Validate, closest};
use crate::time::Timestamp;
use crate::vault::{self, Vault};
use crate::yaml::Origin;

/// An object that configures Flotilla. The namespace in `identity` is empty if its kind is cluster-scoped.
#[derive(Debug)]
pub struct Configured<T> {
    pub identity: Identity,
    /// The folder, from the root of `--path`, whose templates a policy sees. Empty for all.
    pub path: Arc<str>,
    /// An override policy also covers init containers and CronJobs.
    pub all_containers: bool,
    /// Cluster variables are expanded in the object.
    pub has_variables: bool,
    pub spec: T,
    pub digest: Digest,
    pub origin: Origin,
    /// What the masks in an override of a chart's values stand for.
    pub vault: Arc<Vault>,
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

/// The apiVersion and name of each kind that configures Flotilla.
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
    let is_karmadas = kind.group.strip_suffix(".karmada.io").is_some_and(|group| KARMADA_GROUPS.contains(&group));
    &*kind.group == "flotilla.dev" || is_karmadas || KINDS.iter().any(is_misspelt)
}

/// `None` if the object has an error.
pub fn parse(manifest: &Manifest, problems: &mut Vec<Problem>) -> Option<Config> {
    let mut findings = Findings::default();
    let config = convert(manifest, &mut findings);
    let is_valid = manifest.report(findings, problems);
    if is_valid { config } else { None }
}

fn convert(manifest: &Manifest, findings: &mut Findings) -> Option<Config> {
    let object = &*manifest.object;
    let api_version = text(&object["apiVersion"]);
    let kind = text(&object["kind"]);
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
    if let Some((api_version, _)) = KINDS.iter().find(|(_, name)| *name == kind) {
        findings.error("apiVersion", format!("not the apiVersion of {kind}"), format!("use {api_version}"));
    } else if ["ResourceBinding", "ClusterResourceBinding", "Work"].contains(&kind) {
        findings.error("kind", format!("{kind} is a result, not an input"), "remove it, or pass it with --observed");
    } else {
        let hint = match closest(kind, KINDS.map(|(_, name)| name)) {
            Some(name) => format!("did you mean {name}?"),
            None => "remove it, or list its file in .flotillaignore".into(),
        };
        findings.error("kind", format!("Flotilla does not have the kind {kind}"), hint);
    }
}

fn cluster(manifest: &Manifest, spec: &ClusterSpec, findings: &mut Findings) -> Cluster {
    let metadata = &manifest.object["metadata"];
    let name = text(&metadata["name"]);
    let labels = string_map(&metadata["labels"]);
    if !names::is_cluster_name(name) {
        findings.error("metadata.name", "not a cluster name", "use at most 48 lower-case letters, digits and `-`");
    }
    names::check_labels("metadata.labels", &labels, findings);
    let context = annotation(&manifest.object, marks::CONTEXT).unwrap_or(name).into();
    let annotations = string_map(&metadata["annotations"]);
    if annotations.get(marks::AGENTS_SINCE).is_some_and(|time| time.parse::<Timestamp>().is_err()) {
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

/// Checks the whole object, and deserializes its body, which is in `field`.
fn typed<T: DeserializeOwned + Validate>(
    manifest: &Manifest,
    field: &str,
    findings: &mut Findings,
) -> Option<Arc<Configured<T>>> {
    let object = &*manifest.object;
    let identity = scoped_identity(object);
    envelope::check(object, &identity, field, findings);
    if variables::is_opted_in(object) {
        let is_for_chart = |pointer: &str| is_chart_value(object, &format!("/{field}{pointer}"));
        variables::check(&object[field], field, is_for_chart, findings);
    }
    let encrypted = vault::pointers(object, vault::Cause::Sealed);
    if let Some(pointer) = encrypted.iter().find(|pointer| !is_chart_value(object, pointer)) {
        let hint = "only templates, a HelmRelease's values, and the `value` of a `plaintext` override of those can be \
                    encrypted; such a policy must select HelmReleases only";
        findings.error(field_path(pointer), "encrypted", hint);
        return None;
    }
    let mut body = object[field].clone();
    drop_nulls(&mut body);
    ingress::redirect_selectors(&mut body);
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
        vault: if encrypted.is_empty() { Arc::default() } else { manifest.vault.clone() },
    }))
}

/// Whether a field of a HelmRelease or an override policy ends up in a chart's values, and nowhere else.
fn is_chart_value(object: &Value, pointer: &str) -> bool {
    if object["kind"] == "HelmRelease" {
        return is_values_path(pointer);
    }
    let Some((overriders, rest)) = pointer.split_once("/overriders/plaintext/") else { return false };
    let mut steps = rest.split('/');
    let index = steps.next().unwrap_or_default();
    let path = object.pointer(&format!("{overriders}/overriders/plaintext/{index}/path")).map_or("", text);
    let selectors = items(&object["spec"]["resourceSelectors"]);
    let is_for_releases = !selectors.is_empty() && selectors.iter().all(|selector| selector["kind"] == "HelmRelease");
    is_for_releases && steps.next() == Some("value") && is_values_path(path)
}

/// The identity with the namespace that the kind's scope calls for, whatever is written.
fn scoped_identity(object: &Value) -> Identity {
    let mut identity = Identity::of(object);
    let is_namespaced = matches!(
        &*identity.kind.kind,
        "PropagationPolicy" | "OverridePolicy" | "RolloutPolicy" | "HelmRelease" | "MultiClusterService"
    );
    if !is_namespaced {
        identity.namespace = "".into();
    } else if identity.namespace.is_empty() {
        identity.namespace = "default".into();
    }
    identity
}
