//! The kinds that teach Flotilla about custom resources: Lua customizations and webhooks.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{is_api_version, is_kind};
use crate::allow_list::has_credentials;
use crate::problem::{Findings, Validate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operation {
    InterpretReplica,
    InterpretComponent,
    ReviseReplica,
    Retain,
    InterpretStatus,
    AggregateStatus,
    InterpretHealth,
    InterpretDependency,
}

impl Operation {
    /// Each with its name in Karmada's API.
    pub const ALL: [(&str, Self); 8] = [
        ("InterpretReplica", Self::InterpretReplica),
        ("InterpretComponent", Self::InterpretComponent),
        ("ReviseReplica", Self::ReviseReplica),
        ("Retain", Self::Retain),
        ("InterpretStatus", Self::InterpretStatus),
        ("AggregateStatus", Self::AggregateStatus),
        ("InterpretHealth", Self::InterpretHealth),
        ("InterpretDependency", Self::InterpretDependency),
    ];

    /// The global function that a script must define.
    pub fn function(self) -> &'static str {
        match self {
            Self::InterpretReplica => "GetReplicas",
            Self::InterpretComponent => "GetComponents",
            Self::ReviseReplica => "ReviseReplica",
            Self::Retain => "Retain",
            Self::InterpretStatus => "ReflectStatus",
            Self::AggregateStatus => "AggregateStatus",
            Self::InterpretHealth => "InterpretHealth",
            Self::InterpretDependency => "GetDependencies",
        }
    }
}

/// The keys of `spec.customizations`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum ScriptKey {
    ReplicaResource,
    ComponentResource,
    ReplicaRevision,
    Retention,
    StatusReflection,
    StatusAggregation,
    HealthInterpretation,
    DependencyInterpretation,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Script {
    lua_script: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TargetKind {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomizationSpec {
    pub target: TargetKind,
    #[serde(default)]
    customizations: BTreeMap<ScriptKey, Script>,
}

impl CustomizationSpec {
    /// Each script with its operation and its key in the file.
    pub fn scripts(&self) -> impl Iterator<Item = (Operation, &'static str, &str)> {
        self.customizations.iter().map(|(key, script)| {
            let (operation, key) = match key {
                ScriptKey::ReplicaResource => (Operation::InterpretReplica, "replicaResource"),
                ScriptKey::ComponentResource => (Operation::InterpretComponent, "componentResource"),
                ScriptKey::ReplicaRevision => (Operation::ReviseReplica, "replicaRevision"),
                ScriptKey::Retention => (Operation::Retain, "retention"),
                ScriptKey::StatusReflection => (Operation::InterpretStatus, "statusReflection"),
                ScriptKey::StatusAggregation => (Operation::AggregateStatus, "statusAggregation"),
                ScriptKey::HealthInterpretation => (Operation::InterpretHealth, "healthInterpretation"),
                ScriptKey::DependencyInterpretation => (Operation::InterpretDependency, "dependencyInterpretation"),
            };
            (operation, key, script.lua_script.as_str())
        })
    }
}

impl Validate for CustomizationSpec {
    fn validate(&self, findings: &mut Findings) {
        if self.customizations.contains_key(&ScriptKey::ComponentResource) {
            findings.warning(
                "spec.customizations.componentResource",
                "components have no effect on scheduling",
                "as in Karmada by default; `flotilla interpret` runs the script",
            );
        }
        if !is_api_version(&self.target.api_version) || !is_kind(&self.target.kind) {
            findings.error("spec.target", "not an apiVersion and kind", "for example `example.com/v1` and `Widget`");
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Webhooks(pub Vec<Webhook>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    pub client_config: ClientConfig,
    #[serde(default)]
    pub rules: Vec<WebhookRule>,
    pub timeout_seconds: Option<u64>,
    pub interpreter_context_versions: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClientConfig {
    url: Option<String>,
    service: Option<ServiceRef>,
    ca_bundle: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ServiceRef {
    namespace: String,
    name: String,
    #[serde(default)]
    path: String,
    port: Option<u16>,
}

impl ClientConfig {
    /// The HTTPS address to call, if the configuration names exactly one.
    pub fn url(&self) -> Option<url::Url> {
        let text = match (&self.url, &self.service) {
            (Some(url), None) => url.clone(),
            (None, Some(ServiceRef { namespace, name, path, port })) => {
                format!("https://{name}.{namespace}.svc:{}/{}", port.unwrap_or(443), path.trim_start_matches('/'))
            }
            _ => return None,
        };
        let url = url::Url::parse(&text).ok()?;
        let has_suffix = url.query().is_some() || url.fragment().is_some();
        (url.scheme() == "https" && !has_credentials(&url) && !has_suffix).then_some(url)
    }

    pub fn ca_bundle(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.ca_bundle.split_whitespace().collect::<String>()).ok()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WebhookRule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    kinds: Vec<String>,
}

impl Webhook {
    pub fn handles(&self, operation: Operation, api_version: &str, kind: &str) -> bool {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let lists = |list: &[String], item: &str| list.iter().any(|entry| entry == "*" || entry == item);
        self.rules.iter().any(|rule| {
            lists(&rule.kinds, kind)
                && lists(&rule.api_groups, group)
                && lists(&rule.api_versions, version)
                && lists(&rule.operations, &format!("{operation:?}"))
        })
    }
}

impl Validate for Webhooks {
    fn validate(&self, findings: &mut Findings) {
        for (index, hook) in self.0.iter().enumerate() {
            let path = format!("webhooks[{index}]");
            if self.0[..index].iter().any(|earlier| earlier.name == hook.name) {
                findings.error(&path, format!("two webhooks are named `{}`", hook.name), "rename one");
            }
            if hook.client_config.url().is_none() {
                let hint = "give either service, or an https:// url with no user, query or fragment";
                findings.error(format!("{path}.clientConfig"), "no usable address", hint);
            }
            if hook.client_config.ca_bundle().is_none() {
                findings.error(
                    format!("{path}.clientConfig.caBundle"),
                    "not base64",
                    "encode the PEM file with base64",
                );
            }
            if hook.timeout_seconds.is_some_and(|seconds| !(1..=30).contains(&seconds)) {
                findings.error(format!("{path}.timeoutSeconds"), "out of range", "use 1 to 30");
            }
            if !hook.interpreter_context_versions.iter().any(|version| version == "v1alpha1") {
                findings.error(
                    format!("{path}.interpreterContextVersions"),
                    "no version in common",
                    "include v1alpha1",
                );
            }
            for name in hook.rules.iter().flat_map(|rule| &rule.operations) {
                if name == "Prune" {
                    findings.warning(format!("{path}.rules"), "operation Prune is never called", "remove it");
                } else if name != "*" && !Operation::ALL.iter().any(|(known, _)| known == name) {
                    let hint = "use a name such as InterpretReplica, or `*`";
                    findings.error(format!("{path}.rules"), format!("`{name}` is not an operation"), hint);
                }
            }
        }
    }
}
