//! The client of a Cluster API management cluster. Nothing here writes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use flotilla_core::api::identity::group_of;
use flotilla_core::json::text;
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tokio::sync::mpsc;

use super::admission::Candidate;
use super::source::{ClusterApi, ManagementCluster, OnChange};
use crate::client::access::Access;
use crate::client::api::Api;
use crate::client::call::{Call, JSON};
use crate::client::catalogue::Catalogue;
use crate::client::error::ApiError;
use crate::client::list::list;
use crate::client::paths::collection_path;
use crate::client::watch::{WatchEvent, follow};

const GROUP: &str = "cluster.x-k8s.io";

impl ClusterApi {
    /// For the management cluster at this context. Only the clusters in `namespaces` may join.
    pub fn new(context: &str, namespaces: &[String], access: Access) -> Self {
        // One list is one consistent answer. With a single namespace the list needs no cluster-wide permission.
        let only_namespace = match namespaces {
            [only] => Some(only.clone()),
            _ => None,
        };
        let api = Arc::new(Api::for_context(context, Arc::new(access)));
        Self::backed_by(Box::new(ManagementClient { api, only_namespace }), namespaces)
    }
}

struct ManagementClient {
    api: Arc<Api>,
    only_namespace: Option<String>,
}

/// A Cluster object as a watch reports it.
struct Watched {
    uid: String,
    candidate: Option<Candidate>,
}

impl Watched {
    fn of(object: Value) -> Self {
        Self { uid: text(&object["metadata"]["uid"]).into(), candidate: Candidate::of(&object) }
    }
}

impl ManagementClient {
    /// Runs discovery each time, because an upgrade of Cluster API can end a version.
    async fn clusters_url(&self) -> Result<String, ApiError> {
        let resources = Catalogue::read(&self.api).await?.resources;
        let clusters = resources
            .iter()
            .find(|resource| group_of(&resource.api_version) == GROUP && resource.plural == "clusters")
            .ok_or_else(|| ApiError::unanswered(format!("the management cluster does not serve {GROUP}")))?;
        let namespace = self.only_namespace.as_deref().unwrap_or_default();
        Ok(collection_path(&clusters.api_version, &clusters.plural, namespace) + "?")
    }

    async fn list_candidates(&self) -> Result<Vec<Candidate>, ApiError> {
        let url = self.clusters_url().await?;
        let (objects, _) = list(&self.api, &url, JSON, Watched::of).await?;
        Ok(objects.into_iter().filter_map(|object| object.candidate).collect())
    }

    async fn watch_candidates(&self, on_change: OnChange<'_>) -> Result<Infallible, ApiError> {
        let url = self.clusters_url().await?;
        let (sender, mut events) = mpsc::channel(64);
        let _watch = follow(self.api.clone(), url, Watched::of, sender, |event| event);
        let mut by_uid = BTreeMap::new();
        while let Some(event) = events.recv().await {
            match event {
                WatchEvent::Listed(objects, _) => {
                    by_uid = objects.into_iter().map(|object| (object.uid, object.candidate)).collect();
                }
                WatchEvent::Put(object) => {
                    by_uid.insert(object.uid, object.candidate);
                }
                WatchEvent::Gone(object) => {
                    by_uid.remove(&object.uid);
                }
                WatchEvent::Failed(error) => return Err(error),
            }
            on_change(by_uid.values().flatten().cloned().collect());
        }
        Err(ApiError::unanswered("the watch has ended"))
    }
}

impl ManagementCluster for ManagementClient {
    fn context(&self) -> &str {
        &self.api.cluster.context
    }

    fn list(&self) -> BoxFuture<'_, Result<Vec<Candidate>, ApiError>> {
        self.list_candidates().boxed()
    }

    fn watch<'a>(&'a self, on_change: OnChange<'a>) -> BoxFuture<'a, ApiError> {
        Box::pin(async move {
            let Err(error) = self.watch_candidates(on_change).await;
            error
        })
    }

    fn read_secret<'a>(&'a self, namespace: &'a str, name: &'a str) -> BoxFuture<'a, Result<Secret, ApiError>> {
        let path = format!("{}/{name}", collection_path("v1", "secrets", namespace));
        self.api.typed(Call::get(path)).boxed()
    }

    fn reconnect(&self) -> BoxFuture<'_, ()> {
        self.api.reconnect().boxed()
    }
}
