//! A chart's files, and the objects that the chart renders to.

use std::sync::Arc;

use super::manifest::Manifest;
use crate::api::object::Head;
use crate::api::release::{ChartVersion, HOOK};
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
    /// `None` if `helm` did not tell its version.
    pub helm_version: Option<String>,
    /// Digest of the objects.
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

impl Render {
    pub(crate) fn has_hooks(&self) -> bool {
        self.objects.iter().any(|manifest| manifest.object.annotation(HOOK).is_some())
    }

    pub(crate) fn hook_events(&self, is_upgrade: bool) -> HookEvents {
        let (verb, is_enabled) =
            if is_upgrade { ("upgrade", self.runs_upgrade_hooks) } else { ("install", self.runs_install_hooks) };
        HookEvents { before: format!("pre-{verb}"), after: format!("post-{verb}"), is_enabled }
    }
}

/// The two events of an install, or of an upgrade.
pub(crate) struct HookEvents {
    pub before: String,
    pub after: String,
    pub is_enabled: bool,
}

/// One state of a release's final manifests on a cluster. Hooks run once for each. Its texts are format.
#[derive(Clone, Copy)]
pub struct ReleaseChange {
    pub(super) output: Digest,
    pub(super) overridden: Option<Digest>,
}

impl ReleaseChange {
    /// As a hook's stamp has it.
    pub(crate) fn for_stamp(self) -> String {
        self.overridden.map_or(self.output, |overridden| Digest::of(&(self.output, overridden))).short()
    }

    /// As a member's inventory has it. The `+` tells it from what the first release stored.
    pub(crate) fn for_inventory(self) -> String {
        format!("{}+{}", self.output.short(), self.overridden.map(|digest| digest.short()).unwrap_or_default())
    }

    /// The first release stored only the render's digest, whatever overrides had made of it.
    pub(crate) fn is_stored_as(self, stored: &str) -> bool {
        stored == self.for_inventory() || stored == self.output.short()
    }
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
