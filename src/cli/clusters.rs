//! Which clusters a command means: those that the repository declares or Cluster API lists, or those that are named.
//!
//! A repository with errors is still used, so that members can be inspected and paused after a bad commit.

use std::sync::Arc;

use anyhow::{Result, bail};
use flotilla_cluster::client::cluster_api::{ClusterApi, admit};
use flotilla_core::api::cluster::Cluster;

use super::exit::Usage;
use super::output::report;
use crate::reconciler::Loaded;

pub struct Selection {
    pub clusters: Vec<Arc<Cluster>>,
    /// False if an error in the repository or from Cluster API may have hidden a cluster that is meant.
    pub is_certain: bool,
}

impl Selection {
    /// Takes each name as a kubeconfig context.
    pub fn of_contexts(names: &[String]) -> Self {
        Self { clusters: by_name(names, &[]), is_certain: true }
    }

    /// The clusters in `names`, or with no names all the clusters of the fleet.
    pub async fn of_fleet(loaded: &Loaded, cluster_api: Option<&ClusterApi>, names: &[String]) -> Result<Self> {
        let mut known = loaded.contents.clusters();
        let mut is_listing_complete = true;
        if let Some(cluster_api) = cluster_api {
            let listing = cluster_api.list_once().await;
            let (mut discovered, problems) = admit(&listing, &[]);
            discovered.retain(|cluster| find(&known, &cluster.name).is_none());
            known.append(&mut discovered);
            is_listing_complete = report(&problems) && matches!(listing, Some(Ok(_)));
        }
        let knows_every_cluster = || is_listing_complete && loaded.assemble(&Default::default()).is_ok();
        if !names.is_empty() {
            let knows_every_name = names.iter().all(|name| find(&known, name).is_some());
            return Ok(Self {
                clusters: by_name(names, &known),
                is_certain: knows_every_name || knows_every_cluster(),
            });
        }
        if known.is_empty() {
            bail!(Usage::new("the repository has no Cluster; give --repo, or name clusters with -C"));
        }
        Ok(Self { clusters: known, is_certain: knows_every_cluster() })
    }
}

fn find<'a>(clusters: &'a [Arc<Cluster>], name: &str) -> Option<&'a Arc<Cluster>> {
    clusters.iter().find(|cluster| cluster.name == name)
}

/// One cluster for each distinct name. A name that is not in `known` is taken as a kubeconfig context.
fn by_name(names: &[String], known: &[Arc<Cluster>]) -> Vec<Arc<Cluster>> {
    let mut clusters = Vec::new();
    for name in names {
        if find(&clusters, name).is_some() {
            continue;
        }
        clusters.push(match find(known, name) {
            Some(cluster) => cluster.clone(),
            None => Arc::new(Cluster { name: name.clone(), context: name.clone(), ..Cluster::default() }),
        });
    }
    clusters
}
