//! A chart with all its dependencies.
//!
//! Takes a folder of the repository or the address of a remote chart, and fetches what is missing. The result can be
//! rendered with no network.

use std::sync::Arc;

use anyhow::Result;
use flotilla_core::api::release::{ChartRef, ChartVersion};
use flotilla_core::desired::ChartFolder;
use flotilla_core::digest::Digest;
use flotilla_system::programs::Tool;

use super::archive::read_metadata;
use super::dependencies::{self, FolderChanges, metadata_at};
use super::fetch::Fetcher;
use super::scan::{ChartScan, OWN_ARCHIVE};

pub struct Chart {
    pub version: ChartVersion,
    folder: Option<Arc<ChartFolder>>,
    /// With no folder, the chart's own archive is all that is fetched.
    changes: FolderChanges,
    /// The templates and values of the chart and its subcharts.
    text: String,
    /// A values schema refers to a file or address, which Helm would read.
    pub has_outside_schema: bool,
    pub uses_capabilities: bool,
    pub uses_clock: bool,
    /// If so, the chart can change with no commit.
    pub uses_version_range: bool,
    /// Why a version range could not be resolved again, so that a cached archive is in use.
    pub refresh_error: Option<String>,
}

impl Chart {
    /// `remote` counts only if there is no `folder`. Blocks, and may fetch.
    pub fn prepare(folder: Option<Arc<ChartFolder>>, remote: &ChartRef, fetcher: &Fetcher) -> Result<Self> {
        let mut uses_version_range = false;
        let mut refresh_error = None;
        let mut fetch = |chart: &ChartRef| -> Result<Vec<u8>> {
            let fetched = fetcher.fetch(chart)?;
            uses_version_range |= !chart.is_exact();
            refresh_error = refresh_error.take().or(fetched.refresh_error);
            Ok(fetched.archive)
        };
        let changes = match &folder {
            Some(folder) => dependencies::build(folder, &mut fetch)?,
            None => FolderChanges { fetched: vec![(OWN_ARCHIVE.into(), fetch(remote)?)], ..FolderChanges::default() },
        };
        let mut scan = ChartScan::default();
        for (path, bytes) in all_files(folder.as_deref(), &changes) {
            scan.add_file(path, bytes)?;
        }
        Ok(Self {
            version: chart_version(folder.as_deref(), &changes.fetched)?,
            folder,
            changes,
            has_outside_schema: scan.has_outside_schema,
            uses_capabilities: scan.uses_capabilities(),
            uses_clock: scan.uses_clock(),
            text: scan.text,
            uses_version_range,
            refresh_error,
        })
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.text.contains(word)
    }

    /// Writes the chart to the tool's scratch folder, and returns the path to give to `helm`.
    pub fn write(&self, tool: &Tool) -> Result<String> {
        for (path, bytes) in all_files(self.folder.as_deref(), &self.changes) {
            tool.write(&format!("chart/{path}"), bytes)?;
        }
        Ok(if self.folder.is_some() { "./chart".into() } else { format!("./chart/{OWN_ARCHIVE}") })
    }
}

/// A later file replaces an earlier one with its path.
fn all_files<'a>(
    folder: Option<&'a ChartFolder>,
    changes: &'a FolderChanges,
) -> impl Iterator<Item = &'a (String, Vec<u8>)> {
    let own_files = folder.map(|folder| folder.files.as_slice()).unwrap_or_default();
    let kept = own_files.iter().filter(|(path, _)| !changes.outdated.contains(path));
    kept.chain(&changes.fetched).chain(&changes.rewritten)
}

/// The digest is a stored format: status shows it, and rollouts pin charts by it.
fn chart_version(folder: Option<&ChartFolder>, archives: &[(String, Vec<u8>)]) -> Result<ChartVersion> {
    let archive_digests: Vec<_> = archives.iter().map(|(_, bytes)| Digest::of_bytes(bytes)).collect();
    let metadata = match folder {
        Some(folder) => metadata_at(folder, "Chart.yaml")?,
        None => read_metadata(&archives[0].1)?,
    };
    let digest = match folder {
        Some(folder) => Digest::of(&(folder.digest, archive_digests)),
        None => archive_digests[0],
    };
    Ok(ChartVersion { chart: metadata.name, version: metadata.version, digest: format!("sha256:{digest}") })
}
