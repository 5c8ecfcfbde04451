//! Asking a cluster what the caller may do there.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{Api, ApiError, Call};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub group: String,
    pub resource: String,
    /// Empty for all.
    pub namespace: String,
    /// The same.
    pub name: String,
    /// With spaces between them.
    pub verbs: &'static str,
}

impl Need {
    pub fn new(verbs: &'static str, group: &str, resource: &str, namespace: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), namespace: namespace.into(), name: String::new(), verbs }
    }

    /// Its verbs list the reads first.
    pub fn reads(self) -> Self {
        Self { verbs: self.verbs.split(" create").next().unwrap_or_default(), ..self }
    }

    /// What a member's task does whatever Git says.
    pub fn basics() -> [Self; 5] {
        [
            Self::new("list watch", "", "nodes", ""),
            Self::new("list watch", "", "pods", ""),
            Self::new("list watch", "", "resourcequotas", ""),
            Self::new("get", "", "namespaces", "kube-system"),
            Self::new("get list watch create update", "", "configmaps", "kube-system"),
        ]
    }
}

/// Those that are not met, each in words such as `patch, delete deployments.apps in shop`.
pub async fn lacking(api: &Api, needs: impl IntoIterator<Item = Need>) -> Result<Vec<String>, ApiError> {
    let check = async |Need { group, resource, namespace, name, verbs }| {
        let (plural, subresource) = resource.split_once('/').unwrap_or((&resource, ""));
        let mut denied = Vec::new();
        for verb in verbs.split(' ') {
            let asked = json!({"verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": namespace, "name": name});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": asked}});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let answer = api.json(Call::with_body(http::Method::POST, path, &review)).await?;
            denied.extend((answer["status"]["allowed"] != true).then_some(verb));
        }
        let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
        let what = format!("{resource}.{group}");
        Ok((!denied.is_empty()).then(|| format!("{} {}{place}", denied.join(", "), what.trim_end_matches('.'))))
    };
    let answers: Vec<_> = stream::iter(needs).map(check).buffered(api.access.concurrency).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}
