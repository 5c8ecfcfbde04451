//! How the planner, which does no I/O, has charts rendered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chart::Render;
use super::template::Release;
use crate::api::cluster::ClusterStatus;
use crate::api::identity::Identity;
use crate::api::release::ReleaseSpec;
use crate::vault::Vault;

pub struct RenderRequest<'a> {
    pub release: &'a Release,
    /// After overrides and variables, with all values merged.
    pub spec: &'a ReleaseSpec,
    /// What the masks in the values stand for.
    pub vault: &'a Arc<Vault>,
    /// Some values come from a Secret, whose every field is masked, so a mask may decide between the chart's branches.
    pub has_values_from_secret: bool,
    /// Offline: the cluster has the release already.
    pub is_upgrade: bool,
    /// The member to ask, if the chart cannot do without what it looks up. `None` offline.
    pub member: Option<&'a str>,
    /// `None` leaves Helm's own idea of a cluster.
    pub cluster: Option<&'a ClusterStatus>,
    /// APIs that the cluster is about to serve, as `group/version` and as `group/version/Kind`.
    pub promised_apis: &'a BTreeSet<String>,
}

#[derive(Clone)]
pub enum Progress<T> {
    Pending,
    Failed(String),
    /// A failure that says nothing of the chart or its values, as when `helm` is killed. It is tried again.
    Interrupted(String),
    /// The result, and the error that keeps it from being brought up to date, if there is any.
    Done(T, Option<String>),
}

/// The arguments of Helm's `lookup`. With no name it lists, and with no namespace it lists in all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Lookup {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn identity(&self) -> Identity {
        Identity::new(&self.api_version, &self.kind, &self.namespace, &self.name)
    }
}

/// Answers from memory or says Pending, and never waits.
pub trait Charts {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>>;

    /// An object of a member that a release takes values from, or null if there is none.
    fn member_object(&self, cluster: &str, _object: &Lookup) -> Progress<Arc<Value>> {
        Progress::Failed(format!("{cluster} is not connected"))
    }
}

/// Renders charts at the versions that their releases once resolved to. The map has those versions by release name.
pub struct Pinned<'a>(pub &'a dyn Charts, pub &'a BTreeMap<String, String>);

impl Charts for Pinned<'_> {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>> {
        let Self(charts, versions) = self;
        let mut spec = request.spec.clone();
        if !spec.chart.is_exact()
            && let Some(version) = versions.get(&request.release.name())
        {
            spec.chart.version.clone_from(version);
        }
        charts.render(&RenderRequest { spec: &spec, ..*request })
    }

    fn member_object(&self, cluster: &str, object: &Lookup) -> Progress<Arc<Value>> {
        self.0.member_object(cluster, object)
    }
}
