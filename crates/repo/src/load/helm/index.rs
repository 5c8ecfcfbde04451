//! A chart repository's `index.yaml`: which archive a name and a version or range stand for.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_core::api::release::ChartRef;
use flotilla_core::digest::Digest;
use flotilla_core::problem::clipped;
use flotilla_system::programs::Tool;
use serde::Deserialize;
use serde_json::{Value, json};

/// The largest public indexes are about 30 MiB.
pub const INDEX_LIMIT: usize = 128 << 20;
const NODE_LIMIT: usize = 10_000_000;

#[derive(Deserialize)]
struct Index {
    entries: HashMap<String, Option<Vec<Option<IndexEntry>>>>,
}

/// One version of a chart.
#[derive(Deserialize)]
pub struct IndexEntry {
    #[serde(default)]
    pub version: String,
    urls: Option<Vec<String>>,
    digest: Option<String>,
}

impl IndexEntry {
    /// The entry that `helm pull` would take. Blocks.
    pub fn choose(index: &[u8], chart: &ChartRef) -> Result<Self> {
        let listed = parse(index)?.entries.remove(&chart.name).flatten();
        let versions: Vec<_> = listed.context("its index has no such chart")?.into_iter().flatten().collect();
        let is_listed_exactly = versions.iter().any(|entry| entry.version == chart.version);
        let wanted = if is_listed_exactly { Some(chart.version.clone()) } else { newest_in_range(&versions, chart)? };
        let chosen = wanted.and_then(|wanted| versions.into_iter().find(|entry| entry.version == wanted));
        chosen.with_context(|| format!("no version in its index is `{}`", chart.version))
    }

    /// The archive's address, which may be relative to the repository's.
    pub fn address(&self) -> Result<&str> {
        let first = self.urls.iter().flatten().next();
        Ok(first.context("its index names no archive for that version")?)
    }

    /// An index need not give a digest, but one that it gives must be right.
    pub fn verify(&self, archive: &[u8]) -> Result<()> {
        let stated = self.digest.as_deref().unwrap_or_default().trim_start_matches("sha256:");
        let found = Digest::of_bytes(archive).to_string();
        ensure!(
            stated.is_empty() || stated.eq_ignore_ascii_case(&found),
            "the archive's SHA-256 is {found}, but the index gives {}; ask the chart's publisher which is right",
            clipped(stated, 80)
        );
        Ok(())
    }
}

/// serde-saphyr reads as a stream, so what is not needed of a large index takes no memory.
fn parse(index: &[u8]) -> Result<Index> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: NODE_LIMIT,
            max_events: 2 * NODE_LIMIT,
            max_total_scalar_bytes: INDEX_LIMIT,
        },
        with_snippet: false,
    };
    serde_saphyr::from_slice_with_options(index, options)
        .map_err(|error| anyhow!("its index.yaml is not valid: {}", clipped(&error.to_string(), 200)))
}

/// Asks `helm`, with no network, because its ranges differ from the semver crate's. `None` if no version fits.
fn newest_in_range(versions: &[IndexEntry], chart: &ChartRef) -> Result<Option<String>> {
    let mut helm = Tool::new("helm")?;
    let listed: Vec<_> = versions.iter().map(|entry| json!({"name": "chart", "version": entry.version})).collect();
    let index = json!({"apiVersion": "v1", "entries": {"chart": listed}});
    helm.write("cache/source-index.yaml", index.to_string().as_bytes())?;
    helm.write("repositories.yaml", json!({"repositories": [{"name": "source"}]}).to_string().as_bytes())?;
    helm.set("HELM_REPOSITORY_CACHE", helm.path("cache"));
    helm.set("HELM_REPOSITORY_CONFIG", helm.path("repositories.yaml"));
    let printed = helm.run(["search", "repo", "--output=json", &format!("--version={}", chart.version)], b"")?;
    let found: Value = serde_json::from_slice(&printed).context("`helm search` printed no JSON")?;
    Ok(found[0]["version"].as_str().map(str::to_owned))
}
