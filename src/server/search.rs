//! The routes that answer from the search cache, with no request to a member.

use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_TYPE, WARNING};
use axum::response::{IntoResponse, Response};
use flotilla_cluster::search::{CacheKey, Hit, Item, Query, find};
use flotilla_core::api::registry;
use flotilla_core::api::selector::LabelSelector;
use flotilla_core::json::map_at;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context::{Call, Server};
use super::paging::{Page, paged};
use super::refusal::{ForKubectl, Refusal};

#[derive(Deserialize, JsonSchema)]
pub struct Question {
    /// Words, and fields such as `kind:Pod image:nginx cluster:eu-*`.
    #[serde(default)]
    q: String,
    /// Also give each object whole.
    #[serde(default)]
    objects: bool,
    /// 100 by default, and at most 1,000.
    limit: Option<usize>,
    offset: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Findings {
    #[serde(flatten)]
    page: Page<Found>,
    /// Why objects may be missing or out of date.
    warnings: Vec<String>,
    /// The kinds that are cached. With none, the repository has no ResourceRegistry that matches a cluster.
    kinds: std::collections::BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Found {
    cluster: String,
    api_version: String,
    kind: String,
    namespace: Box<str>,
    name: Box<str>,
    status: Box<str>,
    /// What an Event says.
    message: Box<str>,
    images: Box<[Box<str>]>,
    created: Box<str>,
    /// Its member is lost, and this is how it last was.
    stale: bool,
    /// Null unless it was asked for.
    object: Value,
}

impl Server {
    async fn search<T: Send + 'static>(
        &self,
        work: impl FnOnce(&flotilla_cluster::search::Search) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let permit = self.searches.clone().acquire_owned().await;
        let settings = self.shared.settings.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            settings.daemon.search.as_ref().map(work)
        });
        Ok(done.await.ok().flatten().context("the search failed")?)
    }
}

pub async fn search(Call { server, input, .. }: Call<Question>) -> Result<Findings, Refusal> {
    let query: Query = input.q.parse().map_err(Refusal::invalid)?;
    let found = move |Hit { cache, item, is_stale }: Hit| Found {
        cluster: cache.source.cluster.clone(),
        api_version: cache.source.selector.api_version.clone(),
        kind: cache.source.selector.kind.clone(),
        namespace: item.namespace.clone(),
        name: item.name.clone(),
        status: item.status.clone(),
        message: item.message.clone(),
        images: item.images.clone(),
        created: item.created.clone(),
        stale: is_stale,
        object: if input.objects { item.object() } else { Value::Null },
    };
    let answer = server.search(move |search| {
        let caches = search.caches();
        let (hits, gaps) = find(&caches, |source, item| query.admits(source, item));
        let (named, others): (Vec<_>, Vec<_>) = hits.into_iter().partition(|hit| query.names(&hit.item));
        Ok(Findings {
            page: paged(named.into_iter().chain(others), input.limit, input.offset, found)?,
            warnings: [gaps, search.troubles()].concat(),
            kinds: caches.iter().map(|cache| cache.source.selector.kind.clone()).collect(),
        })
    });
    answer.await?
}

pub async fn registries(State(server): State<Arc<Server>>) -> Json<Value> {
    let view = server.shared.view();
    let all = view.snapshot.iter().flat_map(|snapshot| &snapshot.desired.registries).map(|one| {
        json!({"apiVersion": registry::API_VERSION, "kind": "ResourceRegistry", "metadata": {"name": one.identity.name}, "spec": one.spec})
    });
    Json(
        json!({"apiVersion": registry::API_VERSION, "kind": "ResourceRegistryList", "metadata": {}, "items": all.collect::<Vec<_>>()}),
    )
}

/// What a Kubernetes path names.
struct ResourcePath {
    api_version: String,
    namespace: Option<String>,
    plural: String,
    name: Option<String>,
}

fn read_path(path: &str) -> Option<ResourcePath> {
    let steps: Vec<_> = path.trim_end_matches('/').split('/').collect();
    let (api_version, rest) = match &steps[..] {
        ["api", version, rest @ ..] => (version.to_string(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return None,
    };
    let [namespace, plural, name] = match *rest {
        ["namespaces", namespace, plural, name] => [namespace, plural, name],
        ["namespaces", namespace, plural] => [namespace, plural, ""],
        [plural, name] => ["", plural, name],
        [plural] => ["", plural, ""],
        _ => return None,
    };
    let given = |step: &str| (!step.is_empty()).then(|| step.to_owned());
    Some(ResourcePath { api_version, namespace: given(namespace), plural: plural.into(), name: given(name) })
}

/// As in Karmada the answer is always a list, since one name can be on many clusters.
pub async fn cache(
    State(server): State<Arc<Server>>,
    Path(path): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<Response, ForKubectl> {
    let ResourcePath { api_version, namespace, plural, name } =
        read_path(&path).ok_or(Refusal::missing("such path in the cache"))?;
    let mut labels = LabelSelector::default();
    for (key, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match (&*key, &*value) {
            ("labelSelector", selector) => labels = selector.parse().map_err(Refusal::invalid)?,
            ("fieldSelector" | "watch", "" | "false") => {}
            ("fieldSelector" | "watch", _) => return Err(Refusal::invalid(format!("the cache has no {key}")).into()),
            _ => {}
        }
    }
    let view = server.shared.view();
    let served = view.status.clusters.values().flat_map(|(_, observed)| &observed.status.apis.api_enablements);
    let resource = served
        .filter(|api| api.group_version == api_version)
        .flat_map(|api| &api.resources)
        .find(|one| one.name == plural);
    let kind = resource.ok_or(Refusal::missing(format!("member that serves {plural} in {api_version}")))?.kind.clone();
    let head = format!(
        r#"{{"apiVersion":{},"kind":{},"metadata":{{}},"items":["#,
        json!(api_version),
        json!(format!("{kind}List"))
    );
    let (hits, warnings) = server
        .search(move |search| {
            let admits = |source: &CacheKey, item: Option<&Item>| {
                let is_wanted = |item: &Item| {
                    namespace.as_deref().is_none_or(|wanted| wanted == &*item.namespace)
                        && name.as_deref().is_none_or(|wanted| wanted == &*item.name)
                        && labels.matches(|key| item.label(key))
                };
                (&source.selector.api_version, &source.selector.kind) == (&api_version, &kind)
                    && item.is_none_or(is_wanted)
            };
            let caches = search.caches();
            let (hits, mut warnings) = find(&caches, admits);
            if !caches.iter().any(|cache| admits(&cache.source, None)) {
                warnings.push(format!("no ResourceRegistry selects {api_version} {kind}"));
            }
            (hits, warnings)
        })
        .await?;
    let items = hits.into_iter().enumerate().map(|(index, hit)| {
        let mut object = hit.item.object();
        let annotations = map_at(&mut object, &["metadata", "annotations"]);
        annotations.insert("resource.karmada.io/cached-from-cluster".into(), hit.cache.source.cluster.as_str().into());
        if hit.is_stale {
            annotations.insert("flotilla.dev/stale".into(), "true".into());
        }
        format!("{}{object}", if index > 0 { "," } else { "" })
    });
    let pieces = std::iter::once(head).chain(items).chain(["]}".into()]).map(Ok::<_, std::convert::Infallible>);
    let mut response =
        ([(CONTENT_TYPE, "application/json")], Body::from_stream(futures::stream::iter(pieces))).into_response();
    for warning in
        warnings.iter().take(20).filter_map(|warning| HeaderValue::try_from(format!("299 - {}", json!(warning))).ok())
    {
        response.headers_mut().append(WARNING, warning);
    }
    Ok(response)
}
