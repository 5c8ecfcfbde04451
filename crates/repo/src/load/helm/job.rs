//! Everything that decides a release's preview.

use std::path::PathBuf;
use std::sync::Arc;

use flotilla_core::api::release::{Crds, ReleaseSpec};
use flotilla_core::api::release_record::HelmName;
use flotilla_core::digest::Digest;
use flotilla_core::vault::Vault;
use serde::Serialize;

use super::calls::member_view::MemberReader;
use super::chart::Chart;
use super::scan;

#[derive(Clone)]
pub struct RenderJob {
    pub chart: Arc<Chart>,
    pub name: HelmName,
    /// Secret values are masks here, and `vault` has what they stand for.
    pub spec: ReleaseSpec,
    /// The values as JSON. They may hold templates too.
    pub values_text: Arc<str>,
    pub vault: Arc<Vault>,
    pub has_values_from_secret: bool,
    /// Offline: show the chart's upgrade, and not its install.
    pub is_upgrade: bool,
    /// `None` leaves Helm's defaults.
    pub capabilities: Option<Capabilities>,
    /// For a chart that does not render unless its lookups find something: the member to look in, with its name.
    pub member: Option<(String, Arc<dyn MemberReader>)>,
    /// Where runs of Helm are kept.
    pub cache: Option<PathBuf>,
}

/// What a chart sees as `.Capabilities`.
#[derive(Clone, Default, Serialize)]
pub struct Capabilities {
    /// `None` leaves Helm's own, and adds `api_versions` to Helm's own.
    pub kubernetes_version: Option<String>,
    /// Each API as `group/version` and as `group/version/Kind`.
    pub api_versions: Vec<String>,
}

impl RenderJob {
    /// Jobs with equal keys share one preview. The key is kept only in memory.
    pub fn cache_key(&self) -> Digest {
        Digest::of(&(
            &self.chart.version,
            &self.name,
            &*self.values_text,
            self.includes_crds(),
            [self.spec.install.disable_hooks, self.spec.upgrade.disable_hooks, self.spec.uninstall.disable_hooks],
            [self.spec.wait, self.has_values_from_secret, self.is_upgrade, self.vault.locked.is_some()],
            &self.capabilities,
            self.member.as_ref().map(|(name, _)| name),
        ))
    }

    pub fn includes_crds(&self) -> bool {
        self.spec.install.crds != Crds::Skip
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.chart.mentions(word) || self.values_text.contains(word)
    }

    pub fn uses_capabilities(&self) -> bool {
        self.chart.uses_capabilities || scan::uses_capabilities(&self.values_text)
    }

    pub fn reads_revision(&self) -> bool {
        self.chart.reads_revision || scan::reads_revision(&self.values_text)
    }
}
