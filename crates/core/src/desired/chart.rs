//! A chart's files, and the objects that the chart renders to.

use std::sync::Arc;

use super::manifest::Manifest;
use crate::api::release::ChartVersion;
use crate::digest::Digest;
use crate::problem::Problem;
use crate::vault::Locked;

/// The files of a chart in the repository, by their paths within it.
pub struct ChartFolder {
    pub digest: Digest,
    pub files: Vec<(String, Vec<u8>)>,
}

/// What a chart rendered to, for one set of values and one kind of cluster.
pub struct Render {
    pub chart: ChartVersion,
    /// Digest of the objects. Hooks run once for each.
    pub output: Digest,
    /// The namespace of the objects that name none.
    pub namespace: String,
    pub objects: Vec<Manifest>,
    /// Set if the encrypted values are not known, so that the render is only a guess at what the chart would make.
    pub locked: Option<Locked>,
    pub runs_install_hooks: bool,
    pub runs_upgrade_hooks: bool,
    /// Each a cause and a hint.
    pub warnings: Vec<(String, &'static str)>,
}

/// How far a release is rendered for one cluster.
#[derive(Clone)]
pub enum ClusterRender {
    Pending,
    /// An error only if the release is placed on that cluster.
    Failed(Problem),
    Done(Arc<Render>),
}

impl ClusterRender {
    pub fn done(&self) -> Option<&Arc<Render>> {
        if let Self::Done(render) = self { Some(render) } else { None }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pending, Self::Pending) => true,
            (Self::Failed(one), Self::Failed(other)) => one == other,
            (Self::Done(one), Self::Done(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}
