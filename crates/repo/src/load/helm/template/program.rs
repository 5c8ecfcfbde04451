//! What the `helm` program says of itself: its version, and the Kubernetes that it assumes.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use flotilla_core::json::{items, text};
use flotilla_core::yaml;
use flotilla_system::programs::Tool;

use crate::load::helm::job::Capabilities;

/// Such as `v4.1.1`, without the mark of who built it. Blocks until `helm` has answered once.
pub fn helm_version() -> Option<String> {
    static VERSION: OnceLock<String> = OnceLock::new();
    if let Some(version) = VERSION.get() {
        return Some(version.clone());
    }
    let printed = Tool::new("helm").ok()?.run(["version", "--template={{.Version}}"], b"").ok()?;
    let version = str::from_utf8(&printed).ok()?.trim().split('+').next()?;
    // It goes into status, so a wrapper's chatter must not pass for it.
    semver::Version::parse(version.trim_start_matches('v')).ok()?;
    Some(VERSION.get_or_init(|| version.into()).clone())
}

/// What Helm tells a chart of a cluster that it does not know. Blocks until `helm` has answered once.
pub fn default_capabilities() -> Result<Capabilities> {
    static DEFAULTS: OnceLock<Capabilities> = OnceLock::new();
    if let Some(known) = DEFAULTS.get() {
        return Ok(known.clone());
    }
    let helm = Tool::new("helm")?;
    helm.write("chart/Chart.yaml", br#"{"apiVersion": "v2", "name": "chart", "version": "1.0.0"}"#)?;
    helm.write("chart/templates/all.yaml", b"{{ toJson .Capabilities }}")?;
    let printed = helm.run(["template", "./chart"], b"")?;
    let found = yaml::read("", &printed, &mut Vec::new()).pop().context("helm does not tell its capabilities")?.value;
    let capabilities = Capabilities {
        kubernetes_version: Some(text(&found["KubeVersion"]["Version"]).into()),
        api_versions: items(&found["APIVersions"]).iter().map(|api| text(api).into()).collect(),
    };
    Ok(DEFAULTS.get_or_init(|| capabilities).clone())
}
