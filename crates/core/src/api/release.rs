//! The HelmRelease kind, and what Helm's annotations on a chart's objects mean.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::identity::{GroupKind, Identity};
use super::kinds::{Tier, tier};
use super::marks;
use super::names::{is_dns_label, is_dns_subdomain};
use super::object::Head;
use super::values::{ValuesFileRef, ValuesFrom};
use crate::allow_list::has_credentials;
use crate::json::{annotation, entries, map_at};
use crate::problem::{Findings, Validate};
use crate::time::Period;

const NAME_LIMIT: usize = 53;

pub(crate) fn is_release(kind: &GroupKind) -> bool {
    kind.pair() == ("flotilla.dev", "HelmRelease")
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ReleaseSpec {
    pub chart: ChartRef,
    #[serde(default)]
    pub values: Map<String, Value>,
    #[serde(default)]
    pub values_files: Vec<ValuesFileRef>,
    #[serde(default)]
    pub values_from: Vec<ValuesFrom>,
    /// Holds the post hooks until the workloads are healthy.
    #[serde(default)]
    pub wait: bool,
    pub release_name: Option<String>,
    pub target_namespace: Option<String>,
    /// How often a version range is resolved again.
    #[serde(default = "default_interval")]
    pub interval: Period,
    #[serde(default)]
    pub install: Install,
    #[serde(default)]
    pub upgrade: HookSwitch,
    #[serde(default)]
    pub uninstall: HookSwitch,
}

fn default_interval() -> Period {
    Period::seconds(600)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChartRef {
    pub path: String,
    pub repository: String,
    pub name: String,
    pub version: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    pub disable_hooks: bool,
    pub crds: Crds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Crds {
    #[default]
    #[serde(alias = "Create")]
    CreateReplace,
    Skip,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HookSwitch {
    pub disable_hooks: bool,
}

pub fn is_release_name(name: &str) -> bool {
    name.len() <= NAME_LIMIT && is_dns_subdomain(name)
}

impl ChartRef {
    /// What is wrong with a chart in a repository or registry, as field, cause and hint.
    pub fn remote_flaw(&self) -> Option<(&'static str, &'static str, &'static str)> {
        let is_repository = |url: &url::Url| url.has_host() && ["https", "http", "oci"].contains(&url.scheme());
        let Some(url) = url::Url::parse(&self.repository).ok().filter(is_repository) else {
            return Some(("repository", "not the address of a chart repository", "start it with https:// or oci://"));
        };
        if has_credentials(&url) || url.query().is_some() {
            let hint = "give them with --chart-credentials";
            return Some(("repository", "credentials do not belong in the repository", hint));
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !self.name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !self.name.chars().all(is_plain) {
            return Some(("name", "not a chart's name", "use letters, digits, `-`, `_` and `.`"));
        }
        if self.version.trim().is_empty() {
            let hint =
                "give a version, or a range such as `1.x`; '*' takes each new version, major ones too, with no commit";
            return Some(("version", "no version is given", hint));
        }
        None
    }

    /// Whether `version` names one version, which never needs resolving again.
    pub fn is_exact(&self) -> bool {
        semver::Version::parse(self.version.trim_start_matches('v')).is_ok()
    }
}

impl Validate for ReleaseSpec {
    fn validate(&self, findings: &mut Findings) {
        let chart = &self.chart;
        let is_remote = [&chart.repository, &chart.name, &chart.version].iter().any(|field| !field.is_empty());
        if chart.path.is_empty() != is_remote {
            findings.error(
                "spec.chart",
                "a chart has one source",
                "give `path`, or `repository`, `name` and `version`",
            );
        } else if is_remote && let Some((field, cause, hint)) = chart.remote_flaw() {
            findings.error(format!("spec.chart.{field}"), cause, hint);
        }
        if self.release_name.as_ref().is_some_and(|name| !is_release_name(name)) {
            findings.error(
                "spec.releaseName",
                "not a release name",
                "use at most 53 lower-case letters, digits and `-`",
            );
        }
        if self.target_namespace.as_ref().is_some_and(|name| !is_dns_label(name)) {
            findings.error("spec.targetNamespace", "not valid", "use lower case, digits and `-`");
        }
        for (index, source) in self.values_from.iter().enumerate() {
            source.validate(&format!("spec.valuesFrom[{index}]"), findings);
        }
        if self.interval.0.as_secs() == 0 {
            findings.error("spec.interval", "must be at least 1s", "to stay on one version, name it exactly");
        }
    }
}

/// The chart that a release resolved to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChartVersion {
    pub chart: String,
    pub version: String,
    /// `sha256:` and the sum of the archive, or of the folder's files.
    pub digest: String,
}

/// The annotation that makes an object a hook.
pub(crate) const HOOK: &str = "helm.sh/hook";

pub const PRE_DELETE: &str = "pre-delete";
pub const POST_DELETE: &str = "post-delete";

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub events: Vec<String>,
    pub weight: i64,
    pub deleted_on_success: bool,
    pub deleted_on_failure: bool,
    /// It is one of the release's ordinary objects too, so it is only applied early, and never deleted.
    pub is_also_ordinary: bool,
}

impl Hook {
    /// `None` for an object that is not a hook.
    pub fn of(object: &Value) -> Option<Self> {
        Self::of_head(object)
    }

    pub(crate) fn of_head(object: &impl Head) -> Option<Self> {
        let list =
            |key| Some(object.annotation(key)?.split(',').map(|word| word.trim().to_lowercase()).collect::<Vec<_>>());
        let deleted =
            |policy: &str| list("helm.sh/hook-delete-policy").is_some_and(|list| list.iter().any(|p| p == policy));
        Some(Self {
            events: list(HOOK)?,
            weight: object.annotation("helm.sh/hook-weight").and_then(|weight| weight.parse().ok()).unwrap_or(0),
            deleted_on_success: deleted("hook-succeeded"),
            deleted_on_failure: deleted("hook-failed"),
            is_also_ordinary: false,
        })
    }

    pub fn runs_at(&self, event: &str) -> bool {
        self.events.iter().any(|own| own == event)
    }

    /// Whether it runs at an install or upgrade, and not only at a rollback or a deletion.
    pub fn runs_at_changes(&self) -> bool {
        ["pre-install", "post-install", "pre-upgrade", "post-upgrade"].iter().any(|event| self.runs_at(event))
    }

    pub fn runs_at_deletion(&self) -> bool {
        self.runs_at(PRE_DELETE) || self.runs_at(POST_DELETE)
    }

    /// Sorts hooks in the order in which they run.
    pub(crate) fn turn<'a>(&self, identity: &'a Identity) -> (i64, &'a str, Tier) {
        (self.weight, &identity.name, tier(&identity.kind))
    }

    /// The hook that [`merge_with_hook`] has merged into an ordinary object.
    pub(crate) fn merged_into(object: &impl Head) -> Option<Self> {
        Some(Self {
            events: object.annotation(marks::HOOK)?.split(',').map(String::from).collect(),
            weight: object.annotation(marks::HOOK_WEIGHT).and_then(|weight| weight.parse().ok()).unwrap_or(0),
            deleted_on_success: false,
            deleted_on_failure: false,
            is_also_ordinary: true,
        })
    }
}

/// Of a hook and an ordinary object with one name, the ordinary one, marked to be applied in the hook's turn.
///
/// Charts do this so that their hooks can use a ServiceAccount, say. `None` unless just one of the two is a hook, and
/// the other can serve in its place.
pub fn merge_with_hook(one: &Value, other: &Value) -> Option<Value> {
    let (mut merged, hook) = match (Hook::of(one), Hook::of(other)) {
        (None, Some(hook)) => (one.clone(), hook),
        (Some(hook), None) => (other.clone(), hook),
        _ => return None,
    };
    let kind = GroupKind::of(one);
    let mut fields = entries(one).chain(entries(other)).map(|(field, _)| field);
    let have_same_content = fields.all(|field| field == "metadata" || one[field] == other[field]);
    let can_serve = have_same_content || kind.pair() == ("", "ServiceAccount");
    if kind.runs_once() || !can_serve {
        return None;
    }
    // By the time of the later events, the ordinary object is there anyway.
    let is_early = |event: &String| event == "pre-install" || event == "pre-upgrade";
    let mut early: Vec<_> = hook.events.into_iter().filter(is_early).collect();
    if early.is_empty() {
        return Some(merged);
    }
    let mut weight = hook.weight;
    // A chart may have one hook for installs and another for upgrades.
    if let Some(first) = Hook::merged_into(&merged) {
        early.retain(|event| !first.events.contains(event));
        early = [first.events, early].concat();
        weight = weight.min(first.weight);
    }
    let annotations = map_at(&mut merged, &["metadata", "annotations"]);
    annotations.insert(marks::HOOK.into(), early.join(",").into());
    annotations.insert(marks::HOOK_WEIGHT.into(), weight.to_string().into());
    Some(merged)
}

/// Whether a chart's object outlives its release. Helm never deletes what is in `crds/`.
pub fn is_kept(object: &Value) -> bool {
    GroupKind::of(object).is_crd()
        || annotation(object, "helm.sh/resource-policy")
            .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}
