//! What a role or a binding starts and stops allowing, in words. Rules that are only regrouped are no change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::json::{entries, items, text};

/// A rule stands for the product of its lists, so a short role can have billions of permissions.
const PERMISSION_LIMIT: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Permission<'a> {
    target: Target<'a>,
    verb: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target<'a> {
    /// With no `name`, every object of the resource.
    Resource {
        group: &'a str,
        resource: &'a str,
        name: Option<&'a str>,
    },
    Url(&'a str),
}

type Permissions<'a> = BTreeSet<Permission<'a>>;

pub(super) fn changes(before: &Value, after: &Value) -> Vec<String> {
    let mut changes = Vec::new();
    if before["rules"] != after["rules"] {
        match (permissions(before), permissions(after)) {
            (Some(old), Some(new)) => {
                changes.extend(beyond(&new, &old).into_iter().map(|words| format!("gains {words}")));
                changes.extend(beyond(&old, &new).into_iter().map(|words| format!("loses {words}")));
            }
            _ => changes.push("changes its rules, which are too many to compare".into()),
        }
    }
    let old = links(before);
    let new = links(after);
    changes.extend(new.difference(&old).map(|link| format!("now {link}")));
    changes.extend(old.difference(&new).map(|link| format!("no longer {link}")));
    changes
}

/// `None` if there are too many.
fn permissions(role: &Value) -> Option<Permissions<'_>> {
    let mut permissions = Permissions::new();
    let mut total: usize = 0;
    for rule in items(&role["rules"]) {
        let list = |key: &str| Vec::from_iter(items(&rule[key]).iter().map(text));
        let [groups, resources, urls, verbs] = ["apiGroups", "resources", "nonResourceURLs", "verbs"].map(list);
        let mut names: Vec<_> = list("resourceNames").into_iter().map(Some).collect();
        if names.is_empty() {
            names.push(None);
        }
        let target_count = groups.len().checked_mul(resources.len())?.checked_mul(names.len())?;
        total = total.checked_add(target_count.checked_add(urls.len())?.checked_mul(verbs.len().max(1))?)?;
        if total > PERMISSION_LIMIT {
            return None;
        }
        let mut targets: Vec<_> = urls.into_iter().map(Target::Url).collect();
        for group in groups {
            for &resource in &resources {
                targets.extend(names.iter().map(|&name| Target::Resource { group, resource, name }));
            }
        }
        for target in targets {
            permissions.extend(verbs.iter().map(|&verb| Permission { target, verb }));
        }
    }
    Some(permissions)
}

/// Whether `permissions` have `wanted`, or a wildcard for it.
fn allow(permissions: &Permissions, wanted: Permission) -> bool {
    let mut targets = Vec::new();
    match wanted.target {
        Target::Url(url) => targets.extend([url, "*"].map(Target::Url)),
        Target::Resource { group, resource, name } => {
            for group in [group, "*"] {
                for resource in [resource, "*"] {
                    targets.extend([name, None].map(|name| Target::Resource { group, resource, name }));
                }
            }
        }
    }
    let has = |target| [wanted.verb, "*"].into_iter().any(|verb| permissions.contains(&Permission { target, verb }));
    targets.into_iter().any(has)
}

/// What `own` allow and `others` do not, with one item for all the targets that have the same verbs.
fn beyond(own: &Permissions, others: &Permissions) -> Vec<String> {
    let mut verbs_by_target: BTreeMap<Target, Vec<&str>> = BTreeMap::new();
    for permission in own.iter().filter(|permission| !allow(others, **permission)) {
        verbs_by_target.entry(permission.target).or_default().push(permission.verb);
    }
    let mut targets_by_verbs: BTreeMap<Vec<&str>, Vec<String>> = BTreeMap::new();
    for (target, verbs) in verbs_by_target {
        targets_by_verbs.entry(verbs).or_default().push(target_in_words(target));
    }
    targets_by_verbs.iter().map(|(verbs, targets)| format!("{} on {}", verbs.join(", "), targets.join(", "))).collect()
}

/// As kubectl writes it: `deployments.apps/scale`.
fn target_in_words(target: Target) -> String {
    let (group, resource, name) = match target {
        Target::Url(url) => return format!("the URL {url}"),
        Target::Resource { group, resource, name } => (group, resource, name),
    };
    let (resource, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
    let dot = if group.is_empty() { "" } else { "." };
    let only = name.map(|name| format!(" named {name}")).unwrap_or_default();
    format!("{resource}{dot}{group}{subresource}{only}")
}

/// How the object passes permissions on: to a binding's subjects, or between aggregated roles.
fn links(object: &Value) -> BTreeSet<String> {
    let mut links = BTreeSet::new();
    let role = format!("{} {}", text(&object["roleRef"]["kind"]), text(&object["roleRef"]["name"]));
    for subject in items(&object["subjects"]) {
        let kind = text(&subject["kind"]);
        let name = text(&subject["name"]);
        if kind == "ServiceAccount" {
            let namespace = subject["namespace"].as_str().unwrap_or(text(&object["metadata"]["namespace"]));
            links.insert(format!("gives {role} to {kind} {namespace}/{name}"));
        } else {
            links.insert(format!("gives {role} to {kind} {name}"));
        }
    }
    for selector in items(&object["aggregationRule"]["clusterRoleSelectors"]) {
        let labels = entries(&selector["matchLabels"]).map(|(key, value)| format!("{key}={}", text(value)));
        let expressions = items(&selector["matchExpressions"]).iter().map(ToString::to_string);
        let terms: Vec<_> = labels.chain(expressions).collect();
        if terms.is_empty() {
            links.insert("takes the rules of every ClusterRole".into());
        } else {
            links.insert(format!("takes the rules of ClusterRoles with {}", terms.join(", ")));
        }
    }
    if object["kind"] == "ClusterRole" {
        for (key, value) in entries(&object["metadata"]["labels"]).filter(|(key, _)| key.contains("aggregate-to-")) {
            links.insert(format!("has the label {key}={}", text(value)));
        }
    }
    links
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn yaml(text: &str) -> Value {
        crate::yaml::read_embedded(text).unwrap()
    }

    fn role(rules: &str) -> Value {
        yaml(&format!("rules: [{rules}]"))
    }

    #[test]
    fn regrouped_rules_are_no_change() {
        let before = role("{apiGroups: [''], resources: [pods, secrets], verbs: [get, list]}");
        let after = role(
            "{apiGroups: [''], resources: [secrets, pods], verbs: [list]}, \
             {apiGroups: [''], resources: [pods, secrets], verbs: [get]}, \
             {apiGroups: [''], resources: [pods], resourceNames: [a], verbs: [get]}",
        );
        assert_eq!(changes(&before, &after), [""; 0]);
    }

    #[test]
    fn a_wider_rule_only_gains_and_a_narrower_one_only_loses() {
        let narrow = role(
            "{apiGroups: [''], resources: [secrets], resourceNames: [tls], verbs: [get]}, \
             {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}",
        );
        let wide = role(
            "{apiGroups: [''], resources: [secrets], verbs: [get]}, {apiGroups: [apps], resources: ['*'], verbs: ['*']}, \
             {nonResourceURLs: [/metrics], verbs: [get]}",
        );
        assert_eq!(changes(&narrow, &wide), ["gains * on *.apps", "gains get on secrets, the URL /metrics"]);
        assert_eq!(changes(&wide, &narrow), ["loses * on *.apps", "loses get on secrets, the URL /metrics"]);
        assert_eq!(
            changes(&Value::Null, &narrow),
            ["gains get on secrets named tls", "gains patch on deployments.apps/scale"]
        );
    }

    #[test]
    fn subjects_roles_and_aggregation_are_followed() {
        let binding = |role: &str| {
            let subjects = "[{kind: ServiceAccount, name: app}]";
            yaml(&format!(
                "{{metadata: {{namespace: shop}}, roleRef: {{kind: Role, name: {role}}}, subjects: {subjects}}}"
            ))
        };
        assert_eq!(
            changes(&binding("view"), &binding("admin")),
            ["now gives Role admin to ServiceAccount shop/app", "no longer gives Role view to ServiceAccount shop/app"]
        );
        let aggregated = yaml(
            "{kind: ClusterRole, metadata: {labels: {a/aggregate-to-view: 'true', team: shop}}, \
             aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}}",
        );
        assert_eq!(
            changes(&Value::Null, &aggregated),
            ["now has the label a/aggregate-to-view=true", "now takes the rules of ClusterRoles with a=b"]
        );
    }

    #[test]
    fn a_rule_with_too_many_combinations_is_not_expanded() {
        let many: Vec<_> = (0..5000).map(|index| index.to_string()).collect();
        let huge = json!({"rules": [{"apiGroups": many, "resources": many, "resourceNames": many, "verbs": []}]});
        assert_eq!(changes(&Value::Null, &huge), ["changes its rules, which are too many to compare"]);
    }
}
