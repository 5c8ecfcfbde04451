//! A chart's files, and the objects that the chart renders to.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::manifest::Manifest;
use crate::api::identity::Identity;
use crate::api::object::Head;
use crate::api::release::{ChartVersion, HOOK};
use crate::api::release_record::HelmName;
use crate::digest::Digest;
use crate::problem::Problem;
use crate::vault::{Locked, Vault};

/// The files of a chart in the repository, by their paths within it.
pub struct ChartFolder {
    pub digest: Digest,
    pub files: Vec<(String, Vec<u8>)>,
}

/// One of a release's values files. Encrypted values are masks.
#[derive(Default)]
pub struct ValuesFile {
    pub values: Value,
    pub vault: Vault,
}

/// The files that a release's `valuesFiles` can come to name on any cluster.
#[derive(Clone, Default)]
pub struct ValuesFiles {
    /// The paths that were looked for, with their variables.
    pub patterns: Vec<String>,
    /// By path from the root of `--path`. A file that cannot be read has the cause.
    pub found: BTreeMap<String, Result<Arc<ValuesFile>, String>>,
}

impl ValuesFiles {
    /// The paths of those that another key may decrypt.
    pub(super) fn locked(&self) -> impl Iterator<Item = &String> {
        let is_locked = |file: &Arc<ValuesFile>| file.vault.has_failed();
        self.found.iter().filter(move |(_, file)| file.as_ref().is_ok_and(is_locked)).map(|(path, _)| path)
    }
}

/// What a chart renders to, for one set of values and one kind of cluster.
///
/// It is a preview, which knows no member, unless it has a `preview` itself.
#[derive(Clone, Default)]
pub struct Render {
    pub chart: ChartVersion,
    /// `None` if `helm` did not tell its version.
    pub helm_version: Option<String>,
    /// Objects that name no namespace go to this one's.
    pub name: HelmName,
    /// By which the renderer finds what it was made from.
    pub key: Digest,
    /// A member makes a new revision of the release when this changes.
    pub inputs: Digest,
    /// Hooks run when this changes.
    pub output: Digest,
    pub objects: Vec<Manifest>,
    /// Set if each member needs a render of its own. The preview is then never written.
    pub member_use: Option<MemberUse>,
    /// For a member's own render, the preview that it was made for.
    pub preview: Option<Arc<Render>>,
    /// Set if the encrypted values are not known, so that the render is only a guess at what the chart would make.
    pub locked: Option<Locked>,
    pub runs_install_hooks: bool,
    pub runs_upgrade_hooks: bool,
    /// The post hooks wait until the workloads are healthy.
    pub waits: bool,
    /// Each a cause and a hint.
    pub warnings: Vec<(String, &'static str)>,
}

/// What a chart takes from the member, or from chance.
#[derive(Clone, Default)]
pub struct MemberUse {
    /// One with no name is of all objects of its kind.
    pub lookups: Vec<Identity>,
    pub draws: bool,
    /// It asks whether it is an install or an upgrade, or for the revision's number.
    pub reads_revision: bool,
}

impl Render {
    pub(crate) fn has_hooks(&self) -> bool {
        self.objects.iter().any(|manifest| manifest.object.annotation(HOOK).is_some())
    }

    /// Whether overrides of its objects must be noticed, to run hooks or to stage a change.
    pub(crate) fn follows_overrides(&self) -> bool {
        self.member_use.is_some() || self.has_hooks()
    }

    /// What is the same on every member.
    pub(crate) fn shared(self: &Arc<Self>) -> &Arc<Self> {
        self.preview.as_ref().unwrap_or(self)
    }

    pub(crate) fn hook_events(&self, is_upgrade: bool, is_rollback: bool) -> HookEvents {
        let (verb, is_enabled) = match (is_rollback, is_upgrade) {
            (true, _) => ("rollback", self.runs_upgrade_hooks),
            (false, true) => ("upgrade", self.runs_upgrade_hooks),
            (false, false) => ("install", self.runs_install_hooks),
        };
        HookEvents { before: format!("pre-{verb}"), after: format!("post-{verb}"), is_enabled }
    }
}

/// The two events of an install, an upgrade or a rollback.
pub(crate) struct HookEvents {
    pub before: String,
    pub after: String,
    pub is_enabled: bool,
}

/// The `output` of a member's own render. Hooks' stamps and inventories hold it, so it is format.
pub fn output_of_revision(inputs: Digest, revision: u32) -> Digest {
    Digest::of(&(inputs, revision))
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
