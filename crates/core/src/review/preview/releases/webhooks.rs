//! How admission webhooks, admission policies and a CRD's conversion change, in words.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::identity::GroupKind;
use crate::json::{entries, items, text};

/// For an object of the group `admissionregistration.k8s.io`.
pub(super) fn changes(kind: &GroupKind, before: &Value, after: &Value) -> Vec<String> {
    if !kind.kind.ends_with("WebhookConfiguration") {
        return Vec::from_iter(policy_change(before, after));
    }
    let mut changes = Vec::new();
    for new in items(&after["webhooks"]) {
        let name = text(&new["name"]);
        let Some(old) = counterpart(before, new) else {
            let on_failure = new["failurePolicy"].as_str().unwrap_or("Fail");
            changes.push(format!("adds {name}, with failurePolicy {on_failure}, for {}", requests(new)));
            continue;
        };
        let fields = differing_fields(old, new);
        if !fields.is_empty() {
            changes.push(format!("changes {name}: {}", fields.join("; ")));
        }
    }
    for old in items(&before["webhooks"]).iter().filter(|old| counterpart(after, old).is_none()) {
        changes.push(format!("removes {}", text(&old["name"])));
    }
    changes
}

pub(super) fn conversion_change(before: &Value, after: &Value) -> Option<String> {
    let [old, new] = [before, after].map(|crd| &crd["spec"]["conversion"]);
    match (old["strategy"] == "Webhook", new["strategy"] == "Webhook") {
        (false, true) => Some("adds a conversion webhook".into()),
        (true, false) => Some("removes its conversion webhook".into()),
        (true, true) if old != new => {
            let fields = differing_fields(&old["webhook"], &new["webhook"]);
            Some(format!("changes its conversion webhook: {}", fields.join("; ")))
        }
        _ => None,
    }
}

fn policy_change(before: &Value, after: &Value) -> Option<String> {
    if before.is_null() {
        return Some("is new".into());
    }
    if after.is_null() {
        return Some("is deleted".into());
    }
    let fields = differing_fields(&before["spec"], &after["spec"]);
    if fields.is_empty() { None } else { Some(format!("changes {}", fields.join("; "))) }
}

fn counterpart<'a>(configuration: &'a Value, webhook: &Value) -> Option<&'a Value> {
    items(&configuration["webhooks"]).iter().find(|own| own["name"] == webhook["name"])
}

fn differing_keys<'a>(before: &'a Value, after: &'a Value) -> BTreeSet<&'a str> {
    let keys = entries(before).chain(entries(after)).map(|(key, _)| key.as_str());
    keys.filter(|key| before[key] != after[key]).collect()
}

fn differing_fields(before: &Value, after: &Value) -> Vec<String> {
    let mut fields = Vec::new();
    for key in differing_keys(before, after) {
        if key == "rules" && requests(before) != requests(after) {
            fields.push(format!("rules, now for {}", requests(after)));
        } else if key == "clientConfig" {
            // Its URL may hold a token, and its CA is long.
            let inner = differing_keys(&before[key], &after[key]);
            fields.extend(inner.into_iter().map(|inner| format!("{key}.{inner}")));
        } else if let (Some(old), Some(new)) = (scalar(&before[key]), scalar(&after[key])) {
            fields.push(format!("{key} {old} → {new}"));
        } else {
            fields.push(key.into());
        }
    }
    fields
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("unset".into()),
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// Such as `CREATE, UPDATE of ingresses in networking.k8s.io`.
fn requests(webhook: &Value) -> String {
    let mut rules = Vec::new();
    for rule in items(&webhook["rules"]) {
        let list = |key: &str| Vec::from_iter(items(&rule[key]).iter().map(text));
        let groups = list("apiGroups").into_iter().map(|group| if group.is_empty() { "core" } else { group });
        let groups = Vec::from_iter(groups).join(", ");
        rules.push(format!("{} of {} in {groups}", list("operations").join(", "), list("resources").join(", ")));
    }
    if rules.is_empty() { "no requests".into() } else { rules.join(" and ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(text: &str) -> Value {
        crate::yaml::read_embedded(text).unwrap()
    }

    #[test]
    fn webhooks_are_followed_by_name() {
        let pods = "rules: [{operations: [CREATE], apiGroups: [''], resources: [pods]}]";
        let before = yaml("webhooks: [{name: a, failurePolicy: Ignore, clientConfig: {url: x}}, {name: b}, {name: c}]");
        let after = yaml(&format!(
            "webhooks: [{{name: d, {pods}}}, {{name: c}}, \
             {{name: a, failurePolicy: Fail, clientConfig: {{url: z}}, objectSelector: {{}}, {pods}}}]"
        ));
        assert_eq!(
            changes(
                &GroupKind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
                &before,
                &after
            ),
            [
                "adds d, with failurePolicy Fail, for CREATE of pods in core",
                "changes a: clientConfig.url; failurePolicy Ignore → Fail; objectSelector; rules, now for CREATE of pods in core",
                "removes b"
            ]
        );
    }

    #[test]
    fn admission_policies_and_conversion_webhooks_count() {
        let kind = GroupKind::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
        let policy = |rule: &str| yaml(&format!("spec: {{validations: [{{expression: {rule}}}]}}"));
        assert_eq!(changes(&kind, &policy("a"), &policy("b")), ["changes validations"]);
        assert_eq!(changes(&kind, &policy("a"), &Value::Null), ["is deleted"]);
        let converting = yaml("spec: {conversion: {strategy: Webhook}}");
        assert_eq!(conversion_change(&yaml("spec: {}"), &converting).unwrap(), "adds a conversion webhook");
        assert_eq!(conversion_change(&converting, &converting), None);
    }
}
