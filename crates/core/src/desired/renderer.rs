//! How the planner, which does no I/O, has charts rendered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::chart::Render;
use super::template::Release;
use crate::api::cluster::ClusterStatus;
use crate::api::release::ReleaseSpec;

pub struct RenderRequest<'a> {
    pub release: &'a Release,
    /// After overrides and variables.
    pub spec: &'a ReleaseSpec,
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

/// Answers from memory or says Pending, and never waits.
pub trait Charts {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>>;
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
}
