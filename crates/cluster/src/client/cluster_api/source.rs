//! What is known from the management cluster: the latest listing, and each listed cluster's kubeconfig.
//!
//! An outage of the management cluster loses no member and no credentials.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_system::tasks::Background;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::admission::{Candidate, Listing};
use super::kubeconfig::harmless_kubeconfig;
use crate::client::error::ApiError;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(super) type OnChange<'a> = &'a (dyn Fn(Vec<Candidate>) + Send + Sync);

/// The requests that go to the management cluster.
///
/// A member's client gets its credentials from [`ClusterApi`], which needs a client of its own to read them. This trait
/// keeps the two from depending on each other.
pub(super) trait ManagementCluster: Send + Sync {
    fn context(&self) -> &str;

    fn list(&self) -> BoxFuture<'_, Result<Vec<Candidate>, ApiError>>;

    /// Calls `on_change` with all candidates after each change, until the watch fails.
    fn watch<'a>(&'a self, on_change: OnChange<'a>) -> BoxFuture<'a, ApiError>;

    fn read_secret<'a>(&'a self, namespace: &'a str, name: &'a str) -> BoxFuture<'a, Result<Secret, ApiError>>;

    fn reconnect(&self) -> BoxFuture<'_, ()>;
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClusterKey {
    namespace: String,
    name: String,
}

impl ClusterKey {
    fn is_among(&self, candidates: &[Candidate]) -> bool {
        candidates.iter().any(|candidate| candidate.namespace == self.namespace && candidate.name == self.name)
    }
}

pub struct ClusterApi {
    management: Box<dyn ManagementCluster>,
    /// Clusters in any other namespace are ignored, because whoever can create one that joins gets the fleet's Secrets.
    namespaces: Vec<String>,
    listing: watch::Sender<Listing>,
    /// The last kubeconfig that was read for each cluster.
    kubeconfigs: Mutex<BTreeMap<ClusterKey, Value>>,
}

impl fmt::Debug for ClusterApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster API at {}", self.management.context())
    }
}

impl ClusterApi {
    pub(super) fn backed_by(management: Box<dyn ManagementCluster>, namespaces: &[String]) -> Self {
        Self {
            management,
            namespaces: namespaces.into(),
            listing: watch::Sender::new(None),
            kubeconfigs: Mutex::default(),
        }
    }

    pub fn listings(&self) -> watch::Receiver<Listing> {
        self.listing.subscribe()
    }

    pub async fn list_once(&self) -> Listing {
        let listed = self.management.list().await;
        self.record(listed);
        self.listing.borrow().clone()
    }

    /// Keeps the listing current, and notifies `changed` when it differs from the one before.
    pub fn follow(self: Arc<Self>, changed: Arc<Notify>) -> Background {
        Background::spawn(async move {
            let publish = |listed: Result<Vec<Candidate>, ApiError>| {
                let before = self.record(listed);
                if before != *self.listing.borrow() {
                    changed.notify_one();
                }
            };
            let on_change = |candidates: Vec<Candidate>| publish(Ok(candidates));
            loop {
                let error = self.management.watch(&on_change).await;
                publish(Err(error));
                self.management.reconnect().await;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        })
    }

    /// Stores the result of a list, and forgets the credentials of clusters that are gone. Returns the listing before.
    fn record(&self, listed: Result<Vec<Candidate>, ApiError>) -> Listing {
        let listing = match listed {
            Ok(mut candidates) => {
                candidates.retain(|candidate| self.namespaces.contains(&candidate.namespace));
                self.kubeconfigs().retain(|key, _| key.is_among(&candidates));
                Ok(candidates)
            }
            Err(error) => Err(error.message),
        };
        self.listing.send_replace(Some(listing))
    }

    /// A kubeconfig with one context, which leads to the cluster.
    pub(crate) async fn kubeconfig(&self, namespace: &str, name: &str) -> Result<Value> {
        let key = ClusterKey { namespace: namespace.into(), name: name.into() };
        let secret_name = format!("{name}-kubeconfig");
        // The status store can name a member, but only the management cluster vouches for one.
        let secret = if self.is_listed(&key) {
            self.management.read_secret(namespace, &secret_name).await
        } else {
            Err(ApiError::unanswered("the management cluster has not listed it"))
        };

        let mut kubeconfigs = self.kubeconfigs();
        // A deleted Secret withdraws the credentials. Any other failure leaves the last ones in use.
        if let Err(error) = &secret
            && error.code != 404
            && let Some(last) = kubeconfigs.get(&key)
        {
            return Ok(last.clone());
        }
        let about = || format!("Secret {namespace}/{secret_name}");
        let kubeconfig = harmless_kubeconfig(&secret.with_context(about)?).with_context(about)?;
        kubeconfigs.insert(key, kubeconfig.clone());
        Ok(kubeconfig)
    }

    fn is_listed(&self, key: &ClusterKey) -> bool {
        matches!(&*self.listing.borrow(), Some(Ok(candidates)) if key.is_among(candidates))
    }

    fn kubeconfigs(&self) -> MutexGuard<'_, BTreeMap<ClusterKey, Value>> {
        self.kubeconfigs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
