//! Everything that decides what a release renders to.

use std::sync::Arc;

use flotilla_core::api::release::{Crds, ReleaseSpec};
use flotilla_core::digest::Digest;
use flotilla_core::vault::Vault;
use serde::Serialize;

use super::chart::Chart;

#[derive(Clone)]
pub struct RenderJob {
    pub chart: Arc<Chart>,
    pub name: String,
    pub namespace: String,
    /// Encrypted values are masks here, and `vault` has what they decrypt to.
    pub spec: ReleaseSpec,
    pub vault: Arc<Vault>,
    /// `None` leaves Helm's defaults.
    pub capabilities: Option<Capabilities>,
}

/// What a chart sees as `.Capabilities`.
#[derive(Clone, Serialize)]
pub struct Capabilities {
    /// `None` leaves Helm's own.
    pub kubernetes_version: Option<String>,
    /// Each API as `group/version` and as `group/version/Kind`.
    pub api_versions: Vec<String>,
}

impl RenderJob {
    /// Jobs with equal keys share one render. The key is kept only in memory.
    pub fn cache_key(&self) -> Digest {
        Digest::of(&(
            &self.chart.version,
            &self.name,
            &self.namespace,
            &self.spec.values,
            self.includes_crds(),
            self.spec.install.disable_hooks,
            self.spec.upgrade.disable_hooks,
            &self.capabilities,
            self.vault.locked.is_some(),
        ))
    }

    pub fn includes_crds(&self) -> bool {
        self.spec.install.crds != Crds::Skip
    }
}
