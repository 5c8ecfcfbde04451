//! The pods that a target means: one by its name, those of a workload or Service, or those with some labels.

use flotilla_core::json::{entries, items, text};
use serde_json::Value;

use super::query::{Query, Scope, Shape, Target, resolve};
use crate::client::catalogue::Resource;
use crate::client::{Api, ApiError};

/// A query for the target's pods. `None` if the target is a workload or Service that the member lacks.
pub async fn query(api: &Api, target: &Target, scope: &Scope) -> Result<Option<Query>, ApiError> {
    if matches!(target.kind.as_str(), "po" | "pod" | "pods") {
        return Ok(Some(Query::new(api, pods(), target.name.clone(), scope).await?));
    }
    // The scope's selectors are for the pods, and not for their owner.
    let owner_scope = Scope { namespace: scope.namespace.clone(), ..Scope::default() };
    let Some((_, owner_query)) = resolve(api, std::slice::from_ref(target), &owner_scope).await?.queries.pop() else {
        return Ok(None);
    };
    let Some(owner) = owner_query.fetch(api, Shape::Objects).await?.pop() else { return Ok(None) };
    let mut terms = selector_terms(&owner["spec"]["selector"]);
    if terms.is_empty() {
        return Err(ApiError::unanswered(format!("a {} without spec.selector has no pods", owner_query.resource.kind)));
    }
    if !scope.labels.is_empty() {
        terms.push(scope.labels.clone());
    }
    let pod_scope = Scope { labels: terms.join(","), ..scope.clone() };
    Ok(Some(Query::new(api, pods(), None, &pod_scope).await?))
}

fn pods() -> Resource {
    Resource {
        api_version: "v1".into(),
        kind: "Pod".into(),
        plural: "pods".into(),
        namespaced: true,
        ..Resource::default()
    }
}

/// The terms of a `labelSelector` query. A workload's selector is a LabelSelector, and a Service's is a plain map.
fn selector_terms(selector: &Value) -> Vec<String> {
    let mut terms = Vec::new();
    for (key, value) in entries(selector).chain(entries(&selector["matchLabels"])) {
        if let Some(value) = value.as_str() {
            terms.push(format!("{key}={value}"));
        }
    }
    terms.extend(items(&selector["matchExpressions"]).iter().map(expression_term));
    terms
}

fn expression_term(expression: &Value) -> String {
    let key = text(&expression["key"]);
    match text(&expression["operator"]) {
        "Exists" => key.into(),
        "DoesNotExist" => format!("!{key}"),
        operator => {
            let values: Vec<_> = items(&expression["values"]).iter().map(text).collect();
            format!("{key} {} ({})", operator.to_lowercase(), values.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn both_forms_of_selector_become_a_query() {
        assert_eq!(selector_terms(&json!({"app": "web"})), ["app=web"]);
        let expressions =
            json!([{"key": "a", "operator": "NotIn", "values": ["x", "y"]}, {"key": "b", "operator": "DoesNotExist"}]);
        let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": expressions});
        assert_eq!(selector_terms(&selector), ["app=web", "a notin (x,y)", "!b"]);
    }
}
