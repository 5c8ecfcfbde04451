//! Applying override policies to one cluster's copy.

use std::sync::Arc;

use serde_json::Value;

use crate::api::cluster::Cluster;
use crate::api::identity::{GroupKind, Identity};
use crate::api::image::Image;
use crate::api::names::{is_api_version, is_label_value};
use crate::api::overrides::{
    FieldOverrider, ImageComponent, ImageOverrider, ListOperator, ListOverrider, MapOverrider, RuleRef,
};
use crate::api::release::is_release;
use crate::api::selector::{Specificity, best_match};
use crate::api::variables::{self, Variables};
use crate::api::{kinds, marks};
use crate::desired::OverridePolicy;
use crate::json::{self, Operator, items, map_at, text};
use crate::problem::{Code, Location, Problem, clipped};
use crate::vault::Vault;
use crate::yaml;

const ALL_CONTAINERS_HINT: &str = "annotate the policy `flotilla.dev/containers: all` to cover them";

/// A field that an overrider changed.
#[derive(Clone, Debug)]
pub struct FieldChange {
    pub pointer: String,
    pub policy: Identity,
    pub at: Location,
}

#[derive(Default)]
pub struct Log {
    pub warnings: Vec<Problem>,
    /// Recorded only if it starts as `Some`.
    pub changes: Option<Vec<FieldChange>>,
    /// Those of the encrypted policies that had a rule for the cluster.
    pub vaults: Vec<Arc<Vault>>,
}

/// Cluster-scoped policies run first, so a label that they set can make a namespaced one match.
pub fn apply(
    object: &mut Value,
    candidates: &[&OverridePolicy],
    cluster: &Cluster,
    log: &mut Log,
) -> Result<(), Problem> {
    apply_patches(object, candidates, cluster, log, |_| true)
}

/// As [`apply`], but of the `plaintext` patches only those whose path is wanted.
pub fn apply_patches(
    object: &mut Value,
    candidates: &[&OverridePolicy],
    cluster: &Cluster,
    log: &mut Log,
    is_wanted: fn(&str) -> bool,
) -> Result<(), Problem> {
    for namespaced in [false, true] {
        let in_scope = candidates.iter().filter(|policy| policy.identity.namespace.is_empty() != namespaced);
        let mut matching: Vec<_> =
            in_scope.filter_map(|policy| Some((specificity(policy, object)?, *policy))).collect();
        matching.sort_by_key(|(specificity, policy)| (policy.path.len(), *specificity, &policy.identity.name));
        for (_, policy) in matching {
            for rule in rules_for(policy, cluster) {
                let unexpanded = |cause| {
                    Problem::error(Code::MissingVariable, &policy.origin.locate(&rule.path()), cause, variables::HINT)
                        .about(&policy.identity)
                };
                let expanded = policy.has_variables.then(|| rule.overriders.expanded(&Variables::of(cluster)));
                let expanded = expanded.transpose().map_err(unexpanded)?;
                let rule = RuleRef { overriders: expanded.as_ref().unwrap_or(rule.overriders), ..rule };
                if !policy.vault.is_empty() {
                    log.vaults.push(policy.vault.clone());
                }
                Step { object, policy, rule, log, warning: None }.run(is_wanted)?;
            }
        }
    }
    Ok(())
}

pub fn rules_for<'a>(policy: &'a OverridePolicy, cluster: &'a Cluster) -> impl Iterator<Item = RuleRef<'a>> {
    policy.spec.rules().filter(|rule| rule.target.is_none_or(|target| target.matches(cluster)))
}

fn specificity(policy: &OverridePolicy, object: &Value) -> Option<Specificity> {
    let selectors = &policy.spec.resource_selectors;
    if selectors.is_empty() { Some(Specificity::Kind) } else { best_match(selectors, object) }
}

/// Most of a chart's values are defaults that the release does not state, so an override may set one that is absent.
fn make_room(release: &mut Value, operator: Operator, pointer: &str) -> Operator {
    if operator == Operator::Remove || release.pointer(pointer).is_some() {
        return operator;
    }
    for (end, _) in pointer.match_indices('/').skip(1).take(100) {
        if release.pointer(&pointer[..end]).is_none_or(Value::is_null) {
            // The patch itself reports a path that leads nowhere.
            let _ = json::patch(release, Operator::Add, &pointer[..end], Value::Object(Default::default()));
        }
    }
    Operator::Add
}

struct Step<'a> {
    object: &'a mut Value,
    policy: &'a OverridePolicy,
    rule: RuleRef<'a>,
    log: &'a mut Log,
    warning: Option<(String, &'static str)>,
}

impl Step<'_> {
    /// The order is fixed, whatever it is in the file.
    fn run(&mut self, is_wanted: fn(&str) -> bool) -> Result<(), Problem> {
        let overriders = self.rule.overriders;
        self.each("imageOverrider", &overriders.image_overrider, Self::image)?;
        self.each("commandOverrider", &overriders.command_overrider, |step, o| step.list("command", o))?;
        self.each("argsOverrider", &overriders.args_overrider, |step, o| step.list("args", o))?;
        self.each("labelsOverrider", &overriders.labels_overrider, |step, o| step.map("labels", o))?;
        self.each("annotationsOverrider", &overriders.annotations_overrider, |step, o| step.map("annotations", o))?;
        self.each("fieldOverrider", &overriders.field_overrider, Self::field)?;
        self.each("plaintext", &overriders.plaintext, |step, patch| {
            if !is_wanted(&patch.path) {
                return Ok(());
            }
            let is_value = patch.path.starts_with("/spec/values/") && is_release(&GroupKind::of(step.object));
            let operator = if is_value { make_room(step.object, patch.operator, &patch.path) } else { patch.operator };
            json::patch(step.object, operator, &patch.path, patch.value.clone()).map_err(|error| error.to_string())
        })
    }

    fn each<T>(
        &mut self,
        field: &str,
        overriders: &[T],
        apply: impl Fn(&mut Self, &T) -> Result<(), String>,
    ) -> Result<(), Problem> {
        for (index, overrider) in overriders.iter().enumerate() {
            let (policy, rule, identity) = (self.policy, self.rule, Identity::of(self.object));
            let at = || policy.origin.locate(&format!("{}.overriders.{field}[{index}]", rule.path()));
            let before = self.log.changes.is_some().then(|| self.object.clone());
            let mut outcome = apply(self, overrider);
            if outcome.is_ok() && (!self.object["metadata"].is_object() || Identity::of(self.object) != identity) {
                outcome = Err("an override cannot change an object's kind, namespace or name".into());
            } else if outcome.is_ok() && !is_api_version(text(&self.object["apiVersion"])) {
                outcome = Err("the result has no valid apiVersion".into());
            } else if ["labels", "annotations"]
                .iter()
                .any(|map| self.object["metadata"][map].get(marks::PAUSED).is_some())
            {
                outcome = Err(format!("{} belongs on live objects only", marks::PAUSED));
            } else if field == "plaintext" && json::depth(self.object) > 110 {
                outcome = Err("the result is nested too deeply".into());
            }
            if let Err(cause) = outcome {
                let hint =
                    "paths refer to the template as written, with no API server defaults; `add` sets a new field";
                return Err(Problem::error(
                    Code::OverrideFailed,
                    &at(),
                    format!("{field} fails on {identity}: {cause}"),
                    hint,
                )
                .about(&identity));
            }
            if let Some((cause, hint)) = self.warning.take() {
                self.log.warnings.push(
                    Problem::warning(Code::OverrideWarning, &at(), format!("{field} on {identity}: {cause}"), hint)
                        .about(&identity),
                );
            }
            if let Some((changes, before)) = self.log.changes.as_mut().zip(before) {
                let change = |pointer| FieldChange { pointer, policy: policy.identity.clone(), at: at() };
                changes.extend(json::differences(&before, self.object).into_iter().map(change));
            }
        }
        Ok(())
    }

    /// Pointers to the containers that the policy covers. Warns if one that `matters` is passed over.
    fn containers(&mut self, matters: impl Fn(&Value) -> bool) -> Vec<String> {
        let kind = text(&self.object["kind"]);
        // Karmada looks at the kind's name alone, so look-alike custom kinds are covered too.
        let pod_spec =
            ["v1", "apps/v1", "batch/v1"].iter().find_map(|api| kinds::pod_spec_pointer(&GroupKind::new(api, kind)));
        let (mut covered, is_cron_job) = (Vec::new(), kind == "CronJob");
        for (spec, list) in pod_spec.into_iter().flat_map(|spec| [(spec, "containers"), (spec, "initContainers")]) {
            let containers = self.object.pointer(&format!("{spec}/{list}")).map_or(&[][..], items);
            for (index, _) in
                containers.iter().enumerate().filter(|(_, container)| container.is_object() && matters(container))
            {
                if self.policy.all_containers || list == "containers" && !is_cron_job {
                    covered.push(format!("{spec}/{list}/{index}"));
                } else {
                    let skipped = if is_cron_job { "CronJobs" } else { "init containers" };
                    self.warning = Some((format!("{skipped} are left as they are"), ALL_CONTAINERS_HINT));
                }
            }
        }
        covered
    }

    fn image(&mut self, overrider: &ImageOverrider) -> Result<(), String> {
        let pointers = match &overrider.predicate {
            Some(predicate) => vec![predicate.path.clone()],
            None => self.containers(|_| true).into_iter().map(|container| container + "/image").collect(),
        };
        for pointer in pointers {
            let Some(Value::String(reference)) = self.object.pointer_mut(&pointer) else {
                return Err(format!("`{pointer}` does not exist, or is not text"));
            };
            let mut image =
                Image::parse(reference).ok_or_else(|| format!("`{pointer}` is not a valid image reference"))?;
            let edited = |current: &str| match overrider.operator {
                Operator::Add => format!("{current}{}", overrider.value),
                Operator::Replace => overrider.value.clone(),
                Operator::Remove => String::new(),
            };
            match overrider.component {
                ImageComponent::Registry => image.registry = edited(&image.registry),
                ImageComponent::Repository => image.repository = edited(&image.repository),
                ImageComponent::Tag if overrider.operator == Operator::Remove => {
                    (image.tag, image.digest) = Default::default()
                }
                ImageComponent::Tag => {
                    let version = edited(if image.tag.is_empty() { &image.digest } else { &image.tag });
                    if !image.set_version(&version) {
                        let cause = format!("`{}` gives no valid tag, and is ignored", clipped(&overrider.value, 80));
                        self.warning = Some((
                            cause,
                            "a tag is letters, digits, `_`, `.` and `-`, and starts with none of the last two",
                        ));
                        if !image.tag.is_empty() {
                            image.digest.clear();
                        }
                    }
                }
            }
            *reference = image.to_string();
        }
        Ok(())
    }

    fn list(&mut self, field: &str, overrider: &ListOverrider) -> Result<(), String> {
        for pointer in self.containers(|container| container["name"] == overrider.container_name) {
            let Some(container) = self.object.pointer_mut(&pointer) else { continue };
            let mut list = items(&container[field]).to_vec();
            match overrider.operator {
                ListOperator::Add => list.extend(overrider.value.iter().cloned().map(Value::from)),
                ListOperator::Remove => list.retain(|item| !overrider.value.iter().any(|value| item == value)),
            }
            container[field] = list.into();
        }
        Ok(())
    }

    fn map(&mut self, field: &str, overrider: &MapOverrider) -> Result<(), String> {
        let map = map_at(self.object, &["metadata", field]);
        for (key, value) in &overrider.value {
            if field == "labels" && overrider.operator != Operator::Remove && !is_label_value(value) {
                return Err(format!(
                    "`{}` is not a label's value; variables need {}",
                    clipped(value, 80),
                    marks::VARIABLES
                ));
            }
            match overrider.operator {
                Operator::Remove => map.remove(key),
                Operator::Replace if !map.contains_key(key) => None,
                _ => map.insert(key.clone(), value.as_str().into()),
            };
        }
        Ok(())
    }

    fn field(&mut self, overrider: &FieldOverrider) -> Result<(), String> {
        let path = &overrider.field_path;
        let Some(Value::String(embedded)) = self.object.pointer_mut(path) else {
            return Err(format!("`{path}` does not exist, or is not text"));
        };
        let is_json = !overrider.json.is_empty();
        let mut document = match is_json {
            true => serde_json::from_str(embedded)
                .map_err(|error| format!("`{path}` is not JSON, at its line {}", error.line()))?,
            false => yaml::read_embedded(embedded).map_err(|cause| format!("in `{path}`, {cause}"))?,
        };
        for patch in overrider.json.iter().chain(&overrider.yaml) {
            json::patch(&mut document, patch.operator, &patch.sub_path, patch.value.clone().unwrap_or_default())
                .map_err(|error| format!("in `{path}`, {error}"))?;
            if json::depth(&document) > 128 {
                return Err("the result is nested too deeply".into());
            }
        }
        *embedded = match is_json {
            true => document.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"),
            false => yaml::write(&document),
        };
        Ok(())
    }
}
