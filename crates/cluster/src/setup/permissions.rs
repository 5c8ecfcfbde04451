//! Asking a cluster what the caller may do there, with one SelfSubjectAccessReview for each verb.

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use serde_json::json;

use crate::client::{Api, ApiError, Call};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// Permissions that Flotilla needs on one resource. As in RBAC, an empty namespace or name means all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub group: String,
    /// The plural, perhaps with a subresource: `pods/log`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// With spaces between them. The reads come first, and the writes start with `create`.
    pub verbs: &'static str,
}

impl Need {
    pub fn new(verbs: &'static str, group: &str, resource: &str, namespace: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), namespace: namespace.into(), name: String::new(), verbs }
    }

    /// Without the verbs that write.
    pub fn reads(self) -> Self {
        match self.verbs.split_once(" create") {
            Some((reads, _)) => Self { verbs: reads, ..self },
            None => self,
        }
    }

    /// What a member's task needs whatever Git says.
    pub fn basics() -> [Self; 6] {
        [
            Self::new("list watch", "", "nodes", ""),
            Self::new("list watch", "", "pods", ""),
            Self::new("list watch", "", "resourcequotas", ""),
            Self::new("list", "", "persistentvolumeclaims", ""),
            Self::new("get", "", "namespaces", "kube-system"),
            Self::new("get list watch create update", "", "configmaps", "kube-system"),
        ]
    }

    fn review(&self, verb: &str) -> SelfSubjectAccessReview {
        let (plural, subresource) = self.resource.split_once('/').unwrap_or((&self.resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(self.group.clone()),
            resource: Some(plural.into()),
            subresource: Some(subresource.into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            ..ResourceAttributes::default()
        };
        SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None },
            ..SelfSubjectAccessReview::default()
        }
    }

    fn describe(&self, verbs: &[&str]) -> String {
        let resource = format!("{}.{}", self.resource, self.group);
        let action = format!("{} {}", verbs.join(", "), resource.trim_end_matches('.'));
        if self.namespace.is_empty() { action } else { format!("{action} in {}", self.namespace) }
    }
}

/// The needs that are not met, each in words such as `patch, delete deployments.apps in shop`.
pub async fn lacking(api: &Api, needs: impl IntoIterator<Item = Need>) -> Result<Vec<String>, ApiError> {
    let checks = stream::iter(needs).map(|need| describe_if_denied(api, need));
    let denials: Vec<_> = checks.buffered(api.access.limits.concurrency).try_collect().await?;
    Ok(denials.into_iter().flatten().collect())
}

async fn describe_if_denied(api: &Api, need: Need) -> Result<Option<String>, ApiError> {
    let mut denied = Vec::new();
    for verb in need.verbs.split(' ') {
        let call = Call::with_body(Method::POST, REVIEWS, &json!(need.review(verb)));
        let answer: SelfSubjectAccessReview = api.typed(call).await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            denied.push(verb);
        }
    }
    Ok(if denied.is_empty() { None } else { Some(need.describe(&denied)) })
}
