//! A chart repository's `index.yaml`: which archive a name and a version or range stand for.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_core::api::release::ChartRef;
use flotilla_core::digest::Digest;
use flotilla_core::problem::clipped;
use serde::Deserialize;

use super::versions::newest_in_range;

/// The largest public indexes are about 30 MiB.
pub const INDEX_LIMIT: usize = 128 << 20;
const NODE_LIMIT: usize = 10_000_000;

/// Only what it takes to find and check an archive, which is a small part of the file.
#[derive(Deserialize)]
pub struct Index {
    entries: HashMap<String, Option<Vec<Option<IndexEntry>>>>,
}

/// One version of a chart.
#[derive(Clone, Deserialize)]
pub struct IndexEntry {
    #[serde(default)]
    pub version: String,
    urls: Option<Vec<String>>,
    digest: Option<String>,
}

impl Index {
    /// serde-saphyr reads as a stream, so what is not needed of a large index takes no memory.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_nodes: NODE_LIMIT,
                max_events: 2 * NODE_LIMIT,
                max_total_scalar_bytes: INDEX_LIMIT,
            },
            with_snippet: false,
        };
        serde_saphyr::from_slice_with_options(bytes, options)
            .map_err(|error| anyhow!("its index.yaml is not valid: {}", clipped(&error.to_string(), 200)))
    }

    /// The entry that `helm pull` would take. Blocks.
    pub fn choose(&self, chart: &ChartRef) -> Result<IndexEntry> {
        let listed = self.entries.get(&chart.name).and_then(Option::as_ref).context("its index has no such chart")?;
        let entries: Vec<_> = listed.iter().flatten().collect();
        let versions: Vec<_> = entries.iter().map(|entry| entry.version.as_str()).collect();
        let position = newest_in_range(&versions, &chart.version)?;
        let position = position.with_context(|| format!("no version in its index is `{}`", chart.version))?;
        Ok(entries[position].clone())
    }
}

impl IndexEntry {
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
